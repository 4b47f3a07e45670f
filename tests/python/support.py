"""Data whose bytes depend on their offset, hand-made headers, and scripts in new interpreters."""

import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("BUILD", ROOT / "build")).resolve()
MIB = 1 << 20
GUARD = 0xA5
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize 9\n" % (b"0" * 64)


def pattern(size, seed=0):
    words = numpy.arange(seed + 1, seed + size // 8 + 2, dtype="uint64")
    return (words * numpy.uint64(0x9E3779B97F4A7C15)).tobytes()[:size]


def make_file(path, size, seed=0):
    """Returns its content."""
    data = pattern(size, seed)
    path.write_bytes(data)
    return data


def guards(size):
    return bytes([GUARD]) * size


def safetensors_bytes(header, data=b"", pad_to=0):
    """A file with any header at all, whose data starts at `pad_to` or later."""
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    text = text.ljust(pad_to - 8)
    return len(text).to_bytes(8, "little") + text + data


def npy_bytes(header, data=b""):
    return b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header.encode("latin-1") + data


def python_command(script, *arguments):
    return [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)]


def run_python(script, *arguments, cwd=None, **variables):
    """The script must succeed, and print nothing on stderr. Returns its stdout."""
    done = subprocess.run(
        python_command(script, *arguments),
        capture_output=True,
        text=True,
        timeout=100,
        cwd=cwd,
        env={**os.environ, **variables},
        check=False,
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout


def wait_until(condition, timeout=10):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)


def open_paths():
    """What this process's descriptors name."""
    return [os.path.realpath(entry) for entry in Path("/proc/self/fd").iterdir()]
