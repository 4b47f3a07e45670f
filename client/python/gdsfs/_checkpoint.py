"""Finds the tensors of a checkpoint: one safetensors file, several, or the shards of an index."""

import contextlib
import errno
import os
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from . import _safetensors
from ._context import Context, default_context
from ._errors import StrPath, format_error, refuse_impostor
from ._file import File
from ._headers import Reader, quote
from ._safetensors import Entry, Header

Paths = StrPath | Sequence[StrPath]
Names = Iterable[str] | Callable[[str], object] | None


class Stored(NamedTuple):
    file: File
    entry: Entry


def _find_in(folder: str) -> str:
    """The one checkpoint in a model's folder."""
    names = sorted(os.listdir(folder))
    for usual in ("model.safetensors.index.json", "model.safetensors"):
        if usual in names:
            return os.path.join(folder, usual)
    for ending in (".safetensors.index.json", ".safetensors"):
        found = [name for name in names if name.endswith(ending)]
        if len(found) == 1:
            return os.path.join(folder, found[0])
        if found:
            cause = f"it has several *{ending} files; name one, or pass a list of shards"
            raise format_error(folder, cause)
    raise FileNotFoundError(errno.ENOENT, "no safetensors file or index in this folder", folder)


def read_index(path: str) -> dict[str, str]:
    """The path of each tensor's shard."""
    with open(path, "rb") as file:
        reader = Reader(file.fileno(), path)
        if reader.size > _safetensors.HEADER_MAX:
            raise format_error(path, f"an index of {reader.size:,} bytes is over the 100 MB limit")
        data = reader.read(0, reader.size)
    refuse_impostor(path, data[:64], "a checkpoint's index")
    shards = _safetensors.parse_object(path, "the index", data).get("weight_map")
    if not isinstance(shards, dict) or not _safetensors.is_metadata(shards):
        raise format_error(path, "the index has no weight_map from tensors to files")
    for shard in set(shards.values()):
        if not shard or "\0" in shard or os.path.isabs(shard) or ".." in shard.split("/"):
            raise format_error(path, f"the shard {quote(shard)} is not in the index's folder")
    folder = os.path.dirname(path)
    return {name: os.path.join(folder, shard) for name, shard in shards.items()}


class Checkpoint:
    """An index's shards are opened when they are first needed, so the others may be absent."""

    def __init__(self, paths: Paths, context: Context | None) -> None:
        self.context = context or default_context()
        self._shards: dict[str, tuple[File, Header]] = {}
        self._closed = False
        self.paths: dict[str, str] = {}  # by the tensor's name
        if not isinstance(paths, str | bytes | os.PathLike):
            self.name = "the checkpoint"
            self._add_files([os.fsdecode(path) for path in paths])
            return
        self.name = os.fsdecode(paths)
        if os.path.isdir(self.name):
            self.name = _find_in(self.name)
        if self.name.endswith(".json"):
            self.paths = read_index(self.name)
        else:
            self._add_files([self.name])

    def __enter__(self) -> "Checkpoint":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._closed = True
        while self._shards:
            self._shards.popitem()[1][0].close()

    def release(self) -> None:
        """As close, but each file stays open for as long as a Stored refers to it."""
        self._closed = True
        self._shards.clear()

    def _add_files(self, paths: list[str]) -> None:
        if not paths:
            raise ValueError("the list of files is empty")
        with contextlib.ExitStack() as undo:
            undo.callback(self.close)
            for path in paths:
                for name in self._shard(path)[1].entries:
                    if self.paths.setdefault(name, path) != path:
                        cause = f"tensor {quote(name)} is also in {self.paths[name]}"
                        raise format_error(path, cause)
            undo.pop_all()

    def _shard(self, path: str) -> tuple[File, Header]:
        if self._closed:
            raise ValueError("the file is closed")
        if path not in self._shards:
            with contextlib.ExitStack() as undo:
                file = undo.enter_context(File(path, context=self.context))
                header = _safetensors.read_header(Reader(file.fileno(), path))
                if self._shards.setdefault(path, (file, header))[0] is file:  # or another thread's
                    undo.pop_all()
        return self._shards[path]

    def find(self, name: str) -> Stored:
        if name not in self.paths:
            raise KeyError(f"{self.name} has no tensor {name!r}")
        file, header = self._shard(self.paths[name])
        if name not in header.entries:
            raise format_error(file.name, f"it lacks tensor {quote(name)}, which {self.name} lists")
        return Stored(file, header.entries[name])

    def select(self, names: Names = None) -> list[Stored]:
        """The chosen tensors, in the order of their data. Every header involved is checked."""
        if isinstance(names, str):
            raise TypeError("names must be a collection of names or a function, and not one name")
        if names is None or callable(names):
            names = [name for name in self.paths if names is None or names(name)]
        found = [self.find(name) for name in dict.fromkeys(names)]
        return sorted(
            found, key=lambda each: (each.file.name, each.entry.offset, each.entry.length)
        )

    def metadata(self) -> dict[str, str] | None:
        """That of all shards together, or None if none has any."""
        paths = dict.fromkeys([*self._shards, *self.paths.values()])
        found = [self._shard(path)[1].metadata for path in paths]
        if all(each is None for each in found):
            return None
        return {key: value for each in found for key, value in (each or {}).items()}
