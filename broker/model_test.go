package broker_test

import (
	"cmp"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"weir/broker"
	"weir/broker/props"
	"weir/broker/selector"
	"weir/storage"
	"weir/test/rig"
)

const maxAttempts = 3

// model holds a broker on a real store against lists of what each queue owes.
type model struct {
	dir    string
	store  *storage.Store
	broker *broker.Broker
	queues []*modelQueue // the last is the dead-letter queue
	clock  int
}

type modelQueue struct {
	name string
	// selective makes the second consumer take odd numbers only.
	durable, selective bool
	consumers          [2]*broker.Consumer
	ready, held        []modelEntry
}

type modelEntry struct {
	number, priority, attempts int
	placed                     int // when it joined its lane
	consumer                   int
	seq                        uint64
}

func (m *model) add(q *modelQueue, e modelEntry) {
	m.clock++
	e.placed = m.clock
	q.put(e)
}

// put keeps ready in the order of delivery: by priority, retries first, and then by age.
func (q *modelQueue) put(entries ...modelEntry) {
	q.ready = append(q.ready, entries...)
	slices.SortFunc(q.ready, func(a, b modelEntry) int {
		return cmp.Or(b.priority-a.priority, min(b.attempts, 1)-min(a.attempts, 1), a.placed-b.placed)
	})
}

func (m *model) do(act func(*broker.Tx)) *broker.Receipt {
	tx := m.broker.Begin(nil)
	act(tx)
	return tx.End()
}

func must(t *rapid.T, err error) {
	if err != nil {
		t.Fatal(err)
	}
}

func (m *model) open(t *rapid.T) {
	log := slog.New(slog.DiscardHandler)
	// So little memory that most messages are read back from the disk.
	opts := broker.Options{Memory: 16 << 10, Log: log, Defaults: broker.QueueOptions{Retry: broker.RetryPolicy{MaxAttempts: maxAttempts, DeadLetterAddress: "dead"}}}
	var err error
	m.store, err = storage.Open(storage.Options{Dir: m.dir, MaxSize: 256 << 20, Log: log})
	must(t, err)
	m.broker, err = broker.New(m.store, opts)
	must(t, err)
	odd, _ := selector.Parse("number % 2 = 1")
	m.do(func(tx *broker.Tx) {
		for _, q := range m.queues {
			queue := tx.Private(q.name, true)
			if q.durable {
				tx.DeleteQueue(queue)
				queue, _ = tx.Open(q.name, broker.Anycast, "")
			} else {
				tx.Bind(queue, broker.Binding{Match: broker.Match{Filter: q.name}, Grant: broker.Grant{QoS: 2}})
			}
			if q.name != "dead" {
				tx.Bind(queue, broker.Binding{Match: broker.Match{Filter: "all"}, Grant: broker.Grant{QoS: 2}})
			}
			for i := range q.consumers {
				var terms broker.Terms
				if q.selective && i == 1 {
					terms.Selector = odd
				}
				q.consumers[i] = tx.Consume(queue, make(broker.Signal, 1), terms)
				tx.Pause(q.consumers[i])
			}
		}
	})
}

func (m *model) close(t *rapid.T) {
	must(t, m.broker.Close())
	must(t, m.store.Close())
}

func (m *model) pick(t *rapid.T) *modelQueue {
	return m.queues[rapid.IntRange(0, len(m.queues)-1).Draw(t, "queue")]
}

// publish returns the numbers of the messages that it sent.
func (m *model) publish(t *rapid.T, name string, priority int, expires int64) (numbers []int) {
	size, qos, count := rapid.SampledFrom([]int{0, 300, 70000}).Draw(t, "size"), rapid.ByteRange(0, 2).Draw(t, "qos"), rapid.IntRange(1, 20).Draw(t, "count")
	var envelopes []broker.Envelope
	for range count {
		m.clock++
		numbers = append(numbers, m.clock)
		headers := props.AppendUser(props.AppendUser(nil, "number", strconv.Itoa(m.clock)), "priority", strconv.Itoa(priority))
		envelopes = append(envelopes, broker.Envelope{Msg: &broker.Message{Topic: name, QoS: qos, Props: headers, Expires: expires, Payload: fmt.Appendf(nil, "%d %*s", m.clock, size, "")}})
	}
	var err error
	m.do(func(tx *broker.Tx) {
		tx.Pin(int64(size*count), count)
		err = tx.Send(envelopes...)
	})
	must(t, err)
	return numbers
}

func (m *model) Publish(t *rapid.T) {
	name, priority := rapid.SampledFrom([]string{"a", "b", "c", "all"}).Draw(t, "topic"), rapid.SampledFrom([]int{4, 0, 9}).Draw(t, "priority")
	for _, number := range m.publish(t, name, priority, 0) {
		for _, q := range m.queues[:3] {
			if name == q.name || name == "all" {
				m.add(q, modelEntry{number: number, priority: priority})
			}
		}
	}
}

