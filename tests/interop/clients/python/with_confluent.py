"""Drives confluent-kafka, and so a current librdkafka."""

import select
import sys
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition

from .librdkafka import properties_for
from .line_protocol import (
    Json,
    commands,
    emit,
    emit_partitions,
    emit_record,
    encoded,
    serve,
)


def stop_if_refused(error: KafkaError) -> None:
    """librdkafka would otherwise try a wrong password for ever."""
    if error.code() == KafkaError._AUTHENTICATION:
        raise KafkaException(error)


def send(producer: Producer, records: list[Json]) -> list[int]:
    replies: dict[int, Any] = {}
    for index, record in enumerate(records):

        def note(error: Any, message: Any, index: int = index) -> None:
            if error:
                raise KafkaException(error)
            replies[index] = message.offset()

        producer.produce(**encoded(record), timestamp=record["timestamp"], on_delivery=note)
    # An error from `stop_if_refused` surfaces only when a wait ends.
    while len(replies) < len(records):
        producer.flush(0.1)
    return [replies[index] for index in range(len(records))]


def relay(consumer: Consumer, producer: Producer, to: str, count: int) -> None:
    for message in consumer.consume(count):
        producer.produce(to, message.value(), message.key())
    positions = consumer.position(consumer.assignment())
    producer.send_offsets_to_transaction(positions, consumer.consumer_group_metadata())
    producer.flush()


def produce(options: Json) -> None:
    producer = Producer(properties_for("produce", options) | {"error_cb": stop_if_refused})
    if "transaction" in options:
        producer.init_transactions()
    relayed = None
    for command in commands():
        offsets = None
        if command["op"] == "send":
            offsets = send(producer, command["records"])
        elif command["op"] == "relay":
            if relayed is None:
                manual = {"enable.auto.commit": False}
                relayed = Consumer(properties_for("consume", options) | manual)
                relayed.subscribe([options["topic"]])
            relay(relayed, producer, command["to"], command["count"])
        else:
            getattr(producer, f"{command['op']}_transaction")()
        emit("done", offsets)
    if relayed is not None:
        relayed.close()


def consume(options: Json) -> None:
    consumer = Consumer(properties_for("consume", options))
    consumer.subscribe(
        [options.get("pattern") or options["topic"]],
        on_assign=lambda _, partitions: emit_partitions("assigned", partitions),
        on_revoke=lambda _, partitions: emit_partitions("revoked", partitions),
    )
    while not select.select([sys.stdin], [], [], 0)[0]:
        if (message := consumer.poll(0.1)) is None:
            continue
        if message.error():
            raise KafkaException(message.error())
        emit_record(
            message.key(),
            message.value(),
            message.headers(),
            topic=message.topic(),
            partition=message.partition(),
            offset=message.offset(),
            timestamp=message.timestamp()[1],
        )
    consumer.close()


def lookup(options: Json) -> None:
    consumer = Consumer(properties_for("consume", options))
    queries = [TopicPartition(options["topic"], 0, time) for time in options["timestamps"]]
    emit("done", [consumer.offsets_for_times([query])[0].offset for query in queries])
    consumer.close()


serve(produce, consume, lookup)
