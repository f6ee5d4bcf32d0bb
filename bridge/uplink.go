package bridge

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"weir/broker"
	"weir/broker/transport"
	"weir/internal/ring"
)

const (
	// slowestLink, in bytes a second, is what a link is allowed for the part of
	// a large message that is still in the kernel when its write returns.
	slowestLink = 8000
	// lastAcks is how long Close waits for acknowledgements, to spare duplicates.
	lastAcks = time.Second
	// stallCheck is how often a refused in route, or a spent budget, is looked at.
	stallCheck = time.Second
)

var (
	// ErrStalled ends a link whose server takes no messages, through no fault of any one.
	ErrStalled = errors.New("the server is not taking messages")
	errResume  = errors.New("there is room again: reconnecting so that the server sends what was refused")
)

// uplink runs one Link, with a goroutine that sends and one that receives.
type uplink struct {
	*Bridge
	link  Link
	terms Terms
	trial *trial
	wake  broker.Signal

	publisher, settler broker.Publisher

	// The sender's.
	pulled        []broker.Delivery
	batch         []Outgoing
	wrote, pinged time.Time

	// state guards the rest.
	state    sync.Mutex
	sources  []*source // by rank, and then in turn
	channels []channel
	retry    time.Time // when a pull that was held back is worth trying again
	heard    time.Time
	confirms ring.Ring[confirmation]
	refused  bool // the broker has refused an incoming message
	warned   time.Time
}

func newUplink(b *Bridge, link Link, index int) *uplink {
	now := time.Now()
	u := &uplink{
		Bridge: b, link: link, terms: link.Terms(), trial: &b.trials[index], wake: make(broker.Signal, 1), heard: now, wrote: now,
		pulled: make([]broker.Delivery, 0, batchMessages),
	}
	u.publisher = broker.Publisher{Owner: b.owner(), Waker: u.wake, InOrder: true}
	u.settler.Waker = u.wake
	u.trial.begin(now, b.config.Timeout, u.starved)
	u.attach(index)
	return u
}

// run returns why the link ended.
func (u *uplink) run(parent context.Context) error {
	// The link outlives its parent for long enough to finish tidily.
	ctx, fail := context.WithCancelCause(context.WithoutCancel(parent))
	defer context.AfterFunc(parent, func() {
		wait := lastAcks
		if errors.As(context.Cause(parent), new(failback)) {
			wait = u.config.Timeout
		}
		time.AfterFunc(wait, func() { fail(parent.Err()) })
	})()
	context.AfterFunc(ctx, u.link.Close)
	var receiver sync.WaitGroup
	receiver.Go(func() { fail(u.receive()) })
	if err := u.send(ctx, parent); errors.Is(err, ErrStalled) || errors.Is(err, errResume) || parent.Err() != nil {
		fail(err)
	} else {
		// A write fails once the server has closed, and its last words say why.
		defer time.AfterFunc(lastAcks/10, func() { fail(err) }).Stop()
	}
	receiver.Wait()

	err := context.Cause(ctx)
	if errors.Is(err, io.EOF) {
		err = errors.New("the server closed the connection")
	}
	if parent.Err() == nil && !errors.Is(err, ErrStalled) && !errors.Is(err, errResume) {
		err = u.trial.hungUp(u.channels, err)
	}
	tx := u.broker.Begin(nil)
	defer tx.End()
	for _, s := range u.sources {
		tx.Detach(s.consumer)
	}
	return err
}

// send writes whatever there is to write, and watches the link's health.
func (u *uplink) send(ctx, parent context.Context) error {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for closing := parent.Done(); ctx.Err() == nil; {
		busy, err := false, u.confirm()
		if err == nil && closing != nil {
			busy, err = u.sendBatch()
		}
		var next time.Time
		if err == nil {
			next, err = u.watch(time.Now())
		}
		if err != nil {
			return err
		}
		if closing == nil && u.settled() {
			u.link.Goodbye()
			return parent.Err()
		}
		if busy && parent.Err() == nil {
			continue
		}
		timer.Reset(time.Until(next))
		select {
		case <-u.wake:
		case <-timer.C:
		case <-closing:
			closing = nil
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}

func (u *uplink) starved(channel int) bool { return u.terms.Starved != nil && u.terms.Starved(channel) }

func (u *uplink) settled() bool {
	u.state.Lock()
	defer u.state.Unlock()
	for i := range u.channels {
		if u.channels[i].flights.Len() > 0 && !u.starved(i) {
			return false
		}
	}
	return u.confirms.Len() == 0
}

// complain reports a problem that does not end the link, against a route if
// lane is not nil. Call it with u.state, and without the broker's lock.
func (u *uplink) complain(l *lane, problem error) {
	u.note(func(s *Status) {
		if s.Error = problem.Error(); l != nil {
			l.problem = s.Error
		}
	})
	if time.Since(u.warned) > time.Minute {
		u.warned = time.Now()
		u.log.Warn("the upstream refused something", "error", problem)
	}
}

// deadlines gathers the earliest of some times.
type deadlines struct{ time.Time }

func (d *deadlines) add(t time.Time) {
	if !t.IsZero() && t.Before(d.Time) {
		d.Time = t
	}
}

// watch ends a link that has gone quiet, pings one that is idle, and returns
// when to look again.
func (u *uplink) watch(now time.Time) (time.Time, error) {
	next, timeout, keepAlive := deadlines{now.Add(time.Hour)}, u.config.Timeout, u.terms.KeepAlive
	u.state.Lock()
	heard, refused := u.heard, u.refused
	next.add(u.retry)
	u.retry = time.Time{}
	awaited, err := u.watchChannels(now, &next)
	u.state.Unlock()
	if err != nil {
		return now, err
	}
	if refused {
		if next.add(now.Add(stallCheck)); u.canResume() {
			return now, errResume
		}
	}
	if keepAlive == 0 {
		return next.Time, nil
	}
	pinging := u.pinged.After(heard)
	if !awaited && pinging && now.Sub(u.pinged) >= timeout {
		return now, fmt.Errorf("%w: no answer to a ping for %v", ErrStalled, timeout)
	}
	if now.Sub(u.wrote) >= keepAlive || !pinging && now.Sub(heard) >= keepAlive {
		if u.wrote = now; !pinging {
			u.pinged, pinging = now, true
		}
		if err := u.link.Ping(); err != nil {
			return now, fmt.Errorf("sending: %w", err)
		}
	}
	if next.add(u.wrote.Add(keepAlive)); !pinging {
		next.add(heard.Add(keepAlive))
	} else if !awaited {
		next.add(u.pinged.Add(timeout))
	}
	return next.Time, nil
}

// watchChannels fails if an acknowledgement is overdue, and reports whether any is awaited.
func (u *uplink) watchChannels(now time.Time, next *deadlines) (awaited bool, err error) {
	for i := range u.channels {
		c := &u.channels[i]
		if c.flights.Len() == 0 {
			continue
		}
		first := c.flights.At(0)
		allowance := u.config.Timeout + time.Duration(min(first.size, 2*transport.MaxUnsent))*time.Second/slowestLink
		if now.Sub(c.waitedFrom) >= allowance {
			if !u.starved(i) {
				return true, fmt.Errorf("%w: no acknowledgement for %v", ErrStalled, u.config.Timeout)
			}
			c.waitedFrom = now
			u.complain(first.source.lane, fmt.Errorf("the server gives the route %q no credit: its address may be full", first.source.route.Label()))
		}
		awaited = true
		next.add(c.waitedFrom.Add(allowance))
	}
	return awaited, nil
}
