package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

type franzClient struct{}

func franzConnect(o options, settings ...kgo.Opt) (*kgo.Client, error) {
	settings = append(settings,
		kgo.SeedBrokers(o.Bootstrap),
		kgo.MetadataMinAge(heartbeat),
		kgo.MetadataMaxAge(refresh),
		kgo.WithLogger(kgo.BasicLogger(os.Stderr, kgo.LogLevelInfo, nil)))
	if s := o.Security; s != nil {
		authority, err := os.ReadFile(s.CA)
		if err != nil {
			return nil, err
		}
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(authority)
		salted := scram.Auth{User: s.User, Pass: s.Password}
		mechanisms := map[string]sasl.Mechanism{
			"PLAIN":         plain.Auth{User: s.User, Pass: s.Password}.AsMechanism(),
			"SCRAM-SHA-256": salted.AsSha256Mechanism(),
			"SCRAM-SHA-512": salted.AsSha512Mechanism(),
		}
		settings = append(settings, kgo.DialTLSConfig(&tls.Config{RootCAs: roots}), kgo.SASL(mechanisms[s.Mechanism]))
	}
	connection, err := kgo.NewClient(settings...)
	if err != nil {
		return nil, err
	}
	return connection, connection.Ping(context.Background())
}

type franzProducer struct{ *kgo.Client }

func (franzClient) producer(o options) (producer, error) {
	codecs := map[string]kgo.CompressionCodec{
		"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
		"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
	}
	settings := []kgo.Opt{kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(codecs[o.Codec])}
	if acks, weak := map[string]kgo.Acks{"0": kgo.NoAck(), "1": kgo.LeaderAck()}[o.Acks]; weak {
		settings = append(settings, kgo.RequiredAcks(acks), kgo.DisableIdempotentWrite())
	}
	if o.Transaction != "" {
		settings = append(settings, kgo.TransactionalID(o.Transaction))
	}
	connection, err := franzConnect(o, settings...)
	return franzProducer{connection}, err
}

func (p franzProducer) send(records []record) ([]int64, error) {
	var batch []*kgo.Record
	for _, r := range records {
		message := &kgo.Record{
			Topic: r.Topic, Partition: r.Partition, Key: []byte(r.Key), Value: []byte(r.Value),
			Timestamp: time.UnixMilli(r.Timestamp),
		}
		for name, value := range r.Headers {
			message.Headers = append(message.Headers, kgo.RecordHeader{Key: name, Value: []byte(value)})
		}
		batch = append(batch, message)
	}
	err := p.ProduceSync(context.Background(), batch...).FirstErr()
	var offsets []int64
	for _, message := range batch {
		offsets = append(offsets, message.Offset)
	}
	return offsets, err
}

func (p franzProducer) begin() error { return p.BeginTransaction() }

func (p franzProducer) end(commit bool) error {
	return p.EndTransaction(context.Background(), kgo.TransactionEndTry(commit))
}

func (p franzProducer) close() error {
	p.Close()
	return nil
}

func (franzClient) consume(ctx context.Context, o options) error {
	report := func(event string) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(_ context.Context, _ *kgo.Client, topics map[string][]int32) { emitPartitions(event, topics) }
	}
	settings := []kgo.Opt{
		kgo.ConsumerGroup(o.Group), kgo.SessionTimeout(o.session()), kgo.HeartbeatInterval(heartbeat),
		kgo.AutoCommitInterval(heartbeat), kgo.FetchMaxWait(refresh),
		kgo.OnPartitionsAssigned(report("assigned")), kgo.OnPartitionsRevoked(report("revoked")),
	}
	if o.Pattern != "" {
		settings = append(settings, kgo.ConsumeRegex(), kgo.ConsumeTopics(o.Pattern))
	} else {
		settings = append(settings, kgo.ConsumeTopics(o.Topic))
	}
	if o.Isolation == "read_committed" {
		settings = append(settings, kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	}
	connection, err := franzConnect(o, settings...)
	if err != nil {
		return err
	}
	defer connection.Close()
	for {
		fetches := connection.PollFetches(ctx)
		if ctx.Err() != nil {
			return nil
		}
		if err := fetches.Err(); err != nil {
			return err
		}
		for _, r := range fetches.Records() {
			headers := map[string]string{}
			for _, header := range r.Headers {
				headers[header.Key] = string(header.Value)
			}
			emit("record", record{r.Topic, r.Partition, r.Offset, string(r.Key), string(r.Value), r.Timestamp.UnixMilli(), headers})
		}
	}
}

func (franzClient) lookup(o options) ([]int64, error) {
	connection, err := franzConnect(o)
	if err != nil {
		return nil, err
	}
	defer connection.Close()
	var offsets []int64
	for _, timestamp := range o.Timestamps {
		listed, err := kadm.NewClient(connection).ListOffsetsAfterMilli(context.Background(), timestamp, o.Topic)
		if err != nil {
			return nil, err
		}
		found := listed[o.Topic][0]
		if found.Err != nil {
			return nil, found.Err
		}
		// Where no record is late enough, kadm substitutes the end offset, which has no timestamp.
		if found.Timestamp < 0 {
			found.Offset = -1
		}
		offsets = append(offsets, found.Offset)
	}
	return offsets, nil
}
