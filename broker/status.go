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
	Denied                        // its client's right to read it was withdrawn
	Purged                        // an operator removed it
	RefusedQueueFull              // not accepted: the queue was at its limit
	RefusedStoreFull              // not accepted: the store was full or failing
	MovedExpired                  // it expired, and went to the expiry address
	MovedRejected                 // it went to the dead-letter address
	MovedByHand                   // an operator moved it to another queue
	// Causes is how many there are.
	Causes
)

func (c Cause) String() string {
	return [Causes]string{
		"expired", "overflow", "slow", "offline", "too_large", "looped", "damaged", "discarded",
		"replaced", "duplicate", "filtered", "rejected", "denied", "purged", "queue_full", "store_full", "expired", "dead_letter", "by_hand",
	}[c]
}

// Kind returns what became of a message: it was dropped, refused or moved.
func (c Cause) Kind() string {
	switch {
	case c >= MovedExpired:
		return "moved"
	case c >= RefusedQueueFull:
		return "refused"
	}
	return "dropped"
}

// Counters counts messages since the broker started. Those that a queue held
// then count as accepted.
type Counters struct {
	Accepted, Delivered uint64
	Bytes               int64 // of the entries that have been added
	lost                *[Causes]uint64
}

func (c *Counters) add(cause Cause, n uint64) {
	if c.lost == nil {
		c.lost = new([Causes]uint64)
	}
	c.lost[cause] += n
}

// losses returns the counts that are not zero, by the name of their cause.
func (c *Counters) losses() Losses {
	l := Losses{map[string]uint64{}, map[string]uint64{}, map[string]uint64{}}
	for cause := Cause(0); cause < Causes && c.lost != nil; cause++ {
		if n := c.lost[cause]; n > 0 {
			l.ofKind(cause)[cause.String()] = n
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

func (l Losses) ofKind(c Cause) map[string]uint64 {
	return map[string]map[string]uint64{"dropped": l.Dropped, "refused": l.Refused, "moved": l.Moved}[c.Kind()]
}

// Of returns the count for a cause.
func (l Losses) Of(c Cause) uint64 { return l.ofKind(c)[c.String()] }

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
	Paused        bool    `json:"paused,omitempty"`
	Depth         uint64  `json:"depth"`
	InFlight      uint64  `json:"in_flight"`
	Scheduled     uint64  `json:"scheduled"`
	Bytes         int64   `json:"bytes"`
	OldestSeconds float64 `json:"oldest_seconds"`
	Consumers     int     `json:"consumers"`
	Accepted      uint64  `json:"accepted"`
	AcceptedBytes int64   `json:"accepted_bytes"`
	Delivered     uint64  `json:"delivered"`
	// MaxMessages and MaxBytes are the limits at which it refuses messages.
	MaxMessages uint64 `json:"max_messages,omitempty"`
	MaxBytes    int64  `json:"max_bytes,omitempty"`
	Losses
}

// Totals is the sums of a Status.
type Totals struct {
	Received, Delivered, Dropped uint64
	ReceivedBytes                int64
	// Backlog leaves out the copies that are kept for replay.
	Backlog       uint64
	BacklogBytes  int64
	Subscriptions int
	// Largest is the queue that holds the most bytes.
	Largest string
}

// Totals returns the sums, which cost far less than a Status.
func (b *Broker) Totals() Totals {
	b.mu.Lock()
	defer b.mu.Unlock()
	t := Totals{Received: b.received, Delivered: b.totals.Delivered, ReceivedBytes: b.totals.Bytes}
	for _, n := range b.totals.losses().Dropped {
		t.Dropped += n
	}
	for _, q := range b.queues {
		if t.Subscriptions += q.bindings.len(); !q.isHistory {
			held := q.load()
			t.Backlog, t.BacklogBytes = t.Backlog+held.messages, t.BacklogBytes+held.bytes
		}
	}
	t.Largest, _ = b.largestQueue()
	return t
}

func (b *Broker) largestQueue() (name string, largest load) {
	name = "(retained values and sessions)"
	for _, q := range b.queues {
		if held := q.load(); held.bytes > largest.bytes {
			name, largest = q.name, held
		}
	}
	return name, largest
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
	s := QueueStatus{
		Name: q.name, Durable: q.opts.Durable, Orphaned: !q.claimed, Paused: q.paused,
		Depth: total.messages + uint64(q.volatile.Len()), InFlight: held, Scheduled: total.messages - held - q.ready(), Bytes: total.bytes,
		OldestSeconds: (time.Duration(max(0, tx.now-oldest)) * time.Millisecond).Seconds(),
		Consumers:     len(q.consumers), Accepted: q.counters.Accepted, Delivered: q.counters.Delivered,
		AcceptedBytes: q.counters.Bytes, Losses: q.counters.losses(),
	}
	if !q.opts.DropOldest {
		s.MaxMessages, s.MaxBytes = q.opts.MaxMessages, q.opts.MaxBytes
	}
	return s
}
