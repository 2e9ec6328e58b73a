"""How each broker starts, and how it is emptied between runs."""

import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Protocol

from .. import PEERS
from ..service import HOST, free_port, is_healthy, port_is_open
from .node import TOPIC_PREFIX, Node

# A deleted topic's files otherwise stay for a minute, into the runs that follow.
PROMPT_DELETION = ("log.segment.delete.delay.ms=250", "log.initial.task.delay.ms=250")
SYNC_EVERY_WRITE = "log.flush.interval.messages=1"


class Contender(Protocol):
    def run(self) -> AbstractContextManager[Node]:
        """A broker that is ready and holds no records. Its records are deleted afterwards."""


class AcequiaBroker:
    """Has nothing to warm, so each run gets a new process and data directory."""

    def __init__(self, binary: Path, folder: Path) -> None:
        self._binary = binary
        self._folder = folder

    @contextmanager
    def run(self) -> Iterator[Node]:
        self._folder.mkdir()
        port, api = free_port(), free_port()
        command = [str(self._binary), "broker", "--data-dir", "data"]
        command += ["--broker", f"{HOST}:{port}", "--api", f"{HOST}:{api}"]
        with Node("acequia", command, self._folder, port) as node:
            node.process.wait_until("/health", lambda: is_healthy(api))
            yield node
            node.process.terminate()
        shutil.rmtree(self._folder)


class Kafka:
    """One JVM serves every run, so that it stays warm."""

    def __init__(self, node: Node) -> None:
        self._node = node

    @contextmanager
    def run(self) -> Iterator[Node]:
        yield self._node
        self._node.delete_topics()
        logs = self._node.folder / "topics"
        self._node.process.wait_until(
            "its topics' files to go", lambda: not any(logs.glob(f"{TOPIC_PREFIX}*"))
        )


@contextmanager
def kafka(folder: Path, *settings: str) -> Iterator[Kafka]:
    folder.mkdir()
    port = free_port()
    command = [str(PEERS), "kafka", str(folder), str(port), str(free_port())]
    with Node("kafka", [*command, *PROMPT_DELETION, *settings], folder, port) as node:
        node.process.wait_until("its port", lambda: port_is_open(port))
        yield Kafka(node)
    shutil.rmtree(folder)
