package storage

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// preallocate gives a file its blocks, so that a write through mmap cannot run
// out of space. Where the file system cannot, needSpace is the only guard.
func preallocate(f *os.File, offset, length int64) error {
	for {
		err := unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_KEEP_SIZE, offset, length)
		if errors.Is(err, unix.EOPNOTSUPP) {
			return nil
		}
		if !errors.Is(err, unix.EINTR) {
			return os.NewSyscallError("fallocate", err)
		}
	}
}

func syncData(f *os.File) error {
	return os.NewSyscallError("fdatasync", unix.Fdatasync(int(f.Fd())))
}

// mappings are the places where Badger has mapped files. They are valid only
// while it keeps those files open and at their size.
type mappings [][2]uintptr

// findMappings returns the mappings of the files in dir with these extensions.
// Badger does not expose them, so they come from the kernel's list.
func findMappings(dir string, extensions ...string) mappings {
	dir, _ = filepath.EvalSymlinks(dir)
	dir, _ = filepath.Abs(dir)
	list, _ := os.ReadFile("/proc/self/maps") // without it, memory and wear are only higher
	var found mappings
	for line := range strings.Lines(string(list)) {
		_, name, inDir := strings.Cut(strings.TrimSpace(line), " "+dir+"/")
		for _, extension := range extensions {
			var m [2]uintptr
			if inDir && filepath.Ext(name) == extension {
				if _, err := fmt.Sscanf(line, "%x-%x", &m[0], &m[1]); err == nil {
					found = append(found, m)
				}
			}
		}
	}
	return found
}

func (ms mappings) advise(advice uintptr) {
	for _, m := range ms {
		_, _, _ = unix.Syscall(unix.SYS_MADVISE, m[0], m[1]-m[0], advice) // advice may be declined
	}
}

// release takes the files' pages out of the process. They stay in the page cache.
func (ms mappings) release() { ms.advise(unix.MADV_DONTNEED) }

// writeByPage stops read-ahead, which brings in large folios: a small commit
// would dirty one, and the sync would write all of it.
func (ms mappings) writeByPage() { ms.advise(unix.MADV_RANDOM) }
