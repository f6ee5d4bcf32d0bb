package weir

import "golang.org/x/sys/unix"

// clockIsSynced goes by the kernel's bound on its error, as timedatectl does. Any NTP client lowers that.
func clockIsSynced() (synced, known bool) {
	const unsynced = 16_000_000 // microseconds
	var state unix.Timex
	_, err := unix.Adjtimex(&state)
	return state.Maxerror < unsynced, err == nil
}

func isVolatile(disk *unix.Statfs_t) bool {
	kind := uint32(disk.Type)
	return kind == unix.TMPFS_MAGIC || kind == unix.RAMFS_MAGIC
}
