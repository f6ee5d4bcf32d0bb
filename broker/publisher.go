package broker

import (
	"strings"
	"sync/atomic"
	"time"
)

const (
	// A publisher that pauses for slowGap between messages, slowStreak times
	// running, is not waiting on its acknowledgements. Its commit may wait for
	// company, for a fifth of the pause and at most maxPatience.
	slowGap     = 500 * time.Millisecond
	slowStreak  = 2
	maxPatience = 200 * time.Millisecond

	// A publisher that brings floodBytes in one Tx waits up to floodPause for a
	// consumer that is behind on QoS 0. One that misses this is marked as slow,
	// and holds nobody up again until it has caught up.
	floodBytes = 16 << 10
	floodPause = 200 * time.Millisecond

	// maxStalledTopics bounds the memory of a publisher that is being refused.
	maxStalledTopics = 4096
)

// Publisher is one source of messages, such as a connection. Its Txs must not overlap.
type Publisher struct {
	// Owner names the source to bindings that have NoLocal set.
	Owner string
	// Who is the client, or nil for the gateway itself.
	Who *Principal
	// Waker is woken when one of its receipts is done.
	Waker Waker
	// InOrder is for a source that will send refused messages again. After one
	// refusal its later messages on that topic are refused too, so that none
	// overtakes it. See Tx.CanResume.
	InOrder bool
	// Slack is how soon it could be acknowledged in any case. Its commit waits so long for company.
	Slack time.Duration

	active   bool // it published in this Tx
	previous *Receipt
	streak   uint8
	throttle bool
	behind   *Queue // a consumer that its flood is outrunning

	stalled     map[string]bool
	stalledBy   *Queue
	stalledFor  error
	stalledSize int64
}

func (p *Publisher) owner() string {
	if p == nil {
		return ""
	}
	return p.Owner
}

func (p *Publisher) who() *Principal {
	if p == nil {
		return nil
	}
	return p.Who
}

func (p *Publisher) published() {
	if p != nil {
		p.active = true
	}
}

func (p *Publisher) stall(topic string, size int64, q *Queue, err error) {
	if p == nil || !p.InOrder {
		return
	}
	if p.stalled == nil {
		p.stalled, p.stalledBy, p.stalledFor, p.stalledSize = map[string]bool{}, q, err, size
	}
	if len(p.stalled) < maxStalledTopics {
		p.stalled[strings.Clone(topic)] = true
	}
}

// isStalled reports whether an earlier refusal bars a message on this topic.
func (p *Publisher) isStalled(topic string) bool {
	return p != nil && p.stalled != nil && (p.stalled[topic] || len(p.stalled) >= maxStalledTopics)
}

// patience notes that the publisher sent r, and returns how long r can wait
// for its commit without lowering the publisher's rate.
func (p *Publisher) patience(r *Receipt, now time.Duration) time.Duration {
	if p == nil || !p.active {
		return 0
	}
	var gap time.Duration
	if p.previous != nil && p.previous.Done() {
		gap = now - p.previous.finished
	}
	p.active, p.previous = false, r
	if p.streak = min(p.streak+1, slowStreak); gap < slowGap {
		p.streak = 0
	}
	if p.streak < slowStreak {
		return p.Slack
	}
	return min(gap/5, maxPatience)
}

// Ahead reports whether Pace may hold the publisher back.
func (p *Publisher) Ahead() bool { return p.throttle || p.behind != nil }

// Pace holds a publisher back, after a Tx, while it outruns the disk or a
// healthy consumer. Call it with no lock held.
func (b *Broker) Pace(p *Publisher) {
	if !p.Ahead() {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for p.throttle && b.backlogged() && b.failure == nil && !b.stopped {
		b.eased.Wait()
	}
	q := p.behind
	p.throttle, p.behind = false, nil
	if q == nil {
		return
	}
	timer := time.AfterFunc(floodPause, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		q.slow = q.slow || q.crowded
		b.eased.Broadcast()
	})
	defer timer.Stop()
	for q.crowded && !q.slow {
		b.eased.Wait()
	}
}

// haste says how soon a Tx's receipt needs its commit.
type haste uint8

const (
	hasteNone    haste = iota
	hasteLazy          // nobody is waiting: QoS 0 messages
	hasteRacing        // consumers will probably acknowledge before the disk could
	hasteWaiting       // a publisher is waiting
	hasteNow           // a delivery or a protocol step is waiting
)

// Receipt stands for the messages and records of one Tx.
type Receipt struct {
	done atomic.Bool

	staged bool  // it waits, or has waited, for a commit
	pinned bool  // only a commit can finish it
	atomic bool  // its messages wait for it to be done
	trying bool  // it is pinned until a commit fails
	owed   int32 // entries in storing queues that are not yet acknowledged
	refs   int32 // entries in memory
	size   int64 // the memory that they keep alive
	waker  Waker

	began, due, finished time.Duration
}

// Done reports whether the Tx may be acknowledged. A nil Receipt is done.
func (r *Receipt) Done() bool { return r == nil || r.done.Load() }

func (r *Receipt) pending() bool { return r.staged && !r.done.Load() }

// needless reports whether nothing is left for the receipt to wait for.
func (r *Receipt) needless() bool { return r.owed == 0 && !r.pinned && !r.trying }

// own returns the Tx's receipt.
func (tx *Tx) own() *Receipt {
	if tx.receipt == nil {
		tx.receipt = &Receipt{began: tx.elapsed}
	}
	return tx.receipt
}

// await makes the Tx's receipt wait for a commit.
func (tx *Tx) await(h haste) *Receipt {
	tx.haste = max(tx.haste, h)
	r := tx.own()
	r.staged = true
	return r
}

// submit hands the Tx's receipt to the committer, and returns it unless it is done.
func (tx *Tx) submit() *Receipt {
	b, r, p := tx.b, tx.receipt, tx.pub
	if r == nil {
		return nil
	}
	delay := p.patience(r, tx.elapsed)
	if p != nil && r.size < floodBytes {
		p.behind = nil
	}
	if !r.staged || r.needless() {
		r.finished = tx.elapsed
		r.done.Store(true)
		return nil
	}
	b.unwritten += r.size
	switch {
	case tx.haste == hasteNow, b.backlogged(), tx.haste != hasteRacing && b.unwritten > b.unwrittenLimit()/2:
		delay = 0
	case tx.haste == hasteLazy && !tx.awaited:
		delay = maxPatience
	case tx.haste == hasteRacing:
		delay = max(delay, 2*b.syncTime)
	}
	r.due = tx.elapsed + delay
	b.waiting = append(b.waiting, r)
	b.wakeCommitter(r.due)
	if p != nil {
		r.waker, p.throttle = p.Waker, b.backlogged()
	}
	return r
}

// finish marks a submitted receipt as done, and wakes its publisher.
func (tx *Tx) finish(r *Receipt) {
	if r.done.Swap(true) {
		return
	}
	b := tx.b
	r.finished = tx.elapsed
	if b.backlogged() {
		b.eased.Broadcast()
	}
	b.unwritten -= r.size
	if r.waker != nil {
		tx.wakers = append(tx.wakers, r.waker)
		r.waker = nil
	}
}
