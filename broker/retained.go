package broker

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"strings"

	"weir/broker/topic"
	"weir/internal/binread"
)

const (
	retainedPrefix = "retained/"
	feedPrefix     = "feed/"
	// One step of a feed reads this much, and looks at this many topics.
	feedBytes = 256 << 10
	feedKeys  = 20000
	// feedLow is the depth below which a queue is given its next step.
	feedLow = 64
)

// retain makes m its topic's retained value. Values live in the store alone.
func (tx *Tx) retain(m *Message) {
	key := retainedPrefix + m.Topic
	var value []byte
	if len(m.Payload) > 0 {
		value = m.Append(make([]byte, 0, m.Size()+64))
		if who := tx.pub.who(); who != nil {
			value = binread.AppendField(binread.AppendField(value, who.User), who.Client)
		}
	}
	tx.Put(key, value)
	tx.await([]haste{hasteLazy, hasteWaiting, hasteNow}[m.QoS]).pinned = true
	for f := range tx.b.feeds {
		switch {
		case !topic.Match(f.filter, m.Topic):
		case f.grant == nil:
			f.fresh[key] = value
		default:
			f.fresh[key] = nil // its binding brings this one
		}
	}
}

// Announce publishes one of the gateway's own values, if it has changed. It is
// retained in memory alone, so that it wears no flash, and is not counted as received.
func (tx *Tx) Announce(name, value string, qos byte) {
	b := tx.b
	if old := b.announced[name]; old != nil && string(old.Payload) == value {
		return
	}
	m := &Message{Topic: name, Payload: []byte(value), QoS: qos, Retain: true, Time: tx.now, receipt: tx.own()}
	b.announced[name] = m.detached()
	tx.Pin(m.Size(), 1)
	for _, t := range b.router.route(b.router.lookup(name, tx.pub.owner()), b.fieldsOf(m), Multicast) {
		if qos > 0 || len(t.queue.consumers) > 0 || t.queue.opts.KeepQoS0 {
			if tx.takes(t.queue, m, false) == nil || qos == 0 && !t.queue.opts.KeepQoS0 {
				tx.enqueue(t.queue, m, t.grant)
			}
		}
	}
}

// Retained returns a topic's retained value, or nil. Call it outside a Tx.
func (b *Broker) Retained(name string) (*Message, error) {
	f := &Feed{filter: name, next: retainedPrefix + name}
	tx := b.Begin(nil)
	value, pending := b.records[f.next]
	if m := b.announced[name]; m != nil {
		value, pending = m.Append(nil), true
	}
	if !pending {
		value, pending = b.writing[f.next]
	}
	tx.End()
	if !pending {
		if err := f.read(b.store); err != nil || len(f.found) == 0 {
			return nil, err
		}
		value = f.found[0].Value
	}
	if m, source := readRetained(value, b.Now()); m != nil && b.sourceMayRetain(source, name) {
		return m, nil
	}
	return nil, nil
}

// readRetained returns a stored value and the client that set it, or nil if it
// has been cleared, has expired or cannot be read.
func readRetained(value []byte, now int64) (m *Message, source *Principal) {
	m, r := new(Message), binread.Reader{Rest: value}
	if m.Read(&r); len(r.Rest) > 0 {
		source = &Principal{r.Alias(), r.Alias()}
	}
	if r.Err != nil || m.expired(now) {
		return nil, nil
	}
	return m, source
}

// Feed brings the retained values that match a filter to a queue.
//
// The first step goes in with the binding, so that up to feedBytes of values
// come before any live message. The rest follow as the consumer makes room, and
// leave out the values that were replaced meanwhile: an older value never
// follows a newer one.
type Feed struct {
	queue  *Queue
	filter string
	grant  *Grant // nil until SendRetained
	// fresh holds the values that are newer than the store may show; nil hides one.
	fresh map[string][]byte
	found []Record
	next  string // the key to go on from
	done  bool
	saved bool // a durable queue's feed goes on after a restart
}

func (f *Feed) key() string {
	return string(binary.BigEndian.AppendUint64([]byte(feedPrefix), f.queue.ID())) + f.filter
}

func (tx *Tx) restoreFeeds(queues map[uint64]*Queue) error {
	return tx.b.Records(feedPrefix, func(key string, value []byte) {
		r, name := binread.Reader{Rest: value}, key[len(feedPrefix):]
		f := &Feed{queue: queues[binary.BigEndian.Uint64([]byte(name))], filter: name[8:], grant: readGrant(&r), fresh: map[string][]byte{}, saved: true}
		if f.next = string(r.Bytes()); f.queue == nil || r.Err != nil {
			tx.Delete(key)
			return
		}
		tx.b.feeds[f], f.queue.feeds = struct{}{}, append(f.queue.feeds, f)
	})
}

