"""Loads whole tensors: into new ones, into a state dict, or a few at a time."""

import contextlib
import math
import os
from collections.abc import Generator, Mapping, Sequence
from typing import NamedTuple

import torch

from .._checkpoint import Checkpoint, Names, Paths, Stored
from .._context import Context
from .._progress import Meter, Progress
from . import _pipeline
from ._tensors import Device, layout_of, overlapping, reachable

_CONVERSION_BYTES = 256 << 20  # of temporaries, where load_into cannot read in place

# Of PyTorch's CUDA allocator.
_ALLOCATOR_SETTINGS = ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF")
_SMALL_POOL_BYTES = 1 << 20
_BLOCK_BYTES = 512


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


def allocate(stored: Stored, device: torch.device) -> torch.Tensor:
    dtype, shape = layout_of(stored)
    return torch.empty(shape, dtype=dtype, device=device)


def _reserve(items: list[Stored], device: torch.device) -> None:
    """Leaves one free segment in PyTorch's cache, which it then cuts these tensors from.

    Each cudaMalloc, and each import by a mount's worker, holds up the copies that are under way.
    An allocator that the user has configured may not split segments, so is left alone.
    """
    if device.type != "cuda" or any(map(os.environ.get, _ALLOCATOR_SETTINGS)):
        return
    lengths = [item.entry.length for item in items if item.entry.length > _SMALL_POOL_BYTES]
    if len(lengths) > 1:
        size = sum(length + -length % _BLOCK_BYTES for length in lengths)
        with contextlib.suppress(torch.cuda.OutOfMemoryError):  # they may yet fit one by one
            torch.empty(size, dtype=torch.uint8, device=device)


def _meter(progress: Progress, checkpoint: Checkpoint, items: Sequence[Stored]) -> Meter:
    return Meter(progress, checkpoint.name, sum(item.entry.length for item in items))


def read_tensors(
    checkpoint: Checkpoint,
    names: Names,
    device: torch.device,
    progress: Progress = False,
    window: float = math.inf,
) -> Generator[tuple[str, torch.Tensor], None, None]:
    """Checks the headers now, and starts to read at the first tensor that is asked for."""
    items = checkpoint.select(names)
    for item in items:
        layout_of(item)
    stage = reachable(device)

    def allocate_group(group: list[Stored]) -> list[torch.Tensor]:
        if window == math.inf:  # an iterator reuses the blocks that its caller frees
            _reserve(group, stage)
        return [allocate(item, stage) for item in group]

    def tensors() -> Generator[tuple[str, torch.Tensor], None, None]:
        if device.type == "meta":
            yield from ((item.entry.name, allocate(item, device)) for item in items)
            return
        with _meter(progress, checkpoint, items) as meter:
            moved = _pipeline.move(checkpoint.context, items, allocate_group, meter, window=window)
            with contextlib.closing(moved):
                # A loop's variable would keep each tensor alive until the next had been read.
                yield from map(lambda pair: (pair[0].entry.name, pair[1].to(device)), moved)  # noqa: C417

    return tensors()


def load_file(
    filename: Paths,
    device: Device = "cpu",
    *,
    names: Names = None,
    progress: Progress = False,
    context: Context | None = None,
    backend: str | None = None,
) -> dict[str, torch.Tensor]:
    """Loads a safetensors file, a sharded checkpoint by its index or folder, or a list of files.

    `names` chooses tensors, as a collection or as a function of the name. `progress` is True for
    a bar, or a function of the bytes done and in all. `backend`, of safetensors, is ignored.
    """
    with Checkpoint(filename, context) as checkpoint:
        return dict(read_tensors(checkpoint, names, torch.device(device), progress))


def iter_tensors(
    filename: Paths,
    device: Device = "cpu",
    *,
    names: Names = None,
    max_bytes: int = 2 << 30,
    progress: Progress = False,
    context: Context | None = None,
) -> Generator[tuple[str, torch.Tensor], None, None]:
    """Yields (name, tensor) in the order of the files, and reads ahead while the caller works.

    Tensors that are not yet yielded take at most `max_bytes`, or the size of one that is larger.
    Those that are yielded belong to the caller.
    """
    if max_bytes <= 0:
        raise ValueError("max_bytes must be positive")
    with Checkpoint(filename, context) as checkpoint:
        yield from read_tensors(checkpoint, names, torch.device(device), progress, max_bytes)


