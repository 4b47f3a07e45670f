"""Whole arrays from and to raw files, and from npy files."""

import math
import operator
import os
from collections.abc import Sequence
from typing import Any

from . import _frameworks, _npy, _slices
from ._buffers import describe
from ._context import Context
from ._errors import StrPath, format_error
from ._file import File
from ._frameworks import is_a
from ._headers import Reader
from ._replace import sync_directory


def _read(file: File, framework: _frameworks.NumPy, stored: Any, plan: _slices.Plan) -> Any:
    """`stored` is the NumPy or PyTorch dtype of the elements in the file."""
    is_numpy = not is_a(stored, "torch", "dtype")
    dtype = framework.dtype(stored) if is_numpy else stored
    with framework.current():
        array = framework.empty(plan.read_shape if plan.crop else plan.shape, dtype)
        _slices.read(file, plan, array)
        if plan.crop:
            array = framework.copy(array[plan.crop]).reshape(plan.shape)
        if is_numpy:
            framework.make_native(array, stored)
    return array


def _row_slice(rows: slice | range | tuple[int, int] | None, shape: Sequence[int]) -> slice:
    if not shape:
        raise IndexError("the array is a scalar, and has no rows")
    if isinstance(rows, range):
        return slice(rows.start, rows.stop, rows.step)
    if isinstance(rows, tuple) and len(rows) == 2:
        return slice(*rows)
    if not isinstance(rows, slice):
        raise TypeError("rows must be a slice, a range or a pair (start, stop)")
    return rows


def load_npy(
    path: StrPath,
    device: Any = None,
    *,
    rows: slice | range | tuple[int, int] | None = None,
    like: object = None,
    context: Context | None = None,
) -> Any:
    """Loads an npy file, or only the `rows` along its first dimension.

    `like` is an array whose framework and device the result takes. Otherwise `device` decides:
    None or "cpu" gives a NumPy array; a torch.device or a cupy.cuda.Device gives that framework's;
    "cuda", "cuda:N" or N gives a tensor where PyTorch is installed, and else a CuPy array.
    """
    framework = _frameworks.choose(device, like)
    with File(path, context=context) as file:
        header = _npy.read_header(Reader(file.fileno(), file.name))
        index = (...,) if rows is None else (_row_slice(rows, header.shape), ...)
        # An array in Fortran order is its transpose in C order.
        order = -1 if header.fortran_order else 1
        shape, size = header.shape[::order], header.dtype.itemsize
        plan = _slices.plan(header.start, shape, size, index[::order])
        array = _read(file, framework, header.dtype, plan)
    return framework.transpose(array) if header.fortran_order else array


def _stored_dtype(dtype: Any, framework: _frameworks.NumPy) -> Any:
    if is_a(dtype, "torch", "dtype"):
        if not isinstance(framework, _frameworks.PyTorch):
            raise TypeError(f"{dtype} is for tensors; give a NumPy dtype")
        return dtype
    stored = _frameworks.NumPy().module.dtype(dtype)
    if stored.hasobject or stored.subdtype or not stored.itemsize:
        raise TypeError(f"a raw file cannot be read as {stored}")
    return stored


def _raw_shape(
    reader: Reader, offset: int, item_size: int, count: int, shape: Sequence[int] | None
) -> tuple[int, ...]:
    """Resolves a size of -1, and checks that the file has the data."""
    if shape is not None and count != -1:
        raise TypeError("give either count or shape")
    sizes = [operator.index(size) for size in ([count] if shape is None else shape)]
    if offset < 0 or min(sizes, default=0) < -1 or sizes.count(-1) > 1 or {-1, 0} <= {*sizes}:
        raise ValueError(f"invalid offset {offset} or shape {tuple(sizes)}")
    known = abs(math.prod(sizes)) * item_size
    if -1 not in sizes:
        reader.require(offset + known, f"an array of shape {tuple(sizes)}")
        return tuple(sizes)
    reader.require(offset, "the offset")
    rest, spare = divmod(reader.size - offset, known)
    if spare:
        cause = f"its {reader.size - offset:,} bytes are not a multiple of {known:,}"
        raise format_error(reader.path, f"truncated, or of another dtype or shape: {cause}")
    return tuple(rest if size == -1 else size for size in sizes)


def fromfile(
    path: StrPath,
    dtype: Any = float,
    count: int = -1,
    *,
    offset: int = 0,
    shape: Sequence[int] | None = None,
    device: Any = None,
    like: object = None,
    context: Context | None = None,
) -> Any:
    """Reads `count` elements, or an array of `shape`, from byte `offset` of a raw file.

    -1 stands for all that the file has. `device` and `like` are those of load_npy, and a PyTorch
    dtype gives a tensor.
    """
    framework = _frameworks.choose(device, like, dtype)
    stored, offset = _stored_dtype(dtype, framework), operator.index(offset)
    with File(path, context=context) as file:
        reader = Reader(file.fileno(), file.name)
        shape = _raw_shape(reader, offset, stored.itemsize, count, shape)
        return _read(file, framework, stored, _slices.plan(offset, shape, stored.itemsize, ...))


def _in_c_order(array: Any) -> Any:
    if is_a(array, "torch", "Tensor"):
        return array.detach().resolve_conj().resolve_neg().contiguous()
    if is_a(array, "numpy", "ndarray") or is_a(array, "cupy", "ndarray"):
        return array if array.flags.c_contiguous else array.copy(order="C")
    return array


def tofile(
    array: object, path: StrPath, *, durable: bool = False, context: Context | None = None
) -> int:
    """Makes the file hold the array's elements in C order, and returns their size in bytes."""
    array = _in_c_order(array)
    describe(array, False)  # a buffer that is refused must not cost the old file
    with File(path, "w", context=context) as file:
        written = file.write_from(array, durable=durable)
    if durable:
        sync_directory(os.path.dirname(os.path.realpath(file.name)))
    return written
