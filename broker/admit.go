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

// admit decides whether every target can take m.
func (tx *Tx) admit(m *Message, targets []target) error {
	p, size := tx.pub, m.Size()
	if p.isStalled(m.Topic) {
		tx.refuse(p.stalledBy, p.stalledFor)
		return p.stalledFor
	}
	var err error
	var full *Queue
	if m.Retain && len(m.Payload) > 0 && !tx.storeHasRoom(size) {
		err = ErrStoreFull
	}
	for i := 0; i < len(targets) && err == nil; i++ {
		if t := targets[i]; t.grant.QoS > 0 || t.queue.opts.KeepQoS0 {
			full, err = t.queue, tx.fits(t.queue, size)
		}
	}
	if err != nil {
		tx.refuse(full, err)
		p.stall(m, full, err)
	}
	return err
}

// fits reports why q cannot take a message of this size, or nil if it can.
func (tx *Tx) fits(q *Queue, size int64) error {
	if !q.opts.DropOldest && q.opts.exceeded(q.depth()+1, q.bytes+size) {
		return ErrQueueFull
	}
	if !q.storing() || tx.storeHasRoom(size) {
		return nil
	}
	if len(q.consumers) > 0 && q.depth() < caughtUpMessages && q.bytes+size < caughtUpBytes {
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
	largest := &Queue{name: "(retained values and sessions)"}
	for _, q := range b.queues {
		if q.bytes > largest.bytes {
			largest = q
		}
	}
	name, messages, bytes := largest.name, largest.depth(), largest.bytes
	tx.wakers = append(tx.wakers, wakeFunc(func() {
		b.log.Warn("the store is full: refusing messages that need the disk",
			"largest_queue", name, "messages", messages, "bytes", bytes)
	}))
}

// wakeFunc runs a function once the broker's lock is released.
type wakeFunc func()

func (f wakeFunc) Wake() { f() }

// CanResume reports whether there is now room for what a Publisher with
// InOrder set was refused. It stays stalled: it must start again, as a new
// Publisher, from the first refused message.
func (tx *Tx) CanResume(p *Publisher) bool {
	if q := p.stalledBy; errors.Is(p.stalledFor, ErrQueueFull) {
		return q.deleted || tx.fits(q, p.stalledSize) == nil
	}
	return tx.storeHasRoom(p.stalledSize + resumeRoom)
}
