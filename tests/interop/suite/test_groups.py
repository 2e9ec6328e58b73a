"""Consumer groups share partitions, and read every record once as members come and go."""

import pytest

from rig.clients import LIBRARIES, each_client
from rig.process import wait_for
from rig.record import by_partition, numbered

ASSIGNORS = "org.apache.kafka.clients.consumer"


class Group:
    """A group and its topic of four partitions."""

    def __init__(self, clients, witness, name):
        self.clients, self.witness, self.name = clients, witness, name
        self.end = 0
        witness.create(name, 4)

    def join(self, client, **options):
        return self.clients.member(client, self.name, topic=self.name, **options)

    def share(self, *members):
        """Waits for an even split, then checks that new records go to their owners alone."""

        def split():
            held = [member.assignment() for member in members]
            return [len(each) for each in held], sorted(p for each in held for _, p in each)

        even = [4 // len(members)] * len(members), [0, 1, 2, 3]
        wait_for("(partitions per member, partitions held)", even, split)
        before = [member.records() for member in members]
        records = numbered(self.name, range(self.end, self.end + 10), partitions=4)
        self.end += 10
        self.witness.write(records)
        for member, read in zip(members, before, strict=True):
            own = [r for r in records if (r.topic, r.partition) in member.assignment()]
            member.wait_for_records(read + own)
        ends = {(self.name, partition): self.end for partition in range(4)}
        wait_for("committed offsets", ends, lambda: self.witness.committed(self.name))
        return sorted(sorted(p for _, p in member.assignment()) for member in members)

    def assert_read_once_by(self, *members):
        read = sorted((r for m in members for r in m.records()), key=lambda r: r.offset)
        assert by_partition(read) == by_partition(numbered(self.name, range(self.end), 4))

    def join_and_leave(self, client, **options):
        first = self.join(client, **options)
        self.share(first)
        second = self.join(client, **options)
        split = self.share(first, second)
        second.close()
        self.share(first)
        changes = first.changes()
        first.close()
        self.assert_read_once_by(first, second)
        return split, [len(partitions) for kind, partitions in changes if kind == "revoked"]


@pytest.fixture
def group(clients, witness, name):
    return Group(clients, witness, name)


@each_client(*(client for client in LIBRARIES if client != "java"), "kcat")
def test_rebalance(client, group):
    group.join_and_leave(client)


@each_client("java")
@pytest.mark.parametrize(
    ("assignor", "splits", "revoked"),
    [
        pytest.param("Range", [[0, 1], [2, 3]], [4, 2], id="range"),
        pytest.param("RoundRobin", [[0, 2], [1, 3]], [4, 2], id="round_robin"),
        pytest.param("Sticky", None, [4, 2], id="sticky"),
        pytest.param("CooperativeSticky", None, [2], id="cooperative"),
    ],
)
def test_rebalance_by_assignor(client, group, assignor, splits, revoked):
    split, given_up = group.join_and_leave(client, assignor=f"{ASSIGNORS}.{assignor}Assignor")
    assert splits is None or split == splits
    assert given_up == revoked, "partitions that the first member gave up, per rebalance"


@each_client("confluent")
def test_cooperative_rebalance(client, group):
    _, given_up = group.join_and_leave(client, assignor="cooperative-sticky")
    assert given_up == [2]


@each_client("confluent")
def test_silent_member_is_evicted(client, group):
    live, silent = (group.join(client, session_ms=6000) for _ in range(2))
    group.share(live, silent)
    silent.process.kill()
    group.share(live)
    group.assert_read_once_by(live, silent)


@each_client("java", "confluent")
def test_static_member_returns_without_a_rebalance(client, group):
    steady = group.join(client, instance="steady")
    group.share(steady)
    restarted = group.join(client, instance="restarted")
    group.share(steady, restarted)
    changes = steady.changes()

    restarted.close()
    returned = group.join(client, instance="restarted")
    group.share(steady, returned)

    returned.process.expect_exit()
    usurper = group.join(client, instance="restarted")
    wait_for("the replaced member to be fenced", False, returned.process.is_alive)
    assert "fenced" in returned.process.refusal().lower()
    group.share(steady, usurper)
    assert steady.changes() == changes
    group.assert_read_once_by(steady, restarted, returned, usurper)


@each_client("java", "confluent", "kafka_python", "franz")
def test_regex_picks_up_a_new_topic(client, clients, witness, name):
    member, expected = clients.member(client, name, pattern=f"^{name}-in-.*"), []
    for suffix in ("in-old", "out", "in-new"):
        records = numbered(f"{name}-{suffix}", range(5))
        witness.create(f"{name}-{suffix}")
        witness.write(records)
        if suffix != "out":
            expected += records
            member.wait_for_records(expected)
            ends = {(record.topic, 0): 5 for record in expected}
            wait_for("committed offsets", ends, lambda: witness.committed(name))


@each_client("java", "confluent", "kafka_python", "franz", "sarama")
def test_added_partitions_are_assigned(client, clients, witness, name):
    records = by_partition(numbered(name, range(5), partitions=3))
    witness.create(name)
    witness.write(records[:5])
    member = clients.member(client, name, topic=name)
    member.wait_for_records(records[:5])
    wait_for("committed offsets", {(name, 0): 5}, lambda: witness.committed(name))

    witness.grow(name, 3)
    witness.write(records[5:])
    member.wait_for_records(records)
