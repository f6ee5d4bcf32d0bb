package stomp

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"weir/broker"
	"weir/broker/address"
	"weir/broker/front"
	"weir/broker/stomp/frame"
)

type ackMode uint8

const (
	ackAuto ackMode = iota
	ackCumulative
	ackIndividual
)

// subscription is a SUBSCRIBE in force. Its connection's lock guards it.
type subscription struct {
	front.Attachment
	conn *conn
	id   string
	text string // its destination, as the client wrote it
	to   destination
	// selector is for an operator to see.
	selector string
	mode     ackMode
	// prefetch and window limit what it holds, in messages and in bytes.
	prefetch int
	window   int64
	// implicit marks one that a reply-to made, as in RabbitMQ.
	implicit bool
	// retried finds the held entries whose message-id is not their sequence number.
	retried map[uint64]uint64
	// worth is set if a pull may bring something.
	worth   atomic.Bool
	starved bool
	// durable names its durable subscription, if it has one.
	durable string
	// closed marks one that has ended, whose consumer stays until the writer's turn does.
	closed bool
}

// Wake implements broker.Waker.
func (s *subscription) Wake() {
	s.worth.Store(true)
	s.conn.Wake()
}

// durableName returns the queue's name for the durable subscription that a frame names, or "".
func (c *conn) durableName(f *frame.Frame) (string, error) {
	name := f.Get("durable-subscription-name", "durable-subscriber-name", "activemq.subscriptionName", "activemq.subcriptionName")
	switch {
	case name != "" && c.pass.Client == "":
		return "", errors.New("a durable subscription needs a client-id header in CONNECT")
	case name != "":
		return address.SubscriptionName(c.pass.Client, name), nil
	case f.Get("durable", "persistent") != "true" || f.Get("auto-delete") == "true":
		return "", nil
	case f.Get("x-queue-name") != "":
		return address.QueueName(f.Get("x-queue-name")), nil
	}
	// RabbitMQ knows a durable subscription by its id and destination.
	return address.SubscriptionName(f.Get("destination"), f.Get("id")), nil
}

func (s *subscription) readLimits(f *frame.Frame) error {
	modes := map[string]ackMode{"": ackAuto, "auto": ackAuto, "client": ackCumulative, "client-individual": ackIndividual}
	var known bool
	if s.mode, known = modes[f.Get("ack")]; !known {
		return errors.New("ack must be auto, client or client-individual")
	}
	for _, key := range []string{"prefetch-count", "activemq.prefetchSize", "consumer-window-size"} {
		text := f.Get(key)
		n, err := strconv.ParseInt(text, 10, 64)
		switch {
		case text == "" || s.mode == ackAuto:
		case err != nil:
			return fmt.Errorf("%s must be a whole number, not %.40q", key, text)
		case n < 0 || n == 0 && key == "prefetch-count":
			s.prefetch = MaxPrefetch
		case key == "consumer-window-size":
			s.prefetch, s.window = MaxPrefetch, max(n, 1)
		default:
			s.prefetch = int(min(max(n, 1), MaxPrefetch))
		}
	}
	return nil
}

func (c *conn) subscribe(f *frame.Frame) error {
	to, err := c.destination(f, "subscription-type")
	s := &subscription{conn: c, id: strings.Clone(f.Get("id")), text: c.lastText, to: to, prefetch: c.srv.opts.Prefetch}
	if s.id == "" && c.version != frame.V10 {
		err = cmp.Or(err, errors.New("SUBSCRIBE needs an id header"))
	}
	if f.Get("browser") == "true" {
		err = cmp.Or(err, errors.New("browsing subscriptions are not supported"))
	}
	filter, filterErr := front.ParseSelector(f.Get("selector"))
	durable, durableErr := c.durableName(f)
	if err = cmp.Or(err, filterErr, durableErr, s.readLimits(f)); err != nil {
		return err
	}
	s.selector = filter.String()
	request := front.Subscription{
		Destination: to, Durable: durable, Owner: c.id, Acknowledged: s.mode != ackAuto, Others: len(c.byID),
		Terms:   broker.Terms{Selector: filter, Exclusive: f.Get("activemq.exclusive") == "true", Who: &c.pass.Principal},
		NoLocal: f.Get("no-local", "activemq.noLocal") == "true",
	}
	err = c.transact(func(tx *broker.Tx) (err error) {
		if to.Temporary {
			_, err = c.openTemporary(tx, s, broker.Terms{Selector: filter})
		} else if err = c.checkRoom(s); err == nil {
			if s.Attachment, err = front.Attach(tx, request, s); err != nil && c.vacate(tx, durable) {
				s.Attachment, err = front.Attach(tx, request, s)
			}
			if s.durable = strings.Clone(durable); err == nil {
				c.add(s)
			}
		}
		if err == nil {
			c.confirm(tx, f.Get("receipt"), durable != "")
		}
		return err
	})
	if err == nil && s.Private && f.Get("activemq.retroactive") == "true" {
		s.SendRetained(c.srv.broker, to.Address)
	}
	return err
}

