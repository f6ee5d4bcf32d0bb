package broker

import (
	"maps"
	"slices"
	"sort"
	"time"
)

const (
	maxPage = 512 << 10
	minPage = 8 << 10
	// sweepInterval is how often expired messages leave queues that nobody reads.
	sweepInterval = time.Second
)

// window is a stretch of a lane that has been read back from the store.
type window struct {
	lane    *lane
	entries []Entry
	bytes   int64
	want    uint64 // where the next read starts
	loading bool
	closed  bool
}

// fetch returns an entry that is not gone, or nothing if it has to be read back
// first. Its queue is touched when it has been.
func (tx *Tx) fetch(w *window, seq uint64) (Entry, bool) {
	if s := w.lane.inTail(seq); s != nil {
		return Entry{s.msg, s.grant, seq}, true
	}
	if len(w.entries) > 1 && w.entries[1].Seq == seq {
		w.entries = w.entries[1:]
	} else if len(w.entries) > 0 && w.entries[0].Seq < seq {
		w.entries = w.entries[sort.Search(len(w.entries), func(i int) bool { return w.entries[i].Seq >= seq }):]
	}
	if len(w.entries) > 0 && w.entries[0].Seq == seq {
		return w.entries[0], true
	}
	w.want = seq
	tx.requestLoad(w)
	return Entry{}, false
}

func (tx *Tx) requestLoad(w *window) {
	if !w.loading {
		w.loading = true
		tx.b.loads.Push(w)
		tx.b.pageKick.Wake()
	}
}

func (tx *Tx) dropPage(w *window) {
	tx.b.resident -= w.bytes
	w.entries, w.bytes = nil, 0
}

// runPager does the reading from the store for consumers, one window at a time,
// so that none of them waits on the disk and memory does not grow with their number.
func (b *Broker) runPager() {
	sweep := time.NewTicker(sweepInterval)
	defer sweep.Stop()
	for {
		select {
		case <-b.pageKick:
			b.loadNext()
		case <-sweep.C:
			b.sweep()
		case <-b.closing:
			return
		}
	}
}

// sweep trims every queue, which also retries reads that failed, and gives
// back the memory that bursts left behind.
func (b *Broker) sweep() {
	tx := b.Begin(nil)
	defer tx.End()
	tx.followWallClock()
	for _, q := range b.queues {
		for _, c := range q.consumers { // one that has not come for its share is stuck
			q.promised, c.promised = q.promised-c.promised, 0
		}
		if q.available() > 0 || len(q.feeds) > 0 {
			tx.touch(q)
		}
		traffic := q.counters.Accepted + q.counters.Delivered
		for _, l := range q.lanes {
			if len(l.failures) > 0 {
				tx.requestLoad(l.failed)
			}
			if q.swept == traffic {
				l.tail.Shrink()
			}
		}
		if q.swept == traffic {
			q.volatile.Shrink()
			for _, c := range q.consumers {
				c.held.Shrink()
			}
		}
		if q.extras != nil {
			tx.sweepNamed(q, q.swept != traffic)
			if lapsed(q.nextExpiry, tx.now) {
				b.expirers[q] = struct{}{}
				b.expiryKick.Wake()
			}
		}
		q.swept = traffic
	}
	if b.resident > b.budget {
		tx.relieve()
	}
}

func (b *Broker) loadNext() {
	tx := b.Begin(nil)
	if b.loads.Len() == 0 {
		tx.End()
		return
	}
	w := b.loads.Pop()
	if b.loads.Len() > 0 {
		b.pageKick.Wake()
	}
	l := w.lane
	var err error
	switch {
	case w == l.failed:
		tx, err = tx.loadFailures(l)
	case !w.closed && l.ready.Contains(w.want) && l.inTail(w.want) == nil && (len(w.entries) == 0 || w.entries[0].Seq != w.want):
		tx, err = tx.loadWindow(w)
	case l.q.wantsFeed():
		tx, err = tx.loadFeed(l.q.feeds[0])
	}
	if w.loading = false; err == nil {
		if tx.touch(l.q); len(l.failures) > 0 {
			tx.requestLoad(l.failed)
		}
	}
	tx.End()
	if err != nil {
		b.log.Error("reading from the store failed, and will be tried again", "queue", l.q.name, "error", err)
	}
}

// read reads a lane back from a sequence number, and writes off the ready
// entries that damage has taken. It ends tx while it reads, and returns the Tx
// that takes over. Every entry below the page's End that it lacks is gone.
func (tx *Tx) read(l *lane, from uint64, limit int64) (*Tx, Page, error) {
	b, pub, written := tx.b, tx.pub, l.written
	limit = min(limit, max((b.budget-b.resident)/8, minPage))
	tx.End()
	page, err := b.store.Read(l.id, from, limit)
	if tx = b.Begin(pub); err != nil || l.q.deleted {
		return tx, Page{End: l.next}, err
	}
	page.End = min(page.End, written)
	page.Entries = slices.DeleteFunc(page.Entries, func(e Entry) bool { return e.Seq >= written })
	for found := page.Entries; from < page.End; {
		to := page.End
		if len(found) > 0 {
			to, found = found[0].Seq, found[1:]
		}
		if from < to {
			tx.writeOff(l, from, to)
		}
		from = to + 1
	}
	return tx, page, nil
}

func (tx *Tx) writeOff(l *lane, from, to uint64) {
	for seq, ok := l.ready.Next(from); ok && seq < to; seq, ok = l.ready.Next(seq + 1) {
		if l.inTail(seq) == nil {
			l.ready.Remove(seq, seq+1)
			tx.b.count(l.q, Damaged, 1)
			tx.settle(l, seq, 0)
		}
	}
}

func (tx *Tx) loadWindow(w *window) (*Tx, error) {
	l, q, limit := w.lane, w.lane.q, int64(maxPage)
	if w == &l.head && len(q.consumers) == 0 && !q.overflowing() && !q.lapsed(l.front.time, l.front.expires, tx.now) {
		limit = 1 // only its age is wanted
	}
	tx.dropPage(w)
	tx, page, err := tx.read(l, w.want, limit)
	if err != nil || w.closed || q.deleted {
		return tx, err
	}
	w.entries, w.bytes = page.Entries, page.Size+int64(len(page.Entries))*messageOverhead
	tx.b.resident += w.bytes
	tx.trim(q)
	if len(q.consumers) == 0 && !q.opts.DropOldest {
		tx.dropPage(w)
	}
	return tx, nil
}

// loadFailures reads back entries that were rejected after they had left memory.
func (tx *Tx) loadFailures(l *lane) (*Tx, error) {
	wanted := slices.Sorted(maps.Keys(l.failures))
	if len(wanted) == 0 {
		return tx, nil
	}
	tx, page, err := tx.read(l, wanted[0], int64(len(wanted))*minPage)
	for _, seq := range wanted {
		f, ok := l.failures[seq]
		if err != nil || !ok || seq >= page.End {
			break
		}
		delete(l.failures, seq)
		l.held--
		if i := sort.Search(len(page.Entries), func(i int) bool { return page.Entries[i].Seq >= seq }); i < len(page.Entries) && page.Entries[i].Seq == seq {
			tx.retry(l, page.Entries[i], f)
		} else {
			tx.b.count(l.q, Damaged, 1)
			tx.settle(l, seq, 0)
		}
	}
	return tx, err
}
