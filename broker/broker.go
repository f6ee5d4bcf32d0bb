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
//   - A QoS 2 message, or one of a transaction, is not delivered while its write is pending.
//
// Lock order: a front end's own locks, then the broker's. Wakers are called
// with the broker's lock released, but perhaps under another client's locks.
package broker

import (
	"cmp"
	"errors"
	"fmt"
	"hash/maphash"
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
	// StateMemory is the budget for sessions, queues and subscriptions. 0 is no limit.
	StateMemory int64
	// Queues and Diverts are those of the configuration.
	Queues  []DeclaredQueue
	Diverts []Divert
	// Defaults is for the queues that are created on use.
	Defaults QueueOptions
	// DeleteAfter is how long one of those stays, empty and unused. 0 is DefaultDeleteAfter.
	DeleteAfter time.Duration
	// DuplicateIDs is how many are remembered. 0 is DefaultDuplicateIDs.
	DuplicateIDs int
	// Authority is asked about the Principals that front ends name.
	Authority Authority
	Log       *slog.Logger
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
	store     Store
	log       *slog.Logger
	opts      Options
	budget    int64
	groupSeed maphash.Seed
	txs       sync.Pool

	commitKick, pageKick, scheduleKick, expiryKick Signal
	closing                                        chan struct{}
	workers                                        sync.WaitGroup
	closeErr                                       error
	// unscheduling is held by whoever takes scheduled messages from the store.
	unscheduling sync.Mutex

	mu         sync.Mutex
	queues     map[string]*Queue
	lastID     uint64
	router     router
	fields     fields
	resident   int64 // bytes of messages in memory
	state      int64 // bytes of sessions, queues and subscriptions, but for the router's tree
	holds      int64 // entries that consumers hold, and QoS 0 messages that wait
	relieved   time.Duration
	loads      ring.Ring[*window] // waiting for the pager
	feeds      map[*Feed]struct{}
	announced  map[string]*Message
	timed      map[*Queue]struct{} // those with scheduled messages
	expirers   map[*Queue]struct{} // those to search for expired messages
	lastTimed  uint64
	duplicates duplicates
	created    int // queues that were created on use
	totals     Counters
	received   uint64
	warned     time.Duration // when a full store was last logged
	clock
	journal
}

// ErrClosed means that the broker has been closed.
var ErrClosed = errors.New("the broker is closed")

// New starts a broker on what the store holds. Named queues are bound again.
// The others have no bindings, and count as orphans, until Declare claims them.
func New(store Store, opts Options) (*Broker, error) {
	saved := store.Restore()
	opts.DeleteAfter, opts.DuplicateIDs = cmp.Or(opts.DeleteAfter, DefaultDeleteAfter), cmp.Or(opts.DuplicateIDs, DefaultDuplicateIDs)
	b := &Broker{
		store: store, log: opts.Log, opts: opts, budget: cmp.Or(opts.Memory, DefaultMemory),
		groupSeed: maphash.MakeSeed(), lastID: saved.LastQueueID, warned: -fullWarningInterval,
		commitKick: make(Signal, 1), pageKick: make(Signal, 1), scheduleKick: make(Signal, 1), expiryKick: make(Signal, 1),
		closing: make(chan struct{}),
		queues:  map[string]*Queue{}, feeds: map[*Feed]struct{}{}, announced: map[string]*Message{}, timed: map[*Queue]struct{}{}, expirers: map[*Queue]struct{}{},
	}
	b.txs.New = func() any { return &Tx{b: b} }
	b.journal.init(&b.mu)
	if err := b.startClock(saved.Time); err != nil {
		return nil, fmt.Errorf("restoring the clock: %w", err)
	}
	// Nothing else runs yet, so the Tx may be held while the store is read.
	tx := b.Begin(nil)
	tx.restore(saved.Queues)
	queues := map[uint64]*Queue{}
	for _, q := range b.queues {
		queues[q.ID()] = q
	}
	err := errors.Join(tx.restoreScheduled(queues), tx.restoreFeeds(queues), tx.restorePaused(queues), tx.restoreDuplicateIDs(), tx.restoreNamed())
	tx.deleteOrphanedHistories()
	tx.End()
	for _, q := range queues {
		err = errors.Join(err, b.IndexLastValues(q), b.indexRetries(q))
	}
	if err != nil {
		return nil, fmt.Errorf("restoring the queues: %w", err)
	}
	b.workers.Go(b.runCommitter)
	b.workers.Go(b.runPager)
	b.workers.Go(b.runScheduler)
	b.workers.Go(b.runExpirer)
	return b, nil
}

// Closing is closed when Close is called.
func (b *Broker) Closing() <-chan struct{} { return b.closing }

// Close writes whatever is pending and stops the broker. Front ends must have
// stopped first. It does not close the store.
func (b *Broker) Close() error {
	close(b.closing)
	b.workers.Wait()
	return b.closeErr
}

// Records visits, in key order, the stored records whose keys start with
// prefix. It is for restoring at start-up: it does not see pending writes.
func (b *Broker) Records(prefix string, visit func(key string, value []byte)) error {
	return b.store.Scan(prefix, prefix, func(key string, value []byte) bool {
		visit(key, value)
		return true
	})
}
