"""What the workloads need of a product, so that the same code measures every one."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from enum import Enum, auto
from typing import Protocol

from .postgres import Database
from .service import Service


class Job(Enum):
    BACKLOG = auto()
    SNAPSHOT = auto()
    # Follows a table that is empty at the start.
    LIVE = auto()


@dataclass(frozen=True)
class Connector:
    """One repetition's connector. Its name is unique within a product."""

    name: str
    job: Job
    database: Database

    @property
    def topic(self) -> str:
        return f"{self.name}.public.orders"


@dataclass(frozen=True)
class Running:
    """A connector at work."""

    connector: Connector
    slot: str
    broker_port: int
    # The process that runs the connector, and all whose CPU and memory count.
    worker: Service
    processes: tuple[Service, ...]
    # From exec until `/health` answered 200.
    ready_s: float
    # What the processes had used before they were given this connector.
    cpu_at_launch_s: float = 0

    def cpu_s(self) -> float:
        return sum(process.cpu_s() for process in self.processes)

    def wait_until_streaming(self) -> None:
        database = self.connector.database
        self.worker.wait_until(
            f"slot {self.slot} to stream", lambda: database.sender_state(self.slot) == "streaming"
        )


class Product(Protocol):
    label: str

    def hold_position(self, connector: Connector) -> None:
        """Makes every change from now on the connector's backlog, and leaves nothing running."""

    def run(self, connector: Connector) -> AbstractContextManager[Running]:
        """Runs the connector for the length of a `with` block."""
