//go:build !linux

package weir

import "golang.org/x/sys/unix"

func clockIsSynced() (synced, known bool) { return false, false }

func isVolatile(*unix.Statfs_t) bool { return false }
