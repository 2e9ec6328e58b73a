"""Kafka's tools for consumer groups, and its formatters on `__consumer_offsets`."""

import json

import pytest

from rig.process import PATIENCE_S, wait_for
from rig.record import numbered

pytestmark = pytest.mark.java


def test_kafka_consumer_groups_describes(tools, clients, witness, name):
    witness.create(name, 2)
    witness.write(numbered(name, range(10), partitions=2))
    members = [clients.member("confluent", name, topic=name) for _ in range(2)]
    wait_for("partitions per member", [1, 1], lambda: [len(m.assignment()) for m in members])
    wait_for("committed offsets", [10, 10], lambda: list(witness.committed(name).values()))

    describe = f"kafka-consumer-groups --describe --group {name}"
    assert (name, "Stable") in tools.table("kafka-consumer-groups --list --state", "GROUP", "STATE")
    assert tools.run(f"{describe} --state")[-1].split()[-3:] == ["range", "Stable", "2"]
    listed = tools.table(f"{describe} --members", "HOST", "CLIENT-ID", "#PARTITIONS")
    assert listed == [("/127.0.0.1", "rdkafka", "1")] * 2
    deletion = tools.start(f"kafka-consumer-groups --delete --group {name}")
    deletion.exit_status()
    assert "GroupNotEmptyException" in deletion.output() + deletion.errors()

    for member in members:
        member.close()
    witness.write(numbered(name, range(10, 17)))
    lag = tools.table(describe, "PARTITION", "CURRENT-OFFSET", "LOG-END-OFFSET", "LAG")
    assert lag == [("0", "10", "17", "7"), ("1", "10", "10", "0")]


def test_kafka_consumer_groups_resets_and_deletes(tools, clients, witness, name):
    witness.create(name, 2)
    records = numbered(name, range(10), partitions=2)
    witness.write(records)
    witness.commit(name, name, [10, 10])

    groups = f"kafka-consumer-groups --group {name}"
    tools.run(f"{groups} --reset-offsets --topic {name} --shift-by -3 --execute")
    assert witness.committed(name) == {(name, 0): 7, (name, 1): 7}
    member = clients.member("confluent", name, topic=name)
    member.wait_for_records(records[14:])
    member.close()

    tools.run(f"{groups} --delete-offsets --topic {name}:0")
    assert witness.committed(name) == {(name, 1): 10}
    assert name in tools.run("kafka-consumer-groups --list")
    assert "was successful" in tools.run(f"{groups} --delete")[-1]
    assert witness.committed(name) == {}
    remaining = witness.admin.list_consumer_groups().result(PATIENCE_S).valid
    assert name not in [group.group_id for group in remaining]


class Formatted:
    """What one of Kafka's formatters makes of `test-group` in partition 12."""

    def __init__(self, tools, formatter):
        self._console = tools.start(
            "kafka-console-consumer --topic __consumer_offsets --partition 12 --offset earliest "
            f"--formatter org.apache.kafka.tools.consumer.{formatter}"
        )

    def records(self):
        # The formatters put nothing between two records.
        text, records = self._console.output().strip(), []
        while text:
            try:
                record, end = json.JSONDecoder().raw_decode(text)
            except json.JSONDecodeError:
                break
            text = text[end:].lstrip()
            if record["key"]["data"]["group"] == "test-group":
                records.append((record["key"]["data"], (record["value"] or {}).get("data")))
        return records

    def wait_for_last(self, what, expected, view):
        wait_for(what, [expected], lambda: [view(*last) for last in self.records()[-1:]])


def test_formatters_read_consumer_offsets(tools, clients, witness, name):
    witness.create(name)
    witness.write(numbered(name, range(7)))
    member = clients.member("confluent", "test-group", topic=name)
    wait_for("the commit", {(name, 0): 7}, lambda: witness.committed("test-group"))
    assert witness.topics()["__consumer_offsets"] == 50

    offsets = Formatted(tools, "OffsetsMessageFormatter")
    metadata = Formatted(tools, "GroupMetadataMessageFormatter")
    key = {"group": "test-group", "topic": name, "partition": 0}
    offsets.wait_for_last("the offset", (key, 7), lambda key, value: (key, value["offset"]))

    def group(_, value):
        return value["protocolType"], value["protocol"], [m["clientId"] for m in value["members"]]

    metadata.wait_for_last("the stable group", ("consumer", "range", ["rdkafka"]), group)
    member.close()
    metadata.wait_for_last("the empty group", ("consumer", None, []), group)

    witness.admin.delete_consumer_groups(["test-group"])["test-group"].result(PATIENCE_S)
    offsets.wait_for_last("the offset's tombstone", (key, None), lambda *record: record)
    metadata.wait_for_last("the group's tombstone", None, lambda _, value: value)
