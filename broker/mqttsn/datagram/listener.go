// Package datagram carries datagrams over UDP and DTLS 1.2.
//
// pion/dtls runs each handshake, but never sees an address that has not
// answered a cookie, and is dismissed when the handshake ends. What stays is an
// association: its keys and sequence numbers, with no goroutine or timer.
//
// Lock order: Listener.serial, the handler's, Listener.mu, association.mu.
package datagram

import (
	"container/list"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"weir/broker/mqttsn/psk"
)

const (
	// socketBuffer is room for a fleet that wakes at once. The kernel may give less.
	socketBuffer = 4 << 20
	readRetry    = 100 * time.Millisecond
	// complaintGap is the least time between two log lines that strangers cause.
	complaintGap = time.Second
)

// Options is what a Listener can be given anew while it runs.
type Options struct {
	// Keys, unless it is nil, admits peers by pre-shared key.
	Keys psk.Keys
	// TLS has the listener's certificates, and what it asks of its peers'. It may be nil.
	TLS *tls.Config
	// MaxPeers limits the associations, and the sessions that can be resumed.
	MaxPeers int
	// MTU is the largest datagram that a handshake sends.
	MTU int
}

// Handler takes what a listener receives. It must not wait.
type Handler interface {
	// Receive takes a datagram, which is valid only during the call.
	Receive(from Peer, data []byte)
	// Gone says that an association has ended: by the peer's word if closed, and
	// otherwise because a new handshake from its address has replaced it.
	Gone(p Peer, closed bool)
}

// Listener is a UDP socket, with or without DTLS.
type Listener struct {
	socket   *net.UDPConn
	secure   bool
	log      *slog.Logger
	counters *Counters
	opts     atomic.Pointer[Options]
	started  time.Time
	secret   [32]byte // of the cookies
	sessions sessions
	workers  sync.WaitGroup

	// serial is held while a datagram is handled, and guards what follows it.
	serial     sync.Mutex
	handler    Handler
	pending    map[netip.AddrPort]*handshake
	pendingAt  map[netip.Addr]int
	scratch    []byte
	complained time.Time
	closed     bool

	mu        sync.Mutex
	all       map[*association]struct{}
	byAddress map[netip.AddrPort]*association
	byID      map[connectionID]*association
	idle      list.List // the associations that nobody holds, the stalest first
}

// NewListener takes over a socket. Datagrams wait until Serve is called.
func NewListener(socket *net.UDPConn, secure bool, opts Options, counters *Counters, log *slog.Logger) *Listener {
	l := &Listener{
		socket: socket, secure: secure, log: log, counters: counters, started: time.Now(),
		pending: map[netip.AddrPort]*handshake{}, pendingAt: map[netip.Addr]int{},
		all: map[*association]struct{}{}, byAddress: map[netip.AddrPort]*association{}, byID: map[connectionID]*association{},
	}
	_, _ = rand.Read(l.secret[:]) // it never fails
	_ = socket.SetReadBuffer(socketBuffer)
	if l.Address().Addr().IsUnspecified() {
		askForDestinations(socket)
	}
	l.opts.Store(&opts)
	return l
}

// Address returns where the listener is.
func (l *Listener) Address() netip.AddrPort { return l.socket.LocalAddr().(*net.UDPAddr).AddrPort() }

// Secure reports whether the listener speaks DTLS.
func (l *Listener) Secure() bool { return l.secure }

// Serve passes datagrams to a handler until Close.
func (l *Listener) Serve(handler Handler) {
	l.serial.Lock()
	l.handler = handler
	l.serial.Unlock()
	buf, control := make([]byte, 1<<16), make([]byte, 128)
	for {
		n, controlSize, _, from, err := l.socket.ReadMsgUDPAddrPort(buf, control)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		at := route{netip.AddrPortFrom(from.Addr().Unmap(), from.Port()), destination(control[:max(controlSize, 0)])}
		l.serial.Lock()
		switch {
		case l.closed:
		case err != nil:
			l.complain("cannot read datagrams for now", "error", err)
			time.Sleep(readRetry)
		case l.secure:
			l.receive(at, buf[:n])
		default:
			handler.Receive(Peer{listener: l, at: at}, buf[:n])
		}
		l.serial.Unlock()
	}
}

// complain logs something that a stranger can cause, at a bounded rate. Call it with serial.
func (l *Listener) complain(message string, args ...any) {
	if time.Since(l.complained) >= complaintGap {
		l.complained = time.Now()
		l.log.Info(message, args...)
	}
}

// Update replaces the options, and closes the associations that they no longer trust.
func (l *Listener) Update(opts Options) {
	l.opts.Store(&opts)
	l.serial.Lock() // a handshake that ends after this sees the new options
	all := l.associations()
	l.serial.Unlock()
	for _, a := range all {
		if !opts.trusts(a.credentials) {
			a.close()
		}
	}
}

func (l *Listener) associations() []*association {
	l.mu.Lock()
	defer l.mu.Unlock()
	all := make([]*association, 0, len(l.all))
	for a := range l.all {
		all = append(all, a)
	}
	return all
}

// Close tells each peer that its association has ended, and gives the socket to release.
func (l *Listener) Close(release func(*net.UDPConn)) {
	l.serial.Lock()
	l.closed = true
	for _, h := range l.pending {
		l.abandon(h)
	}
	l.serial.Unlock()
	for _, a := range l.associations() {
		a.close()
	}
	release(l.socket)
	l.workers.Wait()
}

// Associations returns how many DTLS peers there are, and how many handshakes are under way.
func (l *Listener) Associations() (established, pending int) {
	l.serial.Lock()
	defer l.serial.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.all), len(l.pending)
}

// route is a peer's address, and the address of ours that it wrote to, which
// is known only if the listener has several.
type route struct {
	remote netip.AddrPort
	local  netip.Addr
}

func (l *Listener) write(to route, datagram []byte) {
	if _, _, err := l.socket.WriteMsgUDPAddrPort(datagram, source(to.local), to.remote); err != nil {
		l.counters.Drop(Unsent)
	}
}

// Announce sends a plain datagram to an address, which may be a broadcast or multicast one.
func (l *Listener) Announce(to netip.AddrPort, datagram []byte) { l.write(route{remote: to}, datagram) }
