package mqttsn

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"weir/broker"
	"weir/broker/mqtt"
	"weir/broker/mqtt/wire"
	"weir/broker/mqttsn/datagram"
	"weir/broker/mqttsn/packet"
)

const (
	// probeTopic is registered with a sensor whose address has to be proved: no
	// other packet of MQTT-SN has a number echoed that a forger could not know.
	probeTopic = "$probe"
	// burst is how many QoS 0 messages go out before the sensor's input has a turn.
	burst = 64
)

// outbox is what the gateway is sending a sensor, one packet at a time: §6.10.
// The rest waits in the session's queue.
type outbox struct {
	out      *mqtt.Delivery
	releases []uint16 // PUBRELs, which go first
	// nonce is the message id of a REGISTER, and registering its topic id.
	nonce, registering uint16
	// unknown counts the times that the sensor has not known out's topic id.
	unknown uint8
	tries   int
	due     time.Duration // of the next try, or 0
}

// listens reports whether the sensor can be sent a message now.
func (s *sensor) listens() bool {
	return s.greeted && len(s.deferred) == 0 && s.state != asleep && !s.cutOff && (s.greeting == nil || s.greeting.copy) &&
		(s.tries <= s.options().Retries || s.due != 0)
}

// deliver sends what the sensor can be sent.
func (s *sensor) deliver(now time.Duration) {
	opts := s.options()
	for range burst {
		switch {
		case !s.listens():
			if now >= s.due {
				s.due = 0
			}
			s.conn.Pause()
			return
		case s.out == nil && len(s.releases) == 0 && !s.pull(now):
			return
		case s.tries > 0 && now < s.due:
			s.conn.Pause()
			return
		case s.tries > opts.Retries:
			if s.giveUp(); s.ended {
				return
			}
			continue
		}
		s.due = 0
		p, ready := s.nextPacket()
		if !ready && s.out != nil { // the disk will wake it
			return
		} else if ready && s.transmit(&p) {
			s.tries, s.due = s.tries+1, now+opts.RetryInterval
		}
	}
	s.Wake()
}

// pull takes the next message. A sleeper that has had them all is sent back to
// sleep, as is one that would have to wait long for the disk.
func (s *sensor) pull(now time.Duration) bool {
	var drained bool
	s.out, drained = s.conn.Pull()
	switch s.tries, s.unknown = 0, 0; {
	case s.out != nil:
	case s.state != awake:
		s.due = 0
	case drained || s.due != 0 && now >= s.due:
		s.setState(asleep)
		s.send(&packet.Packet{Type: packet.Pingresp})
	case s.due == 0:
		s.due = now + s.options().RetryInterval/2
	}
	return s.out != nil
}

// giveUp stops sending until the sensor is heard again. Its keep-alive or its
// sleep says when it is lost, if it has one.
func (s *sensor) giveUp() {
	switch s.due = 0; {
	case s.state == awake:
		s.setState(asleep)
	case s.lostAt() == 0:
		s.lose(errors.New("it does not answer"))
	}
}

// nextPacket returns what to send for the release or the message at the front.
// There is none if the message has been put aside, or its topic id is not yet stored.
func (s *sensor) nextPacket() (p packet.Packet, ready bool) {
	if len(s.releases) > 0 {
		return packet.Packet{Type: packet.Pubrel, MsgID: s.releases[0]}, true
	}
	m, opts := s.out, s.options()
	p = packet.Packet{Type: packet.Publish, QoS: int8(m.QoS), Retain: m.Retain, Dup: m.Dup, Data: m.Payload}
	if m.QoS > 0 {
		p.MsgID = m.ID
	}
	room := opts.MaxDatagramSize - s.to.overhead()
	if p.Size() > room {
		s.setAside(broker.TooLarge, fmt.Sprintf("its %d bytes do not fit in an MQTT-SN datagram of %d", m.Size, opts.MaxDatagramSize))
		return p, false
	}
	r := s.byName(m.Topic)
	register := packet.Packet{Type: packet.Register, Data: []byte(m.Topic)}
	switch id, predefined := opts.predefinedIDs[m.Topic]; {
	case r == nil && s.unknown == 0 && predefined && m.Named:
		p.Naming, p.TopicID = packet.Predefined, id
		return p, true
	case r == nil && s.unknown == 0 && len(m.Topic) == 2:
		p.Naming, p.TopicID = packet.Short, packet.ShortID(m.Topic)
		return p, true
	case r != nil && r.declined:
		s.conn.SetAside(m, "", broker.Rejected, "an MQTT-SN client refused its topic")
		s.next()
		return p, false
	case r != nil && r.known:
		p.TopicID = r.id
		return p, s.saved.Done()
	case register.Size() > room || len(m.Topic) > maxTopicName:
		s.setAside(broker.TooLarge, fmt.Sprintf("its topic of %d bytes is too long for MQTT-SN", len(m.Topic)))
		return p, false
	}
	register.TopicID = s.register(m.Topic).id
	return register, s.saved.Done()
}

