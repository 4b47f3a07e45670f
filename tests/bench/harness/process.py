"""Runs the measuring programs, each with a time limit, and ends them with their row."""

import contextlib
import json
import os
import select
import signal
import subprocess
import tempfile
import time
from pathlib import Path

STEP_SECONDS = 60
NOBODY = 65534
CPUCLOCK_SCHED = 2


class BenchError(Exception):
    """A step failed."""


class Skip(Exception):
    """A row or a contender cannot run on this machine. The text says why."""


def cpu_seconds(pid):
    """The CPU time of all threads of a process, by the clock that clock_getcpuclockid names."""
    return time.clock_gettime(~pid << 3 | CPUCLOCK_SCHED)


def resident_mib(pid, kinds=("VmRSS",)):
    """The sum of these lines of the process's status."""
    lines = (line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return sum(int(value.split()[0]) for name, value in lines if name in kinds) / 1024


def children(parent):
    """Maps the ids of its running children to their names."""
    found = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            name, _, rest = stat.read_text().partition("(")[2].rpartition(")")
            state, ppid = rest.split()[:2]
            if int(ppid) == parent and state != "Z":
                found[int(stat.parent.name)] = name
    return found


def with_udev_record(path, command):
    """Wraps a command so that NVIDIA's libcufile accepts the files of `path`'s filesystem.

    It refuses a device that udev does not know, as in a container. Root can give it a record in a
    mount namespace of the command's own.
    """
    device = os.stat(path).st_dev
    record = f"/run/udev/data/b{os.major(device)}:{os.minor(device)}"
    if os.path.exists(record) or os.geteuid() != 0:
        return list(command)
    script = (
        'type=$(findmnt -nfo FSTYPE -T "$1") && mount -t tmpfs tmpfs /run && '
        'mkdir -p "${2%/*}" && '
        'printf "E:ID_FS_USAGE=filesystem\\nE:ID_FS_TYPE=%s\\n" "$type" >"$2" && '
        'shift 2 && exec "$@"'
    )
    return ["unshare", "--mount", "sh", "-c", script, "sh", path, record, *command]


class Process:
    """A child in a process group of its own, which may answer lines with lines of JSON."""

    def __init__(self, command, env=None, user=None, cwd=None):
        command = [str(word) for word in command]
        self.name = Path(command[0]).name
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self._unread = b""
        identity = {} if user is None else {"user": user, "group": user, "extra_groups": []}
        self._child = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            bufsize=0,
            env={**os.environ, **{name: str(value) for name, value in (env or {}).items()}},
            cwd=cwd,
            start_new_session=True,
            **identity,
        )
        self.pid = self._child.pid

    def running(self):
        return self._child.poll() is None

    def failure(self, what):
        """Ends the process, and returns an error that holds the end of its stderr."""
        self.kill()
        self._errors.seek(0)
        errors = self._errors.read().decode(errors="replace").strip()[-600:]
        return BenchError(f"{self.name} {what} (status {self._child.returncode}): {errors}")

    def output(self, timeout=STEP_SECONDS):
        """Waits for the process to succeed, and returns its stdout."""
        try:
            output, _ = self._child.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            raise self.failure(f"did not end within {timeout} s") from None
        if self._child.returncode != 0:
            raise self.failure("failed")
        return output.decode(errors="replace")

    def send(self, line):
        try:
            self._child.stdin.write(f"{line}\n".encode())
        except BrokenPipeError:
            raise self.failure("has ended") from None

    def receive(self, timeout=STEP_SECONDS):
        """The next line of JSON. One with a "skip" or an "error" member is raised."""
        deadline = time.monotonic() + timeout
        line = b""
        while not line.startswith(b"{"):
            line = self._read_line(deadline)
        answer = json.loads(line)
        if "skip" in answer:
            raise Skip(answer["skip"])
        if "error" in answer:
            raise BenchError(answer["error"])
        return answer

    def ask(self, line, timeout=STEP_SECONDS):
        self.send(line)
        return self.receive(timeout)

    def _read_line(self, deadline):
        while b"\n" not in self._unread:
            left = max(deadline - time.monotonic(), 0)
            if not select.select([self._child.stdout], [], [], left)[0]:
                raise self.failure("did not answer in time")
            more = self._child.stdout.read(65536)
            if not more:
                self._wait(1)
                raise self.failure("ended without an answer")
            self._unread += more
        line, _, self._unread = self._unread.partition(b"\n")
        return line

    def _wait(self, seconds):
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._child.wait(seconds)

    def kill(self):
        if self.running():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
            self._wait(3)

    def close(self, grace=3):
        """Closes its input, and kills it if it is still there after `grace` seconds."""
        self._child.stdin.close()
        self._wait(grace)
        self.kill()
        self._child.stdout.close()
