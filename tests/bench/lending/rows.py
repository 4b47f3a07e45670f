"""Reads into ordinary host memory on a mount without passthrough, beside those with no mount."""

from harness import row, warm_cache

LARGE_SIZE = 512 << 20
FILE_COUNT, FILE_SIZE = 3000, 50_000
OFF_MOUNT = "backing directory"
MOUNTS = {
    "gdsfs, passthrough=no": ["passthrough=no"],
    "gdsfs, passthrough=no, lend=no": ["passthrough=no", "lend=no"],
    "gdsfs, default options": [],
}


def compare(bench, path, arguments, unit, amount, at_least):
    """Each contender is a process of an ordinary user, which opens the path anew for each run."""
    warm_cache(path)

    def reader(where):
        command = [bench.program("heap-reader"), where, *arguments]
        process = bench.start(command, user=bench.ordinary_user())
        return lambda: amount / process.ask("read")["seconds"]

    contenders = {OFF_MOUNT: reader(path)}
    for name, options in MOUNTS.items():
        contenders[name] = reader(bench.mount(bench.data.folder, *options).path / path.name)
    rates = bench.compare("cached", unit, contenders)
    ratio = rates["gdsfs, passthrough=no"] / rates[OFF_MOUNT]
    bench.target("without passthrough, of no mount", ratio, at_least=at_least)


@row("lent", "512 MiB into ordinary host memory, without a GPU or passthrough")
def lent(bench):
    size = min(bench.size, LARGE_SIZE)
    compare(bench, bench.data.pattern_file("lent.bin", size), [size], "GB/s", size / 1e9, 0.85)


@row("lent-files", "3,000 cached files of 50 KB by name, into host memory")
def lent_files(bench):
    folder = bench.data.small_files(FILE_COUNT, FILE_SIZE)
    compare(bench, folder, [FILE_SIZE, FILE_COUNT], "thousand files/s", FILE_COUNT / 1e3, 0.5)
