"""Reads a connector's topic as a user's consumer would, and checks that it is complete."""

import json
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

from confluent_kafka import Consumer, Message, TopicPartition

from . import BenchError
from .end_offset import EndOffset
from .product import Job, Running
from .service import HOST, PATIENCE_S

COLUMNS = {"id", "customer_id", "status", "total", "note", "attrs", "paid", "created_at", "ref"}
BATCH_RECORDS = 1000


@contextmanager
def consumer_of(port: int, topic: str) -> Iterator[Consumer]:
    """A `read_committed` consumer at the start of the topic, which must exist."""
    settings = {
        "bootstrap.servers": f"{HOST}:{port}",
        # The library insists on a group, but with a fixed partition and offset never joins it.
        "group.id": "bench",
        "enable.auto.commit": False,
        "auto.offset.reset": "error",
        "isolation.level": "read_committed",
        "check.crcs": True,
        # The client itself adds no delay.
        "fetch.queue.backoff.ms": 1,
        "fetch.error.backoff.ms": 1,
        "socket.nagle.disable": True,
    }
    with closing(Consumer(settings)) as consumer:
        consumer.assign([TopicPartition(topic, 0, 0)])
        yield consumer


def ids_of(messages: list[Message]) -> list[int]:
    keys = []
    for message in messages:
        if (key := message.key()) is None:
            raise BenchError(f"cannot read {message.topic()}: {message.error() or 'no key'}")
        keys.append(key)
    # One parse for all keys keeps a million of them to about a second.
    return [key["id"] for key in json.loads(b"[" + b",".join(keys) + b"]")]


def _check_value(message: Message, row_id: int, job: Job) -> None:
    # The operation shows that a backlog was streamed, and not copied from the table.
    operation = "r" if job is Job.SNAPSHOT else "c"
    event = json.loads(message.value() or b"{}")
    after = event.get("after") or {}
    if event.get("op") != operation or after.keys() != COLUMNS or after["id"] != row_id:
        raise BenchError(f"expected order {row_id} with op {operation!r}, found {event}")


def check_complete(running: Running, rows: int) -> None:
    """Fails unless ids 1 to `rows` are there once each. Checks one value of every batch too."""
    topic = running.connector.topic
    ids: list[int] = []
    with consumer_of(running.broker_port, topic) as consumer:
        deadline = time.monotonic() + PATIENCE_S
        while len(ids) < rows and time.monotonic() < deadline:
            if messages := consumer.consume(min(BATCH_RECORDS, rows - len(ids)), 1):
                ids += ids_of(messages)
                _check_value(messages[-1], ids[-1], running.connector.job)
                deadline = time.monotonic() + PATIENCE_S
    with closing(EndOffset(running.broker_port, topic)) as end:
        records = end.read()
    missing = set(range(1, rows + 1)).difference(ids)
    if missing or records != rows:
        raise running.worker.failure(
            f"{topic} holds {records} records for {rows} rows, and the first {len(ids)}"
            f" lack {len(missing)} ids {sorted(missing)[:5]}"
        )
