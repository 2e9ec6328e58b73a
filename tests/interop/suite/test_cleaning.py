"""Compaction and retention remove what they should, and nothing else."""

import time
from dataclasses import replace

import pytest
from confluent_kafka import KafkaException

from rig.process import PATIENCE_S, wait_for
from rig.record import Record, numbered

pytestmark = pytest.mark.quick
MEBIBYTE = 1 << 20
COMPACT_PROMPTLY = {
    "cleanup.policy": "compact",
    "segment.ms": "100",
    "min.cleanable.dirty.ratio": "0",
}


def write_now(witness, producer, topic, **values):
    now = int(time.time() * 1000)
    witness.write([Record(topic, 0, -1, *pair, now) for pair in values.items()], producer)


def wait_for_compaction(witness, topic, expected):
    """Keeps writing, because only a new record closes a segment and gives the cleaner work."""
    producer = witness.producer()

    def survivors():
        write_now(witness, producer, topic, filler="")
        records = witness.read(topic, "read_uncommitted")
        return [(r.offset, r.key, r.value) for r in records if r.key != "filler"]

    wait_for("compaction", expected, survivors)


@pytest.mark.parametrize("tombstone", ["kept", "expired"])
def test_compaction_keeps_last_values(tombstone, witness, name):
    config = {"delete.retention.ms": "100"} if tombstone == "expired" else {}
    witness.create(name, config=COMPACT_PROMPTLY | config)
    producer = witness.producer(codec="zstd")
    write_now(witness, producer, name, once="1", twice="1", deleted="1")
    write_now(witness, producer, name, twice="2", deleted=None)

    tombstones = [(4, "deleted", None)] if tombstone == "kept" else []
    wait_for_compaction(witness, name, [(0, "once", "1"), (3, "twice", "2"), *tombstones])


def test_compaction_drops_aborted_records(witness, name):
    witness.create(name, config=COMPACT_PROMPTLY)
    producer = witness.producer(transaction=name)
    producer.init_transactions(PATIENCE_S)
    for values, end in (
        ({"a": "1", "b": "1", "c": "1"}, producer.commit_transaction),
        ({"a": "aborted", "b": None, "d": "aborted"}, producer.abort_transaction),
        ({"c": "2"}, producer.commit_transaction),
    ):
        producer.begin_transaction()
        write_now(witness, producer, name, **values)
        end(PATIENCE_S)

    expected = [(0, "a", "1"), (1, "b", "1"), (8, "c", "2")]
    wait_for_compaction(witness, name, expected)
    assert [(r.offset, r.key, r.value) for r in witness.read(name)[:3]] == expected


def test_compacted_topic_refuses_a_record_without_a_key(witness, name):
    witness.create(name, config={"cleanup.policy": "compact"})
    with pytest.raises(KafkaException, match="INVALID_RECORD"):
        witness.write([replace(numbered(name, [0])[0], key=None)])
    assert witness.ends(name) == [0]


def test_retention_by_time(witness, name):
    # The records are an hour old, and the topic keeps ten minutes.
    witness.create(name, config={"retention.ms": "600000"})
    witness.write(numbered(name, range(10)))
    wait_for("the old records to go", [10], lambda: witness.starts(name))

    write_now(witness, witness.producer(), name, fresh="1")
    assert [(r.offset, r.key) for r in witness.read(name)] == [(10, "fresh")]


def test_retention_by_size(witness, name):
    limits = {"segment.bytes": str(MEBIBYTE), "retention.bytes": str(2 * MEBIBYTE)}
    witness.create(name, config=limits)
    records, producer = numbered(name, range(64), padding=100_000), witness.producer()
    for record in records:
        witness.write([record], producer)

    # Ten records fill a segment, and a segment goes only if the limit's worth remains.
    wait_for("the oldest segments to go", [40], lambda: witness.starts(name))
    assert witness.read(name) == records[40:]
