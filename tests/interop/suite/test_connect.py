"""Distributed Kafka Connect workers keep their state on the broker and move records through it."""

import json
from contextlib import closing
from http.client import HTTPConnection

import pytest

from rig import HOST, PEERS
from rig.broker import free_port
from rig.process import PATIENCE_S, wait_for

pytestmark = [pytest.mark.java, pytest.mark.timeout(150)]
SETTINGS = [
    "exactly.once.source.support=enabled",
    "value.converter=org.apache.kafka.connect.storage.StringConverter",
    "scheduled.rebalance.max.delay.ms=0",
    "heartbeat.interval.ms=200",
    "offset.flush.interval.ms=500",
]


class Worker:
    def __init__(self, processes, broker):
        self.port = free_port()
        self.id = f"{HOST}:{self.port}"
        folder = processes.folder / str(self.port)
        command = [PEERS, "connect", folder, str(self.port), broker.address, *SETTINGS]
        self.process = processes.start("connect", command)
        wait_for("the worker's health", 200, lambda: self.call("GET", "/health")[0], 2 * PATIENCE_S)

    def call(self, method, path, body=None):
        with closing(HTTPConnection(HOST, self.port, timeout=PATIENCE_S)) as connection:
            try:
                payload = body and json.dumps(body)
                connection.request(method, path, payload, {"Content-Type": "application/json"})
            except ConnectionRefusedError:
                return None, ""
            response = connection.getresponse()
            return response.status, response.read().decode()

    def create(self, name, config):
        def attempt():
            status, reply = self.call("PUT", f"/connectors/{name}/config", config)
            return "created" if status in (200, 201) else reply

        # A worker turns requests down while it rebalances.
        wait_for(f"the {name} connector", "created", attempt)

    def tasks(self):
        connectors = json.loads(self.call("GET", "/connectors?expand=status")[1]).values()
        tasks = [task for connector in connectors for task in connector["status"]["tasks"]]
        return sorted((task.get("trace", task["state"]), task["worker_id"]) for task in tasks)

    def wait_for_tasks_on(self, *workers):
        wait_for("running tasks", sorted(("RUNNING", each.id) for each in workers), self.tasks)


def test_connect_moves_lines_as_workers_come_and_go(broker, processes, witness, name, tmp_path):
    source, sink, lines = tmp_path / "source.txt", tmp_path / "sink.txt", []
    source.touch()
    sink.touch()
    witness.create(name)

    def move_lines():
        added = [f"line {len(lines) + index}" for index in range(100)]
        lines.extend(added)
        with source.open("a") as file:
            file.write("\n".join(added) + "\n")
        wait_for("the lines in the topic", lines, lambda: [r.value for r in witness.read(name)])
        wait_for("the lines in the sink's file", lines, lambda: sink.read_text().splitlines())

    first = Worker(processes, broker)
    reading = {"connector.class": "FileStreamSource", "file": str(source), "topic": name}
    writing = {"connector.class": "FileStreamSink", "file": str(sink), "topics": name}
    first.create("source", reading | {"exactly.once.support": "required"})
    first.create("sink", writing | {"consumer.override.isolation.level": "read_committed"})
    first.wait_for_tasks_on(first, first)
    move_lines()
    assert witness.ends(name)[0] > len(lines), "the source wrote no transaction markers"

    second = Worker(processes, broker)
    second.wait_for_tasks_on(first, second)
    move_lines()

    first.process.terminate()
    first.process.exit_status()
    second.wait_for_tasks_on(second, second)
    move_lines()
    stored = json.loads(second.call("GET", "/connectors/source/offsets")[1])["offsets"]
    assert [each["offset"] for each in stored] == [{"position": source.stat().st_size}]