func (m *model) Expire(t *rapid.T) {
	expires := m.broker.Now() + 2
	m.publish(t, "all", 4, expires)
	rig.Until(func() bool { return m.broker.Now() > expires })
}

func (m *model) pull(t *rapid.T, q *modelQueue, consumer, count int) {
	next := func() int {
		return slices.IndexFunc(q.ready, func(e modelEntry) bool { return !q.selective || consumer == 0 || e.number%2 == 1 })
	}
	for count > 0 && next() >= 0 {
		var pulled []broker.Delivery
		if !rig.Until(func() bool {
			m.do(func(tx *broker.Tx) {
				pulled = tx.Pull(q.consumers[consumer], broker.Credit{Entries: count, Bytes: 1 << 30}, make([]broker.Delivery, 0, count))
				tx.Pause(q.consumers[consumer])
			})
			return len(pulled) > 0
		}) {
			t.Fatalf("queue %s gives nothing, and owes %v", q.name, q.ready)
		}
		for _, d := range pulled {
			i := next()
			text, _, _ := strings.Cut(string(d.Msg.Payload), " ")
			if i < 0 || text != strconv.Itoa(q.ready[i].number) || int(d.Msg.Attempts) != q.ready[i].attempts {
				t.Fatalf("queue %s gave %s after %d attempts, and owes %v", q.name, text, d.Msg.Attempts, q.ready)
			}
			e := q.ready[i]
			e.consumer, e.seq = consumer, d.Seq
			q.held, q.ready, count = append(q.held, e), slices.Delete(q.ready, i, i+1), count-1
		}
	}
}

func (m *model) Pull(t *rapid.T) {
	m.pull(t, m.pick(t), rapid.IntRange(0, 1).Draw(t, "consumer"), rapid.IntRange(1, 30).Draw(t, "count"))
}

func (m *model) Settle(t *rapid.T) {
	q, dead := m.pick(t), m.queues[len(m.queues)-1]
	for n := rapid.IntRange(0, len(q.held)).Draw(t, "count"); n > 0; n-- {
		i := rapid.IntRange(0, len(q.held)-1).Draw(t, "which")
		e, c := q.held[i], q.consumers[q.held[i].consumer]
		q.held = slices.Delete(q.held, i, i+1)
		switch how := rapid.SampledFrom([]string{"reject", "ack", "release", "give up"}).Draw(t, "how"); how {
		case "ack":
			m.do(func(tx *broker.Tx) { tx.Ack(c, e.seq) })
		case "release":
			m.do(func(tx *broker.Tx) { tx.Release(c, e.seq) })
			q.put(e)
		default:
			m.do(func(tx *broker.Tx) { tx.Reject(c, e.seq, broker.Rejection{Final: how == "give up"}) })
			if e.attempts++; q != dead && (e.attempts == maxAttempts || how == "give up") {
				m.add(dead, modelEntry{number: e.number, priority: e.priority})
			} else {
				m.add(q, e)
			}
			rig.Until(func() bool { // it may have to be read back first
				statuses := m.broker.Status().Queues
				return statuses[slices.IndexFunc(statuses, func(s broker.QueueStatus) bool { return s.Name == c.Queue().Name() })].InFlight == uint64(len(q.held))
			})
		}
	}
}

func (m *model) Sync(*rapid.T) { rig.Until(m.do((*broker.Tx).Sync).Done) }

func (m *model) Restart(t *rapid.T) {
	m.close(t)
	for _, q := range m.queues {
		if q.put(q.held...); !q.durable {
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
		must(t, err)
		defer os.RemoveAll(dir)
		m := &model{dir: dir, queues: []*modelQueue{{name: "a", durable: true}, {name: "b", durable: true, selective: true}, {name: "c"}, {name: "dead", durable: true}}}
		m.open(t)
		defer func() { m.close(t) }()
		t.Repeat(rapid.StateMachineActions(m))
		for _, q := range m.queues {
			m.pull(t, q, 0, len(q.ready))
			for _, e := range q.held {
				m.do(func(tx *broker.Tx) { tx.Ack(q.consumers[e.consumer], e.seq) })
			}
		}
		var status broker.Status
		if !rig.Until(func() bool {
			status = m.broker.Status() // what is left has expired, and goes as it is looked at
			return status.Queues[0].Depth == 0
		}) || status.Dropped["damaged"] > 0 {
			t.Fatalf("after everything was acknowledged: %+v", status)
		}
		m.do(func(tx *broker.Tx) {
			for _, q := range m.queues {
				tx.Detach(q.consumers[0])
				tx.Detach(q.consumers[1])
			}
		})
		if held := m.broker.Status().MemoryBytes; held != 0 {
			t.Fatalf("empty queues hold %d bytes of memory", held)
		}
	})
}
