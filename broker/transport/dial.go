package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"sync/atomic"

	"github.com/coder/websocket"
)

// Dialer connects to endpoints.
type Dialer struct {
	// TLS is for endpoints that use it. Nil verifies against the system's roots.
	TLS *tls.Config
	// Resolver is nil for the system's.
	Resolver *net.Resolver
	// Traffic, unless it is nil, counts the bytes of its connections, both ways.
	Traffic *atomic.Int64
}

// Dial connects, and completes TLS and the WebSocket upgrade.
func (d Dialer) Dial(ctx context.Context, e Endpoint) (*Conn, error) {
	tcp, err := (&net.Dialer{Resolver: d.Resolver, KeepAlive: -1}).DialContext(ctx, "tcp", e.Address())
	if err != nil {
		return nil, err
	}
	c := &Conn{}
	if c.socket, err = newSocket(tcp.(*net.TCPConn)); err == nil {
		c.socket.traffic = d.Traffic
		limitUnsent(c.socket.raw)
		err = d.negotiate(ctx, c, e)
	}
	if err != nil {
		_ = tcp.Close()
		return nil, err
	}
	return c, nil
}

func (d Dialer) negotiate(ctx context.Context, c *Conn, e Endpoint) (err error) {
	var stream net.Conn = c.socket
	if e.TLS {
		config := &tls.Config{}
		if d.TLS != nil {
			config = d.TLS.Clone()
		}
		if config.ServerName == "" {
			config.ServerName = e.Host
		}
		c.tls = tls.Client(c.socket, config)
		if err := c.tls.HandshakeContext(ctx); errors.Is(err, io.EOF) {
			return fmt.Errorf("TLS: the server hung up, as one does whose port is not for TLS: %w", err)
		} else if err != nil {
			return fmt.Errorf("TLS: %w", err)
		}
		stream = c.tls
	}
	if !e.WebSocket {
		return nil
	}
	established := func(context.Context, string, string) (net.Conn, error) { return stream, nil }
	client := &http.Client{
		Transport:     &http.Transport{DialContext: established, DialTLSContext: established},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	//nolint:bodyclose // Dial's response has no body to close
	c.ws, _, err = websocket.Dial(ctx, e.Scheme+"://"+e.Address()+e.Path, &websocket.DialOptions{HTTPClient: client, Subprotocols: []string{MQTT}})
	if failed := (*url.Error)(nil); errors.As(err, &failed) {
		return fmt.Errorf("WebSocket: %w", failed.Err) // the URL's query may hold a token
	} else if err != nil {
		return err
	}
	c.ws.SetReadLimit(-1)
	return nil
}