// OpenFeed reads the first retained values for a valid filter. Call it outside
// a Tx, and then bind the filter and call SendRetained or CloseFeed in one.
func (b *Broker) OpenFeed(q *Queue, filter string) *Feed {
	prefix, exact := topic.Prefix(filter)
	f := &Feed{queue: q, filter: filter, fresh: map[string][]byte{}, next: retainedPrefix + prefix}
	tx := b.Begin(nil)
	b.feeds[f] = struct{}{}
	for _, records := range []map[string][]byte{b.writing, b.records} {
		if exact {
			if value, ok := records[f.next]; ok {
				f.fresh[f.next] = value
			}
			continue
		}
		for key, value := range records {
			if name, ok := strings.CutPrefix(key, retainedPrefix); ok && topic.Match(filter, name) {
				f.fresh[key] = value
			}
		}
	}
	for name, m := range b.announced {
		if topic.Match(filter, name) {
			f.fresh[retainedPrefix+name] = m.Append(nil)
		}
	}
	room := q.volatileBytes+q.main.tailBytes < b.queueBudget()
	tx.End()
	if room {
		_ = f.read(b.store) // the pager tries again, and reports a failure
	}
	return f
}

// read takes one step through the store.
func (f *Feed) read(store Store) error {
	prefix, exact := topic.Prefix(f.filter)
	var found []Record
	var size, keys int
	next, done := f.next, true
	err := store.Scan(retainedPrefix+prefix, f.next, func(key string, value []byte) bool {
		if keys++; size >= feedBytes || keys > feedKeys {
			next, done = key, false
			return false
		}
		if topic.Match(f.filter, key[len(retainedPrefix):]) {
			found = append(found, Record{key, bytes.Clone(value)})
			size += len(value) + messageOverhead
		}
		return !exact
	})
	if err != nil {
		return fmt.Errorf("retained values for %q: %w", f.filter, err)
	}
	f.found, f.next, f.done = found, next, done
	return nil
}

// SendRetained starts a feed's delivery, on the terms of grant.
func (tx *Tx) SendRetained(f *Feed, grant Grant) {
	q := f.queue
	if q.deleted {
		tx.CloseFeed(f)
		return
	}
	tx.closeFeeds(q, f.filter)
	grant.KeepRetain = true // [MQTT-3.3.1-9]
	f.grant = &grant
	q.feeds = append(q.feeds, f)
	for _, key := range slices.Sorted(maps.Keys(f.fresh)) {
		if value := f.fresh[key]; value != nil {
			tx.feed(f, Record{key, value})
			f.fresh[key] = nil
		}
	}
	tx.feedFound(f)
}

// CloseFeed abandons a feed.
func (tx *Tx) CloseFeed(f *Feed) {
	if delete(tx.b.feeds, f); f.saved {
		tx.Delete(f.key())
	}
	f.queue.feeds = slices.DeleteFunc(f.queue.feeds, func(other *Feed) bool { return other == f })
}

func (tx *Tx) closeFeeds(q *Queue, filter string) {
	if i := slices.IndexFunc(q.feeds, func(f *Feed) bool { return f.filter == filter }); i >= 0 {
		tx.CloseFeed(q.feeds[i])
	}
}

func (q *Queue) wantsFeed() bool {
	return len(q.feeds) > 0 && len(q.consumers) > 0 && q.available() < feedLow
}

// loadFeed takes a feed's next step. It ends tx while it reads, and returns the
// Tx that takes over.
func (tx *Tx) loadFeed(f *Feed) (*Tx, error) {
	b := tx.b
	tx.End()
	err := f.read(b.store)
	tx = b.Begin(nil)
	if _, open := b.feeds[f]; open && err == nil {
		tx.feedFound(f)
	}
	return tx, err
}

func (tx *Tx) feedFound(f *Feed) {
	for _, record := range f.found {
		if _, replaced := f.fresh[record.Key]; !replaced {
			tx.feed(f, record)
		}
	}
	if f.found = nil; f.done {
		tx.CloseFeed(f)
	} else if f.queue.opts.Durable {
		f.saved = true
		tx.Put(f.key(), binread.AppendField(f.grant.append(nil), f.next))
	}
	tx.touch(f.queue)
}

func (tx *Tx) feed(f *Feed, record Record) {
	q := f.queue
	m, source := readRetained(record.Value, tx.now)
	if m == nil {
		tx.Delete(record.Key)
	}
	if m == nil || q.screensOut(m) || !tx.b.sourceMayRetain(source, m.Topic) {
		return
	}
	if b := q.bindings.get(f.filter); b != nil && (!b.Selector.Match(tx.b.fieldsOf(m)) || slices.ContainsFunc(b.Except, tx.b.fieldsOf(m).matches)) {
		return
	}
	m.receipt = tx.own()
	tx.Pin(int64(len(record.Value)), 1)
	if min(m.QoS, f.grant.QoS) == 0 && !q.opts.KeepQoS0 && len(q.consumers) > 0 {
		tx.pushVolatile(q, m, f.grant) // the feed is paced, so none is dropped
	} else {
		tx.enqueue(q, m, f.grant)
	}
}
