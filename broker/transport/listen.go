package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/coder/websocket"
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
	// Origins lists the web pages, as scheme://host[:port] or "*", that may open
	// a WebSocket besides the listener's own.
	Origins []string
	Log     *slog.Logger
}

// Listener accepts connections.
type Listener struct {
	opts    ListenOptions
	tcp     *net.TCPListener
	web     *http.Server
	closing context.Context //nolint:containedctx // ends handshakes at Close
	cancel  context.CancelFunc
}

// Listen binds the endpoint. Connections wait until Serve is called.
func Listen(opts ListenOptions) (*Listener, error) {
	tcp, err := new(net.ListenConfig).Listen(context.Background(), "tcp", opts.Endpoint.Address())
	if err != nil {
		return nil, err
	}
	l := &Listener{opts: opts, tcp: tcp.(*net.TCPListener)}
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

// Endpoint returns where the listener is, with the port that it was given.
func (l *Listener) Endpoint() Endpoint { return l.opts.Endpoint }

// Close stops accepting. Connections that were handed over stay open.
func (l *Listener) Close() {
	l.cancel()
	_, _ = l.tcp.Close(), l.web.Close()
}

// Serve calls handle with each connection, on a goroutine of its own, until Close.
func (l *Listener) Serve(handle func(*Conn)) {
	accepting := &acceptor{Listener: l.tcp, owner: l}
	if l.opts.Endpoint.WebSocket {
		l.web.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { l.upgrade(w, r, handle) })
		_ = l.web.Serve(accepting) // it ends at Close
		return
	}
	for {
		conn, err := accepting.Accept()
		if err != nil {
			return
		}
		if c := wrap(conn); c.tls == nil {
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
		tcp, err := a.owner.tcp.AcceptTCP()
		var conn *socket
		if err == nil {
			conn, err = newSocket(tcp)
		}
		switch {
		case err == nil && a.owner.opts.TLS != nil:
			return tls.Server(conn, a.owner.opts.TLS), nil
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

type connKey struct{}

func (l *Listener) upgrade(w http.ResponseWriter, r *http.Request, handle func(*Conn)) {
	if path := l.opts.Endpoint.Path; path != "" && r.URL.Path != path {
		http.NotFound(w, r)
		return
	}
	if origin := r.Header.Get("Origin"); !l.allows(origin, r.Host) {
		l.opts.Log.Info("refused a web page that allow_origins does not list", "origin", origin, "remote", r.RemoteAddr)
		http.Error(w, "this origin is not in the listener's allow_origins", http.StatusForbidden)
		return
	}
	ws, err := websocket.Accept(w, r, &websocket.AcceptOptions{
		Subprotocols:       []string{MQTT, "mqttv3.1"},
		InsecureSkipVerify: true, // of the origin, which is checked above
	})
	if err != nil {
		return // Accept has answered
	}
	ws.SetReadLimit(-1) // the protocol has its own, and frames are streamed
	c := wrap(r.Context().Value(connKey{}).(net.Conn))
	c.ws = ws
	go handle(c)
}

// allows reports whether a request from a page at origin may go on. Programs
// send no origin, or the listener's own.
func (l *Listener) allows(origin, host string) bool {
	listed := func(o string) bool { return o == "*" || strings.EqualFold(strings.TrimSuffix(o, "/"), origin) }
	if origin == "" || slices.ContainsFunc(l.opts.Origins, listed) {
		return true
	}
	page, err := url.Parse(origin)
	// A page can make its own name resolve to loopback, and so pass for the listener.
	return err == nil && strings.EqualFold(page.Host, host) && (!l.opts.Endpoint.Loopback() || isLoopback(page.Hostname()))
}
