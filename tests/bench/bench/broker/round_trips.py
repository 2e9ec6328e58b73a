"""Writes through librdkafka that each wait for the one before, so that a sync's delay shows."""

import os
import time
from collections.abc import Callable

from confluent_kafka import Producer

from .. import BenchError
from ..figures import Measure, Readings
from ..service import PATIENCE_S
from ..topic import BATCH_RECORDS, consumer_of
from . import RECORD_BYTES
from .node import Node

# The client itself adds no delay.
PRODUCER = {"acks": "all", "linger.ms": 0, "socket.nagle.disable": True}


def _value(number: int) -> bytes:
    return str(number).encode().ljust(RECORD_BYTES)


def _repeat(write: Callable[[bytes], None], seconds: float) -> tuple[int, float]:
    """Returns the number of writes and their rate. The first one connects, and is not timed."""
    write(_value(0))
    os.sync()
    timed, started = 0, time.perf_counter()
    while (elapsed_s := time.perf_counter() - started) < seconds:
        timed += 1
        write(_value(timed))
    return timed + 1, timed / elapsed_s


def _check_complete(node: Node, topic: str, records: int, end: int) -> None:
    read = 0
    with consumer_of(node.port, topic) as consumer:
        while read < records:
            if not (messages := consumer.consume(min(BATCH_RECORDS, records - read), PATIENCE_S)):
                raise BenchError(f"{topic} gave {read} records of {records} written")
            for message in messages:
                if message.value() != _value(read):
                    raise BenchError(
                        f"record {read} of {topic}: {message.error() or 'wrong value'}"
                    )
                read += 1
    if (found := node.end_offset(topic)) != end:
        raise BenchError(f"{topic} ends at offset {found}, not {end}")


def measure_transactions(node: Node, seconds: float) -> Readings:
    topic = node.create_topic()
    producer = Producer(node.client_settings | PRODUCER | {"transactional.id": topic})
    producer.init_transactions(PATIENCE_S)

    def commit(value: bytes) -> None:
        producer.begin_transaction()
        producer.produce(topic, value, partition=0)
        producer.commit_transaction(PATIENCE_S)

    records, rate = _repeat(commit, seconds)
    # Each commit marker takes an offset too.
    _check_complete(node, topic, records, end=2 * records)
    return {Measure.TRANSACTIONS: rate}


def measure_single_produces(node: Node, seconds: float) -> Readings:
    topic = node.create_topic()
    producer = Producer(node.client_settings | PRODUCER)

    def produce(value: bytes) -> None:
        producer.produce(topic, value, partition=0)
        if producer.flush(PATIENCE_S):
            raise BenchError(f"a record for {topic} was not acknowledged in {PATIENCE_S} s")

    records, rate = _repeat(produce, seconds)
    _check_complete(node, topic, records, end=records)
    return {Measure.SINGLE_PRODUCES: rate}
