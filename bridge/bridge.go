// Package bridge forwards messages between the broker and an upstream one.
//
// An out route is a durable queue whose consumer is the link, so a message
// leaves the disk only on the upstream's acknowledgement, and what a lost link
// had in flight goes again first, in order. An in route confirms a message only
// once the broker's receipt for it is done.
//
// Routes, pacing and failover are here; a protocol is an Upstream.
//
// Lock order: uplink.state, the broker's, and then Bridge.mu or the pacer's.
package bridge

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"weir/broker"
	"weir/broker/transport"
)

const (
	// DefaultTimeout is the default for Config.Timeout.
	DefaultTimeout = 20 * time.Second
	// DefaultFailbackAfter is the default for Config.FailbackAfter.
	DefaultFailbackAfter = time.Minute

	// The wait between rounds of attempts doubles from minBackoff to maxBackoff,
	// and each is shortened at random by up to a half.
	minBackoff = 500 * time.Millisecond
	maxBackoff = 8 * time.Second
	// A link that lasts for steadyAfter was a success, even if it carried nothing.
	steadyAfter = 30 * time.Second
)

// Server is somewhere to connect, and the driver for it.
type Server struct {
	transport.Endpoint
	Upstream Upstream
}

// Config describes a bridge.
type Config struct {
	Name string
	// Gateway and GatewayID are as in Options.
	Gateway, GatewayID string
	// Servers are in order of preference.
	Servers []Server
	Out, In []Route
	// Connections is how many links share the out routes, by topic.
	Connections int
	// Timeout is how long a server has to connect, acknowledge or answer a ping.
	Timeout time.Duration
	// FailbackAfter is how long a preferred server must stay healthy for the
	// bridge to return to it. With 0 it never does.
	FailbackAfter time.Duration
	Pace          Pace
	Presence      Presence
	// StateTopic, unless it is empty, says on this gateway whether the bridge is connected.
	StateTopic string
	// Metered is set while routes that are for unmetered links must wait.
	Metered *atomic.Bool
	// Traffic is where the drivers' dialer counts bytes.
	Traffic *atomic.Int64
	Log     *slog.Logger
}

// Bridge keeps a link to one of its servers.
type Bridge struct {
	config   Config
	broker   *broker.Broker
	log      *slog.Logger
	lanes    []*lane
	presence *lane
	pacer    *pacer
	trials   []trial         // by link
	distrust []time.Duration // by server: what is added to FailbackAfter
	cancel   context.CancelFunc
	workers  sync.WaitGroup

	mu        sync.Mutex
	status    Status
	windowed  time.Time // when the server's window last held messages back
	endRound  context.CancelFunc
	paused    bool
	pinned    int  // the server that an operator chose
	switching bool // and that has yet to be tried
}

// New binds a bridge's routes, so that messages are kept for it from now on.
func New(b *broker.Broker, config Config) (*Bridge, error) {
	bridge := &Bridge{
		config: config, broker: b, log: config.Log.With("bridge", config.Name),
		trials: make([]trial, config.Connections), distrust: make([]time.Duration, len(config.Servers)),
		status: Status{Name: config.Name, State: Connecting, Since: time.Now()}, endRound: func() {}, pinned: unpinned,
	}
	for _, server := range config.Servers {
		bridge.status.Servers = append(bridge.status.Servers, server.String())
	}
	var err error
	bridge.pacer, err = newPacer(b, &bridge.config)
	err = errors.Join(err, b.Records(bridge.pausedKey(), func(string, []byte) { bridge.paused, bridge.status.State = true, Paused }))
	for i := 0; i < len(config.Out) && err == nil; i++ {
		err = bridge.openRoute(i)
	}
	bridge.openPresence()
	return bridge, err
}

// Start connects, and keeps doing so until Close.
func (b *Bridge) Start() {
	ctx, cancel := context.WithCancel(context.Background())
	b.cancel = cancel
	b.workers.Go(func() { b.run(ctx) })
	b.workers.Go(func() { b.keepBooks(ctx) })
}

