package harness

import (
	"errors"
	"net"
	"os"
	"testing"
	"time"

	"weir/broker/mqtt/wire"
	"weir/test/rig"
)

// Peer is either end of an MQTT connection, driven packet by packet.
type Peer struct {
	net.Conn
	Version wire.Version
	// Hello is the CONNACK that a client got, or the CONNECT that a server did.
	Hello *wire.Packet

	t      testing.TB
	in     wire.Assembler
	whole  []byte
	lastID uint16
}

// NewPeer takes over a connection.
func NewPeer(t testing.TB, conn net.Conn, v wire.Version) *Peer {
	t.Cleanup(func() { _ = conn.Close() })
	return &Peer{Conn: conn, Version: v, t: t, in: wire.Assembler{Limit: wire.MaxPacketSize}}
}

// Dial connects, and sends nothing.
func Dial(t testing.TB, address string, v wire.Version) *Peer {
	t.Helper()
	return NewPeer(t, Must(net.Dial("tcp", address))(t), v)
}

// Option changes a CONNECT.
type Option = func(*wire.Packet)

// Persistent asks for a session that lasts an hour.
func Persistent(p *wire.Packet) { Expiry(3600)(p) }

// Expiry asks for a session that lasts so many seconds.
func Expiry(seconds uint32) Option {
	return func(p *wire.Packet) {
		p.Connect.Clean, p.Properties.SessionExpiryInterval, p.Properties.SessionExpiryIntervalFlag = false, seconds, true
	}
}

// Will sets a QoS 1 will, with the topic as its payload.
func Will(topic string, delay uint32) Option {
	return func(p *wire.Packet) {
		c := &p.Connect
		c.WillFlag, c.WillQos, c.WillTopic, c.WillPayload, c.WillProperties.WillDelayInterval = true, 1, topic, []byte(topic), delay
	}
}

// Greet sends CONNECT, and returns the CONNACK's code.
func (p *Peer) Greet(id string, options ...Option) byte {
	p.t.Helper()
	connect := wire.NewPacket(wire.Connect, p.Version)
	connect.Connect.ClientIdentifier, connect.Connect.Clean = id, true
	for _, option := range options {
		option(connect)
	}
	p.Send(wire.Append(nil, connect))
	p.Hello = p.Control(wire.Connack)
	return p.Hello.ReasonCode
}

// Connect returns a client that has been accepted.
func Connect(t testing.TB, address string, v wire.Version, id string, options ...Option) *Peer {
	t.Helper()
	p := Dial(t, address, v)
	Equal(t, "CONNACK", p.Greet(id, options...), 0)
	return p
}

// Accept returns the server's end of the next connection, after a CONNACK with these options.
func Accept(t testing.TB, l net.Listener, options ...Option) *Peer {
	t.Helper()
	Check(t, l.(*net.TCPListener).SetDeadline(time.Now().Add(rig.Patience)))
	p := NewPeer(t, Must(l.Accept())(t), 0)
	p.Hello = Must(wire.DecodeConnect(p.Frame(wire.Connect)))(t).Packet
	p.Version = p.Hello.ProtocolVersion
	ack := wire.NewPacket(wire.Connack, p.Version)
	for _, option := range options {
		option(ack)
	}
	p.Send(wire.Append(nil, ack))
	return p
}

// Send writes bytes.
func (p *Peer) Send(data []byte) {
	p.t.Helper()
	Must(p.Write(data))(p.t)
}

// Next returns the next packet, or the error that ended the connection.
func (p *Peer) Next() (f wire.Frame, err error) {
	_ = p.SetReadDeadline(time.Now().Add(rig.Patience))
	for buf := make([]byte, 16<<10); len(p.whole) == 0; {
		n, err := p.Read(buf)
		if err == nil {
			p.whole, _, err = p.in.Feed(buf[:n])
		}
		if err != nil {
			return f, err
		}
	}
	f, p.whole = wire.Next(p.whole)
	return f, nil
}

// Frame returns the next packet, which must be of this type.
func (p *Peer) Frame(kind byte) wire.Frame {
	p.t.Helper()
	f, err := p.Next()
	if err != nil || f.Type() != kind {
		p.t.Fatalf("wanted packet type %d, and got type %d %.100q (%v)", kind, f.Type(), f.Body, err)
	}
	return f
}

// Control returns the next packet, decoded.
func (p *Peer) Control(kind byte) *wire.Packet {
	p.t.Helper()
	return Must(wire.Decode(p.Frame(kind), p.Version))(p.t)
}

// Message returns the next packet, which must be a PUBLISH.
func (p *Peer) Message() *wire.Message {
	p.t.Helper()
	m := &wire.Message{}
	Check(p.t, m.Decode(p.Frame(wire.Publish), p.Version))
	return m
}

