package mqtt

import (
	"sync"

	"weir/broker"
	"weir/broker/front"
	"weir/broker/mqtt/wire"
	"weir/broker/transport"
)

const (
	// sharedWindow is how many messages of a group one member holds at most,
	// so that a slow member leaves the rest to the others.
	sharedWindow = 64
)

// turn is the writer's scratch space.
type turn struct {
	pulled      []broker.Delivery
	ids         []uint16
	bytes       int64
	count, most int
	from        *broker.Consumer
	now         int64
	changed     bool // something was pulled, if only to be moved or dropped
}

func newTurn(messages int, bytes int64) *turn {
	return &turn{pulled: make([]broker.Delivery, messages), ids: make([]uint16, messages), bytes: bytes}
}

var (
	turns      = sync.Pool{New: func() any { return newTurn(front.TurnMessages, front.TurnBytes) }}
	smallTurns = sync.Pool{New: func() any { return newTurn(front.SmallTurnMessages, transport.SmallTurn) }}
)

func turnPool(small bool) *sync.Pool {
	if small {
		return &smallTurns
	}
	return &turns
}

func (t *turn) giveBack() {
	clear(t.pulled[:t.count])
	t.count, t.from, t.changed = 0, nil, false
	turnPool(len(t.pulled) < front.TurnMessages).Put(t)
}

type sharedDelivery struct {
	consumer *broker.Consumer
	seq      uint64
	declared bool
}

// Wake implements broker.Waker. It has the writer look for deliveries and replies.
func (c *conn) Wake() {
	c.worth.Store(true)
	(*replier)(c).Wake()
}

// replier is a connection whose Wake is for replies alone.
type replier conn

func (c *replier) Wake() {
	if c.adapted != nil {
		c.adapted.waker.Wake()
	} else {
		c.link.WakeWriter()
	}
}

// takeReplies appends the replies that can go now to out.
func (c *conn) takeReplies(out []byte) []byte {
	const maxPings = 1024
	out, answers := c.Take(out)
	c.unanswered, c.greeted = max(0, c.unanswered-answers), c.greeted || len(out) > 0
	// A ping is answered ahead of its turn: it must not wait on the disk.
	for c.pings = min(c.pings, maxPings); c.pings > 0 && c.greeted; c.pings-- {
		out = append(out, wire.Pingresp<<4, 0)
	}
	return out
}

// Turn implements transport.Worker.
func (c *conn) Turn() (more, over bool) {
	g, s := c.link.Gather(), c.session
	t := turnPool(g.Small).Get().(*turn)
	s.mu.Lock()
	g.Out = c.takeReplies(g.Out)
	if over = c.over; over && c.greeted {
		g.Out = append(g.Out, c.farewell...)
	} else if !over && c.Holding == 0 && (c.worth.Swap(false) || c.starved) { // a commit may have freed an identifier
		if c.pull(t, len(t.pulled)); t.changed {
			c.worth.Store(true)
		}
	}
	s.mu.Unlock()

	var m wire.Message
	for i := range t.count {
		fill(&m, &t.pulled[i], t.ids[i], t.now)
		c.outAliases.Shorten(&m, c.maxPacket)
		g.Out = m.AppendHeader(g.Out, c.version)
		g.Body(m.Payload)
		g.End()
	}
	// After a failure the reader ends the session, once it has taken what has arrived.
	more, over = t.changed, g.Finish() != nil || over
	if t.giveBack(); over {
		if c.link.CloseWrite(); c.halfDone.Swap(true) {
			c.link.Close()
		}
	}
	return more, over
}

// fill makes m a delivery's PUBLISH, field by field: copying a whole one would be a tenth of a delivery's cost.
func fill(m *wire.Message, d *broker.Delivery, id uint16, now int64) {
	m.Topic, m.Payload, m.Props, m.SubscriptionIDs = d.Msg.Topic, d.Msg.Payload, d.Msg.Props, d.Grant.Tags
	m.Expiry = d.Msg.TTL(now) // [MQTT-3.3.2-6]
	m.ID, m.Alias, m.QoS, m.Retain = id, 0, d.QoS(), d.Retain()
	m.Dup = d.Again && m.QoS > 0
}

