"""Describes the machine that the figures were taken on."""

import ctypes
import os
import platform
import re
import subprocess
import sys
from pathlib import Path


def _output(command):
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=30, check=False)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout.strip()


def _first_match(pattern, path):
    found = re.search(pattern, Path(path).read_text()) if os.path.exists(path) else None
    return found[1] if found else None


def describe(folder):
    """The driver is loaded in a child, so that the harness itself holds nothing of the GPU."""
    return {
        "gpu": _output([sys.executable, "-I", __file__]) or None,
        "driver": _first_match(r"(\d+\.\d+(\.\d+)?)", "/proc/driver/nvidia/version"),
        "gpudirect": os.path.exists("/proc/driver/nvidia-fs"),
        "cpu": _first_match(r"model name\s*: (.*)", "/proc/cpuinfo"),
        "cores": len(os.sched_getaffinity(0)),
        "memory_gib": round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") / 2**30),
        "kernel": platform.release(),
        "filesystem": _output(["findmnt", "-nfo", "FSTYPE", "-T", folder]),
    }


def _print_gpu_name():
    driver = ctypes.CDLL("libcuda.so.1")
    device = ctypes.c_int()
    name = ctypes.create_string_buffer(256)
    if driver.cuInit(0) == 0 and driver.cuDeviceGet(ctypes.byref(device), 0) == 0:
        driver.cuDeviceGetName(name, len(name), device)
    print(name.value.decode())


if __name__ == "__main__":
    _print_gpu_name()
