"""A gdsfs mount that lasts for a row, with its counters and its processes."""

import contextlib
import os
import subprocess
import tempfile
import time
from pathlib import Path

from .process import BenchError, children, cpu_seconds

QUIET_SECONDS = 0.025


def wait_for(condition, what, timeout=10):
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            raise BenchError(f"waited {timeout} s for {what}")
        time.sleep(0.01)


class Mount:
    """A FUSE daemon that runs in the foreground. `command` maps a mountpoint to its arguments."""

    def __init__(self, start, command):
        self.path = Path(tempfile.mkdtemp(prefix="gdsfs-bench-"))
        self.daemon = None
        try:
            self.daemon = start(command(self.path))
            wait_for(self._answers, "the mount")
        except BaseException:
            self.close()
            raise

    def _answers(self):
        if not self.daemon.running():
            raise self.daemon.failure("did not mount")
        return os.path.ismount(self.path)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def stats(self):
        lines = (self.path / ".gdsfs/stats").read_text().splitlines()
        return {name: float(value) for name, value in map(str.split, lines)}

    def control(self, line):
        (self.path / ".gdsfs/control").write_text(f"{line}\n")

    def workers(self):
        return [pid for pid, name in children(self.daemon.pid).items() if name == "gdsfs-worker"]

    def cpu_seconds(self):
        """The CPU time so far of the daemon and its running children."""
        return sum(cpu_seconds(pid) for pid in [self.daemon.pid, *children(self.daemon.pid)])

    def wait_until_quiet(self):
        """Lets it end its background work, such as unpinning, which would slow the next run."""
        used = [self.cpu_seconds()]

        def quiet():
            time.sleep(QUIET_SECONDS)
            used.append(self.cpu_seconds())
            return used[-1] - used[-2] < QUIET_SECONDS / 10

        wait_for(quiet, "the mount to be idle")

    def close(self):
        if self.path is None:
            return
        unmount = ["umount", "-l"] if os.geteuid() == 0 else ["fusermount3", "-uz"]
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run([*unmount, self.path], capture_output=True, timeout=10, check=False)
        if self.daemon:
            self.daemon.close()
        with contextlib.suppress(OSError):
            self.path.rmdir()
        self.path = None
