package mqtt

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"weir/broker"
	"weir/broker/auth"
	"weir/broker/front"
	"weir/broker/mqtt/wire"
	"weir/broker/transport"
)

// connect acts on a connection's first packet.
func (c *conn) connect(f wire.Frame) error {
	hello, err := wire.DecodeConnect(f)
	if err != nil {
		c.version, c.explain = hello.ProtocolVersion, true
		return err
	}
	return c.accept(hello)
}

// accept lets a client in, or says why not.
func (c *conn) accept(hello wire.Hello) (err error) {
	c.version, c.fromBridge = hello.ProtocolVersion, hello.Bridge
	props, opts := &hello.Properties, &c.srv.opts
	c.maxPacket = int(min(props.MaximumPacketSize, wire.MaxPacketSize))
	c.explain = !props.RequestProblemInfoFlag || props.RequestProblemInfo == 1
	if err := c.check(hello); err != nil {
		return err
	}
	c.outAliases.Max, c.window = min(int(props.TopicAliasMaximum), topicAliases), opts.MaxInFlight
	if props.ReceiveMaximum > 0 {
		c.window = min(c.window, int(props.ReceiveMaximum))
	}
	c.in.Limit, c.since = opts.MaxPacketSize, time.Now()

	ack := wire.NewPacket(wire.Connack, c.version)
	ack.Properties.ReceiveMaximum, ack.Properties.TopicAliasMaximum = ReceiveMaximum, topicAliases
	ack.Properties.MaximumPacketSize = uint32(opts.MaxPacketSize)
	keepAlive := hello.Connect.Keepalive
	if limit := uint16(opts.MaxKeepAlive / time.Second); limit > 0 && c.version == wire.V5 && (keepAlive == 0 || keepAlive > limit) {
		keepAlive, ack.Properties.ServerKeepAlive, ack.Properties.ServerKeepAliveFlag = limit, limit, true
	}
	c.keepAlive = seconds(uint32(keepAlive)) * 3 / 2 // [MQTT-3.1.2-22]

	id := hello.Connect.ClientIdentifier
	if id == "" { // [MQTT-3.1.3-6]
		id = "weir-" + rand.Text()[:18]
		ack.Properties.AssignedClientID = id
	}
	if err := c.admit(id, hello); err != nil {
		return err
	}
	asked := props.SessionExpiryInterval
	if c.version != wire.V5 && !hello.Connect.Clean {
		asked = neverExpires
	}
	expiry := c.srv.capExpiry(asked)
	ack.Properties.SessionExpiryInterval, ack.Properties.SessionExpiryIntervalFlag = expiry, expiry != asked
	fromWeir := wire.PeerGateway(hello.Packet) != ""
	if fromWeir {
		ack.Properties.User = []wire.UserProperty{{Key: wire.GatewayProperty, Val: opts.GatewayID}}
	}
	// A 3.x client is told of a refusal only by silence, and a Weir sends the
	// message again: neither may have a later one accepted first.
	c.publisher = broker.Publisher{Owner: queueName(id), Who: &c.pass.Principal, Waker: (*replier)(c), InOrder: c.version != wire.V5 || fromWeir}
	if err = c.join(c.pass.Client, hello, expiry, ack); err == nil {
		c.pass.Hold(c)
	}
	return err
}

// check reports why the client may not connect.
func (c *conn) check(hello wire.Hello) error {
	id := hello.Connect.ClientIdentifier
	switch {
	case hello.Properties.AuthenticationMethod != "":
		return &wire.Error{Reason: wire.BadAuthMethod, Detail: "Weir has no enhanced authentication"}
	case hello.Properties.AuthenticationData != nil:
		return &wire.Error{Reason: wire.ProtocolError, Detail: "authentication data came without a method"}
	case len(id) > MaxClientID:
		return &wire.Error{Reason: wire.BadClientID, Detail: fmt.Sprintf("it has more than %d bytes", MaxClientID)}
	case id == "" && (c.version == wire.V31 || c.version == wire.V311 && !hello.Connect.Clean): // [MQTT-3.1.3-8] of 3.1.1
		return &wire.Error{Reason: wire.BadClientID, Detail: "it is empty"}
	}
	return nil
}

// admit finds out who the client is. A wrong password is told as Mosquitto tells it.
func (c *conn) admit(id string, hello wire.Hello) (err error) {
	c.pass, err = front.Admit(c.door, c.link, auth.Credentials{User: string(hello.Connect.Username), Password: string(hello.Connect.Password), Client: id})
	if c.turnedAway = err != nil; errors.Is(err, auth.ErrBusy) {
		return &wire.Error{Reason: wire.ServerUnavailable, Detail: err.Error()}
	} else if err != nil {
		return &wire.Error{Reason: wire.NotAuthorized, Detail: err.Error()}
	}
	c.writes = c.pass.Checker(&c.pass.Principal, auth.Write)
	return nil
}

