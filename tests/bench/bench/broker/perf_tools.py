"""Kafka's own producer and consumer perf tools, and the CPU that the broker spends on them."""

import re

from .. import PEERS, BenchError
from ..figures import Measure, Readings
from ..machine import settle
from ..service import PATIENCE_S, Service
from . import RECORD_BYTES
from .node import Node

PRODUCER_RUNS = (
    (Measure.PRODUCE_DEFAULT, Measure.PRODUCE_DEFAULT_CPU, ()),
    (Measure.PRODUCE_LARGE, Measure.PRODUCE_LARGE_CPU, ("--command-property", "batch.size=262144")),
)


def _run_tool(node: Node, tool: str, topic: str, records: int, *options: str) -> tuple[str, float]:
    """Returns the tool's output, and the broker's CPU time in ms per MB."""
    command = [str(PEERS), "tool", f"org.apache.kafka.tools.{tool}", *options]
    command += ["--bootstrap-server", node.address, "--topic", topic, "--num-records", str(records)]
    settle()
    cpu_s = node.process.cpu_s()
    with Service(f"{tool}-{topic}", command, node.folder) as client:
        earlier = len(client.output())
        client.wait_for_success(PATIENCE_S + records / 5000)
    node.process.check_alive()
    cpu_ms = (node.process.cpu_s() - cpu_s) * 1000
    return client.output()[earlier:], cpu_ms / _megabytes(records)


def _megabytes(records: float) -> float:
    # The tools' own MB is 2**20 bytes, so rates are worked out from their record counts.
    return records * RECORD_BYTES / 1e6


def _produce(node: Node, topic: str, records: int) -> Readings:
    readings = {}
    for run, (rate, cpu, batching) in enumerate(PRODUCER_RUNS, start=1):
        options = "--record-size", str(RECORD_BYTES), "--throughput", "-1", *batching
        output, readings[cpu] = _run_tool(node, "ProducerPerformance", topic, records, *options)
        # Only the summary has percentiles.
        summary = re.search(rf"^{records} records sent, ([\d.]+) records/sec.*99th", output, re.M)
        if not summary:
            raise BenchError(f"the producer tool did not send {records} records:\n{output[-3000:]}")
        if (end := node.end_offset(topic)) != run * records:
            raise BenchError(f"{topic} holds {end} records of {run * records} sent")
        readings[rate] = _megabytes(float(summary[1]))
    return readings


def _consume(node: Node, topic: str, records: int) -> Readings:
    options = "--group", topic, "--command-property", "group.protocol=classic"
    output, cpu = _run_tool(node, "ConsumerPerformance", topic, records, *options)
    table = [line.split(", ") for line in output.splitlines() if line.count(", ") == 9]
    summary = dict(zip(table[0], table[-1], strict=True)) if table else {}
    if summary.get("data.consumed.in.nMsg") != str(records):
        raise BenchError(f"the consumer tool did not read {records} records:\n{output[-3000:]}")
    # This rate leaves out the time taken to join the group.
    return {Measure.CONSUME: _megabytes(float(summary["fetch.nMsg.sec"])), Measure.CONSUME_CPU: cpu}


def measure_producer_tool(node: Node, records: int) -> Readings:
    return _produce(node, node.create_topic(), records)


def measure_both_tools(node: Node, records: int) -> Readings:
    """The consumer reads what both producer runs wrote."""
    topic = node.create_topic()
    return _produce(node, topic, records) | _consume(node, topic, len(PRODUCER_RUNS) * records)
