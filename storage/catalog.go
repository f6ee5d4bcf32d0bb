package storage

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
	"time"

	"weir/broker"
	"weir/broker/seqset"
)

// catalog is the log's content as of its last commit: which entries are live,
// and in which segments.
type catalog struct {
	number       uint64 // of the last commit
	clock        int64  // the broker's, at that commit
	checkpointed uint64 // the last commit that the state database covers
	lastQueueID  uint64
	queues       map[uint64]*backlog
	dirty        map[uint64]bool // queues changed since the checkpoint
	segments     []*segment      // in the log's order
	segmentBytes int64
}

// backlog is a stored queue.
type backlog struct {
	broker.QueueInfo
	next  uint64
	live  seqset.Set
	spans []span // in order, and each with a live entry
}

// span is a queue's entries in one segment, live or not.
type span struct {
	*segment
	firstSeq, lastSeq uint64
	count             uint64
	bytes, share      int64
}

// from returns the index of the first span that reaches seq.
func (q *backlog) from(seq uint64) int {
	return sort.Search(len(q.spans), func(i int) bool { return q.spans[i].lastSeq >= seq })
}

// overlaid is a record that the state database may not have yet.
type overlaid struct {
	value  []byte // nil if it is deleted
	number uint64
}

func overlaySize(key string, value []byte) int64 {
	const overhead = 64
	return int64(len(key) + len(value) + overhead)
}

// apply brings the catalog and the overlay up to a commit, and reports whether
// that left a sealed segment with nothing live.
func (s *Store) apply(number uint64, h *head, records []broker.Record) (freed bool) {
	s.number, s.clock = number, h.clock
	for _, r := range records {
		if old, had := s.overlay.Set(r.Key, overlaid{r.Value, number}); had {
			s.overlayBytes -= overlaySize(r.Key, old.value)
		}
		s.overlayBytes += overlaySize(r.Key, r.Value)
	}
	now := time.Now()
	for i := range h.changes {
		ch := &h.changes[i]
		q := s.backlog(ch.ID, ch.Name)
		q.Durable, q.Bytes = ch.Durable, ch.Bytes
		for _, run := range ch.Added {
			q.live.Add(run.Seq, run.Seq+uint64(run.Count))
			q.next = max(q.next, run.Seq+uint64(run.Count))
		}
		removed := ch.Removed
		if ch.Deleted {
			removed = []seqset.Range{{From: 0, To: q.next}}
			delete(s.queues, ch.ID)
		}
		for _, r := range removed {
			q.live.Remove(r.From, r.To)
		}
		if len(removed) > 0 {
			freed = q.prune(removed[0].From, removed[len(removed)-1].To, now) || freed
		}
	}
	return freed
}

// backlog returns a queue, adding it if need be, and marks it as changed.
func (c *catalog) backlog(id uint64, name string) *backlog {
	q := c.queues[id]
	if q == nil {
		// The name is unknown only if damage took the commit that gave it.
		q = &backlog{QueueInfo: broker.QueueInfo{ID: id, Name: fmt.Sprintf("recovered/%d", id), Durable: true}}
		c.queues[id], c.lastQueueID = q, max(c.lastQueueID, id)
	}
	q.Name, c.dirty[id] = cmp.Or(name, q.Name), true
	return q
}

// prune drops the spans in [from, to) that have nothing live.
func (q *backlog) prune(from, to uint64, now time.Time) (freed bool) {
	for i := q.from(from); i < len(q.spans) && q.spans[i].firstSeq < to; {
		sp := q.spans[i]
		sp.touched, sp.dense = now, false
		if next, ok := q.live.Next(sp.firstSeq); ok && next <= sp.lastSeq {
			i++
			continue
		}
		q.spans = slices.Delete(q.spans, i, i+1)
		sp.spans--
		freed = freed || sp.spans == 0 && sp.sealed
	}
	return freed
}

// locate notes that a commit's entries are in the active segment.
func (c *catalog) locate(g *segment, h *head) {
	g.touched = time.Now()
	for i := range h.changes {
		ch := &h.changes[i]
		q := c.queues[ch.ID]
		if len(ch.Added) == 0 || q == nil {
			continue
		}
		if n := len(q.spans); n == 0 || q.spans[n-1].segment != g {
			q.spans = append(q.spans, span{segment: g, firstSeq: ch.Added[0].Seq})
			g.spans++
		}
		sp := &q.spans[len(q.spans)-1]
		for _, run := range ch.Added {
			sp.count += uint64(run.Count)
		}
		sp.lastSeq, sp.bytes, sp.share = q.next-1, sp.bytes+ch.addedBytes, sp.share+ch.share
	}
}

// attach gives the queues their live spans in a sealed segment.
func (c *catalog) attach(g *segment, held contents) {
	for id, x := range held {
		if q := c.queues[id]; q != nil && q.live.Count(x.first, x.last+1) > 0 {
			q.spans = slices.Insert(q.spans, q.from(x.last), span{g, x.first, x.last, x.count, x.bytes, x.share})
			g.spans++
		}
	}
}

func (c *catalog) resize(g *segment, size int64) {
	c.segmentBytes += size - g.size
	g.size = size
}

// settled reports whether a segment matters for its live entries alone.
func (c *catalog) settled(g *segment) bool {
	return g.sealed && (g.generation > 0 || g.last <= c.checkpointed)
}
