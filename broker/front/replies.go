package front

import (
	"errors"
	"sync"
	"time"

	"weir/broker"
	"weir/internal/ring"
)

const (
	// maxPending is how many bytes of replies may wait before the reader does
	// too, and drainTimeout how long it waits for a client that reads none.
	maxPending   = 256 << 10
	drainTimeout = time.Minute
	// keptPending is the largest reply buffer that a quiet connection keeps.
	keptPending = 64
)

// Replies is the answers to a client's requests, which leave in order, each
// once its receipt is done. Its connection's lock guards it.
type Replies struct {
	// Pending is where replies are appended, ahead of Queue.
	Pending []byte
	// Holding counts the replies that must go before any more deliveries.
	Holding int

	queue     ring.Ring[Reply]
	queued    int // the bytes of Pending that queue covers
	drained   broker.Signal
	abandoned bool
}

// Reply describes the replies of one Tx.
type Reply struct {
	Receipt *broker.Receipt
	// Answers is how many messages they finish with.
	Answers int
	// First holds deliveries back until they have gone.
	First bool
	size  int
}

// Queue covers the bytes that have been appended to Pending, and reports
// whether the writer should be woken for them. A receipt that is not done wakes it itself.
func (r *Replies) Queue(next Reply) bool {
	if next.size = len(r.Pending) - r.queued; next.size == 0 {
		return false
	}
	r.queue.Push(next)
	if r.queued = len(r.Pending); next.First {
		r.Holding++
	}
	return next.Receipt.Done()
}

// Take appends the replies that can go now to out.
func (r *Replies) Take(out []byte) (_ []byte, answers int) {
	var size int
	for r.queue.Len() > 0 && r.queue.At(0).Receipt.Done() {
		done := r.queue.Pop()
		if size, answers = size+done.size, answers+done.Answers; done.First {
			r.Holding--
		}
	}
	if size > 0 {
		out = append(out, r.Pending[:size]...)
		r.Pending = r.Pending[:copy(r.Pending, r.Pending[size:])]
		if r.queued -= size; r.queued == 0 && size <= keptPending && cap(r.Pending) > keptPending {
			r.Pending = nil
		}
		if len(r.Pending) == 0 && size <= keptPending && answers == 0 { // a subscriber may never ask for more
			r.queue, r.Pending = ring.Ring[Reply]{}, nil
		}
		r.drained.Wake()
	}
	return out, answers
}

// Crowded reports whether the reader should call AwaitDrain.
func (r *Replies) Crowded() bool { return len(r.Pending) > maxPending && !r.abandoned }

// Abandon ends any AwaitDrain, as the connection has ended.
func (r *Replies) Abandon() {
	r.abandoned = true
	r.drained.Wake()
}

// AwaitDrain holds the reader of a client that is not reading its replies. Call
// it without the connection's lock.
func (r *Replies) AwaitDrain(lock *sync.Mutex) error {
	for timeout := time.After(drainTimeout); ; {
		lock.Lock()
		if r.drained == nil {
			r.drained = make(broker.Signal, 1)
		}
		crowded, drained := r.Crowded(), r.drained
		lock.Unlock()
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
