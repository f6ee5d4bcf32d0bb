package bridge

import (
	"context"
	"time"

	"weir/broker"
	"weir/broker/transport"
)

// Upstream is a protocol's driver. Connect may be called for several servers at once.
type Upstream interface {
	// Connect returns a link that has completed its handshake, and has asked
	// for the messages of the bridge's in routes.
	Connect(ctx context.Context, server transport.Endpoint) (Link, error)
}

// Link is a connection to a server. Receive has one caller, Close any, and the
// other methods share one. A write that stops moving fails by itself.
type Link interface {
	Terms() Terms
	// Send writes messages in order. It returns the outcomes of those that it
	// did not write; the others' come through Receive.
	Send(batch []Outgoing) ([]Outcome, error)
	// Confirm tells the server that incoming messages are safe.
	Confirm(ids []uint64) error
	// Ping asks the server for a sign of life.
	Ping() error
	// Receive waits for any bytes from the server, and appends what they bring.
	Receive(into *Arrivals) error
	// Goodbye tells the server that the link is closing.
	Goodbye()
	Close()
}

// Terms is what a server has agreed to.
type Terms struct {
	Protocol string
	// Window bounds the distance from the oldest unsettled Outgoing.ID to the newest.
	Window int
	// KeepAlive is the longest that the link may be silent.
	KeepAlive time.Duration
}

// Outgoing is a message on its way up.
type Outgoing struct {
	// ID numbers a link's messages from 0, without gaps.
	ID  uint64
	Msg *broker.Message
	// The upstream topic is Prefix and then Topic.
	Prefix, Topic string
	// TTL is the seconds until it expires, or 0.
	TTL uint32
	QoS byte
}

// Verdict is what became of an Outgoing.
type Verdict uint8

// The verdicts.
const (
	// Accepted means that the server has taken responsibility for it.
	Accepted Verdict = iota
	// Deferred means that the server cannot take it now.
	Deferred
	// Rejected means that the server will never take it.
	Rejected
	// Looped means that it came from that server.
	Looped
)

// Outcome settles an Outgoing.
type Outcome struct {
	ID      uint64
	Verdict Verdict
	Reason  error
}

// Incoming is a message on its way down.
type Incoming struct {
	// Msg has its upstream topic. Without one, the message is only to be confirmed.
	Msg broker.Message
	TTL uint32
	// ID is for Confirm, or 0 if it needs none.
	ID uint64
}

// Arrivals is what one Receive brought.
type Arrivals struct {
	Outcomes []Outcome
	Messages []Incoming
	// Pinned is the memory that the messages keep alive.
	Pinned int64
	// Midway means that a message is on its way in, with any outcomes behind it.
	Midway bool
	// Problem is something wrong that does not end the link.
	Problem error
}
