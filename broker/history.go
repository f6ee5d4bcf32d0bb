package broker

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// historyPrefix starts the name of the queue that keeps another's messages for
// its retention time. Each entry has the sequence number of the one that it
// mirrors, and shares its payload on disk.
const historyPrefix = "history/"

// history is that queue, and what the other still holds under other numbers.
type history struct {
	*Queue
	// copies has the Origin of each entry that is being tried again, and resting
	// that of each message that waits out a redelivery delay.
	copies  map[uint64]uint64
	resting map[uint64]bool
}

func (tx *Tx) keepHistory(q *Queue) {
	h := tx.Declare(historyPrefix+q.name, QueueOptions{Durable: true, KeepQoS0: true, MaxAge: q.opts.Retention})
	if h.isHistory = true; q.extra().history == nil {
		q.history = &history{h, map[uint64]uint64{}, map[uint64]bool{}}
	}
	for _, l := range h.lanes { // it was given entries that the queue's consumer took before they were written
		if mirrored := tx.openLane(q, l.next); mirrored.tail.Len() == 0 {
			mirrored.next = max(mirrored.next, l.next)
		}
	}
}

// deleteOrphanedHistories deletes those that no queue has a retention time for any more.
func (tx *Tx) deleteOrphanedHistories() {
	for name, h := range tx.b.queues {
		if !h.claimed && strings.HasPrefix(name, historyPrefix) {
			tx.DeleteQueue(h)
		}
	}
}

// indexRetries learns which messages of a restored queue are being tried again, if it has a history.
func (b *Broker) indexRetries(q *Queue) error {
	if q.extras == nil || q.history == nil {
		return nil
	}
	err := b.Records(scheduledKey(q.ID()), func(_ string, value []byte) {
		if m, _, err := readScheduled(value); err == nil && m.Attempts > 0 {
			q.history.resting[m.Origin] = true
		}
	})
	ahead := func(l *lane) bool { return standing(l.rank()%standings) != inTurn }
	return cmp.Or(err, b.walkLanes(q, ahead, func(_ *Tx, _ *lane, e Entry) bool {
		if e.Msg.Attempts > 0 {
			q.history.copies[e.Seq] = e.Msg.Origin
		}
		return true
	}))
}

// record notes a new entry of a queue in its history.
func (tx *Tx) record(h *history, e Entry) {
	if e.Msg.Attempts > 0 {
		h.copies[e.Seq] = e.Msg.Origin
	} else if !e.Msg.replayed {
		tx.mirror(h.Queue, e)
	}
}

// retrying returns the Origin of each message that is being tried again.
func (h *history) retrying() map[uint64]bool {
	origins := maps.Clone(h.resting)
	for _, origin := range h.copies {
		origins[origin] = true
	}
	return origins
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
// last while and no longer holds. It returns how many, once they are written.
func (b *Broker) Replay(q *Queue, within time.Duration) (count uint64, err error) {
	tx := b.Begin(nil)
	since := tx.now - within.Milliseconds()
	if q.extras == nil || q.history == nil {
		tx.End()
		return 0, fmt.Errorf("the queue %q has no retention time", q.name)
	}
	h, retrying := q.history, q.history.retrying()
	tx.End()
	var refusal error
	err = b.walk(h.Queue, &Publisher{}, func(tx *Tx, _ *lane, e Entry) bool {
		if e.Msg.Time < since || q.has(e.Seq) || retrying[e.Seq] || h.resting[e.Seq] || q.deleted {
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
	return count, cmp.Or(err, refusal, b.Flush())
}

// has reports whether an entry is ready or held.
func (q *Queue) has(seq uint64) bool {
	l := q.laneOf(seq)
	_, failed := l.failures[seq]
	return failed || l.ready.Contains(seq) || slices.ContainsFunc(q.consumers, func(c *Consumer) bool { return c.find(seq) != nil })
}
