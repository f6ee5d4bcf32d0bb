package mqttsn

import (
	"hash/maphash"
	"log/slog"
	"maps"
	"net"
	"slices"
	"strconv"
	"time"

	"weir/broker"
	"weir/broker/auth"
	"weir/broker/mqtt"
	"weir/broker/mqtt/wire"
	"weir/broker/mqttsn/datagram"
	"weir/broker/mqttsn/packet"
	"weir/broker/transport"
)

// Site is where a Server listens, and what it serves.
type Site struct {
	Endpoint transport.Endpoint
	// Sockets is nil for the process's own.
	Sockets  transport.Sockets
	Broker   *broker.Broker
	Sessions *mqtt.Server
	Door     *auth.Door
	Log      *slog.Logger
}

// Listen binds the endpoint. Sensors wait until Serve is called.
func Listen(site Site, opts Options) (*Server, error) {
	if site.Sockets == nil {
		site.Sockets = transport.OwnSockets{}
	}
	socket, err := site.Sockets.ListenUDP(site.Endpoint.Address())
	if err != nil {
		return nil, err
	}
	srv := &Server{
		site: site, started: time.Now(), seed: maphash.MakeSeed(),
		all: map[*sensor]struct{}{}, byID: map[string]*sensor{}, byRoute: map[route]*sensor{}, departed: map[uint64]departure{},
	}
	srv.datagrams = datagram.NewListener(socket, site.Endpoint.TLS, opts.security(), &srv.counters, site.Log)
	srv.site.Endpoint.Port = strconv.Itoa(int(srv.datagrams.Address().Port()))
	srv.opts.Store(opts.indexed())
	return srv, nil
}

// Endpoint returns where the server is, with the port that it was given.
func (srv *Server) Endpoint() transport.Endpoint { return srv.site.Endpoint }

// Serve returns after Close.
func (srv *Server) Serve() {
	srv.advertise()
	srv.datagrams.Serve(srv)
}

// Update replaces the options, and disconnects the sensors whose keys or
// certificates they no longer trust.
func (srv *Server) Update(opts Options) {
	srv.opts.Store(opts.indexed())
	srv.advertise()
	srv.datagrams.Update(opts.security())
	for _, s := range srv.sensors() {
		if !s.lastRoute().peer.Trusted() {
			s.post(mail{act: func(s *sensor) { s.dismiss(errDistrusted) }})
		}
	}
}

func (srv *Server) sensors() []*sensor {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	return slices.Collect(maps.Keys(srv.all))
}

// Close disconnects the sensors, and closes the socket. The wills of those that
// are awake fall due, unless the whole gateway is stopping.
func (srv *Server) Close(stopping bool) {
	srv.mu.Lock()
	srv.closed = true
	srv.mu.Unlock()
	srv.advertise()
	var cause error = &wire.Error{Reason: wire.ShuttingDown}
	if stopping {
		cause = mqtt.ErrStopping
	}
	for _, s := range srv.sensors() {
		s.post(mail{act: func(s *sensor) { s.dismiss(cause) }})
	}
	srv.workers.Wait()
	srv.datagrams.Close(func(socket *net.UDPConn) { srv.site.Sockets.Release(socket) })
}

// beacon is the sending of ADVERTISE.
type beacon struct {
	Advertising
	timer *time.Timer
}

// advertise makes the beacon follow the options: §6.1.
func (srv *Server) advertise() {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	old, wanted := srv.beacon, srv.opts.Load().Advertising
	if srv.closed || srv.datagrams.Secure() || !wanted.To.IsValid() {
		wanted = Advertising{}
	}
	if old != nil && old.Advertising == wanted {
		return
	}
	if srv.beacon = nil; old != nil {
		if old.timer.Stop(); old.To.Addr().IsMulticast() {
			_ = srv.datagrams.SetMember(old.To.Addr(), false) // it may never have joined
		}
	}
	if !wanted.To.IsValid() {
		return
	}
	if group := wanted.To.Addr(); group.IsMulticast() {
		if err := srv.datagrams.SetMember(group, true); err != nil {
			srv.site.Log.Warn("cannot join the multicast group, so SEARCHGW will not be heard there", "group", group, "error", err)
		}
	}
	b := &beacon{Advertising: wanted}
	srv.beacon, b.timer = b, time.AfterFunc(0, func() {
		srv.mu.Lock()
		defer srv.mu.Unlock()
		if srv.beacon == b {
			p := packet.Packet{Type: packet.Advertise, Gateway: srv.opts.Load().GatewayID, Duration: uint16(b.Interval / time.Second)}
			srv.datagrams.Announce(b.To, p.Append(nil))
			b.timer.Reset(b.Interval)
		}
	})
}
