package broker_test

import (
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"weir/broker"
	"weir/storage"
	"weir/test/rig"
)

// model holds a broker on a real store against lists of what each queue owes.
type model struct {
	dir    string
	store  *storage.Store
	broker *broker.Broker
	queues []*modelQueue
	next   int
}

type modelQueue struct {
	name      string
	durable   bool
	queue     *broker.Queue
	consumers [2]*broker.Consumer
	ready     []int // the numbers of the messages, in order
	held      []modelHold
}

type modelHold struct {
	number, consumer int
	seq              uint64
}

func (m *model) do(act func(*broker.Tx)) *broker.Receipt {
	tx := m.broker.Begin(nil)
	act(tx)
	return tx.End()
}

func (m *model) open(t *rapid.T) {
	log := slog.New(slog.DiscardHandler)
	var err error
	if m.store, err = storage.Open(storage.Options{Dir: m.dir, MaxSize: 16 << 20, Log: log}); err != nil {
		t.Fatal(err)
	}
	// So little memory that most messages are read back from the disk.
	if m.broker, err = broker.New(m.store, broker.Options{Memory: 16 << 10, Log: log}); err != nil {
		t.Fatal(err)
	}
	m.do(func(tx *broker.Tx) {
		for _, q := range m.queues {
			q.queue = tx.Declare(q.name, broker.QueueOptions{Durable: q.durable})
			for _, filter := range []string{q.name, "all"} {
				tx.Bind(q.queue, broker.Binding{Match: broker.Match{Filter: filter}, Grant: broker.Grant{QoS: 2}})
			}
			for i := range q.consumers {
				q.consumers[i] = tx.Consume(q.queue, make(broker.Signal, 1), broker.Terms{})
			}
		}
	})
}

func (m *model) close(t *rapid.T) {
	if err := m.broker.Close(); err != nil {
		t.Fatal(err)
	}
	if err := m.store.Close(); err != nil {
		t.Fatal(err)
	}
}

func (m *model) pick(t *rapid.T) *modelQueue {
	return m.queues[rapid.IntRange(0, len(m.queues)-1).Draw(t, "queue")]
}

func (m *model) Publish(t *rapid.T) {
	name := rapid.SampledFrom([]string{"a", "b", "c", "all"}).Draw(t, "topic")
	size, qos := rapid.SampledFrom([]int{0, 300, 70000}).Draw(t, "size"), rapid.ByteRange(1, 2).Draw(t, "qos")
	expired, count := rapid.IntRange(0, 5).Draw(t, "expired") == 5, rapid.IntRange(1, 20).Draw(t, "count")
	m.do(func(tx *broker.Tx) {
		tx.Pin(int64(size*count), count)
		for range count {
			m.next++
			msg := &broker.Message{Topic: name, QoS: qos, Payload: fmt.Appendf(nil, "%d %*s", m.next, size, "")}
			if expired {
				msg.Expires = 1
			}
			if tx.Publish(msg) != nil || expired {
				continue
			}
			for _, q := range m.queues {
				if name == q.name || name == "all" {
					q.ready = append(q.ready, m.next)
				}
			}
		}
	})
}

func (m *model) pull(t *rapid.T, q *modelQueue, consumer, count int) {
	for count = min(count, len(q.ready)); count > 0; {
		var pulled []broker.Delivery
		rig.Until(func() bool {
			m.do(func(tx *broker.Tx) {
				// The other consumer gives up its share, as one with no credit does.
				tx.Pull(q.consumers[1-consumer], broker.Credit{Bytes: 1}, make([]broker.Delivery, 0, 1))
				pulled = tx.Pull(q.consumers[consumer], broker.Credit{Entries: count, Bytes: 1 << 30}, make([]broker.Delivery, 0, count))
			})
			return len(pulled) > 0
		})
		if len(pulled) == 0 {
			t.Fatalf("queue %s gives nothing, and owes %v", q.name, q.ready)
		}
		for _, d := range pulled {
			text, _, _ := strings.Cut(string(d.Msg.Payload), " ")
			if number, _ := strconv.Atoi(text); number != q.ready[0] {
				t.Fatalf("queue %s gave %d, and owes %v", q.name, number, q.ready)
			}
			q.held, q.ready = append(q.held, modelHold{q.ready[0], consumer, d.Seq}), q.ready[1:]
			count--
		}
	}
}

func (m *model) Pull(t *rapid.T) {
	m.pull(t, m.pick(t), rapid.IntRange(0, 1).Draw(t, "consumer"), rapid.IntRange(1, 30).Draw(t, "count"))
}

func (m *model) Settle(t *rapid.T) {
	q := m.pick(t)
	for n := rapid.IntRange(0, len(q.held)).Draw(t, "count"); n > 0; n-- {
		i, release := rapid.IntRange(0, len(q.held)-1).Draw(t, "which"), rapid.IntRange(0, 3).Draw(t, "release") == 3
		h := q.held[i]
		q.held = slices.Delete(q.held, i, i+1)
		m.do(func(tx *broker.Tx) {
			if release {
				tx.Release(q.consumers[h.consumer], h.seq)
				q.ready = slices.Sorted(slices.Values(append(q.ready, h.number)))
			} else {
				tx.Ack(q.consumers[h.consumer], h.seq)
			}
		})
	}
}

func (m *model) Sync(*rapid.T) { rig.Until(m.do((*broker.Tx).Sync).Done) }

func (m *model) Restart(t *rapid.T) {
	m.close(t)
	for _, q := range m.queues {
		for _, h := range q.held {
			q.ready = append(q.ready, h.number)
		}
		if slices.Sort(q.ready); !q.durable {
			q.ready = nil
		}
		q.held = nil
	}
	m.open(t)
}

func (m *model) Check(*rapid.T) {}

func TestQueueAgreesWithItsModel(t *testing.T) {
	parent := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		dir, err := os.MkdirTemp(parent, "")
		if err != nil {
			t.Fatal(err)
		}
		defer os.RemoveAll(dir)
		m := &model{dir: dir, queues: []*modelQueue{{name: "a", durable: true}, {name: "b", durable: true}, {name: "c"}}}
		m.open(t)
		defer func() { m.close(t) }()
		t.Repeat(rapid.StateMachineActions(m))
		for _, q := range m.queues {
			m.pull(t, q, 0, len(q.ready))
			for _, h := range q.held {
				m.do(func(tx *broker.Tx) { tx.Ack(q.consumers[h.consumer], h.seq) })
			}
		}
		var status broker.Status
		if !rig.Until(func() bool {
			m.do(func(tx *broker.Tx) { // what is left has expired, and is found by looking
				for _, q := range m.queues {
					tx.Pull(q.consumers[0], broker.Credit{Bytes: 1}, make([]broker.Delivery, 0, 1))
				}
			})
			status = m.broker.Status()
			return status.Queues[0].Depth == 0 && status.MemoryBytes == 0
		}) || status.Dropped["damaged"] > 0 {
			t.Fatalf("after everything was acknowledged: %+v", status)
		}
	})
}
