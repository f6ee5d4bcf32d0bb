package broker

import (
	"hash/maphash"
	"slices"

	"weir/broker/topic"
)

// Binding attaches a queue to the addresses that a filter matches.
type Binding struct {
	Filter string
	Grant  Grant
	// Anycast makes the queue take turns with the other anycast queues that
	// match. Otherwise it gets every message.
	Anycast bool
	// NoLocal keeps out the messages of the queue's own Owner.
	NoLocal bool
	// Except lists filters whose messages the binding leaves alone.
	Except []string
}

// Bind adds a binding, or replaces the queue's binding for the same filter.
// The filter must be valid. Bindings are not stored: their owner makes them
// again after a restart.
func (tx *Tx) Bind(q *Queue, binding Binding) {
	r := &tx.b.router
	r.generation++
	if old := q.bindings[binding.Filter]; old != nil {
		// Entries keep pointing to the old grant, so it cannot be overwritten.
		r.remove(old)
	}
	slot := r.tree.Slot(binding.Filter)
	added := &bound{binding, q, len(*slot)}
	*slot = append(*slot, added)
	if q.bindings == nil {
		q.bindings = map[string]*bound{}
	}
	q.bindings[binding.Filter] = added
}

// Unbind removes the queue's binding for a filter, and reports whether it had one.
func (tx *Tx) Unbind(q *Queue, filter string) bool {
	old := q.bindings[filter]
	if old == nil {
		return false
	}
	tx.b.router.remove(old)
	delete(q.bindings, filter)
	tx.closeFeeds(q, filter)
	return true
}

// Binding returns the queue's binding for a filter.
func (tx *Tx) Binding(q *Queue, filter string) (Binding, bool) {
	if found := q.bindings[filter]; found != nil {
		return found.Binding, true
	}
	return Binding{}, false
}

// Filters returns the filters of the queue's bindings.
func (tx *Tx) Filters(q *Queue) []string {
	filters := make([]string, 0, len(q.bindings))
	for filter := range q.bindings {
		filters = append(filters, filter)
	}
	return filters
}

type bound struct {
	Binding
	queue *Queue
	index int // among the bindings of its filter
}

type target struct {
	queue *Queue
	grant *Grant
}

const (
	cacheSlots = 1024
	// maxCached bounds the targets, and the topic bytes, that the cache holds.
	maxCached = 1 << 18
)

// router finds the queues for a topic, through a direct-mapped cache whose
// slots are reused in place, so that a miss allocates nothing.
type router struct {
	tree       topic.Tree[[]*bound]
	generation uint64 // changes with any binding
	seed       maphash.Seed
	cache      []match
	cached     int
	pass       uint64 // numbers each use of Queue.pass
	turn       uint64
	scratch    []target
}

// match is the queues for one topic.
type match struct {
	topic      []byte
	generation uint64
	targets    []target // multicast, each queue once
	anycast    []target
	// owner is set if NoLocal bindings make the match depend on the publisher.
	owner   string
	noLocal bool
}

func (r *router) remove(old *bound) {
	r.generation++
	slot := r.tree.Slot(old.Filter)
	last := len(*slot) - 1
	moved := (*slot)[last]
	(*slot)[old.index], moved.index = moved, old.index
	if *slot = slices.Delete(*slot, last, last+1); last == 0 {
		r.tree.Delete(old.Filter)
	}
}

// route returns the queues that take a message, valid until the next call.
func (r *router) route(name, owner string) []target {
	if r.cache == nil || r.cached > maxCached {
		r.cache, r.cached, r.seed = make([]match, cacheSlots), 0, maphash.MakeSeed()
	}
	m := &r.cache[maphash.String(r.seed, name)%cacheSlots]
	if m.generation != r.generation || string(m.topic) != name || m.noLocal && m.owner != owner {
		r.cached -= cap(m.topic) + cap(m.targets)
		r.fill(m, name, owner)
		r.cached += cap(m.topic) + cap(m.targets)
	}
	if len(m.anycast) == 0 {
		return m.targets
	}
	next := m.anycast[0]
	for _, t := range m.anycast[1:] {
		if t.queue.turn < next.queue.turn {
			next = t
		}
	}
	r.turn++
	next.queue.turn = r.turn
	r.scratch = append(append(r.scratch[:0], m.targets...), next)
	return r.scratch
}

func (r *router) fill(m *match, name, owner string) {
	*m = match{append(m.topic[:0], name...), r.generation, m.targets[:0], m.anycast[:0], owner, false}
	r.pass++
	r.tree.Match(name, func(bindings *[]*bound) {
		for _, b := range *bindings {
			q := b.queue
			m.noLocal = m.noLocal || b.NoLocal
			switch {
			case b.NoLocal && q.opts.Owner == owner, b.excepts(name):
			case b.Anycast:
				m.anycast = append(m.anycast, target{q, &b.Grant})
			case q.pass == r.pass:
				m.targets[q.slot].grant = m.targets[q.slot].grant.merge(&b.Grant)
			default:
				q.pass, q.slot = r.pass, len(m.targets)
				m.targets = append(m.targets, target{q, &b.Grant})
			}
		}
	})
}

func (b *Binding) excepts(name string) bool {
	return slices.ContainsFunc(b.Except, func(filter string) bool { return topic.Match(filter, name) })
}
