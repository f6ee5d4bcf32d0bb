package broker_test

import (
	"errors"
	"fmt"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"weir/broker"
	. "weir/test/harness"
)

// slowStore stands for a disk whose sync takes 20 ms, and keeps nothing.
type slowStore struct {
	broker.Store
	failure  chan error
	commits  chan struct{}
	messages chan struct{}
}

const syncTime = 20 * time.Millisecond

func (s *slowStore) Restore() broker.Saved { return broker.Saved{} }
func (s *slowStore) Room() int64           { return 1 << 40 }

func (s *slowStore) Scan(string, string, func(string, []byte) bool) error { return nil }

func (s *slowStore) Commit(c *broker.Commit) error {
	time.Sleep(syncTime)
	select {
	case err := <-s.failure:
		return err
	default:
	}
	s.commits <- struct{}{}
	for range c.Messages {
		s.messages <- struct{}{}
	}
	return nil
}

// bench is a broker on a simulated clock, with one durable queue on "t".
type bench struct {
	*broker.Broker
	store *slowStore
	queue *broker.Queue
}

func simulate(t *testing.T, test func(*testing.T, *bench)) {
	synctest.Test(t, func(t *testing.T) {
		store := &slowStore{failure: make(chan error, 10), commits: make(chan struct{}, 1<<16), messages: make(chan struct{}, 1<<16)}
		b := &bench{Broker: Must(broker.New(store, broker.Options{Log: slog.New(slog.DiscardHandler)}))(t), store: store}
		defer func() { Check(t, b.Close()) }()
		b.do(func(tx *broker.Tx) {
			b.queue = tx.Declare("q", broker.QueueOptions{Durable: true})
			tx.Bind(b.queue, broker.Binding{Match: broker.Match{Filter: "t"}, Grant: broker.Grant{QoS: 2}})
		})
		time.Sleep(5 * time.Second)
		<-store.commits
		test(t, b)
	})
}

func (b *bench) do(act func(*broker.Tx)) {
	tx := b.Begin(nil)
	act(tx)
	tx.End()
}

func (b *bench) publish(p *broker.Publisher, m broker.Message) (*broker.Receipt, error) {
	tx := b.Begin(p)
	err := tx.Publish(&m)
	return tx.End(), err
}

func (b *bench) pull(c *broker.Consumer) (pulled []broker.Delivery) {
	b.do(func(tx *broker.Tx) {
		pulled = tx.Pull(c, broker.Credit{Entries: 100, Bytes: 1 << 20}, make([]broker.Delivery, 0, 100))
	})
	return pulled
}

func (b *bench) consume() (c *broker.Consumer) {
	b.do(func(tx *broker.Tx) { c = tx.Consume(b.queue, make(broker.Signal, 1), broker.Terms{}) })
	return c
}

// publishAndWait returns how long the acknowledgement took.
func (b *bench) publishAndWait(t *testing.T, p *broker.Publisher) time.Duration {
	start := time.Now()
	for r := Must(b.publish(p, broker.Message{Topic: "t", QoS: 1}))(t); !r.Done(); {
		<-p.Waker.(broker.Signal)
	}
	return time.Since(start)
}

func newPublisher() *broker.Publisher { return &broker.Publisher{Waker: make(broker.Signal, 1)} }

func TestReceiptWaitsForTheDiskOrForEveryDurableConsumer(t *testing.T) {
	simulate(t, func(t *testing.T, b *bench) {
		c := b.consume()
		r := Must(b.publish(nil, broker.Message{Topic: "t", QoS: 1}))(t)
		d := b.pull(c)[0]
		Equal(t, "done before anything", r.Done(), false)
		b.do(func(tx *broker.Tx) { tx.Ack(c, d.Seq) })
		Equal(t, "done by the consumer", r.Done(), true)

		time.Sleep(5 * time.Second)
		b.do(func(tx *broker.Tx) {
			tx.Bind(tx.Declare("offline", broker.QueueOptions{Durable: true}), broker.Binding{Match: broker.Match{Filter: "t"}, Grant: broker.Grant{QoS: 1}})
		})
		r = Must(b.publish(nil, broker.Message{Topic: "t", QoS: 1}))(t)
		d = b.pull(c)[0]
		b.do(func(tx *broker.Tx) { tx.Ack(c, d.Seq) })
		time.Sleep(syncTime - 1)
		Equal(t, "done while another queue is owed", r.Done(), false)
		time.Sleep(2 * time.Nanosecond)
		Equal(t, "done by the disk", r.Done(), true)
	})
}

