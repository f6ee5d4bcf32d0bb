package mqtt

import (
	"weir/broker"
	"weir/broker/front"
	"weir/broker/mqtt/wire"
)

// ownIDs is how many packet identifiers, from 1, are for the session's own
// queue. The rest are for shared subscriptions.
const ownIDs = 3<<14 - 1

func packetID(seq uint64) uint16 { return uint16(seq%ownIDs) + 1 }

// held returns the entry of the session's queue that was sent with an
// identifier, and the QoS at which it was, or 0 if there is none.
func (c *conn) held(tx *broker.Tx, id uint16) (seq uint64, qos byte) {
	oldest, holding := tx.Oldest(c.consumer)
	if !holding || id == 0 || id > ownIDs {
		return 0, 0
	}
	seq = oldest + (uint64(id)+ownIDs-uint64(packetID(oldest)))%ownIDs
	qos, _ = tx.Holds(c.consumer, seq)
	return seq, qos
}

// acknowledge takes a PUBACK. One for nothing is ignored: after a crash the
// client may answer a delivery that the broker no longer knows of.
func (c *conn) acknowledge(tx *broker.Tx, ack wire.Ack) {
	c.credited = true
	if id := ack.ID; id > ownIDs {
		d, ok := c.shared[id]
		if delete(c.shared, id); ok && d.declared && ack.Reason.Failed() {
			tx.Reject(d.consumer, d.seq, broker.Rejection{Reason: "an MQTT client answered " + ack.Reason.String()})
		} else if ok {
			tx.Ack(d.consumer, d.seq)
		}
	} else if seq, qos := c.held(tx, id); qos == 1 {
		tx.Ack(c.consumer, seq)
	}
}

// release is a QoS 2 delivery that the client has received.
type release struct {
	seq       uint64
	completed bool
	// forgotten is done once the store knows that it is completed. Until then a
	// crash would repeat its PUBREL, so its identifier cannot be used again.
	forgotten *broker.Receipt
}

// findRelease returns the delivery that waits for a PUBCOMP with this identifier.
func (s *session) findRelease(id uint16) *release {
	// Clients complete in order, so start after those that are completed.
	n := s.outgoing.Len()
	for i := range n {
		if r := s.outgoing.At((n - s.releasing + i) % n); !r.completed && packetID(r.seq) == id {
			return r
		}
	}
	return nil
}

// received takes a PUBREC. The message leaves the queue, and the release that
// replaces it is on disk before the PUBREL lets the client forget it.
func (c *conn) received(tx *broker.Tx, ack wire.Ack) {
	s, answer := c.session, wire.Ack{Type: wire.Pubrel, ID: ack.ID}
	seq, qos := c.held(tx, ack.ID)
	if qos == 2 {
		tx.Ack(c.consumer, seq)
	}
	switch {
	case ack.Reason.Failed(): // [MQTT-4.4.0-2]
		c.credited = true
		return
	case qos == 2:
		s.awaitComplete(tx, seq)
	case s.findRelease(ack.ID) == nil:
		answer.Reason = wire.PacketIDNotFound
	}
	if s.Durable {
		tx.Sync()
	}
	c.Pending = answer.Append(c.Pending, c.version)
}

func (s *session) awaitComplete(tx *broker.Tx, seq uint64) {
	s.outgoing.Push(release{seq: seq})
	if s.releasing++; s.Durable {
		tx.Put(s.numberKey(outgoingKey, seq), []byte{})
	}
}

// withdraw drops a QoS 2 delivery that the client may have had, and may no
// longer read. A PUBREL frees its identifier either way.
func (c *conn) withdraw(tx *broker.Tx, seq uint64) {
	tx.Drop(c.consumer, seq, broker.Denied)
	c.session.awaitComplete(tx, seq)
	c.Pending = wire.Ack{Type: wire.Pubrel, ID: packetID(seq)}.Append(c.Pending, c.version)
	c.Queue(front.Reply{})
}

// complete takes a PUBCOMP.
func (c *conn) complete(tx *broker.Tx, id uint16) {
	s := c.session
	r := s.findRelease(id)
	if r == nil {
		return
	}
	r.completed, c.credited = true, true
	if s.releasing--; s.Durable {
		tx.Delete(s.numberKey(outgoingKey, r.seq))
		tx.SyncSoon()
		r.forgotten = tx.Receipt()
	}
}

// oldestRelease returns the lowest sequence number whose identifier is still
// taken by a release, or 0.
func (s *session) oldestRelease() uint64 {
	for s.outgoing.Len() > 0 {
		if r := s.outgoing.At(0); !r.completed || !r.forgotten.Done() {
			return r.seq
		}
		s.outgoing.Pop()
	}
	return 0
}

// resendReleases repeats the PUBRELs of a resumed session: [MQTT-4.4.0-1].
func (c *conn) resendReleases() {
	s := c.session
	if s.releasing == 0 {
		return
	}
	for i := range s.outgoing.Len() {
		if r := s.outgoing.At(i); !r.completed {
			c.Pending = wire.Ack{Type: wire.Pubrel, ID: packetID(r.seq)}.Append(c.Pending, c.version)
		}
	}
	tx := c.srv.broker.Begin(&c.publisher)
	tx.Sync()
	c.Queue(front.Reply{Receipt: tx.End(), First: true})
}

func (s *session) hold(id uint16) {
	if s.incoming == nil {
		s.incoming = map[uint16]struct{}{}
	}
	s.incoming[id] = struct{}{}
}

// release takes a PUBREL. The identifier is forgotten on disk before the
// PUBCOMP, or after a crash its next use would be taken for a repeat.
func (c *conn) release(tx *broker.Tx, id uint16) {
	s, answer := c.session, wire.Ack{Type: wire.Pubcomp, ID: id}
	if _, ok := s.incoming[id]; !ok {
		answer.Reason = wire.PacketIDNotFound
	} else if delete(s.incoming, id); s.Durable {
		tx.Delete(s.numberKey(incomingKey, uint64(id)))
	}
	if s.Durable {
		tx.Sync()
	}
	c.next.Answers++
	c.Pending = answer.Append(c.Pending, c.version)
}
