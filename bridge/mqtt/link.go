package mqtt

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"weir/bridge"
	"weir/broker"
	"weir/broker/mqtt/client"
	"weir/broker/mqtt/wire"
	"weir/broker/props"
	"weir/internal/ring"
)

const (
	// Packet identifiers are, in order: plainIDs that QoS 1 messages cycle
	// through, exactIDs for QoS 2, and the rest for SUBSCRIBE.
	plainIDs     = 1 << 15
	exactIDs     = 1<<15 - 1024
	subscribeIDs = plainIDs + exactIDs
	// copyLimit is the payload size from which a copy costs more than a write.
	copyLimit = 32 << 10
)

// link implements bridge.Link.
type link struct {
	upstream *Upstream
	conn     *client.Conn
	server   string
	role     bridge.Role
	hasWill  bool
	ctx      context.Context //nolint:containedctx // it ends with the link
	cancel   context.CancelFunc
	// peer is the server's gateway identifier, if it is a Weir.
	peer      string
	maxQoS    byte
	maxPacket int
	retains   bool
	ledger    atomic.Pointer[ledger]

	// The sender's.
	out, topic, props []byte
	aliases           wire.Aliases

	// The receiver's.
	asked             [][]bridge.Route
	refused           error
	released, settled []exchange

	mu     sync.Mutex
	newest uint64 // the highest Outgoing.ID so far
	// barriers holds, for each PINGREQ that is unanswered, the QoS 0 messages
	// before it. Its answer is their acknowledgement.
	barriers ring.Ring[[]uint64]
}

func newLink(u *Upstream, conn *client.Conn, server string, role bridge.Role, hasWill bool) *link {
	limits, profile := &conn.Ack.Properties, &u.opts.Profile
	l := &link{
		upstream: u, conn: conn, server: server, role: role, hasWill: hasWill, peer: wire.PeerGateway(conn.Ack), maxQoS: 2,
		maxPacket: int(min(cmp.Or(limits.MaximumPacketSize, wire.MaxPacketSize), wire.MaxPacketSize)),
		retains:   !profile.NoRetain && (!limits.RetainAvailableFlag || limits.RetainAvailable == 1),
		aliases:   wire.Aliases{Max: min(int(limits.TopicAliasMaximum), maxAliases)},
	}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	if profile.NoQoS2 {
		l.maxQoS = 1
	}
	if limits.MaximumQosFlag {
		l.maxQoS = min(l.maxQoS, limits.MaximumQos)
	}
	return l
}

func (l *link) Terms() bridge.Terms {
	opts := &l.upstream.opts
	most := min(opts.Window, cmp.Or(opts.Profile.Window, MaxWindow))
	terms := bridge.Terms{
		Protocol: wire.VersionName(l.conn.Version), Window: l.conn.Window(most), Announced: l.conn.Window(most) < most,
		KeepAlive: l.conn.KeepAlive(opts.KeepAlive), Overhead: 12,
		Limits: bridge.Limits{NoRetain: !l.retains, NoQoS1: l.maxQoS < 1, NoQoS2: l.maxQoS < 2},
	}
	if l.maxPacket < wire.MaxPacketSize {
		terms.Limits.MaxPacket = l.maxPacket
	}
	if l.peer != "" {
		terms.Remembers, terms.Overhead = broker.DefaultDuplicateIDs, 80
	}
	return terms
}

