package transport

import "crypto/x509"

// Identity is what a connection's handshake has proved of its peer.
type Identity struct {
	// Chain is its verified certificate, from the leaf to a trusted CA.
	Chain []*x509.Certificate
	// Key is the identity of its pre-shared key.
	Key string
}

// Identity returns what the peer has proved.
func (c *Conn) Identity() Identity {
	if c.tls != nil {
		if chains := c.tls.ConnectionState().VerifiedChains; len(chains) > 0 {
			return Identity{Chain: chains[0]}
		}
	}
	return Identity{}
}
