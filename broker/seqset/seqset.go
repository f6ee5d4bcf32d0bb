// Package seqset holds sets of sequence numbers as sorted ranges, so that a
// backlog of any depth costs a few words while it is consumed in order.
package seqset

import (
	"slices"
	"sort"
)

// Range is the numbers from From up to, but not including, To.
type Range struct{ From, To uint64 }

// maxBlock bounds what one change has to move, however many gaps there are.
const maxBlock = 256

// Set is a set of sequence numbers. The zero value is empty.
type Set struct {
	// The ranges are sorted, not empty, and neither overlapping nor adjacent. A
	// block is empty only if it is the only one.
	blocks [][]Range
	count  uint64
}

// Len returns how many numbers the set holds.
func (s *Set) Len() uint64 { return s.count }

// Ranges returns the set's ranges in order, valid until it next changes.
func (s *Set) Ranges() []Range {
	if len(s.blocks) == 1 {
		return s.blocks[0]
	}
	return slices.Concat(s.blocks...)
}

// Min returns the lowest number. The set must not be empty.
func (s *Set) Min() uint64 { return s.blocks[0][0].From }

// Clone returns an independent copy.
func (s *Set) Clone() Set { return s.Within(0, 1<<64-1) }

// after locates the first range that ends beyond seq, if there is one.
func (s *Set) after(seq uint64) (block, index int, ok bool) {
	if s.count == 0 {
		return 0, 0, false
	}
	block = sort.Search(len(s.blocks), func(b int) bool { return s.blocks[b][len(s.blocks[b])-1].To > seq })
	if block == len(s.blocks) {
		return block - 1, len(s.blocks[block-1]), false
	}
	ranges := s.blocks[block]
	return block, sort.Search(len(ranges), func(i int) bool { return ranges[i].To > seq }), true
}

// Next returns the lowest number that is not below seq.
func (s *Set) Next(seq uint64) (uint64, bool) {
	if b, i, ok := s.after(seq); ok {
		return max(seq, s.blocks[b][i].From), true
	}
	return 0, false
}

// Contains reports whether seq is in the set.
func (s *Set) Contains(seq uint64) bool {
	next, ok := s.Next(seq)
	return ok && next == seq
}

// Each calls visit with the set's ranges within [from, to), until it returns false.
func (s *Set) Each(from, to uint64, visit func(Range) bool) {
	for b, i, ok := s.after(from); ok && b < len(s.blocks) && from < to; b, i = b+1, 0 {
		for _, r := range s.blocks[b][i:] {
			if r.From >= to || !visit(Range{max(from, r.From), min(to, r.To)}) {
				return
			}
		}
	}
}

// Count returns how many of the numbers in [from, to) are in the set.
func (s *Set) Count(from, to uint64) (n uint64) {
	s.Each(from, to, func(r Range) bool { n += r.To - r.From; return true })
	return n
}

// Within returns a copy of the part of the set that lies in [from, to).
func (s *Set) Within(from, to uint64) (part Set) {
	s.Each(from, to, func(r Range) bool { part.Add(r.From, r.To); return true })
	return part
}

// Add puts the numbers in [from, to) into the set.
func (s *Set) Add(from, to uint64) {
	if from >= to {
		return
	}
	if s.count > 0 {
		ranges := s.blocks[len(s.blocks)-1]
		if last := &ranges[len(ranges)-1]; last.To == from {
			last.To = to
			s.count += to - from
			return
		}
	}
	b, i, ok := s.after(max(from, 1) - 1)
	for ; ok && s.blocks[b][i].From <= to; b, i, ok = s.after(from) {
		r := s.delete(b, i)
		from, to = min(from, r.From), max(to, r.To)
	}
	s.insert(b, i, Range{from, to})
}

// Remove takes the numbers in [from, to) out of the set.
func (s *Set) Remove(from, to uint64) {
	if s.count == 0 || from >= to {
		return
	}
	if first := &s.blocks[0][0]; first.From == from && to < first.To {
		first.From = to
		s.count -= to - from
		return
	}
	for b, i, ok := s.after(from); ok && s.blocks[b][i].From < to; b, i, ok = s.after(from) {
		switch r := &s.blocks[b][i]; {
		case r.From < from:
			rest := Range{to, r.To}
			s.count -= r.To - from
			if r.To = from; rest.From < rest.To {
				s.insert(b, i+1, rest)
			}
		case r.To > to:
			s.count -= to - r.From
			r.From = to
		default:
			s.delete(b, i)
		}
	}
}

func (s *Set) insert(b, i int, r Range) {
	if s.blocks == nil {
		s.blocks = [][]Range{nil}
	}
	ranges := slices.Insert(s.blocks[b], i, r)
	s.blocks[b] = ranges
	s.count += r.To - r.From
	if len(ranges) == maxBlock {
		s.blocks = slices.Replace(s.blocks, b, b+1, slices.Clone(ranges[:maxBlock/2]), slices.Clone(ranges[maxBlock/2:]))
	}
}

func (s *Set) delete(b, i int) Range {
	r := s.blocks[b][i]
	s.count -= r.To - r.From
	if s.blocks[b] = slices.Delete(s.blocks[b], i, i+1); len(s.blocks[b]) == 0 && len(s.blocks) > 1 {
		s.blocks = slices.Delete(s.blocks, b, b+1)
	}
	return r
}
