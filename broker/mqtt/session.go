package mqtt

import (
	"math"
	"sync"
	"time"

	"weir/broker"
	"weir/internal/ring"
)

// neverExpires is the Session Expiry Interval of a session that is kept for ever.
const neverExpires = math.MaxUint32

// session is what the server keeps for a client identifier.
type session struct {
	srv   *Server
	id    string
	queue *broker.Queue
	// who is changed with every lock.
	who *broker.Principal

	// mu guards the rest, and the fields of conn that say so. Changing conn
	// takes Server.mu as well.
	mu   sync.Mutex
	conn *conn
	state
	saved   bool // the store has its state
	ended   bool
	charged int // to the broker, for its will
	timer   *time.Timer
	shares  []*share

	// incoming holds the QoS 2 messages that the client has not yet released.
	incoming map[uint16]struct{}
	// outgoing holds the QoS 2 deliveries that it has received, in order, and
	// releasing counts those that it has not yet completed.
	outgoing  ring.Ring[release]
	releasing int
	// topics holds the topic ids of MQTT-SN.
	topics []topicID
}

// state is the part of a session that is stored as one record.
type state struct {
	// Durable sessions outlast their connection and a restart. Others are
	// stored only for the sake of their will.
	Durable bool   `json:"durable,omitempty"`
	User    string `json:"user,omitempty"`
	Expiry  uint32 `json:"expiry,omitempty"` // seconds
	Will    *will  `json:"will,omitempty"`
	// Left is when the client disconnected, on the broker's clock, or 0.
	Left int64 `json:"left,omitempty"`
	// Sent is broker.Tx.Sent as of then.
	Sent uint64 `json:"sent,omitempty"`
	sensorState
}

type will struct {
	Topic   string `json:"topic"`
	Payload []byte `json:"payload,omitempty"`
	Props   []byte `json:"props,omitempty"`
	QoS     byte   `json:"qos,omitempty"`
	Retain  bool   `json:"retain,omitempty"`
	Expiry  uint32 `json:"expiry,omitempty"` // seconds
	Delay   uint32 `json:"delay,omitempty"`  // seconds
}

// newSession adds a session. Call it with Server.mu.
func (srv *Server) newSession(tx *broker.Tx, id string, kept state) *session {
	s := &session{srv: srv, id: id, state: kept}
	name := queueName(id)
	s.queue = tx.Declare(name, broker.QueueOptions{Durable: s.Durable, Owner: name})
	s.assign(tx, s.User)
	srv.sessions[id] = s
	return s
}

// assign makes the session a user's, whose rights then apply to it even while it is offline.
func (s *session) assign(tx *broker.Tx, user string) {
	s.User, s.who = user, &broker.Principal{User: user, Client: s.id}
	tx.Assign(s.queue, s.who)
	for _, sh := range s.shares {
		sh.terms.Who, sh.reader = s.who, s.srv.opts.Realm.Reader(s.who)
		s.srv.rebind(tx, sh.group)
	}
}

func queueName(clientID string) string { return "session/" + clientID }

// update runs change on the session, in a Tx of its own. Call it with Server.mu.
func (s *session) update(change func(*broker.Tx)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	tx := s.srv.broker.Begin(&broker.Publisher{Owner: s.queue.Name(), Who: s.who})
	change(tx)
	tx.End()
}

// attach makes c the session's connection.
func (s *session) attach(tx *broker.Tx, c *conn) {
	s.stopTimer()
	// Should the broker crash, anything in the queue may have been sent.
	s.conn, s.Left, s.Sent = c, 0, math.MaxUint64
	c.consumer = tx.Consume(s.queue, c, broker.Terms{})
	for _, sh := range s.shares {
		sh.consumer = tx.Consume(sh.group.queue, c, sh.terms)
	}
	if s.save(tx) {
		tx.TrySync()
	}
}

// detach parts the session from its connection. If the gateway is stopping,
// nothing falls due before its next start.
func (s *session) detach(tx *broker.Tx, stopping bool) {
	tx.Detach(s.conn.consumer)
	for _, sh := range s.shares {
		tx.Detach(sh.consumer)
		sh.consumer = nil
	}
	s.conn, s.Sent = nil, tx.Sent(s.queue)
	if stopping {
		s.save(tx)
		return
	}
	s.review(tx)
}

// review does what is due for a session with no connection, and sets the timer
// for what is due next.
func (s *session) review(tx *broker.Tx) {
	changed := s.Left == 0
	if changed {
		s.Left = tx.Now()
	}
	away := time.Duration(tx.Now()-s.Left) * time.Millisecond
	next := time.Duration(math.MaxInt64)
	if s.Expiry != neverExpires {
		next = seconds(s.Expiry)
	}
	if away >= next {
		s.end(tx)
		return
	}
	if s.Will != nil && away >= seconds(max(s.Will.Delay, s.Sleep)) { // [MQTT-3.1.2-8]
		s.publishWill(tx)
		changed = true
	} else if s.Will != nil {
		next = min(next, seconds(max(s.Will.Delay, s.Sleep)))
	}
	if changed {
		s.save(tx)
	}
	if s.stopTimer(); next != math.MaxInt64 {
		s.timer = time.AfterFunc(next-away, s.wake)
	}
}

func seconds(n uint32) time.Duration { return time.Duration(n) * time.Second }

func (s *session) wake() {
	s.srv.mu.Lock()
	defer s.srv.mu.Unlock()
	if !s.srv.conns.Closed() && !s.ended && s.conn == nil {
		s.update(s.review)
	}
}

func (s *session) stopTimer() {
	if s.timer != nil {
		s.timer.Stop()
		s.timer = nil
	}
}

// publishWill sends the will. The caller saves or ends the session in the same
// Tx, so that a crash neither loses the will nor repeats it.
func (s *session) publishWill(tx *broker.Tx) {
	w, who := s.takeWill(), s.who
	if realm := s.srv.opts.Realm; !realm.MayWrite(*who, w.Topic) {
		tx.Then(broker.WakeFunc(func() { realm.NoteDenied(who, w.Topic) }))
		return
	}
	m := &broker.Message{
		Topic: w.Topic, Payload: w.Payload, Props: w.Props, QoS: w.QoS, Retain: w.Retain,
		Expires: s.srv.broker.ExpiresIn(w.Expiry),
	}
	tx.Pin(m.Size(), 1)
	tx.PublishAlways(m)
	tx.TrySync()
}

// end discards a session that has no connection.
func (s *session) end(tx *broker.Tx) {
	s.ended = true
	s.stopTimer()
	delete(s.srv.sessions, s.id)
	s.forget(tx)
	for len(s.shares) > 0 {
		s.leave(tx, s.shares[len(s.shares)-1])
	}
	tx.DeleteQueue(s.queue)
	if s.Will != nil {
		s.publishWill(tx)
	}
}
