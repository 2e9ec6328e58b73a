package main

import (
	"context"
	"log"
	"time"

	"github.com/IBM/sarama"
)

type saramaClient struct{}

func saramaConfig() *sarama.Config {
	sarama.Logger = log.Default()
	config := sarama.NewConfig()
	config.Metadata.RefreshFrequency = refresh
	return config
}

type saramaProducer struct{ sarama.SyncProducer }

func (saramaClient) producer(o options) (producer, error) {
	config := saramaConfig()
	config.Producer.Return.Successes = true
	config.Producer.Partitioner = sarama.NewManualPartitioner
	config.Producer.RequiredAcks = map[string]sarama.RequiredAcks{
		"0": sarama.NoResponse, "1": sarama.WaitForLocal, "all": sarama.WaitForAll,
	}[o.Acks]
	config.Producer.Idempotent = o.Acks == "all"
	config.Producer.Transaction.ID = o.Transaction
	// Sarama keeps order, and allows idempotence, only with one request in flight.
	config.Net.MaxOpenRequests = 1
	if err := config.Producer.Compression.UnmarshalText([]byte(o.Codec)); err != nil {
		return nil, err
	}
	connection, err := sarama.NewSyncProducer([]string{o.Bootstrap}, config)
	return saramaProducer{connection}, err
}

func (p saramaProducer) send(records []record) ([]int64, error) {
	var batch []*sarama.ProducerMessage
	for _, r := range records {
		message := &sarama.ProducerMessage{
			Topic: r.Topic, Partition: r.Partition, Key: sarama.StringEncoder(r.Key),
			Value: sarama.StringEncoder(r.Value), Timestamp: time.UnixMilli(r.Timestamp),
		}
		for name, value := range r.Headers {
			message.Headers = append(message.Headers, sarama.RecordHeader{Key: []byte(name), Value: []byte(value)})
		}
		batch = append(batch, message)
	}
	err := p.SendMessages(batch)
	var offsets []int64
	for _, message := range batch {
		offsets = append(offsets, message.Offset)
	}
	return offsets, err
}

func (p saramaProducer) begin() error { return p.BeginTxn() }

func (p saramaProducer) end(commit bool) error {
	if commit {
		return p.CommitTxn()
	}
	return p.AbortTxn()
}

func (p saramaProducer) close() error { return p.Close() }

type saramaMember struct{}

func (saramaMember) Setup(session sarama.ConsumerGroupSession) error {
	emitPartitions("assigned", session.Claims())
	return nil
}

func (saramaMember) Cleanup(session sarama.ConsumerGroupSession) error {
	emitPartitions("revoked", session.Claims())
	return nil
}

func (saramaMember) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for m := range claim.Messages() {
		headers := map[string]string{}
		for _, header := range m.Headers {
			headers[string(header.Key)] = string(header.Value)
		}
		emit("record", record{m.Topic, m.Partition, m.Offset, string(m.Key), string(m.Value), m.Timestamp.UnixMilli(), headers})
		session.MarkMessage(m, "")
	}
	return nil
}

func (saramaClient) consume(ctx context.Context, o options) error {
	config := saramaConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.Offsets.AutoCommit.Interval = heartbeat
	config.Consumer.Group.Heartbeat.Interval = heartbeat
	config.Consumer.Group.Session.Timeout = o.session()
	if o.Isolation == "read_committed" {
		config.Consumer.IsolationLevel = sarama.ReadCommitted
	}
	group, err := sarama.NewConsumerGroup([]string{o.Bootstrap}, o.Group, config)
	if err != nil {
		return err
	}
	for ctx.Err() == nil {
		if err := group.Consume(ctx, []string{o.Topic}, saramaMember{}); err != nil && ctx.Err() == nil {
			return err
		}
	}
	return group.Close()
}

func (saramaClient) lookup(o options) ([]int64, error) {
	connection, err := sarama.NewClient([]string{o.Bootstrap}, saramaConfig())
	if err != nil {
		return nil, err
	}
	var offsets []int64
	for _, timestamp := range o.Timestamps {
		offset, err := connection.GetOffset(o.Topic, 0, timestamp)
		if err != nil {
			return nil, err
		}
		offsets = append(offsets, offset)
	}
	return offsets, connection.Close()
}
