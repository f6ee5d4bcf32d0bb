package storage

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"weir/broker"
	"weir/broker/seqset"
)

// Report is what Verify or Repair has found.
type Report struct {
	Segments int           `json:"segments"`
	Records  uint64        `json:"records"`
	Queues   []QueueReport `json:"queues"`
	Damage   []string      `json:"damage"`
}

// QueueReport counts a queue's messages.
type QueueReport struct {
	Name   string `json:"name"`
	Intact uint64 `json:"intact"`
	Lost   uint64 `json:"lost"`
}

// Verify reads all of a data folder that no gateway is using, and changes
// nothing in it. It calls progress with each number of bytes that it has read.
func Verify(opts Options, progress func(done, total int64)) (Report, error) {
	// Opening a store mends it, so this opens a copy of the state, and only reads the segments.
	scratch, err := os.MkdirTemp("", "weir-verify")
	if err != nil {
		return Report{}, err
	}
	defer os.RemoveAll(scratch)
	lock, err := lockStore(opts.Dir)
	if err != nil {
		return Report{}, err
	}
	defer func() { _ = lock.Close() }() // nothing was written
	for _, name := range []string{formatFile, stateDir} {
		if err := copyTree(filepath.Join(opts.Dir, name), filepath.Join(scratch, name)); err != nil {
			return Report{}, err
		}
	}
	s := newStore(opts)
	s.opts.Dir, s.foreignLog = scratch, filepath.Join(opts.Dir, segmentsDir)
	if err := s.start(); err != nil {
		return Report{}, err
	}
	report, _, err := s.audit(progress)
	s.closeSources(0)
	return report, errors.Join(err, s.state.close(), s.lock.Close())
}

// lockStore locks a folder that must hold a store.
func lockStore(dir string) (folderLock, error) {
	if _, err := os.Stat(filepath.Join(dir, segmentsDir)); err != nil {
		return nil, fmt.Errorf("%s is not a data folder: %w", dir, err)
	}
	lock, err := lockFolder(dir, unix.LOCK_EX|unix.LOCK_NB)
	if err != nil {
		return nil, fmt.Errorf("data folder %s: %w", dir, err)
	}
	return lock, nil
}

// copyTree copies what is there, with holes for pages that are empty or cannot be read.
func copyTree(from, to string) error {
	buf, zeros := make([]byte, blockSize), make([]byte, blockSize)
	return filepath.WalkDir(from, func(path string, entry fs.DirEntry, err error) error {
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if target := to + path[len(from):]; err != nil || entry.IsDir() {
			return cmp.Or(err, os.Mkdir(target, 0o700))
		}
		in, err := os.Open(path)
		if err != nil {
			return err
		}
		defer in.Close()
		out, err := os.OpenFile(to+path[len(from):], os.O_WRONLY|os.O_CREATE, 0o600)
		if err != nil {
			return err
		}
		size, err := in.Seek(0, io.SeekEnd)
		var n int
		for at := int64(0); at < size && err == nil; at += blockSize {
			if data, err := in.Seek(at, unix.SEEK_DATA); errors.Is(err, unix.ENXIO) {
				break
			} else if err == nil {
				at = data
			}
			if n, err = readAround(in, buf, at); err == nil && !slices.Equal(buf[:n], zeros[:n]) {
				_, err = out.WriteAt(buf[:n], at)
			}
		}
		return errors.Join(err, out.Truncate(size), out.Close())
	})
}

// Repair is Verify, and then writes off what is lost, copies what is intact out
// of each damaged segment, and sets those aside.
func Repair(opts Options, progress func(done, total int64)) (Report, error) {
	lock, err := lockStore(opts.Dir)
	if err != nil {
		return Report{}, err
	}
	s := newStore(opts)
	if err := cmp.Or(lock.Close(), s.start()); err != nil {
		return Report{}, err
	}
	report, lost, err := s.audit(progress)
	if err == nil && len(lost.Queues) > 0 {
		err = s.Commit(lost)
	}
	s.retire()
	err = cmp.Or(err, s.sealRetired(), s.checkpoint(), s.removeDead())
	for _, g := range slices.Clone(s.segments) {
		if run := []*segment{g}; g.damaged && err == nil {
			err = s.merge(run, s.livesIn(run))
		}
	}
	return report, errors.Join(err, s.Close())
}

// audit reads every record and every chunk. It also returns the commit that would write off the lost entries.
func (s *Store) audit(progress func(done, total int64)) (r Report, lost *broker.Commit, err error) {
	err = cmp.Or(s.keepMirror(), s.Scan("", "", func(string, []byte) bool { r.Records++; return true }))
	missing := map[uint64]*seqset.Set{}
	for id, q := range s.queues {
		missing[id] = new(q.live.Clone())
	}
	var done int64
	for i := 0; i < len(s.segments) && err == nil; i++ {
		err = s.auditSegment(s.segments[i], missing)
		done += s.segments[i].size
		progress(done, s.segmentBytes)
	}
	lost = &broker.Commit{Time: s.clock}
	byName := map[string]QueueReport{} // a queue is stored as one for each priority
	for id, q := range s.queues {
		gone, sum := missing[id].Len(), byName[q.Name]
		if byName[q.Name] = (QueueReport{q.Name, sum.Intact + q.live.Len() - gone, sum.Lost + gone}); gone > 0 {
			change := broker.Change{QueueInfo: q.QueueInfo, Removed: missing[id].Ranges()}
			change.Bytes -= q.Bytes / int64(q.live.Len()) * int64(gone)
			lost.Queues = append(lost.Queues, change)
		}
	}
	r.Queues = []QueueReport{}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		r.Queues = append(r.Queues, byName[name])
	}
	r.Segments, r.Damage = len(s.segments), append([]string{}, s.damage...)
	return r, lost, err
}

// auditSegment takes the entries that a segment can give out of missing.
func (s *Store) auditSegment(g *segment, missing map[uint64]*seqset.Set) (err error) {
	s.readMu.Lock()
	defer s.readMu.Unlock()
	for number := g.first; number <= g.last && g.last > 0 && err == nil; number++ {
		use := func(c *openChunk, ch *change) {
			if wanted := missing[ch.ID]; wanted != nil {
				entries, _ := c.entries(nil, ch, wanted, 1<<62)
				for _, e := range entries {
					wanted.Remove(e.Seq, e.Seq+1)
				}
			}
		}
		if err = s.readChunk(g, number, allQueues, use); errors.Is(err, errUnreadable) {
			err = s.readChunk(g, number, allQueues, use)
		}
	}
	return err
}
