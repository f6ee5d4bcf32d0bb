package broker

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

// Cause is why a message was dropped or refused.
type Cause uint8

// The causes.
const (
	Expired          Cause = iota // its own expiry passed
	Overflow                      // the queue drops its oldest at its limit
	Slow                          // QoS 0, and the consumer was too far behind
	Offline                       // QoS 0, and the queue had no consumer
	TooLarge                      // over the packet size that the consumer takes
	Looped                        // it had been through the bridge's upstream already
	Damaged                       // it could not be read back
	Discarded                     // its queue was deleted, as when a session ends
	Replaced                      // a newer message had its last-value key
	Duplicate                     // its duplicate identifier had been seen
	Filtered                      // it was sent to one queue, whose selector it did not match
	Rejected                      // consumers rejected it, and there is no dead-letter address
	RefusedQueueFull              // not accepted: the queue was at its limit
	RefusedStoreFull              // not accepted: the store was full or failing
	MovedExpired                  // it expired, and went to the expiry address
	MovedRejected                 // it went to the dead-letter address
	causes
)

func (c Cause) String() string {
	return [causes]string{
		"expired", "overflow", "slow", "offline", "too_large", "looped", "damaged", "discarded",
		"replaced", "duplicate", "filtered", "rejected", "queue_full", "store_full", "expired", "dead_letter",
	}[c]
}

// Counters counts messages since the broker started. Those that a queue held
// then count as accepted.
type Counters struct {
	Accepted, Delivered uint64
	lost                *[causes]uint64
}

func (c *Counters) add(cause Cause, n uint64) {
	if c.lost == nil {
		c.lost = new([causes]uint64)
	}
	c.lost[cause] += n
}

// losses returns the counts that are not zero, by the name of their cause.
func (c *Counters) losses() Losses {
	l := Losses{map[string]uint64{}, map[string]uint64{}, map[string]uint64{}}
	for cause := Cause(0); cause < causes && c.lost != nil; cause++ {
		switch n := c.lost[cause]; {
		case n == 0:
		case cause >= MovedExpired:
			l.Moved[cause.String()] = n
		case cause >= RefusedQueueFull:
			l.Refused[cause.String()] = n
		default:
			l.Dropped[cause.String()] = n
		}
	}
	return l
}

// count notes n lost messages against q, if it is not nil, and in the totals.
func (b *Broker) count(q *Queue, cause Cause, n uint64) {
	if n == 0 {
		return
	}
	if q != nil {
		q.counters.add(cause, n)
	}
	if q == nil || !strings.HasPrefix(q.name, historyPrefix) { // those are copies
		b.totals.add(cause, n)
	}
}

func (b *Broker) delivered(q *Queue) {
	q.counters.Delivered++
	b.totals.Delivered++
}

// Losses counts, by cause, the messages that did not reach a consumer.
type Losses struct {
	Dropped map[string]uint64 `json:"dropped"`
	Refused map[string]uint64 `json:"refused"`
	Moved   map[string]uint64 `json:"moved"`
}

// Status is a snapshot of the broker. Counts are since it started.
type Status struct {
	Received  uint64 `json:"received"`
	Delivered uint64 `json:"delivered"`
	Losses
	MemoryBytes int64 `json:"memory_bytes"`
	// StoreError is set for as long as commits are failing.
	StoreError string        `json:"store_error,omitempty"`
	Queues     []QueueStatus `json:"queues"`
}

// QueueStatus is a snapshot of a queue.
type QueueStatus struct {
	Name    string `json:"name"`
	Durable bool   `json:"durable"`
	// Orphaned marks a stored backlog that no session or route owns any more.
	Orphaned      bool    `json:"orphaned,omitempty"`
	Depth         uint64  `json:"depth"`
	InFlight      uint64  `json:"in_flight"`
	Scheduled     uint64  `json:"scheduled"`
	Bytes         int64   `json:"bytes"`
	OldestSeconds float64 `json:"oldest_seconds"`
	Consumers     int     `json:"consumers"`
	Accepted      uint64  `json:"accepted"`
	Delivered     uint64  `json:"delivered"`
	Losses
}

// Traffic returns how many messages have been received and delivered.
func (b *Broker) Traffic() (received, delivered uint64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.received, b.totals.Delivered
}

// Status returns a snapshot, with the deepest queues first.
func (b *Broker) Status() Status {
	tx := b.Begin(nil)
	s := Status{
		Received: b.received, Delivered: b.totals.Delivered, Losses: b.totals.losses(),
		MemoryBytes: b.resident, Queues: make([]QueueStatus, 0, len(b.queues)),
	}
	if b.failure != nil {
		s.StoreError = b.failure.Error()
	}
	for _, q := range b.queues {
		s.Queues = append(s.Queues, tx.Status(q))
	}
	tx.End()
	slices.SortFunc(s.Queues, func(a, b QueueStatus) int {
		return cmp.Or(cmp.Compare(b.Depth, a.Depth), cmp.Compare(a.Name, b.Name))
	})
	return s
}

// Status returns a snapshot of a queue.
func (tx *Tx) Status(q *Queue) QueueStatus {
	tx.trim(q)
	oldest := tx.now
	var held uint64
	for _, l := range q.lanes {
		if held += l.held; l.ready.Len() > 0 && l.front.seq != 0 {
			oldest = min(oldest, l.front.time)
		}
	}
	total := q.load()
	if q.volatile.Len() > 0 {
		oldest = min(oldest, q.volatile.At(0).msg.Time)
	}
	for _, c := range q.consumers {
		if c.count > 0 {
			oldest = min(oldest, c.held.At(0).time)
		}
	}
	return QueueStatus{
		Name: q.name, Durable: q.opts.Durable, Orphaned: !q.claimed,
		Depth: total.messages + uint64(q.volatile.Len()), InFlight: held, Scheduled: total.messages - held - q.ready(), Bytes: total.bytes,
		OldestSeconds: (time.Duration(max(0, tx.now-oldest)) * time.Millisecond).Seconds(),
		Consumers:     len(q.consumers), Accepted: q.counters.Accepted, Delivered: q.counters.Delivered,
		Losses: q.counters.losses(),
	}
}
