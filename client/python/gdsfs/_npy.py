"""Reads and checks the header of an npy file, of format version 1, 2 or 3."""

import ast
import math
import re
from typing import Any, NamedTuple

from ._errors import format_error, refuse_impostor
from ._headers import Reader, is_shape, quote

MAGIC = b"\x93NUMPY"
# A header is a Python literal, and parsing one takes hundreds of times its size in memory.
HEADER_MAX = 1 << 20

# By version: the bytes of the header's length, and its encoding.
_LAYOUTS = {b"\1\0": (2, "latin-1"), b"\2\0": (4, "latin-1"), b"\3\0": (4, "utf-8")}


class Header(NamedTuple):
    dtype: Any
    shape: tuple[int, ...]
    fortran_order: bool
    start: int  # of the data


def _read_text(reader: Reader) -> tuple[bytes, str, int]:
    """The header, its encoding, and where it ends."""
    start = reader.read(0, 64)
    if not MAGIC.startswith(start[:6]):
        refuse_impostor(reader.path, start, "an npy file")
        raise format_error(reader.path, "not an npy file: it lacks the magic string")
    reader.require(10, "an npy header")
    if start[6:8] not in _LAYOUTS:
        raise format_error(reader.path, f"unknown npy format version {start[6]}.{start[7]}")
    width, encoding = _LAYOUTS[start[6:8]]
    length = int.from_bytes(start[8 : 8 + width], "little")
    if length > HEADER_MAX:
        cause = f"its header of {length:,} bytes is over the limit of {HEADER_MAX:,}"
        raise format_error(reader.path, cause)
    reader.require(8 + width + length, "its header")
    return reader.read(8 + width, length), encoding, 8 + width + length


def _evaluate(text: str) -> object:
    try:
        return ast.literal_eval(text)
    except SyntaxError:
        return ast.literal_eval(re.sub(r"(?<=\d)L(?=[,)])", "", text))  # Python 2 wrote (3L, 4L)


def _parse(path: str, header: bytes, encoding: str) -> tuple[Any, object, object]:
    from numpy.lib.format import descr_to_dtype

    try:
        fields = _evaluate(header.decode(encoding))
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        raise format_error(path, "its header is not a Python literal") from None
    if not isinstance(fields, dict) or fields.keys() != {"descr", "fortran_order", "shape"}:
        raise format_error(path, "its header does not have just descr, fortran_order and shape")
    try:
        dtype = descr_to_dtype(fields["descr"])
    except Exception:  # NumPy raises many kinds
        raise format_error(path, f"unknown dtype {quote(fields['descr'])}") from None
    return dtype, fields["shape"], fields["fortran_order"]


def read_header(reader: Reader) -> Header:
    """Raises FormatError unless the file holds all of the array. More data may follow it."""
    header, encoding, start = _read_text(reader)
    dtype, shape, fortran_order = _parse(reader.path, header, encoding)
    if dtype.hasobject:
        raise format_error(reader.path, "it holds pickled objects, which gdsfs never loads")
    if dtype.subdtype:
        raise format_error(reader.path, f"its dtype, {dtype}, has a shape of its own")
    if not isinstance(shape, tuple) or not is_shape(shape, dtype.itemsize):
        raise format_error(reader.path, f"invalid shape {quote(shape)}")
    if not isinstance(fortran_order, bool):
        raise format_error(reader.path, f"invalid fortran_order {quote(fortran_order)}")
    reader.require(start + math.prod(shape) * dtype.itemsize, f"an array of shape {shape}")
    return Header(dtype, shape, fortran_order, start)
