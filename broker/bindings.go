package broker

import (
	"maps"
	"slices"
)

// bindingSet is a queue's bindings, by filter. Most queues have one, for which
// a map would be a tenth of all that a connection takes.
type bindingSet struct {
	first *bound
	rest  map[string]*bound
}

func (s *bindingSet) get(filter string) *bound {
	if s.first != nil && s.first.Filter == filter {
		return s.first
	}
	return s.rest[filter]
}

// add takes a binding whose filter is not in the set.
func (s *bindingSet) add(b *bound) {
	switch {
	case s.first == nil:
		s.first = b
	case s.rest == nil:
		s.rest = map[string]*bound{b.Filter: b}
	default:
		s.rest[b.Filter] = b
	}
}

func (s *bindingSet) remove(b *bound) {
	if delete(s.rest, b.Filter); s.first == b {
		s.first = nil
	}
}

func (s *bindingSet) len() int {
	if s.first != nil {
		return 1 + len(s.rest)
	}
	return len(s.rest)
}

func (s *bindingSet) filters() []string {
	filters := slices.AppendSeq(make([]string, 0, s.len()), maps.Keys(s.rest))
	if s.first != nil {
		filters = append(filters, s.first.Filter)
	}
	return filters
}
