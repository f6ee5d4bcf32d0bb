package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"
)

const (
	// HandshakeTimeout is how long a client has for each of TLS, the WebSocket
	// upgrade and its protocol's first packet.
	HandshakeTimeout = 10 * time.Second
	acceptRetry      = 100 * time.Millisecond
	acceptWarning    = time.Minute
)

// ListenOptions configures a Listener.
type ListenOptions struct {
	Endpoint Endpoint
	TLS      *tls.Config
	// Origins lists the web pages, as scheme://host[:port] or "*", that may use a
	// WebSocket or HTTP listener, besides its own.
	Origins []string
	// Sockets is nil for OwnSockets.
	Sockets Sockets
	// Budget is nil for no limits.
	Budget *Budget
	// Loop, unless it is nil, serves the plain TCP connections.
	Loop *Loop
	Log  *slog.Logger
}

// Listener accepts connections.
type Listener struct {
	opts ListenOptions
	// live has the TLS and Origins that are in force.
	live    atomic.Pointer[ListenOptions]
	tcp     *net.TCPListener
	web     *http.Server
	closing context.Context //nolint:containedctx // ends handshakes at Close
	cancel  context.CancelFunc
}

// Listen binds the endpoint. Connections wait until Serve is called.
func Listen(opts ListenOptions) (*Listener, error) {
	if opts.Sockets == nil {
		opts.Sockets = OwnSockets{}
	}
	tcp, err := opts.Sockets.ListenTCP(opts.Endpoint.Address())
	if err != nil {
		return nil, err
	}
	l := &Listener{opts: opts, tcp: tcp}
	l.Update(opts)
	l.opts.Endpoint.Port = strconv.Itoa(tcp.Addr().(*net.TCPAddr).Port)
	l.closing, l.cancel = context.WithCancel(context.Background())
	l.web = &http.Server{
		ReadHeaderTimeout: HandshakeTimeout, IdleTimeout: HandshakeTimeout, MaxHeaderBytes: 16 << 10,
		ErrorLog: slog.NewLogLogger(opts.Log.Handler(), slog.LevelInfo),
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, connKey{}, conn)
		},
	}
	return l, nil
}

// Update takes the TLS and Origins for connections from now on.
func (l *Listener) Update(opts ListenOptions) { l.live.Store(&opts) }

// Endpoint returns where the listener is, with the port that it was given.
func (l *Listener) Endpoint() Endpoint { return l.opts.Endpoint }

// Close stops accepting. Connections that were handed over stay open.
func (l *Listener) Close() {
	l.Unbind()
	_ = l.web.Close()
}

// Unbind is Close, but leaves HTTP's connections open too.
func (l *Listener) Unbind() {
	if l.closing.Err() == nil {
		l.cancel()
		l.opts.Sockets.Release(l.tcp)
	}
}

// Serve calls handle with each connection, on a goroutine of its own, until
// Close. An HTTP listener gives its requests to web instead.
func (l *Listener) Serve(handle func(*Conn), web http.Handler) {
	accepting := &acceptor{Listener: l.tcp, owner: l}
	if l.opts.Endpoint.WebSocket {
		web = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { l.upgrade(w, r, handle) })
	}
	if l.opts.Endpoint.WebSocket || l.opts.Endpoint.Protocol == HTTP {
		l.web.Handler = l.guard(web)
		_ = l.web.Serve(accepting) // it ends at Close
		return
	}
	for {
		conn, err := accepting.Accept()
		if err != nil {
			return
		}
		c := wrap(conn)
		if c.Protocol = l.opts.Endpoint.Protocol; c.tls == nil {
			c.writer.loop = l.opts.Loop
			go handle(c)
		} else {
			go l.handshake(c, handle)
		}
	}
}

// wrap makes a Conn of a socket, or of TLS over one.
func wrap(conn net.Conn) *Conn {
	if secure, ok := conn.(*tls.Conn); ok {
		return &Conn{socket: secure.NetConn().(*socket), tls: secure}
	}
	return &Conn{socket: conn.(*socket)}
}

func (l *Listener) handshake(c *Conn, handle func(*Conn)) {
	ctx, cancel := context.WithTimeout(l.closing, HandshakeTimeout)
	defer cancel()
	if err := c.tls.HandshakeContext(ctx); err != nil {
		l.opts.Log.Info("a TLS handshake failed", "remote", c.Remote(), "error", err)
		c.Close()
		return
	}
	go handle(c) // on a stack that the handshake has not grown
}

// acceptor outlasts every error but Close, such as running out of descriptors.
type acceptor struct {
	net.Listener
	owner  *Listener
	warned time.Time
}

func (a *acceptor) Accept() (net.Conn, error) {
	for {
		budget := a.owner.opts.Budget
		if budget != nil && a.owner.opts.Endpoint.Scheme == "mqtt" {
			budget.makeWay(a.owner.closing, 1)
		} else if budget != nil {
			budget.makeWay(a.owner.closing, handshakePlaces)
		}
		tcp, err := a.owner.tcp.AcceptTCP()
		var conn *socket
		if err == nil {
			conn, err = newSocket(tcp)
		}
		if opts := &a.owner.opts; err == nil && opts.Loop != nil && opts.Endpoint.Scheme == "mqtt" {
			opts.Loop.adopt(conn)
		}
		if err == nil && budget != nil {
			budget.open(conn)
		}
		switch {
		case err == nil && a.owner.opts.Endpoint.TLS:
			return tls.Server(conn, a.owner.live.Load().TLS), nil
		case err == nil:
			return conn, nil
		case errors.Is(err, net.ErrClosed):
			return nil, err
		case time.Since(a.warned) > acceptWarning:
			a.warned = time.Now()
			a.owner.opts.Log.Warn("cannot accept connections for now", "listener", a.owner.Endpoint().String(), "error", err)
		}
		time.Sleep(acceptRetry)
	}
}
