package mqtt

import (
	"iter"
	"slices"
	"time"

	"weir/broker"
	"weir/broker/mqtt/wire"
)

// sensorState is what a session stores for a client that speaks MQTT-SN.
type sensorState struct {
	// Sensor means that its last connection was adapted.
	Sensor bool `json:"sensor,omitempty"`
	// Spent is a will that was sent or spared, and holds again for the next connection.
	Spent *will `json:"spent,omitempty"`
	// Sleep is how long the client may be silent, in seconds, if it is one that
	// sleeps and is not known to have gone. Its will waits for so long.
	Sleep uint32 `json:"sleep,omitempty"`
}

// topicID is a topic that has been registered.
type topicID struct {
	name string
	id   uint16
}

func topicCost(name string) int { return 96 + len(name) }

// takeWill returns the session's will, which it then no longer has.
func (s *session) takeWill() *will {
	w := s.Will
	if s.Will = nil; s.Sensor {
		s.Spent = w
	}
	return w
}

// greetSensor sets what a session keeps for MQTT-SN, for a connection that may be nil.
func (s *session) greetSensor(a *Adapted, old *will, resumed bool) {
	if a == nil {
		s.sensorState = sensorState{}
		return
	}
	if a.keepWill && s.Sensor {
		if s.Will = old; old == nil {
			s.Will = s.Spent
		}
	}
	s.Sensor, s.Spent, a.resumed = true, nil, resumed
}

// Sleeping returns how long a client may be silent, if it has no connection only
// because the gateway or its listener was restarted.
func (srv *Server) Sleeping(id string) (limit time.Duration) {
	srv.withSession(id, func(s *session) {
		if s.conn == nil {
			limit = seconds(s.Sleep)
		}
	})
	return limit
}

// SetAsleep says how the client is to be listed.
func (a *Adapted) SetAsleep(asleep bool) {
	a.session.mu.Lock()
	defer a.session.mu.Unlock()
	if a.asleep != asleep {
		a.asleep, a.since = asleep, time.Now()
	}
}

// SetSleep notes how long the client may be silent. To spare the flash, the stored
// time follows only if it is too short, or twice too long.
func (a *Adapted) SetSleep(limit time.Duration) *broker.Receipt {
	return a.act(func(tx *broker.Tx, s *session) {
		if n := uint32((limit + time.Second - 1) / time.Second); s.Durable && (n > s.Sleep || n < s.Sleep/2) {
			s.Sleep = n
			s.save(tx)
			tx.TrySync()
		}
	})
}

// Will returns a copy of the will, or nil.
func (a *Adapted) Will() *wire.Message {
	a.session.mu.Lock()
	defer a.session.mu.Unlock()
	w := a.session.Will
	if w == nil || a.over {
		return nil
	}
	return &wire.Message{Topic: w.Topic, Payload: w.Payload, QoS: w.QoS, Retain: w.Retain}
}

// SetWill replaces the will, or with nil removes it.
func (a *Adapted) SetWill(m *wire.Message) (*broker.Receipt, error) {
	if err := a.srv.affords(a.session, "", m, true); err != nil {
		return nil, &wire.Error{Reason: wire.QuotaExceeded, Detail: err.Error()}
	}
	return a.act(func(tx *broker.Tx, s *session) {
		w := newWill(wire.Hello{Will: m})
		if slices.Equal(encode(state{Will: w}), encode(state{Will: s.Will})) {
			return
		}
		if s.Will = w; s.save(tx) {
			tx.TrySync()
		}
	}), nil
}

// Persist makes a clean session durable, with all that it holds.
func (a *Adapted) Persist() *broker.Receipt {
	return a.act(func(tx *broker.Tx, s *session) {
		if s.Durable {
			return
		}
		s.Durable, s.Expiry = true, a.srv.capExpiry(neverExpires)
		tx.Declare(s.queue.Name(), broker.QueueOptions{Durable: true, Owner: s.queue.Name()})
		filters := tx.Filters(s.queue)
		for _, sh := range s.shares {
			if filters = append(filters, sh.group.name); !sh.group.declared {
				tx.Declare(sh.group.name, broker.QueueOptions{Durable: true})
			}
		}
		for _, filter := range filters {
			sub, _ := s.subscription(tx, filter)
			tx.Put(s.key(subscriptionKey, filter), encode(sub))
		}
		for id := range s.incoming {
			tx.Put(s.numberKey(incomingKey, uint64(id)), []byte{})
		}
		for i := range s.outgoing.Len() {
			if r := s.outgoing.At(i); !r.completed {
				tx.Put(s.numberKey(outgoingKey, r.seq), []byte{})
			}
		}
		for _, t := range s.topics {
			tx.Put(s.numberKey(topicKey, uint64(t.id)), []byte(t.name))
		}
		s.save(tx)
		tx.TrySync()
	})
}

// Topics returns the session's topic ids.
func (a *Adapted) Topics() iter.Seq2[uint16, string] {
	return func(yield func(uint16, string) bool) {
		a.session.mu.Lock()
		defer a.session.mu.Unlock()
		for _, t := range a.session.topics {
			if !yield(t.id, t.name) {
				return
			}
		}
	}
}

// Affords reports whether there is memory to spare for a topic of this size.
func (a *Adapted) Affords(size int) bool {
	tx := a.srv.broker.Begin(nil)
	defer tx.End()
	return tx.Affords(size, false, false) == nil
}

// SetTopic gives a topic an id that is free, or with no name frees one.
func (a *Adapted) SetTopic(id uint16, name string) *broker.Receipt {
	return a.act(func(tx *broker.Tx, s *session) {
		var value []byte // nil deletes
		if name == "" {
			i := slices.IndexFunc(s.topics, func(t topicID) bool { return t.id == id })
			tx.Charge(-topicCost(s.topics[i].name))
			s.topics = slices.Delete(s.topics, i, i+1)
		} else {
			tx.Charge(topicCost(name))
			s.topics, value = append(s.topics, topicID{name, id}), []byte(name)
		}
		if s.Durable {
			tx.Put(s.numberKey(topicKey, uint64(id)), value)
			tx.Sync()
		}
	})
}
