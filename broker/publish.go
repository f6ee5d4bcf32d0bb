package broker

import (
	"slices"

	"weir/broker/props"
)

// Routing says which of an address's queues a message is for.
type Routing uint8

// The routing types.
const (
	// Either is every multicast queue and one anycast queue, as for MQTT.
	Either Routing = iota
	Multicast
	Anycast
)

// Envelope is a message, and how to route it from its topic.
type Envelope struct {
	Msg     *Message
	Routing Routing
	// Queue, unless it is empty, is the one named queue to take it.
	Queue string
}

// routed is a message and the queues that will take it.
type routed struct {
	msg     *Message
	sentTo  string // its address, before any divert
	targets []target
	due     int64
}

// Publish routes m, which then belongs to the broker. A QoS 1 or 2 message
// goes to every queue that it matches, or is refused and goes to none. A QoS 0
// message is never refused: it goes where there is room.
func (tx *Tx) Publish(m *Message) error {
	if m.QoS > 0 {
		return tx.send(refuseWhole, Envelope{Msg: m})
	}
	return tx.send(skipFull, Envelope{Msg: m})
}

// PublishAlways is Publish for a message that nobody could send again, such as
// a will. It is taken past any limit, into the store's reserve.
func (tx *Tx) PublishAlways(m *Message) { _ = tx.send(ignoreLimits, Envelope{Msg: m}) }

// Send routes messages, at any QoS, to every queue that they match, or refuses
// them all. An anycast message with no queue to go to gets one.
func (tx *Tx) Send(envelopes ...Envelope) error { return tx.send(refuseWhole, envelopes...) }

// whenFull says what to do about a queue that cannot take a message.
type whenFull uint8

const (
	refuseWhole whenFull = iota
	skipFull
	ignoreLimits
)

func (tx *Tx) send(policy whenFull, envelopes ...Envelope) (err error) {
	var ids []keyHash
	for i := 0; i < len(envelopes) && err == nil; i++ {
		e := envelopes[i]
		tx.b.received++
		tx.b.totals.Bytes += e.Msg.Size()
		e.Msg.Time, e.Msg.receipt = tx.now, tx.own()
		tx.awaited = tx.awaited || e.Msg.QoS > 0
		var due int64
		if len(e.Msg.Props) > 0 {
			var id string
			if due, id = tx.readHeaders(e.Msg); id != "" && tx.isDuplicate(e.Msg.Topic, id, &ids) {
				continue
			}
		}
		err = tx.resolve(e, due, len(envelopes) > 1)
	}
	if err == nil && policy == refuseWhole {
		err = tx.admit()
	}
	if err == nil {
		tx.pub.published()
		for i := range tx.plan {
			tx.deliver(&tx.plan[i], policy == skipFull)
		}
	}
	if ids != nil {
		tx.remember(ids, err == nil)
	}
	tx.plan = reset(tx.plan)
	return err
}

// resolve adds a message, and the copies that diverts make of it, to the plan.
func (tx *Tx) resolve(e Envelope, due int64, several bool) error {
	b, m, owner := tx.b, e.Msg, tx.pub.owner()
	if e.Queue != "" {
		return tx.resolveQueue(e, due)
	}
	found := b.router.lookup(m.Topic, owner)
	var diverts []*Divert
	var taken bool
	for _, d := range found.diverts {
		if d.Selector.Match(b.fieldsOf(m)) {
			diverts, taken = append(diverts, d), taken || d.Exclusive
		}
	}
	if !taken {
		targets := b.router.route(found, b.fieldsOf(m), e.Routing)
		if several || diverts != nil {
			targets = slices.Clone(targets)
		}
		if e.Routing == Anycast && len(targets) == 0 {
			var err error
			if targets, err = tx.fallBack(m, tx.pub.who()); err != nil {
				return err
			}
		}
		if len(found.varying) > 0 || e.Routing == Anycast {
			if err := tx.maySend(m, targets); err != nil {
				return err
			}
		}
		tx.plan = append(tx.plan, routed{m, m.Topic, targets, due})
	}
	for _, d := range diverts {
		if d.Exclusive == taken { // exclusive diverts come first, and leave nothing to copy
			if err := tx.divert(e, d, due); err != nil {
				return err
			}
		}
	}
	return nil
}

// divert plans a divert's copy of a message. One that is taken from its way to a
// queue gets a queue at its new address, if no durable one would keep it.
func (tx *Tx) divert(e Envelope, d *Divert, due int64) error {
	b, from, m := tx.b, e.Msg.Topic, *e.Msg
	m.Topic, m.Props = d.To, props.AppendUser(slices.Clip(m.Props), OriginAddressHeader, from)
	tx.Pin(int64(len(m.Props)), 1)
	targets := slices.Clone(b.router.route(b.router.lookup(d.To, tx.pub.owner()), b.fieldsOf(&m), Either))
	if d.Exclusive && e.Routing == Anycast && !slices.ContainsFunc(targets, func(t target) bool { return t.queue.opts.Durable }) {
		more, err := tx.fallBack(&m, nil)
		if err != nil {
			return err
		}
		targets = append(targets, more...)
	}
	tx.plan = append(tx.plan, routed{&m, from, targets, due})
	return nil
}

// fallBack returns the target of an anycast message that routing gave to no
// queue: the queue that is its address's own, which is created if there is none.
func (tx *Tx) fallBack(m *Message, who *Principal) (_ []target, err error) {
	q := tx.anycastAt(m.Topic, false)
	if q == nil {
		q, err = tx.openAt(m.Topic, who)
	}
	return tx.selected(q, m), err
}

// resolveQueue plans a message for one named queue.
func (tx *Tx) resolveQueue(e Envelope, due int64) error {
	q, err := tx.openQualified(e.Msg.Topic, e.Routing, e.Queue)
	if targets := tx.selected(q, e.Msg); targets != nil {
		tx.plan = append(tx.plan, routed{e.Msg, e.Msg.Topic, targets, due})
		err = tx.maySend(e.Msg, targets)
	}
	return err
}

// selected returns a named queue, unless it is nil, as the one target of a
// message that was sent to it. What its selector leaves out is counted.
func (tx *Tx) selected(q *Queue, m *Message) []target {
	if q == nil {
		return nil
	}
	if b := q.bindings.get(q.named.Address); b.Selector.Match(tx.b.fieldsOf(m)) {
		return []target{{q, &b.Grant}}
	}
	tx.b.count(q, Filtered, 1)
	return nil
}

// deliver puts a message in its queues; if check is set, in those that have room.
func (tx *Tx) deliver(r *routed, check bool) {
	m := r.msg
	if tx.entries += len(r.targets); len(r.targets) > messageOverhead/slotOverhead {
		tx.Pin(int64(slotOverhead*len(r.targets)), 0)
	}
	if m.Retain {
		if check && len(m.Payload) > 0 && !tx.storeHasRoom(m.Size()) {
			tx.refuse(nil, ErrStoreFull)
		} else {
			tx.retain(m)
		}
	}
	for _, t := range r.targets {
		if check && (t.queue.opts.KeepQoS0 || r.due != 0) {
			if err := tx.takes(t.queue, m, r.due != 0); err != nil {
				tx.refuse(t.queue, err)
				continue
			}
		}
		if r.due == 0 {
			tx.enqueue(t.queue, m, t.grant)
		} else {
			t.queue.counters.Accepted++
			tx.schedule(t.queue, m, t.grant, r.due)
		}
	}
}
