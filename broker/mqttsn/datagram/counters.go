package datagram

import "sync/atomic"

// Cause is why a datagram was dropped.
type Cause uint8

// The causes.
const (
	Malformed     Cause = iota // it is not DTLS, or not the protocol within
	Unexpected                 // it is not for a gateway, or not at this moment
	Stranger                   // its sender has no connection
	Undecryptable              // no association has its key
	Repeated                   // it has been seen before
	BadCookie                  // its cookie is not ours, or is too old
	Busy                       // a limit on handshakes, peers or waiting input was reached
	Forbidden                  // its sender may not do that
	Unproven                   // it was for an address that has not shown that it listens
	Unsent                     // the system would not send it
	causes
)

// Counters counts what listeners do. It is safe for concurrent use.
type Counters struct {
	// Handshakes includes those that are Resumed, and not those that Failed.
	Handshakes, Resumed, Failed atomic.Uint64
	dropped                     [causes]atomic.Uint64
}

// Drop counts a datagram.
func (c *Counters) Drop(cause Cause) { c.dropped[cause].Add(1) }

// Dropped returns the counts that are not zero, by the name of their cause.
func (c *Counters) Dropped() map[string]uint64 {
	counts := map[string]uint64{}
	for cause, name := range [causes]string{
		"malformed", "unexpected", "not_connected", "undecryptable", "repeated", "bad_cookie", "busy", "forbidden", "unproven_address", "unsent",
	} {
		if n := c.dropped[cause].Load(); n > 0 {
			counts[name] = n
		}
	}
	return counts
}
