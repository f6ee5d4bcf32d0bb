package broker

import (
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"weir/broker/seqset"
)

const (
	// lazyDelay is the longest that a change which nobody waits for, such as a
	// consumer's acknowledgement, waits for a commit to ride on.
	lazyDelay  = time.Second
	retryDelay = 500 * time.Millisecond
	// After a commit that took over slowSync with under smallCommit to write, the next
	// waits a tenth as long for the publishers that have just been answered.
	// Otherwise they would split into two halves that each wait for two syncs.
	smallCommit = 512 << 10
	slowSync    = 3 * time.Millisecond
	longestRest = 20 * time.Millisecond

	never = time.Duration(math.MaxInt64)
)

// journal is what has changed since the last commit was gathered.
type journal struct {
	dirty       []*lane
	records     map[string][]byte
	recordBytes int64
	anchor      bool
	waiting     []*Receipt
	gated       []*Queue
	lazyDue     time.Duration

	writing   map[string][]byte // the records of the commit under way
	unwritten int64             // memory of the receipts that are not done
	armed     time.Duration     // when the committer will look by itself
	tried     time.Duration     // when it began its latest try at a commit; never while it waits
	resting   time.Duration     // until when it waits for company
	syncTime  time.Duration     // a moving average
	failure   error
	stopped   bool
	eased     sync.Cond // publishers in Pace wait here
}

func (j *journal) init(mu *sync.Mutex) {
	j.records = map[string][]byte{}
	j.lazyDue, j.eased.L = never, mu
}

func (b *Broker) unwrittenLimit() int64 { return b.budget / 4 }
func (b *Broker) backlogged() bool      { return b.unwritten > b.unwrittenLimit() }

func (tx *Tx) markDirty(l *lane) {
	if !l.dirty {
		l.dirty = true
		tx.b.dirty = append(tx.b.dirty, l)
	}
}

func (tx *Tx) commitWithin(delay time.Duration) {
	if b, due := tx.b, tx.elapsed+delay; due < b.lazyDue {
		b.lazyDue = due
		b.wakeCommitter(due)
	}
}

func (b *Broker) wakeCommitter(due time.Duration) {
	if due = max(due, b.resting); due < b.armed {
		b.armed = due
		b.commitKick.Wake()
	}
}

// nextDue returns when the next commit is needed.
func (b *Broker) nextDue() time.Duration {
	b.waiting = slices.DeleteFunc(b.waiting, (*Receipt).Done)
	due := b.lazyDue
	for _, r := range b.waiting {
		due = min(due, r.due)
	}
	return max(due, b.resting)
}

// Stalled returns for how long the committer has been in one try at a commit, or
// has been due to start one. A try that fails is progress. It takes the broker's
// lock, so it does not return while routing is stuck.
func (b *Broker) Stalled() time.Duration {
	tx := b.Begin(nil)
	defer tx.End()
	since := b.tried
	if since == never {
		since = b.nextDue()
	}
	return max(0, tx.elapsed-since)
}

// flight is a commit under way.
type flight struct {
	Commit
	lanes    []*lane
	receipts []*Receipt
}

// runCommitter writes one commit at a time. Whatever arrives during one forms the next.
func (b *Broker) runCommitter() {
	var f flight
	timer := time.NewTimer(never)
	defer timer.Stop()
	for closing := false; ; {
		tx := b.Begin(nil)
		due := b.nextDue()
		if wait := due - tx.elapsed; wait > 0 && !closing {
			b.armed, b.tried = due, never
			tx.End()
			timer.Reset(wait)
			select {
			case <-timer.C:
			case <-b.commitKick:
			case <-b.closing:
				closing = true
			}
			continue
		}
		b.armed, b.tried = 0, tx.elapsed
		tx.gather(&f, closing)
		tx.End()
		if b.closeErr = b.write(&f); b.closeErr != nil || closing {
			break
		}
		select {
		case <-b.closing:
			closing = true
		default:
		}
	}
	tx := b.Begin(nil)
	b.stopped = true
	b.eased.Broadcast()
	tx.End()
}

