package mqtt

import (
	"bytes"
	"errors"
	"strings"

	"weir/broker"
	"weir/broker/auth"
	"weir/broker/mqtt/wire"
	"weir/broker/transport"
)

const (
	// adaptedCost is about what a connection and its adapter keep, beside the session.
	adaptedCost       = 3 << 10
	maxAdaptedPayload = 1 << 16
)

// Greeting is the CONNECT of an adapted connection.
type Greeting struct {
	ClientID string
	Clean    bool
	// Will is nil for none. KeepWill takes the session's last one instead.
	Will     *wire.Message
	KeepWill bool
}

// Adapted is a version 5 connection that has no socket, reader or writer. The
// adapter for MQTT-SN gives it packets and takes its output, from one goroutine
// at a time, and keeps its clocks.
type Adapted struct {
	conn
	waker             broker.Waker
	keepWill, resumed bool
	paused            bool
	asleep            bool // guarded by session.mu
}

// Adapt connects a client, or returns a *wire.Error. The waker is woken when
// Replies or Pull may have something new.
func (srv *Server) Adapt(link *transport.Conn, door *auth.Door, g Greeting, waker broker.Waker) (*Adapted, error) {
	a := &Adapted{conn: conn{srv: srv, link: link, door: door}, waker: waker, keepWill: g.KeepWill}
	a.adapted = a
	hello := wire.Hello{Packet: wire.NewPacket(wire.Connect, wire.V5), Will: g.Will}
	hello.Connect.ClientIdentifier, hello.Connect.Clean = g.ClientID, g.Clean
	if hello.Properties.ReceiveMaximum = 1; !g.Clean {
		hello.Properties.SessionExpiryInterval = neverExpires
	}
	hello.Properties.RequestProblemInfoFlag = true // and 0, for no reason strings
	// A CONNECT can be forged, so the last of the memory is left to other clients.
	tx := srv.broker.Begin(nil)
	err := tx.Affords(adaptedCost, false, true)
	if tx.Charge(adaptedCost); err != nil {
		err = &wire.Error{Reason: wire.ServerUnavailable, Detail: err.Error()}
	}
	if tx.End(); err == nil {
		err = a.accept(hello)
	}
	if err != nil {
		a.refund()
		return nil, err
	}
	return a, nil
}

func (a *Adapted) refund() {
	tx := a.srv.broker.Begin(nil)
	tx.Charge(-adaptedCost)
	tx.End()
}

// MaxPacketSize returns the largest packet that a client may send.
func (srv *Server) MaxPacketSize() int { return srv.opts.MaxPacketSize }

// Resumed reports whether the session was there already.
func (a *Adapted) Resumed() bool { return a.resumed }

// Handle acts on one packet, which it keeps. It may wait for a disk that is behind.
func (a *Adapted) Handle(packet []byte) {
	if a.whole, a.publishes, a.paused = packet, 0, false; packet[0]>>4 == wire.Publish {
		a.publishes = 1
	}
	if err := a.handle(); err != nil {
		a.srv.mu.Lock()
		defer a.srv.mu.Unlock()
		a.end(err)
	}
}

// Replies returns the packets, other than deliveries, that can go now, and
// whether the connection has ended.
func (a *Adapted) Replies() (packets []byte, over bool) {
	a.session.mu.Lock()
	defer a.session.mu.Unlock()
	return a.takeReplies(nil), a.over
}

// Delivery is a message for the client, which is answered through Handle unless its QoS is 0.
type Delivery struct {
	wire.Message
	// Named means that the session subscribes to its topic with no wildcard.
	Named bool
	// Size is that of the payload, which is cut short if no datagram could hold it.
	Size int
	from *broker.Consumer
	seq  uint64 // or 0 if nothing holds it
}

