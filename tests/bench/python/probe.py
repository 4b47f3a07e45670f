"""Answers each line of JSON with one verified measurement, taken in a new process.

That process is forked from this one, which has imported PyTorch and has never touched CUDA. It
makes its CUDA context, and imports its loader, before the clock starts.
"""

import ctypes
import json
import os
import statistics
import sys
import time
import traceback
from pathlib import Path

import loaders
import numpy
import torch

CLIENT = Path(__file__).resolve().parents[3] / "client/python"
sys.path[:0] = [str(CLIENT), str(CLIENT / "examples")]

PATTERN_STEP = 0x9E3779B97F4A7C15 - (1 << 64)  # of pattern.h, as an int64


def finish(device):
    if device != "cpu":
        torch.cuda.synchronize()


def differs(rows, offsets):
    """Whether any row is not the pattern at its offset, as a tensor that nobody has waited for."""
    words = rows.view(torch.int64)
    steps = torch.arange(1, words.shape[1] + 1, device=rows.device)
    return (words != (offsets[:, None] // 8 + steps) * PATTERN_STEP).any()


def verify_checkpoint(tensors, files, device):
    """Returns the bytes of all tensors."""
    total = 0
    for path in files:
        with open(path, "rb") as file:
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            start = file.tell()
        del header["__metadata__"]
        for name, fields in header.items():
            tensor = tensors.pop(name)
            offset = torch.tensor([start + fields["data_offsets"][0]], device=device)
            layout = list(tensor.shape), tensor.dtype, str(tensor.device)
            if layout != (fields["shape"], torch.bfloat16, device) or differs(
                tensor.view(1, -1), offset
            ):
                raise ValueError(f"{name} is wrong")
            total += tensor.nbytes
    return total


def routes():
    import gdsfs

    counters = gdsfs.stats()
    taken = [name for name, count in counters.items() if count and name.startswith("read_bytes_")]
    reasons = [name for name, count in counters.items() if count and name.startswith("fallback_")]
    return {
        "route": "+".join(name.removeprefix("read_bytes_") for name in taken),
        "reason": "+".join(name.removeprefix("fallback_") for name in reasons),
    }


def checkpoint(device, loader, folder, settings):
    files = sorted(map(str, Path(folder).glob("*.safetensors")))
    load = getattr(loaders, loader)(files, device, **settings)
    started, cpu = time.perf_counter(), time.process_time()
    tensors = load()
    finish(device)
    seconds, cpu = time.perf_counter() - started, time.process_time() - cpu
    details = {"seconds": seconds, **(routes() if loader == "gdsfs" else {})}
    if device != "cpu":
        details["peak_gb"] = torch.cuda.max_memory_allocated() / 1e9
    size = verify_checkpoint(tensors, files, device)
    return {"value": size / seconds / 1e9, "cpu": cpu, "details": details}


class Files(torch.utils.data.Dataset):
    def __init__(self, folder, names, size):
        self.paths, self.size = [os.path.join(folder, name) for name in names], size

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        sample = torch.empty(self.size, dtype=torch.uint8)
        with open(self.paths[index], "rb", buffering=0) as file:
            file.readinto(sample.numpy())
        return index, sample


def small_files(device, loader, folder, count, size, batch_size):
    """Times the second epoch. Checking each batch on the device stands for the training step."""
    names = [f"{index:06}" for index in range(count)]
    if loader == "gdsfs":
        from small_files import shuffled_batches

        import gdsfs

        directory = gdsfs.open(folder)

        def epoch():
            return shuffled_batches(directory, names, size, batch_size, device)
    else:
        how = {"num_workers": 8, "pin_memory": device != "cpu", "persistent_workers": True}
        epoch = torch.utils.data.DataLoader(
            Files(folder, names, size), batch_size, True, **how
        ).__iter__

    for _ in range(2):
        wrong, seen = torch.zeros((), dtype=torch.bool, device=device), 0
        started = time.perf_counter()
        for indexes, rows in epoch():
            offsets = indexes.to(device, non_blocking=True) * size
            wrong |= differs(rows.to(device, non_blocking=True), offsets)
            seen += len(indexes)
        finish(device)
        seconds = time.perf_counter() - started
        if wrong or seen != count:
            raise ValueError("a batch is wrong")
    return {"value": count / seconds, "details": routes() if loader == "gdsfs" else {}}


def median_microseconds(call, offsets):
    times = []
    for offset in offsets:
        started = time.perf_counter_ns()
        call(offset)
        times.append(time.perf_counter_ns() - started)
    return statistics.median(times) / 1e3


def small_reads(device, path, size):
    """One 4 KiB read by the package and by a bare call of the library, and 100,000 in a batch."""
    import gdsfs
    from gdsfs._library import library

    offsets = numpy.random.default_rng(1).integers(0, size // 4096, 100_000) * 4096
    rows = torch.empty((len(offsets), 4096), dtype=torch.uint8, device=device)
    one, some = rows[0], offsets[:5000].tolist()
    with gdsfs.open(path) as file:
        read, handle, address = (
            library().gdsfs_read,
            file._handle.pointer,
            ctypes.c_void_p(one.data_ptr()),
        )
        for _ in range(2):
            bare = median_microseconds(lambda at: read(handle, address, 4096, at, 0, 0, None), some)
            package = median_microseconds(lambda at: file.read_into(one, at), some)
        wrong = differs(one[None], torch.tensor(some[-1:], device=device))
        batch = median_microseconds(lambda _: file.read_batch(rows, offsets), range(5))
    if wrong or differs(rows, torch.from_numpy(offsets).to(device)):
        raise ValueError("a read is wrong")
    return {
        "value": package,
        "details": {"library_us": bare, "batch_m_per_s": len(offsets) / batch},
    }


WORKS = {"checkpoint": checkpoint, "small_files": small_files, "small_reads": small_reads}


def answer(work, device, **request):
    try:
        if device != "cpu":
            if not torch.cuda.is_available():
                return {"skip": "this PyTorch has no CUDA"}
            torch.zeros(1, device=device).item()
        return WORKS[work](device, **request)
    except ModuleNotFoundError as error:
        return {"skip": f"{error.name} is not installed"}
    except Exception as error:
        where = traceback.extract_tb(error.__traceback__)[-1]
        return {"error": f"{error!r} at {where.filename}:{where.lineno}"}


def main():
    for line in sys.stdin:
        reading, writing = os.pipe()
        if not (child := os.fork()):
            os.dup2(2, 1)
            os.write(writing, json.dumps(answer(**json.loads(line))).encode())
            if "gdsfs" in sys.modules:
                sys.modules["gdsfs"].default_context().close()
            os._exit(0)
        os.close(writing)
        reply = os.read(reading, 65536).decode()
        os.close(reading)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        print(reply or json.dumps({"error": f"it ended with status {status}"}), flush=True)


if __name__ == "__main__":
    main()
