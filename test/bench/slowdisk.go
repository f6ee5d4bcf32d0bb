package main

import (
	"runtime"
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The kernel's struct seccomp_notif and struct seccomp_notif_resp.
type (
	heldCall struct {
		id uint64
		_  [72]byte
	}
	release struct {
		id    uint64
		_     [12]byte
		flags uint32
	}
)

// slowDisk returns what runs work on a thread whose syncs each wait so long
// before they start, as do those of any process that it starts. The kernel hands
// us those calls alone, so nothing else is slowed: not even a write with O_SYNC.
func slowDisk(delay time.Duration) (func(work func() error) error, error) {
	jobs, results := make(chan func() error), make(chan error)
	go func() {
		runtime.LockOSThread() // for good, as a filter cannot be taken off
		for job := range jobs {
			results <- job()
		}
	}()
	do := func(work func() error) error {
		jobs <- work
		return <-results
	}
	return do, do(func() error {
		listener, err := holdSyncs()
		if err == nil {
			go releaseAfter(listener, delay)
		}
		return err
	})
}

// holdSyncs makes this thread's syncs wait for an answer on the descriptor that it returns.
func holdSyncs() (listener uintptr, err error) {
	const (
		load, equal, has, verdict = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_JEQ, unix.BPF_JMP | unix.BPF_JSET, unix.BPF_RET
		number, architecture      = 0, 4 // where they are in struct seccomp_data
		is64Bit                   = 1 << 31
		// 386 and ARM agree on these.
		fsync32, fdatasync32, msync32 = 118, 148, 144
	)
	oneOf := func(a, b, c uint32) []unix.SockFilter {
		return []unix.SockFilter{
			{Code: load, K: number}, {Code: equal, K: a, Jt: 3}, {Code: equal, K: b, Jt: 2}, {Code: equal, K: c, Jt: 1},
			{Code: verdict, K: unix.SECCOMP_RET_ALLOW}, {Code: verdict, K: unix.SECCOMP_RET_USER_NOTIF},
		}
	}
	narrow, wide := oneOf(fsync32, fdatasync32, msync32), oneOf(unix.SYS_FSYNC, unix.SYS_FDATASYNC, unix.SYS_MSYNC)
	filter := slices.Concat([]unix.SockFilter{{Code: load, K: architecture}, {Code: has, K: is64Bit, Jt: uint8(len(narrow))}}, narrow, wide)
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return 0, err
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	listener, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER,
		unix.SECCOMP_FILTER_FLAG_NEW_LISTENER|unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return 0, errno
	}
	return listener, nil
}

func releaseAfter(listener uintptr, delay time.Duration) {
	for {
		var call heldCall
		switch _, _, errno := unix.Syscall(unix.SYS_IOCTL, listener, unix.SECCOMP_IOCTL_NOTIF_RECV, uintptr(unsafe.Pointer(&call))); errno {
		case 0:
			time.AfterFunc(delay, func() {
				answer := release{id: call.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
				_, _, _ = unix.Syscall(unix.SYS_IOCTL, listener, unix.SECCOMP_IOCTL_NOTIF_SEND, uintptr(unsafe.Pointer(&answer))) // the caller may have been killed
			})
		case unix.EINTR, unix.ENOENT: // we were interrupted, or the caller was
		default:
			panic("waiting for a sync: " + errno.Error())
		}
	}
}
