"""Asks a broker how far a topic has come, with one hand-built ListOffsets request.

A client library learns of a new topic only at its next metadata refresh, which hides the start of
a fast run, and its threads take CPU from the contender.
"""

import socket
import struct

from . import BenchError
from .service import HOST, PATIENCE_S

LIST_OFFSETS = 2
# The oldest version with an isolation level.
VERSION = 2
CONSUMER = -1
READ_COMMITTED = 1
LATEST = -1
# UNKNOWN_TOPIC_OR_PARTITION, LEADER_NOT_AVAILABLE and NOT_LEADER_OR_FOLLOWER.
NOT_CREATED_YET = {3, 5, 6}
# A reply about one partition ends with its error code, a timestamp and the offset.
REPLY_END = struct.Struct(">hqq")


def _string(text: str) -> bytes:
    return struct.pack(">h", len(text.encode())) + text.encode()


class EndOffset:
    def __init__(self, port: int, topic: str) -> None:
        header = struct.pack(">hhi", LIST_OFFSETS, VERSION, 0) + _string("bench")
        one_topic = struct.pack(">ibi", CONSUMER, READ_COMMITTED, 1) + _string(topic)
        partition_zero = struct.pack(">iiq", 1, 0, LATEST)
        message = header + one_topic + partition_zero
        self._request = struct.pack(">i", len(message)) + message
        self._socket = socket.create_connection((HOST, port), PATIENCE_S)
        self._replies = self._socket.makefile("rb")

    def close(self) -> None:
        self._replies.close()
        self._socket.close()

    def read(self) -> int:
        """The number of committed records: 0 while the topic does not exist."""
        self._socket.sendall(self._request)
        reply = self._replies.read(int.from_bytes(self._replies.read(4)))
        if len(reply) < REPLY_END.size:
            raise ConnectionError(f"the broker hung up on ListOffsets v{VERSION}")
        error, _, offset = REPLY_END.unpack(reply[-REPLY_END.size :])
        if error in NOT_CREATED_YET:
            return 0
        if error:
            raise BenchError(f"ListOffsets failed with error code {error}")
        return int(offset)