func TestRetainedValueAndQoS2WaitForTheDisk(t *testing.T) {
	simulate(t, func(t *testing.T, b *bench) {
		c := b.consume()
		retained := Must(b.publish(nil, broker.Message{Topic: "other", QoS: 1, Retain: true, Payload: []byte("x")}))(t)
		Must(b.publish(nil, broker.Message{Topic: "t", QoS: 2}))(t)
		Equal(t, "before the sync", fmt.Sprint(retained.Done(), len(b.pull(c))), "false 0")
		time.Sleep(2*syncTime + 1)
		Equal(t, "after it", fmt.Sprint(retained.Done(), len(b.pull(c))), "true 1")
	})
}

func TestSlowSensorsShareCommitsAndALoopIsNeverHeld(t *testing.T) {
	simulate(t, func(t *testing.T, b *bench) {
		done := make(chan time.Duration)
		for i := range 100 {
			go func() {
				var longest time.Duration
				time.Sleep(time.Duration(i) * 10 * time.Millisecond)
				for p, tick, n := newPublisher(), time.Tick(time.Second), 0; n < 60; n++ {
					longest = max(longest, b.publishAndWait(t, p))
					<-tick
				}
				done <- longest
			}()
		}
		for range 100 {
			if longest := <-done; longest > 200*time.Millisecond+2*syncTime {
				t.Errorf("a sensor waited %v", longest)
			}
		}
		if commits := len(b.store.commits); commits > 500 {
			t.Errorf("6,000 readings in a minute took %d commits", commits)
		}

		// This one has bursts, with a pause before each.
		for p, n := newPublisher(), 0; n < 20; n++ {
			if n%2 == 0 {
				time.Sleep(10 * time.Second)
			}
			Equal(t, "a publish-and-wait loop's wait", b.publishAndWait(t, p), syncTime)
		}
	})
}

func TestWhatAConsumerTakesInTimeIsNotWrittenAndIdleWritesNothing(t *testing.T) {
	simulate(t, func(t *testing.T, b *bench) {
		c, p := b.consume(), newPublisher()
		for range 20 {
			Must(b.publish(p, broker.Message{Topic: "t", QoS: 1}))(t)
			d := b.pull(c)[0]
			time.Sleep(15 * time.Millisecond)
			b.do(func(tx *broker.Tx) { tx.Ack(c, d.Seq) })
			time.Sleep(700 * time.Millisecond)
		}
		time.Sleep(5 * time.Second)
		commits := len(b.store.commits)
		Equal(t, "no more was written than before the sensor was known to be slow", len(b.store.messages) <= 2, true)
		time.Sleep(time.Hour)
		Equal(t, "commits in an idle hour", len(b.store.commits), commits)
	})
}

func TestFailedCommitAcknowledgesNothingUntilItSucceeds(t *testing.T) {
	simulate(t, func(t *testing.T, b *bench) {
		for range 3 {
			b.store.failure <- errors.New("input/output error")
		}
		r := Must(b.publish(nil, broker.Message{Topic: "t", QoS: 1}))(t)
		time.Sleep(time.Second)
		_, err := b.publish(nil, broker.Message{Topic: "t", QoS: 1})
		Equal(t, "while it fails", fmt.Sprint(r.Done(), err, b.Status().StoreError), fmt.Sprint(false, broker.ErrStoreFull, "input/output error"))
		Equal(t, "traffic that needs no disk", Must(b.publish(nil, broker.Message{Topic: "other", QoS: 1}))(t).Done(), true)
		time.Sleep(time.Second)
		Equal(t, "afterwards", fmt.Sprint(r.Done(), len(b.store.messages), b.Status().StoreError == ""), "true 1 true")
	})
}

