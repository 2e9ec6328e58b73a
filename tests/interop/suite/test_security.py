"""Clients log in over TLS with each SASL mechanism, and only with the right password."""

import re
from dataclasses import asdict

import pytest

from rig.broker import PASSWORD, Setup
from rig.clients import Clients, each_client
from rig.record import numbered
from rig.tls import Certificates

MECHANISMS = pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])
REFUSED = re.compile(r"SaslAuthenticationException|_AUTHENTICATION|SASL authentication error")


@pytest.fixture(scope="module")
def shared_broker(start_broker, tmp_path_factory):
    broker = start_broker(Setup(certificates=Certificates(tmp_path_factory.mktemp("tls"))))
    yield broker
    broker.processes.kill()


@each_client("java", "confluent", "franz")
@MECHANISMS
def test_login(client, mechanism, broker, processes, witness, name):
    witness.create(name)
    # Larger than a TLS record.
    records = numbered(name, range(3), padding=20_000)
    intruder = Clients(processes, broker.options(mechanism, "wrong")).producer(client)
    intruder.process.expect_exit()
    assert REFUSED.search(intruder.refusal_of("send", records=[asdict(numbered(name, [0])[0])]))

    Clients(processes, broker.options(mechanism)).producer(client).send(records)
    assert witness.read(name) == records
    assert PASSWORD not in broker.process.errors()


@each_client("kcat")
@MECHANISMS
def test_login_from_the_shell(client, mechanism, broker, processes, witness, name):
    witness.create(name)
    records = numbered(name, range(3))
    witness.write(records)
    intruder = Clients(processes, broker.options(mechanism, "wrong"))
    assert REFUSED.search(intruder.kcat("read", "-Cet", name, "-m2").refusal())

    member = Clients(processes, broker.options(mechanism)).member(client, name, topic=name)
    member.wait_for_records(records)
