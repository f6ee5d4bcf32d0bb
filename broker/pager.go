package broker

import "time"

const (
	maxPage = 512 << 10
	minPage = 8 << 10
	// sweepInterval is how often expired messages leave queues that nobody reads.
	sweepInterval = time.Second
)

func (tx *Tx) requestLoad(q *Queue) {
	if !q.loading {
		q.loading = true
		tx.b.loads.Push(q)
		tx.b.pageKick.Wake()
	}
}

// runPager does all of the reading from the store, for one queue at a time, so
// that no consumer waits on the disk and memory does not grow with their number.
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
	for _, q := range b.queues {
		if q.ready.Len() > 0 || len(q.feeds) > 0 {
			tx.touch(q)
		}
		if q.swept == q.counters.Accepted+q.counters.Delivered {
			q.tail.Shrink()
			q.volatile.Shrink()
			for _, c := range q.consumers {
				c.held.Shrink()
			}
		}
		q.swept = q.counters.Accepted + q.counters.Delivered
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
	q := b.loads.Pop()
	if b.loads.Len() > 0 {
		b.pageKick.Wake()
	}
	missing := q.ready.Len() > 0
	if missing {
		_, resident := tx.first(q)
		missing = !resident
	}
	var err error
	switch {
	case missing:
		tx, err = tx.loadPage(q)
	case q.wantsFeed():
		tx, err = tx.loadFeed(q.feeds[0])
	}
	q.loading = false
	if err == nil {
		tx.touch(q)
	}
	tx.End()
	if err != nil {
		b.log.Error("reading from the store failed, and will be tried again", "queue", q.name, "error", err)
	}
}

// loadPage reads the front of the queue back. It ends tx while it reads, and
// returns the Tx that takes over.
func (tx *Tx) loadPage(q *Queue) (*Tx, error) {
	b := tx.b
	tx.dropPage(q)
	from, written := q.ready.Min(), q.written
	limit := min(max((b.budget-b.resident)/8, minPage), maxPage)
	if len(q.consumers) == 0 && !q.overflowing() && !lapsed(q.front.expires, tx.now) {
		limit = 1 // only its age is wanted
	}
	tx.End()
	page, err := b.store.Read(q.id, from, limit)
	tx = b.Begin(nil)
	if err != nil || q.deleted {
		return tx, err
	}
	tx.writeOff(q, from, min(page.End, written), page.Entries)
	q.page, q.pageBytes = page.Entries, page.Size+int64(len(page.Entries))*messageOverhead
	b.resident += q.pageBytes
	tx.trim(q)
	if len(q.consumers) == 0 && !q.opts.DropOldest {
		tx.dropPage(q)
	}
	return tx, nil
}

// writeOff drops the ready entries in [from, end) that the store could not find.
func (tx *Tx) writeOff(q *Queue, from, end uint64, found []Entry) {
	for from < end {
		to := end
		if len(found) > 0 {
			to, found = min(end, found[0].Seq), found[1:]
		}
		for seq := from; seq < to; seq++ {
			var ok bool
			if seq, ok = q.ready.Next(seq); !ok || seq >= to {
				break
			}
			if q.inTail(seq) == nil {
				q.ready.Remove(seq, seq+1)
				tx.b.count(q, Damaged, 1)
				tx.settle(q, seq, 0)
			}
		}
		from = to + 1
	}
}
