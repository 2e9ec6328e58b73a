"""Child processes whose output is kept for failure reports, and waits with a deadline."""

import os
import shlex
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from . import BUILT, INTEROP

PATIENCE_S = 25.0
Command = Sequence[str | Path]
T = TypeVar("T")

_ENVIRONMENT = {
    "PEERS_CLASSPATH": str(BUILT / "java"),
    # The JVMs live for seconds, so the optimising compiler would only take CPU from the others.
    "JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:-UsePerfData -Xlog:disable "
    f"'-XX:SharedArchiveFile={BUILT}/classes.jsa'",
    "PYTHONPATH": str(INTEROP),
}

# Those that must stay alive: a wait ends as soon as one of them does.
_watched: set["Process"] = set()


def wait_for(what: str, expected: T, observe: Callable[[], T], limit_s: float = PATIENCE_S) -> None:
    __tracebackhide__ = True
    deadline = time.monotonic() + limit_s
    while True:
        # Asked first, because a process may bring about the condition and then exit.
        ended = [process for process in _watched if not process.is_alive()]
        if (observed := observe()) == expected:
            return
        if ended:
            raise AssertionError(f"while waiting for {what}, {ended[0].ending()}")
        if time.monotonic() > deadline:
            assert observed == expected, f"waited {limit_s:.0f} s for {what}"
        time.sleep(0.05)


def _tail(text: str, count: int) -> str:
    # Java's stack frames and notices would crowd out the messages.
    noise = "\tat ", "Picked up ", "WARNING: "
    lines = [line for line in text.splitlines() if not line.startswith(noise)]
    return "\n".join(line[:400] for line in lines[-count:])


class Process:
    def __init__(self, name: str, command: Command, folder: Path) -> None:
        self.name = name
        self._command = shlex.join(map(str, command))
        self._stdout, self._stderr = folder / f"{name}.out", folder / f"{name}.err"
        with self._stdout.open("wb") as stdout, self._stderr.open("wb") as stderr:
            self._child = subprocess.Popen(
                command,
                cwd=folder,
                env=os.environ | _ENVIRONMENT,
                stdin=subprocess.PIPE,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
        assert self._child.stdin
        self._stdin = self._child.stdin
        _watched.add(self)

    def is_alive(self) -> bool:
        return self._child.poll() is None

    def write(self, text: str) -> None:
        assert self.is_alive(), self.ending()
        self._stdin.write(text.encode())
        self._stdin.flush()

    def output(self) -> str:
        return self._stdout.read_text(errors="replace")

    def lines(self) -> list[str]:
        """The finished lines of standard output."""
        return self.output().split("\n")[:-1]

    def errors(self) -> str:
        return self._stderr.read_text(errors="replace")

    def expect_exit(self) -> None:
        _watched.discard(self)

    def exit_status(self) -> int:
        """Closes the input, which asks a client to end."""
        __tracebackhide__ = True
        self.expect_exit()
        self._stdin.close()
        wait_for(f"{self.name} to exit", False, self.is_alive)
        return self._child.wait()

    def finish(self) -> list[str]:
        __tracebackhide__ = True
        if self.exit_status() != 0:
            raise AssertionError(self.ending())
        return self.lines()

    def refusal(self) -> str:
        """Everything that the process wrote before failing, as it must."""
        __tracebackhide__ = True
        if self.exit_status() == 0:
            raise AssertionError(f"{self.name} succeeded, where it should have been refused")
        return self.output() + self.errors()

    def terminate(self) -> None:
        self.expect_exit()
        self._child.terminate()

    def kill(self) -> None:
        self.expect_exit()
        if self.is_alive():
            os.killpg(self._child.pid, signal.SIGKILL)
            self._child.wait()

    def ending(self) -> str:
        return f"{self.name} exited with status {self._child.poll()}:\n{_tail(self.errors(), 8)}"

    def report(self, count: int) -> str:
        stdout, stderr = _tail(self.output(), count), _tail(self.errors(), count)
        return "\n".join(filter(None, [f"$ {self._command}", stdout, stderr]))


class Processes:
    """Processes that share a folder and end together."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.started: list[Process] = []

    def start(self, name: str, command: Command) -> Process:
        self.started.append(Process(f"{name}-{len(self.started) + 1}", command, self.folder))
        return self.started[-1]

    def kill(self) -> None:
        for process in reversed(self.started):
            process.kill()
