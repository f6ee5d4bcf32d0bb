package datagram

import (
	"bytes"
	"crypto/subtle"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/netip"
	"time"
)

// Peer is the other end: an address, or with DTLS an association. It can be
// compared, and used from any goroutine.
type Peer struct {
	listener *Listener
	at       route
	secured  *association
}

// Credentials is what a peer proved in its handshake. It is zero for an anonymous one.
type Credentials struct {
	// Identity is that of its pre-shared key.
	Identity string
	// Chain is its verified certificate, and then the issuers.
	Chain []*x509.Certificate
	key   []byte
}

// Same reports whether two peers proved the same thing.
func (c Credentials) Same(other Credentials) bool {
	if len(c.Chain) > 0 && len(other.Chain) > 0 {
		return c.Chain[0].Equal(other.Chain[0])
	}
	return c.Identity == other.Identity && bytes.Equal(c.key, other.key) && len(c.Chain) == len(other.Chain)
}

// trusts reports whether a handshake would still accept the credentials. A
// certificate is judged as of when it was, as TLS does not end a connection at its expiry.
func (o *Options) trusts(c credentials) bool {
	switch {
	case c.key != nil:
		return subtle.ConstantTimeCompare(o.Keys[c.Identity], c.key) == 1
	case o.TLS == nil:
		return false
	case len(c.Chain) == 0:
		return o.TLS.ClientAuth != tls.RequireAndVerifyClientCert
	}
	_, err := o.verify(c.Chain, c.proved)
	return err == nil
}

// now returns the time at which to judge a certificate.
func (o *Options) now() time.Time {
	if o.TLS != nil && o.TLS.Time != nil {
		return o.TLS.Time()
	}
	return time.Now()
}

// verify checks a peer's certificates as crypto/tls would, and returns its chain.
// pion's own check goes by the wall clock, which may be wrong.
func (o *Options) verify(given []*x509.Certificate, at time.Time) ([]*x509.Certificate, error) {
	if o.TLS.ClientCAs == nil {
		return nil, errors.New("the listener takes no client certificates")
	}
	issuers := x509.NewCertPool()
	for _, issuer := range given[1:] {
		issuers.AddCert(issuer)
	}
	chains, err := given[0].Verify(x509.VerifyOptions{
		Roots: o.TLS.ClientCAs, Intermediates: issuers, CurrentTime: at, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
	if err == nil && o.TLS.VerifyConnection != nil {
		err = o.TLS.VerifyConnection(tls.ConnectionState{PeerCertificates: given, VerifiedChains: chains})
	}
	if err != nil {
		return nil, err
	}
	return chains[0], nil
}

// Credentials returns what the peer proved.
func (p Peer) Credentials() Credentials {
	if p.secured == nil {
		return Credentials{}
	}
	return p.secured.Credentials
}

// Trusted reports whether the listener's options still accept the peer's
// credentials, even if its association has ended.
func (p Peer) Trusted() bool {
	return p.secured == nil || p.listener.opts.Load().trusts(p.secured.credentials)
}

// Remote returns the peer's address as of now.
func (p Peer) Remote() netip.AddrPort {
	if p.secured == nil {
		return p.at.remote
	}
	p.secured.mu.Lock()
	defer p.secured.mu.Unlock()
	return p.secured.at.remote
}

// ProvenHost returns the host at which the peer answered a cookie, if it has.
func (p Peer) ProvenHost() netip.Addr {
	if p.secured == nil {
		return netip.Addr{}
	}
	return p.secured.host
}

// Overhead returns how many bytes DTLS adds to what is sent.
func (p Peer) Overhead() int {
	if p.secured == nil {
		return 0
	}
	return p.secured.overhead()
}

// Send sends a datagram, which may be lost.
func (p Peer) Send(data []byte) {
	if p.secured == nil {
		p.listener.write(p.at, data)
	} else {
		p.secured.send(applicationData, data)
	}
}

// Hold keeps the peer's association from making way for another, until Release.
func (p Peer) Hold() {
	if a, l := p.secured, p.listener; a != nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		a.holds++
		l.unlistIdle(a)
	}
}

// Release ends a Hold. An association that nobody holds is kept for the peer's
// next use, unless it is known to have moved on to another.
func (p Peer) Release(movedOn bool) {
	a, l := p.secured, p.listener
	if a == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	a.holds--
	if _, open := l.all[a]; open && a.holds == 0 && movedOn {
		l.remove(a)
	} else if open && a.holds == 0 {
		a.idle = l.idle.PushBack(a)
	}
}

// Held reports whether there is a Hold on the peer's association.
func (p Peer) Held() bool {
	p.listener.mu.Lock()
	defer p.listener.mu.Unlock()
	return p.secured != nil && p.secured.holds > 0
}
