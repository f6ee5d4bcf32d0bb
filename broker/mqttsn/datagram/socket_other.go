//go:build !linux

package datagram

import (
	"errors"
	"net"
	"net/netip"
)

func askForDestinations(*net.UDPConn) {}
func destination([]byte) netip.Addr   { return netip.Addr{} }
func source(netip.Addr) []byte        { return nil }

// SetMember joins or leaves a multicast group, on Linux.
func (l *Listener) SetMember(netip.Addr, bool) error { return errors.ErrUnsupported }
