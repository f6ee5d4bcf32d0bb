package bridge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"weir/broker"
)

const (
	// stagger is how long one server may take before the next is tried beside it.
	stagger = 3 * time.Second
	// maxProbePause is the longest wait between two probes of a server that is down.
	maxProbePause = 30 * time.Second
)

type attempt struct {
	server int
	links  []Link
	err    error
}

func (a attempt) close() {
	for _, link := range a.links {
		link.Close()
	}
}

// connect tries each server once, in order from first, and returns the links of
// the first that is ready. A server that is slow to answer does not hold up the next.
func (b *Bridge) connect(ctx context.Context, first int) (links []Link, server int, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	servers := b.config.Servers
	results := make(chan attempt)
	failures := make([]string, len(servers))
	for started, ended := 0, 0; ended < started || links == nil && started < len(servers); {
		var next <-chan time.Time
		if links == nil && started < len(servers) {
			go func(i int) { results <- b.attempt(ctx, i) }((first + started) % len(servers))
			started, next = started+1, time.After(stagger)
		}
		select {
		case <-next:
		case a := <-results:
			switch ended++; {
			case a.err != nil:
				failures[a.server] = fmt.Sprintf("%s: %v", servers[a.server], a.err)
				a.close()
			case links != nil:
				a.close()
			default:
				links, server = a.links, a.server
				cancel()
			}
		}
	}
	if links == nil {
		return nil, 0, errors.New(strings.Join(slices.DeleteFunc(failures, func(f string) bool { return f == "" }), "; "))
	}
	return links, server, nil
}

func (b *Bridge) attempt(ctx context.Context, server int) (a attempt) {
	for a.server = server; len(a.links) < b.config.Connections && a.err == nil; {
		var link Link
		if link, a.err = b.dial(ctx, server, Role{Index: len(a.links)}); a.err == nil {
			a.links = append(a.links, link)
		}
	}
	return a
}

func (b *Bridge) dial(ctx context.Context, server int, role Role) (Link, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, b.config.Timeout, fmt.Errorf("no answer within %v", b.config.Timeout))
	defer cancel()
	s := b.config.Servers[server]
	return s.Upstream.Connect(ctx, s.Endpoint, role)
}

// failback ends the links to one server in favour of a better one.
type failback struct{ server int }

func (failback) Error() string { return "a preferred server is healthy again" }

// probe watches a preferred server, on a link of its own, and calls end once it has proved itself.
func (b *Bridge) probe(ctx context.Context, server int, end context.CancelCauseFunc) {
	for pause := min(b.config.FailbackAfter, maxProbePause); ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause - rand.N(pause/2)):
		}
		if link, err := b.dial(ctx, server, Role{Probe: true}); err == nil && b.holds(ctx, link, b.config.FailbackAfter+b.distrust[server]) {
			end(failback{server})
			return
		}
	}
}

// holds reports whether a link stays up and answers pings for so long, and closes it.
func (b *Bridge) holds(ctx context.Context, link Link, length time.Duration) bool {
	ctx, lost := context.WithCancel(ctx)
	defer lost()
	context.AfterFunc(ctx, link.Close)
	heard := make(broker.Signal, 1)
	go func() {
		for link.Receive(new(Arrivals)) == nil {
			heard.Wake()
		}
		lost()
	}()
	every := cmp.Or(link.Terms().KeepAlive, length)
	for end := time.Now().Add(length); time.Now().Before(end); {
		select {
		case <-ctx.Done():
			return false
		case <-time.After(min(every, time.Until(end))):
		}
		if link.Ping() != nil {
			return false
		}
		select {
		case <-heard:
		case <-ctx.Done():
			return false
		case <-time.After(b.config.Timeout):
			return false
		}
	}
	link.Goodbye()
	return true
}
