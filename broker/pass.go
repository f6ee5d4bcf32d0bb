package broker

import (
	"bytes"
	"cmp"
	"strconv"

	"weir/broker/selector"
)

// Item is a message that a queue holds.
type Item struct {
	Entry
	// ID tells it from the queue's others, for as long as it stays where it is.
	ID string
	// Due is when a scheduled message will be ready, or 0.
	Due int64
	// Held means that a consumer has it, and has not yet acknowledged it.
	Held bool
}

// Cursor is what is left of a pass through a queue. A pass covers what the queue
// held when it began, in order of delivery, and then the scheduled messages.
type Cursor struct {
	Spans []span `json:"s,omitempty"`
	// Key is where the scheduled messages go on, up to the serial number Last.
	Key  []byte `json:"k,omitempty"`
	Last uint64 `json:"l,omitempty"`
}

// Pick says which of a queue's messages an operation is for.
type Pick struct {
	Selector *selector.Selector
	// IDs, unless it is nil, holds those of the Items.
	IDs map[string]bool
	// From is nil to begin a pass. Limit, unless it is 0, is how many messages to look at.
	From  *Cursor
	Limit uint64
}

// Pass is what an operation did.
type Pass struct {
	// Seen counts the messages that it looked at, and Done those that it acted on.
	Seen, Done uint64
	// Next is nil if the pass is over.
	Next *Cursor
}

// verdict is what an operation makes of an Item.
type verdict uint8

const (
	stop   verdict = iota // before it
	ignore                // it does not count as done
	keep
	// carry removes it, as it has been put elsewhere, and purge removes it for good.
	carry
	purge
)

// pass is an operation under way.
type pass struct {
	Pass
	Pick
	q   *Queue
	act func(*Tx, Item) verdict
}

func (p *pass) visit(tx *Tx, item Item) verdict {
	if p.Limit > 0 && p.Seen >= p.Limit {
		return stop
	}
	v := ignore
	if (p.IDs == nil || p.IDs[item.id()]) && p.Selector.Match(tx.b.fieldsOf(item.Msg)) {
		v = p.act(tx, item)
	}
	if v == stop {
		return v
	}
	if p.Seen++; v != ignore {
		p.Done++
	}
	if v >= carry {
		tx.b.count(p.q, [...]Cause{carry: MovedByHand, purge: Purged}[v], 1)
	}
	return v
}

// id makes the ID only when it is wanted.
func (i *Item) id() string { return cmp.Or(i.ID, strconv.FormatUint(i.Seq, 10)) }

// each takes a pass, or a part of one, and waits until its changes are written.
// Only a pass that changes nothing sees the messages that consumers hold.
func (b *Broker) each(q *Queue, pick Pick, changes bool, act func(*Tx, Item) verdict) (Pass, error) {
	p, woken := &pass{Pick: pick, q: q, act: act}, make(Signal, 1)
	pub, at := &Publisher{Waker: woken}, pick.From
	if at == nil {
		tx := b.Begin(nil)
		if at = (&Cursor{Spans: q.spans(nil)}); q.extras != nil && q.scheduled.messages > 0 {
			at.Last = b.lastTimed
		}
		at.narrow(pick.IDs)
		tx.End()
	}
	var err error
	at.Spans, err = b.walkSpans(q, pub, at.Spans, !changes, func(tx *Tx, l *lane, e Entry) bool {
		v := p.visit(tx, Item{Entry: e, Held: !changes && !l.ready.Contains(e.Seq)})
		if v >= carry {
			tx.take(l, e)
			tx.settle(l, e.Seq, e.Msg.Size())
		}
		return v != stop
	})
	for more := true; more && err == nil && len(at.Spans) == 0 && at.Last != 0; {
		more, err = b.eachScheduled(p, at, pub, woken)
	}
	if len(at.Spans) > 0 || at.Last != 0 {
		p.Next = at
	}
	if changes {
		tx := b.Begin(nil)
		if !q.claimed && q.load().messages == 0 {
			tx.DeleteQueue(q)
		}
		tx.End()
		err = cmp.Or(err, b.flush(pub, woken))
	}
	return p.Pass, err
}

// narrow spares a pass for one message the search for it.
func (c *Cursor) narrow(ids map[string]bool) {
	for id := range ids {
		if seq, err := strconv.ParseUint(id, 10, 64); err == nil && len(ids) == 1 {
			*c = Cursor{Spans: []span{{seq, seq + 1}}}
		}
	}
}

// flush waits until the store has all that has happened so far.
func (b *Broker) flush(pub *Publisher, woken Signal) error {
	tx := b.Begin(pub)
	tx.TrySync()
	for receipt := tx.End(); !receipt.Done(); {
		select {
		case <-woken:
		case <-b.closing:
			return ErrClosed
		}
	}
	tx = b.Begin(nil)
	defer tx.End()
	return tx.Failure()
}

// Flush waits until the store has all that has happened so far, or is failing.
func (b *Broker) Flush() error {
	woken := make(Signal, 1)
	return b.flush(&Publisher{Waker: woken}, woken)
}

// eachScheduled takes one step through the scheduled messages, and reports whether to take another.
func (b *Broker) eachScheduled(p *pass, at *Cursor, pub *Publisher, woken Signal) (more bool, err error) {
	// The store must show what the scheduler has taken, and then what this has.
	b.unscheduling.Lock()
	defer b.unscheduling.Unlock()
	if err := b.flush(pub, woken); err != nil {
		return false, err
	}
	prefix := scheduledKey(p.q.ID())
	found, next, err := b.scanPage(prefix, max(prefix, string(at.Key)), promoteBytes)
	tx := b.Begin(pub)
	for more = next != ""; err == nil && len(found) > 0 && !p.q.deleted; found = found[1:] {
		_, due, serial := parseScheduledKey(found[0].Key)
		m, grant, unread := readScheduled(found[0].Value)
		if unread != nil || serial > at.Last {
			continue
		}
		if v := p.visit(tx, Item{Entry: Entry{Msg: m, Grant: grant}, ID: "s" + strconv.FormatUint(serial, 10), Due: due}); v == stop {
			next, more = found[0].Key, false
			break
		} else if v >= carry {
			tx.Delete(found[0].Key)
			if p.q.scheduled.remove(m.Size()); p.q.history != nil {
				delete(p.q.history.resting, m.Origin)
			}
		}
	}
	if tx.End(); err == nil {
		if at.Key = []byte(next); next == "" {
			at.Last = 0
		}
	}
	return more, cmp.Or(err, b.flush(pub, woken))
}

// scanPage returns about so many bytes of records, and the key of the next one, if there is one.
func (b *Broker) scanPage(prefix, from string, size int) (found []Record, next string, err error) {
	err = b.store.Scan(prefix, from, func(key string, value []byte) bool {
		if size < 0 {
			next = key
			return false
		}
		found, size = append(found, Record{key, bytes.Clone(value)}), size-len(value)-messageOverhead
		return true
	})
	return found, next, err
}
