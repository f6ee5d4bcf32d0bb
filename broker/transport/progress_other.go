//go:build !linux

package transport

import "syscall"

// progress cannot tell here, so no connection counts as stuck.
func progress(syscall.RawConn) (moved uint64, unread bool) { return 0, true }
