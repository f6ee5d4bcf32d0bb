package broker

import (
	"errors"
	"strings"
)

// About what the broker and a front end keep for these, beside their texts.
const (
	queueCost   = 1600
	bindingCost = 160
	nodeCost    = 72
	// selectorCost is for each byte of a selector's text.
	selectorCost = 16
	// fewBindings is how many a queue has while it counts as modest.
	fewBindings = 32
)

// ErrStateFull refuses a session, a queue or a subscription for which there is no memory.
var ErrStateFull = errors.New("sessions, queues and subscriptions take all the memory that limits.state_memory allows")

func (b *Binding) cost() int64 {
	return bindingCost + int64(len(b.Filter)+selectorCost*len(b.Selector.String()))
}

func (q *Queue) cost() int64 { return queueCost + 3*int64(len(q.name)) }

// Charge adds to the memory that sessions, queues and subscriptions take, or takes from it.
func (tx *Tx) Charge(bytes int) { tx.b.state += int64(bytes) }

// Affords reports why there is no memory for so many more bytes of those, or nil.
// The last of it is kept from clients that have much already, and then from those that will stay.
func (tx *Tx) Affords(bytes int, modest, passing bool) error {
	limit := tx.b.opts.StateMemory
	if !modest {
		limit -= limit / 8
	} else if !passing {
		limit -= limit / 16
	}
	if limit > 0 && tx.b.state+nodeCost*int64(tx.b.router.tree.Nodes())+int64(bytes) > limit {
		return ErrStateFull
	}
	return nil
}

// AffordsQueue is Affords for a queue of this name, and so much more.
func (tx *Tx) AffordsQueue(name string, more int, durable bool) error {
	const modest = 1 << 10
	return tx.Affords(queueCost+3*len(name)+more, len(name)+more < modest, !durable)
}

// AffordsBinding is Affords for a subscription of a queue's, which has so many others elsewhere.
func (tx *Tx) AffordsBinding(q *Queue, match Match, others int) error {
	const modest = 2 << 10
	cost := int((&Binding{Match: match}).cost()) + nodeCost*(1+strings.Count(match.Filter, "/"))
	return tx.Affords(cost, q.bindings.len()+others < fewBindings && cost < modest, !q.opts.Durable)
}

// few is how many messages a consumer may hold, or have waiting at QoS 0, while the broker is swamped.
const few = 256

// swamped reports whether consumers are so far behind that keeping track of that takes much memory.
func (b *Broker) swamped() bool {
	const holdCost = 48
	return b.opts.StateMemory > 0 && b.holds*holdCost > b.opts.StateMemory/4
}
