package mqttsn

import (
	"cmp"
	"hash/maphash"
	"slices"

	"weir/broker/mqtt/wire"
	"weir/broker/mqttsn/datagram"
	"weir/broker/mqttsn/packet"
	"weir/broker/topic"
)

// request acts on a packet from a sensor that has a connection. One that is
// asleep may publish: many do, to save a CONNECT.
func (s *sensor) request(p *packet.Packet) {
	switch p.Type {
	case packet.Register:
		reply := packet.Packet{Type: packet.Regack, MsgID: p.MsgID, Code: packet.NotSupported}
		if name := string(p.Data); checkName(name) == nil {
			reply.TopicID, reply.Code = s.tell(name), packet.Accepted
		}
		s.answer(s.saved, reply)
	case packet.Publish:
		s.publish(p)
	case packet.Pubrel:
		if len(s.awaited) >= maxAwaited {
			s.drop(datagram.Busy)
		} else if s.release(p.MsgID, s.heard) {
			s.forward(&exchange{asked: packet.Pubrel, msgID: p.MsgID}, ack(wire.Pubrel, p.MsgID))
		}
	case packet.Subscribe, packet.Unsubscribe:
		s.subscribe(p)
	case packet.WillTopicUpd, packet.WillMsgUpd:
		s.updateWill(p)
	case packet.Pingresp: // it has been heard
	default:
		s.acknowledged(p)
	}
}

// mqttID returns the packet identifier for a message id, which unlike it may be 0.
func mqttID(msgID uint16) uint16 { return cmp.Or(msgID, 1<<16-1) }

func ack(kind byte, msgID uint16) []byte {
	return wire.Ack{Type: kind, ID: mqttID(msgID)}.Append(nil, wire.V5)
}

// forward gives the session an MQTT packet, and waits for its answer if e is not nil.
func (s *sensor) forward(e *exchange, encoded []byte) {
	if e != nil {
		s.awaited = append(s.awaited, e)
	}
	s.conn.Handle(encoded)
}

// admit returns the exchange for a request about a topic, or nil if it is not to be carried out.
func (s *sensor) admit(p *packet.Packet, name string) *exchange {
	type contents struct {
		kind       packet.Type
		qos        int8
		retain     bool
		msgID      uint16
		name, data uint64
	}
	seed, lateness := s.srv.seed, s.options().lateness()
	e := &exchange{
		at: s.heard, asked: p.Type, msgID: p.MsgID, topicID: p.TopicID, qos: p.QoS, dup: p.Dup,
		sum: maphash.Comparable(seed, contents{p.Type, p.QoS, p.Retain, p.MsgID, maphash.String(seed, name), maphash.Bytes(seed, p.Data)}),
	}
	switch verdict, old := s.judge(e, lateness); {
	case verdict == answerAgain:
		s.send(old.reply())
		fallthrough
	case verdict == ignore:
		s.drop(datagram.Repeated)
		return nil
	case len(s.awaited) >= maxAwaited:
		s.drop(datagram.Busy)
		return nil
	}
	if s.remember(e, lateness) { // or the session would take the new message for the old
		s.forward(&exchange{asked: packet.Pubrel, muted: true}, ack(wire.Pubrel, p.MsgID))
	}
	return e
}

// publish takes a PUBLISH: §6.6.
func (s *sensor) publish(p *packet.Packet) {
	m := wire.Message{Topic: s.options().fixedName(p), Payload: p.Data, QoS: byte(max(p.QoS, 0)), Retain: p.Retain, ID: mqttID(p.MsgID)}
	if p.Naming == packet.Registered {
		if r := s.byID(p.TopicID); r != nil {
			m.Topic = r.name
		}
	}
	refusal := packet.Packet{Type: packet.Puback, TopicID: p.TopicID, MsgID: p.MsgID}
	switch {
	case topic.CheckName(m.Topic) != nil:
		refusal.Code = packet.InvalidTopicID
	case m.Size(wire.V5) > s.srv.site.Sessions.MaxPacketSize():
		refusal.Code = packet.NotSupported
	case m.QoS == 0:
		s.forward(nil, m.Append(nil, wire.V5))
	default:
		if e := s.admit(p, m.Topic); e != nil {
			s.forward(e, m.Append(nil, wire.V5))
		}
	}
	if refusal.Code != packet.Accepted && p.QoS < 0 {
		s.drop(datagram.Unexpected)
	} else if refusal.Code != packet.Accepted {
		s.send(&refusal)
	}
}

// subscribe takes a SUBSCRIBE or an UNSUBSCRIBE: §6.9.
func (s *sensor) subscribe(p *packet.Packet) {
	filter := cmp.Or(s.options().fixedName(p), string(p.Data))
	if len(filter) > maxTopicName || topic.CheckFilter(filter) != nil {
		refusal := packet.Packet{Type: packet.Suback, MsgID: p.MsgID, Code: packet.NotSupported}
		if p.Type == packet.Unsubscribe {
			refusal.Type = packet.Unsuback
		} else if p.Naming == packet.Predefined {
			refusal.Code = packet.InvalidTopicID
		}
		s.send(&refusal)
		return
	}
	e := s.admit(p, filter)
	if e == nil {
		return
	}
	request := wire.NewPacket(wire.Unsubscribe, wire.V5)
	if p.Type == packet.Subscribe {
		request = wire.NewPacket(wire.Subscribe, wire.V5)
		if p.Naming == packet.Short {
			e.topicID = 0
		} else if p.Naming == packet.Registered && topic.CheckName(filter) == nil {
			e.topicID = s.tell(filter) // a durable session's SUBACK follows a sync
		}
	}
	request.PacketID, request.Filters = mqttID(p.MsgID), []wire.Filter{{Filter: filter, Qos: byte(max(p.QoS, 0))}}
	s.forward(e, wire.Append(nil, request))
}

// takeReplies passes on what the session has answered. It answers in order,
// and only once what it acknowledges is on the disk.
func (s *sensor) takeReplies() {
	replies, over := s.conn.Replies()
	for len(replies) > 0 {
		var f wire.Frame
		switch f, replies = wire.Next(replies); f.Type() {
		case wire.Connack:
			s.greeted = true
		case wire.Pubrel:
			release, _ := wire.DecodeAck(f, wire.V5) // the session's packets are well formed
			s.releases = append(s.releases, release.ID)
		default:
			e := s.awaited[0]
			if s.awaited = slices.Delete(s.awaited, 0, 1); e.settle(f) {
				s.send(e.reply())
			}
		}
	}
	if over {
		s.dismiss(nil)
	}
}

// settle takes the session's answer, and reports whether the sensor is to have it.
func (e *exchange) settle(f wire.Frame) bool {
	e.answered = true
	switch f.Type() {
	case wire.Suback:
		reason := wire.Reason(f.Body[len(f.Body)-1])
		if e.answer, e.code, e.qos = packet.Suback, codeOf(reason), int8(reason&3); reason.Failed() {
			e.topicID, e.qos = 0, 0
		}
	case wire.Unsuback:
		e.answer = packet.Unsuback
	case wire.Pubcomp:
		e.answer = packet.Pubcomp
	default: // a refusal is a PUBACK at any QoS: §5.4.13
		answer, _ := wire.DecodeAck(f, wire.V5)
		if e.answer, e.code = packet.Puback, codeOf(answer.Reason); f.Type() == wire.Pubrec && e.code == packet.Accepted {
			e.answer = packet.Pubrec
		}
	}
	return !e.muted
}