// transmit sends a packet, or a probe if the address has not earned it, and
// reports whether an answer is to come.
func (s *sensor) transmit(p *packet.Packet) bool {
	probe, wrapping := packet.Packet{Type: packet.Register, TopicID: probeID, Data: []byte(probeTopic)}, s.to.overhead()+headers
	if !s.affords(p.Size() + probe.Size() + 2*wrapping) {
		if p = &probe; !s.affords(probe.Size() + wrapping) {
			s.drop(datagram.Unproven)
			return true
		}
	}
	if p.Type == packet.Register {
		if s.nonce == 0 || s.registering != p.TopicID {
			s.nonce, s.registering = 1+rand.N[uint16](1<<16-1), p.TopicID
		}
		p.MsgID = s.nonce
	}
	if s.send(p); p.Type != packet.Publish {
		return true
	}
	if s.out.Dup = true; p.QoS == 0 {
		s.next()
	}
	return p.QoS > 0
}

// next finishes with the message at the front.
func (s *sensor) next() { s.out, s.tries, s.due = nil, 0, 0 }

func (s *sensor) setAside(cause broker.Cause, reason string) {
	const quiet = 10 * time.Second
	if now, next := s.now(), s.srv.nextWarning.Load(); now >= time.Duration(next) && s.srv.nextWarning.CompareAndSwap(next, int64(now+quiet)) {
		s.srv.site.Log.Warn("a message cannot be delivered to a sensor", "client", s.id, "topic", s.out.Topic, "reason", reason)
	}
	s.conn.SetAside(s.out, s.options().DeadLetterAddress, cause, reason)
	s.next()
}

// acknowledged takes a sensor's answer. One that is not for the packet that
// waits is a late copy.
func (s *sensor) acknowledged(p *packet.Packet) {
	m := s.out
	published := m != nil && m.QoS > 0 && m.ID == p.MsgID && m.Dup
	switch {
	case p.Type == packet.Regack && s.nonce != 0 && p.MsgID == s.nonce:
		s.registered(p.Code)
	case p.Type == packet.Puback && p.Code != packet.Accepted && published:
		s.refused(p)
	case p.Type == packet.Puback && p.Code == packet.InvalidTopicID: // of a QoS 0 message
		if r := s.byID(p.TopicID); r != nil {
			r.known = false
		}
	case p.Type == packet.Puback && published && m.QoS == 1:
		s.next()
		s.forward(nil, ack(wire.Puback, p.MsgID))
	case p.Type == packet.Pubrec && published && m.QoS == 2:
		s.next()
		s.forward(nil, ack(wire.Pubrec, p.MsgID))
	case p.Type == packet.Pubcomp && len(s.releases) > 0 && s.releases[0] == p.MsgID:
		s.releases, s.tries, s.due = slices.Delete(s.releases, 0, 1), 0, 0
		s.forward(nil, ack(wire.Pubcomp, p.MsgID))
	default:
		s.drop(datagram.Repeated)
	}
}

// registered takes the REGACK for the gateway's REGISTER. Whatever it says, it proves the address.
func (s *sensor) registered(code packet.Code) {
	if s.proven = true; code == packet.Congestion && s.registering != probeID {
		s.tries = min(s.tries, 1) // it is asked again after the interval
		return
	}
	if r := s.byID(s.registering); r != nil {
		r.known, r.declined = code == packet.Accepted, code != packet.Accepted
	}
	s.nonce, s.tries, s.due = 0, 0, 0
}

// refused takes a PUBACK that turns the message at the front down.
func (s *sensor) refused(p *packet.Packet) {
	const registrations = 3
	r := s.byName(s.out.Topic)
	switch {
	case p.Code == packet.Congestion:
		s.tries = min(s.tries, 1)
	case p.Code == packet.InvalidTopicID && s.unknown > 0 && (r == nil || !r.known):
		s.drop(datagram.Repeated)
	case p.Code == packet.InvalidTopicID && s.unknown < registrations:
		if s.unknown, s.tries = s.unknown+1, 0; r != nil {
			r.known = false
		}
	default:
		s.setAside(broker.Rejected, "an MQTT-SN client answered: "+p.Code.String())
	}
}
