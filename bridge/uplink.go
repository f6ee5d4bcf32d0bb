package bridge

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"weir/broker"
	"weir/broker/transport"
	"weir/internal/ring"
)

const (
	// maxFlightBytes bounds what is unacknowledged, whatever the window.
	maxFlightBytes = 16 << 20
	batchMessages  = 1024
	batchBytes     = 128 << 10
	// slowestLink, in bytes a second, is what a link is allowed for the part of
	// a large message that is still in the kernel when its write returns.
	slowestLink = 8000
	// lastAcks is how long Close waits for acknowledgements, to spare duplicates.
	lastAcks = time.Second
	// stallCheck is how often a refused in route looks for room.
	stallCheck = time.Second
)

var (
	errStalled = errors.New("the server is not taking messages")
	errResume  = errors.New("there is room again: reconnecting so that the server sends what was refused")
)

// uplink runs one Link, with a goroutine that sends and one that receives.
type uplink struct {
	*Bridge
	link  Link
	terms Terms
	wake  broker.Signal
	turn  int // the lane that goes first

	publisher broker.Publisher
	pulled    []broker.Delivery
	batch     []Outgoing

	// state guards the rest. It comes before the broker's lock.
	state       sync.Mutex
	flights     ring.Ring[flight]
	oldest      uint64 // the ID of the first flight
	flightBytes int64
	waitedFrom  time.Time // since when the first flight has been the one awaited
	heard       time.Time
	confirms    ring.Ring[confirmation]
	refused     bool // the broker has refused an incoming message
	warned      time.Time

	wrote, pinged time.Time // the sender's
}

// flight is a message that has been sent. Its lane is nil once it is settled.
type flight struct {
	lane *lane
	seq  uint64
	size int64
}

func newUplink(b *Bridge, link Link) *uplink {
	now := time.Now()
	u := &uplink{
		Bridge: b, link: link, terms: link.Terms(), wake: make(broker.Signal, 1), heard: now, wrote: now,
		pulled: make([]broker.Delivery, 0, batchMessages),
	}
	u.publisher = broker.Publisher{Owner: b.owner(), Waker: u.wake, InOrder: true}
	return u
}

