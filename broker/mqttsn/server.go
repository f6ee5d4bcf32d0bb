// Package mqttsn serves MQTT-SN 1.2, as an adapter onto the sessions of package
// mqtt. Section numbers are those of the MQTT-SN specification.
//
// Each sensor has an MQTT connection, which stays open while it sleeps. The
// session holds its subscriptions, its queue, its will and its QoS 2 state, and
// decides what it may do and when it is acknowledged. This package adds what TCP
// would have done, which is to send again and to know a copy, and what MQTT
// lacks: topic ids and sleep.
//
// Lock order: the datagram listener's serial, Server.mu, sensor.mu. None is held
// while a sensor calls its session.
package mqttsn

import (
	"crypto/tls"
	"hash/maphash"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"weir/broker/mqttsn/datagram"
	"weir/broker/mqttsn/packet"
	"weir/broker/mqttsn/psk"
)

const (
	// maxTopicName and maxClientID bound what a sensor can have kept, in bytes.
	maxTopicName, maxClientID = 1024, 256
	// maxDeparted is how many goodbyes are remembered, and farewells how often
	// one is answered again.
	maxDeparted, farewells = 1024, 8
)

// Options configures a Server. It has no defaults.
type Options struct {
	GatewayID byte
	// Predefined holds the topics whose ids sensors know beforehand.
	Predefined map[uint16]string
	// QoSMinusOne takes messages from sensors that have not connected.
	QoSMinusOne bool
	// MaxDatagramSize limits what is sent, with DTLS and any encapsulation.
	MaxDatagramSize int
	// RetryInterval and Retries are Tretry and Nretry of §6.13.
	RetryInterval time.Duration
	Retries       int
	// MaxSensors limits the connections, and MaxTopics the topic ids of each.
	MaxSensors, MaxTopics int
	// DeadLetterAddress, unless it is empty, takes what a sensor cannot.
	DeadLetterAddress string
	// ProveAddresses limits what is sent to a host until it shows that it listens.
	ProveAddresses bool
	Advertising    Advertising
	// Keys and TLS are for DTLS, and either may be nil.
	Keys psk.Keys
	TLS  *tls.Config

	predefinedIDs map[string]uint16
}

// Advertising says where ADVERTISE is sent, if To is valid, and how often.
type Advertising struct {
	To       netip.AddrPort
	Interval time.Duration
}

func (o Options) indexed() *Options {
	o.predefinedIDs = make(map[string]uint16, len(o.Predefined))
	for id, name := range o.Predefined {
		o.predefinedIDs[name] = id
	}
	return &o
}

func (o *Options) security() datagram.Options {
	return datagram.Options{Keys: o.Keys, TLS: o.TLS, MaxPeers: o.MaxSensors, MTU: o.MaxDatagramSize}
}

// patience returns how long a packet is tried for.
func (o *Options) patience() time.Duration { return o.RetryInterval * time.Duration(o.Retries+1) }

// lateness returns how long a datagram may wander, and still be known for a
// copy. It is below the time after which a sensor sends again, 10 s in §7.2.
func (o *Options) lateness() time.Duration { return max(o.RetryInterval/2, 5*time.Second) }

// route is the way to one sensor.
type route struct {
	peer datagram.Peer
	node packet.Node
}

// send sends a packet, and returns the size of its datagram.
func (r route) send(p *packet.Packet) int {
	data := p.Append(append(make([]byte, 0, len(r.node)+p.Size()), r.node...))
	r.peer.Send(data)
	return len(data) + r.peer.Overhead()
}

func (r route) overhead() int { return len(r.node) + r.peer.Overhead() }

// departure is a sensor that has gone, whose last packets may come again.
type departure struct {
	hello     hello
	farewells int
}

// Server is a listener, and its sensors.
type Server struct {
	site        Site
	datagrams   *datagram.Listener
	opts        atomic.Pointer[Options]
	started     time.Time
	seed        maphash.Seed
	counters    datagram.Counters
	queued      atomic.Int64   // bytes of input that wait
	nextWarning atomic.Int64   // when a message that is set aside may be logged
	workers     sync.WaitGroup // which counts the sensors too

	mu        sync.Mutex
	all       map[*sensor]struct{}
	byID      map[string]*sensor // those that have been accepted
	byRoute   map[route]*sensor
	departed  map[uint64]departure // by the hash of their route
	strangers strangers
	beacon    *beacon
	closed    bool
}

