package broker

import (
	"errors"
	"time"
)

const (
	// A queue whose consumer is this close to the end needs no disk to speak
	// of, so it takes messages even when the store is full.
	caughtUpMessages = 1024
	caughtUpBytes    = 256 << 10
	// resumeRoom is the space to spare before a stalled publisher may retry.
	resumeRoom          = 1 << 20
	fullWarningInterval = time.Minute
)

// The reasons for which a message is refused.
var (
	ErrStoreFull = errors.New("the store is full")
	ErrQueueFull = errors.New("a queue is at its limit")
)

// admit decides whether every target of the plan can take its message.
func (tx *Tx) admit() (err error) {
	var full *Queue
	var m *Message
	several := len(tx.plan) > 1
	for i := 0; i < len(tx.plan) && err == nil; i++ {
		r := &tx.plan[i]
		m = r.msg
		switch size := m.Size(); {
		case tx.pub.isStalled(r.sentTo):
			full, err = tx.pub.stalledBy, tx.pub.stalledFor
		case m.Retain && len(m.Payload) > 0 && !tx.storeHasRoom(size):
			full, err = nil, ErrStoreFull
		default:
			for j := 0; j < len(r.targets) && err == nil; j++ {
				if t := r.targets[j]; r.due != 0 || t.queue.opts.KeepQoS0 || min(m.QoS, t.grant.QoS) > 0 {
					if full, err = t.queue, tx.takes(t.queue, m, r.due != 0); several {
						t.queue.reserve(m, r.due != 0)
					}
				}
			}
		}
		if err != nil {
			tx.refuse(full, err)
			tx.pub.stall(r.sentTo, m.Size(), full, err)
		}
	}
	for i := 0; several && i < len(tx.plan); i++ {
		for _, t := range tx.plan[i].targets {
			t.queue.reserved = load{}
		}
	}
	return err
}

// takes is fits for a new message, which has the room of any last value that it replaces.
func (tx *Tx) takes(q *Queue, m *Message, scheduled bool) error {
	err := tx.fits(q, m.Size(), scheduled)
	if err == nil || scheduled {
		return err
	}
	if size, ok := q.replaces(m); ok {
		q.reserved.remove(size)
		err = tx.fits(q, m.Size(), false)
		q.reserved.add(size)
	}
	return err
}

// reserve counts a message against the queue while the rest of its Send is checked.
func (q *Queue) reserve(m *Message, scheduled bool) {
	if size, ok := q.replaces(m); ok && !scheduled {
		q.reserved.bytes += max(0, m.Size()-size)
	} else {
		q.reserved.add(m.Size())
	}
}

// fits reports why q cannot take a message of this size, or nil if it can.
func (tx *Tx) fits(q *Queue, size int64, scheduled bool) error {
	limited := !q.opts.DropOldest && (q.opts.MaxMessages > 0 || q.opts.MaxBytes > 0)
	roomy := !q.main.storing() && len(q.lanes) == 1 && !scheduled || tx.storeHasRoom(size)
	if roomy && !limited {
		return nil
	}
	after := q.load()
	after.messages, after.bytes = after.messages+q.reserved.messages+1, after.bytes+q.reserved.bytes+size
	switch {
	case limited && q.opts.exceeded(after.messages, after.bytes):
		return ErrQueueFull
	case roomy, len(q.consumers) > 0 && q.opts.Retention == 0 && !scheduled && after.messages < caughtUpMessages && after.bytes < caughtUpBytes:
		return nil
	}
	return ErrStoreFull
}

func (tx *Tx) storeHasRoom(size int64) bool {
	if !tx.roomKnown {
		tx.room, tx.roomKnown = tx.b.store.Room()-tx.b.unwritten-tx.b.recordBytes, true
	}
	return tx.b.failure == nil && max(size, tx.own().size) <= tx.room
}

// refuse counts a refusal against q, which is nil for a retained value.
func (tx *Tx) refuse(q *Queue, err error) {
	b := tx.b
	if errors.Is(err, ErrQueueFull) {
		b.count(q, RefusedQueueFull, 1)
		return
	}
	b.count(q, RefusedStoreFull, 1)
	if tx.elapsed-b.warned < fullWarningInterval || b.failure != nil {
		return
	}
	b.warned = tx.elapsed
	name, largest := b.largestQueue()
	tx.Then(WakeFunc(func() {
		b.log.Warn("the store is full: refusing messages that need the disk",
			"largest_queue", name, "messages", largest.messages, "bytes", largest.bytes)
	}))
}

// WakeFunc is a Waker that runs a function, such as once the broker's lock is released.
type WakeFunc func()

// Wake implements Waker.
func (f WakeFunc) Wake() { f() }

// CanResume reports whether there is now room for what a Publisher with
// InOrder set was refused. It stays stalled: it must start again, as a new
// Publisher, from the first refused message.
func (tx *Tx) CanResume(p *Publisher) bool {
	if q := p.stalledBy; errors.Is(p.stalledFor, ErrQueueFull) {
		return q.deleted || tx.fits(q, p.stalledSize, false) == nil
	}
	return tx.storeHasRoom(p.stalledSize + resumeRoom)
}
