"""Rows for the Python package: checkpoints in each format, datasets, and one small read."""

import functools
import importlib.util
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from harness import Sample, Skip, best, drop_cache, row, warm_cache
from harness.mount import wait_for
from transfer.peers import fio

from . import checkpoint

GIB = 1 << 30
EXPANDABLE = "expandable_segments:True"
TRIAL_LAYERS = 8  # 4 GB, on which the peers' settings are tried
DISTRIBUTED_LAYERS = 4  # 2.3 GB, as one rank's share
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
    """Asks probe.py for measurements. The driver's double cannot serve PyTorch, but the CPU can.

    PyTorch takes seconds to import, so one probe.py serves all rows. `conditions` are those of
    each measuring process: the `cpus` that it may use, and the settings of its `allocator`.
    """

    _process = None

    def __init__(self, bench, **conditions):
        if not importlib.util.find_spec("torch"):
            raise Skip(f"{sys.executable} has no PyTorch")
        self.device = "cpu" if bench.rehearsal else "cuda:0"
        self._conditions = conditions
        if not Probe._process or not Probe._process.running():
            command = [sys.executable, Path(__file__).with_name("probe.py")]
            # Otherwise an import that asks for a GPU starts CUDA, which no forked child could use.
            env = {"GDSFS_PREFIX": bench.build, "PYTORCH_NVML_BASED_CUDA_CHECK": 1}
            Probe._process = bench.start(command, env, for_all_rows=True)

    def measure(self, work, **request):
        request |= {"work": work, "device": self.device, **self._conditions}
        return Sample(**self._process.ask(json.dumps(request, default=str), timeout=120))


def parse_settings(text):
    pairs = (word.split("=") for word in text.split())
    return {name: int(value) if value.isdigit() else value for name, value in pairs}


class Loads:
    """Loads of one checkpoint, each by a new process, from the page cache or from the disk."""

    def __init__(self, bench, cached, cpus=None, allocator=None, options=()):
        self.bench, self.cached, self.cpus = bench, cached, cpus
        self.probe = Probe(bench, cpus=cpus, allocator=allocator)
        self.layers = checkpoint.layers_for(bench)
        self.folder = checkpoint.make(bench, self.layers)
        self.mount = bench.mount(bench.data.folder, *options)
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
        state = f"{'' if self.cached else 'un'}cached-{self.cpus or 'all'}"
        kept = self.bench.data.folder / f"{loader}-{state}.settings"
        if not kept.exists():
            folder = checkpoint.make(self.bench, min(self.layers, TRIAL_LAYERS))
            choices = (CACHED_SETTINGS if self.cached else UNCACHED_SETTINGS)[loader]
            run = functools.partial(self.plain, loader, folder=folder)
            kept.write_text(self.bench.choose(loader, choices, run))
        return kept.read_text().strip()

    def peer(self, loader, form=""):
        if loader == "instanttensor" and self.probe.device == "cpu":
            raise Skip("it loads only into a GPU")
        settings = self._best_settings(loader)
        sample = self.plain(loader + form, settings)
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


@row("checkpoint-disk", "A checkpoint of 14.5 GB, not cached", gpu=True, timeout=900)
def uncached_checkpoint(bench):
    loads = Loads(bench, cached=False)
    ours, repeats = loads.ours(), min(bench.repeats, DISK_REPEATS)
    rates = bench.compare("from the disk", "GB/s", ours | loads.peers(), repeats, warm_ups=0)
    judge(bench, rates, ours, "uncached")


@row("get-tensor", "A cached checkpoint, by get_tensor for each name", gpu=True, timeout=600)
def get_tensor(bench):
    loads = Loads(bench, cached=True)

    def walks(folder):
        names = ["gdsfs", "safetensors"] if bench.peers else ["gdsfs"]
        return {x: functools.partial(loads.plain, f"{x}_by_tensor", folder=folder) for x in names}

    link = {"link": lambda: loads.probe.measure("link")}
    rates = bench.compare("the model", "GB/s", link | walks(loads.folder), warm_ups=0)
    bench.target("the model, of the link", rates["gdsfs"] / rates["link"], at_least=0.75)
    small = walks(checkpoint.make_uniform(bench, 2000, 256 << 10))
    rates = bench.compare("2,000 tensors of 256 KiB", "GB/s", small, warm_ups=0)
    bench.target("small, of safetensors", rates["gdsfs"] / rates["safetensors"], at_least=2)


@row("checkpoint-lent", "A cached checkpoint on a mount without passthrough", True, timeout=600)
def without_passthrough(bench):
    allocators = {"default allocator": ("", 0.95), "expandable segments": (EXPANDABLE, 0.9)}
    for title, (setting, least) in allocators.items():
        loads = Loads(bench, cached=True, allocator=setting, options=["passthrough=no"])
        contenders = {
            "gdsfs, no mount": functools.partial(loads.plain, "gdsfs"),
            "gdsfs": functools.partial(loads.first_on_mount, started=False),
        }
        rates = bench.compare(title, "GB/s", contenders, warm_ups=0)
        ratio = rates["gdsfs"] / rates["gdsfs, no mount"]
        bench.target(f"{title}, of no mount", ratio, at_least=least)


@row("checkpoint-cpus", "A cached checkpoint with few CPUs and with many", True, timeout=900)
def cpu_counts(bench):
    for cpus, least in {4: 1.5, 16: 1.1}.items():
        if cpus > len(os.sched_getaffinity(0)):
            bench.note(f"this machine has no {cpus} CPUs")
            continue
        loads = Loads(bench, cached=True, cpus=cpus)
        contenders = {"gdsfs": functools.partial(loads.plain, "gdsfs")}
        if bench.peers:
            contenders["InstantTensor"] = loads.peers()["InstantTensor"]
        rates = bench.compare(f"{cpus} CPUs", "GB/s", contenders, warm_ups=0)
        ratio = rates["gdsfs"] / rates["InstantTensor"]
        bench.target(f"{cpus} CPUs, of InstantTensor", ratio, at_least=least)


