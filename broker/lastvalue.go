package broker

import "weir/broker/props"

// TopicKey is the QueueOptions.LastValueKey that keeps the newest message of each topic.
const TopicKey = "$topic"

// lastValue is the newest message that has a key: ready, held, or resting.
type lastValue struct {
	seq  uint64
	time int64
	size uint32
	// resting means that it waits out a redelivery delay. Its seq is then its Origin.
	resting bool
}

// restingValue names a message that waits out a redelivery delay.
type restingValue struct {
	key    keyHash
	origin uint64
}

// valueIndex is what a queue with a LastValueKey knows of its messages.
type valueIndex struct {
	newest map[keyHash]lastValue
	// lent has the keys of held entries. One that is no longer its key's newest
	// is dropped if it comes back, and so is a message in overtaken.
	lent      map[uint64]keyHash
	overtaken map[restingValue]bool
}

// lastValueKey returns a message's key, if it has one. The queue then has an index.
func (q *Queue) lastValueKey(m *Message) (keyHash, bool) {
	key, ok := m.Topic, q.opts.LastValueKey != ""
	if ok && q.opts.LastValueKey != TopicKey {
		key, ok = props.Find(m.Props, props.User, q.opts.LastValueKey)
	}
	if !ok {
		return keyHash{}, false
	}
	if q.extra().values == nil {
		q.values = &valueIndex{map[keyHash]lastValue{}, map[uint64]keyHash{}, map[restingValue]bool{}}
	}
	return hashKey("", key), true
}

func (q *Queue) isWaiting(v lastValue) bool {
	return !v.resting && q.laneOf(v.seq).ready.Contains(v.seq)
}

// IndexLastValues reads a queue with a LastValueKey that has been restored, to
// learn its keys. Call it outside a Tx.
func (b *Broker) IndexLastValues(q *Queue) error {
	if q.opts.LastValueKey == "" {
		return nil
	}
	return b.walk(q, nil, func(tx *Tx, l *lane, e Entry) bool {
		key, ok := q.lastValueKey(e.Msg)
		if !ok {
			return true
		}
		// Only the clock orders the entries of two lanes. If it cannot, both stay.
		other, had := q.values.newest[key]
		switch inLane := q.laneOf(other.seq) == l && e.Msg.Attempts == 0; {
		case other.seq == e.Seq:
		case !had || other.time < e.Msg.Time || inLane && other.seq < e.Seq:
			tx.supersede(q, e)
		case other.time > e.Msg.Time || inLane:
			l.ready.Remove(e.Seq, e.Seq+1)
			tx.dropReplaced(l, e.Seq, e.Msg.Size())
		}
		return true
	})
}

// supersede makes an entry the newest of its key, and drops the one that was, if that is ready.
func (tx *Tx) supersede(q *Queue, e Entry) {
	key, ok := q.lastValueKey(e.Msg)
	if !ok {
		return
	}
	old := q.values.newest[key]
	_, lent := q.values.lent[old.seq]
	resting := old.resting && old.seq != e.Msg.Origin
	if e.Msg.Attempts > 0 && old.time >= e.Msg.Time && (lent && !old.resting || resting || q.isWaiting(old)) {
		return // another attempt replaces only what is older
	}
	q.values.newest[key] = lastValue{seq: e.Seq, time: e.Msg.Time, size: uint32(e.Msg.Size())}
	if resting {
		q.values.overtaken[restingValue{key, old.seq}] = true
	} else if q.isWaiting(old) {
		l := q.laneOf(old.seq)
		l.ready.Remove(old.seq, old.seq+1)
		tx.dropReplaced(l, old.seq, int64(old.size))
	}
}

// dropReplaced settles an entry that is neither ready nor held, for a newer one.
func (tx *Tx) dropReplaced(l *lane, seq uint64, size int64) {
	tx.b.count(l.q, Replaced, 1)
	carrying := tx.carrying
	tx.carrying = true // the old value is safe to lose only once the new one is kept
	tx.settle(l, seq, size)
	tx.carrying = carrying
}

// replaces returns the size of the ready entry that a new message would replace.
func (q *Queue) replaces(m *Message) (size int64, ok bool) {
	key, ok := q.lastValueKey(m)
	if !ok {
		return 0, false
	}
	old := q.values.newest[key]
	return int64(old.size), q.isWaiting(old)
}

func (q *Queue) unindex(e Entry) {
	if key, ok := q.lastValueKey(e.Msg); ok && q.values.isNewest(key, e.Seq) {
		delete(q.values.newest, key)
	}
}

func (x *valueIndex) isNewest(key keyHash, seq uint64) bool {
	v := x.newest[key]
	return v.seq == seq && !v.resting
}

// lend notes that a consumer holds an entry. One that an MQTT peer has at QoS 2
// is never replaced, or its identifier would not be released.
func (q *Queue) lend(e Entry) {
	if e.QoS() == 2 && !q.opts.Priorities {
		q.unindex(e)
	} else if key, ok := q.lastValueKey(e.Msg); ok && q.values.isNewest(key, e.Seq) {
		q.values.lent[e.Seq] = key
	}
}

// takeBack notes that a held entry has come back, and reports whether a newer
// message has had its key meanwhile.
func (q *Queue) takeBack(seq uint64) (replaced bool) {
	if q.extras == nil || q.values == nil {
		return false
	}
	key, lent := q.values.lent[seq]
	delete(q.values.lent, seq)
	return lent && !q.values.isNewest(key, seq)
}

// settled forgets an entry that was held.
func (x *valueIndex) settled(seq uint64) {
	key, lent := x.lent[seq]
	if delete(x.lent, seq); lent && x.isNewest(key, seq) {
		delete(x.newest, key)
	}
}

// rest notes that a copy of an entry has been scheduled for another attempt.
func (q *Queue) rest(seq uint64, m *Message) {
	if key, ok := q.lastValueKey(m); ok && q.values.isNewest(key, seq) {
		q.values.newest[key] = lastValue{seq: m.Origin, time: m.Time, resting: true}
	}
}

// isOvertaken reports whether a newer message has had the key of one whose
// redelivery delay is over.
func (q *Queue) isOvertaken(m *Message) bool {
	key, ok := q.lastValueKey(m)
	if !ok {
		return false
	}
	id := restingValue{key, m.Origin}
	overtaken := q.values.overtaken[id]
	delete(q.values.overtaken, id)
	return overtaken || q.values.newest[key].time > m.Time // after a restart only the clock tells
}
