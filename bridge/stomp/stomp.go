// Package stomp is the bridge's driver for STOMP servers: Artemis, ActiveMQ
// Classic, RabbitMQ and Weir.
package stomp

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"

	"weir/bridge"
	"weir/broker"
	"weir/broker/front"
	"weir/broker/stomp/frame"
	"weir/broker/transport"
)

// Upstream implements bridge.Upstream.
type Upstream struct {
	bridge.Options
	mu       sync.Mutex
	refusals map[int]refusal // by in route
}

// link implements bridge.Link.
type link struct {
	*Upstream
	conn    *transport.Conn
	version frame.Version
	// product is the start of the server header.
	product string
	out     []byte
	// unsubscribed lists the in routes that it has yet to ask for.
	unsubscribed []int

	in    frame.Reader
	frame frame.Frame

	// These are guarded by Upstream.mu.
	acks    map[uint64][]byte // the frame that settles each incoming message
	lastIn  uint64
	problem error
}

// Connect implements bridge.Upstream.
func (u *Upstream) Connect(ctx context.Context, server transport.Endpoint, role bridge.Role) (bridge.Link, error) {
	conn, err := u.Dialer.Dial(ctx, server)
	if err != nil {
		return nil, err
	}
	l := &link{Upstream: u, conn: conn, in: frame.Reader{Limit: u.MaxMessage + frame.MaxHead}, acks: map[uint64][]byte{}}
	stop := context.AfterFunc(ctx, conn.Close)
	if err = l.handshake(server, role); !stop() {
		err = fmt.Errorf("waiting for CONNECTED: %w", context.Cause(ctx))
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return l, nil
}

func header(key, value string) frame.Header { return frame.Header{Key: key, Value: value} }

func (l *link) write(f frame.Frame) error {
	return l.conn.SendMoving(f.Append(nil, l.version), l.Timeout)
}

func (l *link) handshake(server transport.Endpoint, role bridge.Role) error {
	// RabbitMQ takes host for a virtual host, and the others ignore it.
	hello := frame.Frame{Command: "CONNECT", Headers: []frame.Header{
		header("accept-version", "1.1,1.2"), header("host", cmp.Or(strings.TrimPrefix(server.Path, "/"), "/")),
		header("client-id", l.ClientID+role.Suffix()), header("heart-beat", fmt.Sprint((l.KeepAlive+l.Timeout).Milliseconds(), ",0")),
	}}
	if username, password := l.Login(server); username != "" {
		hello.Headers = append(hello.Headers, header("login", username), header("passcode", password))
	}
	err := l.write(hello)
	for whole := false; err == nil && !whole; {
		if err = l.conn.Receive(l.in.Feed); err == nil {
			whole, err = l.in.Next(&l.frame)
		}
	}
	if err != nil {
		return err
	}
	if l.frame.Command != "CONNECTED" {
		return serverError(&l.frame)
	}
	if l.version = frame.V11; l.frame.Get("version") == "1.2" {
		l.version = frame.V12
	}
	l.in.Version = l.version
	l.product, _, _ = strings.Cut(strings.Clone(l.frame.Get("server")), "/")
	for i := 0; i < len(l.In) && role == (bridge.Role{}); i++ {
		l.unsubscribed = append(l.unsubscribed, i)
	}
	if len(l.unsubscribed) == 0 {
		return nil
	}
	return l.Ping() // whose answer brings any problem with them to light
}

func serverError(f *frame.Frame) error {
	detail, _, _ := strings.Cut(strings.TrimSpace(string(f.Body)), "\n")
	if message := f.Get("message"); !strings.Contains(detail, message) {
		detail = strings.TrimSuffix(message+": "+detail, ": ")
	}
	return fmt.Errorf("the server answered %s: %.300s", f.Command, detail)
}

func (l *link) isArtemis() bool { return strings.Contains(l.product, "Artemis") }

// destination returns the headers that name an address in the server's spelling.
func (l *link) destination(address string, anycast bool, typeHeader string) []frame.Header {
	prefix, routing := "/topic/", "MULTICAST"
	if anycast {
		prefix, routing = "/queue/", "ANYCAST"
	}
	switch {
	case strings.HasPrefix(address, "/"):
		return []frame.Header{header("destination", address)}
	case l.isArtemis(): // whose prefixes are unset by default
		return []frame.Header{header("destination", address), header(typeHeader, routing)}
	}
	return []frame.Header{header("destination", prefix+address)}
}

func (l *link) Terms() bridge.Terms {
	terms := bridge.Terms{Protocol: strings.TrimSpace("STOMP " + l.version.String() + " " + l.product), Window: l.Window, KeepAlive: l.KeepAlive, Overhead: 220}
	if l.isArtemis() {
		terms.Remembers = bridge.ArtemisIDs
	} else if l.product == "Weir" {
		terms.Remembers = broker.DefaultDuplicateIDs
	}
	return terms
}

func (l *link) Send(batch []bridge.Outgoing) ([]bridge.Outcome, error) {
	out, f := l.appendSubscriptions(l.out[:0]), frame.Frame{Command: "SEND"}
	for i := range batch {
		o := &batch[i]
		f.Headers = append(append(f.Headers[:0], l.destination(o.Address(l.product == "ActiveMQ"), o.Route.Anycast, "destination-type")...),
			header("receipt", strconv.FormatUint(o.ID, 10)), header("persistent", "true"), header(broker.DuplicateHeader, o.DuplicateID()),
			header(bridge.TopicHeader, o.Msg.Topic), header(bridge.GatewayHeader, l.Gateway), header(bridge.ReceivedHeader, strconv.FormatInt(o.Received, 10)))
		if o.Replay {
			f.Headers = append(f.Headers, header(bridge.ReplayHeader, "true"))
		}
		if o.Retain && l.product == "Weir" {
			f.Headers = append(f.Headers, header("retain", "true"))
		}
		if o.TTL > 0 && (l.product == "RabbitMQ" || l.product == "Weir") {
			f.Headers = append(f.Headers, header("expiration", strconv.FormatInt(o.TTL.Milliseconds(), 10)))
		} else if o.Expires > 0 {
			f.Headers = append(f.Headers, header("expires", strconv.FormatInt(o.Expires, 10)))
		}
		front.Headers(o.Msg, func(key, value string) {
			if key != "" && !frame.IsFraming(key) && f.Get(key) == "" && !isControl(key) {
				f.Headers = append(f.Headers, header(key, value))
			}
		})
		f.Body = o.Msg.Payload
		out = f.Append(out, l.version)
	}
	if l.out = out; cap(out) > 1<<20 {
		l.out = nil
	}
	return nil, l.conn.SendMoving(out, l.Timeout)
}

// isControl reports whether a message's own header would change how a server takes it.
func isControl(key string) bool {
	return key == "destination-type" || key == "expires" || key == "expiration" || key == "retain"
}

// ping begins and aborts a transaction: STOMP has no ping, but that gets a receipt.
const ping = "BEGIN\ntransaction:ping\n\n\x00ABORT\ntransaction:ping\nreceipt:ping\n\n\x00"

func (l *link) Ping() error {
	return l.conn.SendMoving(append(l.appendSubscriptions(nil), ping...), l.Timeout)
}

func (l *link) Confirm(ids []uint64) error {
	var out []byte
	l.mu.Lock()
	for _, id := range ids {
		out = append(out, l.acks[id]...)
		delete(l.acks, id)
	}
	l.mu.Unlock()
	return l.conn.SendMoving(out, l.Timeout)
}

func (l *link) Goodbye() { _ = l.write(frame.Frame{Command: "DISCONNECT"}) } // it is closing either way
func (l *link) Close()   { l.conn.Close() }
