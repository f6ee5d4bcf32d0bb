package mqtt

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"weir/broker"
	"weir/broker/front"
	"weir/broker/mqtt/wire"
	"weir/broker/transport"
)

// stallCheck is how often a refused 3.x publisher looks for room.
const stallCheck = time.Second

// batch is a run of PUBLISH packets and acknowledgements, parsed and waiting
// to be applied in one Tx.
type batch struct {
	steps    []wire.Ack // of type Publish for the next of messages
	messages []broker.Message
	pinned   int
}

// deniedPublish is the type of a step that refuses a message. Its Reason is the message's QoS.
const deniedPublish = 0

var batches = sync.Pool{New: func() any { return new(batch) }}

// handle acts on the packets that the last read completed.
func (c *conn) handle() (err error) {
	whole := c.whole
	c.whole = nil
	b := batches.Get().(*batch)
	b.messages, b.pinned = make([]broker.Message, 0, c.publishes), cap(whole)
	for packets := 0; len(whole) > 0 && err == nil; packets++ {
		if packets == transport.LightPackets {
			c.link.MayWait()
		}
		var f wire.Frame
		switch f, whole = wire.Next(whole); {
		case c.session == nil:
			c.link.MayWait()
			err = c.connect(f)
		case f.Type() == wire.Publish:
			err = c.parsePublish(f, b)
		case f.Type() >= wire.Puback && f.Type() <= wire.Pubcomp:
			var ack wire.Ack
			if ack, err = wire.DecodeAck(f, c.version); err == nil {
				b.steps = append(b.steps, ack)
			}
		default:
			if err = c.apply(b); err == nil {
				err = c.control(f)
			}
		}
	}
	err = cmp.Or(c.apply(b), err, c.readErr) // what came before a bad packet stands
	b.messages = nil
	batches.Put(b)
	return err
}

func (c *conn) parsePublish(f wire.Frame, b *batch) error {
	var m wire.Message
	if err := m.Decode(f, c.version); err != nil {
		return err
	}
	if m.SubscriptionIDs != nil { // [MQTT-3.3.4-6]
		return &wire.Error{Reason: wire.ProtocolError, Detail: "a client cannot publish a subscription identifier"}
	}
	if m.Alias != 0 {
		if err := c.resolveAlias(&m); err != nil {
			return err
		}
	}
	if !c.writes.Permits(m.Topic) {
		if c.pass.NoteDenied(&c.pass.Principal, m.Topic); m.QoS > 0 {
			b.steps = append(b.steps, wire.Ack{Type: deniedPublish, ID: m.ID, Reason: wire.Reason(m.QoS)})
		}
		return nil
	}
	b.steps = append(b.steps, wire.Ack{Type: wire.Publish, ID: m.ID})
	b.messages = append(b.messages, broker.Message{
		Topic: m.Topic, Payload: m.Payload, Props: m.Props, QoS: m.QoS, Retain: m.Retain,
		Expires: c.srv.broker.ExpiresIn(m.Expiry),
	})
	return nil
}

func (c *conn) resolveAlias(m *wire.Message) error {
	switch known := c.inAliases[m.Alias]; {
	case m.Alias > topicAliases: // [MQTT-3.3.2-9]
		return &wire.Error{Reason: wire.BadTopicAlias, Detail: fmt.Sprintf("the highest is %d", topicAliases)}
	case m.Topic == "" && known == "":
		return &wire.Error{Reason: wire.ProtocolError, Detail: fmt.Sprintf("topic alias %d has no topic", m.Alias)}
	case m.Topic == "":
		m.Topic = known
	case m.Topic != known:
		if c.aliased += len(m.Topic) - len(known); c.aliased > maxAliased {
			return &wire.Error{Reason: wire.QuotaExceeded, Detail: fmt.Sprintf("the topics of aliases are over %d bytes together", maxAliased)}
		} else if c.inAliases == nil {
			c.inAliases = map[uint16]string{}
		}
		c.inAliases[m.Alias] = strings.Clone(m.Topic)
	}
	return nil
}

// transact runs act in a Tx, and queues the replies that it appended to
// c.Pending behind the Tx's receipt.
func (c *conn) transact(act func(*broker.Tx, *session) error) error {
	s := c.session
	s.mu.Lock()
	if c.over {
		s.mu.Unlock()
		return errEnded
	}
	c.publisher.Slack = c.link.Queued()
	tx := c.srv.broker.Begin(&c.publisher)
	err := act(tx, s)
	c.next.Receipt = tx.End()
	// A receipt that is not done will wake the writer itself.
	replies, deliveries := c.Queue(c.next), c.starved && c.credited || c.next.First
	c.next, c.credited = front.Reply{}, false
	crowded := c.Crowded()
	s.mu.Unlock()
	if deliveries {
		c.Wake()
	} else if replies {
		(*replier)(c).Wake()
	}
	if crowded || c.publisher.Ahead() {
		c.link.MayWait()
	}
	c.srv.broker.Pace(&c.publisher)
	if crowded && err == nil {
		return c.AwaitDrain(&s.mu)
	}
	return err
}

