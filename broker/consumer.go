package broker

import (
	"slices"
	"sort"

	"weir/internal/ring"
)

// Consumer takes messages from a queue, and holds them until it acknowledges
// them. The consumers of one queue compete.
type Consumer struct {
	q     *Queue
	waker Waker
	// idle means that it found nothing, and waits to be woken.
	idle     bool
	promised uint64
	detached bool

	held   ring.Ring[hold] // in order of delivery
	count  int             // of holds that are live
	bytes  int64
	jumble bool // held is not in order of sequence
}

type hold struct {
	seq  uint64
	time int64
	size uint32
	qos  byte
	live bool
}

// Delivery is an entry that a consumer has pulled.
type Delivery struct {
	Entry
	// Again means that it may have been delivered before.
	Again bool
}

// Credit limits one Pull.
type Credit struct {
	// Entries is how many more the consumer may hold. QoS 0 messages take none.
	Entries int
	// Bytes ends the pull once it is reached.
	Bytes int64
	// Span, unless it is 0, keeps back an entry that is this far past the oldest
	// one held, or past Since if that is not 0. It lets a protocol derive its
	// own short identifiers from sequence numbers.
	Span, Since uint64
}

func (credit *Credit) covers(c *Consumer, seq uint64) bool {
	if credit.Entries <= 0 || credit.Span == 0 {
		return credit.Entries > 0
	}
	return (c.count == 0 || seq < c.held.At(0).seq+credit.Span) && (credit.Since == 0 || seq < credit.Since+credit.Span)
}

// Consume attaches a consumer to q. Its waker is woken when a Pull is
// worthwhile; the caller then pulls until it gets nothing. If it got nothing
// for lack of credit, it is the caller who knows when to try again.
func (tx *Tx) Consume(q *Queue, waker Waker) *Consumer {
	c := &Consumer{q: q, waker: waker, idle: true}
	q.consumers = append(q.consumers, c)
	tx.touch(q)
	return c
}

// Detach ends a consumer. What it holds goes back to its place in the queue.
func (tx *Tx) Detach(c *Consumer) {
	if c.detached {
		return
	}
	q := c.q
	for c.count > 0 {
		tx.Release(c, c.held.At(0).seq)
	}
	c.detached = true
	q.promised -= c.promised
	q.consumers = slices.DeleteFunc(q.consumers, func(other *Consumer) bool { return other == c })
	if len(q.consumers) == 0 {
		for q.volatile.Len() > 0 {
			tx.popVolatile(q)
			tx.b.count(q, Offline, 1)
		}
		q.prompt = false
		tx.evictWritten(q)
		tx.dropPage(q)
	}
	tx.touch(q)
}

// Held returns how many entries the consumer holds, and their size.
func (tx *Tx) Held(c *Consumer) (entries int, bytes int64) { return c.count, c.bytes }

// Idle reports whether the consumer's last Pull found nothing for it, so that
// more credit would change nothing.
func (tx *Tx) Idle(c *Consumer) bool { return c.idle }

// Oldest returns the entry that the consumer has held for longest.
func (tx *Tx) Oldest(c *Consumer) (seq uint64, ok bool) {
	if c.count == 0 {
		return 0, false
	}
	return c.held.At(0).seq, true
}

// Holds returns the QoS of an entry, if the consumer holds it.
func (tx *Tx) Holds(c *Consumer, seq uint64) (qos byte, ok bool) {
	if h := c.find(seq); h != nil {
		return h.qos, true
	}
	return 0, false
}

func (q *Queue) available() uint64 { return q.ready.Len() + uint64(q.volatile.Len()) }

// volatileIsNext reports whether a QoS 0 message comes before any ready entry.
func (q *Queue) volatileIsNext() bool {
	return q.volatile.Len() > 0 && (q.ready.Len() == 0 || q.volatile.At(0).before <= q.ready.Min())
}

// deliverable returns the first ready entry, if it can go to a consumer now.
func (tx *Tx) deliverable(q *Queue) (Entry, bool) {
	if q.ready.Len() == 0 {
		return Entry{}, false
	}
	e, ok := tx.first(q)
	if ok && e.Msg.QoS == 2 && e.Msg.receipt != nil && e.Msg.receipt.pending() {
		if !q.gated {
			q.gated = true
			tx.b.gated = append(tx.b.gated, q)
		}
		return Entry{}, false
	}
	return e, ok
}

