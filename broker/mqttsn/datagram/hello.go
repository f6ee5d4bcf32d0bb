package datagram

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"net/netip"
	"reflect"
	"time"

	"github.com/pion/dtls/v3"
	"github.com/pion/dtls/v3/pkg/protocol"
	"github.com/pion/dtls/v3/pkg/protocol/alert"
	message "github.com/pion/dtls/v3/pkg/protocol/handshake"
	"golang.org/x/crypto/cryptobyte"
)

const (
	// A cookie is good for the period in which it was made, and the next.
	cookiePeriod = time.Minute
	maxHello     = 4 << 10
	// maxPending limits the handshakes under way. One that has had slowHandshake
	// makes way for a newcomer.
	maxPending    = 128
	slowHandshake = 10 * time.Second
)

// cookie has the size of pion's own.
type cookie [20]byte

func (l *Listener) cookie(from netip.AddrPort, hello []byte, age time.Duration) cookie {
	mac := hmac.New(sha256.New, l.secret[:])
	address := from.Addr().As16()
	mac.Write(binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint64(address[:], uint64(time.Since(l.started)/cookiePeriod-age)), from.Port()))
	mac.Write(hello)
	return cookie(mac.Sum(nil))
}

// plantCookie makes a server that has just written a HelloVerifyRequest expect
// our cookie in place of its own. pion keeps a random one in each connection,
// so that every forged hello would cost a connection, and has no hook for another
// kind. Nor can the exchange be hidden from it: Finished covers the cookie.
func plantCookie(server *dtls.Conn, c cookie) {
	copy(reflect.ValueOf(server).Elem().FieldByName("state").FieldByName("cookie").Bytes(), c[:])
}

func isHello(r record) bool {
	return r.epoch() == 0 && r.kind() == handshakeRecord && len(r) > headerSize && r[headerSize] == byte(message.TypeClientHello)
}

// handshakeMessage returns a whole message, with its header.
func handshakeMessage(kind message.Type, sequence uint16, body []byte) []byte {
	header := message.Header{Type: kind, Length: uint32(len(body)), MessageSequence: sequence, FragmentLength: uint32(len(body))}
	encoded, _ := header.Marshal() // it never fails
	return append(encoded, body...)
}

// greet takes a fragment of a ClientHello. Until one comes with our cookie
// nothing is kept, and the answer is no longer than the question: RFC 6347 §4.2.1.
func (l *Listener) greet(from route, r record) {
	var header message.Header
	err := header.Unmarshal(r[headerSize:])
	if err != nil || header.Length > maxHello || header.FragmentOffset+header.FragmentLength > header.Length ||
		int(header.FragmentLength) > len(r)-headerSize-message.HeaderLength {
		l.counters.Drop(Malformed)
		return
	}
	fragment, h := r[headerSize+message.HeaderLength:][:header.FragmentLength], l.pending[from.remote]
	if header.FragmentOffset > 0 {
		if h != nil && header.MessageSequence == 1 {
			h.assemble(header, fragment)
		}
		return
	}
	const versionAndRandom = 2 + message.RandomLength
	var session, given cryptobyte.String
	rest := cryptobyte.String(fragment)
	if !rest.Skip(versionAndRandom) || !rest.ReadUint8LengthPrefixed(&session) || !rest.ReadUint8LengthPrefixed(&given) {
		l.counters.Drop(Malformed)
		return
	}
	covered := fragment[:versionAndRandom+1+len(session)]
	current := l.cookie(from.remote, covered, 0)
	if header.MessageSequence == 0 {
		body := append([]byte{protocol.Version1_2.Major, protocol.Version1_2.Minor, byte(len(current))}, current[:]...)
		l.write(from, plainRecord(handshakeRecord, r.sequence(), handshakeMessage(message.TypeHelloVerifyRequest, 0, body)))
		return
	}
	if previous := l.cookie(from.remote, covered, 1); header.MessageSequence > 1 || !hmac.Equal(given, current[:]) && !hmac.Equal(given, previous[:]) {
		l.counters.Drop(BadCookie)
		l.write(from, fatalAlert(r.sequence(), alert.HandshakeFailure)) // so that it starts again
		return
	}
	if h == nil || h.cookie != cookie(given) {
		h = l.begin(from, cookie(given), r.sequence())
	}
	if h != nil {
		h.assemble(header, fragment)
	}
}

// begin starts a handshake with an address that has answered a cookie, if there is room.
func (l *Listener) begin(from route, c cookie, sequence uint64) *handshake {
	l.mu.Lock()
	done := l.byAddress[from.remote]
	l.mu.Unlock()
	if done != nil && done.cookie == c {
		l.counters.Drop(Repeated)
		return nil
	}
	if old := l.pending[from.remote]; old != nil {
		l.abandon(old)
	}
	if len(l.pending) >= maxPending && !l.makeWay(from.remote.Addr()) {
		l.counters.Drop(Busy)
		return nil
	}
	h := newHandshake(l, from, c, sequence)
	l.pending[from.remote] = h
	l.pendingAt[from.remote.Addr()]++
	l.workers.Go(h.run)
	return h
}

// makeWay abandons the oldest handshake that is slow, or whose host has more
// than its share, so that no one host can keep the others out.
func (l *Listener) makeWay(newcomer netip.Addr) bool {
	var oldest *handshake
	share, slow := l.pendingAt[newcomer]+1, time.Now().Add(-slowHandshake)
	for at, h := range l.pending {
		if (h.began.Before(slow) || l.pendingAt[at.Addr()] > share) && (oldest == nil || h.began.Before(oldest.began)) {
			oldest = h
		}
	}
	if oldest != nil {
		l.counters.Failed.Add(1)
		l.abandon(oldest)
	}
	return oldest != nil
}

// abandon stops a handshake, and reports whether it was still listed. Call it with serial.
func (l *Listener) abandon(h *handshake) bool {
	if h.stop(nil); l.pending[h.at.remote] != h {
		return false
	}
	delete(l.pending, h.at.remote)
	host := h.at.remote.Addr()
	if l.pendingAt[host]--; l.pendingAt[host] == 0 {
		delete(l.pendingAt, host)
	}
	return true
}