def _check_target(stored: Stored, target: object) -> None:
    name, shape = stored.entry.name, layout_of(stored)[1]
    if not isinstance(target, torch.Tensor):
        raise TypeError(f"{name!r} in the state dict is a {type(target).__name__}, not a tensor")
    if target.shape != shape:
        raise RuntimeError(
            f"{stored.file.name}: {name!r} has the shape {shape}, "
            f"but {tuple(target.shape)} in the state dict"
        )
    if not _has_memory(target) and target.numel():
        raise ValueError(f"{name!r} has no memory to load into; call to_empty() on its module")


def _has_memory(target: object) -> bool:
    if not isinstance(target, torch.Tensor) or target.layout != torch.strided:
        return False
    return not target.is_meta and target.data_ptr() != 0


def _identity(tensor: torch.Tensor) -> object:
    """Equal for tied weights."""
    return tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


def _missing(state_dict: Mapping[str, torch.Tensor], loaded: Mapping[str, object]) -> list[str]:
    """A weight that is tied to a loaded one is not missing."""
    tied = {_identity(state_dict[name]) for name in loaded if _has_memory(state_dict[name])}
    return [
        name
        for name, target in state_dict.items()
        if name not in loaded and not (_has_memory(target) and _identity(target) in tied)
    ]


def _takes_bytes(stored: Stored, target: torch.Tensor) -> bool:
    """Whether the file's bytes are right for the target as they are."""
    is_plain = target.is_contiguous() and not target.is_conj() and not target.is_neg()
    same_dtype = target.dtype == layout_of(stored)[0]
    return is_plain and same_dtype and reachable(target.device) == target.device


def load_into(
    state_dict: Mapping[str, torch.Tensor],
    filename: Paths,
    *,
    strict: bool = True,
    progress: Progress = False,
    context: Context | None = None,
) -> IncompatibleKeys:
    """Fills the tensors of `state_dict` in place, on whichever devices they are.

    Nothing changes if a shape differs or, when `strict`, if either side has a name that the other
    lacks. A tensor of another dtype or layout is converted, through a temporary.
    """
    with Checkpoint(filename, context) as checkpoint, torch.inference_mode():
        items = checkpoint.select(state_dict.__contains__)
        targets = {item.entry.name: state_dict[item.entry.name] for item in items}
        for item in items:
            _check_target(item, targets[item.entry.name])
        unexpected = [name for name in checkpoint.paths if name not in state_dict]
        keys = IncompatibleKeys(_missing(state_dict, targets), unexpected)
        if strict and any(keys):
            raise RuntimeError(f"{checkpoint.name} does not match the state dict: {keys}")

        # Two reads at once into the same memory could leave a mixture of both.
        shared = {name for group in overlapping(targets) for name in group[1:]}
        direct: list[Stored] = []
        converted: list[Stored] = []
        for item in items:
            name = item.entry.name
            is_direct = name not in shared and _takes_bytes(item, targets[name])
            (direct if is_direct else converted).append(item)
        with _meter(progress, checkpoint, items) as meter:
            _read_in_place(checkpoint.context, direct, targets, meter)
            _read_and_copy(checkpoint.context, converted, targets, meter)
    return keys


def _read_in_place(
    context: Context, items: list[Stored], targets: Mapping[str, torch.Tensor], meter: Meter
) -> None:
    moved = _pipeline.move(
        context, items, lambda group: [targets[item.entry.name] for item in group], meter
    )
    with contextlib.closing(moved):
        for _, target in moved:
            if not target.is_inference():
                torch.autograd.graph.increment_version(target)


def _read_and_copy(
    context: Context, items: list[Stored], targets: Mapping[str, torch.Tensor], meter: Meter
) -> None:
    def temporaries(group: list[Stored]) -> list[torch.Tensor]:
        return [allocate(item, reachable(targets[item.entry.name].device)) for item in group]

    moved = _pipeline.move(context, items, temporaries, meter, window=_CONVERSION_BYTES)
    with contextlib.closing(moved):
        for item, tensor in moved:
            targets[item.entry.name].copy_(tensor)
