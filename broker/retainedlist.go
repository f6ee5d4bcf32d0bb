package broker

import (
	"cmp"

	"weir/broker/topic"
)

// eachRetained visits the stored values that match a filter, from a topic on,
// until visit returns false or a step's worth has been looked at. It returns
// the topic to go on from, if there is one.
func (b *Broker) eachRetained(filter, from string, visit func(name string, value []byte) bool) (next string, err error) {
	prefix, _ := topic.Prefix(filter)
	_ = b.Flush() // a store that cannot write can still be read
	looked := 0
	err = b.store.Scan(retainedPrefix+prefix, retainedPrefix+max(prefix, from), func(key string, value []byte) bool {
		name := key[len(retainedPrefix):]
		if looked++; looked > feedKeys || topic.Match(filter, name) && !visit(name, value) {
			next = name
		}
		return next == ""
	})
	return next, err
}

// ListRetained returns retained values in order of topic, up to so many or so
// many bytes, and the topic to go on from, if there is one. Call it outside a Tx.
func (b *Broker) ListRetained(filter, from string, count int, size int64) (values []*Message, next string, err error) {
	next, err = b.eachRetained(filter, from, func(_ string, value []byte) bool {
		if len(values) >= count || size < 0 {
			return false
		}
		if m, _ := readRetained(value, b.Now()); m != nil {
			values, size = append(values, m.detached()), size-m.Size()
		}
		return true
	})
	return values, next, err
}

// ClearRetained removes the retained values that match a filter, and tells no
// subscriber. It returns how many. Call it outside a Tx.
func (b *Broker) ClearRetained(filter string) (count uint64, err error) {
	for from, more := "", true; more && err == nil; more = from != "" {
		var names []string
		from, err = b.eachRetained(filter, from, func(name string, _ []byte) bool {
			names = append(names, name)
			return true
		})
		tx := b.Begin(nil)
		for _, name := range names {
			tx.retain(&Message{Topic: name})
		}
		tx.End()
		count += uint64(len(names))
	}
	return count, cmp.Or(err, b.Flush())
}