// Close waits a moment for what is in flight, and disconnects.
func (b *Bridge) Close() {
	if b.cancel != nil {
		b.cancel()
		b.workers.Wait()
		b.pacer.save(true)
	}
}

func (b *Bridge) run(life context.Context) {
	b.tellState("0")
	for first, backoff, reported := 0, minBackoff, false; life.Err() == nil; {
		ctx, from, paused := b.beginRound(life, first)
		if first = 0; paused {
			<-ctx.Done()
			continue
		}
		began := time.Now()
		links, server, err := b.connect(ctx, from)
		if err == nil {
			var healthy bool
			if healthy, err = b.serve(ctx, links, server); ctx.Err() == nil {
				first, healthy = b.next(server, healthy, err)
			}
			if healthy {
				backoff = minBackoff
			}
			if reported = false; !errors.As(err, new(failback)) {
				began = time.Now()
			}
		} else if !reported && ctx.Err() == nil {
			reported = true
			b.log.Warn("no upstream server can be reached: keeping messages, and trying again", "error", err)
		}
		if ctx.Err() == nil {
			b.note(func(s *Status) { s.Error = err.Error() })
		}
		select {
		case <-ctx.Done():
			backoff = minBackoff
		case <-time.After(backoff - rand.N(backoff/2) - time.Since(began)):
			backoff = min(2*backoff, maxBackoff)
		}
	}
}

// next returns the server to try first after a link has ended, and whether to hurry.
func (b *Bridge) next(server int, healthy bool, err error) (first int, hurry bool) {
	var back failback
	switch {
	case errors.As(err, &back):
		return back.server, true
	case errors.Is(err, errResume), errors.Is(err, errSuspect):
		return server, true
	case healthy && !errors.Is(err, ErrStalled):
		b.distrust[server] = 0
		return 0, true
	}
	// It answers but is no use, which a probe cannot tell.
	b.distrust[server] = min(2*b.distrust[server]+b.config.FailbackAfter, time.Hour)
	return (server + 1) % len(b.config.Servers), healthy
}

// serve uses a server's links until one ends, and reports whether they did any good.
func (b *Bridge) serve(parent context.Context, links []Link, server int) (healthy bool, err error) {
	terms, began, name := links[0].Terms(), time.Now(), b.config.Servers[server].String()
	b.log.Info("connected upstream", "server", name, "protocol", terms.Protocol, "window", terms.Window)
	var before uint64
	b.note(func(s *Status) {
		s.State, s.Since, s.Error, s.Connects, s.Limits = Connected, began, "", s.Connects+1, terms.Limits
		s.Server, s.Protocol, s.Window, before = name, terms.Protocol, terms.Window*len(links), s.Sent+s.Received
	})
	ctx, end := context.WithCancelCause(parent)
	defer end(nil)
	var running sync.WaitGroup
	for i, link := range links {
		running.Go(func() { end(newUplink(b, link, i).run(ctx)) })
	}
	b.tellState("1")
	defer b.tellState("0")
	for preferred, pinned := 0, b.isPinnedTo(server); preferred < server && b.config.FailbackAfter > 0 && !pinned; preferred++ {
		running.Go(func() { b.probe(ctx, preferred, end) })
	}
	if b.presence != nil {
		running.Go(func() { b.announce(ctx) })
	}
	running.Wait()
	err = fmt.Errorf("%s: %w", name, context.Cause(ctx))
	b.note(func(s *Status) {
		s.State, s.Since, s.Server, s.Protocol, s.Window, s.Limits = Connecting, time.Now(), "", "", 0, Limits{}
		if parent.Err() == nil {
			s.Error = err.Error()
		}
		healthy = s.Sent+s.Received > before || time.Since(began) > steadyAfter
	})
	if errors.As(err, new(failback)) {
		b.log.Info("returning to a preferred server", "from", name)
	} else if parent.Err() == nil {
		b.log.Warn("the upstream link is down", "error", err)
	}
	return healthy, err
}
