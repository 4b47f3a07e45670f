"""Plain I/O through the mount, beside the backing directory, bindfs and mergerfs."""

import contextlib
import fcntl
import functools
import itertools
import mmap
import os
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from harness import BenchError, Skip, best, row, warm_cache
from harness.process import resident_mib

LARGE_MAX = 1 << 30
SMALL_COUNT, SMALL_SIZE = 10_000, 50_000
FOLDER_FILES, FOLDERS, TINY_SIZE = 1000, 1000, 64
DESCRIPTOR_LIMIT = 1024

GDSFS_IOC_QUERY, QUERY_SIZE, GDSFS_FEATURE_PASSTHROUGH = 0xC080D500, 128, 0x100

BACKING = "backing directory"
PASSTHROUGH = "gdsfs, kernel passthrough"
DAEMON = "gdsfs, passthrough=no"
READ_ONLY = "gdsfs, ro"
IMMUTABLE = "gdsfs, immutable"

# The first of each is its default. The others keep the data of a file whose time is unchanged.
PEER_OPTIONS = {
    "bindfs": [[], ["-o", "auto_cache"], ["--multithreaded", "-o", "auto_cache"]],
    "mergerfs": [[], ["-o", "cache.files=auto-full,splice_write"]],
}


def _mount_peer(bench, name, options):
    shared = ["-o", "allow_other"] if os.geteuid() == 0 else []
    return bench.mount_other(lambda path: [name, "-f", *options, *shared, bench.data.folder, path])


def _has_passthrough(bench):
    name = bench.data.pattern_file("probe.bin", 8).name
    query = bytearray(QUERY_SIZE)
    with bench.mount(bench.data.folder) as mount, open(mount.path / name, "rb") as file:
        fcntl.ioctl(file, GDSFS_IOC_QUERY, query)
    return int.from_bytes(query[8:16], sys.byteorder) & GDSFS_FEATURE_PASSTHROUGH


def _contenders(bench):
    """Maps each name to a function that makes a new mount of the datasets."""
    folder = bench.data.folder
    mounts = {DAEMON: lambda: bench.mount(folder, "passthrough=no")}
    if _has_passthrough(bench):
        mounts[PASSTHROUGH] = lambda: bench.mount(folder)
    else:
        bench.note("kernel passthrough is not available; .gdsfs/engine on a mount says why")
    for peer, settings in PEER_OPTIONS.items() if bench.peers else ():
        if not shutil.which(peer):
            bench.note(f"{peer} is not installed")
            continue
        for options in settings:
            name = " ".join([peer, *(each for each in options if each != "-o")])
            mounts[name] = functools.partial(_mount_peer, bench, peer, options)
    return mounts


def _rate(bench, how, path, field, expected, user=None):
    result = bench.run_json([bench.program("plain"), how, path], timeout=600, user=user)
    if result[field] != expected:
        raise BenchError(f"{path}: {result[field]} {field} in place of {expected}")
    return expected / result["seconds"]


