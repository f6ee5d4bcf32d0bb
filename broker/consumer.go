package broker

import (
	"slices"
	"sort"

	"weir/broker/selector"
	"weir/internal/ring"
)

// Consumer takes messages from a queue, and holds them until it acknowledges
// them. The consumers of one queue compete.
type Consumer struct {
	q     *Queue
	waker Waker
	terms Terms
	// permit, unless it is nil, leaves the messages that it refuses to other consumers.
	permit Permit
	picky  bool // it counts in Queue.picky
	// idle means that it found nothing, and waits to be woken.
	idle     bool
	promised uint64
	window   uint64 // the credit of its last pull
	detached bool
	views    []*view
	groups   int // the buckets that it owns

	held   ring.Ring[hold] // in order of delivery
	count  int             // of holds that are live
	bytes  int64
	jumble bool // held is not in order of sequence
}

// Terms says which of a queue's messages a consumer takes.
type Terms struct {
	// Selector leaves the messages that it does not match to other consumers.
	Selector *selector.Selector
	// Exclusive makes it the only one to get any, unless an earlier one is.
	Exclusive bool
	// Parts, unless it is 0, divides the topics into so many sets, of which it
	// takes the one numbered Part.
	Part, Parts int
	// From leaves the entries below this sequence number to other consumers.
	From uint64
	// Who is the client, whose rights apply, or nil for the gateway itself.
	Who *Principal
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
	// Denied marks an entry that its consumer may no longer read, and must not
	// send, but may have sent at QoS 2: it has an identifier to release.
	Denied bool
}

// Consume attaches a consumer to q. Its waker is woken when a Pull is
// worthwhile; the caller then pulls until it gets nothing. If it got nothing
// for lack of credit, it is the caller who knows when to try again.
func (tx *Tx) Consume(q *Queue, waker Waker, terms Terms) *Consumer {
	c := &Consumer{q: q, waker: waker, terms: terms, idle: true, window: 1}
	q.consumers = append(q.consumers, c)
	tx.authorize(c)
	tx.touch(q)
	return c
}

// Queue returns the queue that the consumer takes from.
func (c *Consumer) Queue() *Queue { return c.q }

// Skip raises the From of a consumer that has one.
func (tx *Tx) Skip(c *Consumer, from uint64) {
	c.terms.From = from
	tx.closeViews(c)
}

// Pause says that the consumer will not pull for now. Its next Pull ends that.
func (tx *Tx) Pause(c *Consumer) {
	c.q.promised -= c.promised
	c.promised, c.idle = 0, false
	tx.touch(c.q)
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
	tx.Pause(c)
	tx.closeViews(c)
	c.detached = true
	if q.consumers = slices.DeleteFunc(q.consumers, func(other *Consumer) bool { return other == c }); c.picky {
		q.picky--
	}
	if c.groups > 0 {
		tx.freeGroups(c)
	}
	if len(q.consumers) > 0 {
		return
	}
	for q.volatile.Len() > 0 {
		tx.popVolatile(q)
		tx.b.count(q, Offline, 1)
	}
	for _, l := range q.lanes {
		l.prompt = false
		tx.evictWritten(l)
		tx.dropPage(&l.head)
	}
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

// hand moves a ready entry to a consumer.
func (tx *Tx) hand(c *Consumer, l *lane, e Entry) Delivery {
	size := e.Msg.Size()
	again := l.returned.Len() > 0 && l.returned.Contains(e.Seq)
	if l.ready.Remove(e.Seq, e.Seq+1); c.q.opts.LastValueKey != "" {
		c.q.lend(e)
	}
	l.held++
	c.q.heldBytes += size
	c.jumble = c.count > 0 && (c.jumble || e.Seq <= c.held.At(c.held.Len()-1).seq)
	c.held.Push(hold{e.Seq, e.Msg.Time, uint32(size), e.QoS(), true})
	c.count++
	tx.b.holds++
	c.bytes += size
	if e.Seq < l.written {
		tx.evict(l, e.Seq)
	}
	l.sent = max(l.sent, e.Seq+1)
	return Delivery{e, again || e.Msg.Attempts > 0, again && c.q.personal && c.q.screensOut(e.Msg)}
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

// unhold takes an entry from its consumer, and returns its lane and size.
func (tx *Tx) unhold(c *Consumer, seq uint64) (l *lane, size int64, ok bool) {
	h := c.find(seq)
	if h == nil {
		return nil, 0, false
	}
	l, size, h.live = c.q.laneOf(seq), int64(h.size), false
	c.count--
	tx.b.holds--
	c.bytes -= size
	l.held--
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
	return l, size, true
}

// Ack removes an entry that the consumer holds, and reports whether it did.
// The removal rides on a later commit, unless Sync is called.
func (tx *Tx) Ack(c *Consumer, seq uint64) bool {
	l, size, ok := tx.unhold(c, seq)
	if ok {
		tx.b.delivered(c.q)
		tx.settle(l, seq, size)
	}
	return ok
}

// AckAll acknowledges everything that the consumer holds.
func (tx *Tx) AckAll(c *Consumer) {
	for c.count > 0 {
		tx.Ack(c, c.held.At(0).seq)
	}
}

// Drop removes a pulled message that the consumer cannot take, and counts it.
func (tx *Tx) Drop(c *Consumer, seq uint64, cause Cause) {
	if seq == 0 { // Pull counted it as delivered
		c.q.counters.Delivered--
		tx.b.totals.Delivered--
		tx.b.count(c.q, cause, 1)
	} else if l, size, ok := tx.unhold(c, seq); ok {
		tx.b.count(c.q, cause, 1)
		tx.settle(l, seq, size)
	}
}

// Release gives a held entry back, to be delivered again from its old place.
// That is not a failed attempt. A last value that has been replaced is dropped.
func (tx *Tx) Release(c *Consumer, seq uint64) {
	l, size, ok := tx.unhold(c, seq)
	if !ok {
		return
	}
	if c.q.takeBack(seq) {
		tx.dropReplaced(l, seq, size)
		return
	}
	l.ready.Add(seq, seq+1)
	l.returned.Add(seq, seq+1)
	l.front = front{}
	for _, other := range c.q.consumers {
		for _, v := range other.views {
			if v.lane == l && seq < v.cursor && seq >= other.terms.From {
				v.recheck.Add(seq, seq+1)
			}
		}
	}
	tx.touch(c.q)
}
