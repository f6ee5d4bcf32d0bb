package storage

import (
	"errors"
	"os"
	"slices"
	"time"
)

const (
	choreInterval = time.Second
	// idleSource is how long a sealed segment stays open unread.
	idleSource = 5 * time.Second
	// An active segment with nothing live is sealed and removed once it has
	// been left alone for drainedAfter and takes a drainedShare of its full size.
	drainedAfter = time.Second
	drainedShare = 16
	// anchorInterval spaces the checkpoints that new subscriptions bring.
	anchorInterval = time.Second
)

// maintain does everything that can be done off the commit path.
func (s *Store) maintain() {
	ticker := time.NewTicker(choreInterval)
	defer ticker.Stop()
	var failing bool
	for {
		select {
		case <-s.kick:
		case <-ticker.C:
			s.retireDrained()
			s.closeSources(idleSource)
		case <-s.closing:
			return
		}
		// Removing comes first as well as last: the rest may need its space.
		err := errors.Join(s.unlessCopied(s.removeDead), s.prepareSpare(), s.sealRetired(), s.checkpointIfDue(),
			s.unlessCopied(s.removeDead), s.unlessCopied(s.compact), s.tidyState(), s.keepMirror(), s.keepBallast())
		if err != nil && !failing {
			s.log.Error("the store's upkeep failed, and will be tried again", "error", err)
		}
		failing = err != nil
		s.measure()
	}
}

// unlessCopied does a chore that takes segments away, unless a backup is reading them.
func (s *Store) unlessCopied(chore func() error) error {
	if !s.reclaimMu.TryLock() {
		return nil
	}
	defer s.reclaimMu.Unlock()
	return chore()
}

func (s *Store) checkpointIfDue() error {
	s.mu.Lock()
	anchor := s.exposed && time.Since(s.anchored) > anchorInterval
	if anchor {
		s.anchored = time.Now()
	}
	due := anchor || s.overlayBytes > min(checkpointOverlay, s.segmentSize) ||
		slices.ContainsFunc(s.segments, func(g *segment) bool { return g.sealed && !s.settled(g) })
	s.mu.Unlock()
	if !due {
		return nil
	}
	return s.checkpoint()
}

// retireDrained gives back the space of an active segment that has been consumed.
func (s *Store) retireDrained() {
	if !s.writeMu.TryLock() {
		return
	}
	defer s.writeMu.Unlock()
	w := s.active
	if w == nil {
		return
	}
	s.mu.Lock()
	drained := w.spans == 0 && time.Since(w.touched) > drainedAfter && w.wal.end+w.vlog.end > s.segmentSize/drainedShare
	s.mu.Unlock()
	if drained {
		s.retire()
	}
}

// removeDead removes the segments that have nothing live.
func (s *Store) removeDead() error {
	s.mu.Lock()
	var dead []*segment
	for _, g := range s.segments {
		if g.spans == 0 && s.settled(g) {
			dead = append(dead, g)
		}
	}
	s.mu.Unlock()
	for _, g := range dead {
		s.readMu.Lock()
		s.closeSource(g)
		remove := os.RemoveAll
		if g.damaged {
			remove = s.setAside
		}
		s.readMu.Unlock()
		if err := remove(g.dir); err != nil {
			return err
		}
		s.mu.Lock()
		s.resize(g, 0)
		s.segments = slices.DeleteFunc(s.segments, func(other *segment) bool { return other == g })
		s.mu.Unlock()
	}
	return nil
}
