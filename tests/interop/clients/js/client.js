// Drives kafkajs over the line protocol in the suite's README.

import console from "node:console";
import { once } from "node:events";
import process from "node:process";
import { createInterface } from "node:readline";
import kafkajs from "kafkajs";

const options = JSON.parse(process.argv[3]);
const kafka = new kafkajs.Kafka({
  brokers: [options.bootstrap],
  logCreator: () => (entry) => console.error(entry.label, entry.namespace, JSON.stringify(entry.log)),
});

const emit = (event, data) => console.log(JSON.stringify({ event, data }));

async function send(sender, records) {
  const replies = await sender.send({
    topic: records[0].topic,
    acks: options.acks === "all" ? -1 : Number(options.acks),
    compression: { none: kafkajs.CompressionTypes.None, gzip: kafkajs.CompressionTypes.GZIP }[options.codec],
    messages: records,
  });
  const next = new Map(replies.map((reply) => [reply.partition, Number(reply.baseOffset)]));
  return records.map(({ partition }) => {
    const offset = next.get(partition);
    next.set(partition, offset + 1);
    return offset;
  });
}

async function produce() {
  const producer = kafka.producer({
    createPartitioner: kafkajs.Partitioners.DefaultPartitioner,
    idempotent: options.acks === "all",
    maxInFlightRequests: 1,
    transactionalId: options.transaction,
  });
  await producer.connect();
  let sender = producer;
  for await (const line of createInterface({ input: process.stdin })) {
    const { op, records } = JSON.parse(line);
    let offsets = null;
    if (op === "send") {
      offsets = await send(sender, records);
    } else if (op === "begin") {
      sender = await producer.transaction();
    } else {
      await sender[op]();
    }
    emit("done", offsets);
  }
  await producer.disconnect();
}

async function eachMessage({ topic, partition, message }) {
  emit("record", {
    topic,
    partition,
    offset: Number(message.offset),
    key: String(message.key),
    value: String(message.value),
    timestamp: Number(message.timestamp),
    headers: Object.fromEntries(Object.entries(message.headers).map(([name, value]) => [name, String(value)])),
  });
}

async function consume() {
  const consumer = kafka.consumer({
    groupId: options.group,
    heartbeatInterval: 200,
    maxWaitTimeInMs: 200,
    readUncommitted: options.isolation === "read_uncommitted",
    sessionTimeout: options.session_ms,
  });
  let held = [];
  consumer.on(consumer.events.GROUP_JOIN, ({ payload }) => {
    emit("revoked", held);
    held = Object.entries(payload.memberAssignment).flatMap(([topic, partitions]) =>
      partitions.map((partition) => [topic, partition]),
    );
    emit("assigned", held);
  });
  await consumer.connect();
  await consumer.subscribe({ topics: [options.topic], fromBeginning: true });
  await consumer.run({ eachMessage });
  await once(process.stdin.resume(), "end");
  await consumer.disconnect();
}

async function lookup() {
  const admin = kafka.admin();
  await admin.connect();
  const [{ high }] = await admin.fetchTopicOffsets(options.topic);
  const offsets = [];
  for (const timestamp of options.timestamps) {
    const [{ offset }] = await admin.fetchTopicOffsetsByTimestamp(options.topic, timestamp);
    // Where no record is late enough, kafkajs substitutes the end offset.
    offsets.push(offset === high ? -1 : Number(offset));
  }
  emit("done", offsets);
  await admin.disconnect();
}

await { produce, consume, lookup }[process.argv[2]]();
