package storage

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

const (
	minReserve = 16 << 20
	maxReserve = 1 << 30
	maxBallast = 8 << 20
	// openingSpace is what Badger may touch, through mmap, in opening a directory.
	openingSpace = 256 << 10
)

// space is the store's plan for the disk.
type space struct {
	limit   int64 // for the folder
	reserve int64 // left free on the file system, for checkpoints and for others
	damaged atomic.Int64

	// The ballast is a file of nothing, given up when another process has
	// filled the disk, so that a backlog can still be acknowledged and removed.
	ballastSize int64
	ballastMu   sync.Mutex
}

func (s *Store) statfs() (free, total int64, err error) {
	var stat unix.Statfs_t
	err = unix.Fstatfs(int(s.lock.folder().Fd()), &stat)
	return int64(stat.Bavail * uint64(stat.Bsize)), int64(stat.Blocks * uint64(stat.Bsize)), err
}

func (s *Store) planSpace() error {
	_, total, err := s.statfs()
	if err != nil {
		return err
	}
	s.space.setLimit(s.opts.MaxSize, total)
	size := min(s.space.limit, total)
	s.segmentSize, s.space.ballastSize = min(size/16, maxSegmentSize), min(size/8, maxBallast)
	s.space.damaged.Store(diskUsage(s.path(damagedDir)))
	_ = s.needSpace(openingSpace) // whatever needs the space will say so
	return nil
}

func (s *space) setLimit(maxSize, total int64) {
	if s.limit, s.reserve = maxSize, minReserve; maxSize == 0 {
		s.limit, s.reserve = math.MaxInt64, min(max(total/20, minReserve), maxReserve)
	}
}

// SetMaxSize changes Options.MaxSize. Segments keep their size until the next start.
func (s *Store) SetMaxSize(size int64) {
	_, total, _ := s.statfs() // a file system that cannot say has no room
	s.mu.Lock()
	s.space.setLimit(size, total)
	s.mu.Unlock()
	s.measure()
}

// needSpace checks that the file system has n bytes free, and gives up the
// ballast if it has not. Badger writes through mmap, where a full disk is a
// SIGBUS rather than an error, so this comes before every write that
// preallocation does not cover.
func (s *Store) needSpace(n int64) error {
	free, _, err := s.statfs()
	if err == nil && free < n {
		s.space.ballastMu.Lock()
		if os.Remove(s.path(ballastFile)) == nil {
			_ = syncDir(s.opts.Dir) // ext4 frees the blocks with the journal
		}
		s.space.ballastMu.Unlock()
		free, _, err = s.statfs()
	}
	if err == nil && free < n {
		return fmt.Errorf("%d bytes are needed and %d are free: %w", n, free, unix.ENOSPC)
	}
	return err
}

// keepBallast makes the ballast if it is missing and there is room.
func (s *Store) keepBallast() error {
	s.space.ballastMu.Lock()
	defer s.space.ballastMu.Unlock()
	info, err := os.Stat(s.path(ballastFile))
	if err == nil && info.Size() == s.space.ballastSize {
		return nil
	}
	if free, _, err := s.statfs(); err != nil || free < minReserve/2+s.space.ballastSize {
		return err
	}
	f, err := os.OpenFile(s.path(ballastFile), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(cmp.Or(preallocate(f, 0, s.space.ballastSize), f.Truncate(s.space.ballastSize)), f.Close())
}

// Usage is a snapshot of the store.
type Usage struct {
	Dir       string `json:"dir"`
	UsedBytes int64  `json:"used_bytes"`
	// BaseBytes is about what of that is there with no messages.
	BaseBytes int64 `json:"-"`
	// RoomBytes is how much more it will take, within its limit and the disk's.
	RoomBytes int64  `json:"room_bytes"`
	Segments  int    `json:"segments"`
	Commits   uint64 `json:"commits"`
	// Damage lists what has been found damaged since the start.
	Damage []string `json:"damage"`
}

// Usage returns a snapshot.
func (s *Store) Usage() Usage {
	used := s.measure()
	s.mu.Lock()
	defer s.mu.Unlock()
	return Usage{s.opts.Dir, used, s.space.ballastSize + 2*memTableSize, max(0, s.Room()), len(s.segments), s.commits.Load(), append([]string{}, s.damage...)}
}

// Room implements broker.Store.
func (s *Store) Room() int64 { return s.room.Load() }

// measure brings Room up to date, and returns the space in use.
func (s *Store) measure() (used int64) {
	free, _, _ := s.statfs() // a file system that cannot say has no room
	s.mu.Lock()
	defer s.mu.Unlock()
	used = s.segmentBytes + s.state.size.Load() + s.mirrorSize.Load() + s.space.damaged.Load() + s.space.ballastSize
	// The overlay is still to be written, and the next segment to be opened.
	owed := 3*s.overlayBytes + min(openingSpace, s.segmentSize)
	s.room.Store(min(s.space.limit-used, free-s.space.reserve) - owed)
	return used
}

// pressed reports whether space is short enough to be worth more copying.
func (s *Store) pressed() bool { return s.measure() > 4*s.Room() }
