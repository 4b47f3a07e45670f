"""Rows for what a mount costs: its memory, its worker's start, and its statistics."""

import contextlib
import math
import re
import statistics

from harness import BenchError, drop_cache, row, warm_cache
from harness.mount import wait_for
from harness.process import resident_mib

from .large import cached_file
from .peers import CORES, KIB, MIB
from .probe import Reader, microseconds

IDLE_SECONDS = 2
# A difference of 2% shows only over many short turns.
SMALL_ROUNDS, LARGE_ROUNDS = 100, 10
# Without mapped files: those are libraries, and the page cache that is pinned.
OWN_MEMORY = ("RssAnon", "RssShmem")


@row("memory", "Memory of the daemon and the worker, and the worker's start")
def memory(bench):
    path = cached_file(bench)
    reader = Reader(bench, f"idle_timeout={IDLE_SECONDS}s")
    mount = reader.mount

    def gpu_mib():
        return reader.probe.ask(do="gpu_memory")["used_mib"] if bench.gpu else math.nan

    def small_read_ms():
        return reader.probe.ask(do="ioctl", path=reader.mounted(path), length=4096)["seconds"] * 1e3

    def worker_mib_after(length):
        reader.measure("ioctl", path, length=length)
        reader.forget(path)
        return resident_mib(*mount.workers(), OWN_MEMORY)

    reader.probe.ask(do="nothing")
    bare = resident_mib(reader.probe.process.pid, OWN_MEMORY)
    # The application takes all the GPU memory that it will need before the first look.
    reader.probe.measure(do="pread", path=path, length=bench.size, threads=CORES, chunk=2 * MIB)
    unused = gpu_mib()
    bench.target("first read, which starts the worker, ms", small_read_ms())
    bench.target("second read, ms", small_read_ms())
    bench.target("GPU memory of the worker's context, MiB", gpu_mib() - unused)
    bench.target("a process with a bare context, MiB", bare if bench.gpu else math.nan)
    bench.target("worker after a quarter of the file, MiB", worker_mib_after(bench.size // 4))
    bench.target("worker after the whole file, MiB", worker_mib_after(bench.size))
    drop_cache(path)
    bench.target("worker after the whole file uncached, MiB", worker_mib_after(bench.size))
    bench.target("its staging memory, MiB", mount.stats()["staging_bytes"] / MIB, at_most=256)
    bench.target("gdsfsd when idle, resident MiB", resident_mib(mount.daemon.pid), at_most=32)

    warm_cache(path)
    wait_for(lambda: not mount.workers(), "the worker to idle out", IDLE_SECONDS + 10)
    with contextlib.suppress(BenchError):
        wait_for(lambda: not gpu_mib() > unused, "the driver to free its memory", 2)
    bench.target("GPU memory held once it has idled out, MiB", gpu_mib() - unused, at_most=0)


@row("stats", "What the statistics cost at their default level")
def stats(bench):
    reader = Reader(bench)
    path = cached_file(bench)
    config = (reader.mount.path / ".gdsfs/config").read_text()
    default = re.search(r"stats_level\W+(\d)", config)[1]

    def cost(title, unit, rounds, time_of, **request):
        """In percent. Waking a CPU only ever adds time, so the lower quartiles are compared."""
        times = {"0": [], default: []}

        def at_level(level):
            reader.mount.control(f"level {level}")
            sample = reader.probe.measure(do="ioctl", path=reader.mounted(path), **request)
            times[level].append(time_of(sample.value))
            return sample.value

        contenders = {"level 0": lambda: at_level("0"), "default": lambda: at_level(default)}
        if len(bench.compare(title, unit, contenders, rounds * bench.repeats)) < len(contenders):
            return math.nan
        without, with_them = (statistics.quantiles(times[level])[0] for level in ("0", default))
        return 100 * (with_them / without - 1)

    single = {"length": 4 * KIB, "count": 20, "one_by_one": True, "registered": True}
    percent = cost("4 KiB by ioctl", "µs", SMALL_ROUNDS, float, value=microseconds, **single)
    bench.target("cost to a 4 KiB read, percent", percent, at_most=2)

    part = {"length": bench.size // 16}
    reader.measure("ioctl", path, **part)
    reader.settle()
    percent = cost(
        "a sixteenth of the large file", "GB/s", LARGE_ROUNDS, lambda rate: 1 / rate, **part
    )
    bench.target("cost to a large read, percent", percent, at_most=2)
