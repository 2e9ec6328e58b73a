"""A broker's memory with many partitions that hold data and many connections in use."""

import resource
import time
from contextlib import ExitStack
from itertools import cycle, product

from .. import BenchError
from ..figures import Measure, Readings
from ..wire import Connection, fetch_request, produce_request
from .batch import Batch, check_fetched
from .node import Node

TOPIC_PARTITIONS = 100
BATCH_RECORDS = 16
LONG_POLL_EVERY = 4
LONG_POLL_MS = 30_000
# Long enough for the broker to take up the long polls, which it does not announce.
SETTLE_S = 1


def _append_everywhere(node: Node, topics: list[str], batch: Batch, offset: int) -> None:
    partitions = range(TOPIC_PARTITIONS)
    with node.connect() as connection:
        for topic in topics:
            connection.send(produce_request(topic, dict.fromkeys(partitions, batch.encoded)))
            if (offsets := connection.receive_produced()) != dict.fromkeys(partitions, offset):
                raise BenchError(f"the batches for offset {offset} of {topic} went to {offsets}")


def _open_connections(node: Node, topic: str, count: int, stack: ExitStack) -> list[Connection]:
    # Raised after the broker's launch, which has to manage with the limit that it was given.
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
    stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
    connections = []
    for _ in range(count):
        connections.append(stack.enter_context(node.connect()))
        # Waiting for an answer keeps the listener's queue from overflowing.
        connections[-1].end_offsets(topic)
    return connections


def measure_scale(node: Node, partitions: int, connections: int) -> Readings:
    topics = node.create_topics(partitions // TOPIC_PARTITIONS, TOPIC_PARTITIONS)
    places = list(product(topics, range(TOPIC_PARTITIONS)))
    batches = first, second = Batch(BATCH_RECORDS), Batch(BATCH_RECORDS)
    _append_everywhere(node, topics, first, 0)
    with ExitStack() as stack:
        clients = _open_connections(node, topics[0], connections, stack)
        for client, place in zip(cycle(clients), places):
            check_fetched(client.fetch(*place, 0), 0, batches)
        waiting = clients[::LONG_POLL_EVERY]
        for client, place in zip(waiting, cycle(places)):
            client.send(fetch_request(*place, BATCH_RECORDS, LONG_POLL_MS))
        time.sleep(SETTLE_S)
        node.process.check_alive()
        resident_bytes = node.process.resident_bytes()

        # A fetch that gets the second batch was still waiting when memory was read.
        _append_everywhere(node, topics, second, BATCH_RECORDS)
        for client in waiting:
            check_fetched(client.receive_fetched(), BATCH_RECORDS, batches)
        # Likewise, a connection that answers now was open.
        for client, place in zip(clients, cycle(places)):
            check_fetched(client.fetch(*place, BATCH_RECORDS), BATCH_RECORDS, batches)
    return {Measure.SCALE_MEMORY: resident_bytes / 1e6}
