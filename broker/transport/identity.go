package transport

import "crypto/x509"

// Identity is what a connection's handshake has proved of its peer.
type Identity struct {
	// Chain is its verified certificate, from the leaf to a trusted CA.
	Chain []*x509.Certificate
	// Key is the identity of its pre-shared key.
	Key string
}

// Peer is a client that is reached in some other way, such as by datagrams.
type Peer interface {
	Remote() string
	Identity() Identity
}

// Adapt returns a Conn that stands for a peer. It has only Remote and Identity.
func Adapt(peer Peer) *Conn { return &Conn{peer: peer} }

// Identity returns what the peer has proved.
func (c *Conn) Identity() Identity {
	if c.peer != nil {
		return c.peer.Identity()
	}
	if c.tls != nil {
		if chains := c.tls.ConnectionState().VerifiedChains; len(chains) > 0 {
			return Identity{Chain: chains[0]}
		}
	}
	return Identity{}
}
