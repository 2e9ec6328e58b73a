"""Tuned Debezium on Kafka Connect and Kafka. Both JVMs last for all runs, so they warm up."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from . import PEERS
from .figures import DEBEZIUM
from .postgres import PUBLICATION
from .product import Connector, Job, Running
from .service import HOST, Service, free_port, is_healthy, port_is_open, request

JSON_CONVERTER = "org.apache.kafka.connect.json.JsonConverter"
TUNING = {
    "key.converter": JSON_CONVERTER,
    "key.converter.schemas.enable": "false",
    "value.converter": JSON_CONVERTER,
    "value.converter.schemas.enable": "false",
    "max.batch.size": "2048",
    "max.queue.size": "8192",
    "poll.interval.ms": "5",
    "snapshot.fetch.size": "20000",
    "producer.override.batch.size": "1000000",
    "producer.override.compression.type": "lz4",
    "producer.override.linger.ms": "20",
}
PER_JOB = {
    Job.BACKLOG: {"snapshot.mode": "no_data"},
    Job.SNAPSHOT: {"snapshot.mode": "initial"},
    Job.LIVE: {
        "snapshot.mode": "no_data",
        "poll.interval.ms": "1",
        "producer.override.linger.ms": "0",
    },
}


def _slot(connector: Connector) -> str:
    return f"debezium_{connector.name}"


def _config(connector: Connector) -> dict[str, str]:
    source = {
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "database.hostname": HOST,
        "database.port": str(connector.database.port),
        "database.user": "postgres",
        "database.dbname": connector.database.name,
        "plugin.name": "pgoutput",
        "publication.name": PUBLICATION,
        "publication.autocreate.mode": "disabled",
        "slot.name": _slot(connector),
        "table.include.list": "public.orders",
        "topic.prefix": connector.name,
    }
    return source | TUNING | PER_JOB[connector.job]


class Debezium:
    """The JVMs start with the first connector and end when `lifetime` closes."""

    label = DEBEZIUM

    def __init__(self, folder: Path, lifetime: ExitStack) -> None:
        self._folder = folder
        self._lifetime = lifetime
        self._broker_port = free_port()
        self._rest_port = free_port()
        self._jvms: tuple[Service, Service] | None = None
        self._ready_s = 0.0

    def hold_position(self, connector: Connector) -> None:
        # A connector without stored offsets starts where its slot stands.
        connector.database.create_slot(_slot(connector))

    @contextmanager
    def run(self, connector: Connector) -> Iterator[Running]:
        self._jvms = self._jvms or self._start_jvms()
        worker, slot = self._jvms[1], _slot(connector)
        path = f"/connectors/{connector.name}"
        cpu_s = sum(jvm.cpu_s() for jvm in self._jvms)
        self._call(worker, "PUT", f"{path}/config", _config(connector))
        yield Running(connector, slot, self._broker_port, worker, self._jvms, self._ready_s, cpu_s)
        self._call(worker, "DELETE", path)
        worker.wait_until("the task to stop", lambda: not connector.database.sender_state(slot))

    def _start_jvms(self) -> tuple[Service, Service]:
        self._folder.mkdir()
        launched = time.perf_counter()
        kafka = self._start("kafka", str(self._broker_port), str(free_port()))
        kafka.wait_until("its port", lambda: port_is_open(self._broker_port))
        connect = self._start("connect", str(self._rest_port), f"{HOST}:{self._broker_port}")
        connect.wait_until("/health", lambda: is_healthy(self._rest_port), every_s=0.1)
        self._ready_s = time.perf_counter() - launched
        return kafka, connect

    def _start(self, kind: str, *arguments: str) -> Service:
        command = [str(PEERS), kind, str(self._folder / kind), *arguments]
        return self._lifetime.enter_context(Service(kind, command, self._folder))

    def _call(self, worker: Service, method: str, path: str, body: object = None) -> None:
        status, reply = request(self._rest_port, method, path, body)
        if status >= 300:
            raise worker.failure(f"{method} {path} answered {status}: {reply}")
