"""Transactions show whole or not at all, and a replaced producer can change nothing."""

import re

from rig.clients import LIBRARIES, each_client, kcat_record
from rig.process import wait_for
from rig.record import by_partition, numbered


@each_client(*LIBRARIES)
def test_commit_and_abort(client, clients, witness, name):
    witness.create(name, 2)
    # The marker that ends a transaction takes one offset.
    committed, aborted, last = (numbered(name, [n, n + 1], partitions=2) for n in (0, 3, 6))
    producer = clients.producer(client, transaction=name)
    for records, outcome in ((committed, "commit"), (aborted, "abort")):
        producer.do("begin")
        producer.send(records)
        producer.do(outcome)
    producer.do("begin")
    producer.send(last)

    strict = clients.member(client, f"{name}-strict", topic=name, isolation="read_committed")
    lax = clients.member(client, f"{name}-lax", topic=name, isolation="read_uncommitted")
    lax.wait_for_records(committed + aborted + last)
    strict.wait_for_records(committed)
    assert (witness.stable_ends(name), witness.ends(name)) == ([6, 6], [8, 8])
    assert witness.read(name) == by_partition(committed)

    producer.do("commit")
    strict.wait_for_records(committed + last)
    wait_for("the last stable offsets", [9, 9], lambda: witness.stable_ends(name))
    producer.close()


@each_client("kcat")
def test_commit_and_abort_from_the_shell(client, clients, witness, name):
    def send(text):
        producer = clients.kcat("produce", "-Pt", name, transaction=name)
        producer.write(text)
        return producer

    def read(isolation):
        lines = clients.kcat("read", "-CJet", name, isolation=isolation).finish()
        return [(record.offset, record.value) for record in map(kcat_record, lines)]

    witness.create(name)
    send("first\n").finish()
    # kcat reads its input in blocks, and empty lines fill one without making records.
    interrupted = send("aborted" + "\n" * 8192)
    wait_for("the record to abort", [3], lambda: witness.ends(name))
    interrupted.terminate()
    interrupted.exit_status()
    wait_for("the abort", [4], lambda: witness.stable_ends(name))
    send("last\n").finish()
    wait_for("the commit", [6], lambda: witness.stable_ends(name))

    assert read("read_committed") == [(0, "first"), (4, "last")]
    assert read("read_uncommitted") == [(0, "first"), (2, "aborted"), (4, "last")]


@each_client("java", "confluent")
def test_offsets_commit_with_their_transaction(client, clients, witness, name):
    records, copy = numbered(name, range(6)), f"{name}-copy"
    witness.create(name)
    witness.create(copy)
    witness.write(records)

    def relay(outcome, offset_meanwhile):
        producer = clients.producer(client, transaction=name, group=name, topic=name)
        producer.do("begin")
        producer.do("relay", to=copy, count=3)
        assert witness.committed(name).get((name, 0), -1) == offset_meanwhile
        producer.do(outcome)
        producer.close()

    relay("commit", -1)
    wait_for("the first offset", {(name, 0): 3}, lambda: witness.committed(name))
    relay("abort", 3)
    relay("commit", 3)
    wait_for("the last offset", {(name, 0): 6}, lambda: witness.committed(name))
    wait_for("the last marker", [12], lambda: witness.stable_ends(copy))
    copied = [(record.offset, record.value) for record in witness.read(copy)]
    assert copied == list(zip([0, 1, 2, 8, 9, 10], (r.value for r in records), strict=True))


@each_client("java", "confluent", "franz")
def test_new_producer_fences_the_old(client, clients, witness, name):
    witness.create(name)
    old = clients.producer(client, transaction=name)
    old.do("begin")
    old.send(numbered(name, [0, 1]))

    records = numbered(name, [3, 4])
    new = clients.producer(client, transaction=name)
    new.do("begin")
    new.send(records)
    assert re.search("fenced|InvalidProducerEpoch", old.refusal_of("commit"), re.IGNORECASE)
    new.do("commit")
    wait_for("the last marker", [6], lambda: witness.stable_ends(name))
    assert witness.read(name) == records
