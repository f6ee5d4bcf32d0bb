package mqtt

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"strings"

	"weir/broker"
	"weir/broker/selector"
)

// The keys of a session's records. All but the first go on with the client
// identifier, a NUL, which no identifier holds, and the thing's own name.
const (
	sessionKey      = "mqtt/session/"
	subscriptionKey = "mqtt/subscription/"
	incomingKey     = "mqtt/incoming/"
	outgoingKey     = "mqtt/outgoing/"
	topicKey        = "mqtt/topic/"
)

func (s *session) key(kind, name string) string { return kind + s.id + "\x00" + name }

func (s *session) numberKey(kind string, n uint64) string {
	return s.key(kind, string(binary.BigEndian.AppendUint64(make([]byte, 0, 8), n)))
}

func encode[T state | subscription](record T) []byte {
	data, _ := json.Marshal(record) // these types always encode
	return data
}

// save stores the session's state, if it has any worth keeping, and reports
// whether that changed the store.
func (s *session) save(tx *broker.Tx) (changed bool) {
	tx.Charge(-s.charged)
	s.charged = 0
	if w := cmp.Or(s.Will, s.Spent); !s.ended && w != nil {
		s.charged = len(w.Topic) + len(w.Payload) + len(w.Props)
		tx.Charge(s.charged)
	}
	keep := !s.ended && (s.Durable || s.Will != nil)
	if keep {
		tx.Put(sessionKey+s.id, encode(s.state))
	} else if s.saved {
		tx.Delete(sessionKey + s.id)
	}
	changed, s.saved = keep || s.saved, keep
	return changed
}

// forget deletes all of an ended session's records.
func (s *session) forget(tx *broker.Tx) {
	for _, t := range s.topics {
		tx.Charge(-topicCost(t.name))
	}
	if s.save(tx); !s.Durable {
		return
	}
	tx.TrySync()
	for _, filter := range tx.Filters(s.queue) {
		tx.Delete(s.key(subscriptionKey, filter))
	}
	for _, sh := range s.shares {
		tx.Delete(s.key(subscriptionKey, sh.group.name))
	}
	for id := range s.incoming {
		tx.Delete(s.numberKey(incomingKey, uint64(id)))
	}
	for i := range s.outgoing.Len() {
		tx.Delete(s.numberKey(outgoingKey, s.outgoing.At(i).seq))
	}
	for _, t := range s.topics {
		tx.Delete(s.numberKey(topicKey, uint64(t.id)))
	}
}

// restore rebuilds the sessions from their records.
func (srv *Server) restore() error {
	var failures error
	each := func(kind string, restore func(tx *broker.Tx, s *session, name string, value []byte) bool) {
		failures = errors.Join(failures, srv.broker.Records(kind, func(key string, value []byte) {
			id, name, _ := strings.Cut(key[len(kind):], "\x00")
			tx := srv.broker.Begin(nil)
			defer tx.End()
			s := srv.sessions[id]
			if kind == sessionKey {
				s, name = nil, id
			} else if s == nil || !s.Durable { // damage took its session
				tx.Delete(key)
				return
			}
			if !restore(tx, s, name, value) {
				tx.Delete(key)
				srv.log.Error("a stored record cannot be read, and is dropped", "key", key)
			}
		}))
	}
	each(sessionKey, func(tx *broker.Tx, _ *session, id string, value []byte) bool {
		var stored state
		if json.Unmarshal(value, &stored) != nil {
			return false
		}
		s := srv.newSession(tx, id, stored)
		s.saved, s.Expiry = true, srv.capExpiry(s.Expiry)
		first, _ := tx.Front(s.queue)
		tx.SetSent(s.queue, min(s.Sent, first+ownIDs))
		return true
	})
	each(subscriptionKey, func(tx *broker.Tx, s *session, filter string, value []byte) bool {
		var sub subscription
		if json.Unmarshal(value, &sub) != nil {
			return false
		}
		parsed, err := selector.Parse(sub.Selector)
		if err == nil {
			s.bind(tx, filter, sub, parsed)
		}
		return err == nil
	})
	each(incomingKey, func(_ *broker.Tx, s *session, id string, _ []byte) bool {
		s.hold(uint16(binary.BigEndian.Uint64([]byte(id))))
		return true
	})
	each(outgoingKey, func(_ *broker.Tx, s *session, seq string, _ []byte) bool {
		s.outgoing.Push(release{seq: binary.BigEndian.Uint64([]byte(seq))})
		s.releasing++
		return true
	})
	each(topicKey, func(tx *broker.Tx, s *session, id string, name []byte) bool {
		tx.Charge(topicCost(string(name)))
		s.topics = append(s.topics, topicID{string(name), uint16(binary.BigEndian.Uint64([]byte(id)))})
		return true
	})
	return failures
}
