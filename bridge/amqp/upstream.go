// Package amqp is the bridge's driver for AMQP 1.0 servers: Artemis, ActiveMQ
// Classic and RabbitMQ.
//
// Each out route has its own sending links, and a goroutine of its own, so that an
// address with no credit holds up no other. A route whose address follows the
// topic uses the anonymous relay, however many topics there are.
package amqp

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/Azure/go-amqp"

	"weir/bridge"
	"weir/broker/transport"
)

// credit is how many messages an in route lets be on their way.
const credit = 200

// Upstream implements bridge.Upstream.
type Upstream struct{ bridge.Options }

// link implements bridge.Link.
type link struct {
	*Upstream
	socket  *transport.Conn
	conn    *amqp.Conn
	session *amqp.Session
	dialect dialect
	ctx     context.Context //nolint:containedctx // it ends with the link
	cancel  context.CancelFunc
	changed chan struct{} // there are arrivals

	mu       sync.Mutex
	arrivals bridge.Arrivals
	senders  map[int]*sender
	accepts  map[uint64]func() error
	lastIn   uint64
}

// Connect implements bridge.Upstream.
func (u *Upstream) Connect(ctx context.Context, server transport.Endpoint, role bridge.Role) (bridge.Link, error) {
	socket, err := u.Dialer.Dial(ctx, server)
	if err != nil {
		return nil, err
	}
	l := &link{Upstream: u, socket: socket, changed: make(chan struct{}, 1), senders: map[int]*sender{}, accepts: map[uint64]func() error{}}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	stop := context.AfterFunc(ctx, l.Close)
	if err = l.open(server, role); !stop() {
		err = fmt.Errorf("opening the connection: %w", context.Cause(ctx))
	}
	if err != nil {
		l.Close()
		return nil, err
	}
	for i := 0; i < len(u.In) && role == (bridge.Role{}); i++ {
		go l.consume(&u.In[i])
	}
	return l, nil
}

func (l *link) open(server transport.Endpoint, role bridge.Role) (err error) {
	opts := &amqp.ConnOptions{
		ContainerID: l.ClientID + role.Suffix(), HostName: server.Host, SASLType: amqp.SASLTypeAnonymous(),
		IdleTimeout: l.KeepAlive + l.Timeout, WriteTimeout: -1,
	}
	if host := strings.TrimPrefix(server.Path, "/"); host != "" {
		opts.HostName = "vhost:" + host
	}
	if username, password := l.Login(server); username != "" {
		opts.SASLType = amqp.SASLTypePlain(username, password)
	} else if server.TLS && l.Dialer.TLS != nil && len(l.Dialer.TLS.Certificates) > 0 {
		opts.SASLType = amqp.SASLTypeExternal("")
	}
	if l.conn, err = amqp.NewConn(l.ctx, newStream(l.ctx, l.socket, l.Timeout), opts); err != nil {
		return err
	}
	l.dialect = dialectOf(fmt.Sprint(l.conn.Properties()["product"]))
	l.session, err = l.conn.NewSession(l.ctx, nil)
	return err
}

func (l *link) Terms() bridge.Terms {
	terms := bridge.Terms{Protocol: strings.TrimSpace("AMQP 1.0 " + string(l.dialect)), Window: l.Window, Overhead: 250, Starved: l.starved}
	if l.dialect == artemis {
		terms.Remembers = bridge.ArtemisIDs
	}
	return terms
}

// report adds to the arrivals.
func (l *link) report(add func(*bridge.Arrivals)) {
	l.mu.Lock()
	add(&l.arrivals)
	l.mu.Unlock()
	select {
	case l.changed <- struct{}{}:
	default:
	}
}

func (l *link) Receive(into *bridge.Arrivals) (err error) {
	select {
	case <-l.changed:
	case <-l.conn.Done():
		if err = cmp.Or(l.conn.Err(), context.Canceled); isSilence(err) {
			err = fmt.Errorf("%w: nothing has come for %v", bridge.ErrStalled, l.KeepAlive+l.Timeout)
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	*into, l.arrivals = l.arrivals, *into
	return err
}

// Ping begins and ends a session, which the server must answer.
func (l *link) Ping() error {
	ctx, cancel := context.WithTimeout(l.ctx, l.Timeout)
	defer cancel()
	session, err := l.conn.NewSession(ctx, nil)
	if err == nil {
		l.report(func(*bridge.Arrivals) {})
		err = session.Close(ctx)
	}
	return err
}

func (l *link) Confirm(ids []uint64) error {
	for _, id := range ids {
		l.mu.Lock()
		accept := l.accepts[id]
		delete(l.accepts, id)
		l.mu.Unlock()
		_ = accept() // if its link has gone, the server sends it again
	}
	return nil
}

// Goodbye closes the connection, and not its links: closing one would end its
// durable subscription.
func (l *link) Goodbye() {
	defer time.AfterFunc(time.Second, l.Close).Stop()
	_ = l.conn.Close() // it is closing either way
}

func (l *link) Close() {
	l.cancel()
	l.socket.Close()
}

// consume brings an in route's messages, and attaches again if the server detaches it.
func (l *link) consume(route *bridge.Route) {
	if l.dialect == rabbitMQ && (route.Selector != nil || !route.Anycast && !strings.HasPrefix(route.Address, "/")) {
		l.report(func(a *bridge.Arrivals) {
			a.Problem = fmt.Errorf(`the in route %q gets nothing: RabbitMQ sends only whole queues, so it needs address, routing = "anycast" and no selector`, route.Label())
		})
		return
	}
	for pause := time.Second; ; pause = min(2*pause, time.Minute) {
		source, opts := l.dialect.source(route)
		receiver, err := l.session.NewReceiver(l.ctx, source, opts)
		for err == nil {
			var m *amqp.Message
			if m, err = receiver.Receive(l.ctx, nil); err == nil {
				err = l.deliver(route, receiver, m)
			}
		}
		if !l.lost(err) {
			l.report(func(a *bridge.Arrivals) { a.Problem = fmt.Errorf("receiving from %q: %w", source, explain(err)) })
		}
		select {
		case <-time.After(pause):
		case <-l.ctx.Done():
			return
		}
	}
}

func (l *link) deliver(route *bridge.Route, receiver *amqp.Receiver, m *amqp.Message) error {
	in := l.incoming(route, m)
	if len(in.Msg.Payload) > l.MaxMessage {
		l.report(func(a *bridge.Arrivals) { a.Problem = l.TooLarge() })
		return receiver.RejectMessage(l.ctx, m, &amqp.Error{Condition: amqp.ErrCondMessageSizeExceeded})
	}
	l.report(func(a *bridge.Arrivals) {
		l.lastIn++
		in.ID, l.accepts[l.lastIn] = l.lastIn, func() error { return receiver.AcceptMessage(l.ctx, m) }
		a.Messages, a.Pinned = append(a.Messages, in), a.Pinned+in.Msg.Size()
	})
	return nil
}
