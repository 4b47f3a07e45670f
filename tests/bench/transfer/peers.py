"""The peers, the settings that are tried for each, and the choice of the best."""

import ctypes.util
import json
import os
import shutil
import sys
from pathlib import Path
from typing import ClassVar

from harness import BenchError, Sample, Skip, with_udev_record

from .probe import Probe, gigabytes

KIB, MIB = 1 << 10, 1 << 20
CORES = min(len(os.sched_getaffinity(0)), 64)
BATCH_SECONDS = 0.3
START_SECONDS = 15
MANY = sorted({max(CORES // 4, 1), max(CORES // 2, 1), CORES})

# For each kind of work, the settings to try. A chunk is what a thread takes at a time.
LARGE = [f"threads={threads},chunk={4 * MIB}" for threads in MANY[-2:]]
LARGE += [f"threads={CORES},chunk={chunk}" for chunk in (MIB, 2 * MIB, 8 * MIB)]
UNCACHED = [f"threads={threads},direct=1" for threads in (4, 16)] + ["threads=16"]
BATCH = [f"threads={threads},chunk={MIB}" for threads in sorted({1, *MANY})]
SETTINGS = {
    "large": {
        "KvikIO": [f"pool=1,{each}" for each in LARGE],
        "libcufile": [f"threads=1,chunk={1 << 40}", *LARGE],
        "pread": LARGE,
    },
    "uncached": {
        "KvikIO": [f"pool=1,{each}" for each in UNCACHED],
        "libcufile": UNCACHED,
        "pread": UNCACHED,
    },
    "batch": {
        "KvikIO": [*BATCH, *(f"pool=1,threads={threads}" for threads in MANY)],
        "libcufile": BATCH,
        "pread": BATCH,
        "pread, gathering": [f"gather=1,threads={threads},chunk={2 * MIB}" for threads in MANY],
    },
    "single": {"KvikIO": ["threads=1"], "libcufile": ["threads=1"], "pread": ["threads=1"]},
}
NAMES = list(SETTINGS["large"])


def _parse(setting):
    return {name: int(value) for name, value in (pair.split("=") for pair in setting.split(","))}


def _shortened(work, rate):
    """Batches are compared by rate, so a slow peer makes only so many reads as take it a while."""
    return {"count": max(min(work["count"], int(rate * 1e9 * BATCH_SECONDS / work["length"])), 1)}


def find_cufile(bench):
    for folder in [bench.site, *sys.path]:
        if (library := Path(folder) / "nvidia/cu13/lib/libcufile.so.0").exists():
            return library
    return ctypes.util.find_library("cufile")


def _failing(error):
    def fail():
        raise error

    return fail


class Peers:
    """KvikIO, pread and the link's copy share a process. libcufile has its own."""

    _broken: ClassVar[dict] = {}

    def __init__(self, bench, others=True):
        self._bench = bench
        self._wanted = others and bench.peers and bench.gpu
        folders = [bench.site / "libkvikio/lib64", bench.site / "rapids_logger/lib64"]
        folders += filter(None, [os.environ.get("LD_LIBRARY_PATH")])
        env = {"LD_LIBRARY_PATH": os.pathsep.join(map(str, folders)), "KVIKIO_COMPAT_MODE": "ON"}
        self.probe = Probe(bench, bench.size, env=env)
        self._cufile_library = find_cufile(bench) if self._wanted else None
        if self._cufile_library:
            env = {"CUFILE_FORCE_COMPAT_MODE": "true", "CUFILE_LOGFILE_PATH": os.devnull}
            self._cufile = Probe(
                bench, bench.size, lambda argv: with_udev_record(bench.data.folder, argv), env
            )

    def link(self, source_size=256 * MIB):
        if not self._bench.gpu:
            raise Skip("it needs a GPU")
        return gigabytes(self.probe.ask(do="link", chunk=source_size, length=self._bench.size))

    def _way(self, name):
        """The peer's process, and what selects it there."""
        if name.startswith("pread"):
            return self.probe, {"do": "pread"}
        if self._bench.rehearsal:
            raise Skip("it needs the real driver")
        if name == "libcufile":
            if not self._cufile_library:
                raise Skip("it is not installed; run make bench-peers")
            if not os.path.exists("/proc/modules"):
                raise Skip("it never starts where /proc/modules is missing")
            return self._cufile, {"do": "cufile", "library": self._cufile_library, "registered": 1}
        if not (shim := self._bench.program("kvikio_shim.so")).exists():
            raise Skip("it is not built; run make bench-peers")
        return self.probe, {"do": "kvikio", "library": shim}

    def contenders(self, kind, work, trial, value=gigabytes, before=None):
        """Each peer doing `work`, at the settings that were best for the smaller `trial`.

        Each trial follows a warm-up. `before` is called ahead of every timed run.
        """
        found = {}
        for name, settings in SETTINGS[kind].items() if self._wanted else ():
            try:
                setting, rate = self._tune(name, settings, {**work, **trial}, before)
                share = {**work, **_shortened(work, rate)} if kind == "batch" else work
                found[name] = self._contender(name, setting, share, value, before)
            except (BenchError, Skip) as error:
                found[name] = _failing(error)
        return found

    def _check_start(self, name, probe, request):
        """A peer that cannot start, or hangs in starting, costs its time once in a run."""
        if name not in self._broken:
            try:
                probe.send(**{**request, "count": 1, "length": min(request["length"], MIB)})
                probe.process.receive(START_SECONDS)
                return
            except BenchError as error:
                self._broken[name] = error
        raise self._broken[name]

    def _tune(self, name, settings, trial, before):
        """The best setting, and its rate in GB/s."""
        probe, way = self._way(name)
        rates = {}
        self._check_start(name, probe, {**way, **trial})
        if len(settings) == 1:
            return settings[0], None

        def run(setting):
            request = {**way, **trial, **_parse(setting)}
            if before:
                probe.ask(**{**request, "length": min(request["length"], 64 * MIB)})
                before()
            else:
                probe.ask(**request)
            rates[setting] = gigabytes(probe.ask(**request))
            return rates[setting]

        setting = self._bench.choose(f"{name} (GB/s)", settings, run)
        return setting, rates[setting]

    def _contender(self, name, setting, work, value, before):
        probe, way = self._way(name)

        def run():
            if before:
                before()
            sample = probe.measure(value, **way, **work, **_parse(setting))
            return Sample(sample.value, sample.cpu, {"settings": setting, **sample.details})

        return run


FIO_READS = [
    "ioengine=io_uring,direct=1,bs=1M,iodepth=32",
    "ioengine=io_uring,direct=1,bs=4M,iodepth=16",
    "ioengine=libaio,direct=1,bs=256k,iodepth=128",
    "ioengine=psync,direct=1,bs=4M,numjobs=4",
]
FIO_WRITES = [*FIO_READS, "ioengine=psync,direct=0,bs=4M"]


def _run_fio(bench, direction, path, size, setting):
    """Its own clock leaves out its start and the file's allocation, but not the last fsync."""
    options = dict(pair.split("=") for pair in setting.split(","))
    share = size // int(options.get("numjobs", 1))
    options |= {"name": "bench", "filename": path.name, "rw": direction, "size": share}
    options |= {"offset_increment": share, "group_reporting": 1, "thread": 1}
    options |= {"end_fsync": 1} if direction == "write" else {"invalidate": 0}
    command = ["fio", "--output-format=json", *(f"--{k}={v}" for k, v in options.items())]
    if direction == "write":
        with open(path, "xb") as file:
            os.posix_fallocate(file.fileno(), 0, size)
    output = bench.run(command, cwd=path.parent)
    done = json.loads(output[output.index("{") :])["jobs"][0][direction]
    if done["io_bytes"] != size:
        raise BenchError(f"fio moved {done['io_bytes']} bytes of {size}")
    return Sample(done["bw_bytes"] / 1e9, details={"settings": setting})


def fio(bench, direction, path, size, trial_size, before):
    """A contender: fio at the best of a few settings."""

    def run(setting, length):
        before()
        return _run_fio(bench, direction, path, length, setting)

    if not shutil.which("fio"):
        return _failing(Skip("it is not installed"))
    settings = FIO_WRITES if direction == "write" else FIO_READS
    try:
        setting = bench.choose("fio", settings, lambda each: run(each, trial_size))
    except BenchError as error:
        return _failing(error)
    return lambda: run(setting, size)
