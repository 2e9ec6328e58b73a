"""Kafka's command-line tools, by the names of their scripts."""

import shlex

from . import PEERS
from .process import Process, Processes

_CLASSES = {
    "kafka-configs": "org.apache.kafka.tools.ConfigCommand",
    "kafka-console-consumer": "org.apache.kafka.tools.consumer.ConsoleConsumer",
    "kafka-consumer-groups": "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand",
    "kafka-consumer-perf-test": "org.apache.kafka.tools.ConsumerPerformance",
    "kafka-delete-records": "org.apache.kafka.tools.DeleteRecordsCommand",
    "kafka-get-offsets": "org.apache.kafka.tools.GetOffsetShell",
    "kafka-log-dirs": "org.apache.kafka.tools.LogDirsCommand",
    "kafka-producer-perf-test": "org.apache.kafka.tools.ProducerPerformance",
    "kafka-topics": "org.apache.kafka.tools.TopicCommand",
    "kafka-transactions": "org.apache.kafka.tools.TransactionsCommand",
}


class Tools:
    def __init__(self, processes: Processes, address: str) -> None:
        self._processes = processes
        self._address = address

    def start(self, command_line: str) -> Process:
        name, *arguments = shlex.split(command_line)
        server = ["--bootstrap-server", self._address]
        return self._processes.start(name, [PEERS, "tool", _CLASSES[name], *server, *arguments])

    def run(self, command_line: str) -> list[str]:
        """The lines printed, without the blank ones."""
        __tracebackhide__ = True
        return [line for line in self.start(command_line).finish() if line.strip()]

    def table(self, command_line: str, *columns: str) -> list[tuple[str, ...]]:
        """The given columns of a printed table, in sorted rows."""
        lines = self.run(command_line)
        headings = [line for line in lines if set(columns) <= set(line.split())]
        assert headings, f"no table with {columns} in {lines}"
        rows = lines[lines.index(headings[0]) + 1 :]
        indexes = [headings[0].split().index(column) for column in columns]
        return sorted(tuple(row.split()[index] for index in indexes) for row in rows)
