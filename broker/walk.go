package broker

import (
	"slices"

	"weir/broker/seqset"
)

// walkStep is how many entries in memory a walk visits under one lock.
const walkStep = 1024

// span is the entries of one lane from a sequence number up to another.
type span [2]uint64

// spans returns what the lanes that are wanted hold now, in order of delivery.
func (q *Queue) spans(wanted func(*lane) bool) (spans []span) {
	for _, l := range q.lanes {
		if l.depth() > 0 && (wanted == nil || wanted(l)) {
			spans = append(spans, span{l.next >> laneShift << laneShift, l.next})
		}
	}
	return spans
}

// walk visits the entries that are ready in a queue, lane by lane, until visit
// returns false. It reads the store itself, so call it outside a Tx.
func (b *Broker) walk(q *Queue, pub *Publisher, visit func(*Tx, *lane, Entry) bool) error {
	tx := b.Begin(nil)
	spans := q.spans(nil)
	tx.End()
	_, err := b.walkSpans(q, pub, spans, false, visit)
	return err
}

// walkLanes is walk for the lanes that are wanted, of a queue that is not yet in use.
func (b *Broker) walkLanes(q *Queue, wanted func(*lane) bool, visit func(*Tx, *lane, Entry) bool) error {
	_, err := b.walkSpans(q, nil, q.spans(wanted), false, visit)
	return err
}

// walkSpans is walk for some spans, with the entries that consumers hold if
// those are asked for. It returns what is left, from the entry that visit refused.
func (b *Broker) walkSpans(q *Queue, pub *Publisher, spans []span, withHeld bool, visit func(*Tx, *lane, Entry) bool) (left []span, err error) {
	tx := b.Begin(pub)
	defer func() { tx.End() }()
	for ; len(spans) > 0 && !q.deleted; spans = spans[1:] {
		at := &spans[0][0]
		i := slices.IndexFunc(q.lanes, func(l *lane) bool { return l.next>>laneShift == *at>>laneShift })
		if i < 0 {
			continue
		}
		l := q.lanes[i]
		for until := min(spans[0][1], l.next); ; {
			var held seqset.Set
			if withHeld {
				held = q.heldEntries()
			}
			seq, ok := l.ready.Next(*at)
			if first, holding := held.Next(*at); holding && (!ok || first < seq) {
				seq, ok = first, true
			}
			if !ok || seq >= until {
				break
			}
			var page Page
			if tx, page, err = tx.pageFrom(l, seq); err != nil {
				return spans, err
			}
			for _, e := range page.Entries {
				if *at = e.Seq; e.Seq < until && (l.ready.Contains(e.Seq) || withHeld && (held.Contains(e.Seq) || q.has(e.Seq))) && !visit(tx, l, e) {
					return spans, nil
				}
			}
			if tx.End(); pub != nil {
				b.Pace(pub)
			}
			if tx, *at = b.Begin(pub), max(page.End, seq+1); b.stopped {
				return spans, ErrClosed
			}
		}
	}
	return nil, nil
}

// pageFrom returns some entries from memory or else, as read does, from the store.
func (tx *Tx) pageFrom(l *lane, seq uint64) (_ *Tx, page Page, _ error) {
	for page.End = seq; len(page.Entries) < walkStep && l.inTail(page.End) != nil; page.End++ {
		s := l.inTail(page.End)
		page.Entries = append(page.Entries, Entry{s.msg, s.grant, page.End})
	}
	if page.Entries == nil {
		return tx.read(l, seq, maxPage)
	}
	return tx, page, nil
}

func (q *Queue) heldEntries() (held seqset.Set) {
	for _, c := range q.consumers {
		for i := range c.held.Len() {
			if h := c.held.At(i); h.live {
				held.Add(h.seq, h.seq+1)
			}
		}
	}
	return held
}