def _touch_free_memory(size):
    """A virtual machine's host takes free pages back, and whoever gets them next pays for that.

    That would be each contender with a cache of its own that follows one without.
    """
    with mmap.mmap(-1, size + size // 4, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE):
        pass


def _compare_passes(bench, title, unit, mounts, measure, size):
    """Returns the medians of a new mount's first pass, and of the second pass that follows it."""
    seconds = {name: [] for name in [BACKING, *mounts]}

    def first(name):
        with mounts[name]() if name in mounts else contextlib.nullcontext() as mount:
            root = mount.path if mount else bench.data.folder
            _touch_free_memory(size)
            value = measure(root)
            seconds[name].append(measure(root))
        return value

    def second(name):
        if not seconds[name]:
            raise Skip("the first pass failed")
        return seconds[name].pop(0)

    def compare(label, run):
        contenders = {name: functools.partial(run, name) for name in seconds}
        return bench.compare(f"{title}, {label} pass", unit, contenders, warm_ups=0)

    return {"first": compare("first", first), "second": compare("second", second)}


def _against_peers(bench, text, rates, name, at_least=1):
    tuned = best(rate for peer, rate in rates.items() if peer.split()[0] in PEER_OPTIONS)
    as_installed = best(rates[peer] for peer in PEER_OPTIONS)
    bench.target(f"{text}, of the faster peer's defaults", rates[name] / as_installed, at_least)
    bench.target(f"{text}, of any peer's best settings", rates[name] / tuned, at_least)


def _large(bench, how):
    size = min(bench.size, LARGE_MAX)
    path = bench.data.pattern_file("plain.bin", size)
    warm_cache(path)

    def measure(root):
        return _rate(bench, how, root / path.name, "bytes", size) / 1e9

    passes = _compare_passes(bench, how, "GB/s", _contenders(bench), measure, size)
    for label, rates in passes.items():
        ratio = rates[PASSTHROUGH] / rates[BACKING]
        bench.target(f"{label} pass with passthrough, of the backing directory", ratio, 0.95)
        _against_peers(bench, f"{label} pass without it", rates, DAEMON)


@row("plain-read", "A large cached file, by read in pieces of 1 MiB", timeout=400)
def plain_read(bench):
    _large(bench, "read")


@row("plain-mmap", "A large cached file, by a shared mapping", timeout=400)
def plain_mmap(bench):
    _large(bench, "mmap")


def _small_files(bench, user):
    path = bench.data.small_files(SMALL_COUNT, SMALL_SIZE)
    warm_cache(path)
    mounts = _contenders(bench)
    mounts[READ_ONLY] = lambda: bench.mount(bench.data.folder, "ro")
    mounts[IMMUTABLE] = lambda: bench.mount(bench.data.folder, "immutable")

    def measure(root):
        return _rate(bench, "walk", root / path.name, "files", SMALL_COUNT, user)

    size = SMALL_COUNT * SMALL_SIZE
    passes = _compare_passes(bench, "small files", "files/s", mounts, measure, size)
    for label, rates in passes.items():
        _against_peers(bench, f"{label} pass with passthrough", rates, PASSTHROUGH)
        _against_peers(bench, f"{label} pass without it", rates, DAEMON)
    _against_peers(bench, "second pass, immutable", passes["second"], IMMUTABLE, at_least=2)


@row("plain-files", "10,000 cached files of 50 KB, walked and read by one thread", timeout=900)
def plain_files(bench):
    _small_files(bench, None)


@row("plain-shared", "10,000 files of 50 KB on root's mount, by an ordinary user", timeout=900)
def plain_shared(bench):
    user = bench.ordinary_user()
    if not user:
        raise Skip("it needs root, and a build and datasets that other users can reach")
    _small_files(bench, user)


def _million_files(bench):
    """Ten parts of a hundred folders each."""
    root = bench.data.folder / "million"
    if not (root / ".complete").exists():
        for index in range(FOLDERS):
            folder = root / f"part{index % 10}" / f"folder{index}"
            folder.mkdir(parents=True, exist_ok=True)
            bench.run([bench.program("generate"), folder, TINY_SIZE, FOLDER_FILES])
        (root / ".complete").touch()
    return root


def _walk_million(bench, root, user):
    """Returns the seconds for each tenth, and the daemon's MiB before and after each."""
    limit = ["prlimit", f"--nofile={DESCRIPTOR_LIMIT}"]
    become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"] if user else []
    daemon = bench.build / "libexec/gdsfs/gdsfsd"
    with tempfile.TemporaryDirectory() as scratch:
        os.chown(scratch, user or os.geteuid(), -1)
        process = bench.start([*limit, *become, daemon, root, scratch, "--foreground"])
        try:
            _await_mount(process, scratch)
            seconds, sizes = [], [resident_mib(process.pid)]
            for part in range(10):
                command = [*become, bench.program("plain"), "walk", f"{scratch}/part{part}"]
                result = bench.run_json(command, timeout=300)
                if result["files"] != FOLDERS * FOLDER_FILES // 10:
                    raise BenchError(f"part {part} had {result['files']} files")
                seconds.append(result["seconds"])
                sizes.append(resident_mib(process.pid))
            return seconds, sizes
        finally:
            if process.running():
                os.kill(process.pid, signal.SIGTERM)
            process.close(grace=60)


def _await_mount(process, path):
    while f" {path} " not in Path("/proc/self/mounts").read_text():
        if not process.running():
            raise Skip(str(process.failure("did not mount")))
        time.sleep(0.01)


@row("plain-million", "A million files, walked and read with 1,024 descriptors", timeout=1500)
def plain_million(bench):
    root = _million_files(bench)
    count = FOLDERS * FOLDER_FILES
    bench.run([bench.program("plain"), "walk", root], timeout=600)
    users = {"mounted by root" if os.geteuid() == 0 else "mounted by a user": None}
    if user := bench.ordinary_user():
        users["mounted by a user"] = user
    walks = {}

    def run(name):
        walks[name] = _walk_million(bench, root, users[name])
        return count / sum(walks[name][0])

    contenders = {name: functools.partial(run, name) for name in users}
    bench.compare("a million files", "files/s", contenders, repeats=1, warm_ups=0)
    for name, (seconds, sizes) in walks.items():
        bench.note(f"{name}: the daemon grew from {sizes[0]:.1f} to {sizes[-1]:.1f} MiB")
        # The total would flatter it if the kernel has forgotten inodes on the way.
        growth = max(after - before for before, after in itertools.pairwise(sizes)) * 2**20
        bench.target(f"{name}: daemon bytes a file, worst tenth", growth / (count / 10), None, 300)
        ratio = sum(seconds[5:]) / sum(seconds[:5])
        bench.target(f"{name}: time for the second half, of the first", ratio, at_most=1.25)
