"""Fills a batch's table from arrays, a column at a time. This is the part that needs NumPy."""

import ctypes
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from ._batch import Batch, Source
from ._buffers import Span
from ._errors import StrPath
from ._library import OFFSET_MAX, Io

if TYPE_CHECKING:
    import numpy
    from numpy.typing import ArrayLike, NDArray

Integers: TypeAlias = "ArrayLike"
Counts: TypeAlias = "NDArray[numpy.int64]"


class FileResults(NamedTuple):
    """For each name: the bytes read, the size of its file, and 0 or an errno."""

    bytes: Counts
    sizes: Counts
    errors: Counts


def _numpy() -> Any:
    try:
        import numpy
    except ImportError as error:
        raise ImportError("gdsfs needs NumPy for arrays of ranges: pip install numpy") from error
    return numpy


def _column(batch: Batch, field: str) -> Any:
    """A view of one field of every entry."""
    table = _numpy().frombuffer(batch.table, "int32" if field == "error" else "int64")
    return table[getattr(Io, field).offset // table.itemsize :: ctypes.sizeof(Io) // table.itemsize]


def _integers(name: str, values: Any, count: int | None = None) -> Counts:
    """Checks one argument. With a `count`, it is that many values, or one value for all."""
    numpy = _numpy()
    if hasattr(values, "__cuda_array_interface__"):
        values = values.cpu() if hasattr(values, "cpu") else values.get()  # PyTorch, CuPy
    array = numpy.asarray(values)
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"{name} must be integers below 2**63, and not {array.dtype}")
    if array.size and not 0 <= int(array.min()) <= int(array.max()) <= OFFSET_MAX:
        raise ValueError(f"{name} must lie between 0 and 2**63 - 1")
    if array.shape not in ([(array.size,)] if count is None else [(), (count,)]):
        expected = "one dimension" if count is None else f"one value or {count}"
        raise ValueError(f"{name} must have {expected}, but its shape is {array.shape}")
    checked: Counts = array.astype("int64", copy=False)
    return checked if count is None else numpy.broadcast_to(checked, (count,))


def _place(batch: Batch, span: Span, lengths: Any, buffer_offsets: Any) -> None:
    """Gives each entry its part of the buffer."""
    address, size, count = span[0], span[1], len(batch.table)
    if lengths is None:
        if count and size % count:
            raise ValueError(f"the buffer's {size} bytes do not divide by {count}; give lengths")
        lengths = size // max(count, 1)
    lengths = _integers("lengths", lengths, count)
    if buffer_offsets is None:
        starts = lengths.cumsum() - lengths
    else:
        starts = _integers("buffer_offsets", buffer_offsets, count)
    # A sum that wraps comes after a range that fails here.
    outside = starts > size - lengths
    if outside.any():
        index = int(outside.argmax())
        raise ValueError(
            f"range {index} ({lengths[index]} bytes at {starts[index]}) "
            f"lies outside the buffer of {size} bytes"
        )
    _column(batch, "buffer")[:] = starts + address
    _column(batch, "length")[:] = lengths
    batch.size = int(lengths.sum())


def _start(source: Source, span: Span, offsets: Counts, write: bool, flags: int) -> Batch:
    batch = Batch(len(offsets), write, span[2], flags, span[3])
    batch.sources[source.handle.pointer] = source
    _column(batch, "file")[:] = source.handle.pointer
    _column(batch, "offset")[:] = offsets
    return batch


def ranges_batch(
    source: Source,
    span: Span,
    offsets: Integers,
    lengths: "Integers | None",
    buffer_offsets: "Integers | None",
    write: bool,
    flags: int,
) -> Batch:
    batch = _start(source, span, _integers("offsets", offsets), write, flags)
    _place(batch, span, lengths, buffer_offsets)
    return batch


def _join(names: Sequence[StrPath]) -> bytes:
    """The names, each with a null byte behind it."""
    try:
        return os.fsencode("\0".join([*names, ""]))  # type: ignore[list-item]
    except TypeError:
        return b"\0".join([*map(os.fsencode, names), b""])


def files_batch(
    source: Source,
    span: Span,
    names: Sequence[StrPath],
    lengths: "Integers | None",
    buffer_offsets: "Integers | None",
    offsets: Integers,
    flags: int,
) -> Batch:
    if isinstance(names, str | bytes):
        raise TypeError("names must be a sequence of paths, and not one path")
    numpy = _numpy()
    batch = _start(source, span, _integers("offsets", offsets, len(names)), False, flags)
    _place(batch, span, lengths, buffer_offsets)

    joined = numpy.frombuffer(_join(names), "uint8")
    ends = numpy.flatnonzero(joined == 0)
    if len(ends) != len(names):
        raise ValueError("embedded null byte in a name")
    pointers = _column(batch, "name")
    pointers[:] = joined.ctypes.data
    pointers[1:] += ends[:-1] + 1
    batch.owner = batch.owner, joined
    return batch


def moved(batch: Batch) -> Counts:
    """The bytes that each entry moved. Raises if any failed."""
    batch.check()
    counts: Counts = _column(batch, "bytes").copy()
    return counts


def file_results(batch: Batch, check: bool) -> FileResults:
    """Without `check`, raises only if the call failed as a whole."""
    errors = _column(batch, "error").astype("int64")
    if check or not errors.any():
        batch.check()
    return FileResults(_column(batch, "bytes").copy(), _column(batch, "file_size").copy(), errors)