// apply routes a batch's messages and takes its acknowledgements.
func (c *conn) apply(b *batch) (err error) {
	steps, messages := b.steps, b.messages
	b.steps, b.messages = steps[:0], messages[len(messages):]
	for len(steps) > 0 && err == nil {
		err = c.transact(func(tx *broker.Tx, _ *session) (err error) {
			if len(messages) > 0 {
				tx.Pin(int64(b.pinned), len(messages))
			}
			for ; len(steps) > 0 && err == nil && !tx.Heavy(); steps = steps[1:] {
				switch step := steps[0]; step.Type {
				case wire.Publish:
					err, messages = c.publish(tx, &messages[0], step.ID), messages[1:]
				case deniedPublish:
					c.deny(step)
				case wire.Puback:
					c.acknowledge(tx, step)
				case wire.Pubrec:
					c.received(tx, step)
				case wire.Pubrel:
					c.release(tx, step.ID)
				case wire.Pubcomp:
					c.complete(tx, step.ID)
				}
			}
			return err
		})
		if len(steps) > 0 {
			c.link.MayWait()
		}
	}
	return err
}

func (c *conn) publish(tx *broker.Tx, m *broker.Message, id uint16) error {
	if m.QoS == 0 {
		_ = tx.Publish(m) // it can only be denied, which is counted
		return nil
	}
	s, ack := c.session, wire.Ack{Type: wire.Puback, ID: id}
	if m.QoS == 2 {
		ack.Type = wire.Pubrec
		if _, repeated := s.incoming[id]; repeated { // [MQTT-4.3.3-10]
			tx.Sync() // the first copy may still be on its way to the disk
			c.Pending = ack.Append(c.Pending, c.version)
			return nil
		}
	}
	if c.unanswered++; c.unanswered > ReceiveMaximum && c.version == wire.V5 { // [MQTT-3.3.4-7]
		return &wire.Error{Reason: wire.ReceiveMaxExceeded, Detail: fmt.Sprintf("it is %d", ReceiveMaximum)}
	}
	switch err := tx.Publish(m); {
	case err == nil:
	case errors.Is(err, broker.ErrDenied):
		ack.Reason = wire.NotAuthorized
	case c.version != wire.V5:
		c.stall()
		return nil
	default:
		ack.Reason = wire.QuotaExceeded
	}
	if m.QoS == 2 && ack.Reason == wire.Success {
		if s.hold(id); s.Durable {
			tx.Put(s.numberKey(incomingKey, uint64(id)), []byte{})
			tx.Sync()
		}
	} else {
		c.next.Answers++
	}
	c.Pending = ack.Append(c.Pending, c.version)
	return nil
}

// deny answers a message that the client has no right to send. 3.x cannot say
// so, and is given the acknowledgement, as by Mosquitto: [MQTT-3.3.5-2] of 3.1.1.
func (c *conn) deny(step wire.Ack) {
	ack := wire.Ack{Type: wire.Puback, ID: step.ID, Reason: wire.NotAuthorized}
	if step.Reason == 2 {
		ack.Type = wire.Pubrec
	}
	if _, accepted := c.session.incoming[step.ID]; accepted && ack.Type == wire.Pubrec { // before the right went
		ack.Reason = wire.Success
	}
	c.Pending = ack.Append(c.Pending, c.version)
}

// stall handles a refusal that 3.x has no way to say. The message goes
// unacknowledged, and the connection stays up for its other traffic. A client
// sends again only on a new connection, so once there is room this one is closed.
func (c *conn) stall() {
	if !c.stalled {
		c.stalled = true
		time.AfterFunc(stallCheck, c.checkStall)
	}
}

func (c *conn) checkStall() {
	c.srv.mu.Lock()
	defer c.srv.mu.Unlock()
	if c.session.conn != c {
		return
	}
	tx := c.srv.broker.Begin(nil)
	room := tx.CanResume(&c.publisher)
	tx.End()
	if room {
		c.end(&wire.Error{Reason: wire.QuotaExceeded, Detail: "there is room again: closing so that the client sends what was refused"})
	} else {
		time.AfterFunc(stallCheck, c.checkStall)
	}
}

// control acts on any packet but PUBLISH and its acknowledgements.
func (c *conn) control(f wire.Frame) error {
	p, err := wire.Decode(f, c.version)
	if err != nil {
		return err
	}
	if f.Type() == wire.Pingreq {
		c.session.mu.Lock()
		c.pings++
		c.session.mu.Unlock()
		c.Wake()
		return nil
	}
	switch c.link.MayWait(); f.Type() {
	case wire.Subscribe:
		return c.subscribe(p)
	case wire.Unsubscribe:
		return c.unsubscribe(p)
	case wire.Disconnect:
		return c.disconnect(p)
	}
	return &wire.Error{Reason: wire.ProtocolError, Detail: fmt.Sprintf("a client cannot send packet type %d", f.Type())}
}
