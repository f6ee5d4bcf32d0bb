package broker

import (
	"hash/crc32"
	"hash/maphash"
	"slices"

	"weir/broker/seqset"
)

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

func (q *Queue) available() uint64 { return q.ready() + uint64(q.volatile.Len()) }

// isPicky reports whether it matters which consumer gets which message.
func (q *Queue) isPicky() bool {
	return q.picky > 0 || q.opts.Exclusive || q.extras != nil && q.groups != nil
}

// Pull appends the consumer's next messages to out, in order, up to its capacity.
func (tx *Tx) Pull(c *Consumer, credit Credit, out []Delivery) []Delivery {
	if c.detached {
		return out
	}
	q, start := c.q, len(out)
	q.promised -= c.promised
	if tx.b.swamped() {
		credit.Entries = min(credit.Entries, few-c.count)
	}
	c.promised, c.window = 0, uint64(max(1, credit.Entries))
	share := q.available()
	switch picky := q.isPicky(); {
	case q.paused, picky && !q.isEligible(c):
		share = 0
	case !picky:
		share -= min(share, q.promised)
	}
	starved := false
	for ; share > 0 && !starved && len(out) < cap(out) && credit.Bytes > 0; share-- {
		l, e := tx.next(c)
		switch {
		case e.Msg == nil:
			share = 1
		case l == nil:
			out = append(out, Delivery{Entry: tx.popVolatile(q)})
			credit.Bytes -= e.Msg.Size()
			tx.b.delivered(q)
		case credit.covers(c, e.Seq):
			out = append(out, tx.hand(c, l, e))
			credit.Entries--
			credit.Bytes -= e.Msg.Size()
		default:
			starved = true
		}
	}
	c.idle = len(out) == start && !starved
	for _, l := range q.lanes {
		if l.ready.Len() == 0 {
			tx.dropPage(&l.head)
		}
	}
	if q.available() > 0 || len(q.feeds) > 0 {
		tx.touch(q)
	}
	return out
}

// next returns the message that the consumer would get now, if there is one.
// Its lane is nil for a QoS 0 message.
func (tx *Tx) next(c *Consumer) (*lane, Entry) {
	q := c.q
	for _, l := range q.lanes {
		for l == &q.main && q.volatile.Len() > 0 && (l.ready.Len() == 0 || q.volatile.At(0).before <= l.ready.Min()) {
			v, cause := q.volatile.At(0), Expired
			switch r := v.msg.receipt; {
			case v.msg.expired(tx.now):
			case q.personal && q.screensOut(v.msg):
				cause = Denied
			case c.picky && !tx.wants(c, v.msg):
				if slices.ContainsFunc(q.consumers, func(other *Consumer) bool { return q.isEligible(other) && tx.wants(other, v.msg) }) {
					return nil, Entry{}
				}
				cause = Filtered
			case r.atomic && r.pending():
				tx.gate(q)
				return nil, Entry{}
			default:
				return nil, Entry{Msg: v.msg, Grant: v.grant}
			}
			tx.popVolatile(q)
			tx.b.count(q, cause, 1)
		}
		if e, settled := tx.nextIn(c, l); e.Msg != nil || !settled {
			return l, e
		}
	}
	return nil, Entry{}
}

// nextIn returns the consumer's next entry in a lane. If there is none, settled
// says that none is waiting on the disk either.
func (tx *Tx) nextIn(c *Consumer, l *lane) (_ Entry, settled bool) {
	if len(l.failures) > 0 { // they come first
		return Entry{}, false
	}
	for q := c.q; l.ready.Len() > 0; {
		w, seq := &l.head, l.ready.Min()
		var v *view
		if c.terms.Selector != nil || c.permit != nil || c.terms.Parts > 0 || c.terms.From > 0 || q.extras != nil && q.groups != nil {
			var more bool
			v = c.view(l)
			if w, seq, more = v.candidate(); !more {
				tx.dropPage(w)
				break
			}
		}
		e, ok := tx.fetch(w, seq)
		switch {
		case !ok:
			return Entry{}, false
		case q.lapsed(e.Msg.Time, e.Msg.Expires, tx.now) && q.lapsed(e.Msg.Time, l.frontOf(e).expires, tx.now):
			tx.expire(l, e)
		case q.personal && q.screensOut(e.Msg) && !l.awaitsRelease(e):
			tx.dropReady(l, e, Denied)
		case e.Msg.grouped && q.opts.Priorities && (q.extras == nil || q.groups == nil):
			q.extra().groups = new([groupBuckets]*Consumer)
		case v != nil && !tx.suits(c, e.Msg):
			v.pass(seq)
		case e.Msg.receipt != nil && (e.Msg.QoS == 2 || e.Msg.receipt.atomic) && e.Msg.receipt.pending():
			tx.gate(q)
			return Entry{}, false
		default:
			return e, true
		}
	}
	return Entry{}, true
}

// gate has the queue offered again after the next commit.
func (tx *Tx) gate(q *Queue) {
	if !q.gated {
		q.gated, tx.b.gated = true, append(tx.b.gated, q)
	}
}

