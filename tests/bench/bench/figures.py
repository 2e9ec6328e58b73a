"""What is measured, and the values collected so far."""

import sys
from collections import defaultdict
from collections.abc import Callable
from enum import Enum

ACEQUIA = "Acequia"
DEBEZIUM = "Debezium"
RECVLOGICAL = "pg_recvlogical"
PACED_READER = "Paced reader"
COPY = "COPY TO"
KAFKA = "Kafka"
SYNCED_KAFKA = "Synced Kafka"
DISK = "Disk"
CONTENDERS = (ACEQUIA, DEBEZIUM, RECVLOGICAL, PACED_READER, COPY, KAFKA, SYNCED_KAFKA, DISK)


class Measure(Enum):
    """A title, a unit, and which run counts: the best for speed, the worst for memory."""

    BACKLOG = "Backlog", "changes/s", max
    SNAPSHOT = "Snapshot", "rows/s", max
    LATENCY_P50 = "Commit to consumer, p50", "ms", min
    LATENCY_P99 = "Commit to consumer, p99", "ms", min
    CPU = "CPU per million changes", "s", min
    PEAK_MEMORY = "Peak memory under load", "MB", max
    IDLE_MEMORY_FRESH = "Idle memory, no data", "MB", max
    IDLE_MEMORY_FULL = "Idle memory, holding the backlog", "MB", max
    READY_FRESH = "Ready, no data", "ms", min
    READY_FULL = "Ready, holding the backlog", "ms", min

    PRODUCE_DEFAULT = "Producer tool, default batches", "MB/s", max
    PRODUCE_LARGE = "Producer tool, 256 kB batches", "MB/s", max
    CONSUME = "Consumer tool", "MB/s", max
    PRODUCE_DEFAULT_CPU = "Broker CPU, default batches", "ms/MB", min
    PRODUCE_LARGE_CPU = "Broker CPU, 256 kB batches", "ms/MB", min
    CONSUME_CPU = "Broker CPU, consumer tool", "ms/MB", min
    PIPELINED = "Pipelined writes", "MB/s", max
    TRANSACTIONS = "One-record transactions", "per s", max
    SINGLE_PRODUCES = "One-at-a-time produces", "per s", max
    BROKER_MEMORY = "Broker's peak memory under load", "MB", max
    SCALE_MEMORY = "Memory, many partitions and connections", "MB", max
    RESTART = "Serving again after kill -9", "ms", min

    def __init__(self, title: str, unit: str, pick: Callable[[list[float]], float]) -> None:
        self.title = title
        self.unit = unit
        self.pick = pick


# What one run found.
Readings = dict[Measure, float]


def rounded(value: float) -> str:
    """Three significant digits, or the whole number when that has more."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


class Figures:
    def __init__(self) -> None:
        self.runs: dict[tuple[Measure, str], list[float]] = defaultdict(list)

    def add(self, measure: Measure, contender: str, value: float) -> None:
        self.runs[measure, contender].append(value)
        print(f"{contender}: {measure.title}: {rounded(value)} {measure.unit}", file=sys.stderr)

    def add_all(self, contender: str, readings: Readings) -> None:
        for measure, value in readings.items():
            self.add(measure, contender, value)

    def get(self, measure: Measure, contender: str) -> float | None:
        values = self.runs.get((measure, contender))
        return measure.pick(values) if values else None
