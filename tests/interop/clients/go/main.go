// Command go-client drives franz-go or sarama over the line protocol in the suite's README.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"
)

const (
	heartbeat = 200 * time.Millisecond
	refresh   = 500 * time.Millisecond
)

type security struct{ Mechanism, User, Password, CA string }

type options struct {
	Bootstrap, Acks, Codec, Transaction string
	Group, Topic, Pattern, Isolation    string
	SessionMs                           int `json:"session_ms"`
	Timestamps                          []int64
	Security                            *security
}

func (o options) session() time.Duration { return time.Duration(o.SessionMs) * time.Millisecond }

type record struct {
	Topic     string            `json:"topic"`
	Partition int32             `json:"partition"`
	Offset    int64             `json:"offset"`
	Key       string            `json:"key"`
	Value     string            `json:"value"`
	Timestamp int64             `json:"timestamp"`
	Headers   map[string]string `json:"headers"`
}

type producer interface {
	send([]record) ([]int64, error)
	begin() error
	end(commit bool) error
	close() error
}

type client interface {
	producer(options) (producer, error)
	consume(context.Context, options) error
	lookup(options) ([]int64, error)
}

var output sync.Mutex

func emit(event string, data any) {
	output.Lock()
	defer output.Unlock()
	if err := json.NewEncoder(os.Stdout).Encode(map[string]any{"event": event, "data": data}); err != nil {
		panic(err)
	}
}

func emitPartitions(event string, topics map[string][]int32) {
	pairs := [][]any{}
	for topic, partitions := range topics {
		for _, partition := range partitions {
			pairs = append(pairs, []any{topic, partition})
		}
	}
	emit(event, pairs)
}

func produce(c client, o options) error {
	p, err := c.producer(o)
	if err != nil {
		return err
	}
	for commands := json.NewDecoder(os.Stdin); commands.More(); {
		var command struct {
			Op      string
			Records []record
		}
		if err := commands.Decode(&command); err != nil {
			return err
		}
		var offsets []int64
		switch command.Op {
		case "send":
			offsets, err = p.send(command.Records)
		case "begin":
			err = p.begin()
		case "commit", "abort":
			err = p.end(command.Op == "commit")
		default:
			err = errors.ErrUnsupported
		}
		if err != nil {
			return fmt.Errorf("%s: %w", command.Op, err)
		}
		emit("done", offsets)
	}
	return p.close()
}

func run(c client, mode string, o options) error {
	switch mode {
	case "produce":
		return produce(c, o)
	case "consume":
		ctx, stop := context.WithCancel(context.Background())
		go func() {
			defer stop()
			_, _ = io.Copy(io.Discard, os.Stdin)
		}()
		return c.consume(ctx, o)
	default:
		offsets, err := c.lookup(o)
		if err == nil {
			emit("done", offsets)
		}
		return err
	}
}

func main() {
	clients := map[string]client{"franz": franzClient{}, "sarama": saramaClient{}}
	var o options
	err := json.Unmarshal([]byte(os.Args[3]), &o)
	if err == nil {
		err = run(clients[os.Args[1]], os.Args[2], o)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
