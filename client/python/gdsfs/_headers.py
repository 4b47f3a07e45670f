"""What the readers of file headers share."""

import errno
import os
import reprlib
import stat

from ._errors import format_error, os_error
from ._library import OFFSET_MAX

DIMENSIONS_MAX = 64


class Reader:
    """Plain reads from an open regular file."""

    def __init__(self, fd: int, path: str) -> None:
        status = os.fstat(fd)
        if stat.S_ISDIR(status.st_mode):
            raise os_error(errno.EISDIR, path)
        self.path = path
        self.size = status.st_size
        self._fd = fd

    def read(self, offset: int, length: int) -> bytes:
        """Short only at the end of the file."""
        data = b""
        try:
            while len(data) < length:
                more = os.pread(self._fd, length - len(data), offset + len(data))
                if not more:
                    break
                data += more
        except OSError as error:
            error.filename = self.path
            raise
        return data

    def require(self, end: int, what: str) -> None:
        if end > self.size:
            raise format_error(
                self.path, f"truncated: {what} needs {end:,} bytes, and the file has {self.size:,}"
            )


def is_count(value: object) -> bool:
    return type(value) is int and 0 <= value <= OFFSET_MAX


def is_shape(shape: object, item_size: int) -> bool:
    """Whether an array can have it. Its strides must fit even if it is empty."""
    if not isinstance(shape, list | tuple) or len(shape) > DIMENSIONS_MAX:
        return False
    extent = max(item_size, 1)
    for size in shape:
        if not is_count(size):
            return False
        extent *= max(size, 1)
    return extent <= OFFSET_MAX


def quote(value: object) -> str:
    """A value from a header, short enough for a message."""
    short = reprlib.Repr()
    short.maxstring = 200
    return short.repr(value)
