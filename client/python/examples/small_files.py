#!/usr/bin/env python3
"""Trains on a folder of small files, read in shuffled batches straight into the GPU.

Each file is one sample, all of one size, and its subfolder is its class:

    small_files.py FOLDER [--batch-size 256] [--epochs 2]
"""

import argparse
import collections
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

import gdsfs

AHEAD = 3  # batches being read while one is used


def shuffled_batches(
    folder: gdsfs.File, names: Sequence[str], size: int, batch_size: int, device: torch.device
) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Yields the indexes of a batch's names, and their files as the rows of a tensor of bytes."""
    reading: collections.deque[
        tuple[torch.Tensor, torch.Tensor, gdsfs.TransferFuture[gdsfs.FileResults]]
    ] = collections.deque()

    def oldest() -> tuple[torch.Tensor, torch.Tensor]:
        indexes, rows, future = reading.popleft()
        wrong = future.result().sizes != size
        if wrong.any():
            raise ValueError(f"{names[int(indexes[wrong.argmax()])]} does not have {size} bytes")
        return indexes, rows

    for indexes in torch.randperm(len(names)).split(batch_size):  # type: ignore[no-untyped-call]
        rows = torch.empty((len(indexes), size), dtype=torch.uint8, device=device)
        # The read starts after the steps that are queued so far, and runs beside the next ones.
        future = folder.read_files_async(rows, [names[index] for index in indexes.tolist()])
        reading.append((indexes, rows, future))
        if len(reading) > AHEAD:
            yield oldest()
    while reading:
        yield oldest()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--epochs", type=int, default=2)
    arguments = parser.parse_args()
    root = arguments.folder
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")

    names = sorted(str(path.relative_to(root)) for path in root.rglob("*") if path.is_file())
    if not names:
        parser.error(f"there are no files in {root}")
    classes: dict[str, int] = {}
    labels = torch.tensor([classes.setdefault(os.path.dirname(x), len(classes)) for x in names])
    size = (root / names[0]).stat().st_size
    model = torch.nn.Linear(size, len(classes), device=device)
    optimizer = torch.optim.SGD(model.parameters(), lr=1 / size)

    with gdsfs.open(root) as folder:
        for epoch in range(arguments.epochs):
            started = time.perf_counter()
            for indexes, rows in shuffled_batches(
                folder, names, size, arguments.batch_size, device
            ):
                targets = labels[indexes].to(device, non_blocking=True)
                loss = torch.nn.functional.cross_entropy(model(rows / 255), targets)
                optimizer.zero_grad()
                loss.backward()  # type: ignore[no-untyped-call]
                optimizer.step()
            last_loss = loss.item()
            rate = len(names) / (time.perf_counter() - started)
            print(f"epoch {epoch}: loss {last_loss:.3f}, {rate:,.0f} files/s on {device}")


if __name__ == "__main__":
    main()
