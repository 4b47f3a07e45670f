"""Reads the address and layout of an array out of a DLPack capsule."""

import ctypes
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from typing import Any, NamedTuple

_CPU, _CUDA, _CUDA_HOST, _CUDA_MANAGED = 1, 2, 3, 13
_READ_ONLY, _IS_COPY = 1, 2


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("type_code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("manager", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", _Tensor),
    )


# Prototypes of our own: those of ctypes.pythonapi are shared with every other package.
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Export(NamedTuple):
    """The capsule is left unconsumed, so it keeps the memory alive, and frees its export itself."""

    address: int
    shape: list[int]
    strides: list[int] | None  # in bytes
    item_size: int
    read_only: bool
    capsule: object


def _request(array: Any, stream: int | None) -> object:
    device_type = array.__dlpack_device__()[0]
    if device_type not in (_CPU, _CUDA, _CUDA_HOST, _CUDA_MANAGED):
        raise ValueError(f"the buffer is in neither host nor CUDA memory (device {device_type})")
    # The producer makes this stream wait for the array. None is the legacy default stream.
    waiting = (stream or None) if device_type in (_CUDA, _CUDA_MANAGED) else None
    try:
        return array.__dlpack__(stream=waiting, max_version=(1, 0), copy=False)
    except TypeError:
        return array.__dlpack__(stream=waiting)


def export(array: Any, stream: int | None) -> Export:
    capsule = _request(array, stream)
    name = _capsule_name(capsule)
    if name == b"dltensor":
        tensor, flags = _Tensor.from_address(_capsule_pointer(capsule, name)), 0
    elif name == b"dltensor_versioned":
        versioned = _Versioned.from_address(_capsule_pointer(capsule, name))
        if versioned.major != 1:
            raise ValueError(f"the buffer uses DLPack {versioned.major}, and gdsfs knows 1")
        tensor, flags = versioned.tensor, versioned.flags
    else:
        raise TypeError(f"__dlpack__ returned a capsule named {name!r}")

    item_size, spare_bits = divmod(tensor.bits * tensor.lanes, 8)
    if spare_bits:
        raise ValueError("the buffer's elements are not whole bytes; pass a view of it as uint8")
    strides = tensor.strides[: tensor.ndim] if tensor.strides else None
    return Export(
        address=(tensor.data or 0) + tensor.byte_offset,
        shape=tensor.shape[: tensor.ndim] if tensor.ndim else [],
        strides=strides and [stride * item_size for stride in strides],
        item_size=item_size,
        read_only=bool(flags & (_READ_ONLY | _IS_COPY)),
        capsule=capsule,
    )
