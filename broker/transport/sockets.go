package transport

import (
	"io"
	"net"
)

// Sockets is where listeners get their sockets, which a service manager may
// have opened before the process started, and may keep after it ends.
type Sockets interface {
	ListenTCP(address string) (*net.TCPListener, error)
	ListenUDP(address string) (*net.UDPConn, error)
	// Release closes a socket that one of the others returned.
	Release(socket io.Closer)
}

// OwnSockets is the Sockets of a process that binds its own.
type OwnSockets struct{}

// bindable has 0.0.0.0 mean IPv4 alone, which to Go it does not, and [::] every
// address, even on a kernel without IPv6.
func bindable(network, address string) (string, string) {
	switch host, port, _ := net.SplitHostPort(address); host { // Listen reports a bad one
	case "0.0.0.0":
		return network + "4", address
	case "::":
		return network, ":" + port
	}
	return network, address
}

// ListenTCP implements Sockets.
func (OwnSockets) ListenTCP(address string) (*net.TCPListener, error) {
	l, err := net.Listen(bindable("tcp", address))
	if err != nil {
		return nil, err
	}
	return l.(*net.TCPListener), nil
}

// ListenUDP implements Sockets.
func (OwnSockets) ListenUDP(address string) (*net.UDPConn, error) {
	c, err := net.ListenPacket(bindable("udp", address))
	if err != nil {
		return nil, err
	}
	return c.(*net.UDPConn), nil
}

// Release implements Sockets.
func (OwnSockets) Release(socket io.Closer) { _ = socket.Close() } // nothing is buffered
