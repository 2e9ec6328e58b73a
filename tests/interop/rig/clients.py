"""The tests' side of the line protocol: any library's producer or consumer, as a process."""

import json
import re
import sys
from dataclasses import asdict
from typing import Any

import pytest

from clients.python.librdkafka import properties_for

from . import BUILT, PEERS
from .process import Command, Process, Processes, wait_for
from .record import Record, by_partition

Partition = tuple[str, int]

_DRIVERS: dict[str, tuple[str, Command]] = {
    "confluent": ("quick", [sys.executable, "-Bm", "clients.python.with_confluent"]),
    "kafka_python": ("quick", [sys.executable, "-Bm", "clients.python.with_kafka_python"]),
    "java": ("java", [PEERS, "tool", "Client"]),
    "franz": ("go", [BUILT / "go-client", "franz"]),
    "sarama": ("go", [BUILT / "go-client", "sarama"]),
    "kafkajs": ("js", ["node", BUILT / "js/client.js"]),
}
LIBRARIES = tuple(_DRIVERS)
_DEFAULTS = {
    "acks": "all",
    "codec": "none",
    "isolation": "read_committed",
    # Longer than any wait, so that a member's departure is never mistaken for its timing out.
    "session_ms": 45_000,
}


def each_client(*names: str) -> pytest.MarkDecorator:
    """Runs a test once per client, marked with what that client needs."""
    marks = {name: mark for name, (mark, _) in _DRIVERS.items()} | {"kcat": "quick"}
    cases = [pytest.param(name, marks=getattr(pytest.mark, marks[name])) for name in names]
    return pytest.mark.parametrize("client", cases)


class Driver:
    def __init__(self, process: Process) -> None:
        self.process = process

    def events(self, *kinds: str) -> list[tuple[str, Any]]:
        messages = map(json.loads, self.process.lines())
        return [(each["event"], each["data"]) for each in messages if each["event"] in kinds]

    def close(self) -> None:
        self.process.finish()


class Producer(Driver):
    def _submit(self, op: str, arguments: dict[str, object]) -> None:
        self.process.write(json.dumps({"op": op, **arguments}) + "\n")

    def do(self, op: str, **arguments: object) -> Any:
        count = len(self.events("done")) + 1
        self._submit(op, arguments)
        wait_for(f"{self.process.name} to {op}", count, lambda: len(self.events("done")))
        return self.events("done")[-1][1]

    def refusal_of(self, op: str, **arguments: object) -> str:
        self._submit(op, arguments)
        return self.process.refusal()

    def send(self, records: list[Record], acknowledged: bool = True) -> None:
        offsets = self.do("send", records=[asdict(record) for record in records])
        expected = [record.offset for record in records]
        assert not acknowledged or offsets == expected, "the broker acknowledged other offsets"


class Member(Driver):
    def records(self) -> list[Record]:
        return by_partition(Record(**data) for _, data in self.events("record"))

    def changes(self) -> list[tuple[str, set[Partition]]]:
        """Each time that partitions were "assigned" or "revoked"."""
        events = self.events("assigned", "revoked")
        return [(kind, set(map(tuple, pairs))) for kind, pairs in events if pairs]

    def assignment(self) -> set[Partition]:
        held: set[Partition] = set()
        for kind, partitions in self.changes():
            held = held | partitions if kind == "assigned" else held - partitions
        return held

    def wait_for_records(self, expected: list[Record]) -> None:
        __tracebackhide__ = True
        what = f"{self.process.name} to read {len(expected)} records"
        wait_for(what, len(expected), lambda: min(len(self.records()), len(expected)))
        assert self.records() == by_partition(expected)


class KcatMember(Member):
    def records(self) -> list[Record]:
        return by_partition(map(kcat_record, self.process.lines()))

    def changes(self) -> list[tuple[str, set[Partition]]]:
        notices = re.findall(r"rebalanced .*: (assigned|revoked): (.*)\n", self.process.errors())
        return [
            (kind, {(topic, int(index)) for topic, index in re.findall(r"(\S+) \[(\d+)\]", listed)})
            for kind, listed in notices
        ]

    def close(self) -> None:
        self.process.terminate()
        super().close()


def kcat_record(line: str) -> Record:
    """Reads a line of `kcat -J`."""
    data = json.loads(line)
    flat = data.get("headers", [])
    position = data["topic"], data["partition"], data["offset"]
    headers = dict(zip(flat[::2], flat[1::2], strict=True))
    return Record(*position, data["key"], data["payload"], data["ts"], headers)


class Clients:
    """Starts clients of one broker."""

    def __init__(self, processes: Processes, connection: dict[str, Any]) -> None:
        self._processes = processes
        self._options = _DEFAULTS | connection

    def _start(self, client: str, mode: str, options: dict[str, Any]) -> Process:
        command = [*_DRIVERS[client][1], mode, json.dumps(self._options | options)]
        return self._processes.start(f"{client}-{mode}", command)

    def producer(self, client: str, **options: Any) -> Producer:
        return Producer(self._start(client, "produce", options))

    def member(self, client: str, group: str, **options: Any) -> Member:
        options["group"] = group
        if client != "kcat":
            return Member(self._start(client, "consume", options))
        return KcatMember(self.kcat("consume", "-uJG", group, options["topic"], **options))

    def lookup(self, client: str, topic: str, timestamps: list[int]) -> Any:
        options = {"group": topic, "topic": topic, "timestamps": timestamps}
        return json.loads(self._start(client, "lookup", options).finish()[-1])["data"]

    def kcat(self, mode: str, *arguments: str, **options: Any) -> Process:
        properties = properties_for(mode, self._options | options)
        settings = [f"-X{name}={value}" for name, value in properties.items()]
        return self._processes.start(f"kcat-{mode}", ["kcat", *settings, *arguments])
