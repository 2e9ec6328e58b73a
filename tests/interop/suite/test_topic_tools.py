"""Kafka's tools for topics, settings, offsets, storage and load."""

import json
import re

import pytest

from rig.process import PATIENCE_S, wait_for
from rig.record import EPOCH_MS, numbered

pytestmark = pytest.mark.java


def node_id(witness):
    (node,) = witness.admin.list_topics(timeout=PATIENCE_S).brokers
    return node


def test_kafka_topics(tools, witness, name):
    topics = f"kafka-topics --topic {name}"
    created = tools.run(f"{topics} --create --partitions 2 --config retention.ms=7200000")
    assert created == [f"Created topic {name}."]
    witness.wait_for_partitions(name, 2)
    assert name in tools.run("kafka-topics --list")
    tools.run(f"{topics} --alter --partitions 3")
    witness.wait_for_partitions(name, 3)

    lines = tools.run(f"{topics} --describe")
    summary, *partitions = (dict(re.findall(r"(\w+): ([^\t]*)", line)) for line in lines)
    assert (summary["PartitionCount"], summary["ReplicationFactor"]) == ("3", "1")
    assert "retention.ms=7200000" in summary["Configs"].split(",")
    assert re.fullmatch(r"(?!A{22})[\w-]{22}", summary["TopicId"])
    node = str(node_id(witness))
    placements = [(p["Partition"], p["Leader"], p["Replicas"], p["Isr"]) for p in partitions]
    assert placements == [(index, node, node, node) for index in "012"]

    assert "already exists" in tools.start(f"{topics} --create").refusal()
    tools.run(f"{topics} --delete")
    wait_for("the topic to go", False, lambda: name in witness.topics())


def test_kafka_topics_refuses_three_replicas(tools, witness, name):
    creation = tools.start(f"kafka-topics --create --topic {name} --replication-factor 3")
    assert "InvalidReplicationFactorException" in creation.refusal()
    assert name not in witness.topics()


def described(tools, command_line):
    return dict(
        re.findall(r"^ +([\w.]+)=(\S*) sensitive", "\n".join(tools.run(command_line)), re.M)
    )


def test_kafka_configs_of_a_topic(tools, witness, name):
    witness.create(name)
    configs = f"kafka-configs --entity-type topics --entity-name {name}"
    tools.run(
        f"{configs} --alter --add-config retention.ms=7200000,cleanup.policy=[compact,delete]"
    )
    changed = {"cleanup.policy": "compact,delete", "retention.ms": "7200000"}
    assert described(tools, f"{configs} --describe") == changed

    tools.run(f"{configs} --alter --delete-config retention.ms")
    expected = changed | {"retention.ms": "604800000", "delete.retention.ms": "86400000"}
    everything = described(tools, f"{configs} --describe --all")
    assert {key: everything.get(key) for key in expected} == expected

    unknown = tools.start(f"{configs} --alter --add-config no.such.setting=1")
    assert "InvalidConfigurationException" in unknown.refusal()


def test_kafka_configs_of_the_broker(tools, witness):
    expected = {
        "auto.create.topics.enable": "true",
        "log.cleaner.backoff.ms": "500",
        "num.partitions": "1",
    }
    everything = described(tools, f"kafka-configs --describe --all --broker {node_id(witness)}")
    assert {key: everything.get(key) for key in expected} == expected


def test_kafka_get_offsets_and_delete_records(tools, witness, name, tmp_path):
    def offsets(time):
        return tools.run(f"kafka-get-offsets --topic {name} --time {time}")

    witness.create(name, 2)
    records = numbered(name, range(10), partitions=2)
    witness.write(records)
    assert offsets("latest") == [f"{name}:0:10", f"{name}:1:10"]
    assert offsets("max-timestamp") == [f"{name}:0:9", f"{name}:1:9"]

    plan = tmp_path / "plan.json"
    cut = {"topic": name, "partition": 1, "offset": 4}
    plan.write_text(json.dumps({"version": 1, "partitions": [cut]}))
    deleted = tools.run(f"kafka-delete-records --offset-json-file {plan}")
    assert deleted[-1].split() == ["partition:", f"{name}-1", "low_watermark:", "4"]
    assert offsets("earliest") == [f"{name}:0:0", f"{name}:1:4"]
    assert offsets(EPOCH_MS + 15) == [f"{name}:0:2", f"{name}:1:4"]
    assert witness.read(name) == records[0::2] + records[1::2][4:]


def test_kafka_log_dirs(tools, witness, name):
    witness.create(name, 2)
    witness.write(numbered(name, range(10), padding=10_000))
    report = json.loads(tools.run(f"kafka-log-dirs --describe --topic-list {name}")[-1])
    ((folder,),) = (node["logDirs"] for node in report["brokers"])
    sizes = {each["partition"]: each["size"] for each in folder["partitions"]}
    assert folder["error"] is None
    assert sizes == {f"{name}-0": pytest.approx(101_000, abs=1000), f"{name}-1": 0}


def test_kafka_transactions(tools, witness, name):
    witness.create(name)
    producer = witness.producer(transaction=name)
    producer.init_transactions(PATIENCE_S)
    producer.begin_transaction()
    witness.write(numbered(name, range(3)), producer)

    listed = tools.table("kafka-transactions list", "TransactionalId", "TransactionState")
    assert (name, "Ongoing") in listed
    ((producer_id, *state),) = tools.table(
        f"kafka-transactions describe --transactional-id {name}",
        *("ProducerId", "TransactionState", "TransactionTimeoutMs", "TopicPartitions"),
    )
    assert state == ["Ongoing", "60000", f"{name}-0"]
    assert tools.table(
        f"kafka-transactions describe-producers --topic {name} --partition 0",
        *("ProducerId", "LastSequence", "CurrentTransactionStartOffset"),
    ) == [(producer_id, "2", "0")]

    tools.run(f"kafka-transactions forceTerminateTransaction --transactionalId {name}")
    wait_for("the abort", [4], lambda: witness.stable_ends(name))
    assert witness.read(name) == []


def test_perf_tools(tools, witness, name):
    witness.create(name, 3)
    load = "--num-records 20000 --throughput -1 --payload-monotonic"
    sent = tools.run(f"kafka-producer-perf-test --topic {name} {load}")
    assert sent[-1].startswith("20000 records sent")
    records = witness.read(name)
    assert sorted(int(record.value) for record in records) == list(range(20_000))
    assert records == sorted(records, key=lambda record: (record.partition, int(record.value)))

    lines = tools.run(f"kafka-consumer-perf-test --topic {name} --num-records 20000")
    headings, figures = (line.split(", ") for line in lines[-2:])
    assert figures[headings.index("data.consumed.in.nMsg")] == "20000"
