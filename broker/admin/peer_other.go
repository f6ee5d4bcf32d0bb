//go:build !linux

package admin

import "net"

func peerOf(net.Conn) string { return "the socket" }