// key is how UNSUBSCRIBE names it. In 1.0 the id may be left out.
func (s *subscription) key() string { return cmp.Or(s.id, s.text) }

func (c *conn) checkRoom(s *subscription) error {
	if c.byID[s.key()] != nil {
		return fmt.Errorf("there is already a subscription %.80q", s.key())
	}
	if len(c.subs)+len(c.temporaries) >= MaxSubscriptions {
		return fmt.Errorf("a connection has at most %d subscriptions and temporary queues", MaxSubscriptions)
	}
	return nil
}

func (c *conn) add(s *subscription) {
	if c.byID == nil {
		c.byID, c.byQueue = map[string]*subscription{}, map[uint64][]*subscription{}
	}
	id := s.Queue().ID()
	c.subs, c.byID[s.key()], c.byQueue[id] = append(c.subs, s), s, append(c.byQueue[id], s)
}

// temporary returns the address of one of the connection's temporary queues,
// making it if need be. With replyTo set, a new one is subscribed to under that id.
func (c *conn) temporary(to destination, replyTo string) (at string, err error) {
	if at = c.temporaryAddress(to); c.temporaries[at] != nil { // only the reader adds any
		return at, nil
	}
	s := &subscription{conn: c, id: strings.Clone(replyTo), to: to, prefetch: c.srv.opts.Prefetch, implicit: true}
	s.text = s.id
	err = c.transact(func(tx *broker.Tx) (err error) {
		at, err = c.openTemporary(tx, s, broker.Terms{})
		return err
	})
	return at, err
}

func (c *conn) temporaryAddress(to destination) string {
	return broker.TempPrefix + c.id + "/" + to.Address
}

// openTemporary starts s on a temporary queue, unless it has no destination to
// go by, in place of any subscription that a reply-to made.
func (c *conn) openTemporary(tx *broker.Tx, s *subscription, terms broker.Terms) (string, error) {
	at := c.temporaryAddress(s.to)
	q := c.temporaries[at]
	if s.to.IsFilter() {
		return "", errors.New("a temporary queue's name has no wildcard")
	}
	if q != nil {
		for _, other := range c.byQueue[q.ID()] {
			if other.implicit {
				c.closeSubscription(tx, other, false)
				break
			}
		}
	}
	if err := c.checkRoom(s); err != nil {
		return "", err
	}
	if q == nil {
		if err := tx.Affords(len(at), len(c.temporaries) == 0, true); err != nil {
			return "", err
		} else if c.temporaries == nil {
			c.temporaries = map[string]*broker.Queue{}
		}
		q = tx.Private(c.id, true)
		tx.Bind(q, broker.Binding{Match: broker.Match{Filter: at}, Anycast: true, Grant: front.Grant()})
		c.temporaries[at] = q
	}
	if s.text != "" {
		s.Consumer = tx.Consume(q, s, terms)
		c.add(s)
	}
	return at, nil
}