// pull fills a turn from the session's queue and its groups, which take turns
// at going first.
func (c *conn) pull(t *turn, most int) {
	s := c.session
	tx := c.srv.broker.Begin(nil)
	t.now, t.most, c.starved = tx.Now(), most, false
	sources := 1 + len(s.shares)
	c.nextSource = (c.nextSource + 1) % sources
	for i := 0; i < sources && t.count == 0; i++ {
		held, _ := tx.Held(c.consumer)
		credit := broker.Credit{Entries: c.window - held - s.releasing - len(c.shared), Bytes: t.bytes} // [MQTT-3.3.4-9]
		if source := (c.nextSource + i) % sources; source == 0 {
			credit.Span, credit.Since = ownIDs, s.oldestRelease()
			c.pullFrom(tx, t, c.consumer, nil, credit)
		} else {
			sh := s.shares[source-1]
			mine, _ := tx.Held(sh.consumer)
			if sh.grant.QoS == 2 {
				mine += int(min(tx.Depth(s.queue), sharedWindow))
			}
			credit.Entries = min(credit.Entries, sharedWindow-mine)
			c.pullFrom(tx, t, sh.consumer, sh, credit)
		}
	}
	tx.End()
}

func (c *conn) pullFrom(tx *broker.Tx, t *turn, from *broker.Consumer, sh *share, credit broker.Credit) {
	pulled := tx.Pull(from, credit, t.pulled[:0:t.most])
	t.from, t.changed = from, t.changed || len(pulled) > 0
	c.starved = c.starved || !tx.Idle(from)
	for i := range pulled {
		d := &pulled[i]
		id := packetID(d.Seq)
		if d.Denied {
			c.withdraw(tx, d.Seq)
			continue
		}
		if sh != nil {
			d.Grant, d.Again = sh.grant, false
		}
		if c.maxPacket > 0 {
			var m wire.Message
			if fill(&m, d, id, t.now); m.Size(c.version) > c.maxPacket { // [MQTT-3.1.2-25]
				if sh != nil && sh.group.declared { // another consumer may take it
					tx.Reject(from, d.Seq, broker.Rejection{Reason: "it is over an MQTT client's Maximum Packet Size"})
				} else {
					tx.Drop(from, d.Seq, broker.TooLarge)
				}
				continue
			}
		}
		switch qos := d.QoS(); {
		case d.Seq == 0:
			d.Grant = atMostOnce(d)
		case qos == 0:
			tx.Ack(from, d.Seq)
		case sh != nil && qos == 2:
			// Only this session may finish the delivery: [MQTT-4.8.2-4].
			tx.Move(from, d.Entry, c.session.queue, d.Grant)
			continue
		case sh != nil:
			id = c.sharedID(sharedDelivery{from, d.Seq, sh.group.declared})
		}
		if t.ids[t.count] = id; t.count != i {
			t.pulled[t.count] = *d
		}
		t.count++
	}
	clear(pulled[t.count:])
}

// atMostOnce returns the terms for a message that its queue does not hold. A
// group may have taken it before a member with a higher QoS joined.
func atMostOnce(d *broker.Delivery) *broker.Grant {
	if d.QoS() == 0 {
		return d.Grant
	}
	return &broker.Grant{KeepRetain: d.Grant.KeepRetain, Tags: d.Grant.Tags}
}

// sharedID gives a group's delivery a packet identifier above the session's own.
func (c *conn) sharedID(d sharedDelivery) uint16 {
	if c.shared == nil {
		c.shared = map[uint16]sharedDelivery{}
	}
	for {
		c.nextShared = (c.nextShared + 1) % MaxInFlight
		id := ownIDs + 1 + c.nextShared
		if _, taken := c.shared[id]; !taken {
			c.shared[id] = d
			return id
		}
	}
}
