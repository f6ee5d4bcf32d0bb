package broker

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// historyPrefix starts the name of the queue that keeps another's messages for
// its retention time. Each entry has the sequence number of the one that it
// mirrors, and shares its payload on disk.
const historyPrefix = "history/"

func (tx *Tx) keepHistory(q *Queue) {
	h := tx.Declare(historyPrefix+q.name, QueueOptions{Durable: true, KeepQoS0: true, MaxAge: q.opts.Retention})
	q.extra().history = h
	for _, l := range h.lanes { // it was given entries that the queue's consumer took before they were written
		if mirrored := tx.openLane(q, l.next); mirrored.tail.Len() == 0 {
			mirrored.next = max(mirrored.next, l.next)
		}
	}
}

func (tx *Tx) mirror(h *Queue, e Entry) {
	l := tx.openLane(h, e.Seq)
	for ; l.next < e.Seq && l.tail.Len() > 0; l.next++ {
		l.tail.Push(slot{})
		l.tailBytes += messageOverhead
	}
	l.next = e.Seq
	h.counters.Accepted++
	tx.push(l, e.Msg, e.Grant)
}

// Replay puts back in a named queue the messages that it received within the
// last while and no longer holds. It returns how many, and what to wait for.
func (b *Broker) Replay(name string, within time.Duration, pub *Publisher) (count uint64, done *Receipt, err error) {
	tx := b.Begin(nil)
	q, since := tx.Queue(namedPrefix+name), tx.now-within.Milliseconds()
	var history *Queue
	if q != nil && q.extras != nil {
		history = q.history
	}
	tx.End()
	if history == nil {
		return 0, nil, fmt.Errorf("there is no queue %q with a retention time", name)
	}
	var refusal error
	err = b.walk(history, pub, func(tx *Tx, _ *lane, e Entry) bool {
		if e.Msg.Time < since || q.has(e.Seq) || q.deleted {
			return true
		}
		if refusal = tx.fits(q, e.Msg.Size(), false); refusal != nil {
			return false
		}
		m := tx.copyOf(e.Msg)
		m.Time, m.Expires, m.replayed = tx.now, 0, true
		tx.enqueue(q, m, e.Grant)
		count++
		return true
	})
	tx = b.Begin(pub)
	tx.TrySync()
	return count, tx.End(), cmp.Or(err, refusal)
}

// has reports whether an entry is ready or held.
func (q *Queue) has(seq uint64) bool {
	l := q.laneOf(seq)
	_, failed := l.failures[seq]
	return failed || l.ready.Contains(seq) || slices.ContainsFunc(q.consumers, func(c *Consumer) bool { return c.find(seq) != nil })
}
