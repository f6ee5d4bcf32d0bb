package transport

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// progress returns how many bytes a socket has carried, from 1, and whether any wait to be read.
func progress(raw syscall.RawConn) (moved uint64, unread bool) {
	_ = raw.Control(func(fd uintptr) { // one that is closed has moved nothing
		if info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
			waiting, _ := unix.IoctlGetInt(int(fd), unix.SIOCINQ)
			moved, unread = 1+info.Bytes_acked+info.Bytes_received, int32(waiting) > 0
		}
	})
	return moved, unread
}