func (l *link) Send(batch []bridge.Outgoing) (known []bridge.Outcome, err error) {
	l.mu.Lock()
	l.newest = batch[len(batch)-1].ID
	l.mu.Unlock()
	exact := min(batch[0].Route.QoS, l.maxQoS) == 2
	if exact && l.ledger.Load() == nil {
		err = l.openLedger()
	}
	var unacknowledged []uint64
	var begun []exchange
	out, v := l.out[:0], l.conn.Version
	for i := 0; i < len(batch) && err == nil; i++ {
		o := &batch[i]
		m, refusal := l.packet(o)
		if refusal.Verdict != bridge.Accepted {
			known = append(known, refusal)
			continue
		}
		if m.QoS == 0 {
			unacknowledged = append(unacknowledged, o.ID)
		} else if exact {
			x, resumed := l.ledger.Load().claim(o.DuplicateID(), o.ID)
			if m.ID, m.Dup, begun = x.id, resumed, append(begun, x); x.Released {
				out = wire.Ack{Type: wire.Pubrel, ID: x.id}.Append(out, v)
				continue
			}
		}
		if v != wire.V5 || l.role.Index > 0 { // No Local covers only the connection that subscribes
			l.upstream.expectEcho(&m)
		}
		if l.aliases.Shorten(&m, l.maxPacket); len(m.Payload) < copyLimit || exact {
			out = m.Append(out, v)
		} else {
			err, out = l.conn.Write(m.AppendHeader(out, v), m.Payload), out[:0]
		}
	}
	if l.out = out; cap(out) > 1<<20 {
		l.out = nil
	}
	if err == nil && exact {
		err = l.ledger.Load().store(l.ctx, l.upstream.opts.Broker, begun)
	}
	if err == nil {
		err = l.conn.Write(out)
	}
	if err == nil && unacknowledged != nil {
		err = l.ping(unacknowledged)
	}
	return known, err
}

// packet returns the PUBLISH for o, valid until the next call, or else an
// outcome that says why it is not to be sent.
func (l *link) packet(o *bridge.Outgoing) (wire.Message, bridge.Outcome) {
	opts := &l.upstream.opts
	m := wire.Message{
		Topic: o.Topic, Payload: o.Msg.Payload, Props: o.Msg.Props, Expiry: uint32(min((o.TTL+time.Second-1)/time.Second, 1<<32-1)),
		ID: uint16(o.ID%plainIDs) + 1, QoS: min(o.Route.QoS, l.maxQoS), Retain: o.Retain && l.retains,
	}
	if o.Route.AddPrefix != "" {
		l.topic = append(append(l.topic[:0], o.Route.AddPrefix...), o.Topic...)
		m.Topic = unsafe.String(unsafe.SliceData(l.topic), len(l.topic))
	}
	if l.peer != "" && wentVia(m.Props, l.peer) {
		return m, bridge.Outcome{ID: o.ID, Verdict: bridge.Looped}
	}
	if l.props = l.props[:0]; l.peer != "" {
		for p := range props.All(m.Props) {
			if p.Key != broker.DuplicateHeader { // another's may not be unique in the fleet
				l.props = props.Append(l.props, p)
			}
		}
		l.props = props.AppendUser(markVia(l.props, opts.GatewayID), broker.DuplicateHeader, o.DuplicateID())
		m.Props = l.props
	}
	if o.Replay {
		m.Props = props.AppendUser(props.AppendUser(m.Props[:len(m.Props):len(m.Props)], bridge.ReplayHeader, "true"), bridge.ReceivedHeader, strconv.FormatInt(o.Received, 10))
	}
	opts.Profile.address(&m, opts.ClientID)
	err := opts.Profile.check(&m)
	if size := m.Size(l.conn.Version); err == nil && size > l.maxPacket { // [MQTT-3.2.2-15]
		err = fmt.Errorf("%d bytes are over the server's limit of %d for a packet", size, l.maxPacket)
	}
	if err != nil {
		return m, bridge.Outcome{ID: o.ID, Verdict: bridge.Rejected, Reason: err}
	}
	o.Downgraded = m.QoS < o.Route.QoS || m.Retain != o.Retain
	return m, bridge.Outcome{}
}

func (l *link) Ping() error { return cmp.Or(l.closeUnclaimed(), l.ping(nil)) }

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

// Goodbye leaves a will to be published, by saying nothing.
func (l *link) Goodbye() {
	if !l.hasWill {
		_ = l.conn.Disconnect() // it is closing either way
	}
}

func (l *link) Close() {
	l.cancel()
	l.conn.Close()
}