// offer shares what the queue has among its idle consumers, in turn.
func (tx *Tx) offer(q *Queue) {
	if q.wantsFeed() {
		tx.requestLoad(&q.main.head)
	}
	var idle uint64
	for _, c := range q.consumers {
		if c.idle {
			idle++
		}
	}
	switch {
	case idle == 0 || q.available() == 0 || q.paused:
		return
	case !q.isPicky():
		if _, e := tx.next(q.consumers[0]); e.Msg == nil && !q.isPicky() {
			return
		}
	}
	if q.isPicky() {
		tx.offerEach(q)
		return
	}
	for free := q.available() - min(q.available(), q.promised); free > 0 && idle > 0; {
		q.nextOffer = (q.nextOffer + 1) % len(q.consumers)
		if c := q.consumers[q.nextOffer]; c.idle {
			c.idle, c.promised = false, min(c.window, (free+idle-1)/idle)
			q.promised += c.promised
			free -= c.promised
			idle--
			tx.wakers = append(tx.wakers, c.waker)
		}
	}
}

// offerEach wakes, in turn, the idle consumers that have a message of their own to get.
func (tx *Tx) offerEach(q *Queue) {
	var offered *Message
	for first, i := q.nextOffer, 1; i <= len(q.consumers); i++ {
		turn := (first + i) % len(q.consumers)
		if c := q.consumers[turn]; c.idle && q.isEligible(c) {
			// It is woken again after the pull of one that was offered the same.
			if _, e := tx.next(c); e.Msg != nil && e.Msg != offered {
				c.idle, offered, q.nextOffer = false, e.Msg, turn
				tx.wakers = append(tx.wakers, c.waker)
			}
		}
	}
}

// isEligible reports whether exclusivity lets a consumer have messages.
func (q *Queue) isEligible(c *Consumer) bool {
	i := slices.IndexFunc(q.consumers, func(c *Consumer) bool { return c.terms.Exclusive || q.opts.Exclusive })
	return i < 0 || q.consumers[i] == c
}

// view is one consumer's way through a lane of which it takes only a part. It
// looks at each entry once, and again only if that is given back.
type view struct {
	window
	cursor  uint64
	recheck seqset.Set // entries below cursor
}

func (c *Consumer) view(l *lane) *view {
	for _, v := range c.views {
		if v.lane == l {
			return v
		}
	}
	c.views = append(c.views, &view{window: window{lane: l}, cursor: c.terms.From})
	return c.views[len(c.views)-1]
}

func (tx *Tx) closeViews(c *Consumer) {
	for _, v := range c.views {
		v.closed = true
		tx.dropPage(&v.window)
	}
	c.views = nil
}

// candidate returns the next ready entry to look at.
func (v *view) candidate() (w *window, seq uint64, ok bool) {
	for ; v.recheck.Len() > 0; v.pass(seq) {
		if seq = v.recheck.Min(); v.lane.ready.Contains(seq) {
			return &v.window, seq, true
		}
	}
	seq, ok = v.lane.ready.Next(v.cursor)
	return &v.window, seq, ok
}

func (v *view) pass(seq uint64) {
	v.recheck.Remove(seq, seq+1)
	v.cursor = max(v.cursor, seq+1)
}

// groupBuckets is how many sets of message groups a queue tells apart, so that
// its memory does not grow with their number.
const groupBuckets = 1024

// suits reports whether a consumer may have a message. A group that has no
// consumer goes to the one with the fewest, and stays with it.
func (tx *Tx) suits(c *Consumer, m *Message) bool {
	q := c.q
	if !tx.wants(c, m) || c.terms.Parts > 0 && int(crc32.ChecksumIEEE([]byte(m.Topic))>>1)%c.terms.Parts != c.terms.Part {
		return false
	}
	if !m.grouped || q.extras == nil || q.groups == nil {
		return true
	}
	owner := &q.groups[maphash.String(tx.b.groupSeed, m.group())%groupBuckets]
	if *owner == nil {
		*owner = c
		for _, other := range q.consumers {
			if other.groups < (*owner).groups && q.isEligible(other) && tx.wants(other, m) {
				*owner = other
			}
		}
		(*owner).groups++
		tx.touch(q)
	}
	// What the owner would never take is not left waiting for it.
	return *owner == c || !q.isEligible(*owner) || !tx.wants(*owner, m)
}

// wants reports whether a consumer's selector and rights take a message.
func (tx *Tx) wants(c *Consumer, m *Message) bool {
	return allows(c.permit, m) && c.terms.Selector.Match(tx.b.fieldsOf(m))
}

// freeGroups lets the other consumers take over the groups of one that has gone.
func (tx *Tx) freeGroups(gone *Consumer) {
	for i, owner := range gone.q.groups {
		if owner == gone {
			gone.q.groups[i] = nil
		}
	}
	for _, c := range gone.q.consumers {
		tx.closeViews(c)
	}
}
