"""The few Kafka requests that are built by hand, in old versions, whose layout is fixed.

A client library hides when a broker first answers, and its threads take CPU from the contender.
"""

import socket
import struct
from collections.abc import Iterator, Mapping
from typing import Any

from . import BenchError
from .service import HOST, PATIENCE_S

PRODUCE_V3 = 0, 3
FETCH_V4 = 1, 4
LIST_OFFSETS_V2 = 2, 2
NULL = -1
CONSUMER = -1
ALL_REPLICAS = -1
LATEST = -1
READ_COMMITTED = 1
FETCH_MAX_BYTES = 8 << 20
# UNKNOWN_TOPIC_OR_PARTITION, LEADER_NOT_AVAILABLE and NOT_LEADER_OR_FOLLOWER.
NOT_SERVED_YET = {3, 5, 6}


class NotServedYet(BenchError):
    """The partition is still being created or loaded."""


def _string(text: str) -> bytes:
    return struct.pack(">h", len(text.encode())) + text.encode()


def _request(api: tuple[int, int], fields: bytes, topic: str, partitions: list[bytes]) -> bytes:
    # Replies come in order, so the correlation id is always 0 and a frame can be sent again.
    header = struct.pack(">hhi", *api, 0) + _string("bench")
    one_topic = struct.pack(">i", 1) + _string(topic) + struct.pack(">i", len(partitions))
    message = b"".join([header, fields, one_topic, *partitions])
    return struct.pack(">i", len(message)) + message


def produce_request(topic: str, batches: Mapping[int, bytes]) -> bytes:
    fields = struct.pack(">hhi", NULL, ALL_REPLICAS, PATIENCE_S * 1000)
    parts = [struct.pack(">ii", index, len(batch)) + batch for index, batch in batches.items()]
    return _request(PRODUCE_V3, fields, topic, parts)


def fetch_request(topic: str, partition: int, offset: int, wait_ms: int = 0) -> bytes:
    fields = struct.pack(">iiiib", CONSUMER, wait_ms, 1, FETCH_MAX_BYTES, READ_COMMITTED)
    part = struct.pack(">iqi", partition, offset, FETCH_MAX_BYTES)
    return _request(FETCH_V4, fields, topic, [part])


class _Reply:
    """Reads the fields of a reply about one topic, in order."""

    def __init__(self, api: str, message: bytes) -> None:
        self._api = api
        self._message = message
        # The correlation id comes first.
        self._at = 4

    def take(self, layout: str) -> tuple[Any, ...]:
        try:
            fields = struct.unpack_from(f">{layout}", self._message, self._at)
        except struct.error as error:
            raise BenchError(f"a {self._api} reply is cut short: {error}") from error
        self._at += struct.calcsize(f">{layout}")
        return fields

    def partitions(self) -> Iterator[int]:
        """Yields each partition's index, after which the caller takes its remaining fields."""
        _, name_bytes = self.take("ih")
        name, count = self.take(f"{name_bytes}si")
        for _ in range(count):
            index, error = self.take("ih")
            if error:
                kind = NotServedYet if error in NOT_SERVED_YET else BenchError
                raise kind(f"{self._api} of {name.decode()}-{index} got error code {error}")
            yield index


class Connection:
    """Requests may be sent ahead, and their replies are then received in the same order."""

    def __init__(self, port: int) -> None:
        self._socket = socket.create_connection((HOST, port), PATIENCE_S)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self._replies = self._socket.makefile("rb")

    def close(self) -> None:
        self._replies.close()
        self._socket.close()

    def send(self, request: bytes) -> None:
        self._socket.sendall(request)

    def _receive(self, api: str) -> _Reply:
        size = int.from_bytes(self._replies.read(4))
        message = self._replies.read(size)
        if not message or len(message) < size:
            raise ConnectionError(f"the broker hung up on {api}")
        return _Reply(api, message)

    def receive_produced(self) -> dict[int, int]:
        """The base offset that each partition gave its batch."""
        reply = self._receive("Produce")
        return {index: reply.take("qq")[0] for index in reply.partitions()}

    def receive_fetched(self) -> bytes:
        """The batches, of which the last may be cut short."""
        reply = self._receive("Fetch")
        reply.take("i")
        batches = b""
        for _ in reply.partitions():
            aborted_transactions = reply.take("qqi")[2]
            size = reply.take(f"{max(aborted_transactions, 0) * 16}xi")[0]
            batches = reply.take(f"{max(size, 0)}s")[0]
        return batches

    def fetch(self, topic: str, partition: int, offset: int) -> bytes:
        self.send(fetch_request(topic, partition, offset))
        return self.receive_fetched()

    def end_offsets(self, topic: str, partitions: int = 1) -> list[int]:
        """Where the committed records end in each of the first `partitions`."""
        parts = [struct.pack(">iq", index, LATEST) for index in range(partitions)]
        fields = struct.pack(">ib", CONSUMER, READ_COMMITTED)
        self.send(_request(LIST_OFFSETS_V2, fields, topic, parts))
        reply = self._receive("ListOffsets")
        reply.take("i")
        ends = {index: reply.take("qq")[1] for index in reply.partitions()}
        return [ends[index] for index in range(partitions)]
