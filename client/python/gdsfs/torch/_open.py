"""Reads single tensors, and slices of them, from an open checkpoint."""

from typing import Any

import torch

from .. import _slices
from .._checkpoint import Checkpoint, Names, Paths, Stored
from .._context import Context
from ._load import read_tensors
from ._tensors import Device, layout_of, reachable


class TensorSlice:
    """A tensor that is still in its file. Indexing reads the part that is asked for."""

    def __init__(self, stored: Stored, device: torch.device) -> None:
        self._stored = stored
        self._device = device

    def get_shape(self) -> list[int]:
        return list(self._stored.entry.shape)

    def get_dtype(self) -> str:
        """As the file spells it, such as "BF16"."""
        return self._stored.entry.dtype

    def __getitem__(self, index: Any) -> torch.Tensor:
        if not _slices.is_basic(index):
            return self[...][index]
        file, entry = self._stored
        dtype, shape = layout_of(self._stored)
        plan = _slices.plan(entry.offset, shape, dtype.itemsize, index)
        if self._device.type == "meta":
            return torch.empty(plan.shape, dtype=dtype, device=self._device)

        read_shape = plan.read_shape if plan.crop else plan.shape
        tensor = torch.empty(read_shape, dtype=dtype, device=reachable(self._device))
        _slices.read(file, plan, tensor)
        if plan.crop:
            kept = tensor[plan.crop]
            tensor = tensor.new_empty(plan.shape)
            tensor.view(kept.shape).copy_(kept)
        return tensor.to(self._device)


class safe_open:
    """Opens anything that load_file takes, to read tensors one by one.

    `backend`, of safetensors, is ignored.
    """

    def __init__(
        self,
        filename: Paths,
        framework: str = "pt",
        device: Device | None = "cpu",
        *,
        context: Context | None = None,
        backend: str | None = None,
    ) -> None:
        if framework not in ("pt", "torch", "pytorch"):
            raise ValueError(f"gdsfs.torch makes PyTorch tensors: use 'pt', and not {framework!r}")
        self._device = torch.device("cpu" if device is None else device)
        self._checkpoint = Checkpoint(filename, context)

    def __enter__(self) -> "safe_open":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """A slice that is still held keeps its file open, and goes on working."""
        self._checkpoint.release()

    def keys(self) -> list[str]:
        return sorted(self._checkpoint.paths)

    def offset_keys(self) -> list[str]:
        """The names in the order of their data."""
        return [stored.entry.name for stored in self._checkpoint.select()]

    def metadata(self) -> dict[str, str] | None:
        return self._checkpoint.metadata()

    def get_slice(self, name: str) -> TensorSlice:
        return TensorSlice(self._checkpoint.find(name), self._device)

    def get_tensor(self, name: str) -> torch.Tensor:
        return self.get_slice(name)[...]

    def get_tensors(self, names: Names = None) -> dict[str, torch.Tensor]:
        """All tensors or the chosen ones, much faster than one by one."""
        return dict(read_tensors(self._checkpoint, names, self._device))
