"""Loads what torch.save wrote: PyTorch unpickles it, and gdsfs reads each storage's bytes."""

import contextlib
import mmap as mappings
import os
import struct
import sys
import zipfile
from typing import IO, Any

import torch
from torch.serialization import default_restore_location

from .._checkpoint import Stored
from .._context import Context
from .._errors import format_error, refuse_impostor
from .._file import File
from .._mappings import mapped_at
from .._safetensors import Entry
from ._ahead import ReadAhead
from ._tensors import reachable

# PyTorch's own copy is as quick below this size. So an optimizer's step counters, which stay on
# the CPU, do not interrupt the reading ahead of the GPU's tensors.
SMALL_BYTES = 64 << 10

# PyTorch cannot rebuild these under a map_location that is a function, as ours is.
_NEED_A_DEVICE = (b"_rebuild_wrapper_subclass", b"_rebuild_device_tensor", b"_rebuild_xla_tensor")
_NAME_LENGTHS = struct.Struct("<26xHH")  # in the header before each member of a zip archive


def storages_in(stream: IO[bytes]) -> list[Entry] | None:
    """The storages of an archive, in the order of their use. None if only PyTorch can read it."""
    with contextlib.suppress(zipfile.BadZipFile, struct.error), zipfile.ZipFile(stream) as archive:
        members = {each.filename.partition("/")[2]: each for each in archive.infolist()}
        if "data.pkl" not in members or "constants.pkl" in members:  # the latter is TorchScript
            return None
        for member in members.values():
            del member.CRC  # torch.save may leave it wrong, and torch.load never checks it
        order = archive.read(members["byteorder"]) if "byteorder" in members else b"little"
        pickled = archive.read(members["data.pkl"])
        if order != sys.byteorder.encode() or any(name in pickled for name in _NEED_A_DEVICE):
            return None
        entries = []
        for name in sorted(members, key=lambda name: (len(name), name)):
            member = members[name]
            if not name.startswith("data/"):
                continue
            if member.compress_type != zipfile.ZIP_STORED:
                return None
            stream.seek(member.header_offset)
            lengths = _NAME_LENGTHS.unpack(stream.read(_NAME_LENGTHS.size))
            offset = member.header_offset + _NAME_LENGTHS.size + sum(lengths)
            entries.append(Entry(name, "U8", (member.file_size,), offset, member.file_size))
        return entries
    return None


class _Restorer:
    """A map_location for torch.load(mmap=True). A storage's address shows its place in the file."""

    def __init__(self, file: File, entries: list[Entry], map_location: Any) -> None:
        self._path, self._map_location = file.name, map_location
        self._entries = {entry.offset: entry for entry in entries}
        self._base: int | None = None  # of the mapping
        large = {
            entry.name: Stored(file, entry) for entry in entries if entry.length >= SMALL_BYTES
        }
        self.ahead = ReadAhead(file._context, large.__getitem__)
        self.ahead.follow(list(large))

    def _entry(self, storage: Any) -> Entry:
        address = storage.data_ptr()
        if self._base is None and (mapped := mapped_at(address)):
            self._base = address - mapped.offset
        entry = self._entries.get(address - (self._base or 0))
        if not entry or entry.length != storage.nbytes():
            raise format_error(
                self._path, f"it has no record for a storage of {len(storage):,} bytes"
            )
        return entry

    def _copy(self, storage: Any, device: torch.device) -> Any:
        if storage.nbytes() and (entry := self._entry(storage)).length >= SMALL_BYTES:
            return self.ahead.get(entry.name, device).untyped_storage()
        return torch.UntypedStorage(storage.nbytes(), device=device).copy_(storage)

    def __call__(self, storage: Any, location: str) -> Any:
        chosen = self._map_location
        if callable(chosen):
            storage = self._copy(storage, torch.device("cpu"))
            placed = chosen(storage, location)
            return default_restore_location(storage, location) if placed is None else placed
        if isinstance(chosen, dict):
            location = chosen.get(location, location)
        elif chosen is not None:
            location = str(chosen)
        # PyTorch's own reading of the location, with its error for a device that is not here.
        device = default_restore_location(torch.UntypedStorage(0), location).device
        return default_restore_location(self._copy(storage, reachable(device)), location)


def load(
    f: Any,
    map_location: Any = None,
    pickle_module: Any = None,
    *,
    weights_only: bool | None = True,
    mmap: bool | None = None,
    context: Context | None = None,
    **pickle_load_args: Any,
) -> Any:
    """torch.load, with each tensor read straight to its device.

    `mmap` is ignored: no tensor depends on the file afterwards. What cannot be read in place is
    left to torch.load: an open file, the format from before PyTorch 1.6, a compressed archive, and
    wrapper subclasses such as DTensor.
    """
    how = {"pickle_module": pickle_module, "weights_only": weights_only, **pickle_load_args}
    if not isinstance(f, str | os.PathLike) or str(map_location) == "meta" or not os.path.isfile(f):
        return torch.load(f, map_location, mmap=False, **how)
    with File(f, context=context) as file:
        with open(file.fileno(), "rb", closefd=False) as stream:
            start = stream.read(64)
            if not start.startswith((b"PK", b"\x80")) and start[8:9] != b"{":
                refuse_impostor(file.name, start, "a file of torch.save")
            entries = storages_in(stream) if start.startswith(b"PK") else None
        if entries is not None and _can_map(file):
            restorer = _Restorer(file, entries, map_location)
            try:  # by descriptor, since the name may lead to a newer file by now
                return torch.load(f"/proc/self/fd/{file.fileno()}", restorer, mmap=True, **how)
            finally:
                restorer.ahead.follow(())
    return torch.load(f, map_location, mmap=False, **how)


def _can_map(file: File) -> bool:
    """Some filesystems cannot, and the kernel refuses a private mapping beyond its memory."""
    try:
        mappings.mmap(file.fileno(), 0, access=mappings.ACCESS_COPY).close()
    except OSError:
        return False
    return True
