"""A stateful Kafka Streams application counts exactly once across a crash of the broker."""

import random
from collections import Counter, defaultdict

import pytest

from rig import PEERS
from rig.broker import Setup
from rig.process import PATIENCE_S, wait_for

pytestmark = [pytest.mark.java, pytest.mark.timeout(150)]


@pytest.fixture
def broker(start_broker):
    broker = start_broker(Setup())
    yield broker
    broker.processes.kill()


def test_streams_counts_exactly_across_kill_9(broker, processes, witness, tmp_path):
    witness.create("words", 2)
    witness.create("counts", 2)
    producer, sent, words = witness.producer(), Counter(), random.Random(1)

    def send(count):
        for _ in range(count):
            word = f"word-{words.randrange(20)}"
            sent[word] += 1
            producer.produce("words", word, str(sent.total()))
        producer.poll(0)

    def is_in_mid_flight():
        send(50)
        stable, ends = witness.stable_ends("counts"), witness.ends("counts")
        # Some counts are committed, and a transaction that has written more is still open.
        return min(stable) > 100 and stable != ends and witness.stable_ends("counts") == stable

    streams = processes.start("streams", [PEERS, "tool", "WordCount", broker.address, tmp_path])
    wait_for("an open transaction after a committed one", True, is_in_mid_flight, 2 * PATIENCE_S)
    send(500)
    broker.process.kill()
    send(500)
    broker.start()
    send(500)
    witness.write([], producer)
    assert Counter(record.value for record in witness.read("words")) == sent

    def steps():
        counts = defaultdict(list)
        for record in witness.read("counts"):
            counts[record.key].append(int(record.value))
        return counts

    def totals():
        return {word: counts[-1] for word, counts in steps().items()}

    wait_for("the final counts", dict(sent), totals, 3 * PATIENCE_S)
    (repartition,) = (topic for topic in witness.topics() if topic.endswith("-repartition"))
    wait_for("Streams to purge what it read", True, lambda: min(witness.starts(repartition)) > 0)
    assert streams.finish()[-1] == "NOT_RUNNING"
    assert steps() == {word: list(range(1, total + 1)) for word, total in sent.items()}
