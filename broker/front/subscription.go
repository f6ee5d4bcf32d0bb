package front

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"weir/broker"
	"weir/broker/address"
	"weir/broker/selector"
)

// Subscription is what a consumer asks for.
type Subscription struct {
	address.Destination
	broker.Terms
	// Durable is the name of a durable subscription's queue, or empty.
	Durable string
	// Owner names the client. NoLocal keeps its own messages out of a topic's.
	Owner   string
	NoLocal bool
	// Acknowledged is set if the client acknowledges even QoS 0 messages.
	Acknowledged bool
	// Others is how many subscriptions the client has already.
	Others int
}

// ParseSelector is selector.Parse, with an error for clients.
func ParseSelector(text string) (*selector.Selector, error) {
	parsed, err := selector.Parse(text)
	if err != nil {
		return nil, fmt.Errorf("the selector is wrong %w", err)
	}
	return parsed, nil
}

// Attachment is a consumer, and the queue that was found or made for it.
type Attachment struct {
	*broker.Consumer
	// Private is set if the queue is the consumer's own, and goes with it.
	Private bool
}

// Grant is the terms on which a private queue takes messages.
func Grant() broker.Grant { return broker.Grant{QoS: 2} }

// Attach starts a consumer on a named queue, a durable subscription, or a queue
// of its own on a multicast address. The Tx's publisher must be the same client.
func Attach(tx *broker.Tx, s Subscription, waker broker.Waker) (a Attachment, err error) {
	var q *broker.Queue
	if s.Durable != "" && s.Routing != broker.Anycast && s.Queue == "" {
		q, err = tx.Subscribe(s.Durable, s.Address, s.Selector.String())
		s.Selector = nil
	} else {
		q, err = tx.Open(s.Address, s.Routing, s.Queue)
	}
	if err == nil && q != nil {
		err = tx.MayConsume(s.Who, q)
	}
	if err != nil {
		return a, err
	}
	if a.Private = q == nil; a.Private {
		q = tx.Private(s.Owner, s.Acknowledged)
		if err := tx.AffordsBinding(q, broker.Match{Filter: s.Address, Selector: s.Selector}, s.Others); err != nil {
			tx.DeleteQueue(q)
			return a, err
		}
		tx.Assign(q, s.Who)
		tx.Bind(q, broker.Binding{Match: broker.Match{Filter: s.Address, Selector: s.Selector}, Grant: Grant(), NoLocal: s.NoLocal})
		s.Terms = broker.Terms{}
	}
	a.Consumer = tx.Consume(q, waker, s.Terms)
	return a, nil
}

// Close ends the consumer. What it holds of a shared queue goes back.
func (a Attachment) Close(tx *broker.Tx) {
	if tx.Detach(a.Consumer); a.Private {
		tx.DeleteQueue(a.Queue())
	}
}

// SendRetained brings a private queue the retained values that match its
// filter. Call it outside a Tx.
func (a Attachment) SendRetained(b *broker.Broker, filter string) {
	feed := b.OpenFeed(a.Queue(), filter)
	tx := b.Begin(nil)
	defer tx.End()
	tx.SendRetained(feed, Grant())
}

// Do runs act in a Tx, for a client or for nil, and waits until that may be acknowledged.
func Do(ctx context.Context, b *broker.Broker, who *broker.Principal, act func(*broker.Tx) error) error {
	woken := make(broker.Signal, 1)
	tx := b.Begin(&broker.Publisher{Who: who, Waker: woken})
	err := act(tx)
	if receipt := tx.End(); err == nil {
		return Await(ctx, b, receipt, woken)
	}
	return err
}

// Send routes a message, and waits until it is safe, if it is persistent.
func Send(ctx context.Context, b *broker.Broker, who *broker.Principal, e broker.Envelope) error {
	select {
	case <-b.Closing():
		return broker.ErrClosed
	default:
	}
	woken := make(broker.Signal, 1)
	pub := &broker.Publisher{Who: who, Waker: woken}
	tx := b.Begin(pub)
	tx.Pin(int64(cap(e.Msg.Payload)+cap(e.Msg.Props)), 1)
	err := tx.Send(e)
	receipt := tx.End()
	if b.Pace(pub); err != nil || e.Msg.QoS == 0 {
		return err
	}
	return Await(ctx, b, receipt, woken)
}

// Await waits for a receipt, whose publisher has this waker.
func Await(ctx context.Context, b *broker.Broker, receipt *broker.Receipt, woken broker.Signal) error {
	for !receipt.Done() {
		select {
		case <-woken:
		case <-ctx.Done():
			return ctx.Err()
		case <-b.Closing():
			return broker.ErrClosed
		}
	}
	return nil
}

// Receiver is a consumer for callers that wait for their messages. It is safe
// for concurrent use.
type Receiver struct {
	Attachment
	broker *broker.Broker
	woken  broker.Signal
	turn   chan struct{} // held by the caller that is waiting
	closed chan struct{}
}

// ErrUnsubscribed means that the receiver has been closed.
var ErrUnsubscribed = errors.New("the subscription is closed")

// ErrTemporary refuses a temporary queue to a caller with no connection for it to end with.
var ErrTemporary = errors.New("a temporary queue needs a STOMP connection")

// NewReceiver attaches a consumer. A durable subscription is stored when it returns.
func NewReceiver(ctx context.Context, b *broker.Broker, s Subscription) (*Receiver, error) {
	if s.Temporary {
		return nil, ErrTemporary
	}
	r := &Receiver{broker: b, woken: make(broker.Signal, 1), turn: make(chan struct{}, 1), closed: make(chan struct{})}
	err := Do(ctx, b, s.Who, func(tx *broker.Tx) (err error) {
		if r.Attachment, err = Attach(tx, s, r.woken); err == nil {
			if tx.Pause(r.Consumer); s.Durable != "" {
				tx.Sync()
			}
		}
		return err
	})
	if err != nil && r.Consumer != nil {
		r.Close()
	}
	return r, err
}

// Receive waits for messages, and appends them to out, up to its capacity. It
// looks once even if ctx has ended.
func (r *Receiver) Receive(ctx context.Context, out []broker.Delivery) (_ []broker.Delivery, err error) {
	select {
	case r.turn <- struct{}{}:
	default:
		select {
		case r.turn <- struct{}{}:
		case <-ctx.Done():
			return out, ctx.Err()
		}
	}
	defer func() { <-r.turn }()
	for {
		tx := r.broker.Begin(nil)
		err = cmp.Or(err, r.lost(tx))
		if out = tx.Pull(r.Consumer, broker.Credit{Entries: cap(out), Bytes: 1 << 20}, out); len(out) > 0 || err != nil {
			tx.Pause(r.Consumer)
		}
		if tx.End(); len(out) > 0 {
			return out, nil
		} else if err != nil {
			return out, err
		}
		select {
		case <-r.woken:
		case <-ctx.Done():
			err = ctx.Err()
		case <-r.closed:
			err = ErrUnsubscribed
		case <-r.broker.Closing():
			err = broker.ErrClosed
		}
	}
}

func (r *Receiver) lost(tx *broker.Tx) error {
	select {
	case <-r.closed:
		return ErrUnsubscribed
	default:
		return tx.Lost(r.Consumer)
	}
}

// Close ends the consumer, once however often it is called.
func (r *Receiver) Close() {
	tx := r.broker.Begin(nil)
	defer tx.End()
	select {
	case <-r.closed:
	default:
		close(r.closed)
		r.Attachment.Close(tx)
	}
}
