package amqp

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/Azure/go-amqp"

	"weir/bridge"
)

// Artemis gives a link 1,000 credits, too few to fill a long round trip, so a
// deep pipeline takes turns between several. A session's messages are routed in
// the order that they arrive, unless one is large enough to be read apart.
const (
	artemisLinks = 5
	turnLength   = 200
	largeMessage = 16 << 10
)

// sender is a route's links to its address.
type sender struct {
	*link
	route   *bridge.Route
	batches chan []bridge.Outgoing
	written chan written
	// queued counts the messages that it has been given and not yet written,
	// and unsettled those that it has.
	queued, unsettled atomic.Int64
	large             atomic.Int64 // of those unsettled

	// The writer's.
	links      [artemisLinks]*amqp.Sender
	turn, used int
}

type written struct {
	bridge.Outcome
	large   bool
	receipt amqp.SendReceipt
}

// Send hands the batch to its route's goroutine.
func (l *link) Send(batch []bridge.Outgoing) ([]bridge.Outcome, error) {
	l.mu.Lock()
	s := l.senders[batch[0].Channel]
	if s == nil {
		// The window bounds what is given to it, so Send never waits.
		s = &sender{link: l, route: batch[0].Route, batches: make(chan []bridge.Outgoing, l.Window), written: make(chan written, artemisLinks*1000)}
		l.senders[batch[0].Channel] = s
		go s.write()
		go s.await()
	}
	l.mu.Unlock()
	s.queued.Add(int64(len(batch)))
	s.batches <- slices.Clone(batch)
	return nil, nil
}

// starved reports whether a route is waiting to write, with nothing unsettled.
func (l *link) starved(channel int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := l.senders[channel]
	return s != nil && s.queued.Load() > 0 && s.unsettled.Load() == 0
}

// lost reports whether an error is the end of the whole link, and if so closes it.
func (l *link) lost(err error) bool {
	if errors.As(err, new(*amqp.SessionError)) && l.ctx.Err() == nil {
		l.report(func(a *bridge.Arrivals) { a.Problem = explain(err) })
		l.Close()
	}
	return l.ctx.Err() != nil || errors.As(err, new(*amqp.ConnError))
}

// send writes a message on the link whose turn it is.
func (s *sender) send(o *bridge.Outgoing) (receipt amqp.SendReceipt, err error) {
	if s.used++; s.used > turnLength && s.dialect == artemis && s.unsettled.Load() >= turnLength && s.large.Load() == 0 {
		s.turn, s.used = (s.turn+1)%artemisLinks, 0
	}
	if s.links[s.turn] == nil {
		target, opts := s.dialect.target(s.route)
		if s.links[s.turn], err = s.session.NewSender(s.ctx, target, opts); err != nil {
			return receipt, err
		}
	}
	return s.links[s.turn].SendWithReceipt(s.ctx, s.outgoing(o), nil)
}

func (s *sender) write() {
	for {
		var batch []bridge.Outgoing
		select {
		case batch = <-s.batches:
		case <-s.ctx.Done():
			return
		}
		var err error
		for i := range batch {
			w := written{Outcome: bridge.Outcome{Channel: batch[i].Channel, ID: batch[i].ID}, large: batch[i].Msg.Size() > largeMessage}
			if err == nil {
				w.receipt, err = s.send(&batch[i])
			}
			//nolint:errorlint // a wrapped one has ended the link, and may be about an earlier message
			if own, ok := err.(*amqp.Error); ok && own.Condition == amqp.ErrCondMessageSizeExceeded {
				w.Verdict, w.Reason, err = bridge.Rejected, explain(err), nil
			} else if err != nil {
				if s.lost(err) {
					return
				}
				w.Verdict, w.Reason, s.links[s.turn] = bridge.Deferred, explain(err), nil
			}
			if w.large {
				s.large.Add(1)
			}
			s.unsettled.Add(1)
			s.queued.Add(-1)
			select {
			case s.written <- w:
			case <-s.ctx.Done():
				return
			}
		}
	}
}

func (s *sender) await() {
	for {
		var w written
		select {
		case w = <-s.written:
		case <-s.ctx.Done():
			return
		}
		if w.Reason == nil {
			state, err := w.receipt.Wait(s.ctx)
			if err != nil && s.lost(err) {
				return
			}
			w.Verdict, w.Reason = s.verdict(state, err)
		}
		if s.unsettled.Add(-1); w.large {
			s.large.Add(-1)
		}
		s.report(func(a *bridge.Arrivals) { a.Outcomes = append(a.Outcomes, w.Outcome) })
	}
}

func (s *sender) verdict(state amqp.DeliveryState, err error) (bridge.Verdict, error) {
	if err != nil { // the server detached the link
		return bridge.Deferred, explain(err)
	}
	switch state := state.(type) {
	case *amqp.StateAccepted:
		return bridge.Accepted, nil
	case *amqp.StateReleased:
		// RabbitMQ releases what no queue is bound for: a topic with no subscriber.
		if s.dialect == rabbitMQ && !s.route.Anycast {
			return bridge.Accepted, nil
		}
	case *amqp.StateRejected:
		switch {
		case state.Error == nil: // as RabbitMQ does when a queue is full
			return bridge.Deferred, errors.New("the server refused the message, and may have no room")
		case state.Error.Condition == amqp.ErrCondResourceLimitExceeded:
			return bridge.Deferred, explain(state.Error)
		case slices.Contains([]amqp.ErrCond{
			amqp.ErrCondUnauthorizedAccess, amqp.ErrCondDecodeError, amqp.ErrCondInvalidField, amqp.ErrCondMessageSizeExceeded, amqp.ErrCondNotAllowed,
		}, state.Error.Condition):
			return bridge.Rejected, explain(state.Error)
		}
		return bridge.Doubted, explain(state.Error)
	}
	return bridge.Deferred, errors.New("the server gave the message back")
}

// explain returns the server's own words in an error, if it has any.
func explain(err error) error {
	if remote := (*amqp.Error)(nil); errors.As(err, &remote) {
		return fmt.Errorf("%s: %.300s", remote.Condition, remote.Description)
	}
	return err
}
