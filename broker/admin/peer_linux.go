package admin

import (
	"fmt"
	"net"

	"golang.org/x/sys/unix"
)

// peerOf names whoever is at the other end of the socket.
func peerOf(conn net.Conn) (name string) {
	name = "the socket"
	if raw, err := conn.(*net.UnixConn).SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
				name = fmt.Sprintf("uid %d on the socket", peer.Uid)
			}
		})
	}
	return name
}