func TestAnycastGivesEachMessageToOneQueue(t *testing.T) {
	simulate(t, func(t *testing.T, b *bench) {
		b.do(func(tx *broker.Tx) {
			for _, name := range []string{"a", "b"} {
				tx.Bind(tx.Declare(name, broker.QueueOptions{}), broker.Binding{Match: broker.Match{Filter: "t"}, Anycast: true, Grant: broker.Grant{QoS: 1}})
			}
		})
		for range 10 {
			Must(b.publish(nil, broker.Message{Topic: "t", QoS: 1}))(t)
		}
		depths := map[string]uint64{}
		for _, q := range b.Status().Queues {
			depths[q.Name] = q.Depth
		}
		Equal(t, "depths", depths, map[string]uint64{"a": 5, "b": 5, "q": 10})
	})
}

func TestRoutingAndDeliveryAllocateByTheBatchNotTheMessage(t *testing.T) {
	b := Must(broker.New(&slowStore{}, broker.Options{Log: slog.New(slog.DiscardHandler)}))(t)
	defer func() { Check(t, b.Close()) }()
	var consumers []*broker.Consumer
	tx := b.Begin(nil)
	for i := range 10 {
		q := tx.Declare(fmt.Sprint(i), broker.QueueOptions{})
		tx.Bind(q, broker.Binding{Match: broker.Match{Filter: "t/#"}, Grant: broker.Grant{QoS: byte(i % 2)}})
		consumers = append(consumers, tx.Consume(q, make(broker.Signal, 1), broker.Terms{}))
	}
	tx.End()
	messages, out := make([]broker.Message, 500), make([]broker.Delivery, 0, 500)
	for i := range messages {
		messages[i] = broker.Message{Topic: fmt.Sprint("t/", i), QoS: 1}
	}
	allocs := testing.AllocsPerRun(50, func() {
		tx := b.Begin(nil)
		defer tx.End()
		for i := range messages {
			_ = tx.Publish(&messages[i])
		}
		for _, c := range consumers {
			pulled := tx.Pull(c, broker.Credit{Entries: 500, Bytes: 1 << 20}, out)
			for _, d := range pulled {
				tx.Ack(c, d.Seq)
			}
			if len(pulled) != 500 {
				t.Errorf("pulled %d", len(pulled))
			}
		}
	})
	if allocs > 10 {
		t.Fatalf("%v allocations for 5,000 deliveries", allocs)
	}
}

func TestMessageThatIsCarriedElsewhereIsNotSafeUntilTheCommit(t *testing.T) {
	for name, carry := range map[string]func(*broker.Tx, *broker.Consumer, broker.Delivery){
		"transaction": func(tx *broker.Tx, c *broker.Consumer, d broker.Delivery) { tx.Atomic(); tx.Ack(c, d.Seq) },
		"rejection":   func(tx *broker.Tx, c *broker.Consumer, d broker.Delivery) { tx.Reject(c, d.Seq, broker.Rejection{}) },
		"move":        func(tx *broker.Tx, c *broker.Consumer, d broker.Delivery) { tx.Move(c, d.Entry, c.Queue(), d.Grant) },
	} {
		simulate(t, func(t *testing.T, b *bench) {
			c := b.consume()
			r := Must(b.publish(nil, broker.Message{Topic: "t", QoS: 1}))(t)
			d := b.pull(c)[0]
			b.do(func(tx *broker.Tx) { carry(tx, c, d) })
			Equal(t, name+": done before the commit", r.Done(), false)
		})
	}
}
