package storage

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// recover loads the last checkpoint and replays the commits after it.
func (s *Store) recover() error {
	if err := s.openState(); err != nil {
		return err
	}
	if err := s.listSegments(); err != nil {
		return err
	}
	fromScratch := s.number == 0
	held := make([]contents, len(s.segments))
	for i, g := range s.segments {
		var err error
		if held[i], err = s.loadSegment(g); err != nil {
			return err
		}
		if g.generation > 0 && fromScratch {
			s.adopt(held[i])
		} else if g.generation == 0 {
			err = s.replay(g)
		}
		if err != nil {
			return err
		}
		for id := range held[i] {
			s.lastQueueID = max(s.lastQueueID, id)
		}
	}
	for i, g := range s.segments {
		s.attach(g, held[i])
	}
	s.reportMissing()
	return nil
}

func (s *Store) openState() error {
	const minValueLog = 32 << 20
	s.state = &stateDB{root: s.path(stateDir), needSpace: s.needSpace, valueLogSize: max(minValueLog, s.opts.MaxMessage+2<<20)}
	// Opening turns a write-ahead log that a crash left into a table.
	var logged int64
	logs, _ := filepath.Glob(s.path(stateDir, "*", "*"+walExt)) // the pattern is valid
	for _, log := range logs {
		logged += diskUsage(log)
	}
	if err := s.needSpace(logged + openingSpace); err != nil {
		return err
	}
	s.mirror = findMirror(s.state.root)
	s.mirrorSize.Store(s.mirror.size)
	err := s.state.open()
	if err == nil {
		err = s.loadCheckpoint()
	}
	switch {
	case err == nil && s.mirror.sound && s.mirror.covers > s.checkpointed:
		err = fmt.Errorf("%w: it has lost its last checkpoints", errDamaged)
	case err == nil && !s.state.doubtful:
		s.mirror.sound = s.mirror.sound && s.mirror.covers == s.checkpointed
		return nil
	case err == nil: // the mirror is the surer, if it is whole and there is room
		if lost, unread := s.mirror.check(); lost > 0 || unread != nil || !s.mirror.sound || s.rebuildState(nil) != nil {
			s.mirror.sound = false
		}
		return s.loadCheckpoint()
	case !errors.Is(err, errDamaged):
		return err
	}
	if err := s.rebuildState(err); err != nil {
		return err
	}
	return s.loadCheckpoint()
}

// listSegments finds the segments, and removes those that a merged one replaces.
func (s *Store) listSegments() error {
	root := cmp.Or(s.foreignLog, s.path(segmentsDir))
	dirs, err := os.ReadDir(root)
	if err != nil {
		return err
	}
	var names []segmentName
	for _, dir := range dirs {
		if name, ok := parseSegmentName(dir.Name()); ok {
			names = append(names, name)
		}
	}
	slices.SortFunc(names, func(a, b segmentName) int {
		return cmp.Or(cmp.Compare(a.from, b.from), cmp.Compare(b.generation, a.generation))
	})
	for _, name := range names {
		dir := filepath.Join(root, name.String())
		if name.to <= s.lastSegment {
			if s.foreignLog == "" {
				err = errors.Join(err, os.RemoveAll(dir))
			}
			continue
		}
		s.lastSegment = name.to
		s.segments = append(s.segments, &segment{segmentName: name, dir: dir, sealed: true, touched: time.Now()})
	}
	return err
}

// loadSegment reads a segment's summary, or makes one by scanning it.
func (s *Store) loadSegment(g *segment) (held contents, err error) {
	defer func() { s.resize(g, diskUsage(g.dir)) }()
	if g.summary, held, err = readSummary(g.dir); !errors.Is(err, errDamaged) {
		return held, err
	}
	if !errors.Is(err, fs.ErrNotExist) {
		s.noteDamage(g, "its summary is damaged; its chunks are read without Badger")
	}
	scanned, err := scan(g, 0)
	if err != nil {
		return nil, err
	}
	defer scanned.close()
	if scanned.torn {
		s.log.Warn("the last write before the stop was incomplete, and is left out", "segment", g.segmentName.String())
	}
	g.summary = scanned.summary
	if s.foreignLog != "" {
		return scanned.contents, nil
	}
	// After a kill the last chunk may be in the page cache only. It is about to
	// be delivered, and built on.
	for _, f := range scanned.files {
		if err := f.Sync(); err != nil {
			return nil, fmt.Errorf("syncing %s: %w", filepath.Base(f.Name()), err)
		}
	}
	_ = writeSeal(g.dir, g.summary, scanned.contents) // or the next start scans it again
	return scanned.contents, nil
}

// replay applies the commits in a segment that came after the checkpoint.
func (s *Store) replay(g *segment) error {
	if g.last <= s.number {
		return nil
	}
	if g.first > s.number+1 && s.number > 0 && s.checkpointed > 0 {
		s.reportDamage("commits %d to %d are missing", s.number+1, g.first-1)
	}
	src, err := s.sourceOf(g)
	if err != nil {
		return err
	}
	for number := max(g.first, s.number+1); number <= g.last; number++ {
		err := src.chunk(number, func(chunk []byte) error {
			h, err := readHead(chunk, g.salt, allQueues)
			if err != nil {
				return err
			}
			records, err := h.readRecords(chunk)
			s.apply(number, h, records)
			return err
		})
		if errors.Is(err, errDamaged) {
			s.noteDamage(g, "commit %d is lost", number)
		} else if err != nil {
			return err
		}
	}
	s.number = g.last
	return nil
}

// adopt takes all of a merged segment's entries as live, for want of a checkpoint.
func (s *Store) adopt(held contents) {
	for id, x := range held {
		q := s.backlog(id, x.name)
		q.live.Add(x.first, x.last+1)
		q.next, q.Bytes = max(q.next, x.last+1), q.Bytes+x.bytes
	}
}

// reportMissing reports the live entries that no segment holds. The broker
// counts them when it comes to them.
func (s *Store) reportMissing() {
	for _, q := range s.queues {
		missing := q.live.Clone()
		for _, sp := range q.spans {
			missing.Remove(sp.firstSeq, sp.lastSeq+1)
		}
		if missing.Len() > 0 {
			s.reportDamage("%d messages of queue %q are in no segment", missing.Len(), q.Name)
		}
	}
}
