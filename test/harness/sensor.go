package harness

import (
	"fmt"
	"net"
	"testing"
	"time"

	"weir/broker/mqttsn/packet"
	"weir/test/rig"
)

// Sensor is an MQTT-SN client, driven packet by packet.
type Sensor struct {
	net.Conn
	// Node, unless it is empty, makes it a node behind a forwarder.
	Node packet.Node

	t      testing.TB
	lastID uint16
}

// NewSensor takes over a connection that carries datagrams.
func NewSensor(t testing.TB, conn net.Conn) *Sensor {
	t.Cleanup(func() { _ = conn.Close() })
	return &Sensor{Conn: conn, t: t}
}

// DialSensor returns a sensor on plain UDP, which has sent nothing.
func DialSensor(t testing.TB, address string) *Sensor {
	t.Helper()
	return NewSensor(t, Must(net.Dial("udp", address))(t))
}

// Send sends a packet.
func (s *Sensor) Send(p packet.Packet) {
	s.t.Helper()
	Must(s.Write(p.Append([]byte(s.Node))))(s.t)
}

// Next returns the next packet, which must be of this type.
func (s *Sensor) Next(kind packet.Type) packet.Packet {
	s.t.Helper()
	p := s.Any()
	if p.Type != kind {
		s.t.Fatalf("wanted packet type %#x, and got %.300s", kind, fmt.Sprintf("%+v", p))
	}
	return p
}

// Any returns the next packet.
func (s *Sensor) Any() packet.Packet {
	s.t.Helper()
	buf := make([]byte, 1<<16)
	Check(s.t, s.SetReadDeadline(time.Now().Add(rig.Patience)))
	node, rest := packet.Unwrap(buf[:Must(s.Read(buf))(s.t)])
	Equal(s.t, "node", node, s.Node)
	return Must(packet.Decode(rest))(s.t)
}

// Ask sends a packet, and returns the next, which must be of this type.
func (s *Sensor) Ask(p packet.Packet, answer packet.Type) packet.Packet {
	s.t.Helper()
	s.Send(p)
	return s.Next(answer)
}

// Accepted is Ask, for an answer that must accept the packet.
func (s *Sensor) Accepted(p packet.Packet, answer packet.Type) packet.Packet {
	s.t.Helper()
	got := s.Ask(p, answer)
	Equal(s.t, "return code", got.Code, packet.Accepted)
	Equal(s.t, "message id", got.MsgID, p.MsgID)
	return got
}

// Hello returns a CONNECT with a keep-alive of ten minutes.
func Hello(id string, clean bool) packet.Packet {
	return packet.Packet{Type: packet.Connect, Protocol: packet.Version, Clean: clean, Duration: 600, Data: []byte(id)}
}

// Connect connects with no will.
func (s *Sensor) Connect(id string, clean bool) *Sensor {
	s.t.Helper()
	s.Accepted(Hello(id, clean), packet.Connack)
	return s
}

// ConnectWithWill sends a CONNECT, and a QoS 1 will.
func (s *Sensor) ConnectWithWill(hello packet.Packet, topic, payload string) *Sensor {
	s.t.Helper()
	hello.Will = true
	s.Ask(hello, packet.WillTopicReq)
	s.Ask(packet.Packet{Type: packet.WillTopic, QoS: 1, Data: []byte(topic)}, packet.WillMsgReq)
	s.Accepted(packet.Packet{Type: packet.WillMsg, Data: []byte(payload)}, packet.Connack)
	return s
}

// NextID returns a new message id.
func (s *Sensor) NextID() uint16 {
	s.lastID++
	return s.lastID
}

// Register returns a topic's id.
func (s *Sensor) Register(topic string) uint16 {
	s.t.Helper()
	return s.Accepted(packet.Packet{Type: packet.Register, MsgID: s.NextID(), Data: []byte(topic)}, packet.Regack).TopicID
}

// Subscribe adds a filter, and returns its topic id.
func (s *Sensor) Subscribe(filter string, qos int8) uint16 {
	s.t.Helper()
	ack := s.Accepted(packet.Packet{Type: packet.Subscribe, QoS: qos, MsgID: s.NextID(), Data: []byte(filter)}, packet.Suback)
	Equal(s.t, "granted QoS", ack.QoS, qos)
	return ack.TopicID
}

// Message returns a PUBLISH to a registered topic, with a new message id.
func (s *Sensor) Message(topicID uint16, qos int8, payload string) packet.Packet {
	p := packet.Packet{Type: packet.Publish, TopicID: topicID, QoS: qos, Data: []byte(payload)}
	if qos > 0 {
		p.MsgID = s.NextID()
	}
	return p
}

// Publish sends a PUBLISH, and sees it accepted.
func (s *Sensor) Publish(p packet.Packet) {
	s.t.Helper()
	switch p.QoS {
	case 1:
		Equal(s.t, "topic id", s.Accepted(p, packet.Puback).TopicID, p.TopicID)
	case 2:
		s.Accepted(p, packet.Pubrec)
		s.Accepted(packet.Packet{Type: packet.Pubrel, MsgID: p.MsgID}, packet.Pubcomp)
	default:
		s.Send(p)
	}
}

// Learn expects a REGISTER for a topic, accepts it, and returns its id.
func (s *Sensor) Learn(topic string) uint16 {
	s.t.Helper()
	p := s.Next(packet.Register)
	Equal(s.t, "topic", string(p.Data), topic)
	s.Send(packet.Packet{Type: packet.Regack, TopicID: p.TopicID, MsgID: p.MsgID})
	return p.TopicID
}

// Take expects a PUBLISH, and acknowledges it.
func (s *Sensor) Take(topicID uint16, payload string) packet.Packet {
	s.t.Helper()
	p := s.Next(packet.Publish)
	Equal(s.t, "payload", string(p.Data), payload)
	Equal(s.t, "topic id", p.TopicID, topicID)
	switch p.QoS {
	case 1:
		s.Send(packet.Packet{Type: packet.Puback, TopicID: p.TopicID, MsgID: p.MsgID})
	case 2:
		s.Accepted(packet.Packet{Type: packet.Pubrec, MsgID: p.MsgID}, packet.Pubrel)
		s.Send(packet.Packet{Type: packet.Pubcomp, MsgID: p.MsgID})
	}
	return p
}

// Sleep goes to sleep for so many seconds, or with 0 disconnects.
func (s *Sensor) Sleep(seconds uint16) {
	s.t.Helper()
	s.Ask(packet.Packet{Type: packet.Disconnect, Duration: seconds}, packet.Disconnect)
}

// Wake asks for the messages that were kept.
func (s *Sensor) Wake(id string) {
	s.t.Helper()
	s.Send(packet.Packet{Type: packet.Pingreq, Data: []byte(id)})
}

// Quiet sees that nothing is on its way: two pings are answered first.
func (s *Sensor) Quiet() {
	s.t.Helper()
	for range 2 {
		s.Ask(packet.Packet{Type: packet.Pingreq}, packet.Pingresp)
	}
}
