package transport

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// MaxUnsent is about how much a dialled connection queues in the kernel beyond
// what is on the wire. Kept small, a write that returns says that the link is
// moving, however slow it is.
const MaxUnsent = 128 << 10

func limitUnsent(raw syscall.RawConn) {
	_ = raw.Control(func(fd uintptr) {
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, MaxUnsent) // an old kernel queues more
	})
}
