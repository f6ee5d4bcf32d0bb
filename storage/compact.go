package storage

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"slices"
	"time"

	"weir/broker"
	"weir/broker/seqset"
)

const (
	// quietBefore is how long a segment must have gone without an
	// acknowledgement to be copied: one that is being drained will go by itself.
	quietBefore     = 30 * time.Second
	quietIfPressed  = time.Second
	compactInterval = 10 * time.Second
	// copyBatch is the size of the chunks that copying makes.
	copyBatch = 256 << 10
)

var errDense = errors.New("more has survived than one segment holds")

// compact merges a run of neighbouring segments that are mostly dead into one
// that holds their survivors, so that a few old messages do not pin the disk.
// Neighbours only: each queue's spans then stay in order.
func (s *Store) compact() error {
	pressed := s.pressed()
	if !pressed && time.Since(s.compacted) < compactInterval {
		return nil
	}
	run, lives := s.pickSparse(pressed)
	if len(run) == 0 {
		s.compacted = time.Now()
		return nil
	}
	if err := s.merge(run, lives); errors.Is(err, errDense) {
		s.mu.Lock()
		for _, g := range run {
			g.dense = true
		}
		s.mu.Unlock()
	} else if err != nil {
		s.compacted = time.Now()
		return fmt.Errorf("copying forward from segment %s: %w", run[0].segmentName, err)
	}
	s.kick.Wake()
	return nil
}

// liveSizes estimates how much of each segment's space is live.
func (c *catalog) liveSizes() map[*segment]float64 {
	// The queues' shares add up to too little once some of those that shared a
	// message have taken it, and then the largest queue is the better guess.
	shared, largest := map[*segment]float64{}, map[*segment]float64{}
	for _, q := range c.queues {
		for _, sp := range q.spans {
			live := float64(q.live.Count(sp.firstSeq, sp.lastSeq+1)) / float64(sp.count)
			shared[sp.segment] += live * float64(sp.share) / shareScale
			largest[sp.segment] = max(largest[sp.segment], live*float64(sp.bytes))
		}
	}
	for g, bytes := range shared {
		shared[g] = min(1, max(bytes, largest[g])/float64(max(g.messageBytes, 1))) * float64(g.size)
	}
	return shared
}

