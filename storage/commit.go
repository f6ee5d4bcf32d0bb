package storage

import (
	"fmt"

	"weir/broker"
)

// Commit implements broker.Store.
func (s *Store) Commit(c *broker.Commit) error {
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	s.mu.Lock()
	number, behind := s.number+1, s.overlayBytes > maxOverlay
	s.mu.Unlock()
	if behind { // records are arriving faster than the background folds them
		if err := s.checkpoint(); err != nil {
			return err
		}
	}
	if s.active != nil && s.active.fill(s.segmentSize) >= 1 {
		s.retire()
	}
	// Only this goroutine changes the maps that are read here.
	chunk, h := s.encoder.encode(c, func(ch *broker.Change) bool {
		return s.queues[ch.ID] == nil || len(ch.Added) > 0 && (s.active == nil || s.active.contents[ch.ID] == nil)
	})
	w, err := s.writerFor(chunk)
	if err != nil {
		return fmt.Errorf("starting a segment: %w", err)
	}
	file, err := w.append(number, chunk)
	if err == nil {
		// After a failed sync the kernel may have dropped the pages, and a
		// second one would succeed: the commit goes to a new segment.
		err = syncData(file)
		w.broken = err != nil
	}
	if err != nil {
		if w.broken {
			s.retire()
		}
		return fmt.Errorf("writing to segment %s: %w", w.segmentName, err)
	}
	w.releaseMapped()

	s.mu.Lock()
	w.summary.add(number, h)
	w.refs += w.contents.add(number, h)
	s.resize(w.segment, w.allocated())
	freed := s.apply(number, h, c.Records)
	s.locate(w.segment, h)
	s.unanchored = s.unanchored || c.Anchor
	exposes := s.unanchored && len(c.Messages) > 0 && !s.exposed
	s.exposed = s.exposed || exposes
	chore := freed || exposes || s.overlayBytes > checkpointOverlay
	s.mu.Unlock()
	s.commits.Add(1)
	s.measure()
	if wantSpare := w.fill(s.segmentSize) > 0.5; chore || wantSpare && !s.wantSpare.Swap(true) {
		s.kick.Wake()
	}
	return nil
}

// writerFor returns the active writer, after starting one that takes chunk if need be.
func (s *Store) writerFor(chunk []byte) (*writer, error) {
	if s.active != nil && s.active.takes(chunk) {
		return s.active, nil
	}
	s.retire()
	s.spareMu.Lock()
	defer s.spareMu.Unlock()
	w := s.spare
	s.spare = nil
	s.wantSpare.Store(false)
	if w != nil && !w.takes(chunk) {
		if err := w.discard(); err != nil {
			return nil, err
		}
		w = nil
	}
	if w == nil {
		var err error
		if w, err = s.nextWriter(int64(len(chunk))); err != nil {
			return nil, err
		}
	}
	// No reader knows of the segment until it is listed.
	w.source = &badgerSource{db: w.db, mapped: w.mapped, contents: w.contents}
	s.mu.Lock()
	s.segments = append(s.segments, w.segment)
	s.mu.Unlock()
	s.active = w
	return w, nil
}

// nextWriter makes the log's next segment. Call it with spareMu.
func (s *Store) nextWriter(chunkSize int64) (*writer, error) {
	s.lastSegment++
	name := segmentName{from: s.lastSegment, to: s.lastSegment, salt: newSalt()}
	return s.newWriter(name, s.path(segmentsDir, name.String()), chunkSize)
}

// prepareSpare makes the next segment ahead of time, off the commit path.
func (s *Store) prepareSpare() (err error) {
	s.spareMu.Lock()
	defer s.spareMu.Unlock()
	if s.spare == nil && s.wantSpare.Load() {
		s.spare, err = s.nextWriter(0)
	}
	return err
}

// retire hands the active segment over to be sealed. Call it with writeMu.
func (s *Store) retire() {
	if s.active == nil {
		return
	}
	s.mu.Lock()
	s.unsealed = append(s.unsealed, s.active)
	s.mu.Unlock()
	s.active = nil
	s.kick.Wake()
}

// sealRetired closes the segments that are no longer written to.
func (s *Store) sealRetired() error {
	for {
		s.mu.Lock()
		if len(s.unsealed) == 0 {
			s.mu.Unlock()
			return nil
		}
		w := s.unsealed[0]
		s.mu.Unlock()
		if err := s.seal(w); err != nil {
			return fmt.Errorf("sealing segment %s: %w", w.segmentName, err)
		}
	}
}

func (s *Store) seal(w *writer) error {
	s.readMu.Lock()
	defer s.readMu.Unlock()
	sum, err := w.close()
	if err != nil {
		return err // it is still open, and readable
	}
	sealed := w.summary
	sealed.closedSum = sum
	// Without its seal the segment is scanned, now and at the next start.
	if err = writeSeal(w.dir, sealed, w.contents); err != nil {
		sealed.closedSum = 0
	}
	size := diskUsage(w.dir)
	s.mu.Lock()
	w.summary, w.source, w.sealed, s.unsealed = sealed, nil, true, s.unsealed[1:]
	s.resize(w.segment, size)
	s.mu.Unlock()
	return err
}
