"""Works out which bytes of a stored array an index needs, and reads them."""

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from ._errors import format_error
from ._file import File

# What one more range costs, in bytes read and then dropped. It is well below the break-even in
# time, so that the slices of tensor parallelism are read exactly, with no second tensor.
RANGE_COST = 256


class Plan(NamedTuple):
    """Reading `length` bytes at each of the offsets gives an array of `read_shape`."""

    first: int
    steps: list[tuple[int, int]]  # count and distance of the offsets, slowest first
    length: int
    read_shape: tuple[int, ...]
    crop: tuple[slice, ...] | None  # what to keep of that array, if not all
    shape: tuple[int, ...]  # of the result

    def offsets(self) -> Any:
        import numpy

        offsets = numpy.array([self.first], "int64")
        for count, distance in self.steps:
            offsets = (offsets[:, None] + numpy.arange(count, dtype="int64") * distance).ravel()
        return offsets


def _is_integer(item: object) -> bool:
    return (
        hasattr(item, "__index__") and not isinstance(item, bool) and not getattr(item, "ndim", 0)
    )


def is_basic(index: object) -> bool:
    """Whether it has only integers, slices, None and an ellipsis."""
    items = index if isinstance(index, tuple) else (index,)
    return all(x is None or x is ... or isinstance(x, slice) or _is_integer(x) for x in items)


def _expand(index: object, dimensions: int) -> list[Any]:
    """One item for each dimension, and None for each new one."""
    items = list(index) if isinstance(index, tuple) else [index]
    ellipses = [place for place, item in enumerate(items) if item is ...]
    if len(ellipses) > 1:
        raise IndexError("an index can have only one ellipsis")
    spare = dimensions - sum(item is not None and item is not ... for item in items)
    if spare < 0:
        raise IndexError(f"too many indices for {dimensions} dimensions")
    place = ellipses[0] if ellipses else len(items)
    return items[:place] + [slice(None)] * spare + items[place + 1 :]


def _select(shape: Sequence[int], index: object) -> tuple[list[range], tuple[int, ...]]:
    """The positions chosen in each dimension, and the shape of the result."""
    chosen: list[range] = []
    result = []
    for item in _expand(index, len(shape)):
        if item is None:
            result.append(1)
            continue
        size = shape[len(chosen)]
        if isinstance(item, slice):
            positions = range(size)[item]
            if positions.step < 0:
                raise ValueError("the step of a slice must be positive")
            result.append(len(positions))
        elif -size <= operator.index(item) < size:
            positions = range(size)[operator.index(item) :][:1]
        else:
            raise IndexError(f"index {item} is outside dimension {len(chosen)}, of size {size}")
        if len(positions) == 1:
            positions = range(positions.start, positions.start + 1)
        chosen.append(positions)
    return chosen, tuple(result)


def plan(start: int, shape: Sequence[int], item_size: int, index: object) -> Plan:
    """For a C-ordered array at byte `start` of a file."""
    chosen, result = _select(shape, index)
    if 0 in result or not shape:
        return Plan(start, [], math.prod(result) * item_size, result, None, result)
    strides = [math.prod(shape[axis + 1 :]) * item_size for axis in range(len(shape))]

    def split_at(axis: int) -> Plan:
        """One range for each position before `axis`, from its first chosen position to its last."""
        outer, along, inner = chosen[:axis], chosen[axis], chosen[axis + 1 :]
        extent = along[-1] - along[0] + 1
        read_shape = (*map(len, outer), extent, *shape[axis + 1 :])
        crop = (
            *[slice(None)] * axis,
            slice(None, None, along.step),
            *(slice(each.start, each.stop, each.step) for each in inner),
        )
        return Plan(
            first=start + sum(chosen[each].start * strides[each] for each in range(axis + 1)),
            steps=[(len(each), each.step * strides[at]) for at, each in enumerate(outer)],
            length=extent * strides[axis],
            read_shape=read_shape,
            crop=None if math.prod(read_shape) == math.prod(result) else crop,
            shape=result,
        )

    def cost(candidate: Plan) -> int:
        return math.prod(count for count, _ in candidate.steps) * (RANGE_COST + candidate.length)

    return min(map(split_at, range(len(shape))), key=cost)


def read(file: File, wanted: Plan, array: object) -> None:
    """Fills an array of the plan's read_shape."""
    count = math.prod(count for count, _ in wanted.steps)
    if count == 1:
        moved = file.read_into(array, wanted.first)
    else:
        moved = int(file.read_batch(array, wanted.offsets(), wanted.length).sum())
    if moved != count * wanted.length:
        raise format_error(file.name, "truncated while it was being read")
