package broker

import (
	"bytes"
	"encoding/binary"
	"time"

	"weir/internal/binread"
)

// A scheduled message waits as a record, whose key is its queue, its time and a
// serial number. The store keeps those in order, so they take no memory.
const (
	scheduledPrefix = "scheduled/"
	pastAllKeys     = "\xff"
	// promoteBytes is how much of one queue falls due in one step.
	promoteBytes = 512 << 10
	// expiryRest is how many times its own duration passes between two
	// searches for expired messages.
	expiryRest = 20
)

func scheduledKey(numbers ...uint64) string {
	key := []byte(scheduledPrefix)
	for _, n := range numbers {
		key = binary.BigEndian.AppendUint64(key, n)
	}
	return string(key)
}

func parseScheduledKey(key string) (queue uint64, due int64, serial uint64) {
	numbers := []byte(key[len(scheduledPrefix):])
	return binary.BigEndian.Uint64(numbers), int64(binary.BigEndian.Uint64(numbers[8:])), binary.BigEndian.Uint64(numbers[16:])
}

func readScheduled(value []byte) (*Message, *Grant, error) {
	m, r := new(Message), binread.Reader{Rest: value}
	grant := readGrant(&r)
	m.Read(&r)
	return m, grant, r.Err
}

// schedule keeps a message out of a queue until a time.
func (tx *Tx) schedule(q *Queue, m *Message, grant *Grant, due int64) {
	tx.b.lastTimed++
	key := scheduledKey(q.ID(), uint64(due), tx.b.lastTimed)
	q.extra().firstKey = min(q.extra().firstKey, key)
	tx.Put(key, m.Append(grant.append(make([]byte, 0, m.Size()+40))))
	tx.await([]haste{hasteLazy, hasteWaiting, hasteNow}[m.QoS]).pinned = true
	q.scheduled.add(m.Size())
	tx.schedulerDue(q, due)
}

func (tx *Tx) schedulerDue(q *Queue, due int64) {
	if due = earlier(q.nextDue, due); due != q.nextDue {
		q.nextDue, tx.b.timed[q] = due, struct{}{}
		tx.b.scheduleKick.Wake()
	}
}

func (tx *Tx) restoreScheduled(queues map[uint64]*Queue) error {
	return tx.b.Records(scheduledPrefix, func(key string, value []byte) {
		id, due, serial := parseScheduledKey(key)
		tx.b.lastTimed = max(tx.b.lastTimed, serial)
		if m, _, err := readScheduled(value); err != nil || queues[id] == nil {
			tx.Delete(key)
		} else {
			queues[id].extra().scheduled.add(m.Size())
			queues[id].counters.Accepted++
			tx.schedulerDue(queues[id], due)
		}
	})
}

// runScheduler moves messages into their queues as they fall due.
func (b *Broker) runScheduler() {
	pub := &Publisher{Waker: b.scheduleKick}
	for {
		due := map[*Queue]string{}
		tx := b.Begin(pub)
		now, wait := tx.now, never
		for q := range b.timed {
			if q.nextDue <= now {
				due[q], q.firstKey, q.nextDue = q.firstKey, pastAllKeys, 0
				delete(b.timed, q)
				tx.Sync() // so that the store shows all that is due, and none that has been moved
			} else {
				wait = min(wait, time.Duration(min(q.nextDue-now, maxDelay))*time.Millisecond)
			}
		}
		for r := tx.End(); !r.Done(); {
			if !b.sleep(never) {
				return
			}
		}
		for q, from := range due {
			b.promote(q, from, now)
		}
		if len(due) == 0 && !b.sleep(wait) {
			return
		}
	}
}

// sleep waits until the scheduler is woken, and reports whether to go on.
func (b *Broker) sleep(limit time.Duration) bool {
	select {
	case <-b.scheduleKick:
	case <-time.After(limit):
	case <-b.closing:
		return false
	}
	return true
}

// promote takes one step through a queue's messages that were due by a time, from a key on.
func (b *Broker) promote(q *Queue, from string, now int64) {
	b.unscheduling.Lock()
	defer b.unscheduling.Unlock()
	tx := b.Begin(nil)
	deleted := q.deleted
	tx.End()
	var found []Record
	var size int
	var next int64
	prefix, rest := scheduledKey(q.ID()), pastAllKeys
	err := b.store.Scan(prefix, max(prefix, from), func(key string, value []byte) bool {
		if _, due, _ := parseScheduledKey(key); due > now && !deleted || size > promoteBytes {
			next, rest = due, key
			return false
		}
		found, size = append(found, Record{key, bytes.Clone(value)}), size+len(value)+messageOverhead
		return true
	})
	if err != nil {
		b.log.Error("reading scheduled messages failed, and will be tried again", "queue", q.name, "error", err)
		found, next, rest = nil, now+sweepInterval.Milliseconds(), from
	}
	tx = b.Begin(nil)
	defer tx.End()
	q.firstKey = min(q.firstKey, rest)
	for _, record := range found {
		tx.Delete(record.Key)
		m, grant, err := readScheduled(record.Value)
		if q.scheduled.remove(m.Size()); err != nil || q.deleted {
			continue
		}
		if q.history != nil {
			delete(q.history.resting, m.Origin)
		}
		if m.Attempts > 0 && q.isOvertaken(m) {
			b.count(q, Replaced, 1)
			continue
		} else if m.Attempts == 0 && q.opts.LastValueKey != "" {
			m.Time = tx.now // it is the newest value now, and must be so after a restart
		}
		m.receipt = tx.own()
		if tx.Pin(int64(len(record.Value)), 1); min(m.QoS, grant.QoS) == 0 && !q.opts.KeepQoS0 {
			q.counters.Accepted--
			tx.enqueueVolatile(q, m, grant)
		} else {
			tx.place(q, m, grant, fallenDue)
		}
	}
	switch {
	case q.deleted && (next != 0 || !deleted):
		tx.schedulerDue(q, 1)
	case next != 0:
		tx.schedulerDue(q, next)
	case q.nextDue == 0 && q.scheduled.messages > 0:
		b.count(q, Damaged, q.scheduled.messages)
		q.scheduled = load{}
	}
}

// runExpirer moves messages to their expiry addresses as they expire. It may
// read whole backlogs, which scheduled messages must not wait for.
func (b *Broker) runExpirer() {
	pub := &Publisher{}
	for {
		select {
		case <-b.expiryKick:
		case <-b.closing:
			return
		}
		tx := b.Begin(nil)
		queues, start := tx.expiring(), time.Now()
		tx.End()
		for _, q := range queues {
			b.expireAll(q, pub)
		}
		select {
		case <-time.After(expiryRest * time.Since(start)):
		case <-b.closing:
			return
		}
	}
}

// expiring returns the queues that have an expiry address, and a message that
// may have expired somewhere behind the front.
func (tx *Tx) expiring() (queues []*Queue) {
	for q := range tx.b.expirers {
		queues, q.nextExpiry = append(queues, q), 0
	}
	clear(tx.b.expirers)
	return queues
}

func (b *Broker) expireAll(q *Queue, pub *Publisher) {
	err := b.walk(q, pub, func(tx *Tx, l *lane, e Entry) bool {
		if e.Msg.expired(tx.now) {
			tx.expire(l, e)
		} else {
			q.nextExpiry = earlier(q.nextExpiry, e.Msg.Expires)
		}
		return true
	})
	if err != nil { // they still go when they reach the front
		b.log.Debug("looking for expired messages failed", "queue", q.name, "error", err)
	}
}
