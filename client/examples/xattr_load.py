#!/usr/bin/env python3
"""Loads a file on a gdsfs mount into GPU memory with only os.getxattr and a CUDA IPC handle.

Usage: xattr_load.py FILE. The mount may be read-only, and no package is needed.
"""

import base64
import ctypes
import hashlib
import os
import sys


def load(path: str, gpu_uuid: bytes, ipc_handle: bytes, length: int) -> dict[str, str]:
    """Reads the file into the start of the allocation, whose earlier work must have ended."""
    handle = base64.b64encode(ipc_handle).decode()
    request = f"user.gdsfs.read:gpu={gpu_uuid.hex()},handle={handle},length={length}"
    reply = os.getxattr(path, request).decode()
    result = dict(pair.split("=") for pair in reply.split(","))
    if error := int(result["error"]):
        raise OSError(error, os.strerror(error), path)
    return result


def main(path: str) -> None:
    driver = ctypes.CDLL("libcuda.so.1")

    def cuda(name: str, *arguments: object) -> None:
        if status := getattr(driver, name)(*arguments):
            sys.exit(f"{name} failed with CUDA error {status}")

    size = os.path.getsize(path)
    context, pointer = ctypes.c_void_p(), ctypes.c_uint64()
    uuid, handle = ctypes.create_string_buffer(16), ctypes.create_string_buffer(64)
    cuda("cuInit", 0)
    cuda("cuDeviceGetUuid_v2", uuid, 0)
    cuda("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    cuda("cuCtxSetCurrent", context)
    cuda("cuMemAlloc_v2", ctypes.byref(pointer), ctypes.c_size_t(max(size, 1)))
    cuda("cuIpcGetMemHandle", handle, pointer)

    result = load(path, uuid.raw, handle.raw, size)

    copy = ctypes.create_string_buffer(size)
    cuda("cuMemcpyDtoH_v2", copy, pointer, ctypes.c_size_t(size))
    digest = hashlib.sha256(copy.raw).hexdigest()
    print(f"{result['bytes']} bytes in GPU memory by {result['routes']}, SHA-256 {digest}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
