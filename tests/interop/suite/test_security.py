"""Clients log in over TLS with each SASL mechanism, and only with the right password."""

import re
from dataclasses import asdict

import pytest

from rig.broker import PASSWORD, Setup
from rig.clients import Clients, each_client
from rig.record import numbered
from rig.tls import Certificates

REFUSED = re.compile(r"SaslAuthenticationException|_AUTHENTICATION|SASL authentication error")


@pytest.fixture(scope="module")
def shared_broker(start_broker, tmp_path_factory):
    broker = start_broker(Setup(certificates=Certificates(tmp_path_factory.mktemp("tls"))))
    yield broker
    broker.processes.kill()


@each_client("java", "confluent", "franz")
@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_login(client, mechanism, broker, processes, witness, name):
    witness.create(name)
    # Larger than a TLS record.
    records = numbered(name, range(3), padding=20_000)
    mistaken = Clients(processes, broker.options(mechanism, "wrong")).producer(client)
    mistaken.process.expect_exit()
    assert REFUSED.search(mistaken.refusal_of("send", records=[asdict(numbered(name, [0])[0])]))

    Clients(processes, broker.options(mechanism)).producer(client).send(records)
    assert witness.read(name) == records
    assert PASSWORD not in broker.process.errors()


@each_client("kcat")
def test_login_from_the_shell(client, broker, processes, witness, name):
    """PLAIN only, because Kafka refuses SCRAM from the old librdkafka in Debian's kcat."""
    witness.create(name)
    records = numbered(name, range(3))
    witness.write(records)
    mistaken = Clients(processes, broker.options("PLAIN", "wrong"))
    assert REFUSED.search(mistaken.kcat("read", "-Cet", name, "-m2").refusal())

    member = Clients(processes, broker.options("PLAIN")).member(client, name, topic=name)
    member.wait_for_records(records)
