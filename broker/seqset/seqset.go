// Package seqset holds sets of sequence numbers as sorted ranges, so that a
// backlog of any depth costs a few words while it is consumed in order.
package seqset

import (
	"slices"
	"sort"
)

// Range is the numbers from From up to, but not including, To.
type Range struct{ From, To uint64 }

// Set is a set of sequence numbers. The zero value is empty.
type Set struct {
	ranges []Range // sorted, not empty, neither overlapping nor adjacent
	count  uint64
}

// Len returns how many numbers the set holds.
func (s *Set) Len() uint64 { return s.count }

// Ranges returns the set's ranges in order, valid until it next changes.
func (s *Set) Ranges() []Range { return s.ranges }

// Min returns the lowest number. The set must not be empty.
func (s *Set) Min() uint64 { return s.ranges[0].From }

// Clone returns an independent copy.
func (s *Set) Clone() Set { return Set{slices.Clone(s.ranges), s.count} }

// after returns the index of the first range that ends beyond seq.
func (s *Set) after(seq uint64) int {
	return sort.Search(len(s.ranges), func(i int) bool { return s.ranges[i].To > seq })
}

// Next returns the lowest number that is not below seq.
func (s *Set) Next(seq uint64) (uint64, bool) {
	i := s.after(seq)
	if i == len(s.ranges) {
		return 0, false
	}
	return max(seq, s.ranges[i].From), true
}

// Contains reports whether seq is in the set.
func (s *Set) Contains(seq uint64) bool {
	next, ok := s.Next(seq)
	return ok && next == seq
}

// Count returns how many of the numbers in [from, to) are in the set.
func (s *Set) Count(from, to uint64) uint64 {
	var n uint64
	for i := s.after(from); i < len(s.ranges) && s.ranges[i].From < to; i++ {
		n += min(to, s.ranges[i].To) - max(from, s.ranges[i].From)
	}
	return n
}

// Within returns a copy of the part of the set that lies in [from, to).
func (s *Set) Within(from, to uint64) Set {
	var part Set
	for i := s.after(from); i < len(s.ranges) && s.ranges[i].From < to; i++ {
		part.Add(max(from, s.ranges[i].From), min(to, s.ranges[i].To))
	}
	return part
}

// Add puts the numbers in [from, to) into the set.
func (s *Set) Add(from, to uint64) {
	if from >= to {
		return
	}
	if n := len(s.ranges); n > 0 && s.ranges[n-1].To == from {
		s.ranges[n-1].To = to
		s.count += to - from
		return
	}
	i := sort.Search(len(s.ranges), func(i int) bool { return s.ranges[i].To >= from })
	j := i
	for ; j < len(s.ranges) && s.ranges[j].From <= to; j++ {
		r := s.ranges[j]
		s.count -= r.To - r.From
		from, to = min(from, r.From), max(to, r.To)
	}
	s.ranges = slices.Replace(s.ranges, i, j, Range{from, to})
	s.count += to - from
}

// Remove takes the numbers in [from, to) out of the set.
func (s *Set) Remove(from, to uint64) {
	if from >= to || len(s.ranges) == 0 {
		return
	}
	if first := &s.ranges[0]; first.From == from && to < first.To {
		first.From = to
		s.count -= to - from
		return
	}
	i := s.after(from)
	j := i
	var ends [2]Range
	rest := ends[:0]
	for ; j < len(s.ranges) && s.ranges[j].From < to; j++ {
		r := s.ranges[j]
		s.count -= min(to, r.To) - max(from, r.From)
		if r.From < from {
			rest = append(rest, Range{r.From, from})
		}
		if r.To > to {
			rest = append(rest, Range{to, r.To})
		}
	}
	if i == 0 && len(rest) == 0 && j < len(s.ranges) {
		s.ranges = s.ranges[j:] // consuming from the front moves nothing
		return
	}
	s.ranges = slices.Replace(s.ranges, i, j, rest...)
}