@row("torch-load", "A cached file of torch.save, loaded by a new process", gpu=True, timeout=900)
def torch_load(bench):
    probe, folder = Probe(bench), checkpoint.make(bench, checkpoint.layers_for(bench))
    if not (path := folder.with_suffix(".pt")).exists():
        probe.measure("make_archive", folder=folder, path=f"{path}.partial")
        os.rename(f"{path}.partial", path)
    warm_cache(path)
    load = functools.partial(probe.measure, "load_archive", folder=folder, path=path)
    names = ["gdsfs", "torch.load, mmap"] if bench.peers else ["gdsfs"]
    contenders = {name: functools.partial(load, loader=name) for name in names}
    contenders["link"] = lambda: probe.measure("link")
    rates = bench.compare("first load", "GB/s", contenders, warm_ups=0)
    bench.target("of the link", rates["gdsfs"] / rates["link"], at_least=0.7)


def distributed_model(bench):
    return checkpoint.make(bench, min(checkpoint.layers_for(bench), DISTRIBUTED_LAYERS))


@row("dcp-load", "One rank's cached distributed checkpoint, loaded", gpu=True, timeout=600)
def distributed_load(bench):
    probe, folder = Probe(bench), distributed_model(bench)
    if not ((path := folder.with_suffix(".dcp")) / ".metadata").exists():
        probe.measure("make_distributed", folder=folder, path=path)
    warm_cache(path)
    load = functools.partial(probe.measure, "load_distributed", folder=folder, path=path)
    names = ["gdsfs", "PyTorch"] if bench.peers else ["gdsfs"]
    contenders = {name: functools.partial(load, storage=name) for name in names}
    rates = bench.compare("first load", "GB/s", contenders, warm_ups=0)
    bench.target("of PyTorch", rates["gdsfs"] / rates["PyTorch"], at_least=5)


@row("dcp-save", "One rank's distributed checkpoint, saved with fsync", gpu=True, timeout=900)
def distributed_save(bench):
    probe, folder, path = Probe(bench), distributed_model(bench), bench.data.folder / "dcp"
    size = sum(path.stat().st_size for path in folder.glob("*.safetensors")) >> 28 << 28

    def empty():
        shutil.rmtree(path, ignore_errors=True)
        path.mkdir()
        os.sync()

    def save(name):
        empty()
        return probe.measure("save_distributed", storage=name, folder=folder, path=path)

    names = ["gdsfs", "PyTorch"] if bench.peers else ["gdsfs"]
    contenders = {name: functools.partial(save, name) for name in names}
    contenders["fio"] = fio(bench, "write", path / "fio.bin", size, size // 4, empty)
    rates = bench.compare("save", "GB/s", contenders, min(bench.repeats, DISK_REPEATS), 0)
    shutil.rmtree(path)
    bench.target("of fio", rates["gdsfs"] / rates["fio"], at_least=0.9)


@row("serving", "A cached checkpoint, streamed into parameters as vLLM does", True, timeout=600)
def serving(bench):
    loads = Loads(bench, cached=True)
    contenders = {"gdsfs": functools.partial(loads.plain, "gdsfs_streaming")}
    if bench.peers:
        contenders["InstantTensor"] = functools.partial(loads.peer, "instanttensor", "_streaming")
    rates = bench.compare("first load", "GB/s", contenders, warm_ups=0)
    bench.target("of InstantTensor", rates["gdsfs"] / rates["InstantTensor"], at_least=1.2)


@row("dataloader", "Shuffled batches of cached files, rows and tokens", gpu=True, timeout=600)
def dataloader(bench):
    probe, mount = Probe(bench), bench.mount(bench.data.folder)
    files = bench.data.small_files(10_000, 50_000)
    large = bench.data.pattern_file("rows.bin", min(bench.size, GIB))
    works = {
        "256 files of 50 KB": (files, {"kind": "files", "size": 50_000, "batch_size": 256}),
        "256 windows of 4,096 tokens": (large, {"kind": "tokens", "size": 8192, "batch_size": 256}),
        "1,024 rows of 4 KiB": (large, {"kind": "rows", "size": 4096, "batch_size": 1024}),
    }
    for title, (path, work) in works.items():
        warm_cache(path)
        epoch = functools.partial(probe.measure, "epoch", loader="gdsfs", path=path, **work)
        ours = {
            "gdsfs, no mount": epoch,
            "gdsfs": functools.partial(epoch, path=mount.path / path.name),
        }
        if path == files:
            ours["gdsfs, packed"] = functools.partial(ours["gdsfs"], kind="packed")
        peer = {"DataLoader": functools.partial(epoch, loader="torch")}
        rates = bench.compare(title, "samples/s", ours | peer if bench.peers else ours, warm_ups=0)
        for name in ours:
            ratio = rates[name] / rates["DataLoader"]
            bench.target(f"{title}, {name}, of DataLoader", ratio, at_least=5)


@row("read-into", "One cached 4 KiB read into a tensor, from Python", gpu=True)
def read_into(bench):
    probe, size = Probe(bench), min(bench.size, GIB)
    path = bench.data.pattern_file("read-into.bin", size)
    warm_cache(path)
    read = functools.partial(probe.measure, "small_reads", path=path, size=size)
    bench.compare("median", "µs", {"gdsfs": read}, warm_ups=0)
