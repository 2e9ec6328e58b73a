"""Records pass through the broker unchanged, however they are sent."""

import re

from rig.clients import LIBRARIES, each_client, kcat_record
from rig.process import wait_for
from rig.record import EPOCH_MS, by_partition, numbered

CODECS_AND_ACKS = [("gzip", "0"), ("snappy", "1"), ("lz4", "all"), ("zstd", "all")]
# Ten records 10 ms apart: before the first, on one, between two, on the last, after the last.
OFFSET_AT_TIME = {EPOCH_MS - 5: 0, EPOCH_MS + 30: 3, EPOCH_MS + 55: 6, EPOCH_MS + 90: 9}
OFFSET_AT_TIME[EPOCH_MS + 91] = -1


def stored_codecs(clients, topic, partition=0):
    """A client may quietly send plain batches to a broker that it takes for an old one."""
    reader = clients.kcat("read", "-Cet", topic, f"-p{partition}", "-dfetch")
    reader.finish()
    codecs = re.findall(r"Enqueue [1-9]\d* message.*, (\w+)\)", reader.errors())
    return set(codecs) - {"uncompressed"}


@each_client(*LIBRARIES)
def test_codecs_acks_and_headers(client, clients, witness, name):
    witness.create(name, len(CODECS_AND_ACKS))
    records = by_partition(numbered(name, range(20), len(CODECS_AND_ACKS), padding=300))
    for partition, (codec, acks) in enumerate(CODECS_AND_ACKS):
        # The other codecs are not part of kafkajs.
        codec = "gzip" if client == "kafkajs" else codec
        producer = clients.producer(client, acks=acks, codec=codec)
        producer.send([r for r in records if r.partition == partition], acknowledged=acks != "0")
        what = f"the records sent with {codec} and acks={acks}"
        wait_for(what, 20, lambda partition=partition: witness.ends(name)[partition])
        producer.close()
        assert stored_codecs(clients, name, partition) == {codec}

    assert witness.read(name) == records
    clients.member(client, name, topic=name).wait_for_records(records)


@each_client("kcat")
def test_codecs_acks_and_headers_from_the_shell(client, clients, witness, name):
    pairs = [(f"key-{index}", "value " * 50 + str(index)) for index in range(20)]
    for codec, acks in CODECS_AND_ACKS:
        topic = f"{name}-{codec}"
        witness.create(topic)
        arguments = ["-Pt", topic, "-K:", "-H", "place=cañón"]
        producer = clients.kcat("produce", *arguments, codec=codec, acks=acks)
        producer.write("".join(f"{key}:{value}\n" for key, value in pairs))
        producer.finish()
        wait_for(f"records with acks={acks}", [20], lambda topic=topic: witness.ends(topic))

        read = [kcat_record(line) for line in clients.kcat("read", "-CJet", topic).finish()]
        assert [(r.offset, (r.key, r.value)) for r in read] == list(enumerate(pairs))
        assert [r.headers for r in read] == [{"place": "cañón"}] * 20
        assert stored_codecs(clients, topic) == {codec}


@each_client(*LIBRARIES, "kcat")
def test_time_lookup(client, clients, witness, name):
    witness.create(name)
    # Two compressed batches, so that the answer lies inside one.
    producer = witness.producer(codec="lz4")
    for offsets in (range(5), range(5, 10)):
        witness.write(numbered(name, offsets, padding=100), producer)

    if client == "kcat":
        queries = (clients.kcat("admin", "-Qt", f"{name}:0:{time}") for time in OFFSET_AT_TIME)
        found = [int(query.finish()[0].split()[-1]) for query in queries]
    else:
        found = clients.lookup(client, name, list(OFFSET_AT_TIME))
    assert found == list(OFFSET_AT_TIME.values())


@each_client("java", "confluent", "kafka_python", "sarama")
def test_first_record_creates_its_topic(client, clients, witness, name):
    records = numbered(name, range(3))
    clients.producer(client).send(records)
    assert witness.topics()[name] == 1
    assert witness.read(name) == records
