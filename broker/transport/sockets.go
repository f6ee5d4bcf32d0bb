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

// ListenTCP implements Sockets.
func (OwnSockets) ListenTCP(address string) (*net.TCPListener, error) {
	l, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	return l.(*net.TCPListener), nil
}

// ListenUDP implements Sockets.
func (OwnSockets) ListenUDP(address string) (*net.UDPConn, error) {
	c, err := net.ListenPacket("udp", address)
	if err != nil {
		return nil, err
	}
	return c.(*net.UDPConn), nil
}

// Release implements Sockets.
func (OwnSockets) Release(socket io.Closer) { _ = socket.Close() } // nothing is buffered