// now is monotonic, and never 0.
func (srv *Server) now() time.Duration { return time.Since(srv.started) + 1 }

// reserve makes room for input to wait, if there is any.
func (srv *Server) reserve(size int) bool {
	room := srv.queued.Add(int64(size)) <= maxInboxes
	if !room {
		srv.queued.Add(-int64(size))
	}
	return room
}

// add makes a sensor, or returns nil if there is no room. Call it with mu.
func (srv *Server) add(id string, from route) *sensor {
	if len(srv.all) >= srv.opts.Load().MaxSensors && !srv.makeWay() {
		return nil
	}
	s := &sensor{srv: srv, id: id, to: from, last: from, silent: true}
	key := maphash.Comparable(srv.seed, from)
	s.hello = srv.departed[key].hello
	delete(srv.departed, key)
	srv.all[s] = struct{}{}
	srv.workers.Add(1)
	return s
}

// makeWay dismisses a sensor that has only ever said CONNECT, if a few looks
// find one, so that forged CONNECTs cannot keep real sensors out.
func (srv *Server) makeWay() bool {
	looks := 32
	for s := range srv.all {
		if s.silent && !srv.datagrams.Secure() {
			delete(srv.all, s)
			s.post(mail{act: func(s *sensor) { s.dismiss(errCrowded) }})
			return true
		}
		if looks--; looks == 0 {
			break
		}
	}
	return false
}

// bind makes a route lead to a sensor, and to no other. Call it with mu.
func (srv *Server) bind(s *sensor, to route) {
	if s.isBound && s.bound == to {
		return
	}
	to.peer.Hold()
	if other := srv.byRoute[to]; other != nil {
		srv.unbind(other, false)
		other.post(mail{act: func(other *sensor) { other.unreachable(to, true) }})
	}
	srv.unbind(s, s.bound.node == "") // a forwarder stays when a node moves on
	s.bound, s.isBound, srv.byRoute[to] = to, true, s
}

func (srv *Server) unbind(s *sensor, movedOn bool) {
	if s.isBound {
		s.isBound = false
		delete(srv.byRoute, s.bound)
		s.bound.peer.Release(movedOn)
	}
}

// enrol notes that a sensor has been given its session, which may hold nothing.
func (srv *Server) enrol(s *sensor, empty bool) {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	srv.byID[s.id], s.silent = s, s.silent && empty
}

// retire forgets a sensor, and reports whether its session was never used.
func (srv *Server) retire(s *sensor) (unused bool) {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	if s.isBound {
		for key := range srv.departed {
			if len(srv.departed) < maxDeparted {
				break
			}
			delete(srv.departed, key)
		}
		srv.departed[maphash.Comparable(srv.seed, s.bound)] = departure{s.hello, farewells}
	}
	srv.unbind(s, false)
	if delete(srv.all, s); srv.byID[s.id] == s {
		delete(srv.byID, s.id)
	}
	return s.silent
}

// Status counts what listeners have done.
type Status struct {
	// Sensors is those that are connected, asleep or not.
	Sensors int `json:"sensors"`
	// Handshakes includes those that resumed a session.
	Handshakes        uint64 `json:"handshakes"`
	ResumedHandshakes uint64 `json:"resumed_handshakes"`
	FailedHandshakes  uint64 `json:"failed_handshakes"`
	// Dropped counts datagrams by cause.
	Dropped map[string]uint64 `json:"dropped_datagrams"`
}

// AddTo adds the server's counts to a total.
func (srv *Server) AddTo(total *Status) {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	c := &srv.counters
	total.Sensors += len(srv.byID)
	total.ResumedHandshakes += c.Resumed.Load() // first, so that it is never the greater
	total.Handshakes += c.Handshakes.Load()
	total.FailedHandshakes += c.Failed.Load()
	for cause, n := range c.Dropped() {
		total.Dropped[cause] += n
	}
}