// Take expects a message with this payload, and acknowledges it if it is QoS 1.
func (p *Peer) Take(payload string) *wire.Message {
	p.t.Helper()
	m := p.Message()
	if Equal(p.t, "payload", string(m.Payload), payload); m.QoS == 1 {
		p.Ack(wire.Puback, m.ID)
	}
	return m
}

// Ack sends an acknowledgement.
func (p *Peer) Ack(kind byte, id uint16) {
	p.t.Helper()
	p.Send(wire.Ack{Type: kind, ID: id}.Append(nil, p.Version))
}

// Acked expects an acknowledgement, and returns its reason.
func (p *Peer) Acked(kind byte, id uint16) wire.Reason {
	p.t.Helper()
	ack := Must(wire.DecodeAck(p.Frame(kind), p.Version))(p.t)
	Equal(p.t, "packet identifier", ack.ID, id)
	return ack.Reason
}

// Offer sends a message, and returns its identifier.
func (p *Peer) Offer(m wire.Message) uint16 {
	p.t.Helper()
	if m.QoS > 0 && m.ID == 0 {
		p.lastID = p.lastID%60000 + 1
		m.ID = p.lastID
	}
	p.Send(m.Append(nil, p.Version))
	return m.ID
}

// Publish sends a message, and sees it accepted.
func (p *Peer) Publish(m wire.Message) {
	p.t.Helper()
	switch id := p.Offer(m); m.QoS {
	case 1:
		Equal(p.t, "PUBACK is a refusal", p.Acked(wire.Puback, id).Failed(), false)
	case 2:
		Equal(p.t, "PUBREC", p.Acked(wire.Pubrec, id), wire.Success)
		p.Ack(wire.Pubrel, id)
		Equal(p.t, "PUBCOMP", p.Acked(wire.Pubcomp, id), wire.Success)
	}
}

// Text returns a message.
func Text(topic string, qos byte, payload string) wire.Message {
	return wire.Message{Topic: topic, QoS: qos, Payload: []byte(payload)}
}

// Retained returns a QoS 1 message with the retain flag.
func Retained(topic, payload string) wire.Message {
	return wire.Message{Topic: topic, QoS: 1, Retain: true, Payload: []byte(payload)}
}

// Request sends a SUBSCRIBE, and returns the SUBACK's codes.
func (p *Peer) Request(id int, filters ...wire.Filter) []byte {
	p.t.Helper()
	subscribe := wire.NewPacket(wire.Subscribe, p.Version)
	subscribe.PacketID, subscribe.Filters, subscribe.Properties.SubscriptionIdentifier = 65000, filters, []int{id}
	p.Send(wire.Append(nil, subscribe))
	return p.Control(wire.Suback).ReasonCodes
}

// Subscribe adds a filter, and sees it granted.
func (p *Peer) Subscribe(filter string, qos byte) *Peer {
	p.t.Helper()
	Equal(p.t, "SUBACK", p.Request(0, wire.Filter{Filter: filter, Qos: qos}), []byte{qos})
	return p
}

// Unsubscribe removes a filter, and returns the UNSUBACK's codes.
func (p *Peer) Unsubscribe(filter string) []byte {
	p.t.Helper()
	unsubscribe := wire.NewPacket(wire.Unsubscribe, p.Version)
	unsubscribe.PacketID, unsubscribe.Filters = 65000, []wire.Filter{{Filter: filter}}
	p.Send(wire.Append(nil, unsubscribe))
	return p.Control(wire.Unsuback).ReasonCodes
}

// Quiet sees that nothing is on its way: two pings are answered first.
func (p *Peer) Quiet() {
	p.t.Helper()
	for range 2 {
		p.Send([]byte{wire.Pingreq << 4, 0})
		p.Frame(wire.Pingresp)
	}
}

// Closed sees the other end close, with nothing more to say.
func (p *Peer) Closed() {
	p.t.Helper()
	if f, err := p.Next(); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		p.t.Fatalf("wanted the connection closed, and got packet type %d (%v)", f.Type(), err)
	}
	_ = p.Close()
}

// Dismissed sees the server close, after a DISCONNECT with this reason in version 5.
func (p *Peer) Dismissed(reason wire.Reason) {
	p.t.Helper()
	if p.Version == wire.V5 {
		Equal(p.t, "DISCONNECT", wire.Reason(p.Control(wire.Disconnect).ReasonCode), reason)
	}
	p.Closed()
}

// Leave sends DISCONNECT, and waits until the server has acted on it.
func (p *Peer) Leave() {
	p.t.Helper()
	p.Send([]byte{wire.Disconnect << 4, 0})
	for {
		if _, err := p.Next(); err != nil {
			_ = p.Close()
			return
		}
	}
}
