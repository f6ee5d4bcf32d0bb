package broker

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"

	"weir/broker/topic"
)

const pausedPrefix = "paused/"

// ErrNoQueue means that no queue has a name.
var ErrNoQueue = errors.New("there is no such queue")

// Find returns a queue by its name in Status, or a named queue by its own.
func (tx *Tx) Find(name string) (*Queue, error) {
	if q := cmp.Or(tx.Queue(name), tx.Queue(namedPrefix+name), tx.Queue(durablePrefix+name)); q != nil {
		return q, nil
	}
	return nil, fmt.Errorf("%w as %.80q", ErrNoQueue, name)
}

// Definition returns what a named queue is, and whether the configuration declares it.
func (tx *Tx) Definition(q *Queue) (def *Definition, declared bool) {
	if q.extras == nil || q.named == nil {
		return nil, false
	}
	return new(q.named.Definition), q.named.declared
}

// Vouched reports whether a queue is a named one whose messages no client could choose.
func (tx *Tx) Vouched(q *Queue) bool { return q.extras != nil && q.named != nil && q.named.vouched() }

// Create makes a named queue that stays until it is removed. It takes over any
// orphaned backlog of that name.
func (tx *Tx) Create(def Definition) (*Queue, error) {
	switch def.Kept = true; {
	case tx.named(def.Name) != nil:
		return nil, fmt.Errorf("there is already a queue %.80q", def.Name)
	case strings.HasPrefix(def.Address, TempPrefix):
		return nil, errors.New("that address is for temporary queues")
	case tx.b.failure != nil:
		return nil, ErrStoreFull
	}
	return tx.create(def)
}

// Remove deletes an orphan, or a named queue that the configuration does not
// declare, with its messages. Its consumers are told.
func (tx *Tx) Remove(q *Queue) error {
	if def, declared := tx.Definition(q); declared {
		return errors.New("the configuration declares it: remove it there, or purge it")
	} else if def == nil && q.claimed {
		return errors.New("it belongs to a session, a subscriber or a route: end or remove that, or purge it")
	}
	tx.dismiss(q)
	tx.DeleteQueue(q)
	return nil
}

func pausedKey(q *Queue) string {
	return string(binary.BigEndian.AppendUint64([]byte(pausedPrefix), q.ID()))
}

// SetPaused stops a queue's deliveries, or starts them again. It goes on taking
// messages, and a durable one stays paused through a restart.
func (tx *Tx) SetPaused(q *Queue, paused bool) {
	if q.paused == paused {
		return
	}
	if q.paused = paused; paused {
		tx.Put(pausedKey(q), []byte{})
	} else {
		tx.Delete(pausedKey(q))
	}
	tx.touch(q)
}

func (tx *Tx) restorePaused(queues map[uint64]*Queue) error {
	return tx.b.Records(pausedPrefix, func(key string, _ []byte) {
		if q := queues[binary.BigEndian.Uint64([]byte(key[len(pausedPrefix):]))]; q != nil {
			q.paused = true
		} else {
			tx.Delete(key)
		}
	})
}

// Browse returns messages of a queue, and leaves them there. It stops at so many, or so many bytes.
func (b *Broker) Browse(q *Queue, pick Pick, count int, size int64) (items []Item, p Pass, err error) {
	p, err = b.each(q, pick, false, func(_ *Tx, item Item) verdict {
		if len(items) >= count || size < 0 {
			return stop
		}
		item.ID, item.Msg = item.id(), item.Msg.detached()
		items, size = append(items, item), size-item.Msg.Size()
		return keep
	})
	return items, p, err
}

// Purge discards messages of a queue. Those that consumers hold stay theirs.
func (b *Broker) Purge(q *Queue, pick Pick) (Pass, error) {
	return b.each(q, pick, true, func(*Tx, Item) verdict { return purge })
}

// accepts reports why an operator cannot put a message in a queue, or nil.
func (tx *Tx) accepts(q *Queue, m *Message, scheduled bool) error {
	switch {
	case q.deleted || !q.claimed || !q.opts.Durable || q.isHistory:
		return fmt.Errorf("%.80q is not a durable queue that is in use", q.name)
	case q.screensOut(m):
		return fmt.Errorf("the client of %.80q may not read %.80q", q.name, m.Topic)
	}
	return tx.takes(q, m, scheduled)
}

// put adds a copy of a message to a queue, as one that has had no attempt.
func (tx *Tx) put(q *Queue, draft Message, due int64) {
	draft.Attempts, draft.Origin, draft.replayed = 0, 0, false
	m, grant := tx.copyOf(&draft), &Grant{QoS: 2, KeepRetain: true}
	if !q.opts.KeepQoS0 { // a session, which would drop QoS 0 and may not have asked for 2
		m.QoS, grant.QoS = max(m.QoS, 1), 1
	}
	if due > tx.now {
		q.counters.Accepted++
		tx.schedule(q, m, grant, due)
	} else {
		tx.enqueue(q, m, grant)
	}
}

// MoveTo moves messages to the end of another queue, each in one commit. A full
// store does not stop it, as that may be the way to drain one.
func (b *Broker) MoveTo(q, to *Queue, pick Pick) (p Pass, refusal error) {
	if q == to {
		return p, errors.New("the two queues are the same")
	}
	p, err := b.each(q, pick, true, func(tx *Tx, item Item) verdict {
		if refusal = tx.accepts(to, item.Msg, item.Due != 0); errors.Is(refusal, ErrStoreFull) {
			refusal = b.failure
		}
		if refusal != nil {
			return stop
		}
		tx.put(to, *item.Msg, item.Due)
		return carry
	})
	return p, cmp.Or(err, refusal)
}

// Insert adds a message to one queue, within its limits and the store's. It
// keeps its Time if it has one, and is ready at due.
func (tx *Tx) Insert(q *Queue, m Message, due int64) error {
	if err := topic.CheckName(m.Topic); err != nil {
		return err
	}
	if byHeader, _ := tx.readHeaders(&m); due == 0 {
		due = byHeader
	}
	if m.Time == 0 || m.Time > tx.now {
		m.Time = tx.now
	}
	err := tx.accepts(q, &m, due > tx.now)
	if err == nil {
		tx.put(q, m, due)
	}
	return err
}
