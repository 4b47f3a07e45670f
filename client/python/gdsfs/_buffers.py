"""Finds the address, size and current stream of any array, without importing its framework."""

import ctypes
import functools
import math
import operator
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any

from . import _dlpack

# Address, bytes, stream (0 is the legacy default), and an object that keeps the memory alive.
Span = tuple[int, int, int, object]
# Takes the array, whether it will be filled, and the stream that the caller chose.
_Describer = Callable[[Any, bool, int | None], Span]


class _PyBuffer(ctypes.Structure):
    _fields_ = (("address", ctypes.c_size_t), ("rest", ctypes.c_void_p * 10))


_get_buffer = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p, ctypes.c_int)(
    ("PyObject_GetBuffer", ctypes.pythonapi)
)
_release_buffer = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyBuffer_Release", ctypes.pythonapi))


def describe(buffer: object, filled: bool, stream: Any = None) -> Span:
    """Raises unless `buffer` is C-contiguous and, if it is to be `filled`, writable."""
    kind: Any = type(buffer)
    return _describer(kind)(buffer, filled, None if stream is None else _stream_handle(stream))


def _stream_handle(stream: Any) -> int:
    for attribute in ("cuda_stream", "ptr"):  # PyTorch, CuPy
        if hasattr(stream, attribute):
            return int(getattr(stream, attribute))
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    try:
        handle = operator.index(stream)
    except TypeError:
        raise TypeError(f"a {type(stream).__name__} is not a CUDA stream") from None
    if handle < 0:
        raise ValueError(f"{handle} is not a CUDA stream")
    return handle


def _require(contiguous: bool, read_only: bool, filled: bool, objects: bool = False) -> None:
    if objects:
        raise TypeError("the buffer holds Python objects, not data")
    if not contiguous:
        raise ValueError("the buffer is not contiguous in C order; use a contiguous copy")
    if read_only and filled:
        raise ValueError("the buffer is read-only, so nothing can be read into it")


def _is_contiguous(shape: Sequence[int], strides: Sequence[int] | None, item_size: int) -> bool:
    if not strides or 0 in shape:
        return True
    expected = item_size
    for size, stride in zip(reversed(shape), reversed(strides), strict=True):
        if size != 1 and stride != expected:
            return False
        expected *= size
    return True


@functools.lru_cache(maxsize=256)
def _describer(kind: type) -> _Describer:
    """The common frameworks get short cuts: their protocols cost as much as a small read."""
    for module, name, describer in (
        ("torch", "Tensor", _describe_torch),
        ("cupy", "ndarray", _describe_cupy),
        ("numpy", "ndarray", _describe_numpy),
    ):
        if issubclass(kind, getattr(sys.modules.get(module), name, ())):
            return describer
    if any(base.__module__.partition(".")[0] in ("jax", "jaxlib") for base in kind.__mro__):
        return _describe_jax
    return _describe_other


def torch_stream(device_index: int) -> int:
    torch = sys.modules["torch"]
    if torch.version.hip:
        raise ValueError("gdsfs reaches NVIDIA GPUs only, and this PyTorch is built for ROCm")
    # The public call builds a Stream object, which takes several microseconds.
    raw = getattr(torch._C, "_cuda_getCurrentRawStream", None)
    return int(raw(device_index) if raw else torch.cuda.current_stream(device_index).cuda_stream)


def _describe_torch(tensor: Any, filled: bool, stream: int | None) -> Span:
    torch = sys.modules["torch"]
    if tensor.layout is not torch.strided or not tensor.is_contiguous():
        _require(False, False, filled)
    if tensor.is_conj() or tensor.is_neg():
        raise ValueError("the tensor is a lazy view; call resolve_conj() and resolve_neg() first")
    if tensor.is_cuda:
        current = torch_stream(tensor.get_device())
    elif not tensor.is_cpu:
        raise ValueError(f"the tensor is on {tensor.device}, and not in host or CUDA memory")
    elif torch.cuda.is_initialized() and not torch.version.hip:
        current = torch_stream(torch.cuda.current_device())  # it may be pinned, and being copied
    else:
        current = 0
    address, size = tensor.data_ptr(), tensor.nbytes
    # The storage, not the tensor: `tensor.data = ...` would let go of the memory.
    storage = tensor.untyped_storage()
    if size and (not address or storage.nbytes() < size):
        raise ValueError(f"this {type(tensor).__name__} has no memory of its own")
    return address, size, current if stream is None else stream, storage


