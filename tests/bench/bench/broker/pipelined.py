"""A producer that costs next to nothing, and the disk's own rate for the same bytes."""

import os
import tempfile
import time
from functools import cache
from itertools import cycle, islice
from pathlib import Path

from .. import BenchError
from ..figures import Measure, Readings
from ..machine import settle
from ..wire import Connection, produce_request
from .batch import Batch, check_fetched
from .node import Node

# A batch is then an MB, just under Kafka's default limit.
BATCH_RECORDS = 1000
# A prime, so that a batch misplaced by a round number of places differs from the right one.
DISTINCT_BATCHES = 31
IN_FLIGHT = 32


@cache
def _batches() -> list[Batch]:
    return [Batch(BATCH_RECORDS) for _ in range(DISTINCT_BATCHES)]


def _rate(batches: int, started: float) -> Readings:
    megabytes = batches * len(_batches()[0].encoded) / 1e6
    return {Measure.PIPELINED: megabytes / (time.perf_counter() - started)}


class Pipeline:
    """Sends requests that were encoded beforehand, without waiting for each one's reply."""

    def __init__(self, connection: Connection, topic: str) -> None:
        self._connection = connection
        self._requests = cycle([produce_request(topic, {0: b.encoded}) for b in _batches()])
        self._in_flight = 0
        self.acknowledged_end = 0

    def send(self, batches: int) -> None:
        """Returns as the last one leaves, with up to `IN_FLIGHT` replies outstanding."""
        for request in islice(self._requests, batches):
            if self._in_flight == IN_FLIGHT:
                self._receive()
            self._connection.send(request)
            self._in_flight += 1

    def drain(self) -> None:
        while self._in_flight:
            self._receive()

    def _receive(self) -> None:
        if (offsets := self._connection.receive_produced()) != {0: self.acknowledged_end}:
            raise BenchError(f"the batch for offset {self.acknowledged_end} was put at {offsets}")
        self._in_flight -= 1
        self.acknowledged_end += BATCH_RECORDS


def read_back(node: Node, topic: str) -> int:
    """Compares every record with what a `Pipeline` sends, and returns how many there are."""
    offset, end = 0, node.end_offset(topic)
    with node.connect() as connection:
        while offset < end:
            offset = check_fetched(connection.fetch(topic, 0, offset), offset, _batches())
    return offset


def measure_pipelined(node: Node, batches: int) -> Readings:
    topic = node.create_topic()
    with node.connect() as connection:
        pipeline = Pipeline(connection, topic)
        settle()
        started = time.perf_counter()
        pipeline.send(batches)
        pipeline.drain()
        readings = _rate(batches, started)
    if (records := read_back(node, topic)) != batches * BATCH_RECORDS:
        raise BenchError(f"{topic} holds {records} records of {batches * BATCH_RECORDS} sent")
    return readings


def measure_disk(folder: Path, batches: int) -> Readings:
    writes = islice(cycle(_batches()), batches)
    with tempfile.NamedTemporaryFile(dir=folder) as file:
        settle()
        started = time.perf_counter()
        for batch in writes:
            file.write(batch.encoded)
        file.flush()
        os.fdatasync(file.fileno())
        return _rate(batches, started)
