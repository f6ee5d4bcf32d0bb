package stomp

import (
	"cmp"
	"fmt"
	"strconv"
	"sync"
	"time"

	"weir/broker"
	"weir/broker/front"
	"weir/broker/stomp/frame"
	"weir/broker/transport"
)

var turns = sync.Pool{New: func() any { return new([front.TurnMessages]broker.Delivery) }}

// Wake implements broker.Waker. It starts the writer unless it is running.
func (c *conn) Wake() { c.link.WakeWriter() }

// Turn implements transport.Worker.
func (c *conn) Turn() (more, over bool) {
	g, bytes := c.link.Gather(), int64(front.TurnBytes)
	var s *subscription
	var pulled, scratch []broker.Delivery
	if g.Small {
		scratch, bytes = make([]broker.Delivery, 0, front.SmallTurnMessages), transport.SmallTurn
	} else {
		pooled := turns.Get().(*[front.TurnMessages]broker.Delivery)
		defer turns.Put(pooled)
		scratch = pooled[:0]
	}
	c.mu.Lock()
	g.Out, _ = c.Take(g.Out)
	if over = c.over && len(c.Pending) == 0; !c.over {
		s, pulled = c.pull(scratch, bytes)
	}
	c.mu.Unlock()

	wrote := len(g.Out) > 0 || len(pulled) > 0
	if c.beat.Swap(false) && !wrote {
		g.Out, wrote = append(g.Out, '\n'), true
	}
	g.End()
	for i := range pulled {
		c.appendMessage(g, s, &pulled[i])
	}
	failed := g.Finish() != nil
	if wrote {
		c.wrote.Store(int64(time.Since(c.since)))
	}
	if len(pulled) > 0 && s.mode == ackAuto {
		c.sent(s, !failed)
	}
	clear(pulled)
	if over = over || failed || c.cut.Load(); over {
		close(c.finished)
		c.link.CloseWrite()
	}
	return len(pulled) > 0, over
}

// sent ends the turn of an ack:auto subscription. Its messages are the client's
// only once they have been written.
func (c *conn) sent(s *subscription, written bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	tx := c.srv.broker.Begin(nil)
	defer tx.End()
	if c.sending = nil; written {
		tx.AckAll(s.Consumer)
	}
	if s.closed {
		s.Close(tx)
	}
}

// pull takes messages for the next subscription that has any.
func (c *conn) pull(out []broker.Delivery, turnBytes int64) (*subscription, []broker.Delivery) {
	for range c.subs {
		c.nextSub = (c.nextSub + 1) % len(c.subs)
		s := c.subs[c.nextSub]
		if !s.worth.Load() || !s.worth.Swap(false) {
			continue
		}
		tx := c.srv.broker.Begin(nil)
		held, bytes := tx.Held(s.Consumer)
		credit := broker.Credit{Entries: s.prefetch - held, Bytes: turnBytes}
		if s.window > 0 {
			if credit.Bytes = min(turnBytes, s.window-bytes); credit.Bytes <= 0 {
				credit = broker.Credit{Bytes: 1}
			}
		}
		out = tx.Pull(s.Consumer, credit, out)
		s.starved = !tx.Idle(s.Consumer)
		if err := tx.Lost(s.Consumer); err != nil {
			go c.Revoke(fmt.Errorf("%.80s: %w", s.text, err)) // which takes the locks
		}
		if tx.End(); len(out) == 0 {
			continue
		}
		for _, d := range out {
			if d.Msg.Attempts > 0 && s.mode != ackAuto {
				if s.retried == nil {
					s.retried = map[uint64]uint64{}
				}
				s.retried[d.Msg.Origin] = d.Seq
			}
		}
		if s.worth.Store(true); s.mode == ackAuto {
			c.sending = s
		}
		return s, out
	}
	return nil, nil
}

func appendNumber(out []byte, key string, n int64) []byte {
	return append(strconv.AppendInt(append(out, key...), n, 10), '\n')
}

func (c *conn) appendMessage(g *transport.Gather, s *subscription, d *broker.Delivery) {
	m, v, b, to := d.Msg, c.version, c.srv.broker, s.text
	if s.to.IsFilter() {
		to = s.to.Spell(m.Topic)
	}
	out := frame.AppendHeader(append(g.Out, "MESSAGE\n"...), v, "destination", to)
	if s.id != "" {
		out = frame.AppendHeader(out, v, "subscription", s.id)
	}
	out = append(out, "message-id:"...)
	idStart := len(out)
	out = append(strconv.AppendUint(out, s.Queue().ID(), 10), '-')
	if d.Seq == 0 { // it takes no acknowledgement, and has no number of its own
		c.unnumbered++
		out = append(out, '0')
	}
	out = append(strconv.AppendUint(out, cmp.Or(d.ID(), c.unnumbered), 10), '\n')
	if id := out[idStart:]; v == frame.V12 && s.mode != ackAuto {
		out = append(append(out, "ack:"...), id...)
	}
	out = appendNumber(out, "content-length:", int64(len(m.Payload)))
	out = appendNumber(out, "priority:", int64(m.Priority()))
	out = append(strconv.AppendBool(append(out, "persistent:"...), m.QoS > 0), '\n')
	out = append(strconv.AppendBool(append(out, "redelivered:"...), d.Again), '\n')
	if m.Attempts > 0 {
		out = appendNumber(out, frame.DeliveryCount+":", int64(m.Attempts)+1)
	}
	var expires int64
	if m.Expires != 0 {
		expires = b.Wall(m.Expires)
	}
	out = appendNumber(out, "expires:", expires)
	stamped := false
	if len(m.Props) > 0 {
		front.Headers(m, func(key, value string) {
			if stamped = stamped || key == "timestamp"; key != "" && !frame.IsFraming(key) && key != "priority" && key != "persistent" && key != "expires" {
				out = frame.AppendHeader(out, v, key, value)
			}
		})
	}
	if !stamped {
		out = appendNumber(out, "timestamp:", b.Wall(m.Time))
	}
	out = append(out, '\n')
	g.Out = out
	g.Body(m.Payload)
	g.Out = append(g.Out, 0)
	g.End()
}
