// Package mqtt is the bridge's driver for MQTT 5 and 3.1.1 servers.
package mqtt

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"weir/bridge"
	"weir/broker/mqtt/client"
	"weir/broker/mqtt/wire"
	"weir/broker/transport"
)

const (
	// MaxWindow is the most for Options.Window.
	MaxWindow = plainIDs / 2
	// DefaultSessionExpiry is the default for Options.SessionExpiry.
	DefaultSessionExpiry = 7 * 24 * time.Hour

	receiveMaximum = 4096
	maxAliases     = 1024
	// filtersAtOnce is the most in one SUBSCRIBE that AWS IoT takes.
	filtersAtOnce = 8
)

// Options configures the driver.
type Options struct {
	bridge.Options
	// Name is the bridge's.
	Name string
	// Version is 0 to try version 5 and fall back.
	Version wire.Version
	// SessionExpiry applies only if there are in routes, or ExactlyOnce is set.
	SessionExpiry time.Duration
	// ExactlyOnce is set if a route sends at QoS 2.
	ExactlyOnce bool
	// StatusTopic, unless it is empty, gets a will.
	StatusTopic string
	Profile     Profile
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
	ledgers    map[string]*ledger
	current    string // the server that messages last went to
}

// New returns a driver.
func New(opts Options) (*Upstream, error) {
	u := &Upstream{opts: opts, spokeV5: map[string]bool{}, subscribed: map[string]bool{}, ledgers: map[string]*ledger{}}
	if opts.Broker == nil { // it is only to probe with
		return u, nil
	}
	return u, u.restoreLedgers()
}

func (u *Upstream) clientOptions(server transport.Endpoint, role bridge.Role) client.Options {
	o := &u.opts
	opts := client.Options{
		Dialer: o.Dialer, Version: o.Version, ClientID: o.ClientID + role.Suffix(), GatewayID: o.GatewayID,
		KeepAlive: o.KeepAlive, WriteTimeout: o.Timeout, ReceiveMaximum: receiveMaximum, MaxPacketSize: o.MaxMessage, SkipOversized: true,
	}
	opts.Username, opts.Password = o.Login(server)
	// Otherwise everything that is owed is on this side.
	if !role.Probe && (o.ExactlyOnce || len(o.In) > 0 && role.Index == 0) {
		opts.SessionExpiry = o.SessionExpiry
	}
	if o.StatusTopic != "" && role == (bridge.Role{}) {
		opts.Will = &wire.Message{Topic: o.StatusTopic, Payload: bridge.Offline(o.Gateway), QoS: 1, Retain: !o.Profile.NoRetain}
		o.Profile.address(opts.Will, opts.ClientID)
	}
	return opts
}

// Connect implements bridge.Upstream.
func (u *Upstream) Connect(ctx context.Context, server transport.Endpoint, role bridge.Role) (bridge.Link, error) {
	opts := u.clientOptions(server, role)
	conn, err := u.negotiate(ctx, server, opts)
	if err != nil {
		return nil, err
	}
	l := newLink(u, conn, server.String(), role, opts.Will != nil)
	switch {
	case l.peer != "" && l.peer == u.opts.GatewayID:
		err = errors.New("that server is this gateway itself")
	case role == bridge.Role{}:
		err = u.subscribe(l)
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return l, nil
}

func (u *Upstream) subscribe(l *link) error {
	u.mu.Lock()
	// In 3.1.1 each SUBSCRIBE would bring the retained values again.
	kept := l.conn.Ack.SessionPresent && u.subscribed[l.server]
	u.subscribed[l.server] = kept
	u.mu.Unlock()
	if kept {
		return nil
	}
	const retainedIfNew = 1
	for routes := range slices.Chunk(u.opts.In, filtersAtOnce) {
		filters := make([]wire.Filter, len(routes))
		for i, route := range routes {
			filters[i] = wire.Filter{Filter: route.Filter, Qos: route.QoS, NoLocal: true, RetainAsPublished: true, RetainHandling: retainedIfNew}
		}
		l.asked = append(l.asked, routes)
		if err := l.conn.Subscribe(subscribeIDs+uint16(len(l.asked)), filters...); err != nil {
			return fmt.Errorf("subscribing: %w", err)
		}
	}
	return nil
}

func (u *Upstream) negotiate(ctx context.Context, server transport.Endpoint, opts client.Options) (*client.Conn, error) {
	name := server.String()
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

// granted takes a SUBACK, and returns what has been refused.
func (l *link) granted(ack *wire.Packet) error {
	if i := int(ack.PacketID) - subscribeIDs - 1; i >= 0 && i < len(l.asked) {
		for j, code := range ack.ReasonCodes[:min(len(ack.ReasonCodes), len(l.asked[i]))] {
			if reason := wire.Reason(code); reason.Failed() {
				l.refused = errors.Join(l.refused, fmt.Errorf("the subscription to %q was refused: %v", l.asked[i][j].Filter, reason))
			}
		}
		l.upstream.mu.Lock()
		defer l.upstream.mu.Unlock()
		l.upstream.subscribed[l.server] = l.refused == nil && i == len(l.asked)-1
	}
	return l.refused
}
