"""Saves tensors as a safetensors file, at once or from a snapshot in the background."""

import contextlib
import os
import threading
from collections.abc import Mapping
from concurrent.futures import Future, wait
from typing import Literal

import torch

from .._buffers import describe
from .._checkpoint import Stored
from .._context import Context, default_context
from .._errors import StrPath
from .._library import UNORDERED
from .._progress import Meter, Progress
from .._replace import replacing
from .._safetensors import make_header
from . import _pipeline
from ._tensors import overlapping, reachable, stored_as

# The latest background save of each path, which a later save must not overtake.
_saving: dict[str, Future[None]] = {}
_saving_lock = threading.Lock()


def _start_child() -> None:
    global _saving_lock  # noqa: PLW0603
    _saving_lock = threading.Lock()
    _saving.clear()


os.register_at_fork(after_in_child=_start_child)


def _plain(name: str, tensor: torch.Tensor) -> torch.Tensor:
    """The tensor's values as bytes that gdsfs can reach."""
    if not isinstance(name, str) or not isinstance(tensor, torch.Tensor):
        raise ValueError(
            f"expected a name and a tensor, not {name!r} and a {type(tensor).__name__}"
        )
    if tensor.layout != torch.strided:
        raise ValueError(f"{name!r} is sparse; call to_dense() on it")
    if not tensor.is_contiguous():
        raise ValueError(f"{name!r} is non contiguous; call contiguous() on it")
    if tensor.is_meta:
        raise ValueError(f"{name!r} is on the meta device, and has no values to save")
    plain = tensor.detach().resolve_conj().resolve_neg().to(reachable(tensor.device))
    describe(plain, False)
    return plain


class _Save:
    """Everything is checked when it is made, before any file is touched."""

    def __init__(
        self,
        tensors: Mapping[str, torch.Tensor],
        filename: StrPath,
        metadata: Mapping[str, str] | None,
    ) -> None:
        if not isinstance(tensors, Mapping):
            raise ValueError(f"expected a dict of tensors, not a {type(tensors).__name__}")
        self.tensors = {name: _plain(name, tensor) for name, tensor in tensors.items()}
        if shared := list(overlapping(self.tensors)):
            raise RuntimeError(
                f"some tensors share memory, and would load as separate ones: {shared}; "
                "leave out the duplicates, or clone them"
            )
        layouts = {name: stored_as(name, tensor) for name, tensor in self.tensors.items()}
        self._header, self._entries = make_header(layouts, metadata)
        # Resolved now, since the working directory may change before a background save ends.
        folder, name = os.path.split(os.fsdecode(filename))
        self.path = os.path.join(os.path.realpath(folder), name)

    def write(self, context: Context, progress: Progress, flags: int = 0) -> None:
        size = sum(entry.length for entry in self._entries)
        with replacing(self.path, context) as file, Meter(progress, self.path, size) as meter:
            os.ftruncate(file.fileno(), len(self._header) + size)
            file.write_from(self._header)
            items = [Stored(file, entry) for entry in self._entries]
            moved = _pipeline.move(context, items, self._take, meter, write=True, flags=flags)
            with contextlib.closing(moved):
                for _ in moved:
                    pass

    def _take(self, items: list[Stored]) -> list[torch.Tensor]:
        return [self.tensors.pop(item.entry.name) for item in items]


def save_file(
    tensors: Mapping[str, torch.Tensor],
    filename: StrPath,
    metadata: Mapping[str, str] | None = None,
    *,
    progress: Progress = False,
    context: Context | None = None,
) -> None:
    """Saves tensors from any devices. The file is replaced atomically, and is durable on return."""
    save = _Save(tensors, filename, metadata)
    if earlier := _saving.get(save.path):
        wait([earlier])
    save.write(context or default_context(), progress)


def _snapshot(tensors: dict[str, torch.Tensor], on_host: bool) -> None:
    """Replaces each tensor by a copy, and waits until the copies are complete."""
    gpus = {tensor.device for tensor in tensors.values() if tensor.is_cuda}
    for name, tensor in tensors.items():
        if tensor.is_cuda and on_host:
            copy = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu", pin_memory=True)
            tensors[name] = copy.copy_(tensor, non_blocking=True)
        else:
            tensors[name] = tensor.clone()
    for gpu in gpus:
        torch.cuda.current_stream(gpu).synchronize()


def save_file_async(
    tensors: Mapping[str, torch.Tensor],
    filename: StrPath,
    metadata: Mapping[str, str] | None = None,
    *,
    snapshot: Literal["host", "device"] = "host",
    progress: Progress = False,
    context: Context | None = None,
) -> Future[None]:
    """Returns once the tensors are copied, and may change again. The future ends with the save.

    The `snapshot` of a GPU's tensors goes to pinned host memory or, which is quicker, stays on
    their device. Saves of one path land in order, and the interpreter waits for them at exit.
    """
    if snapshot not in ("host", "device"):
        raise ValueError(f"invalid snapshot {snapshot!r}: use 'host' or 'device'")
    save, chosen = _Save(tensors, filename, metadata), context or default_context()
    _snapshot(save.tensors, snapshot == "host")
    future: Future[None] = Future()
    future.set_running_or_notify_cancel()
    with _saving_lock:
        arguments = save, chosen, progress, _saving.get(save.path), future
        threading.Thread(target=_finish, args=arguments, name="gdsfs save", daemon=False).start()
        _saving[save.path] = future
    return future


def _finish(
    save: _Save,
    context: Context,
    progress: Progress,
    earlier: Future[None] | None,
    future: Future[None],
) -> None:
    try:
        wait([earlier] if earlier else [])
        save.write(context, progress, UNORDERED)  # the snapshot is complete: wait for no stream
    except BaseException as error:
        save.tensors.clear()
        future.set_exception(error)
    else:
        future.set_result(None)
    with _saving_lock:
        if _saving.get(save.path) is future:
            del _saving[save.path]
