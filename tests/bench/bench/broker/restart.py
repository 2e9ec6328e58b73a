"""Kills a broker while it writes a large log, and times its return."""

import time
from contextlib import suppress

from .. import BenchError
from ..figures import Measure, Readings
from ..wire import NotServedYet
from .node import Node
from .pipelined import IN_FLIGHT, Pipeline, read_back


def _serves(node: Node, topic: str, offset: int) -> bool:
    try:
        with node.connect() as connection:
            return bool(connection.fetch(topic, 0, offset))
    except (ConnectionError, NotServedYet):
        return False


def measure_restart(node: Node, batches: int) -> Readings:
    topic = node.create_topic()
    with node.connect() as connection:
        pipeline = Pipeline(connection, topic)
        pipeline.send(batches + IN_FLIGHT)
        node.process.check_alive()
        node.process.kill()
        # Replies that left before the kill are promises too.
        with suppress(ConnectionError):
            pipeline.drain()
    end = pipeline.acknowledged_end

    launched = time.perf_counter()
    node.launch()
    node.process.wait_until(
        f"acknowledged offset {end - 1}", lambda: _serves(node, topic, end - 1), every_s=0.002
    )
    elapsed_s = time.perf_counter() - launched
    if (records := read_back(node, topic)) < end:
        raise BenchError(f"{topic} holds {records} records of {end} acknowledged")
    return {Measure.RESTART: elapsed_s * 1000}
