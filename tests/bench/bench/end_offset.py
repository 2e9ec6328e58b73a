"""Asks a broker how far a topic has come.

A client library learns of a new topic only at its next metadata refresh, which hides the start of
a fast run.
"""

from .wire import Connection, NotServedYet


class EndOffset:
    def __init__(self, port: int, topic: str) -> None:
        self._connection = Connection(port)
        self._topic = topic

    def close(self) -> None:
        self._connection.close()

    def read(self) -> int:
        """The number of committed records: 0 while the topic does not exist."""
        try:
            return self._connection.end_offsets(self._topic)[0]
        except NotServedYet:
            return 0
