// Package broker is Weir's core: messages are published to addresses, routed
// to the queues bound there, and pulled from those by consumers. It knows no
// socket and no disk; a Store keeps what must last.
//
// One lock guards the whole core. Front ends take it once for everything that
// one read brought (see Tx), and nothing waits on I/O while holding it. So each
// Tx lands whole in one commit, and commits are in the order of their Txs.
//
// The invariants:
//   - A Receipt is done only when each of its messages, in each durable queue,
//     is on disk or has been acknowledged by that queue's consumer.
//   - A message leaves memory only if it is on disk or no longer owed.
//   - A QoS 2 message is not delivered while its write is pending.
//
// Lock order: a front end's own locks, then the broker's. Wakers are called
// with the broker's lock released, but perhaps under another client's locks.
package broker

import (
	"log/slog"
	"sync"
	"time"

	"weir/internal/ring"
)

// DefaultMemory is the default budget for messages held in memory.
const DefaultMemory = 16 << 20

// Options configures a Broker.
type Options struct {
	// Memory is the budget, in bytes, that all queues share. 0 is DefaultMemory.
	Memory int64
	Log    *slog.Logger
}

// Waker is told that there is something to collect. Wake must not block, and
// must not take any lock that is held around a Tx.
type Waker interface{ Wake() }

// Signal is a Waker for a goroutine that waits on it. Its capacity must be 1.
type Signal chan struct{}

// Wake implements Waker.
func (s Signal) Wake() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Broker routes messages to queues, and keeps them in a Store.
type Broker struct {
	store   Store
	log     *slog.Logger
	budget  int64
	started time.Time
	epoch   int64 // the store's clock at started
	txs     sync.Pool

	commitKick, pageKick Signal
	closing              chan struct{}
	workers              sync.WaitGroup
	closeErr             error

	mu       sync.Mutex
	queues   map[string]*Queue
	lastID   uint64
	router   router
	resident int64 // bytes of messages in memory
	relieved time.Duration
	loads    ring.Ring[*Queue] // waiting for the pager
	feeds    map[*Feed]struct{}
	totals   Counters
	received uint64
	warned   time.Duration // when a full store was last logged
	journal
}

// New starts a broker on what the store holds. Restored queues have no
// bindings, and count as orphans, until Declare claims them.
func New(store Store, opts Options) *Broker {
	saved := store.Restore()
	b := &Broker{
		store: store, log: opts.Log, budget: opts.Memory,
		started: time.Now(), epoch: saved.Time, lastID: saved.LastQueueID,
		commitKick: make(Signal, 1), pageKick: make(Signal, 1), closing: make(chan struct{}),
		queues: map[string]*Queue{}, feeds: map[*Feed]struct{}{}, warned: -fullWarningInterval,
	}
	if b.budget == 0 {
		b.budget = DefaultMemory
	}
	b.txs.New = func() any { return &Tx{b: b} }
	b.journal.init(&b.mu)
	tx := b.Begin(nil)
	for _, q := range saved.Queues {
		tx.restore(q)
	}
	tx.End()
	b.workers.Go(b.runCommitter)
	b.workers.Go(b.runPager)
	return b
}

// Close writes whatever is pending and stops the broker. Front ends must have
// stopped first. It does not close the store.
func (b *Broker) Close() error {
	close(b.closing)
	b.workers.Wait()
	return b.closeErr
}

// Now returns the broker's clock, in Unix milliseconds. It runs on monotonic
// time from where the store left off, so a step of the wall clock does not move it.
func (b *Broker) Now() int64 { return b.epoch + time.Since(b.started).Milliseconds() }

// Records visits, in key order, the stored records whose keys start with
// prefix. It is for restoring at start-up: it does not see pending writes.
func (b *Broker) Records(prefix string, visit func(key string, value []byte)) error {
	return b.store.Scan(prefix, prefix, func(key string, value []byte) bool {
		visit(key, value)
		return true
	})
}
