"""Broker settings take effect."""

import socket

import pytest

from rig import HOST
from rig.broker import Setup
from rig.process import PATIENCE_S
from rig.record import by_partition, numbered

pytestmark = pytest.mark.quick


@pytest.fixture(scope="module")
def shared_broker(start_broker):
    properties = {"num.partitions": 3, "connections.max.idle.ms": 2000}
    broker = start_broker(Setup(properties, advertised_host="localhost"))
    yield broker
    broker.processes.kill()


def test_advertised_address(broker, witness):
    nodes = witness.admin.list_topics(timeout=PATIENCE_S).brokers.values()
    assert [(node.host, node.port) for node in nodes] == [("localhost", broker.port)]


def test_partitions_of_an_automatic_topic(witness, name):
    records = numbered(name, range(2), partitions=3)
    witness.write(records)
    assert witness.topics()[name] == 3
    assert witness.read(name) == by_partition(records)


def test_idle_connection_is_closed(broker):
    with socket.create_connection((HOST, broker.port), timeout=PATIENCE_S) as idle:
        assert idle.recv(1) == b""
