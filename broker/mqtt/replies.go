package mqtt

import (
	"errors"
	"time"

	"weir/broker"
	"weir/broker/mqtt/wire"
	"weir/internal/ring"
)

const (
	// maxPending is how many bytes of replies may wait before the reader does
	// too, and drainTimeout how long it waits for a client that reads none.
	maxPending   = 256 << 10
	drainTimeout = time.Minute
	// keptPending is the largest reply buffer that an idle connection keeps.
	keptPending = 64
)

// replies is the answers to a client's packets, which leave in order, each once
// its receipt is done.
type replies struct {
	pending []byte
	queue   ring.Ring[reply]
	queued  int   // the bytes of pending that queue covers
	next    reply // for the bytes after those
	// holding counts the replies that must go before any more deliveries.
	holding int
	// unanswered counts the client's messages against ReceiveMaximum.
	unanswered int
	pings      int
	greeted    bool // the CONNACK has gone
	drained    broker.Signal
}

type reply struct {
	receipt *broker.Receipt
	size    int
	answers int // the messages that it finishes with
	first   bool
}

// reply queues the bytes that have been appended to pending.
func (r *replies) reply(next reply) {
	if next.size = len(r.pending) - r.queued; next.size > 0 {
		r.queue.Push(next)
		if r.queued = len(r.pending); next.first {
			r.holding++
		}
	}
}

// take appends the replies that can go now to out.
func (r *replies) take(out []byte) []byte {
	var size int
	for r.queue.Len() > 0 && r.queue.At(0).receipt.Done() {
		done := r.queue.Pop()
		size += done.size
		if r.unanswered = max(0, r.unanswered-done.answers); done.first {
			r.holding--
		}
	}
	if size > 0 {
		out, r.greeted = append(out, r.pending[:size]...), true
		r.pending = r.pending[:copy(r.pending, r.pending[size:])]
		if r.queued -= size; r.queued == 0 && size <= keptPending && cap(r.pending) > keptPending {
			r.pending = nil
		}
		r.drained.Wake()
	}
	// A ping is answered ahead of its turn: it must not wait on the disk.
	for n := 0; r.pings > 0 && r.greeted && n < maxPending; n++ {
		out = append(out, wire.Pingresp<<4, 0)
		r.pings--
	}
	return out
}

// awaitDrain holds the reader of a client that is not reading its replies.
func (c *conn) awaitDrain() error {
	timeout := time.After(drainTimeout)
	for s := c.session; ; {
		s.mu.Lock()
		if c.drained == nil {
			c.drained = make(broker.Signal, 1)
		}
		crowded, drained := len(c.pending) > maxPending && !c.over, c.drained
		s.mu.Unlock()
		if !crowded {
			return nil
		}
		select {
		case <-drained:
		case <-timeout:
			return errors.New("the client does not read its acknowledgements")
		}
	}
}
