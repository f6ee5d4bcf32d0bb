package mqtt

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"sync/atomic"
	"time"

	"weir/broker"
	"weir/broker/auth"
	"weir/broker/front"
	"weir/broker/mqtt/wire"
	"weir/broker/transport"
)

// errEnded stops the reader of a connection that has lost its session.
var errEnded = errors.New("the connection has ended")

// conn is a client's connection.
type conn struct {
	srv  *Server
	link *transport.Conn
	door *auth.Door
	// adapted, unless it is nil, stands in for the reader and the writer.
	adapted *Adapted

	// halfDone is set by whichever of those ends first. The other closes the link.
	halfDone atomic.Bool

	// Set by CONNECT.
	pass       *auth.Pass
	session    *session
	version    wire.Version
	turnedAway bool // by its door, which has logged that
	fromBridge bool // a 3.x bridge, whose subscriptions get version 5's options
	explain    bool // it takes reason strings
	keepAlive  time.Duration
	window     int // of unacknowledged deliveries
	maxPacket  int // that it takes; 0 is no limit
	since      time.Time

	// The reader's.
	in        wire.Assembler
	whole     []byte
	publishes int
	readErr   error
	inAliases map[uint16]string
	aliased   int // the bytes of those
	publisher broker.Publisher
	writes    auth.Checker

	// The writer's.
	outAliases wire.Aliases
	worth      atomic.Bool // a pull may find something

	// Guarded by session.mu.
	consumer *broker.Consumer
	front.Replies
	next       front.Reply // for the bytes that this Tx appends
	unanswered int         // the client's messages, against ReceiveMaximum
	pings      int
	greeted    bool // the CONNACK has gone
	shared     map[uint16]sharedDelivery
	nextShared uint16
	nextSource int
	starved    bool // the last pull may have ended for lack of credit
	credited   bool // this Tx has given some back
	stalled    bool
	farewell   []byte
	over       bool
}

// Feed implements transport.Reader.
func (c *conn) Feed(data []byte) { c.whole, c.publishes, c.readErr = c.in.Feed(data) }

// Handle implements transport.Reader.
func (c *conn) Handle() (deadline time.Time, err error) {
	err = c.handle()
	if c.link.Hold(c.in.Held()); c.session == nil {
		deadline = c.since.Add(c.srv.opts.ConnectTimeout)
	} else if c.keepAlive > 0 {
		deadline = time.Now().Add(c.keepAlive)
	}
	return deadline, err
}

// End implements transport.Reader.
func (c *conn) End(err error) {
	c.in, c.whole = wire.Assembler{}, nil
	c.link.Hold(0)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = &wire.Error{Reason: wire.KeepAliveTimeout}
		if c.session == nil {
			err = errors.New("no CONNECT came in time")
		}
	}
	if c.session == nil {
		c.refuse(err)
	} else {
		c.srv.mu.Lock()
		c.end(err)
		c.srv.mu.Unlock()
		c.pass.Release()
	}
}

// Drained implements transport.Reader.
func (c *conn) Drained() {
	defer c.srv.conns.Remove(c)
	if c.session == nil || c.halfDone.Swap(true) {
		c.link.Close()
	}
}

// end parts the connection from its session, if it still has it. Call it with Server.mu.
func (c *conn) end(cause error) {
	if s := c.session; s.conn == c {
		s.update(func(tx *broker.Tx) { c.dismiss(tx, cause) })
		c.Wake()
		c.report(cause)
	}
}

// dismiss detaches the connection, and leaves its writer to say why and close.
func (c *conn) dismiss(tx *broker.Tx, cause error) {
	var reason *wire.Error
	hasReason, stopping := errors.As(cause, &reason), errors.Is(cause, ErrStopping)
	if !stopping && (!hasReason || reason.Reason != wire.ShuttingDown) { // a sleeper sleeps through those
		c.session.Sleep = 0
	}
	c.session.detach(tx, stopping || c.srv.conns.Closed())
	c.over = true
	if c.Abandon(); c.adapted != nil {
		return
	}
	if c.version == wire.V5 && hasReason {
		c.farewell = c.encode(c.refusal(wire.Disconnect, reason))
	}
	time.AfterFunc(transport.Linger, c.link.Close)
}

// refusal returns a CONNACK or DISCONNECT that gives a reason.
func (c *conn) refusal(kind byte, reason *wire.Error) *wire.Packet {
	p := wire.NewPacket(kind, c.version)
	p.ReasonCode = byte(reason.Reason)
	if c.explain {
		p.Properties.ReasonString = reason.Detail
	}
	return p
}

// encode leaves out what is optional, if the packet would be too large: [MQTT-3.2.2-19].
func (c *conn) encode(p *wire.Packet) []byte {
	packet := wire.Append(nil, p)
	if c.maxPacket > 0 && len(packet) > c.maxPacket {
		p.Properties.ReasonString, p.Properties.User = "", nil
		packet = wire.Append(nil, p)
	}
	return packet
}

// report logs the end of a connection: quietly, unless the client was at fault.
func (c *conn) report(cause error) {
	level, id := slog.LevelDebug, ""
	if reason := (*wire.Error)(nil); errors.As(cause, &reason) && reason.Reason != wire.ShuttingDown && !c.turnedAway {
		level = slog.LevelInfo
	}
	if c.session != nil {
		id = c.session.id
	}
	if errors.Is(cause, io.EOF) {
		cause = errors.New("the client closed the connection")
	}
	c.srv.log.Log(context.Background(), level, "an MQTT connection ended", "client", id, "remote", c.link.Remote(), "reason", cause)
}
