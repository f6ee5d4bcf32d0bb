//go:build torture

package torture_test

import (
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strings"
	"sync"

	"weir/broker/seqset"
)

// The promises that a run can find broken.
const (
	loss      = "loss"
	disorder  = "order"
	repeat    = "repeat"
	torn      = "transaction"
	forbidden = "forbidden"
	damaged   = "damaged"
)

// payload returns a stream's n-th message. Its size varies, and it can be checked by itself.
func payload(stream string, n uint64) string {
	head := fmt.Sprint(stream, " ", n, " ")
	sum := crc32.ChecksumIEEE([]byte(head))
	repeats := int(sum % 20)
	if sum%97 == 0 && stream != sensor {
		repeats = 2000
	}
	return head + strings.Repeat(fmt.Sprintf("%08x", sum), repeats)
}

// ledger holds what publishers were acknowledged against what sinks received.
type ledger struct {
	mu           sync.Mutex
	acknowledged map[string]*seqset.Set
	sinks        map[string]*sink
	broken       map[string]string // the first breach of each promise
}

// sink is somewhere that messages must arrive.
type sink struct {
	*ledger
	name string
	// streams is all that it may get, and once those that must not repeat.
	streams, once []string
	// scattered is for one that several servers make up, which have no order between them.
	scattered bool
	got       map[string]*seqset.Set
	highest   map[string]uint64
	repeats   uint64
}

func newLedger() *ledger {
	return &ledger{acknowledged: map[string]*seqset.Set{}, sinks: map[string]*sink{}, broken: map[string]string{}}
}

func set(sets map[string]*seqset.Set, stream string) *seqset.Set {
	if sets[stream] == nil {
		sets[stream] = &seqset.Set{}
	}
	return sets[stream]
}

func (l *ledger) add(s *sink) *sink {
	l.mu.Lock()
	defer l.mu.Unlock()
	s.ledger, s.got, s.highest, l.sinks[s.name] = l, map[string]*seqset.Set{}, map[string]uint64{}, s
	return s
}

func (l *ledger) acknowledge(stream string, n uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	set(l.acknowledged, stream).Add(n, n+1)
}

func (l *ledger) breach(promise, format string, args ...any) {
	if l.broken[promise] == "" {
		l.broken[promise] = fmt.Sprintf(format, args...)
	}
}

func (s *sink) take(text []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var stream string
	var n uint64
	_, _ = fmt.Sscan(string(text[:min(len(text), 40)]), &stream, &n)
	switch got := set(s.got, stream); {
	case string(text) != payload(stream, n):
		s.breach(damaged, "%s got %.60q", s.name, text)
	case !slices.Contains(s.streams, stream):
		s.breach(forbidden, "%s got %s %d", s.name, stream, n)
	case got.Contains(n):
		if s.repeats++; slices.Contains(s.once, stream) {
			s.breach(repeat, "%s got %s %d twice", s.name, stream, n)
		}
	default:
		if n < s.highest[stream] && !s.scattered {
			s.breach(disorder, "%s got %s %d after %d", s.name, stream, n, s.highest[stream])
		}
		got.Add(n, n+1)
		s.highest[stream] = max(s.highest[stream], n)
	}
}

// lacking returns what one set has and another has not.
func lacking(want, got *seqset.Set) []seqset.Range {
	missing := want.Clone()
	for _, r := range got.Ranges() {
		missing.Remove(r.From, r.To)
	}
	return missing.Ranges()
}

// owed returns the promises that would be broken if nothing more came, and a count that grows while something does.
func (l *ledger) owed() (open map[string]string, progress uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	open = maps.Clone(l.broken)
	for _, s := range l.sinks {
		for _, stream := range s.streams {
			progress += set(s.got, stream).Len()
			if missing := lacking(set(l.acknowledged, stream), set(s.got, stream)); len(missing) > 0 {
				open[loss] = fmt.Sprintf("%s lacks %s %v", s.name, stream, missing[:min(len(missing), 5)])
			}
		}
	}
	left, right := set(l.sinks["left"].got, paired), set(l.sinks["right"].got, paired)
	if halves := append(lacking(left, right), lacking(right, left)...); len(halves) > 0 {
		open[torn] = fmt.Sprintf("only one queue got %v", halves[:min(len(halves), 5)])
	}
	return open, progress
}

func (l *ledger) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	var sent, received, repeats uint64
	for _, acknowledged := range l.acknowledged {
		sent += acknowledged.Len()
	}
	for _, s := range l.sinks {
		for _, got := range s.got {
			received += got.Len()
		}
		repeats += s.repeats
	}
	return fmt.Sprintf("%d acknowledged, %d received, %d repeats that are allowed", sent, received, repeats)
}

// count returns how many of a stream have been acknowledged.
func (l *ledger) count(stream string) uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return set(l.acknowledged, stream).Len()
}
