// Package client is the client's end of an MQTT connection: the handshake, and
// packets in batches. Acknowledging and retrying are its caller's.
package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"weir/broker/mqtt/wire"
	"weir/broker/transport"
)

// Options describes the client.
type Options struct {
	Dialer             transport.Dialer
	Version            wire.Version
	ClientID           string
	Username, Password string
	// SessionExpiry is how long the server keeps the session. 0 starts a clean one.
	SessionExpiry time.Duration
	KeepAlive     time.Duration
	// WriteTimeout fails a write that has stopped moving. 0 waits for ever.
	WriteTimeout time.Duration
	// Will is nil for none.
	Will *wire.Message
	// SkipOversized is as in wire.Assembler: a 3.x server cannot be told MaxPacketSize.
	SkipOversized bool
	// The rest are for version 5. Zero leaves each out.
	ReceiveMaximum uint16
	MaxPacketSize  int
	GatewayID      string
}

// ErrNoAnswer means that the server closed the connection instead of answering
// CONNECT, as some do to a version that they do not speak.
var ErrNoAnswer = errors.New("the server closed the connection without answering CONNECT")

// Conn is an established connection. Write is safe for concurrent use.
type Conn struct {
	Version wire.Version
	// Ack is the server's CONNACK.
	Ack *wire.Packet

	link     *transport.Conn
	timeout  time.Duration
	in       wire.Assembler
	early    []byte // packets that came with the CONNACK
	earlyErr error
	writeMu  sync.Mutex
}

// Connect dials a server and completes the handshake. A refusal is a *wire.Error.
// A login in the endpoint's URL comes before the options'.
func Connect(ctx context.Context, server transport.Endpoint, opts Options) (*Conn, error) {
	if server.Protocol != transport.MQTT {
		return nil, fmt.Errorf("%s:// is not MQTT", server.Scheme)
	}
	link, err := opts.Dialer.Dial(ctx, server)
	if err != nil {
		return nil, err
	}
	c := &Conn{Version: opts.Version, link: link, timeout: opts.WriteTimeout}
	c.in = wire.Assembler{Limit: cmp.Or(opts.MaxPacketSize, wire.MaxPacketSize), SkipOversized: opts.SkipOversized}
	if server.User != nil {
		password, _ := server.User.Password()
		opts.Username, opts.Password = server.User.Username(), cmp.Or(password, opts.Password)
	}
	stop := context.AfterFunc(ctx, link.Close)
	if err = c.handshake(opts); !stop() {
		err = fmt.Errorf("waiting for CONNACK: %w", context.Cause(ctx))
	}
	if err != nil {
		link.Close()
		return nil, err
	}
	return c, nil
}

func (c *Conn) handshake(opts Options) error {
	p := wire.NewPacket(wire.Connect, c.Version)
	p.Connect.ClientIdentifier, p.Connect.Clean = opts.ClientID, opts.SessionExpiry == 0
	p.Connect.Keepalive = uint16(opts.KeepAlive / time.Second)
	p.Connect.Username, p.Connect.UsernameFlag = []byte(opts.Username), opts.Username != ""
	p.Connect.Password, p.Connect.PasswordFlag = []byte(opts.Password), opts.Password != ""
	p.Properties.SessionExpiryInterval, p.Properties.SessionExpiryIntervalFlag = uint32(opts.SessionExpiry/time.Second), opts.SessionExpiry > 0
	p.Properties.ReceiveMaximum, p.Properties.MaximumPacketSize = opts.ReceiveMaximum, uint32(opts.MaxPacketSize)
	if w := opts.Will; w != nil {
		p.Connect.WillFlag, p.Connect.WillTopic, p.Connect.WillPayload, p.Connect.WillQos, p.Connect.WillRetain = true, w.Topic, w.Payload, w.QoS, w.Retain
	}
	if opts.GatewayID != "" {
		p.Properties.User = []wire.UserProperty{{Key: wire.GatewayProperty, Val: opts.GatewayID}}
	}
	err := c.Write(wire.Append(nil, p))
	var whole []byte
	for err == nil && len(whole) == 0 {
		whole, err = c.Read()
	}
	if len(whole) == 0 {
		return fmt.Errorf("%w: %w", ErrNoAnswer, err)
	}
	f, rest := wire.Next(whole)
	if f.Type() != wire.Connack {
		return errors.New("the server does not speak MQTT: its answer to CONNECT was not CONNACK")
	}
	c.earlyErr = err
	if c.Ack, err = wire.Decode(f, c.Version); err != nil {
		return fmt.Errorf("the server's CONNACK: %w", err)
	}
	if reason := wire.ConnackReason(c.Ack.ReasonCode); reason != wire.Success {
		return &wire.Error{Reason: reason, Detail: c.Ack.Properties.ReasonString}
	}
	if c.Ack.ProtocolVersion != c.Version { // it took version 5 for its own
		return &wire.Error{Reason: wire.UnsupportedVersion}
	}
	c.early = rest
	return nil
}

