package broker

import "weir/broker/props"

// TopicKey is the QueueOptions.LastValueKey that keeps the newest message of each topic.
const TopicKey = "$topic"

// lastValue is the ready entry that has a key.
type lastValue struct {
	seq  uint64
	size int64
}

func (q *Queue) lastValueKey(m *Message) (keyHash, bool) {
	key, ok := m.Topic, true
	if q.opts.LastValueKey != TopicKey {
		key, ok = props.Find(m.Props, props.User, q.opts.LastValueKey)
	}
	// A message that is being tried again is older than any that is waiting.
	if !ok || m.Attempts > 0 {
		return keyHash{}, false
	}
	return hashKey("", key), true
}

// IndexLastValues reads a queue with a LastValueKey that has been restored, to
// learn its keys. Call it outside a Tx, before the queue takes messages.
func (b *Broker) IndexLastValues(q *Queue) error {
	if q.opts.LastValueKey == "" {
		return nil
	}
	return b.walk(q, nil, func(tx *Tx, _ *lane, e Entry) bool {
		tx.supersede(q, e)
		return true
	})
}

// supersede drops the ready entry that has the same key as a newer one.
func (tx *Tx) supersede(q *Queue, e Entry) {
	key, ok := q.lastValueKey(e.Msg)
	if !ok {
		return
	}
	if q.extra().lastValues == nil {
		q.lastValues = map[keyHash]lastValue{}
	}
	old, had := q.lastValues[key]
	q.lastValues[key] = lastValue{e.Seq, e.Msg.Size()}
	if l := q.laneOf(old.seq); had && l.ready.Contains(old.seq) {
		l.ready.Remove(old.seq, old.seq+1)
		tx.b.count(q, Replaced, 1)
		carrying := tx.carrying
		tx.carrying = true // the old value is safe to lose only once the new one is kept
		tx.settle(l, old.seq, old.size)
		tx.carrying = carrying
	}
}

func (q *Queue) unindex(e Entry) {
	if key, ok := q.lastValueKey(e.Msg); ok && q.extras != nil && q.lastValues[key].seq == e.Seq {
		delete(q.lastValues, key)
	}
}
