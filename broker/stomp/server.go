// Package stomp serves STOMP 1.0, 1.1 and 1.2 on the broker's queues, in the
// dialects of Artemis, ActiveMQ Classic and RabbitMQ.
//
// As in package mqtt, a connection has one parked reader, which applies all
// that a read brought in one Tx, and a writer that runs on demand. A RECEIPT
// follows every earlier frame's receipt. An ERROR closes the connection, so
// nothing is accepted behind a message that was refused.
//
// Lock order: Server.mu, conn.mu, the broker's.
package stomp

import (
	"cmp"
	"log/slog"
	"sync"
	"time"

	"weir/broker"
	"weir/broker/auth"
	"weir/broker/front"
	"weir/broker/transport"
)

const (
	// DefaultMaxFrameSize is the default for Options.MaxFrameSize.
	DefaultMaxFrameSize = 16 << 20
	// DefaultPrefetch is the default for Options.Prefetch.
	DefaultPrefetch = 1000
	// MaxPrefetch is the most that a subscription holds, whatever it asks for.
	MaxPrefetch = 1 << 16
	// MaxSubscriptions is the most of one connection, temporary queues included.
	MaxSubscriptions = 10_000
)

// Options configures a Server. A zero field takes its default.
type Options struct {
	// MaxFrameSize also sets the limit of a connection's open transactions, at twice this.
	MaxFrameSize int
	// Prefetch is how many unacknowledged messages a subscription holds unless it says.
	Prefetch       int
	ConnectTimeout time.Duration
	// Product is what the server calls itself.
	Product string
	Log     *slog.Logger
}

// Server holds the connections.
type Server struct {
	broker *broker.Broker
	opts   Options

	mu    sync.Mutex
	conns *front.Roster[*conn]
}

// NewServer returns a server.
func NewServer(b *broker.Broker, opts Options) *Server {
	opts.MaxFrameSize, opts.Prefetch = cmp.Or(opts.MaxFrameSize, DefaultMaxFrameSize), cmp.Or(opts.Prefetch, DefaultPrefetch)
	opts.ConnectTimeout = cmp.Or(opts.ConnectTimeout, transport.HandshakeTimeout)
	srv := &Server{broker: b, opts: opts}
	srv.conns = front.NewRoster[*conn](&srv.mu)
	return srv
}

// Serve runs a connection to its end, and closes it.
func (srv *Server) Serve(link *transport.Conn, door *auth.Door) {
	defer link.Close()
	c := newConn(srv, link, door)
	if link.SetWriter(c); srv.conns.Add(c) {
		defer srv.conns.Remove(c)
		c.read()
	}
}

// Close disconnects every client. That is no failed attempt at what they hold.
func (srv *Server) Close() {
	srv.conns.Close(func(c *conn) {
		c.end(errStopping, "")
		time.AfterFunc(transport.Linger, c.hangUp)
	})
}
