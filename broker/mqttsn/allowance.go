package mqttsn

import "net/netip"

const (
	// An address that has not shown that it listens is sent at most amplification
	// times what it has sent, counting the headers of IP and UDP.
	amplification, headers = 3, 28
	maxCredit              = 1 << 20
)

// allowance limits what a forged source address can have sent to its victim.
type allowance struct {
	host   netip.Addr // that the sensor was last heard from
	proven bool
	credit int
}

// earn notes a datagram from the sensor. Proof holds for a host, at any port.
func (s *sensor) earn(size int) {
	if host := s.to.peer.Remote().Addr(); host != s.host {
		s.allowance, s.nonce = allowance{host: host}, 0
	}
	s.proven = s.proven || s.host == s.to.peer.ProvenHost() || !s.options().ProveAddresses
	s.credit = min(s.credit+amplification*(size+headers), maxCredit)
}

// affords reports whether so many bytes may be sent unasked.
func (s *sensor) affords(size int) bool { return s.proven || size <= s.credit }