func (c *conn) unsubscribe(f *frame.Frame) error {
	key := f.Get("id", "destination")
	durable, err := c.durableName(f)
	if err != nil || key == "" && durable == "" {
		return cmp.Or(err, errors.New("UNSUBSCRIBE needs an id header"))
	}
	return c.transact(func(tx *broker.Tx) error {
		s := c.byID[key]
		if i := slices.IndexFunc(c.subs, func(s *subscription) bool { return s.text == key }); s == nil && i >= 0 {
			s = c.subs[i]
		}
		if s == nil && durable == "" {
			return fmt.Errorf("there is no subscription %.80q", key)
		} else if s != nil {
			if c.closeSubscription(tx, s, false); strings.HasPrefix(durable, "/") { // RabbitMQ's, with no destination
				durable = address.SubscriptionName(s.text, s.id)
			}
		}
		c.vacate(tx, durable)
		if err := tx.Unsubscribe(durable); err != nil {
			return err
		}
		c.confirm(tx, f.Get("receipt"), durable != "")
		return nil
	})
}

// closeSubscription ends a subscription. If its client was lost, the message
// that it had been working on the longest has had a failed attempt.
func (c *conn) closeSubscription(tx *broker.Tx, s *subscription, lost bool) {
	if seq, holding := tx.Oldest(s.Consumer); holding && lost && s.mode != ackAuto && !s.Private && !s.to.Temporary {
		tx.Reject(s.Consumer, seq, broker.Rejection{Reason: errLost.Error(), Prompt: true})
	}
	isIt, id := func(other *subscription) bool { return other == s }, s.Queue().ID()
	if c.subs, c.byQueue[id] = slices.DeleteFunc(c.subs, isIt), slices.DeleteFunc(c.byQueue[id], isIt); len(c.byQueue[id]) == 0 {
		delete(c.byQueue, id)
	}
	delete(c.byID, s.key())
	if s.closed = true; s == c.sending {
		tx.Pause(s.Consumer)
	} else {
		s.Close(tx)
	}
}

// vacate detaches the consumer that only the writer's turn keeps on a durable
// subscription, so that it can be ended or changed. It reports whether there was one.
func (c *conn) vacate(tx *broker.Tx, durable string) bool {
	s := c.sending
	if s == nil || !s.closed || durable == "" || s.durable != durable {
		return false
	}
	s.Close(tx)
	return true
}

// checkHeld reports an ACK or NACK among a transaction's steps that could not take effect.
func (c *conn) checkHeld(tx *broker.Tx, steps []step) error {
	for i := range steps {
		step := &steps[i]
		if !step.isSend && !slices.ContainsFunc(c.byQueue[step.queue], func(s *subscription) bool {
			_, held := tx.Holds(s.Consumer, cmp.Or(s.retried[step.origin], step.origin))
			return held || s.mode == ackAuto
		}) {
			return fmt.Errorf("the message %d-%d is no longer held: it was settled, or its subscription ended", step.queue, step.origin)
		}
	}
	return nil
}

// settle acts on an ACK or NACK. One for a message that is not held is ignored:
// an earlier one may have covered it.
func (c *conn) settle(tx *broker.Tx, step *step) {
	for _, s := range c.byQueue[step.queue] {
		target := cmp.Or(s.retried[step.origin], step.origin)
		if _, held := tx.Holds(s.Consumer, target); !held || s.mode == ackAuto {
			continue
		}
		for seq := uint64(0); seq != target; {
			if seq = target; s.mode == ackCumulative {
				seq, _ = tx.Oldest(s.Consumer)
			}
			if step.nack {
				tx.Reject(s.Consumer, seq, broker.Rejection{Reason: "a consumer sent NACK", Final: step.final})
			} else {
				tx.Ack(s.Consumer, seq)
			}
		}
		s.forgetSettled(tx, step.origin)
		if s.starved {
			s.starved = false
			tx.Then(s)
		}
		return
	}
}

func (s *subscription) forgetSettled(tx *broker.Tx, origin uint64) {
	delete(s.retried, origin)
	if held, _ := tx.Held(s.Consumer); len(s.retried) > 2*held { // cumulative ones leave some behind
		for origin, seq := range s.retried {
			if _, held := tx.Holds(s.Consumer, seq); !held {
				delete(s.retried, origin)
			}
		}
	}
}
