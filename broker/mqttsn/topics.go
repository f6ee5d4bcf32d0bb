package mqttsn

import (
	"cmp"
	"fmt"
	"slices"

	"weir/broker"
	"weir/broker/mqttsn/packet"
	"weir/broker/topic"
)

const (
	// probeID is the topic id that no topic gets. See probeTopic.
	probeID = packet.MaxTopicID
	// fewTopics is how many a sensor may have even when memory is short.
	fewTopics = 8
)

// topics is a session's registered topics. The session stores their ids.
type topics struct {
	table  []registered
	lastID uint16
	uses   uint32
	// saved is done once the table is on the disk. No id is given out before
	// then, or after a crash it could come to mean another topic.
	saved *broker.Receipt
}

type registered struct {
	name string
	used uint32
	id   uint16
	// known means that the sensor has been told the id on this connection, and
	// declined that it has refused it, and so the topic's messages: §6.10.
	known, declined bool
}

func (s *sensor) restoreTopics() {
	s.topics = topics{}
	for id, name := range s.conn.Topics() {
		s.table, s.lastID = append(s.table, registered{name: name, id: id}), max(s.lastID, id)
	}
}

func (t *topics) forgetWhatItKnows() {
	for i := range t.table {
		t.table[i].known, t.table[i].declined = false, false
	}
}

// find returns an entry, which is valid until the next register, or nil.
func (t *topics) find(matches func(registered) bool) *registered {
	i := slices.IndexFunc(t.table, matches)
	if i < 0 {
		return nil
	}
	t.uses++
	t.table[i].used = t.uses
	return &t.table[i]
}

func (t *topics) byName(name string) *registered {
	return t.find(func(r registered) bool { return r.name == name })
}

func (t *topics) byID(id uint16) *registered {
	return t.find(func(r registered) bool { return r.id == id })
}

// register returns a topic's entry, making one if there is none. In a full table
// the stalest makes way: its id is then refused, and the sensor registers it again.
func (s *sensor) register(name string) *registered {
	if r := s.byName(name); r != nil {
		return r
	}
	limit := s.options().MaxTopics
	if len(s.table) >= fewTopics && !s.conn.Affords(len(name)) {
		limit = min(limit, len(s.table))
	}
	for len(s.table) >= limit {
		stalest := slices.MinFunc(s.table, func(a, b registered) int { return cmp.Compare(s.uses-b.used, s.uses-a.used) })
		s.table = slices.DeleteFunc(s.table, func(r registered) bool { return r.id == stalest.id })
		s.conn.SetTopic(stalest.id, "")
	}
	for taken := true; taken; taken = s.byID(s.lastID) != nil {
		s.lastID = s.lastID%(probeID-1) + 1
	}
	s.table, s.saved = append(s.table, registered{name: name, id: s.lastID}), s.conn.SetTopic(s.lastID, name)
	return s.byID(s.lastID)
}

// tell returns the id of a topic that the sensor has asked for.
func (s *sensor) tell(name string) uint16 {
	r := s.register(name)
	r.known, r.declined = true, false
	return r.id
}

// checkName reports why a topic cannot be kept for a sensor.
func checkName(name string) error {
	if len(name) > maxTopicName {
		return fmt.Errorf("a topic has at most %d bytes", maxTopicName)
	}
	return topic.CheckName(name)
}

// fixedName returns the topic that a packet names without registering it, or "".
func (o *Options) fixedName(p *packet.Packet) string {
	switch p.Naming {
	case packet.Predefined:
		return o.Predefined[p.TopicID]
	case packet.Short:
		return packet.ShortName(p.TopicID)
	}
	return ""
}
