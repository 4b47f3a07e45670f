"""Rows for the Python package: a checkpoint, a dataset of small files, and one small read."""

import functools
import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

from harness import Sample, Skip, best, drop_cache, row, warm_cache
from harness.mount import wait_for

from . import checkpoint

GIB = 1 << 30
TRIAL_LAYERS = 8  # 4 GB, on which the peers' settings are tried
DISK_REPEATS = 3

PEERS = {
    "fastsafetensors": "fastsafetensors",
    "InstantTensor": "instanttensor",
    "Run:ai streamer": "runai",
}
CACHED_SETTINGS = {
    "fastsafetensors": [
        "direct=0",
        "direct=0 block_mib=64",
        "direct=0 block_mib=64 bounce_mib=64",
        "direct=0 block_mib=256 bounce_mib=128",
    ],
    "instanttensor": [
        "backend=MMAP",
        "backend=MMAP concurrency=16 chunk_mib=4",
        "backend=URING_BUFFERED",
        "backend=URING_BUFFERED io_depth=32 chunk_mib=4",
    ],
    "runai": [
        "fs_strategy=sync_buffered",
        "fs_strategy=sync_buffered concurrency=32",
        "fs_strategy=io_uring_buffered",
    ],
}
UNCACHED_SETTINGS = {
    "fastsafetensors": ["direct=1", "direct=1 block_mib=256 bounce_mib=64"],
    "instanttensor": ["backend=URING", "backend=URING io_depth=32"],
    "runai": ["fs_strategy=io_uring_direct", "fs_strategy=libaio_direct"],
}
if os.path.exists("/proc/driver/nvidia-fs"):
    UNCACHED_SETTINGS["fastsafetensors"].append("gds=1")
    UNCACHED_SETTINGS["instanttensor"].append("backend=CUFILE")


class Probe:
    """Asks probe.py for measurements. The driver's double cannot serve PyTorch, but the CPU can."""

    def __init__(self, bench):
        if not importlib.util.find_spec("torch"):
            raise Skip(f"{sys.executable} has no PyTorch")
        self.device = "cpu" if bench.rehearsal else "cuda:0"
        command = [sys.executable, Path(__file__).with_name("probe.py")]
        self._process = bench.start(command, env={"GDSFS_PREFIX": bench.build})

    def measure(self, work, **request):
        line = json.dumps({"work": work, "device": self.device, **request}, default=str)
        return Sample(**self._process.ask(line, timeout=120))


def parse_settings(text):
    pairs = (word.split("=") for word in text.split())
    return {name: int(value) if value.isdigit() else value for name, value in pairs}


