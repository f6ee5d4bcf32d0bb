package storage

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"weir/broker"
	"weir/internal/binread"
)

// mirrorName is the mirror's file, beside the state database, by its salt.
const mirrorName = "mirror-%08x"

// mirror is a second copy of the state, as a plain log of chunks that hold only
// records. One bad page can cost a Badger directory all that it holds, so the
// database is rebuilt from this, and this from the database.
//
// Each checkpoint ends with a chunk that holds its marker alone, so the end of
// the file says how far it is whole. Store.checkpointMu guards it.
type mirror struct {
	path   string
	salt   uint32
	size   int64
	chunks uint64
	// covers is the commit of its last marker.
	covers uint64
	// sound is set while it has all of the last checkpoint, and can be added to.
	sound bool
}

// findMirror returns the mirror that covers most, and removes any other that a crash has left.
func findMirror(dir string) (best mirror) {
	paths, _ := filepath.Glob(filepath.Join(dir, "mirror-*")) // the pattern is valid
	for _, path := range paths {
		m := mirror{path: path}
		if _, err := fmt.Sscanf(filepath.Base(path), mirrorName, &m.salt); err == nil {
			m.readEnd()
		}
		if best.path == "" || m.sound && (!best.sound || m.covers > best.covers) || !best.sound && m.size > best.size {
			best, m = m, best
		}
		if m.path != "" {
			_ = os.Remove(m.path) // or the next start does
		}
	}
	return best
}

func (m *mirror) records(chunk []byte) ([]broker.Record, error) {
	h, err := readHead(chunk, m.salt, allQueues)
	if err != nil {
		return nil, err
	}
	return h.readRecords(chunk)
}

func (m *mirror) readEnd() {
	const markerChunk = 256 // is smaller than this
	f, err := os.Open(m.path)
	if err != nil {
		return
	}
	defer f.Close()
	m.size, _ = f.Seek(0, io.SeekEnd) // or nothing is read
	tail := make([]byte, min(m.size, markerChunk))
	n, _ := readAround(f, tail, m.size-int64(len(tail)))
	for tail = tail[:n]; len(tail) > 0; tail = tail[1:] {
		if fr, ok := readFrame(tail, m.salt); ok && int(fr.size) == len(tail) {
			if records, _ := m.records(tail); len(records) == 1 && records[0].Key == markerKey {
				m.chunks, m.covers, m.sound = fr.number, (&binread.Reader{Rest: records[0].Value}).Uint(), true
			}
		}
	}
}

// write adds records, in chunks of about a block.
func (m *mirror) write(f *os.File, records []broker.Record) error {
	var e encoder
	for len(records) > 0 {
		n := 0
		for size := 0; n < len(records) && size < blockSize; n++ {
			size += len(records[n].Key) + len(records[n].Value)
		}
		chunk, _ := e.encode(&broker.Commit{Records: records[:n]}, nil)
		stamp(chunk, m.chunks+1, m.salt)
		if _, err := f.WriteAt(chunk, m.size); err != nil {
			return err
		}
		m.chunks, m.size, records = m.chunks+1, m.size+int64(len(chunk)), records[n:]
	}
	return nil
}

// finish ends a checkpoint, and closes the file. The marker is written only once the rest is synced.
func (m *mirror) finish(f *os.File, marker []byte, err error) error {
	if err = cmp.Or(err, f.Sync()); err == nil {
		err = cmp.Or(m.write(f, []broker.Record{{Key: markerKey, Value: marker}}), f.Sync())
	}
	m.covers, m.sound = (&binread.Reader{Rest: marker}).Uint(), err == nil
	return errors.Join(err, f.Close())
}

// add appends a checkpoint.
func (m *mirror) add(records []broker.Record, marker []byte) error {
	f, err := os.OpenFile(m.path, os.O_WRONLY, 0)
	if err != nil {
		m.sound = false
		return err
	}
	return m.finish(f, marker, m.write(f, records))
}

// replay gives each chunk's records in turn, and returns how many chunks are lost.
func (m *mirror) replay(use func([]broker.Record) error) (lost uint64, err error) {
	f, err := os.Open(m.path)
	if err != nil {
		return 0, classify(err)
	}
	src := &scanSource{files: []*os.File{f}, places: map[uint64]place{}}
	defer src.close()
	err = src.findIn(f, m.salt)
	numbers := slices.Sorted(maps.Keys(src.places))
	lost = slices.Max(append(numbers, m.chunks))
	for i := 0; i < len(numbers) && err == nil; i++ {
		err = src.chunk(numbers[i], func(chunk []byte) error {
			records, bad := m.records(chunk)
			if bad != nil {
				return nil //nolint:nilerr // it is counted
			}
			lost--
			return use(records)
		})
	}
	return lost, err
}

