package mqttsn

import (
	"bytes"
	"errors"
	"hash/maphash"
	"unicode/utf8"

	"weir/broker/mqtt/wire"
	"weir/broker/mqttsn/datagram"
	"weir/broker/mqttsn/packet"
)

var (
	errCrowded    = errors.New("it had sent nothing but CONNECT, and its place was needed")
	errDistrusted = &wire.Error{Reason: wire.NotAuthorized, Detail: "its key or certificate is no longer trusted"}
)

// Receive implements datagram.Handler.
func (srv *Server) Receive(from datagram.Peer, data []byte) {
	node, inner := packet.Unwrap(data)
	p, err := packet.Decode(inner)
	m := mail{from: route{from, node}, Packet: p, size: len(data) + from.Overhead()}
	if err != nil {
		srv.counters.Drop(datagram.Malformed)
		return
	}
	switch p.Type {
	case packet.SearchGW: // §6.1
		m.from.send(&packet.Packet{Type: packet.GWInfo, Gateway: srv.opts.Load().GatewayID})
	case packet.Advertise, packet.GWInfo: // another gateway's, or our own
	case packet.Connack, packet.WillTopicReq, packet.WillMsgReq, packet.Suback, packet.Unsuback, packet.WillTopicResp, packet.WillMsgResp:
		srv.counters.Drop(datagram.Unexpected)
	default:
		m.Data = bytes.Clone(p.Data)
		srv.dispatch(m)
	}
}

// dispatch gives a packet to its sensor, or answers it if it has none.
func (srv *Server) dispatch(m mail) {
	switch connectionless := m.Type == packet.Publish && m.QoS < 0; {
	case connectionless && !srv.opts.Load().QoSMinusOne:
		srv.counters.Drop(datagram.Forbidden)
	case m.Type == packet.Connect && (m.Protocol != packet.Version || !isClientID(m.Data)):
		srv.counters.Drop(datagram.Malformed)
		m.from.send(&packet.Packet{Type: packet.Connack, Code: packet.NotSupported})
	case srv.deliver(m, m.Type == packet.Connect):
	case connectionless:
		srv.postStranger(m)
	case m.Type == packet.Connect:
		srv.counters.Drop(datagram.Busy)
		m.from.send(&packet.Packet{Type: packet.Connack, Code: packet.Congestion})
	case m.Type == packet.Pingreq && len(m.Data) > 0 && srv.site.Sessions.Sleeping(string(m.Data)) > 0 && srv.deliver(m, true):
	default:
		// This has the sender connect again: §6.12. A DISCONNECT is answered only a
		// few times, or two gateways could be set answering each other for ever.
		if srv.counters.Drop(datagram.Stranger); m.Type != packet.Disconnect || m.Duration > 0 || srv.owesFarewell(m.from) {
			m.from.send(&packet.Packet{Type: packet.Disconnect})
		}
	}
}

// isClientID allows more than the 23 characters of §5.3.1, as MQTT does.
func isClientID(id []byte) bool {
	return len(id) > 0 && len(id) <= maxClientID && utf8.Valid(id) && bytes.IndexByte(id, 0) < 0
}

// deliver posts a packet to its sensor, and reports whether there is one. A
// packet that names its client finds it from any address, given the same credentials.
func (srv *Server) deliver(m mail, create bool) bool {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	s := srv.byRoute[m.from]
	if named := m.Type == packet.Connect || m.Type == packet.Pingreq && len(m.Data) > 0; named && (s == nil || s.id != string(m.Data)) {
		if s = srv.byID[string(m.Data)]; s != nil && !s.lastRoute().peer.Credentials().Same(m.from.peer.Credentials()) {
			s = nil
		}
		if s == nil && create && !srv.closed {
			s = srv.add(string(m.Data), m.from)
		}
		if s != nil {
			srv.bind(s, m.from)
		}
	}
	if s != nil {
		s.silent = s.silent && (m.Type == packet.Connect || m.Type == packet.WillTopic || m.Type == packet.WillMsg)
		s.post(m)
	}
	return s != nil
}

func (srv *Server) owesFarewell(to route) bool {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	key := maphash.Comparable(srv.seed, to)
	d := srv.departed[key]
	if d.farewells--; d.farewells >= 0 {
		srv.departed[key] = d
	}
	return d.farewells >= 0
}

// Gone implements datagram.Handler.
func (srv *Server) Gone(p datagram.Peer, closed bool) {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	cut := func(s *sensor) {
		by := s.bound
		srv.unbind(s, false)
		s.post(mail{act: func(s *sensor) { s.unreachable(by, closed) }})
	}
	if s := srv.byRoute[route{peer: p}]; s != nil {
		cut(s)
	}
	if p.Held() { // it is a forwarder
		for to, s := range srv.byRoute {
			if to.peer == p {
				cut(s)
			}
		}
	}
}
