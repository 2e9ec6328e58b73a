"""The tests' own view of a broker, to arrange topics and to check what a client left in them."""

import time
from collections.abc import Iterable
from contextlib import closing
from typing import Any

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    ConsumerGroupTopicPartitions,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic, OffsetSpec

from clients.python.librdkafka import properties_for

from .process import PATIENCE_S, wait_for
from .record import Record, by_partition

_REFUSED_WHILE_LOADING = {
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.UNKNOWN_LEADER_EPOCH,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
}


def _text(data: bytes | None) -> str | None:
    return None if data is None else data.decode()


def _record(message: Any) -> Record:
    position = message.topic(), message.partition(), message.offset()
    headers = {name: text.decode() for name, text in message.headers() or []}
    key, value = _text(message.key()), _text(message.value())
    return Record(*position, key, value, message.timestamp()[1], headers)


def _raise_failure(error: Any, _message: Any) -> None:
    if error:
        raise KafkaException(error)


class Witness:
    def __init__(self, options: dict[str, Any]) -> None:
        self._options = options
        # It may outlive its broker, and would then write into the middle of pytest's report.
        self.admin = AdminClient(properties_for("admin", options) | {"log_level": 2})

    def topics(self) -> dict[str, int]:
        """Each topic's number of partitions."""
        listed = self.admin.list_topics(timeout=PATIENCE_S).topics
        return {name: len(topic.partitions) for name, topic in listed.items()}

    def create(self, topic: str, partitions: int = 1, config: dict[str, str] | None = None) -> None:
        request = NewTopic(topic, partitions, 1, config=config or {})
        self.admin.create_topics([request])[topic].result(PATIENCE_S)
        self.wait_for_partitions(topic, partitions)

    def grow(self, topic: str, partitions: int) -> None:
        self.admin.create_partitions([NewPartitions(topic, partitions)])[topic].result(PATIENCE_S)
        self.wait_for_partitions(topic, partitions)

    def wait_for_partitions(self, topic: str, count: int) -> None:
        """Kafka answers a change before it shows, and shows partitions before it serves them."""

        def served() -> int:
            try:
                return len(self.ends(topic))
            except KafkaException as refusal:
                if refusal.args[0].code() not in _REFUSED_WHILE_LOADING:
                    raise
                return 0

        wait_for(f"the partitions of {topic}", count, served)

    def _partitions(self, topic: str) -> list[TopicPartition]:
        return [TopicPartition(topic, index) for index in range(self.topics().get(topic, 0))]

    def _offsets(self, topic: str, which: Any, isolation: IsolationLevel) -> list[int]:
        if not (partitions := self._partitions(topic)):
            return []
        found = self.admin.list_offsets(dict.fromkeys(partitions, which), isolation_level=isolation)
        return [found[partition].result(PATIENCE_S).offset for partition in partitions]

    def starts(self, topic: str) -> list[int]:
        return self._offsets(topic, OffsetSpec.earliest(), IsolationLevel.READ_UNCOMMITTED)

    def ends(self, topic: str) -> list[int]:
        return self._offsets(topic, OffsetSpec.latest(), IsolationLevel.READ_UNCOMMITTED)

    def stable_ends(self, topic: str) -> list[int]:
        return self._offsets(topic, OffsetSpec.latest(), IsolationLevel.READ_COMMITTED)

    def committed(self, group: str) -> dict[tuple[str, int], int]:
        reply = self.admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])
        offsets = reply[group].result(PATIENCE_S).topic_partitions
        return {(each.topic, each.partition): each.offset for each in offsets}

    def commit(self, group: str, topic: str, offsets: list[int]) -> None:
        positions = [TopicPartition(topic, *position) for position in enumerate(offsets)]
        with closing(self._consumer(group=group)) as consumer:
            consumer.commit(offsets=positions, asynchronous=False)

    def _consumer(self, **options: str) -> Consumer:
        reader = {"enable.partition.eof": True, "enable.auto.commit": False, "check.crcs": True}
        return Consumer(properties_for("consume", self._options | options) | reader)

    def producer(self, **options: str) -> Producer:
        reporting = {"on_delivery": _raise_failure, "reconnect.backoff.max.ms": 500}
        return Producer(properties_for("produce", self._options | options) | reporting)

    def write(self, records: Iterable[Record], producer: Producer | None = None) -> None:
        if producer is None:
            producer = self.producer()
        for record in records:
            producer.produce(
                record.topic,
                record.value,
                record.key,
                partition=record.partition,
                timestamp=record.timestamp,
                headers=list(record.headers.items()),
            )
        unsent = producer.flush(PATIENCE_S)
        assert unsent == 0, f"the broker left {unsent} records unacknowledged"

    def read(self, topic: str, isolation: str = "read_committed") -> list[Record]:
        """All that the topic holds, partition by partition."""
        unread = set(range(self.topics()[topic]))
        records = []
        deadline = time.monotonic() + PATIENCE_S
        with closing(self._consumer(group="witness", isolation=isolation)) as consumer:
            consumer.assign([TopicPartition(topic, index, OFFSET_BEGINNING) for index in unread])
            while unread:
                assert time.monotonic() < deadline, f"no end to partitions {unread} of {topic}"
                if (message := consumer.poll(0.1)) is None:
                    continue
                if (error := message.error()) is None:
                    records.append(_record(message))
                elif error.code() == KafkaError._PARTITION_EOF:
                    unread -= {message.partition()}
                else:
                    raise KafkaException(error)
        return by_partition(records)