// Pull returns the next message. If there is none, drained says that none is
// waiting on the disk or on an answer either.
func (a *Adapted) Pull() (next *Delivery, drained bool) {
	s, t := a.session, smallTurns.Get().(*turn)
	defer t.giveBack()
	s.mu.Lock()
	defer s.mu.Unlock()
	if a.over || a.Holding > 0 || s.releasing > 0 {
		return nil, false
	}
	a.paused = false
	a.pull(t, 1)
	tx := a.srv.broker.Begin(nil)
	defer tx.End()
	if t.count == 0 {
		if t.changed { // one was moved or dropped
			tx.Then(a.waker)
		}
		return nil, !t.changed && tx.Depth(s.queue) == 0
	}
	d := &t.pulled[0]
	next = &Delivery{from: t.from, Message: wire.Message{
		// It may be kept through a sleep, and must not keep its buffer alive.
		Topic: strings.Clone(d.Msg.Topic), Payload: bytes.Clone(d.Msg.Payload[:min(len(d.Msg.Payload), maxAdaptedPayload)]),
		ID: t.ids[0], QoS: d.QoS(), Retain: d.Retain(), Dup: d.Again && d.QoS() > 0,
	}}
	if next.Size = len(d.Msg.Payload); next.QoS > 0 {
		next.seq = d.Seq
	}
	_, next.Named = tx.Binding(s.queue, next.Topic)
	return next, false
}

// act runs a change in a Tx, unless the connection has ended, and returns what to wait for.
func (a *Adapted) act(change func(*broker.Tx, *session)) *broker.Receipt {
	s := a.session
	s.mu.Lock()
	defer s.mu.Unlock()
	if a.over {
		return nil
	}
	tx := a.srv.broker.Begin(&a.publisher)
	change(tx, s)
	return tx.End()
}

// Pause says that there will be no Pull for now, so that a group's messages go to its other members.
func (a *Adapted) Pause() {
	if a.paused {
		return
	}
	a.paused = true
	a.act(func(tx *broker.Tx, s *session) {
		tx.Pause(a.consumer)
		for _, sh := range s.shares {
			tx.Pause(sh.consumer)
		}
	})
}

// Return gives back a message that is not QoS 0, to be pulled again if it is still due.
func (a *Adapted) Return(d *Delivery) {
	a.act(func(tx *broker.Tx, _ *session) {
		delete(a.shared, d.ID)
		tx.Release(d.from, d.seq)
	})
}

// SetAside sends a message that the client cannot take to a dead-letter address.
// It is dropped if it is QoS 0, or there is none, or it has come from there.
func (a *Adapted) SetAside(d *Delivery, address string, cause broker.Cause, reason string) {
	a.act(func(tx *broker.Tx, s *session) {
		q, shared := d.from.Queue(), a.shared[d.ID]
		if d.seq != 0 {
			delete(a.shared, d.ID)
		}
		switch {
		case d.seq != 0 && shared.declared: // another consumer may take it
			tx.Reject(d.from, d.seq, broker.Rejection{Reason: reason})
		case d.seq == 0 || address == "" || d.Topic == address || tx.Queue(q.Name()) != q:
			tx.Drop(d.from, d.seq, cause)
		default:
			opts := broker.QueueOptions{Retry: broker.RetryPolicy{DeadLetterAddress: address}}
			if q == s.queue {
				opts.Owner = q.Name()
			}
			tx.Declare(q.Name(), opts)
			tx.Reject(d.from, d.seq, broker.Rejection{Reason: reason, Final: true})
		}
	})
}

// Close ends the connection, and with no cause spares its will. Discarding ends
// its session too.
func (a *Adapted) Close(cause error, discard bool) {
	if discard {
		a.act(func(_ *broker.Tx, s *session) { s.Expiry = 0 })
	}
	if cause == nil {
		cause = a.disconnect(wire.NewPacket(wire.Disconnect, wire.V5))
	}
	a.srv.mu.Lock()
	a.end(cause)
	a.srv.mu.Unlock()
	a.pass.Release()
	a.refund()
}

// ErrStopping is the cause for Close that leaves the session as Server.Close would.
var ErrStopping = errors.New("the gateway is stopping")