def _describe_cupy(array: Any, filled: bool, stream: int | None) -> Span:
    _require(array.flags.c_contiguous, False, filled)
    memory = array.data
    if stream is None:
        stream = sys.modules["cupy"].cuda.get_current_stream(memory.device_id).ptr
    return memory.ptr, array.nbytes, stream, array


def _describe_numpy(array: Any, filled: bool, stream: int | None) -> Span:
    flags = array.flags
    _require(flags.c_contiguous, not flags.writeable, filled, array.dtype.hasobject)
    return array.ctypes.data, array.nbytes, stream or 0, array


def _describe_jax(array: Any, filled: bool, stream: int | None) -> Span:
    """JAX's capsules do not say that its arrays are immutable."""
    _require(True, True, filled)
    return _describe_dlpack(array.block_until_ready(), filled, stream)


def _describe_other(buffer: Any, filled: bool, stream: int | None) -> Span:
    try:
        view = memoryview(buffer)
    except (TypeError, BufferError):
        pass
    else:
        return _describe_view(view, filled, stream)

    # Before version 3 the array interface says nothing of streams, and DLPack always does.
    interface = getattr(buffer, "__cuda_array_interface__", None)
    has_dlpack = hasattr(buffer, "__dlpack__")
    if interface and (interface["version"] >= 3 or not has_dlpack):
        return _describe_interface(buffer, interface, filled, stream)
    if has_dlpack:
        _require(True, bool(interface and interface["data"][1]), filled)
        return _describe_dlpack(buffer, filled, stream)
    raise TypeError(
        f"a {type(buffer).__name__} is not a buffer: it has neither DLPack, "
        "the CUDA array interface nor the buffer protocol"
    )


def _describe_view(view: memoryview, filled: bool, stream: int | None) -> Span:
    """While the view lives, a bytearray cannot be resized and an mmap cannot be closed."""
    objects = "O" in view.format and "O" in re.sub(":[^:]*:", "", view.format)  # less field names
    _require(view.c_contiguous, view.readonly, filled, objects)
    if view.nbytes and not view.readonly:
        return ctypes.addressof(ctypes.c_char.from_buffer(view)), view.nbytes, stream or 0, view
    exported = _PyBuffer()
    _get_buffer(view, ctypes.byref(exported), 0)
    address = exported.address
    _release_buffer(ctypes.byref(exported))
    return address, view.nbytes, stream or 0, view


def _describe_interface(
    buffer: object, interface: dict[str, Any], filled: bool, stream: int | None
) -> Span:
    if interface.get("mask") is not None:
        raise ValueError("the buffer has a mask, which a file cannot hold")
    address, read_only = interface["data"]
    shape, typestr = interface["shape"], interface["typestr"]
    size = re.match(r".[^O](\d+)", typestr)
    if not size:
        raise TypeError(f"the buffer's type, {typestr}, is not plain data")
    item_size = int(size[1]) * (4 if typestr[1] == "U" else 1)
    _require(_is_contiguous(shape, interface.get("strides"), item_size), read_only, filled)
    if stream is None:
        stream = interface.get("stream") or 0
    return address or 0, math.prod(shape) * item_size, stream, buffer


def _describe_dlpack(buffer: object, filled: bool, stream: int | None) -> Span:
    array = _dlpack.export(buffer, stream)
    _require(_is_contiguous(array.shape, array.strides, array.item_size), array.read_only, filled)
    return array.address, math.prod(array.shape) * array.item_size, stream or 0, array.capsule