// gather moves the journal into f, which may be the last commit.
func (tx *Tx) gather(f *flight, last bool) {
	b := tx.b
	f.Time, f.Anchor, b.anchor = tx.now, b.anchor, false
	for _, l := range b.dirty {
		f.gather(l)
	}
	tx.saveDuplicateIDs()
	tx.keepClock(len(f.Queues)+len(b.records) > 0, last)
	b.dirty = reset(b.dirty)
	for key, value := range b.records {
		f.Records = append(f.Records, Record{key, value})
	}
	if len(b.records) > 0 {
		b.records, b.writing, b.recordBytes = map[string][]byte{}, b.records, 0
	}
	f.receipts, b.waiting, b.lazyDue = b.waiting, f.receipts, never
}

func (f *flight) gather(l *lane) {
	q := l.q
	change := Change{QueueInfo: QueueInfo{l.id, q.name, q.opts.Durable, l.bytes}, Deleted: q.deleted, Removed: l.removed.Ranges()}
	l.dirty, l.removed = false, seqset.Set{}
	if base := l.base(); l.storing() {
		for seq := max(l.staged, base); seq < l.next; seq++ {
			if s := l.tail.At(int(seq - base)); s.msg != nil {
				f.Add(&change, Entry{s.msg, s.grant, seq})
			}
		}
	}
	if len(change.Added) > 0 {
		l.staged = l.next
	}
	// Other lanes are known by their sequence numbers, so they wait for an entry.
	isNew := q.opts.Durable && !q.deleted && !l.savedDurable && (l == &q.main || l.inStore)
	if isNew || len(change.Added) > 0 || l.inStore && (q.deleted || len(change.Removed) > 0) {
		f.Anchor = f.Anchor || isNew
		l.inStore, l.savedDurable = true, q.opts.Durable
		f.Queues, f.lanes = append(f.Queues, change), append(f.lanes, l)
	}
}

// write commits f, trying again until it succeeds or the broker closes.
func (b *Broker) write(f *flight) error {
	var took time.Duration
	for len(f.Queues) > 0 || len(f.Records) > 0 {
		start := time.Now()
		err := b.store.Commit(&f.Commit)
		if took = time.Since(start); err == nil {
			break
		}
		b.fail(f, err)
		select {
		case <-time.After(retryDelay):
		case <-b.closing:
			return fmt.Errorf("writing the last messages: %w", err)
		}
	}
	tx := b.Begin(nil)
	recovered := b.failure != nil
	if took > 0 {
		b.syncTime += (took - b.syncTime) / 8
	}
	company, unwritten := len(f.Messages) > 1 || len(f.Messages) > 0 && len(b.waiting) > 0, b.unwritten
	if tx.land(f); company && took > slowSync && unwritten < smallCommit {
		b.resting = tx.elapsed + min(took/10, longestRest)
	}
	tx.End()
	if recovered {
		b.log.Info("the store is writing again")
	}
	return nil
}

func (b *Broker) fail(f *flight, err error) {
	tx := b.Begin(nil)
	first := b.failure == nil
	b.tried = tx.elapsed + retryDelay
	b.failure, b.waiting = err, slices.DeleteFunc(b.waiting, (*Receipt).Done)
	for _, r := range slices.Concat(f.receipts, b.waiting) {
		if r.trying = false; r.needless() {
			tx.finish(r)
		}
	}
	b.eased.Broadcast()
	tx.End()
	if first {
		b.log.Error("the store cannot write: refusing messages that need the disk", "error", err)
	}
}

// land acts on a commit that is on disk, and empties f.
func (tx *Tx) land(f *flight) {
	b := tx.b
	b.failure, b.writing = nil, nil
	for _, r := range f.receipts {
		tx.finish(r)
	}
	for _, l := range f.lanes {
		from := max(l.written, l.base())
		l.written = l.staged
		if s := l.inTail(from); s != nil && from < l.written && tx.elapsed-s.msg.receipt.began > 2*b.syncTime {
			l.prompt = false
		}
		if len(l.q.consumers) == 0 || l.tailBytes > b.queueBudget() {
			tx.evictWritten(l)
		}
		for seq := max(from, l.base()); seq < min(l.written, l.sent); seq++ {
			if !l.ready.Contains(seq) {
				tx.evict(l, seq)
			}
		}
	}
	for _, q := range b.gated {
		q.gated = false
		tx.touch(q)
	}
	b.gated = reset(b.gated)
	f.Messages, f.Queues, f.Records = reset(f.Messages), reset(f.Queues), reset(f.Records)
	f.lanes, f.receipts = reset(f.lanes), reset(f.receipts)
}

// reset empties a slice for reuse, and lets go of what it pointed to.
func reset[T any](s []T) []T {
	clear(s)
	return s[:0]
}
