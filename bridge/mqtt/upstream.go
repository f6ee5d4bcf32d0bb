// Package mqtt is the bridge's driver for MQTT 5 and 3.1.1 servers.
package mqtt

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"weir/bridge"
	"weir/broker/mqtt/client"
	"weir/broker/mqtt/wire"
	"weir/broker/transport"
)

const (
	// DefaultKeepAlive is the default for Options.KeepAlive.
	DefaultKeepAlive = 30 * time.Second
	// DefaultWindow is the default for Options.Window.
	DefaultWindow = 16384
	// MaxWindow is its limit.
	MaxWindow = 32768
	// DefaultSessionExpiry is the default for Options.SessionExpiry.
	DefaultSessionExpiry = 7 * 24 * time.Hour

	receiveMaximum = 4096
	// subscribeID is the one packet identifier that no message uses.
	subscribeID = 1<<16 - 1
)

// Options configures the driver.
type Options struct {
	// Client's Version is 0 to try version 5 and fall back. Its SessionExpiry
	// applies only if there are in routes.
	Client client.Options
	// Window caps the unacknowledged messages; the server may cap them further.
	Window int
	In     []bridge.Route
}

// Upstream implements bridge.Upstream.
type Upstream struct {
	opts   Options
	echoes echoes

	mu sync.Mutex
	// spokeV5 holds the servers known to speak version 5, whose hanging up is
	// never taken as a reason to fall back.
	spokeV5    map[string]bool
	subscribed map[string]bool
}

// New returns a driver.
func New(opts Options) *Upstream {
	opts.Client.ReceiveMaximum, opts.Client.SkipOversized = receiveMaximum, true
	if len(opts.In) == 0 {
		opts.Client.SessionExpiry = 0 // everything that is owed is on this side
	}
	return &Upstream{opts: opts, spokeV5: map[string]bool{}, subscribed: map[string]bool{}}
}

// Connect implements bridge.Upstream.
func (u *Upstream) Connect(ctx context.Context, server transport.Endpoint) (bridge.Link, error) {
	conn, err := u.negotiate(ctx, server)
	if err != nil {
		return nil, err
	}
	l := newLink(u, conn, server.String())
	if l.peer != "" && l.peer == u.opts.Client.GatewayID {
		conn.Close()
		return nil, errors.New("that server is this gateway itself")
	}
	u.mu.Lock()
	// In 3.1.1 each SUBSCRIBE would bring the retained values again.
	kept := conn.Ack.SessionPresent && u.subscribed[l.server]
	u.subscribed[l.server] = kept
	u.mu.Unlock()
	if len(u.opts.In) == 0 || kept {
		return l, nil
	}
	const retainedIfNew = 1
	filters := make([]wire.Filter, len(u.opts.In))
	for i, route := range u.opts.In {
		filters[i] = wire.Filter{Filter: route.Filter, Qos: route.QoS, NoLocal: true, RetainAsPublished: true, RetainHandling: retainedIfNew}
	}
	if err := conn.Subscribe(subscribeID, filters...); err != nil {
		conn.Close()
		return nil, fmt.Errorf("subscribing: %w", err)
	}
	return l, nil
}

func (u *Upstream) negotiate(ctx context.Context, server transport.Endpoint) (*client.Conn, error) {
	opts, name := u.opts.Client, server.String()
	if opts.Version != 0 {
		return client.Connect(ctx, server, opts)
	}
	u.mu.Lock()
	connect := client.Negotiate
	if opts.Version = wire.V5; u.spokeV5[name] {
		connect = client.Connect
	}
	u.mu.Unlock()
	conn, err := connect(ctx, server, opts)
	u.mu.Lock()
	defer u.mu.Unlock()
	if refusal := (*wire.Error)(nil); err == nil || errors.As(err, &refusal) && refusal.Reason == wire.UnsupportedVersion {
		u.spokeV5[name] = err == nil && conn.Version == wire.V5
	}
	return conn, err
}

// granted takes the SUBACK, and returns what was refused.
func (u *Upstream) granted(server string, codes []byte) (refused error) {
	for i, code := range codes[:min(len(codes), len(u.opts.In))] {
		if reason := wire.Reason(code); reason.Failed() {
			refused = errors.Join(refused, fmt.Errorf("the subscription to %q was refused: %v", u.opts.In[i].Filter, reason))
		}
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	u.subscribed[server] = refused == nil
	return refused
}
