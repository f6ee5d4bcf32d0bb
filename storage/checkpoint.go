package storage

import (
	"encoding/binary"
	"fmt"
	"maps"
	"strings"

	"weir/broker"
	"weir/internal/binread"
)

// The state database's keys.
const (
	markerKey    = "m" // which commit the checkpoint covers
	queuePrefix  = "q"
	recordPrefix = "r"
)

const (
	// checkpointOverlay is the size of pending records that starts a checkpoint,
	// and maxOverlay the size at which commits wait for one.
	checkpointOverlay = 1 << 20
	maxOverlay        = 4 << 20
	// stateSlack is the garbage that the state database may always hold.
	stateSlack = 4 << 20
	// tableSlack is how many small tables restarts may leave in it.
	tableSlack = 16
)

func queueKey(id uint64) string {
	return string(binary.BigEndian.AppendUint64([]byte(queuePrefix), id))
}

func (q *backlog) append(dst []byte) []byte {
	dst = binread.AppendUints(dst, q.ID, flag(q.Durable, flagDurable), uint64(q.Bytes), q.next)
	return appendRanges(binread.AppendField(dst, q.Name), q.live.Ranges())
}

func (q *backlog) read(r *binread.Reader) {
	q.ID, q.Durable, q.Bytes, q.next = r.Uint(), r.Uint()&flagDurable != 0, r.Int(), r.Uint()
	q.Name = string(r.Bytes())
	for _, live := range readRanges(r) {
		q.live.Add(live.From, live.To)
	}
}

// checkpoint folds the commits so far into the state database.
func (s *Store) checkpoint() error {
	s.checkpointMu.Lock()
	defer s.checkpointMu.Unlock()
	s.mu.Lock()
	if s.number == s.checkpointed && len(s.dirty) == 0 {
		s.mu.Unlock()
		return nil
	}
	number, clock, lastQueueID, overlay, dirty := s.number, s.clock, s.lastQueueID, s.overlay.Copy(), s.dirty
	s.dirty, s.unanchored, s.exposed = map[uint64]bool{}, false, false
	records := make([]broker.Record, 0, len(dirty)+overlay.Len()+1)
	for id := range dirty {
		record := broker.Record{Key: queueKey(id)}
		if q := s.queues[id]; q != nil {
			record.Value = q.append(nil)
		}
		records = append(records, record)
	}
	s.mu.Unlock()

	overlay.Scan(func(key string, o overlaid) bool {
		records = append(records, broker.Record{Key: recordPrefix + key, Value: o.value})
		return true
	})
	var size int64
	for _, r := range records {
		size += overlaySize(r.Key, r.Value)
	}
	stateLive := max(0, s.stateLive+s.state.growth(records))
	marker := binread.AppendUints(nil, number, uint64(clock), lastQueueID, uint64(stateLive))
	// A write may also flush a full memtable to a table.
	err := s.needSpace(3*size + memTableSize + openingSpace)
	if err == nil {
		err = s.state.write(append(records, broker.Record{Key: markerKey, Value: marker}))
	}
	if err == nil {
		err = s.mirrorCheckpoint(records, marker)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		maps.Copy(s.dirty, dirty)
		return fmt.Errorf("checkpoint: %w", err)
	}
	s.checkpointed, s.stateLive = number, stateLive
	overlay.Scan(func(key string, o overlaid) bool {
		if current, _ := s.overlay.Get(key); current.number == o.number {
			s.overlay.Delete(key)
			s.overlayBytes -= overlaySize(key, o.value)
		}
		return true
	})
	return nil
}

// loadCheckpoint reads the catalog back from the state database.
func (s *Store) loadCheckpoint() error {
	var failure error
	load := func(key string, value []byte) bool {
		r := binread.Reader{Rest: value}
		if key == markerKey {
			s.number, s.clock = r.Uint(), r.Int()
			s.checkpointed, s.lastQueueID, s.stateLive = s.number, r.Uint(), r.Int()
		} else if strings.HasPrefix(key, queuePrefix) {
			q := &backlog{}
			q.read(&r)
			s.queues[q.ID], s.lastQueueID = q, max(s.lastQueueID, q.ID)
		}
		failure = r.Err
		return key < recordPrefix && r.Err == nil
	}
	s.number, s.checkpointed, s.queues = 0, 0, map[uint64]*backlog{}
	lost, err := s.state.scan("", "", load)
	if lost != "" && lost < recordPrefix {
		failure = errDamaged
	}
	if err == nil && failure != nil {
		return fmt.Errorf("%w: a queue's position cannot be read", errDamaged)
	}
	return err
}

// tidyState rewrites the state database if that frees enough.
func (s *Store) tidyState() error {
	s.checkpointMu.Lock()
	defer s.checkpointMu.Unlock()
	size := s.state.size.Load()
	garbage := size - s.stateLive
	worth := garbage > s.stateLive+min(stateSlack, s.segmentSize) ||
		s.state.tables > tableSlack+int(2*size/memTableSize) ||
		garbage > s.stateLive/4+s.segmentSize && s.pressed()
	if !worth || size == s.rewritten || s.needSpace(s.stateLive+2*memTableSize) != nil {
		return nil
	}
	err := s.healing(func() error {
		live, err := s.state.rewrite(false)
		if err == nil {
			s.stateLive = live
		}
		return err
	})
	s.rewritten = s.state.size.Load()
	if err != nil {
		return fmt.Errorf("rewriting the state database: %w", err)
	}
	return nil
}

// Scan implements broker.Store.
func (s *Store) Scan(prefix, from string, visit func(key string, value []byte) bool) error {
	s.mu.Lock()
	overlay := s.overlay.Copy()
	s.mu.Unlock()
	newer := overlay.Iter()
	pending, more := newer.Seek(from), true
	// catchUp visits the overlay's records up to a key, or all of them, and
	// reports whether the key was among them.
	catchUp := func(key string, all bool) (replaced bool) {
		for ; more && pending && strings.HasPrefix(newer.Key(), prefix) && (all || newer.Key() <= key); pending = newer.Next() {
			replaced = newer.Key() == key
			if value := newer.Value().value; value != nil {
				more = visit(newer.Key(), value)
			}
		}
		return replaced
	}
	err := s.scanState(recordPrefix+prefix, recordPrefix+from, func(key string, value []byte) bool {
		if key = key[len(recordPrefix):]; !catchUp(key, false) && more {
			more = visit(key, value)
		}
		return more
	})
	if err == nil {
		catchUp("", true)
	}
	return err
}

// scanState is the database's scan, which mends it on meeting a damaged value, and goes on.
func (s *Store) scanState(prefix, from string, visit func(key string, value []byte) bool) error {
	for mended := false; ; mended = true {
		lost, err := s.state.scan(prefix, from, visit)
		if lost == "" || err != nil {
			return err
		}
		if from = lost; !mended {
			s.checkpointMu.Lock()
			if again, _ := s.state.scan(lost, lost, func(string, []byte) bool { return false }); again == lost { // or another has
				err = s.rebuildState(lostValue(lost))
			}
			s.checkpointMu.Unlock()
		}
		if mended || err != nil {
			s.reportDamage("the record %.200q cannot be read", lost[1:])
			from += "\x00"
		}
	}
}