// KeepAlive returns the keep-alive in force, given the one that was asked for.
func (c *Conn) KeepAlive(asked time.Duration) time.Duration {
	if set := time.Duration(c.Ack.Properties.ServerKeepAlive) * time.Second; set > 0 && (asked == 0 || set < asked) {
		return set
	}
	return asked
}

// Window returns how many QoS 1 and 2 messages may be unacknowledged, up to most.
func (c *Conn) Window(most int) int {
	return min(most, cmp.Or(int(c.Ack.Properties.ReceiveMaximum), most))
}

// Read waits for bytes, and returns the packets that they complete, for
// wire.Next. There may be none, and there may be some with an error.
func (c *Conn) Read() (whole []byte, err error) {
	if whole, c.early = c.early, nil; len(whole) > 0 || c.earlyErr != nil {
		return whole, c.earlyErr
	}
	readErr := c.link.Receive(func(data []byte) { whole, _, err = c.in.Feed(data) })
	return whole, cmp.Or(err, readErr)
}

// lend is Read for a caller that keeps nothing. Use may be called many times.
func (c *Conn) lend(use func(whole []byte)) (err error) {
	if early := c.early; len(early) > 0 || c.earlyErr != nil {
		c.early = nil
		use(early)
		return c.earlyErr
	}
	readErr := c.link.Receive(func(data []byte) { err = c.in.Lend(data, use) })
	return cmp.Or(err, readErr)
}

// Midway reports whether the last Read ended inside a packet.
func (c *Conn) Midway() bool { return c.in.Midway() }

// Write sends encoded packets.
func (c *Conn) Write(parts ...[]byte) error {
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	for _, part := range parts {
		if err := c.link.SendMoving(part, c.timeout); err != nil {
			return err
		}
	}
	return nil
}

// Subscribe sends a SUBSCRIBE. Its SUBACK comes through Read.
func (c *Conn) Subscribe(id uint16, filters ...wire.Filter) error {
	p := wire.NewPacket(wire.Subscribe, c.Version)
	p.PacketID, p.Filters = id, filters
	return c.Write(wire.Append(nil, p))
}

// Ping sends a PINGREQ.
func (c *Conn) Ping() error { return c.Write([]byte{wire.Pingreq << 4, 0}) }

// Disconnect says goodbye, and closes the connection's sending half. Read then
// ends when the server has taken everything.
func (c *Conn) Disconnect() error {
	err := c.Write([]byte{wire.Disconnect << 4, 0})
	c.link.CloseWrite()
	return err
}

// Close ends the connection, and any Read or Write under way.
func (c *Conn) Close() { c.link.Close() }

// Farewell returns the error that a server's DISCONNECT stands for.
func Farewell(p *wire.Packet) error {
	return fmt.Errorf("the server disconnected: %w", &wire.Error{Reason: wire.Reason(p.ReasonCode), Detail: p.Properties.ReasonString})
}

// Negotiate is Connect in version 5, or in 3.1.1 if the server does not speak
// that. A bad link hangs up just as an old server does, and must not cost the
// messages their properties. So a server that only hangs up is believed once it
// has, three times running, hung up on version 5 and then taken 3.1.1.
func Negotiate(ctx context.Context, server transport.Endpoint, opts Options) (*Conn, error) {
	for round := 1; ; round++ {
		opts.Version = wire.V5
		c, err := Connect(ctx, server, opts)
		var refusal *wire.Error
		refused := errors.As(err, &refusal) && refusal.Reason == wire.UnsupportedVersion
		if !refused && !errors.Is(err, ErrNoAnswer) {
			return c, err
		}
		opts.Version = wire.V311
		if c, err = Connect(ctx, server, opts); err != nil || refused || round == 3 {
			return c, err
		}
		_ = c.Disconnect() // the next connection takes its place anyway
		c.Close()
	}
}