func (m *mirror) check() (lost uint64, err error) {
	return m.replay(func([]broker.Record) error { return nil })
}

// remirror writes the mirror afresh from the database. Call it with checkpointMu.
func (s *Store) remirror() error {
	if err := s.needSpace(s.stateLive); err != nil {
		return err
	}
	next := mirror{salt: newSalt()}
	next.path = s.path(stateDir, fmt.Sprintf(mirrorName, next.salt))
	f, err := os.OpenFile(next.path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	marker := binread.AppendUints(nil, 0, 0, 0, 0)
	err = s.state.batches(false, func(batch []broker.Record) error {
		if len(batch) > 0 && batch[0].Key == markerKey { // which is the first key
			marker, batch = bytes.Clone(batch[0].Value), batch[1:]
		}
		return next.write(f, batch)
	})
	if err = cmp.Or(next.finish(f, marker, err), syncDir(s.path(stateDir))); err != nil {
		return errors.Join(err, os.Remove(next.path))
	}
	if s.mirror.path != "" {
		_ = os.Remove(s.mirror.path) // or the next start does
	}
	s.mirror = next
	s.mirrorSize.Store(next.size)
	return nil
}

// mirrorCheckpoint brings the mirror up to what the database has just taken. If
// it cannot, there is no mirror for now: an old one would miss what the log is
// about to give up, and a full disk must still be able to drain.
func (s *Store) mirrorCheckpoint(records []broker.Record, marker []byte) error {
	if s.mirror.sound && s.mirror.add(records, marker) == nil {
		s.mirrorSize.Store(s.mirror.size)
		return nil
	}
	if s.remirror() == nil || s.mirror.path == "" {
		return nil
	}
	err := cmp.Or(os.RemoveAll(s.mirror.path), syncDir(s.path(stateDir)))
	s.mirror = mirror{}
	s.mirrorSize.Store(0)
	return err
}

// keepMirror checks the mirror once after the start, and writes it afresh if it is not sound or is mostly garbage.
func (s *Store) keepMirror() error {
	s.checkpointMu.Lock()
	defer s.checkpointMu.Unlock()
	if !s.mirrorChecked && s.mirror.sound {
		lost, err := s.mirror.check()
		if s.mirrorChecked = true; lost > 0 || errors.Is(err, errDamaged) {
			s.reportDamage("the state's mirror is damaged, and is written again from the database; nothing is lost")
			s.mirror.sound = false
		}
	}
	if s.checkpointed == 0 || s.mirror.sound && s.mirror.size < 2*s.stateLive+min(stateSlack, s.segmentSize)/2 || s.needSpace(s.stateLive) != nil {
		return nil
	}
	return s.healing(s.remirror)
}

// healing runs something that reads the whole database, and if that meets damage, mends it and runs it again.
func (s *Store) healing(read func() error) error {
	err := read()
	if errors.Is(err, errDamaged) {
		if err = s.rebuildState(err); err == nil {
			err = read()
		}
	}
	return err
}

// rebuildState replaces the database with what the mirror holds, and reports the
// cause unless that is nil. Call it with checkpointMu.
func (s *Store) rebuildState(cause error) error {
	var lost uint64
	opened := s.state.db.DB != nil
	if old := s.state.dir(); !opened && s.needSpace(2*diskUsage(old)+2*memTableSize) != nil {
		_ = os.RemoveAll(old) // there is no room to keep it for inspection
	}
	if err := s.needSpace(s.stateLive + 2*memTableSize); err != nil {
		return err
	}
	if opened && cause != nil && s.serving && !s.mirror.sound { // the database has more than the mirror, but for that
		s.reportDamage("records of the state database are lost (%v)", cause)
		_, err := s.state.rewrite(true)
		return err
	}
	retire := os.RemoveAll
	if cause != nil {
		retire = s.setAside
	}
	err := s.state.replace(retire, func(to database) (err error) {
		lost, err = s.mirror.replay(func(records []broker.Record) error { return s.state.load(to, records) })
		if errors.Is(err, errDamaged) { // there is none
			lost, err = 1, nil
		}
		return err
	})
	switch {
	case err != nil:
	case lost > 0 && cause != nil:
		s.reportDamage("the state database is set aside (%v), and its mirror is not whole: queues are rebuilt from the log, and some sessions and retained values may be lost", cause)
	case cause != nil:
		s.reportDamage("the state database is set aside (%v), and has been rebuilt from its mirror; nothing is lost", cause)
	}
	s.mirror.sound = s.mirror.sound && lost == 0
	return err
}
