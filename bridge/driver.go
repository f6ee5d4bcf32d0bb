package bridge

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
	"strings"
	"time"

	"weir/broker"
	"weir/broker/transport"
	"weir/internal/binread"
)

// Upstream is a protocol's driver. Connect may be called for several servers at once.
type Upstream interface {
	// Connect returns a link that has completed its handshake.
	Connect(ctx context.Context, server transport.Endpoint, role Role) (Link, error)
}

// Role says what a link is for. Only the zero Role asks for the in routes' messages.
type Role struct {
	// Index tells parallel links apart.
	Index int
	// Probe means that the link only tests the server. It must not take over the
	// session of any other.
	Probe bool
}

// Suffix returns what tells the link's client identifier from the first one's.
func (r Role) Suffix() string {
	switch {
	case r.Probe:
		return "-probe"
	case r.Index > 0:
		return "-" + strconv.Itoa(r.Index)
	}
	return ""
}

// Link is a connection to a server. Receive has one caller, Close any, and the
// other methods share one. A write that stops moving fails by itself.
type Link interface {
	Terms() Terms
	// Send writes messages of one route, in order. It returns the outcomes that
	// it knows already; the others come through Receive.
	Send(batch []Outgoing) ([]Outcome, error)
	// Confirm tells the server that incoming messages are safe.
	Confirm(ids []uint64) error
	// Ping asks the server for a sign of life.
	Ping() error
	// Receive waits for anything from the server, and appends what it brings.
	Receive(into *Arrivals) error
	// Goodbye tells the server that the link is closing.
	Goodbye()
	Close()
}

// Terms is what a server has agreed to.
type Terms struct {
	Protocol string
	// Window bounds the distance from a channel's oldest unsettled ID to its newest.
	Window int
	// Announced means that the window is the server's choice.
	Announced bool
	// KeepAlive is the longest that the link may be silent. With 0 the driver
	// notices a dead link by itself.
	KeepAlive time.Duration
	// Overhead is about what the protocol adds to a message, in bytes.
	Overhead int64
	// Remembers is how many duplicate identifiers the server keeps, if it does.
	Remembers int
	Limits    Limits
	// Starved, unless it is nil, means that each route has a channel of its own,
	// and reports whether the server is giving one no credit.
	Starved func(channel int) bool
}

// Limits is what a server does not take, by its own word or its profile.
type Limits struct {
	// MaxPacket is in bytes.
	MaxPacket int  `json:"max_packet_bytes,omitempty"`
	NoRetain  bool `json:"no_retain,omitempty"`
	NoQoS1    bool `json:"no_qos1,omitempty"`
	NoQoS2    bool `json:"no_qos2,omitempty"`
}

// ArtemisIDs is how many duplicate identifiers Artemis keeps for an address, by default.
const ArtemisIDs = 20_000

// Outgoing is a message on its way up.
type Outgoing struct {
	// ID numbers a channel's messages from 0, without gaps.
	Channel int
	ID      uint64
	Route   *Route
	Msg     *broker.Message
	// Topic is the message's, without the route's StripPrefix.
	Topic string
	// TTL is the time until it expires, or 0, and Received a Unix time in milliseconds.
	TTL      time.Duration
	Received int64
	// Expires is TTL as a Unix time in milliseconds, or 0 while the clock is in doubt.
	Expires int64
	Retain  bool
	// Replay marks history that newer messages have overtaken.
	Replay bool
	// Downgraded is for Send to set, if it lowers the QoS or leaves out the retain flag.
	Downgraded bool

	gateway    string
	queue, seq uint64
}

// The headers that say where a message came from, where a protocol has room for them.
const (
	TopicHeader    = "weir_topic"
	GatewayHeader  = "weir_gateway"
	ReceivedHeader = "weir_received"
	ReplayHeader   = "weir_replay"
)

// IsSpent reports whether an incoming header is one that the upstream has acted
// on, or keeps for itself, and so is left out here.
func IsSpent(key string) bool {
	return slices.ContainsFunc([]string{"AMQ_SCHEDULED", "_AMQ_SCHED", "x-delay", "_AMQ_ROUTING", "__AMQ", "JMS_AMQP", "mqtt.", "destination-type"},
		func(prefix string) bool { return strings.HasPrefix(key, prefix) })
}

// DuplicateID returns what is the same each time that this message is sent, and
// differs for any other, of any gateway. A crash can give a sequence number out
// twice, so the message's time and content count too.
func (o *Outgoing) DuplicateID() string {
	content := crc32.ChecksumIEEE(o.Msg.Payload)
	sum := sha256.Sum256(binread.AppendUints(append(make([]byte, 0, 64), o.gateway...), o.queue, o.seq, uint64(o.Msg.Time), uint64(content)))
	return base64.RawURLEncoding.EncodeToString(sum[:15])
}

// Verdict is what became of an Outgoing.
type Verdict uint8

// The verdicts.
const (
	// Accepted means that the server has taken responsibility for it.
	Accepted Verdict = iota
	// Deferred means that the server cannot take it now.
	Deferred
	// Doubted means that the server refused it, and did not say for how long.
	Doubted
	// Rejected means that the server will never take it.
	Rejected
	// Looped means that it came from that server.
	Looped
)

// Outcome settles an Outgoing.
type Outcome struct {
	Channel int
	ID      uint64
	Verdict Verdict
	Reason  error
}

// Incoming is a message on its way down.
type Incoming struct {
	// Msg has its upstream topic. Without one, the message is only to be confirmed.
	Msg broker.Message
	// Route is the in route that brought it, or nil if its topic must say.
	Route *Route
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

// Options is what every driver is told.
type Options struct {
	Broker *broker.Broker
	Dialer transport.Dialer
	// Gateway is the gateway's name, and GatewayID what tells it from all others.
	Gateway, GatewayID string
	ClientID           string
	Username, Password string
	KeepAlive, Timeout time.Duration
	// Window caps the unsettled messages; the server may cap them further.
	Window     int
	MaxMessage int
	In         []Route
}

// TooLarge returns the problem of an incoming message over MaxMessage.
func (o *Options) TooLarge() error {
	return fmt.Errorf("an incoming message was refused, as it is over mqtt.max_packet_size, %d bytes", o.MaxMessage)
}

// Login returns the login for a server. One in its URL comes first.
func (o *Options) Login(server transport.Endpoint) (username, password string) {
	if server.User == nil {
		return o.Username, o.Password
	}
	if password, given := server.User.Password(); given {
		return server.User.Username(), password
	}
	return server.User.Username(), o.Password
}
