"""A broker process as the workloads see it, so that the same code measures every contender."""

from contextlib import closing
from pathlib import Path
from typing import Any, Self

from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from ..service import HOST, PATIENCE_S, Service
from ..wire import Connection, NotServedYet

TOPIC_PREFIX = "bench-"


class Node:
    """Runs for the length of a `with` block."""

    def __init__(self, name: str, command: list[str], folder: Path, port: int) -> None:
        self.folder = folder
        self.port = port
        self.address = f"{HOST}:{port}"
        # Of librdkafka's log, only errors are worth a place between the figures.
        self.client_settings: dict[str, Any] = {"bootstrap.servers": self.address, "log_level": 3}
        self._name = name
        self._command = command
        self._topics: list[str] = []
        self._topics_deleted = 0

    def __enter__(self) -> Self:
        self.launch()
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()

    def launch(self) -> None:
        self.process = Service(self._name, self._command, self.folder)

    def connect(self) -> closing[Connection]:
        return closing(Connection(self.port))

    def create_topics(self, count: int, partitions: int) -> list[str]:
        """Returns their names, none used before, once every partition is served."""
        first = self._topics_deleted + len(self._topics)
        names = [f"{TOPIC_PREFIX}{number}" for number in range(first, first + count)]
        self._topics += names
        admin = AdminClient(self.client_settings)
        topics = [NewTopic(name, partitions, replication_factor=1) for name in names]
        for created in admin.create_topics(topics, request_timeout=PATIENCE_S).values():
            created.result()
        self.process.wait_until("new topics", lambda: self._serves(names, partitions))
        return names

    def create_topic(self) -> str:
        return self.create_topics(1, partitions=1)[0]

    def delete_topics(self) -> None:
        admin = AdminClient(self.client_settings)
        for deleted in admin.delete_topics(self._topics, request_timeout=PATIENCE_S).values():
            deleted.result()
        self._topics_deleted += len(self._topics)
        self._topics = []

    def end_offset(self, topic: str) -> int:
        with self.connect() as connection:
            return connection.end_offsets(topic)[0]

    def _serves(self, topics: list[str], partitions: int) -> bool:
        with self.connect() as connection:
            try:
                for topic in topics:
                    connection.end_offsets(topic, partitions)
            except NotServedYet:
                return False
        return True