// pickSparse returns the first run that is worth merging, and its live entries.
func (s *Store) pickSparse(pressed bool) ([]*segment, map[uint64]*seqset.Set) {
	quiet, sparse := quietBefore, 0.25
	if pressed {
		quiet, sparse = quietIfPressed, 0.5
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	sizes := s.liveSizes()
	var run []*segment
	var live, gain float64
	worth := func() bool { return gain > float64(s.segmentSize)/8 || len(run) > 8 }
	for _, g := range s.segments {
		small := g.size < s.segmentSize/32
		fits := s.settled(g) && !g.dense && time.Since(g.touched) > quiet && (small || sizes[g] < sparse*float64(g.size))
		if !fits || live+sizes[g] > float64(s.segmentSize)/2 {
			if worth() {
				break
			}
			run, live, gain = nil, 0, 0
		}
		if fits {
			run, live, gain = append(run, g), live+sizes[g], gain+float64(g.size)-sizes[g]
		}
	}
	if !worth() {
		return nil, nil
	}
	return run, s.livesIn(run)
}

// livesIn returns each queue's live entries in a run of segments.
func (c *catalog) livesIn(run []*segment) map[uint64]*seqset.Set {
	lives := map[uint64]*seqset.Set{}
	for id, q := range c.queues {
		from, to := uint64(math.MaxUint64), uint64(0)
		for _, sp := range q.spans {
			if sp.from >= run[0].from && sp.to <= run[len(run)-1].to {
				from, to = min(from, sp.firstSeq), sp.lastSeq+1
			}
		}
		if from < to {
			within := q.live.Within(from, to)
			lives[id] = &within
		}
	}
	return lives
}

// merger writes the survivors of a run to a new segment.
type merger struct {
	*writer
	store   *Store
	encoder encoder
	commit  broker.Commit
	changes map[uint64]*broker.Change
	// waiting is the size of the commit's messages, and pinned of their blocks.
	waiting, pinned int64
}

func (s *Store) merge(run []*segment, lives map[uint64]*seqset.Set) error {
	name := segmentName{from: run[0].from, to: run[len(run)-1].to, salt: newSalt()}
	var size int64
	for _, g := range run {
		name.generation, size = max(name.generation, g.generation+1), max(size, g.size)
	}
	w, err := s.newWriter(name, s.path(segmentsDir, tempName), size)
	if err != nil {
		return err
	}
	m := merger{writer: w, store: s, changes: map[uint64]*broker.Change{}}
	for i := 0; i < len(run) && err == nil; i++ {
		err = m.copyFrom(run[i], lives)
	}
	if err == nil {
		err = m.flush()
	}
	if err = cmp.Or(err, syncData(w.wal.File), syncData(w.vlog.File)); err != nil {
		return errors.Join(err, w.discard())
	}
	if w.closedSum, err = w.close(); err == nil {
		err = writeSeal(w.dir, w.summary, w.contents)
	}
	dir := s.path(segmentsDir, name.String())
	if err == nil {
		err = os.Rename(w.dir, dir) // from here a start takes it in the run's place
	}
	if err = cmp.Or(err, syncDir(s.path(segmentsDir))); err != nil {
		return errors.Join(err, os.RemoveAll(w.dir), os.RemoveAll(dir))
	}
	w.dir, w.sealed, w.touched = dir, true, time.Now()
	s.swap(run, w.segment, w.contents, diskUsage(dir))
	return s.removeDead()
}

// swap moves the run's spans to the segment that replaces it.
func (s *Store) swap(run []*segment, merged *segment, held contents, size int64) {
	s.readMu.Lock()
	defer s.readMu.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, q := range s.queues {
		q.spans = slices.DeleteFunc(q.spans, func(sp span) bool { return sp.from >= merged.from && sp.to <= merged.to })
	}
	for _, g := range run {
		g.spans = 0
	}
	s.segments = slices.Insert(s.segments, slices.Index(s.segments, run[0]), merged)
	s.resize(merged, size)
	s.attach(merged, held)
}

func (m *merger) copyFrom(g *segment, lives map[uint64]*seqset.Set) error {
	s := m.store
	s.readMu.Lock()
	src, err := s.sourceOf(g)
	chunks := map[uint64]bool{}
	if err == nil {
		for id, live := range lives {
			var from uint64
			for _, r := range src.refs(id) {
				if live.Count(from, r.last+1) > 0 {
					chunks[r.chunk] = true
				}
				from = r.last + 1
			}
		}
	}
	s.readMu.Unlock()
	for _, number := range slices.Sorted(maps.Keys(chunks)) {
		select {
		case <-s.closing:
			return errors.New("the store is closing")
		default:
		}
		var pinned int64
		s.readMu.Lock()
		err := s.readChunk(g, number, allQueues, func(c *openChunk, ch *change) {
			if live := lives[ch.ID]; live != nil {
				m.take(c, ch, live)
				pinned = c.size
			}
		})
		s.readMu.Unlock()
		// What is waiting keeps its whole blocks in memory.
		if m.pinned += pinned; err == nil && (m.waiting > copyBatch || m.pinned > keptBuffer) {
			err = m.flush()
		}
		if err != nil {
			return err
		}
	}
	return err
}

func (m *merger) take(c *openChunk, ch *change, live *seqset.Set) {
	entries, _ := c.entries(nil, ch, live, math.MaxInt64)
	for _, e := range entries {
		if m.changes[ch.ID] == nil {
			m.changes[ch.ID] = &broker.Change{QueueInfo: broker.QueueInfo{ID: ch.ID}}
		}
		before := len(m.commit.Messages)
		if m.commit.Add(m.changes[ch.ID], e); len(m.commit.Messages) > before {
			m.waiting += e.Msg.Size()
		}
	}
	if len(entries) > 0 { // a retried commit can be in two segments
		live.Remove(0, entries[len(entries)-1].Seq+1)
	}
}

func (m *merger) flush() error {
	if len(m.changes) == 0 {
		return nil
	}
	m.store.mu.Lock()
	for id, ch := range m.changes {
		if q := m.store.queues[id]; q != nil {
			ch.Name = q.Name
		}
		m.commit.Queues = append(m.commit.Queues, *ch)
	}
	m.store.mu.Unlock()
	chunk, h := m.encoder.encode(&m.commit, func(ch *broker.Change) bool { return m.contents[ch.ID] == nil })
	m.commit, m.waiting, m.pinned = broker.Commit{}, 0, 0
	clear(m.changes)
	if !m.takes(chunk) || m.wal.end+valueThreshold+entryOverhead > walCapacity {
		return errDense
	}
	number := m.last + 1
	if _, err := m.append(number, chunk); err != nil {
		return err
	}
	m.summary.add(number, h)
	m.contents.add(number, h)
	m.releaseMapped()
	return nil
}
