package mqtt

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"unsafe"

	"weir/bridge"
	"weir/broker"
	"weir/broker/mqtt/client"
	"weir/broker/mqtt/wire"
	"weir/internal/ring"
)

const (
	// packetIDs is how many identifiers messages cycle through.
	packetIDs = subscribeID - 1
	// copyLimit is the payload size from which a copy costs more than a write.
	copyLimit = 32 << 10
)

// link implements bridge.Link.
type link struct {
	upstream *Upstream
	conn     *client.Conn
	server   string
	// peer is the server's gateway identifier, if it is a Weir.
	peer      string
	maxQoS    byte
	maxPacket int
	retains   bool

	out, topic, props []byte // the sender's scratch space

	mu     sync.Mutex
	newest uint64 // the highest Outgoing.ID so far
	// barriers holds, for each PINGREQ that is unanswered, the QoS 0 messages
	// before it. Its answer is their acknowledgement.
	barriers ring.Ring[[]uint64]
}

func newLink(u *Upstream, conn *client.Conn, server string) *link {
	limits := &conn.Ack.Properties
	l := &link{
		upstream: u, conn: conn, server: server, peer: wire.PeerGateway(conn.Ack), maxQoS: 1,
		maxPacket: int(min(cmp.Or(limits.MaximumPacketSize, wire.MaxPacketSize), wire.MaxPacketSize)),
		retains:   !limits.RetainAvailableFlag || limits.RetainAvailable == 1,
	}
	if limits.MaximumQosFlag {
		l.maxQoS = limits.MaximumQos
	}
	return l
}

func (l *link) Terms() bridge.Terms {
	opts := &l.upstream.opts
	return bridge.Terms{
		Protocol: wire.VersionName(l.conn.Version), Window: l.conn.Window(opts.Window),
		KeepAlive: l.conn.KeepAlive(opts.Client.KeepAlive),
	}
}

func (l *link) Send(batch []bridge.Outgoing) (unsent []bridge.Outcome, err error) {
	l.mu.Lock()
	l.newest = batch[len(batch)-1].ID
	l.mu.Unlock()
	var unacknowledged []uint64
	out, v := l.out[:0], l.conn.Version
	for i := 0; i < len(batch) && err == nil; i++ {
		o := &batch[i]
		m, looped := l.packet(o)
		if size := m.Size(v); looped {
			unsent = append(unsent, bridge.Outcome{ID: o.ID, Verdict: bridge.Looped})
			continue
		} else if size > l.maxPacket { // [MQTT-3.2.2-15]
			reason := fmt.Errorf("%d bytes on %q are over the server's limit of %d", size, m.Topic, l.maxPacket)
			unsent = append(unsent, bridge.Outcome{ID: o.ID, Verdict: bridge.Rejected, Reason: reason})
			continue
		}
		if m.QoS == 0 {
			unacknowledged = append(unacknowledged, o.ID)
		}
		if v != wire.V5 {
			l.upstream.expectEcho(&m)
		}
		if len(m.Payload) < copyLimit {
			out = m.Append(out, v)
		} else {
			err, out = l.conn.Write(m.AppendHeader(out, v), m.Payload), out[:0]
		}
	}
	if l.out = out; err == nil {
		err = l.conn.Write(out)
	}
	if err == nil && unacknowledged != nil {
		err = l.ping(unacknowledged)
	}
	return unsent, err
}

// packet returns the PUBLISH for o, valid until the next call, or else that it
// has been to this server before.
func (l *link) packet(o *bridge.Outgoing) (m wire.Message, looped bool) {
	m = wire.Message{
		Topic: o.Topic, Payload: o.Msg.Payload, Props: o.Msg.Props, Expiry: o.TTL,
		ID: uint16(o.ID%packetIDs) + 1, QoS: min(o.QoS, l.maxQoS), Retain: o.Msg.Retain && l.retains,
	}
	if o.Prefix != "" {
		l.topic = append(append(l.topic[:0], o.Prefix...), o.Topic...)
		m.Topic = unsafe.String(unsafe.SliceData(l.topic), len(l.topic))
	}
	if l.peer != "" {
		l.props = markVia(append(l.props[:0], m.Props...), l.upstream.opts.Client.GatewayID)
		m.Props, looped = l.props, wentVia(m.Props, l.peer)
	}
	return m, looped
}

