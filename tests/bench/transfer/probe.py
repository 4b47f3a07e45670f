"""Drives probe.c: each request is one timed transfer, whose bytes are then verified."""

import json
import os
import time

from harness import BenchError, Sample

DETAILS = ["routes", "reason", "by", "queued_ms", "storage_ms", "copy_ms"]
DETAILS += ["p99_us", "kernel_slowdown"]
ANSWER_SECONDS = 30


def gigabytes(answer):
    return answer["bytes"] / answer["seconds"] / 1e9


def microseconds(answer):
    return answer["median_us"]


class Probe:
    """A process with a buffer of `size` bytes. If it dies, the next request starts another."""

    def __init__(self, bench, size, wrap=list, env=None, user=None):
        command = wrap([bench.program("probe"), "gpu" if bench.gpu else "host", size])
        env = {"CUDA_CACHE_DISABLE": 1, **(env or {})}
        self._start = lambda: bench.start(command, env=env, user=user, cwd=bench.data.folder)
        self.process = self._start()

    def send(self, **request):
        if not self.process.running():
            self.process = self._start()
        self.process.send(json.dumps(request, default=str))

    def receive(self):
        return self.process.receive(ANSWER_SECONDS)

    def ask(self, **request):
        self.send(**request)
        return self.receive()

    def measure(self, value=gigabytes, mount=None, **request):
        """One verified read. The CPU time takes in that of the `mount`, until it is verified."""
        before = mount.cpu_seconds() if mount else 0
        answer = self.ask(**request)
        self.ask(do="verify")
        cpu = answer["cpu"] + (mount.cpu_seconds() - before if mount else 0)
        return Sample(value(answer), cpu, details(answer))


def details(answer):
    return {name: answer[name] for name in DETAILS if name in answer}


class Reader:
    """A mount of the datasets, and an application that reads it as an ordinary user."""

    def __init__(self, bench, *options):
        self.user = bench.ordinary_user()
        self.probe = Probe(bench, bench.size, user=self.user)
        self.mount = bench.mount(bench.data.folder, *options)
        self._folder = bench.data.folder
        if self.user is None:
            bench.note("the reader owns the files: only root can run it as another user")

    def mounted(self, path):
        return self.mount.path / path.relative_to(self._folder)

    def measure(self, do, path, probe=None, **request):
        probe = probe or self.probe
        return probe.measure(do=do, path=self.mounted(path), mount=self.mount, **request)

    def pinned_bytes(self):
        return self.mount.stats().get("pinned_bytes", 0)

    def settle(self, wanted=None):
        """Waits until the `wanted` bytes are pinned, or pinning has stood still for a while."""
        patience = 0.4 if wanted is None else 2
        pinned, changed = self.pinned_bytes(), time.monotonic()
        while pinned != wanted and time.monotonic() < changed + patience:
            time.sleep(0.01)
            if (now := self.pinned_bytes()) != pinned:
                pinned, changed = now, time.monotonic()
        return pinned

    def forget(self, path):
        """Makes the next read a first one: the mount drops what it knew of a file that changes."""
        os.utime(path)
        if self.pinned_bytes():
            self.probe.ask(do="ioctl", path=self.mounted(path), length=4096)
            os.utime(path)
            if left := self.settle(wanted=0):
                raise BenchError(f"{left:.0f} bytes are still pinned after the file changed")
        self.mount.wait_until_quiet()