// Pull appends the consumer's next messages to out, in order, up to its capacity.
func (tx *Tx) Pull(c *Consumer, credit Credit, out []Delivery) []Delivery {
	if c.detached {
		return out
	}
	q, start := c.q, len(out)
	q.promised -= c.promised
	share := q.available() - min(q.available(), q.promised)
	c.promised, c.idle = 0, false
	starved := false
	for ; share > 0 && !starved && len(out) < cap(out) && credit.Bytes > 0; share-- {
		if q.volatileIsNext() {
			if e := tx.popVolatile(q); e.Msg.expired(tx.now) {
				tx.b.count(q, Expired, 1)
			} else {
				out = append(out, Delivery{Entry: e})
				credit.Bytes -= e.Msg.Size()
				tx.b.delivered(q)
			}
			continue
		}
		e, ok := tx.deliverable(q)
		if !ok {
			break
		}
		if e.Msg.expired(tx.now) {
			tx.dropReady(q, e, Expired)
		} else if starved = !credit.covers(c, e.Seq); !starved {
			out = append(out, tx.hand(c, e))
			credit.Entries--
			credit.Bytes -= e.Msg.Size()
		}
	}
	c.idle = len(out) == start && !starved
	if q.ready.Len() == 0 {
		tx.dropPage(q)
	}
	if q.available() > 0 || len(q.feeds) > 0 {
		tx.touch(q)
	}
	return out
}

// hand moves a ready entry to a consumer.
func (tx *Tx) hand(c *Consumer, e Entry) Delivery {
	q, size := c.q, e.Msg.Size()
	q.ready.Remove(e.Seq, e.Seq+1)
	q.held++
	q.heldBytes += size
	c.jumble = c.count > 0 && (c.jumble || e.Seq <= c.held.At(c.held.Len()-1).seq)
	c.held.Push(hold{e.Seq, e.Msg.Time, uint32(size), e.QoS(), true})
	c.count++
	c.bytes += size
	if e.Seq < q.written {
		tx.evict(q, e.Seq)
	}
	again := e.Seq < q.sent
	q.sent = max(q.sent, e.Seq+1)
	return Delivery{e, again}
}

// offer shares what the queue has among its idle consumers, in turn.
func (tx *Tx) offer(q *Queue) {
	if q.wantsFeed() {
		tx.requestLoad(q)
	}
	if len(q.consumers) == 0 || q.available() <= q.promised {
		return
	}
	if !q.volatileIsNext() {
		if _, ok := tx.deliverable(q); !ok {
			return
		}
	}
	var idle uint64
	for _, c := range q.consumers {
		if c.idle {
			idle++
		}
	}
	for free := q.available() - q.promised; free > 0 && idle > 0; {
		q.nextOffer = (q.nextOffer + 1) % len(q.consumers)
		if c := q.consumers[q.nextOffer]; c.idle {
			c.idle, c.promised = false, (free+idle-1)/idle
			q.promised += c.promised
			free -= c.promised
			idle--
			tx.wakers = append(tx.wakers, c.waker)
		}
	}
}

func (c *Consumer) find(seq uint64) *hold {
	n := c.held.Len()
	i := 0
	if n > 0 && c.held.At(0).seq != seq && !c.jumble {
		i = sort.Search(n, func(i int) bool { return c.held.At(i).seq >= seq })
		n = min(n, i+1)
	}
	for ; i < n; i++ {
		if h := c.held.At(i); h.seq == seq && h.live {
			return h
		}
	}
	return nil
}

// unhold takes an entry from its consumer, and returns its size.
func (c *Consumer) unhold(seq uint64) (size int64, ok bool) {
	h := c.find(seq)
	if h == nil {
		return 0, false
	}
	size, h.live = int64(h.size), false
	c.count--
	c.bytes -= size
	c.q.held--
	c.q.heldBytes -= size
	for c.held.Len() > 0 && !c.held.At(0).live {
		c.held.Pop()
	}
	if c.held.Len() > 2*c.count+64 { // one old hold is keeping the finished ones
		for range c.held.Len() {
			if h := c.held.Pop(); h.live {
				c.held.Push(h)
			}
		}
	}
	return size, true
}

// Ack removes an entry that the consumer holds, and reports whether it did.
// The removal rides on a later commit, unless Sync is called.
func (tx *Tx) Ack(c *Consumer, seq uint64) bool {
	size, ok := c.unhold(seq)
	if ok {
		tx.b.delivered(c.q)
		tx.settle(c.q, seq, size)
	}
	return ok
}

// Drop removes a pulled message that the consumer cannot take, and counts it.
func (tx *Tx) Drop(c *Consumer, seq uint64, cause Cause) {
	if seq == 0 { // Pull counted it as delivered
		c.q.counters.Delivered--
		tx.b.totals.Delivered--
		tx.b.count(c.q, cause, 1)
	} else if size, ok := c.unhold(seq); ok {
		tx.b.count(c.q, cause, 1)
		tx.settle(c.q, seq, size)
	}
}

// Release gives a held entry back, to be delivered again from its old place.
func (tx *Tx) Release(c *Consumer, seq uint64) {
	if _, ok := c.unhold(seq); ok {
		c.q.ready.Add(seq, seq+1)
		tx.touch(c.q)
	}
}
