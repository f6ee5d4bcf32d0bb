package broker

import (
	"hash/maphash"
	"slices"

	"weir/broker/selector"
	"weir/broker/topic"
)

// Match picks messages by their topic and headers.
type Match struct {
	Filter   string
	Selector *selector.Selector
}

// Binding attaches a queue to the addresses that a filter matches.
type Binding struct {
	Match
	Grant Grant
	// Anycast makes the queue take turns with the other anycast queues that
	// match. Otherwise it gets every message.
	Anycast bool
	// NoLocal keeps out the messages of the queue's own Owner.
	NoLocal bool
	// Except lists the messages that the binding leaves alone.
	Except []Match
}

// Divert sends the messages that it matches to another address. What it sends
// is not diverted again.
type Divert struct {
	Match
	To string
	// Exclusive takes them from their own address. Otherwise it copies them.
	Exclusive bool
}

// Bind adds a binding, or replaces the queue's binding for the same filter.
// The filter must be valid. Bindings are not stored: their owner makes them
// again after a restart.
func (tx *Tx) Bind(q *Queue, binding Binding) {
	r := &tx.b.router
	r.generation++
	if old := q.bindings.get(binding.Filter); old != nil {
		// Entries keep pointing to the old grant, so it cannot be overwritten.
		r.remove(old)
		q.bindings.remove(old)
		tx.b.state -= old.cost()
	}
	slot := r.tree.Slot(binding.Filter)
	added := &bound{binding, q, len(*slot)}
	*slot, tx.b.state = append(*slot, added), tx.b.state+added.cost()
	q.bindings.add(added)
}

// Unbind removes the queue's binding for a filter, and reports whether it had one.
func (tx *Tx) Unbind(q *Queue, filter string) bool {
	old := q.bindings.get(filter)
	if old == nil {
		return false
	}
	tx.b.router.remove(old)
	tx.b.state -= old.cost()
	q.bindings.remove(old)
	tx.closeFeeds(q, filter)
	return true
}

// Binding returns the queue's binding for a filter.
func (tx *Tx) Binding(q *Queue, filter string) (Binding, bool) {
	if found := q.bindings.get(filter); found != nil {
		return found.Binding, true
	}
	return Binding{}, false
}

// Filters returns the filters of the queue's bindings.
func (tx *Tx) Filters(q *Queue) []string { return q.bindings.filters() }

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
	diverts    []Divert
}

// match is what one topic's filters match.
type match struct {
	topic      []byte
	generation uint64
	targets    []target // multicast, each queue once
	// varying holds the bindings that depend on the message: anycast ones, and
	// those with selectors.
	varying []*bound
	diverts []*Divert
	// owner counts if NoLocal bindings make the match depend on the publisher.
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

// lookup returns a topic's match, valid until the next call.
func (r *router) lookup(name, owner string) *match {
	if r.cache == nil || r.cached > maxCached {
		r.cache, r.cached, r.seed = make([]match, cacheSlots), 0, maphash.MakeSeed()
	}
	m := &r.cache[maphash.String(r.seed, name)%cacheSlots]
	if m.generation != r.generation || string(m.topic) != name || m.noLocal && m.owner != owner {
		r.cached -= cap(m.topic) + cap(m.targets) + cap(m.varying)
		r.fill(m, name, owner)
		r.cached += cap(m.topic) + cap(m.targets) + cap(m.varying)
	}
	return m
}

func (r *router) fill(m *match, name, owner string) {
	*m = match{topic: append(m.topic[:0], name...), generation: r.generation, targets: m.targets[:0], varying: m.varying[:0], owner: owner}
	r.pass++
	r.tree.Match(name, func(bindings *[]*bound) {
		for _, b := range *bindings {
			m.noLocal = m.noLocal || b.NoLocal
			switch {
			case b.NoLocal && b.queue.opts.Owner == owner, b.queue.screen != nil && !b.queue.screen.Permits(name):
			case b.Anycast || b.Selector != nil || slices.ContainsFunc(b.Except, func(e Match) bool { return e.Selector != nil }):
				m.varying = append(m.varying, b)
			case !slices.ContainsFunc(b.Except, func(e Match) bool { return topic.Match(e.Filter, name) }):
				m.targets = r.include(m.targets, b)
			}
		}
	})
	for i := range r.diverts {
		if topic.Match(r.diverts[i].Filter, name) {
			m.diverts = append(m.diverts, &r.diverts[i])
		}
	}
}

// include adds a binding's queue to the targets of this pass, once.
func (r *router) include(targets []target, b *bound) []target {
	q := b.queue
	if q.pass == r.pass {
		targets[q.slot].grant = targets[q.slot].grant.merge(&b.Grant)
		return targets
	}
	q.pass, q.slot = r.pass, len(targets)
	return append(targets, target{q, &b.Grant})
}

// route returns the queues that take a message, valid until the next call.
func (r *router) route(found *match, m *fields, routing Routing) []target {
	if len(found.varying) == 0 && routing != Anycast {
		return found.targets
	}
	r.pass++
	targets := r.scratch[:0]
	for i := 0; routing != Anycast && i < len(found.targets); i++ {
		t := found.targets[i]
		t.queue.pass, t.queue.slot, targets = r.pass, i, append(targets, t)
	}
	var next *bound
	for _, b := range found.varying {
		switch {
		case b.Anycast && (routing == Multicast || next != nil && next.queue.turn <= b.queue.turn), !b.Anycast && routing == Anycast:
		case !b.Selector.Match(m) || slices.ContainsFunc(b.Except, m.matches):
		case b.Anycast:
			next = b
		default:
			targets = r.include(targets, b)
		}
	}
	if next != nil {
		r.turn++
		next.queue.turn, targets = r.turn, r.include(targets, next)
	}
	r.scratch = targets
	return targets
}