func (l *link) Ping() error { return l.ping(nil) }

func (l *link) ping(covered []uint64) error {
	l.mu.Lock()
	l.barriers.Push(covered)
	l.mu.Unlock()
	return l.conn.Ping()
}

func (l *link) Confirm(ids []uint64) error {
	l.out = l.out[:0]
	for _, id := range ids {
		l.out = wire.Ack{Type: wire.Puback, ID: uint16(id)}.Append(l.out, l.conn.Version)
	}
	return l.conn.Write(l.out)
}

func (l *link) Goodbye() { _ = l.conn.Disconnect() } // it is closing either way
func (l *link) Close()   { l.conn.Close() }

func (l *link) Receive(into *bridge.Arrivals) error {
	whole, readErr := l.conn.Read()
	into.Pinned, into.Midway = int64(cap(whole)), l.conn.Midway()
	l.mu.Lock()
	defer l.mu.Unlock()
	var err error
	for len(whole) > 0 && err == nil {
		var f wire.Frame
		switch f, whole = wire.Next(whole); f.Type() {
		case wire.Puback:
			err = l.acknowledged(f, into)
		case wire.Publish:
			err = l.delivered(f, into)
		case wire.Oversized:
			var m wire.Message
			err = m.Decode(f, wire.V311) // it has neither properties nor payload
			into.Messages = append(into.Messages, bridge.Incoming{ID: uint64(m.ID)})
			into.Problem = fmt.Errorf("an incoming message on %q is over max_packet_size, and is dropped", m.Topic)
		default:
			err = l.control(f, into)
		}
	}
	return cmp.Or(err, readErr)
}

func (l *link) acknowledged(f wire.Frame, into *bridge.Arrivals) error {
	ack, err := wire.DecodeAck(f, l.conn.Version)
	if err != nil {
		return err
	}
	behind := (l.newest%packetIDs + 1 + packetIDs - uint64(ack.ID)) % packetIDs
	o := bridge.Outcome{ID: l.newest - behind}
	switch ack.Reason { //nolint:exhaustive // the rest are by their class
	case wire.NotAuthorized, wire.BadTopic, wire.BadPayloadFormat, wire.PacketTooLarge:
		o.Verdict, o.Reason = bridge.Rejected, &wire.Error{Reason: ack.Reason}
	default:
		if ack.Reason.Failed() {
			o.Verdict, o.Reason = bridge.Deferred, &wire.Error{Reason: ack.Reason}
		}
	}
	into.Outcomes = append(into.Outcomes, o)
	return nil
}

func (l *link) delivered(f wire.Frame, into *bridge.Arrivals) error {
	var m wire.Message
	if err := m.Decode(f, l.conn.Version); err != nil {
		return err
	}
	if m.QoS == 2 || m.Alias != 0 {
		return errors.New("the server sent QoS 2 or a topic alias, which were not asked for")
	}
	in := bridge.Incoming{ID: uint64(m.ID), TTL: m.Expiry}
	own := l.conn.Version != wire.V5 && l.upstream.echoes.take(&m) || wentVia(m.Props, l.upstream.opts.Client.GatewayID)
	if !own {
		in.Msg = broker.Message{Topic: m.Topic, Payload: m.Payload, Props: m.Props, QoS: m.QoS, Retain: m.Retain}
		if l.peer != "" {
			in.Msg.Props = markVia(m.Props, l.peer)
		}
	}
	into.Messages = append(into.Messages, in)
	return nil
}

func (l *link) control(f wire.Frame, into *bridge.Arrivals) error {
	p, err := wire.Decode(f, l.conn.Version)
	if err != nil {
		return err
	}
	switch f.Type() {
	case wire.Pingresp:
		if l.barriers.Len() > 0 {
			for _, id := range l.barriers.Pop() {
				into.Outcomes = append(into.Outcomes, bridge.Outcome{ID: id})
			}
		}
	case wire.Suback:
		into.Problem = l.upstream.granted(l.server, p.ReasonCodes)
	case wire.Disconnect:
		if err = client.Farewell(p); wire.Reason(p.ReasonCode) == wire.SessionTakenOver {
			err = fmt.Errorf("%w; another gateway has the same name or client_id", err)
		}
	default:
		err = fmt.Errorf("the server sent packet type %d", f.Type())
	}
	return err
}
