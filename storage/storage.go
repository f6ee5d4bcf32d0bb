// Package storage is the broker's Store, on Badger.
//
// Each commit is one chunk, appended to a log. The log is cut into segments,
// each a small Badger directory, and space comes back by removing them whole.
// A chunk also carries the commit's records and acknowledgements, so one sync
// makes all of it durable. A checkpoint folds those into the state database,
// and a start replays the chunks that came after the last one.
//
// The invariants:
//   - Commit returns only once its chunk is synced.
//   - A segment is removed only once a checkpoint covers its last chunk, and
//     none of its entries is live or they have been copied and synced.
//   - The state is kept twice, in the database and in its mirror.
//   - Replay is idempotent, so a checkpoint need not be atomic.
//   - Chunks frame and check themselves. A segment that Badger did not close,
//     or cannot open, is read by scanning its files and is never written again.
//
// Lock order: reclaimMu, writeMu, checkpointMu, readMu, the state database's, mu.
package storage

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tidwall/btree"

	"weir/broker"
)

const (
	// MinSize is the smallest Options.MaxSize.
	MinSize        = 8 << 20
	maxSegmentSize = 32 << 20
	// LargestMessage is the most for Options.MaxMessage.
	LargestMessage = 256 << 20
)

// Options configures a Store.
type Options struct {
	Dir string
	// MaxSize limits the folder, in bytes. 0 is the file system, less a reserve.
	MaxSize int64
	// MaxMessage is the size of the largest message, in bytes.
	MaxMessage int64
	Log        *slog.Logger
}

// Store implements broker.Store.
type Store struct {
	opts        Options
	log         *slog.Logger
	lock        folderLock
	segmentSize int64
	state       *stateDB
	serving     bool // it has recovered
	// foreignLog, unless it is empty, is another folder's segments, which are only read.
	foreignLog string
	mirrorSize atomic.Int64
	space      space
	room       atomic.Int64
	commits    atomic.Uint64

	kick    broker.Signal
	closing chan struct{}
	worker  sync.WaitGroup
	// compacted is when the worker last found nothing to copy forward.
	compacted time.Time
	// anchored is when it last made a checkpoint for the sake of Store.exposed.
	anchored time.Time

	writeMu     sync.Mutex
	active      *writer // nil until a commit needs one
	encoder     encoder
	wantSpare   atomic.Bool
	spareMu     sync.Mutex // guards the two below
	spare       *writer
	lastSegment uint64

	// reclaimMu is held to remove or merge segments, and by a backup to prevent that.
	reclaimMu sync.Mutex

	checkpointMu  sync.Mutex
	stateLive     int64 // about the size of what the state database holds
	rewritten     int64 // its size on disk after its last rewrite
	mirror        mirror
	mirrorChecked bool

	readMu sync.Mutex // guards every segment's source
	open   []*segment // sealed ones with a source, most recently used last
	shared sharedBlocks

	mu sync.Mutex
	catalog
	overlay      btree.Map[string, overlaid] // records since the checkpoint
	overlayBytes int64
	// unanchored is set while only the log has a record that a backlog is no use
	// without, and exposed once messages have followed it.
	unanchored, exposed bool
	unsealed            []*writer // full, and waiting to be sealed
	damage              []string
}

// Open locks a data folder, making it if need be, and recovers what it holds.
// Damage is not an error: it is logged, and listed in Usage.
func Open(opts Options) (*Store, error) {
	s := newStore(opts)
	if err := s.start(); err != nil {
		return nil, err
	}
	s.kick.Wake()
	s.worker.Go(s.maintain)
	return s, nil
}

func newStore(opts Options) *Store {
	s := &Store{opts: opts, log: opts.Log, kick: make(broker.Signal, 1), closing: make(chan struct{})}
	s.queues, s.dirty = map[uint64]*backlog{}, map[uint64]bool{}
	return s
}

// start is Open, without the upkeep.
func (s *Store) start() error {
	if err := s.openFolder(); err != nil {
		return fmt.Errorf("data folder %s: %w", s.opts.Dir, err)
	}
	if err := s.recover(); err != nil {
		return errors.Join(fmt.Errorf("data folder %s: %w", s.opts.Dir, err), s.state.close(), s.lock.Close())
	}
	s.serving = true
	s.measure()
	return nil
}

// Close seals the log, makes a checkpoint and unlocks the folder. Nothing
// depends on it: every commit is already durable.
func (s *Store) Close() error {
	close(s.closing)
	s.worker.Wait()
	s.writeMu.Lock()
	s.retire()
	s.writeMu.Unlock()
	var spareErr error
	if s.spare != nil {
		spareErr = s.spare.discard()
	}
	err := cmp.Or(s.sealRetired(), s.checkpoint(), s.removeDead())
	s.closeSources(0)
	return errors.Join(err, spareErr, s.state.close(), s.lock.Close())
}

// Restore implements broker.Store.
func (s *Store) Restore() broker.Saved {
	s.mu.Lock()
	defer s.mu.Unlock()
	saved := broker.Saved{Time: s.clock, LastQueueID: s.lastQueueID}
	for _, q := range s.queues {
		saved.Queues = append(saved.Queues, broker.SavedQueue{QueueInfo: q.QueueInfo, Next: q.next, Live: q.live.Clone()})
	}
	return saved
}

// maxDamageReports bounds the list in Usage. The log has them all.
const maxDamageReports = 100

// reportDamage logs a piece of damage once. Call it without mu.
func (s *Store) reportDamage(format string, args ...any) {
	report := fmt.Sprintf(format, args...)
	s.mu.Lock()
	known := slices.Contains(s.damage, report)
	if !known && len(s.damage) < maxDamageReports {
		s.damage = append(s.damage, report)
	}
	s.mu.Unlock()
	if !known {
		s.log.Error("damaged data in the store", "detail", report)
	}
}
