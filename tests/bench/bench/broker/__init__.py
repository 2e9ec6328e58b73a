"""The broker suite: `acequia broker` beside one-node Kafka, under the same clients."""

RECORD_BYTES = 1000
