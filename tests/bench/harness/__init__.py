"""What all benchmarks share: interleaved runs, medians, targets, mounts and datasets.

A folder of tests/bench joins `make bench` by having a rows.py:

    from harness import Sample, row

    @row("example", "What is measured, in a few words", gpu=True)
    def example(bench):
        path = bench.data.pattern_file("example.bin", bench.size)
        mount = bench.mount(bench.data.folder)
        rates = bench.compare("cached", "GB/s", {"gdsfs": ours, "peer": theirs})
        bench.target("of the peer", rates["gdsfs"] / rates["peer"], at_least=1.1)

`ours` and `theirs` each do one verified run, and return a number or a Sample. Mounts and processes
end with the row.
"""

from .data import drop_cache, warm_cache
from .figures import Sample, best
from .process import BenchError, Skip, with_udev_record
from .session import Session, row

__all__ = [
    "BenchError",
    "Sample",
    "Session",
    "Skip",
    "best",
    "drop_cache",
    "row",
    "warm_cache",
    "with_udev_record",
]
