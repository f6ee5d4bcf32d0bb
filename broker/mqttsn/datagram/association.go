package datagram

import (
	"container/list"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/pion/dtls/v3/pkg/protocol"
	"github.com/pion/dtls/v3/pkg/protocol/alert"
	"github.com/pion/dtls/v3/pkg/protocol/recordlayer"
)

// credentials is Credentials, and when they were proved.
type credentials struct {
	Credentials
	proved time.Time
}

// association is what a handshake leaves.
type association struct {
	listener *Listener
	credentials
	protection
	cookie cookie     // of its handshake
	host   netip.Addr // that answered it
	hasID  bool
	id     connectionID
	peerID []byte

	// Guarded by Listener.serial.
	window window
	// lastFlight ended the handshake. It is kept until the peer shows that it came.
	lastFlight []byte

	// Guarded by Listener.mu.
	holds int
	idle  *list.Element

	mu       sync.Mutex
	at       route // changing it takes Listener.mu as well
	sequence uint64
	ended    bool
}

func (a *association) peer() Peer { return Peer{listener: a.listener, secured: a} }

func (a *association) overhead() int {
	return headerSize + len(a.peerID) + min(len(a.peerID), 1) + nonceSize + a.tagSize
}

func (a *association) send(kind protocol.ContentType, content []byte) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.ended && a.sequence <= recordlayer.MaxSequenceNumber {
		a.listener.write(a.at, a.seal(kind, a.sequence, a.peerID, content))
		a.sequence++
	}
}

func (a *association) notify() {
	a.send(alertRecord, []byte{byte(alert.Warning), byte(alert.CloseNotify)})
}

// close ends the association, and tells its peer.
func (a *association) close() {
	a.notify()
	a.listener.mu.Lock()
	defer a.listener.mu.Unlock()
	a.listener.remove(a)
}

// remove ends an association. Call it with mu.
func (l *Listener) remove(a *association) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.ended = true
	delete(l.all, a)
	if l.byAddress[a.at.remote] == a {
		delete(l.byAddress, a.at.remote)
	}
	if l.byID[a.id] == a {
		delete(l.byID, a.id)
	}
	l.unlistIdle(a)
}

func (l *Listener) unlistIdle(a *association) {
	if a.idle != nil {
		l.idle.Remove(a.idle)
		a.idle = nil
	}
}

// establish adds an association whose peer has been verified, and only then
// ends the one that had its address: RFC 6347 §4.2.8. One with a connection ID
// stays, as its peer may only have lost the port. Call it with serial.
func (l *Listener) establish(a *association) bool {
	l.mu.Lock()
	old := l.byAddress[a.at.remote]
	replaced := old != nil && !old.hasID
	if replaced {
		l.remove(old)
	}
	// The slack lets a full house shake hands again.
	limit := l.opts.Load().MaxPeers + maxPending
	for len(l.all) >= limit && l.idle.Len() > 0 {
		stalest := l.idle.Front().Value.(*association)
		stalest.notify()
		l.remove(stalest)
	}
	room := len(l.all) < limit && (!a.hasID || l.byID[a.id] == nil)
	if room {
		l.all[a], l.byAddress[a.at.remote], a.idle = struct{}{}, a, l.idle.PushBack(a)
		if a.hasID {
			l.byID[a.id] = a
		}
	}
	l.mu.Unlock()
	if replaced {
		l.handler.Gone(old.peer(), false)
	}
	return room
}

// receive takes a datagram of DTLS records. Call it with serial.
func (l *Listener) receive(from route, datagram []byte) {
	for first := true; first || len(datagram) > 0; first = false {
		var r record
		switch r, datagram = nextRecord(datagram, idSize); {
		case r == nil:
			l.counters.Drop(Malformed)
		case isHello(r):
			l.greet(from, r)
		case r.epoch() == 1 && l.decrypt(from, r, true):
		case l.pending[from.remote] != nil:
			l.pending[from.remote].take(r)
		case r.epoch() == 1:
			l.counters.Drop(Undecryptable)
		default:
			l.counters.Drop(Unexpected)
		}
	}
}

// decrypt acts on a record, and reports whether it was an association's. One
// that is not live has been through the handshake already.
func (l *Listener) decrypt(from route, r record, live bool) bool {
	l.mu.Lock()
	a := l.byAddress[from.remote]
	if r.kind() == withConnectionID {
		a = l.byID[r.id()]
	}
	l.mu.Unlock()
	if a == nil || a.hasID != (r.kind() == withConnectionID) { // RFC 9146 §3
		return false
	}
	l.scratch = slices.Grow(l.scratch, len(r))
	kind, content, ok := a.open(l.scratch, r)
	if !ok {
		return false
	}
	if kind == handshakeRecord { // its Finished again; there is no renegotiation
		if live && a.lastFlight != nil && from.remote == a.peer().Remote() {
			l.write(from, a.lastFlight)
		}
		return true
	}
	fresh, newest := a.window.admit(r.sequence())
	if !fresh {
		l.counters.Drop(Repeated)
		return true
	}
	if a.lastFlight = nil; newest {
		l.heard(a, from)
	}
	switch {
	case kind == applicationData:
		l.handler.Receive(a.peer(), content)
	case kind == alertRecord && len(content) == 2 && (content[0] == byte(alert.Fatal) || content[1] == byte(alert.CloseNotify)):
		a.close()
		l.handler.Gone(a.peer(), true)
	default:
		l.counters.Drop(Unexpected)
	}
	return true
}

// heard follows a peer to where its newest record came from: RFC 9146 §6.
func (l *Listener) heard(a *association, from route) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if a.idle != nil {
		l.idle.MoveToBack(a.idle)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.at == from || a.ended {
		return
	}
	if l.byAddress[a.at.remote] == a {
		delete(l.byAddress, a.at.remote)
	}
	// Nothing vouches for the address, so it displaces nobody.
	if a.at = from; l.byAddress[from.remote] == nil {
		l.byAddress[from.remote] = a
	}
}