func (srv *Server) capExpiry(asked uint32) uint32 {
	if limit := srv.opts.MaxSessionExpiry; limit > 0 && limit < seconds(asked) {
		return uint32(limit / time.Second)
	}
	return asked
}

// join gives the connection its session, taking it from any other, and queues the CONNACK.
func (c *conn) join(id string, hello wire.Hello, expiry uint32, ack *wire.Packet) error {
	srv := c.srv
	srv.mu.Lock()
	defer srv.mu.Unlock()
	if srv.conns.Closed() {
		return &wire.Error{Reason: wire.ServerUnavailable, Detail: "Weir is stopping"}
	}
	s := srv.sessions[id]
	if s != nil && !c.pass.MayTake(c.pass.Principal, *s.who) {
		return &wire.Error{Reason: wire.NotAuthorized, Detail: "the client identifier has another user's session"}
	}
	if err := srv.affords(s, id, hello.Will, expiry > 0); err != nil {
		return &wire.Error{Reason: wire.ServerUnavailable, Detail: err.Error()}
	}
	if s != nil && s.conn != nil { // [MQTT-3.1.4-3]
		s.conn.end(&wire.Error{Reason: wire.SessionTakenOver})
	}
	discarded := s != nil && !s.ended && hello.Connect.Clean // [MQTT-3.1.2-4]
	if discarded {
		s.update(s.end)
	}
	present := s != nil && !s.ended
	if !present {
		tx := srv.broker.Begin(nil)
		// A queue with no session is a backlog whose session was lost to damage.
		if orphan := tx.Queue(queueName(id)); orphan != nil && hello.Connect.Clean {
			tx.DeleteQueue(orphan)
		}
		s = srv.newSession(tx, id, state{Durable: expiry > 0, User: c.pass.User})
		tx.End()
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	old := s.Will
	c.session, s.Expiry, s.Will = s, expiry, newWill(hello) // [MQTT-3.1.3-9]
	s.greetSensor(c.adapted, old, present)
	tx := srv.broker.Begin(&c.publisher)
	if s.User != c.pass.User {
		s.assign(tx, c.pass.User)
	}
	if s.attach(tx, c); discarded {
		tx.TrySync()
	}
	receipt := tx.End()
	ack.SessionPresent = present && c.version != wire.V31
	c.Pending = append(c.Pending, c.encode(ack)...)
	c.Queue(front.Reply{Receipt: receipt, First: true})
	c.resendReleases()
	c.Wake()
	srv.log.Debug("an MQTT client connected", "client", id, "remote", c.link.Remote(), "session_present", present)
	return nil
}

// affords reports why there is no memory for a client's will, or for its session if that is nil.
func (srv *Server) affords(s *session, id string, will *wire.Message, durable bool) error {
	var size int
	if will != nil {
		size = len(will.Topic) + len(will.Payload) + len(will.Props)
	}
	tx := srv.broker.Begin(nil) // which guards charged
	defer tx.End()
	if s != nil && size <= max(s.charged, smallWill) {
		return nil
	}
	return tx.AffordsQueue(id, size, durable)
}

func newWill(hello wire.Hello) *will {
	w := hello.Will
	if w == nil {
		return nil
	}
	return &will{strings.Clone(w.Topic), bytes.Clone(w.Payload), w.Props, w.QoS, w.Retain, w.Expiry, hello.WillDelay}
}

// refuse answers a connection that never got a session.
func (c *conn) refuse(cause error) {
	c.report(cause)
	c.link.SetWriteDeadline(time.Now().Add(transport.Linger))
	if reason := (*wire.Error)(nil); errors.As(cause, &reason) && c.version != 0 {
		p, send := c.refusal(wire.Connack, reason), true
		if c.version != wire.V5 {
			p.ReasonCode, send = reason.Reason.ReturnCode()
		}
		if send {
			_ = c.link.Send(c.encode(p)) // it is being closed either way
		}
	}
	c.link.CloseWrite()
}

// errGoodbye ends a connection that sent DISCONNECT.
var errGoodbye = errors.New("the client disconnected")

func (c *conn) disconnect(p *wire.Packet) error {
	err := c.transact(func(tx *broker.Tx, s *session) error {
		if p.Properties.SessionExpiryIntervalFlag {
			if s.Expiry == 0 && p.Properties.SessionExpiryInterval != 0 { // [MQTT-3.14.2-2]
				return &wire.Error{Reason: wire.ProtocolError, Detail: "a session that ends with its connection cannot be given an expiry"}
			}
			s.Expiry = c.srv.capExpiry(p.Properties.SessionExpiryInterval)
		}
		if s.Will != nil && wire.Reason(p.ReasonCode) == wire.Success { // [MQTT-3.14.4-3]
			s.takeWill()
			s.save(tx)
			tx.TrySync() // at once, or a crash would send it
		}
		return nil
	})
	return cmp.Or(err, errGoodbye)
}
