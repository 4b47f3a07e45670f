"""Replaces a file atomically and durably."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator

from ._context import Context
from ._file import File


def sync_directory(path: str) -> None:
    fd = os.open(path or ".", os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(fd)
    except OSError as error:
        if error.errno != errno.EINVAL:  # some network filesystems have nothing to do
            error.filename = path
            raise
    finally:
        os.close(fd)


def _old_mode(path: str) -> int | None:
    try:
        mode = os.stat(path).st_mode
    except FileNotFoundError:
        return None
    if stat.S_ISDIR(mode):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    if not stat.S_ISREG(mode):
        raise OSError(errno.EINVAL, "not a regular file, so it is not replaced", path)
    return mode & 0o777


@contextlib.contextmanager
def replacing(path: str, context: Context | None) -> Iterator[File]:
    """Gives a hidden file, which takes the place and the mode of `path` if the block succeeds."""
    folder = os.path.dirname(path)
    partial = os.path.join(folder, f".gdsfs-{os.urandom(8).hex()}.partial")
    mode = _old_mode(path)
    try:
        with File(partial, "x", context=context) as file:
            if mode is not None:
                with contextlib.suppress(PermissionError):  # FAT and some CIFS have no modes
                    os.fchmod(file.fileno(), mode)
            yield file
            os.fsync(file.fileno())
        os.replace(partial, path)
    except BaseException as error:
        with contextlib.suppress(OSError):
            os.unlink(partial)
        if isinstance(error, OSError) and error.errno and error.filename in (None, partial):
            raise OSError(error.errno, error.strerror, path) from None
        raise
    sync_directory(folder)