class Loads:
    """Loads of one checkpoint, each by a new process, from the page cache or from the disk."""

    def __init__(self, bench, cached):
        self.bench, self.cached = bench, cached
        self.probe = Probe(bench)
        # All of the model, unless --size asks for less than its default.
        self.layers = max(checkpoint.LAYERS * min(bench.size, 4 * GIB) // (4 * GIB), 1)
        self.folder = checkpoint.make(bench, self.layers)
        self.mount = bench.mount(bench.data.folder)
        self._small = bench.data.pattern_file("worker-start.bin", 1 << 20)

    def _prepare(self, folder):
        """Makes the next load a first one: gdsfs remembers files by their timestamps."""
        for path in folder.iterdir():
            path.touch()
        (warm_cache if self.cached else drop_cache)(folder)

    def _ask(self, loader, folder, settings=""):
        how = {"loader": loader, "folder": folder, "settings": parse_settings(settings)}
        sample = self.probe.measure("checkpoint", **how)
        # A row takes minutes, so each load shows as it ends.
        print(f"    {sample.value:5.1f} GB/s: {loader} {settings} {folder}", file=sys.stderr)
        return sample

    def plain(self, loader, settings="", folder=None):
        self._prepare(folder or self.folder)
        return self._ask(loader, folder or self.folder, settings)

    def start_worker(self):
        path = self.mount.path / self._small.name
        self.bench.run([self.bench.build / "bin/gdsfs", "read", path, "--buffer", "gpu"])

    def end_worker(self):
        """Its pins go with it, and it takes no time from the next contender."""
        release = [self.bench.build / "bin/gdsfs", "release", self.mount.path]

        def is_gone():
            subprocess.run(release, capture_output=True, check=False, timeout=30)
            return not self.mount.workers()

        wait_for(is_gone, "the worker to end", timeout=30)

    def on_mount(self):
        return self._ask("gdsfs", self.mount.path / self.folder.name)

    def first_on_mount(self, started):
        self._prepare(self.folder)
        if started:
            self.start_worker()
        sample = self.on_mount()
        sample.cpu = None  # most of it is the worker's
        self.end_worker()
        return sample

    def ours(self):
        return {
            "gdsfs, no mount": lambda: self.plain("gdsfs"),
            "gdsfs, worker not started": lambda: self.first_on_mount(started=False),
            "gdsfs, worker started": lambda: self.first_on_mount(started=True),
        }

    def _best_settings(self, loader):
        """Tried once, on a part of the model, and kept with the datasets."""
        kept = self.bench.data.folder / f"{loader}-{'' if self.cached else 'un'}cached.settings"
        if not kept.exists():
            folder = checkpoint.make(self.bench, min(self.layers, TRIAL_LAYERS))
            choices = (CACHED_SETTINGS if self.cached else UNCACHED_SETTINGS)[loader]
            run = functools.partial(self.plain, loader, folder=folder)
            kept.write_text(self.bench.choose(loader, choices, run))
        return kept.read_text().strip()

    def peer(self, loader):
        if loader == "instanttensor" and self.probe.device == "cpu":
            raise Skip("it loads only into a GPU")
        settings = self._best_settings(loader)
        sample = self.plain(loader, settings)
        sample.details["settings"] = settings
        return sample

    def peers(self):
        chosen = PEERS if self.bench.peers else {}
        return {name: functools.partial(self.peer, loader) for name, loader in chosen.items()}


def judge(bench, rates, ours, state):
    for name in ours:
        ratio = rates[name] / best(rates[peer] for peer in PEERS)
        bench.target(f"{state}, {name}, of the best peer", ratio, at_least=1)


@row("checkpoint", "A cached checkpoint of 14.5 GB, loaded by a new process", True, timeout=900)
def cached_checkpoint(bench):
    loads = Loads(bench, cached=True)
    ours, contenders = loads.ours(), loads.peers()
    if bench.peers:
        contenders["safetensors"] = lambda: loads.plain("safetensors")
    rates = bench.compare("first load", "GB/s", ours | contenders, warm_ups=0)
    for name in ours:
        ratio = rates[name] / rates["safetensors"]
        bench.target(f"cached, {name}, of safetensors", ratio, at_least=8)
    judge(bench, rates, ours, "cached")

    loads.start_worker()
    bench.compare("loaded again", "GB/s", {"gdsfs, worker started": loads.on_mount})
    loads.end_worker()
    if bench.peers:
        pread = {"safetensors, pread": lambda: loads.plain("safetensors", "backend=pread")}
        bench.compare("its other backend", "GB/s", pread, repeats=1, warm_ups=0)


@row("checkpoint-disk", "The same checkpoint, not cached", gpu=True, timeout=900)
def uncached_checkpoint(bench):
    loads = Loads(bench, cached=False)
    ours, repeats = loads.ours(), min(bench.repeats, DISK_REPEATS)
    rates = bench.compare("from the disk", "GB/s", ours | loads.peers(), repeats, warm_ups=0)
    judge(bench, rates, ours, "uncached")


@row("dataloader", "Shuffled batches of 256 cached files of 50 KB, by PyTorch", True, timeout=300)
def dataloader(bench):
    probe, work = Probe(bench), {"count": 10_000, "size": 50_000, "batch_size": 256}
    folder = bench.data.small_files(work["count"], work["size"])
    mount = bench.mount(bench.data.folder)
    warm_cache(folder)

    def epoch(loader, where):
        return lambda: probe.measure("small_files", loader=loader, folder=where, **work)

    ours = {
        "gdsfs, no mount": epoch("gdsfs", folder),
        "gdsfs": epoch("gdsfs", mount.path / folder.name),
    }
    peer = {"DataLoader": epoch("torch", folder)} if bench.peers else {}
    rates = bench.compare("second epoch", "files/s", ours | peer, warm_ups=0)
    for name in ours:
        bench.target(f"{name}, of DataLoader", rates[name] / rates["DataLoader"], at_least=1)


@row("read-into", "One cached 4 KiB read into a tensor, from Python", gpu=True)
def read_into(bench):
    probe, size = Probe(bench), min(bench.size, GIB)
    path = bench.data.pattern_file("read-into.bin", size)
    warm_cache(path)
    read = functools.partial(probe.measure, "small_reads", path=path, size=size)
    bench.compare("median", "µs", {"gdsfs": read}, warm_ups=0)
