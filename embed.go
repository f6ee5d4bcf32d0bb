package weir

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"weir/broker"
	"weir/broker/address"
	"weir/broker/admin"
	"weir/broker/front"
)

// The reasons for which Publish is refused.
var (
	ErrStoreFull = broker.ErrStoreFull
	ErrQueueFull = broker.ErrQueueFull
)

// Publish sends a message, and returns once it is safe. The destination and the
// headers are as in STOMP: "/queue/jobs" or "/topic/plant/temp", and "priority".
// A destination with no prefix is published to as MQTT would.
func (g *Gateway) Publish(ctx context.Context, destination string, payload []byte, headers map[string]string) error {
	to, err := address.Parse(destination)
	if err != nil || to.Temporary {
		return fmt.Errorf("the destination %q: %w", destination, cmp.Or(err, front.ErrTemporary))
	}
	if int64(len(payload)) > g.maxMessage {
		return fmt.Errorf("the payload is over the limit of %d bytes", g.maxMessage)
	}
	draft := front.Draft{Message: &broker.Message{Payload: bytes.Clone(payload), QoS: 1}, Broker: g.broker}
	for _, key := range slices.Sorted(maps.Keys(headers)) {
		err = cmp.Or(err, draft.Add(key, headers[key]))
	}
	envelope, addressErr := to.Envelope(draft.Message)
	if err = cmp.Or(err, addressErr); err != nil {
		return err
	}
	return front.Send(ctx, g.broker, nil, envelope)
}

// SubscribeOptions narrows or keeps a subscription.
type SubscribeOptions struct {
	// Selector is in the JMS grammar.
	Selector string
	// Durable names a topic's subscription, which then keeps messages while it is closed.
	Durable string
}

// Subscription is a consumer in the gateway's own process. It is safe for concurrent use.
type Subscription struct {
	gateway  *Gateway
	receiver *front.Receiver
}

// Subscribe starts to consume from a destination, which may have wildcards.
func (g *Gateway) Subscribe(ctx context.Context, destination string, opts SubscribeOptions) (*Subscription, error) {
	to, err := address.Parse(destination)
	if err != nil {
		return nil, fmt.Errorf("the destination %q: %w", destination, err)
	}
	request := front.Subscription{Destination: to, Durable: address.QueueName(opts.Durable), Owner: "embedded", Acknowledged: true}
	if request.Selector, err = front.ParseSelector(opts.Selector); err != nil {
		return nil, err
	}
	receiver, err := front.NewReceiver(ctx, g.broker, request)
	if err != nil {
		return nil, err
	}
	return &Subscription{g, receiver}, nil
}

// Close ends the subscription. What it has not acknowledged goes back to its queue.
func (s *Subscription) Close() { s.receiver.Close() }

// Delivery is a message that waits for Ack or Nack.
type Delivery struct {
	// Topic is the address that it was sent to, spelled as in MQTT.
	Topic   string
	Payload []byte
	Headers map[string]string
	// Attempt counts from 1.
	Attempt int

	from *Subscription
	seq  uint64
}

// Receive waits for the next message.
func (s *Subscription) Receive(ctx context.Context) (*Delivery, error) {
	got, err := s.receiver.Receive(ctx, make([]broker.Delivery, 0, 1))
	if err != nil {
		return nil, err
	}
	m := got[0].Msg
	d := &Delivery{strings.Clone(m.Topic), bytes.Clone(m.Payload), map[string]string{}, int(m.Attempts) + 1, s, got[0].Seq}
	front.Headers(m, func(key, value string) {
		if _, repeated := d.Headers[key]; !repeated {
			d.Headers[strings.Clone(key)] = strings.Clone(value)
		}
	})
	return d, nil
}

// Ack removes the message from its queue.
func (d *Delivery) Ack() {
	tx := d.from.gateway.broker.Begin(nil)
	defer tx.End()
	tx.Ack(d.from.receiver.Consumer, d.seq)
}

// Nack counts a failed attempt. The message comes again, or is dead-lettered with the reason.
func (d *Delivery) Nack(reason string) {
	tx := d.from.gateway.broker.Begin(nil)
	defer tx.End()
	tx.Reject(d.from.receiver.Consumer, d.seq, broker.Rejection{Reason: strings.ReplaceAll(reason, "\x00", "")})
}

// Replay puts back in a queue that has a retention time the messages that it
// received within the last while and no longer holds. It returns how many.
func (g *Gateway) Replay(ctx context.Context, queue string, within time.Duration) (uint64, error) {
	done, err := g.admin.Replay(admin.Embedded(ctx), admin.ReplayRequest{Queue: queue, Within: Duration(within)})
	return done.Done, err
}

// Retried counts the messages that went back, and those whose queues have gone or are full.
type Retried struct{ Moved, Left uint64 }

// Retry sends the messages of a dead-letter queue that a selector matches, or
// all of them, back to the queues and routes that they came from.
func (g *Gateway) Retry(ctx context.Context, queue, selector string) (Retried, error) {
	done, err := g.admin.Retry(admin.Embedded(ctx), admin.Pick{Queue: queue, Selector: selector})
	return Retried{done.Done, done.Left}, err
}
