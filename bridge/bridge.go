// Package bridge forwards messages between the broker and an upstream one.
//
// An out route is a durable queue whose consumer is the link, so a message
// leaves the disk only on the upstream's acknowledgement, and what a lost link
// had in flight goes again first, in order. An in route confirms a message only
// once the broker's receipt for it is done.
//
// Routes, windows and failover are here; a protocol is an Upstream.
package bridge

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"weir/broker"
	"weir/broker/transport"
)

const (
	// DefaultTimeout is the default for Config.Timeout.
	DefaultTimeout = 20 * time.Second
	// stagger is how long one server may take before the next is tried beside it.
	stagger = 3 * time.Second
	// The wait between rounds of attempts doubles from minBackoff to maxBackoff,
	// and each is shortened at random by up to a half.
	minBackoff = 500 * time.Millisecond
	maxBackoff = 8 * time.Second
	// A link that lasts for steadyAfter was a success, even if it carried nothing.
	steadyAfter = 30 * time.Second
)

// Config describes a bridge.
type Config struct {
	Name string
	// Servers are in order of preference.
	Servers  []transport.Endpoint
	Upstream Upstream
	Out, In  []Route
	// Timeout is how long a server has to connect, acknowledge or answer a ping.
	Timeout time.Duration
	Log     *slog.Logger
}

// Bridge keeps a link to one of its servers.
type Bridge struct {
	config Config
	broker *broker.Broker
	log    *slog.Logger
	lanes  []*lane
	cancel context.CancelFunc
	done   chan struct{}

	mu     sync.Mutex
	status Status
}

// The states of a bridge.
const (
	Connecting = "connecting"
	Connected  = "connected"
)

// Status is a snapshot of a bridge. Counts are since the start.
type Status struct {
	Name  string    `json:"name"`
	State string    `json:"state"`
	Since time.Time `json:"since"`
	// Server, Protocol and Window are set while it is connected.
	Server   string `json:"server,omitempty"`
	Protocol string `json:"protocol,omitempty"`
	Window   int    `json:"window,omitempty"`
	// Error is why it is not connected, or what is wrong although it is.
	Error    string `json:"error,omitempty"`
	Waiting  uint64 `json:"waiting"`
	Sent     uint64 `json:"sent"`
	SetAside uint64 `json:"set_aside"`
	Received uint64 `json:"received"`
	// Ignored counts incoming messages that were echoes, or matched no in route.
	Ignored  uint64 `json:"ignored"`
	Connects uint64 `json:"connects"`
}

// New binds a bridge's routes, so that messages are kept for it from now on.
func New(b *broker.Broker, config Config) *Bridge {
	bridge := &Bridge{
		config: config, broker: b, log: config.Log.With("bridge", config.Name),
		status: Status{Name: config.Name, State: Connecting, Since: time.Now()},
	}
	bridge.openRoutes()
	return bridge
}

// Start connects, and keeps doing so until Close.
func (b *Bridge) Start() {
	ctx, cancel := context.WithCancel(context.Background())
	b.cancel, b.done = cancel, make(chan struct{})
	go func() {
		defer close(b.done)
		b.run(ctx)
	}()
}

// Close waits a moment for what is in flight, and disconnects.
func (b *Bridge) Close() {
	if b.cancel != nil {
		b.cancel()
		<-b.done
	}
}

// Status returns a snapshot.
func (b *Bridge) Status() Status {
	b.mu.Lock()
	status := b.status
	b.mu.Unlock()
	tx := b.broker.Begin(nil)
	defer tx.End()
	for _, l := range b.lanes {
		if l.until == 0 {
			status.Waiting += tx.Depth(l.queue)
		}
	}
	return status
}

func (b *Bridge) note(change func(*Status)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change(&b.status)
}

func (b *Bridge) run(ctx context.Context) {
	first, backoff, reported := 0, minBackoff, false
	for {
		began := time.Now()
		link, server, err := b.connect(ctx, first)
		if first = 0; err == nil {
			var healthy bool
			if healthy, err = b.serve(ctx, link, b.config.Servers[server]); healthy {
				backoff = minBackoff
			}
			if errors.Is(err, errResume) {
				first = server
			} else if !healthy || errors.Is(err, errStalled) { // it answers, but is no use
				first = (server + 1) % len(b.config.Servers)
			}
			began, reported = time.Now(), false
		} else if !reported && ctx.Err() == nil {
			reported = true
			b.log.Warn("no upstream server can be reached: keeping messages, and trying again", "error", err)
		}
		b.note(func(s *Status) { s.Error = err.Error() })
		select {
		case <-ctx.Done():
			return
		case <-time.After(backoff - rand.N(backoff/2) - time.Since(began)):
			backoff = min(2*backoff, maxBackoff)
		}
	}
}

// serve uses a link until it ends, and reports whether it did any good.
func (b *Bridge) serve(ctx context.Context, link Link, server transport.Endpoint) (healthy bool, err error) {
	terms, began := link.Terms(), time.Now()
	b.log.Info("connected upstream", "server", server.String(), "protocol", terms.Protocol, "window", terms.Window)
	var before uint64
	b.note(func(s *Status) {
		s.State, s.Since, s.Error, s.Connects = Connected, began, "", s.Connects+1
		s.Server, s.Protocol, s.Window, before = server.String(), terms.Protocol, terms.Window, s.Sent+s.Received
	})
	err = fmt.Errorf("%s: %w", server, newUplink(b, link).run(ctx))
	b.note(func(s *Status) {
		s.State, s.Since, s.Server, s.Protocol, s.Window, s.Error = Connecting, time.Now(), "", "", 0, err.Error()
		healthy = s.Sent+s.Received > before || time.Since(began) > steadyAfter
	})
	if ctx.Err() == nil {
		b.log.Warn("the upstream link is down", "error", err)
	}
	return healthy, err
}

type attempt struct {
	server int
	link   Link
	err    error
}

// connect tries each server once, in order from first, and returns the first
// link that is ready. A server that is slow to answer does not hold up the next.
func (b *Bridge) connect(ctx context.Context, first int) (link Link, server int, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	servers := b.config.Servers
	results := make(chan attempt)
	failures := make([]string, len(servers))
	for started, ended := 0, 0; ended < started || link == nil && started < len(servers); {
		var next <-chan time.Time
		if link == nil && started < len(servers) {
			go func(i int) { results <- b.attempt(ctx, i) }((first + started) % len(servers))
			started, next = started+1, time.After(stagger)
		}
		select {
		case <-next:
		case a := <-results:
			switch ended++; {
			case a.err != nil:
				failures[a.server] = fmt.Sprintf("%s: %v", servers[a.server], a.err)
			case link != nil:
				a.link.Close()
			default:
				link, server = a.link, a.server
				cancel()
			}
		}
	}
	if link == nil {
		return nil, 0, errors.New(strings.Join(slices.DeleteFunc(failures, func(f string) bool { return f == "" }), "; "))
	}
	return link, server, nil
}

func (b *Bridge) attempt(ctx context.Context, server int) attempt {
	ctx, cancel := context.WithTimeoutCause(ctx, b.config.Timeout, fmt.Errorf("no answer within %v", b.config.Timeout))
	defer cancel()
	link, err := b.config.Upstream.Connect(ctx, b.config.Servers[server])
	return attempt{server, link, err}
}
