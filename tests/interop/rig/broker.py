"""A one-node broker, Acequia or Kafka, from one description."""

import json
import re
import socket
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from confluent_kafka.admin import (
    AdminClient,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from . import HOST, PEERS
from .process import PATIENCE_S, Command, Process, Processes, wait_for
from .tls import Certificates

USER, PASSWORD = "alice", "correct-horse"

_ports_given: set[int] = set()


def free_port() -> int:
    """Returns each port once only, because its user may not have bound it yet."""
    while True:
        with socket.create_server((HOST, 0)) as probe:
            port: int = probe.getsockname()[1]
        if port not in _ports_given:
            _ports_given.add(port)
            return port


@dataclass(frozen=True)
class Setup:
    properties: dict[str, object] = field(default_factory=dict)
    advertised_host: str | None = None
    # With certificates, the broker asks for TLS and for USER's password.
    certificates: Certificates | None = None


class Broker(ABC):
    def __init__(self, folder: Path, setup: Setup) -> None:
        self.processes = Processes(folder)
        self.port = free_port()
        self.address = f"{HOST}:{self.port}"
        self._folder = folder
        self._setup = setup

    @abstractmethod
    def _command(self) -> Command: ...

    @abstractmethod
    def _wait_until_ready(self) -> None: ...

    @property
    def process(self) -> Process:
        return self.processes.started[-1]

    def start(self) -> None:
        """A second start has the same data and port."""
        self.processes.start("broker", self._command())
        self._wait_until_ready()

    def options(self, mechanism: str = "PLAIN", password: str = PASSWORD) -> dict[str, Any]:
        """What a client needs to connect."""
        options: dict[str, Any] = {"bootstrap": self.address}
        if certificates := self._setup.certificates:
            login = {"mechanism": mechanism, "user": USER, "password": password}
            options["security"] = login | {"ca": str(certificates.authority)}
        return options


class Acequia(Broker):
    def __init__(self, binary: Path, folder: Path, setup: Setup) -> None:
        super().__init__(folder, setup)
        self._binary = binary

    def _command(self) -> Command:
        command: list[str | Path] = [self._binary, "broker", "--data-dir", self._folder / "data"]
        command += ["--broker", self.address, "--api", f"{HOST}:0"]
        for name, value in self._setup.properties.items():
            command += ["--broker-set", f"{name}={value}"]
        if host := self._setup.advertised_host:
            command += ["--advertise", f"{host}:{self.port}"]
        if certificates := self._setup.certificates:
            users = self._folder / "users.yaml"
            users.touch(0o600)
            users.write_text(f"{USER}: {json.dumps(PASSWORD)}\n")
            command += ["--broker-users-file", users, "--broker-tls-cert", certificates.server]
            command += ["--broker-tls-key", certificates.key]
        return command

    def _wait_until_ready(self) -> None:
        # A whole word, because "address already in use" holds it too.
        ready = re.compile(r"(?<![a-z])ready\b|\x1b\[\d+mready\b", re.IGNORECASE)
        wait_for("`ready` in the log", True, lambda: bool(ready.search(self.process.errors())))


class Kafka(Broker):
    def __init__(self, folder: Path, setup: Setup) -> None:
        super().__init__(folder, setup)
        self._controller_port = free_port()
        # Kafka talks to itself, and takes SCRAM users, over a listener without security.
        self._plain_port = free_port() if setup.certificates else self.port

    def _command(self) -> Command:
        host = self._setup.advertised_host or HOST
        properties = self._setup.properties | {
            "advertised.listeners": f"PLAINTEXT://{host}:{self.port}",
            "log.initial.task.delay.ms": 0,
            # A killed node can register again once its session has run out.
            "broker.session.timeout.ms": 4000,
            "broker.heartbeat.interval.ms": 500,
        }
        if certificates := self._setup.certificates:
            properties |= self._secured(certificates)
        ports = [str(self._plain_port), str(self._controller_port)]
        overrides = [f"{name}={value}" for name, value in properties.items()]
        return [PEERS, "kafka", self._folder / "data", *ports, *overrides]

    def _secured(self, certificates: Certificates) -> dict[str, object]:
        store = self._folder / "keystore.pem"
        store.write_text(certificates.key.read_text() + certificates.server.read_text())
        listeners = f"PLAINTEXT://{HOST}:{self._plain_port},SASL_SSL://{self.address}"
        protocols = "PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT"
        plain = "org.apache.kafka.common.security.plain.PlainLoginModule required"
        scram = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
        return {
            "listeners": f"{listeners},CONTROLLER://{HOST}:{self._controller_port}",
            "advertised.listeners": listeners,
            "listener.security.protocol.map": protocols,
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": store,
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
            "listener.name.sasl_ssl.plain.sasl.jaas.config": f'{plain} user_{USER}="{PASSWORD}";',
            "listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config": scram,
            "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": scram,
        }

    def _is_listening(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self._plain_port)) == 0

    def _wait_until_ready(self) -> None:
        wait_for("Kafka's port", True, self._is_listening, 2 * PATIENCE_S)
        admin = AdminClient({"bootstrap.servers": f"{HOST}:{self._plain_port}"})
        wait_for("Kafka's node", 1, lambda: len(admin.list_topics(timeout=PATIENCE_S).brokers))
        if self._setup.certificates:
            for mechanism in (ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512):
                kind = ScramCredentialInfo(mechanism, 4096)
                user = UserScramCredentialUpsertion(USER, kind, PASSWORD.encode())
                admin.alter_user_scram_credentials([user])[USER].result(PATIENCE_S)
