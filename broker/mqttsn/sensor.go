package mqttsn

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"weir/broker"
	"weir/broker/mqtt"
	"weir/broker/mqttsn/datagram"
	"weir/broker/mqttsn/packet"
	"weir/broker/transport"
)

const (
	// So many bytes of input may wait for one sensor, and for all of them.
	maxInbox, maxInboxes = 256 << 10, 4 << 20
	// mailOverhead is about what a waiting packet costs beyond its bytes.
	mailOverhead = 160
	// maxDeferred is how many answers may wait for the disk.
	maxDeferred = 16
)

// state is where a connected sensor is in §6.14.
type state uint8

const (
	active state = iota
	asleep
	awake
)

// mail is a packet for a sensor, or if act is set, something else to do.
type mail struct {
	from route
	packet.Packet
	size int // of its datagram
	act  func(*sensor)
}

// sensor is one client. It has a goroutine only while it has something to do.
type sensor struct {
	srv *Server
	id  string

	// Guarded by Server.mu.
	bound   route
	isBound bool
	// silent is a sensor with a new session, which has sent nothing but CONNECT.
	silent bool

	mu             sync.Mutex
	last           route // of its latest packet; they all have the same credentials
	inbox          []mail
	waiting        int // bytes
	running, woken bool

	// The rest is its goroutine's.
	conn     *mqtt.Adapted
	to       route
	state    state
	greeted  bool // conn's CONNACK is due or has gone
	cutOff   bool // to leads to it no longer
	ended    bool
	deferred []deferred
	timer    *time.Timer
	alarm    time.Duration // when timer fires, or 0

	heard time.Duration
	// keepAlive and sleep are how long it may be silent, or 0.
	keepAlive, sleep time.Duration

	connecting
	history
	topics
	outbox
	allowance
}

// deferred is an answer that waits for the disk.
type deferred struct {
	receipt *broker.Receipt
	packet.Packet
}

func (s *sensor) options() *Options  { return s.srv.opts.Load() }
func (s *sensor) now() time.Duration { return s.srv.now() }

func (s *sensor) drop(cause datagram.Cause) { s.srv.counters.Drop(cause) }

func (s *sensor) lastRoute() route {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.last
}

// Remote implements transport.Peer.
func (s *sensor) Remote() string {
	last := s.lastRoute()
	if last.node == "" {
		return last.peer.Remote().String()
	}
	return fmt.Sprintf("%s/%x", last.peer.Remote(), last.node.ID())
}

// Identity implements transport.Peer.
func (s *sensor) Identity() transport.Identity {
	proved := s.lastRoute().peer.Credentials()
	return transport.Identity{Key: proved.Identity, Chain: proved.Chain}
}

// post gives the sensor mail. A packet is dropped if too many wait.
func (s *sensor) post(m mail) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if m.act == nil {
		cost := m.size + mailOverhead
		if s.waiting+cost > maxInbox || !s.srv.reserve(cost) {
			s.drop(datagram.Busy)
		} else {
			s.inbox, s.waiting, s.last = append(s.inbox, m), s.waiting+cost, m.from
		}
	} else {
		s.inbox = append(s.inbox, m)
	}
	s.start()
}

// Wake implements broker.Waker.
func (s *sensor) Wake() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.start()
}

// start has the goroutine take another turn. Call it with mu.
func (s *sensor) start() {
	if s.woken = true; !s.running {
		s.running = true
		go s.run()
	}
}

func (s *sensor) run() {
	for {
		s.mu.Lock()
		inbox, cost, woken := s.inbox, s.waiting, s.woken
		s.inbox, s.waiting, s.woken, s.running = nil, 0, false, woken
		s.mu.Unlock()
		if !woken {
			return
		}
		for i := range inbox {
			switch m := &inbox[i]; {
			case s.ended && m.act == nil: // it may be the start of another connection
				s.srv.dispatch(*m)
			case s.ended:
			case m.act != nil:
				m.act(s)
			default:
				s.receive(m)
			}
		}
		s.srv.queued.Add(-int64(cost))
		s.advance()
	}
}

// receive acts on a packet.
func (s *sensor) receive(m *mail) {
	s.to, s.cutOff, s.heard = m.from, false, s.now()
	s.earn(m.size)
	if s.tries > s.options().Retries { // it was given up for out of reach
		s.tries = 0
	}
	switch p := &m.Packet; {
	case p.Type == packet.Connect:
		s.connect(m)
		return
	case p.Type == packet.WillTopic, p.Type == packet.WillMsg:
		s.takeWill(p)
	case p.Type == packet.Pingreq:
		s.ping(p)
	case p.Type == packet.Disconnect:
		s.disconnect(p)
	case s.conn == nil:
		s.drop(datagram.Unexpected)
	default:
		s.request(p)
	}
	s.unsure = false
}

