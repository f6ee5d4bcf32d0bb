package amqp

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/Azure/go-amqp"

	"weir/bridge"
)

// sender is a route's link to its address.
type sender struct {
	*link
	route   *bridge.Route
	batches chan []bridge.Outgoing
	written chan written
	// queued counts the messages that it has been given and not yet written,
	// and unsettled those that it has.
	queued, unsettled atomic.Int64
}

type written struct {
	bridge.Outcome
	receipt amqp.SendReceipt
}

// Send hands the batch to its route's goroutine.
func (l *link) Send(batch []bridge.Outgoing) ([]bridge.Outcome, error) {
	l.mu.Lock()
	s := l.senders[batch[0].Channel]
	if s == nil {
		// The window bounds what is given to it, so Send never waits.
		s = &sender{link: l, route: batch[0].Route, batches: make(chan []bridge.Outgoing, l.Window), written: make(chan written, 4*credit)}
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

func (s *sender) write() {
	var attached *amqp.Sender
	for {
		var batch []bridge.Outgoing
		select {
		case batch = <-s.batches:
		case <-s.ctx.Done():
			return
		}
		var err error
		if attached == nil {
			target, opts := s.dialect.target(s.route)
			attached, err = s.session.NewSender(s.ctx, target, opts)
		}
		for i := range batch {
			w := written{Outcome: bridge.Outcome{Channel: batch[i].Channel, ID: batch[i].ID}}
			if err == nil {
				w.receipt, err = attached.SendWithReceipt(s.ctx, s.outgoing(&batch[i]), nil)
			}
			if tooLarge := (*amqp.Error)(nil); errors.As(err, &tooLarge) && tooLarge.Condition == amqp.ErrCondMessageSizeExceeded && attached != nil {
				w.Verdict, w.Reason, err = bridge.Rejected, explain(err), nil
			} else if err != nil {
				if s.lost(err) {
					return
				}
				w.Verdict, w.Reason, attached = bridge.Deferred, explain(err), nil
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
		s.unsettled.Add(-1)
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
