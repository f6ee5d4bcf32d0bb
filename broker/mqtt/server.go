// Package mqtt serves MQTT 3.1, 3.1.1 and 5 on the broker's queues.
//
// A session is a queue, with a binding for each filter. Its connection has a
// reader, which parses and routes everything that a read brought, and a writer.
// Each runs only while it has work.
//
// The packet identifier of a delivery is derived from its sequence number in
// the queue, so a resend after a restart carries the same one with nothing stored.
//
// Lock order: Server.mu, session.mu, the broker's.
package mqtt

import (
	"cmp"
	"log/slog"
	"sync"
	"time"

	"weir/broker"
	"weir/broker/auth"
	"weir/broker/front"
	"weir/broker/mqtt/wire"
	"weir/broker/transport"
)

const (
	// DefaultMaxPacketSize is the default for Options.MaxPacketSize.
	DefaultMaxPacketSize = 16 << 20
	// DefaultMaxInFlight is the default for Options.MaxInFlight.
	DefaultMaxInFlight = 4096
	// MaxInFlight is its limit.
	MaxInFlight = 1<<16 - 1 - ownIDs
	// ReceiveMaximum is how many QoS 1 and 2 messages a version 5 client may
	// have unanswered: enough to fill a long link.
	ReceiveMaximum = 16384
	// MaxClientID is the longest client identifier, in bytes.
	MaxClientID = 4096

	topicAliases = 256
	// smallWill is one that a session may always have.
	smallWill  = 1 << 10
	maxAliased = 64 << 10
	// maxConnectSize is above a CONNECT with every field at its longest.
	maxConnectSize = 512 << 10
)

// Options configures a Server. A zero field takes its default.
type Options struct {
	// GatewayID tells this Weir from others, so that bridges between them do not loop.
	GatewayID     string
	MaxPacketSize int
	// MaxInFlight limits the unacknowledged deliveries to one client.
	MaxInFlight int
	// MaxKeepAlive caps the keep-alive of version 5 clients.
	MaxKeepAlive time.Duration
	// MaxSessionExpiry caps how long an offline session is kept.
	MaxSessionExpiry time.Duration
	// ConnectTimeout is how long a connection has to send CONNECT.
	ConnectTimeout time.Duration
	// Realm is the one of every door, and the broker's Authority.
	Realm *auth.Realm
	Log   *slog.Logger
}

// Server holds the sessions.
type Server struct {
	broker *broker.Broker
	opts   Options
	log    *slog.Logger
	// groups holds the shared subscriptions. It is guarded by the broker's lock.
	groups map[string]*group

	mu       sync.Mutex
	sessions map[string]*session
	conns    *front.Roster[*conn]
}

// NewServer restores the stored sessions. Call Resume once every other queue
// has been bound too.
func NewServer(b *broker.Broker, opts Options) (*Server, error) {
	opts.MaxPacketSize = cmp.Or(opts.MaxPacketSize, DefaultMaxPacketSize)
	opts.MaxInFlight = cmp.Or(opts.MaxInFlight, DefaultMaxInFlight)
	opts.ConnectTimeout = cmp.Or(opts.ConnectTimeout, transport.HandshakeTimeout)
	srv := &Server{
		broker: b, opts: opts, log: opts.Log,
		groups: map[string]*group{}, sessions: map[string]*session{},
	}
	srv.conns = front.NewRoster[*conn](&srv.mu)
	return srv, srv.restore()
}

// Resume starts the clocks of the restored sessions. Clients that were
// connected when the broker stopped count as lost now, and their wills fall due.
func (srv *Server) Resume() {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	for _, s := range srv.sessions {
		s.update(s.review)
	}
}

// Serve runs a connection to its end, and closes it. It may return before that.
func (srv *Server) Serve(link *transport.Conn, door *auth.Door) {
	c := &conn{srv: srv, link: link, door: door}
	if link.SetWriter(c); !srv.conns.Add(c) {
		link.Close()
		return
	}
	c.in.Limit, c.since = min(maxConnectSize, srv.opts.MaxPacketSize), time.Now()
	link.Read(c, c.since.Add(srv.opts.ConnectTimeout))
}

// Close disconnects every client. Sessions and wills stay stored, as after a crash.
func (srv *Server) Close() {
	srv.conns.Close(func(c *conn) {
		if c.session == nil {
			c.link.Close()
		} else {
			c.end(&wire.Error{Reason: wire.ShuttingDown})
		}
	})
}