// run returns why the link ended.
func (u *uplink) run(parent context.Context) error {
	tx := u.broker.Begin(nil)
	for _, l := range u.lanes {
		l.consumer = tx.Consume(l.queue, u.wake, broker.Terms{})
	}
	tx.End()

	// The link outlives its parent for long enough to finish tidily.
	ctx, fail := context.WithCancelCause(context.WithoutCancel(parent))
	defer context.AfterFunc(parent, func() { time.AfterFunc(lastAcks, func() { fail(parent.Err()) }) })()
	context.AfterFunc(ctx, u.link.Close)
	var receiver sync.WaitGroup
	receiver.Go(func() { fail(u.receive()) })
	if err := u.send(ctx, parent); errors.Is(err, errStalled) || errors.Is(err, errResume) || parent.Err() != nil {
		fail(err)
	} else {
		// A write fails once the server has closed, and its last words say why.
		defer time.AfterFunc(lastAcks/10, func() { fail(err) }).Stop()
	}
	receiver.Wait()

	tx = u.broker.Begin(nil)
	for _, l := range u.lanes {
		tx.Detach(l.consumer)
	}
	tx.End()
	if errors.Is(context.Cause(ctx), io.EOF) {
		return errors.New("the server closed the connection")
	}
	return context.Cause(ctx)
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

func (u *uplink) settled() bool {
	u.state.Lock()
	defer u.state.Unlock()
	return u.flights.Len() == 0 && u.confirms.Len() == 0
}

// sendBatch sends what the window allows, and reports whether there may be more.
func (u *uplink) sendBatch() (busy bool, err error) {
	u.state.Lock()
	tx := u.broker.Begin(nil)
	u.turn++
	for i := 0; i < len(u.lanes) && !busy; i++ {
		busy = u.pull(tx, (u.turn+i)%len(u.lanes))
	}
	tx.End()
	u.state.Unlock()
	if len(u.batch) == 0 {
		return busy, nil
	}
	first := u.batch[0].ID
	unsent, err := u.link.Send(u.batch)
	clear(u.batch)
	u.batch, u.wrote = u.batch[:0], time.Now()
	if err != nil {
		return false, fmt.Errorf("sending: %w", err)
	}
	u.state.Lock()
	defer u.state.Unlock()
	if u.oldest >= first { // it has only now been written
		u.waitedFrom = u.wrote
	}
	return true, u.settle(unsent)
}

// pull takes a batch from a lane, and reports whether it found anything.
func (u *uplink) pull(tx *broker.Tx, index int) bool {
	l := u.lanes[index]
	if index > 0 && u.lanes[index-1].until != 0 { // what was set aside is older
		if next, ok := tx.Front(u.lanes[index-1].queue); ok && next < u.lanes[index-1].until {
			return false
		}
	}
	credit := broker.Credit{Entries: u.terms.Window - u.flights.Len(), Bytes: min(batchBytes, maxFlightBytes-u.flightBytes)}
	if credit.Entries <= 0 || credit.Bytes <= 0 {
		return false
	}
	if l.until != 0 {
		credit.Since, credit.Span = 1, l.until-1
	}
	pulled := tx.Pull(l.consumer, credit, u.pulled)
	defer clear(pulled)
	for _, d := range pulled {
		if l.rejected[d.Seq] {
			delete(l.rejected, d.Seq)
			tx.Move(l.consumer, d.Entry, u.aside(tx, l.route), d.Grant)
			continue
		}
		u.batch = append(u.batch, Outgoing{
			ID: u.oldest + uint64(u.flights.Len()), Msg: d.Msg, TTL: d.Msg.TTL(tx.Now()),
			Prefix: l.route.AddPrefix, Topic: l.route.strip(d.Msg.Topic), QoS: l.route.QoS,
		})
		u.flights.Push(flight{l, d.Seq, d.Msg.Size()})
		u.flightBytes += d.Msg.Size()
	}
	return len(pulled) > 0
}

// settle acts on outcomes. Call it with u.state.
func (u *uplink) settle(outcomes []Outcome) (err error) {
	if len(outcomes) == 0 {
		return nil
	}
	var sent, aside uint64
	var rejection error
	tx := u.broker.Begin(nil)
	for _, o := range outcomes {
		if o.ID < u.oldest || o.ID-u.oldest >= uint64(u.flights.Len()) || u.flights.At(int(o.ID-u.oldest)).lane == nil {
			continue
		}
		f := u.flights.At(int(o.ID - u.oldest))
		switch o.Verdict {
		case Accepted:
			tx.Ack(f.lane.consumer, f.seq)
			sent++
		case Looped:
			tx.Drop(f.lane.consumer, f.seq, broker.Looped)
		case Rejected: // the message may have left memory, so it is moved when it is next pulled
			if f.lane.rejected == nil {
				f.lane.rejected = map[uint64]bool{}
			}
			f.lane.rejected[f.seq], rejection = true, o.Reason
			tx.Release(f.lane.consumer, f.seq)
			aside++
		case Deferred: // a new link sends it again, and all that followed it
			err = fmt.Errorf("%w: %w", errStalled, o.Reason)
		}
		if err != nil {
			break
		}
		f.lane = nil
		u.flightBytes -= f.size
	}
	tx.End()
	if u.flights.Len() > 0 && u.flights.At(0).lane == nil {
		for u.waitedFrom = time.Now(); u.flights.Len() > 0 && u.flights.At(0).lane == nil; u.oldest++ {
			u.flights.Pop()
		}
		u.wake.Wake()
	}
	u.note(func(s *Status) { s.Sent, s.SetAside = s.Sent+sent, s.SetAside+aside })
	if rejection != nil {
		u.complain(fmt.Errorf("a message is set aside, to be tried again at the next start: %w", rejection))
	}
	return err
}

// complain reports a problem that does not end the link. Call it with u.state.
func (u *uplink) complain(problem error) {
	u.note(func(s *Status) { s.Error = problem.Error() })
	if time.Since(u.warned) > time.Minute {
		u.warned = time.Now()
		u.log.Warn("the upstream refused something", "error", problem)
	}
}

// watch ends a link that has gone quiet, pings one that is idle, and returns
// when to look again.
func (u *uplink) watch(now time.Time) (next time.Time, err error) {
	timeout, keepAlive := u.config.Timeout, u.terms.KeepAlive
	u.state.Lock()
	heard, refused, awaited := u.heard, u.refused, u.flights.Len() > 0
	if awaited {
		unsent := min(u.flights.At(0).size, 2*transport.MaxUnsent)
		next = u.waitedFrom.Add(timeout + time.Duration(unsent)*time.Second/slowestLink)
	}
	u.state.Unlock()

	pinging := u.pinged.After(heard)
	switch {
	case awaited && !now.Before(next):
		return next, fmt.Errorf("%w: no acknowledgement for %v", errStalled, timeout)
	case !awaited && pinging && now.Sub(u.pinged) >= timeout:
		return next, fmt.Errorf("%w: no answer to a ping for %v", errStalled, timeout)
	case now.Sub(u.wrote) >= keepAlive || !pinging && now.Sub(heard) >= keepAlive:
		if u.wrote = now; !pinging {
			u.pinged, pinging = now, true
		}
		if err := u.link.Ping(); err != nil {
			return next, fmt.Errorf("sending: %w", err)
		}
	}
	times := []time.Time{u.wrote.Add(keepAlive)}
	switch {
	case awaited:
		times = append(times, next)
	case pinging:
		times = append(times, u.pinged.Add(timeout))
	default:
		times = append(times, heard.Add(keepAlive))
	}
	if refused {
		if u.canResume() {
			return next, errResume
		}
		times = append(times, now.Add(stallCheck))
	}
	return slices.MinFunc(times, time.Time.Compare), nil
}