// advance does whatever is due, and sets the timer for what is due next.
func (s *sensor) advance() {
	if s.conn != nil {
		s.takeReplies()
	}
	if s.ended {
		return
	}
	if s.greeted {
		s.deferred = slices.DeleteFunc(s.deferred, func(d deferred) bool {
			done := d.receipt.Done()
			if done {
				s.send(&d.Packet)
			}
			return done
		})
		if len(s.deferred) == 0 {
			s.deferred = nil
		}
	}
	now := s.now()
	if s.greeting != nil && now >= s.greeting.expires {
		s.greeting = nil
	}
	switch lostAt := s.lostAt(); {
	case s.conn == nil && s.greeting == nil:
		s.end(errors.New("it did not finish connecting"))
	case s.conn != nil && lostAt != 0 && now >= lostAt:
		s.lose(errSilent)
	case s.conn != nil:
		s.deliver(now)
	}
	if !s.ended {
		s.setAlarm(now)
	}
}

// lostAt returns when a silent sensor counts as lost, or 0 for never.
func (s *sensor) lostAt() time.Duration {
	limit := s.keepAlive
	if s.state != active || s.dozing() {
		limit = s.sleep
	}
	if s.conn == nil || limit == 0 {
		return 0
	}
	return s.heard + limit
}

// tolerate returns how long to wait for a sensor that promised a time. §7.2 adds
// half to a short time and a tenth to a long one; a minute between them allows
// for a few retransmissions.
func tolerate(seconds uint16) time.Duration {
	promised := time.Duration(seconds) * time.Second
	return promised + min(promised/2, max(promised/10, time.Minute))
}

func (s *sensor) setAlarm(now time.Duration) {
	next := earlier(s.lostAt(), s.due)
	if s.greeting != nil {
		next = earlier(next, s.greeting.expires)
	}
	// An alarm that comes early costs less than moving it for every packet.
	if next == 0 || s.alarm > now && s.alarm <= next {
		return
	}
	if s.alarm = next; s.timer == nil {
		s.timer = time.AfterFunc(next-now, s.Wake)
	} else {
		s.timer.Reset(next - now)
	}
}

// earlier returns the earlier of two times, where 0 is never.
func earlier(a, b time.Duration) time.Duration {
	if a == 0 || b != 0 && b < a {
		return b
	}
	return a
}

func (s *sensor) send(p *packet.Packet) {
	if !s.cutOff {
		s.credit -= s.to.send(p) + headers
	}
}

// answer sends a packet once the connection is accepted, and a receipt is done.
func (s *sensor) answer(receipt *broker.Receipt, p packet.Packet) {
	s.deferred = slices.DeleteFunc(s.deferred, func(d deferred) bool {
		if d.Type == p.Type && d.MsgID == p.MsgID && receipt.Done() { // it was asked again
			receipt = d.receipt
		}
		return d.Type == p.Type && d.MsgID == p.MsgID
	})
	switch {
	case s.greeted && receipt.Done() && len(s.deferred) == 0:
		s.send(&p)
	case len(s.deferred) < maxDeferred:
		s.deferred = append(s.deferred, deferred{receipt, p})
	default:
		s.drop(datagram.Busy)
	}
}

func (s *sensor) setState(to state) {
	if m := s.out; s.state == asleep && m != nil && m.QoS > 0 { // it may have expired, or been forbidden
		s.conn.Return(m)
		s.out = nil
	}
	s.state, s.tries, s.due = to, 0, 0
	s.conn.SetAsleep(to == asleep)
}

// unreachable takes the news that a route leads to the sensor no longer. One
// that sleeps may come back by another, and so may one that has time left.
func (s *sensor) unreachable(by route, closed bool) {
	if s.to != by {
		return
	}
	switch s.cutOff = true; {
	case s.conn != nil && s.state != active:
		s.setState(asleep)
	case s.conn == nil || closed || s.keepAlive == 0:
		s.lose(errors.New("its address or DTLS association has gone"))
	}
}

// dismiss tells the sensor, if it listens, that its connection has ended.
func (s *sensor) dismiss(cause error) {
	if s.state != asleep {
		s.send(&packet.Packet{Type: packet.Disconnect})
	}
	s.end(cause)
}

// end closes the connection. Its will falls due, unless it has said goodbye.
func (s *sensor) end(cause error) {
	if s.timer != nil {
		s.timer.Stop()
	}
	// First, so that a packet that comes after the session is free finds no sensor.
	unused := s.srv.retire(s)
	if s.conn != nil {
		s.conn.Close(cause, unused)
	}
	s.ended, s.conn = true, nil
	s.srv.workers.Done()
}
