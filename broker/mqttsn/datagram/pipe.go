package datagram

import (
	"bytes"
	"net"
	"time"

	message "github.com/pion/dtls/v3/pkg/protocol/handshake"
)

// pipe is the socket that pion sees during a handshake.
type pipe struct{ *handshake }

// ReadFrom is called when pion has done with the record before.
func (p pipe) ReadFrom(buf []byte) (int, net.Addr, error) {
	p.checkKey()
	select {
	case r := <-p.input:
		p.mu.Lock()
		defer p.mu.Unlock()
		if a := p.result; r.epoch() == 1 && (r.kind() == handshakeRecord && !a.hasID || r.kind() == withConnectionID && r.id() == a.id) {
			p.finished = r
		}
		return copy(buf, r), net.UDPAddrFromAddrPort(p.at.remote), nil
	case <-p.ctx.Done():
		return 0, nil, net.ErrClosed
	}
}

// WriteTo sends pion's records, and notes how far it has numbered them.
func (p pipe) WriteTo(datagram []byte, _ net.Addr) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ctx.Err() != nil {
		return 0, net.ErrClosed
	}
	a, out := p.result, bytes.Clone(datagram)
	for r, rest := nextRecord(out, len(a.peerID)); r != nil; r, rest = nextRecord(rest, len(a.peerID)) {
		switch {
		case r.epoch() == 1:
			if a.sequence = max(a.sequence, r.sequence()+1); a.lastFlight != nil {
				a.lastFlight = append(a.lastFlight, r...)
			}
		case r.kind() == handshakeRecord && r[headerSize] == byte(message.TypeHelloVerifyRequest):
			plantCookie(p.server, p.cookie) // the peer has had ours
			return len(datagram), nil
		default:
			r.renumber(p.plainSequence)
			if p.plainSequence++; r.kind() == changeCipherSpec {
				a.lastFlight = bytes.Clone(r)
			}
		}
	}
	p.listener.write(p.at, out)
	return len(datagram), nil
}

// SetReadDeadline is how pion interrupts a read, which it does only to end the handshake.
func (p pipe) SetReadDeadline(t time.Time) error {
	if !t.IsZero() {
		p.stop(nil)
	}
	return nil
}

func (p pipe) SetDeadline(t time.Time) error    { return p.SetReadDeadline(t) }
func (p pipe) SetWriteDeadline(time.Time) error { return nil }
func (p pipe) LocalAddr() net.Addr              { return p.listener.socket.LocalAddr() }
func (p pipe) Close() error                     { return nil }
