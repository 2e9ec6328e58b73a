"""Child processes: starting, waiting for, measuring and ending them."""

import http.client
import json
import os
import select
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, Self

import psutil

from . import BenchError

HOST = "127.0.0.1"
PATIENCE_S = 120

_ports_given: set[int] = set()


def free_port() -> int:
    """Returns each port once only, because its user may not have bound it yet."""
    while True:
        with socket.create_server((HOST, 0)) as probe:
            port: int = probe.getsockname()[1]
        if port not in _ports_given:
            _ports_given.add(port)
            return port


def port_is_open(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def request(port: int, method: str, path: str, body: object = None) -> tuple[int, str]:
    payload = None if body is None else json.dumps(body)
    with closing(http.client.HTTPConnection(HOST, port, timeout=PATIENCE_S)) as connection:
        connection.request(method, path, payload, {"Content-Type": "application/json"})
        response = connection.getresponse()
        return response.status, response.read().decode()


def is_healthy(port: int) -> bool:
    try:
        return request(port, "GET", "/health")[0] == 200
    except ConnectionError:
        return False


def output_of(command: Sequence[str | Path], **options: Any) -> str:
    """Runs a command to its end. What it writes to standard error reaches the terminal."""
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, **options)
    if done.returncode != 0:
        raise BenchError(f"{command[0]} exited with status {done.returncode}")
    return str(done.stdout).strip()


class Service:
    """A process that ends with its `with` block and keeps its output in `folder`."""

    def __init__(
        self,
        name: str,
        command: Sequence[str | Path],
        folder: Path,
        kill_signal: signal.Signals = signal.SIGKILL,
        **options: Any,
    ) -> None:
        self._name = name
        self._kill_signal = kill_signal
        self._log = folder / f"{name}.log"
        with self._log.open("ab") as log:
            # In its own session it does not see Ctrl-C, so things end in order.
            self._child = subprocess.Popen(
                command,
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **options,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def kill(self) -> None:
        if self._child.poll() is None:
            os.killpg(self._child.pid, self._kill_signal)
            self._child.wait()

    def output(self) -> str:
        return self._log.read_text(errors="replace")

    def failure(self, what: str) -> BenchError:
        last_lines = self.output().splitlines()[-30:]
        return BenchError("\n".join([f"{self._name}: {what}", *last_lines]))

    def check_alive(self) -> None:
        if (status := self._child.poll()) is not None:
            raise self.failure(f"exited early with status {status}")

    def wait_until(self, what: str, holds: Callable[[], bool], every_s: float = 0.02) -> None:
        deadline = time.monotonic() + PATIENCE_S
        while True:
            # Asked first, because the process may bring about the condition and then exit.
            ended = self._child.poll() is not None
            if holds():
                return
            if ended:
                self.check_alive()
            if time.monotonic() > deadline:
                raise self.failure(f"waited {PATIENCE_S} s for {what}")
            time.sleep(every_s)

    def wait_for_success(self, limit_s: float = PATIENCE_S) -> None:
        if self._child.poll() is None:
            # A pidfd wakes us at the exit, which a timed `wait` notices up to 50 ms late.
            with open(os.pidfd_open(self._child.pid), "rb") as exited:
                if not select.select([exited], [], [], limit_s)[0]:
                    raise self.failure(f"still running after {limit_s:.0f} s")
        if (status := self._child.wait()) != 0:
            raise self.failure(f"exited with status {status}")

    def terminate(self) -> None:
        self.check_alive()
        os.kill(self._child.pid, signal.SIGTERM)
        self.wait_for_success()

    def cpu_s(self) -> float:
        times = psutil.Process(self._child.pid).cpu_times()
        return times.user + times.system

    def resident_bytes(self) -> int:
        return psutil.Process(self._child.pid).memory_info().rss

    def peak_resident_bytes(self) -> int:
        """The kernel's own high-water mark, which no short spike escapes."""
        status = Path(f"/proc/{self._child.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024
