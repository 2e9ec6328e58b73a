"""Drives kafka-python, which picks its protocol versions by guessing the broker's release."""

import logging
import os
import select
import signal
import sys
from contextlib import suppress
from threading import Thread
from typing import Any

from kafka import ConsumerRebalanceListener, KafkaConsumer, KafkaProducer, TopicPartition

from .line_protocol import (
    Json,
    commands,
    emit,
    emit_partitions,
    emit_record,
    encoded,
    serve,
)


def produce(options: Json) -> None:
    producer = KafkaProducer(
        bootstrap_servers=options["bootstrap"],
        acks={"0": 0, "1": 1, "all": -1}[options["acks"]],
        enable_idempotence=options["acks"] == "all",
        compression_type=None if options["codec"] == "none" else options["codec"],
        transactional_id=options.get("transaction"),
    )
    if "transaction" in options:
        producer.init_transactions()
    for command in commands():
        offsets = None
        if command["op"] == "send":
            replies = [
                producer.send(**encoded(record), timestamp_ms=record["timestamp"])
                for record in command["records"]
            ]
            offsets = [reply.get().offset for reply in replies]
        else:
            getattr(producer, f"{command['op']}_transaction")()
        emit("done", offsets)
    producer.close()


class Reporter(ConsumerRebalanceListener):  # type: ignore[misc]  # The library has no types.
    def on_partitions_assigned(self, assigned: Any) -> None:
        emit_partitions("assigned", assigned)

    def on_partitions_revoked(self, revoked: Any) -> None:
        emit_partitions("revoked", revoked)


def interrupt_at_end_of_input() -> None:
    select.select([sys.stdin], [], [])
    os.kill(os.getpid(), signal.SIGTERM)


def consume(options: Json) -> None:
    consumer = KafkaConsumer(
        bootstrap_servers=options["bootstrap"],
        group_id=options["group"],
        isolation_level=options["isolation"],
        session_timeout_ms=options["session_ms"],
        auto_offset_reset="earliest",
        auto_commit_interval_ms=200,
        heartbeat_interval_ms=200,
        metadata_max_age_ms=500,
    )
    if "pattern" in options:
        consumer.subscribe(pattern=options["pattern"], listener=Reporter())
    else:
        consumer.subscribe([options["topic"]], listener=Reporter())
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # kafka-python loses an assignment that arrives between two polls, so it gets no time limit.
    with suppress(KeyboardInterrupt):
        Thread(target=interrupt_at_end_of_input, daemon=True).start()
        for record in consumer:
            emit_record(
                record.key,
                record.value,
                record.headers,
                topic=record.topic,
                partition=record.partition,
                offset=record.offset,
                timestamp=record.timestamp,
            )
    consumer.close()


def lookup(options: Json) -> None:
    consumer = KafkaConsumer(bootstrap_servers=options["bootstrap"])
    partition = TopicPartition(options["topic"], 0)
    found = [consumer.offsets_for_times({partition: t})[partition] for t in options["timestamps"]]
    emit("done", [each.offset if each else -1 for each in found])
    consumer.close()


logging.basicConfig(level=logging.WARNING)
serve(produce, consume, lookup)
