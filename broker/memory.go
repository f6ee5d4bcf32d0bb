package broker

import "time"

// relieveInterval spaces the passes over all queues that a tight budget causes.
const relieveInterval = 20 * time.Millisecond

// queueBudget is the memory that one queue's entries may take before they go to disk.
func (b *Broker) queueBudget() int64 { return b.budget / 4 }

// Messages are charged to the budget by receipt, not one by one: those of a Tx
// share a buffer, and any one of them keeps all of it alive.

func (b *Broker) ref(m *Message) {
	if m.receipt.refs++; m.receipt.refs == 1 {
		b.resident += m.receipt.size
	}
}

func (b *Broker) unref(m *Message) {
	if m.receipt.refs--; m.receipt.refs == 0 {
		b.resident -= m.receipt.size
	}
}

// inTail returns an entry's slot if its message is there, or nil.
func (l *lane) inTail(seq uint64) *slot {
	if base := l.base(); seq >= base && seq < l.next {
		if s := l.tail.At(int(seq - base)); s.msg != nil {
			return s
		}
	}
	return nil
}

// evict lets go of an entry's message, which must be on disk or settled.
func (tx *Tx) evict(l *lane, seq uint64) {
	s := l.inTail(seq)
	if s == nil {
		return
	}
	tx.b.unref(s.msg)
	l.tailBytes -= s.msg.Size() // the overhead stays, for as long as the slot does
	*s = slot{}
	for l.tail.Len() > 0 && l.tail.At(0).msg == nil {
		l.tail.Pop()
		l.tailBytes -= messageOverhead
	}
}

// evictWritten lets go of every message of the lane that is on disk.
func (tx *Tx) evictWritten(l *lane) {
	for l.tail.Len() > 0 && l.base() < l.written {
		if s := l.tail.At(0); l.ready.Len() > 0 && l.ready.Min() == l.base() {
			l.front = l.frontOf(Entry{s.msg, s.grant, l.base()})
		}
		tx.evict(l, l.base())
	}
}

// relieve brings memory back under the budget: what is on disk is let go, and
// what has lingered in memory only is sent there or, at QoS 0, dropped.
func (tx *Tx) relieve() {
	b := tx.b
	if tx.elapsed-b.relieved < relieveInterval {
		return
	}
	b.relieved = tx.elapsed
	for _, q := range b.queues {
		for q.volatile.Len() > 0 && b.resident > b.budget && tx.elapsed-q.volatile.At(0).msg.receipt.began > staleAge {
			tx.popVolatile(q)
			b.count(q, Slow, 1)
		}
		for _, l := range q.lanes {
			tx.evictWritten(l)
			if !l.storing() && l.tail.Len() > 0 && tx.elapsed-l.tail.At(0).msg.receipt.began > relieveInterval {
				tx.startStoring(l)
			}
		}
	}
}

// volatile is a QoS 0 message, to deliver after the main lane's entries below before.
type volatile struct {
	slot
	before uint64
}

// staleAge is how long a QoS 0 message must have waited, when memory is over
// budget, to be dropped.
const staleAge = time.Second

func (tx *Tx) enqueueVolatile(q *Queue, m *Message, grant *Grant) {
	b := tx.b
	if len(q.consumers) == 0 {
		b.count(q, Offline, 1)
		return
	}
	if q.volatileBytes > b.budget/2 || q.volatileBytes > b.budget/16 && b.resident > 2*b.budget ||
		q.volatile.Len() > few && b.swamped() && q.volatile.At(0).msg.receipt != m.receipt {
		b.count(q, Slow, 1)
		return
	}
	tx.pushVolatile(q, m, grant)
	if q.volatileBytes > b.budget/8 && !q.slow && tx.pub != nil {
		q.crowded, tx.pub.behind = true, q
	}
}

func (tx *Tx) pushVolatile(q *Queue, m *Message, grant *Grant) {
	tx.b.ref(m)
	q.volatile.Push(volatile{slot{m, grant}, q.main.next})
	q.volatileBytes += m.Size() + messageOverhead
	q.counters.Accepted++
	tx.b.holds++
	tx.touch(q)
}

func (tx *Tx) popVolatile(q *Queue) Entry {
	v := q.volatile.Pop()
	tx.b.unref(v.msg)
	tx.b.holds--
	q.volatileBytes -= v.msg.Size() + messageOverhead
	if q.crowded && q.volatileBytes < tx.b.budget/10 {
		q.crowded = false
		tx.b.eased.Broadcast()
	}
	if q.volatile.Len() == 0 {
		q.slow = false
	}
	return Entry{Msg: v.msg, Grant: v.grant}
}
