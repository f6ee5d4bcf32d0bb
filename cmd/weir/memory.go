package main

import (
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"weir"
)

// ballast counts towards the heap's size and is never touched, so it takes no memory.
var ballast []byte

// tuneCollector has the collector run after 8 MiB of garbage, or up to 16 where
// memory is plentiful, and half the live heap. By default it would run hundreds
// of times a second on a small heap, and let a large one double. It also runs
// sooner near the process's limit.
func tuneCollector() {
	if os.Getenv("GOGC") == "" {
		ballast = make([]byte, min(max(weir.MemoryLimit()/32, 16<<20), 32<<20))
		debug.SetGCPercent(50)
	}
	// The limit leaves out the program itself and the store's mapped files.
	const mapped = 24 << 20
	debug.SetMemoryLimit(max(weir.MemoryLimit()-mapped, 16<<20) + int64(len(ballast)))
	time.AfterFunc(time.Second/2, unmapStartup)
	go tidyAfterBursts()
}

// tidyAfterBursts gives back what a burst has left behind, once it is over. The
// runtime would take minutes to, and the rest of a small box can use it.
func tidyAfterBursts() {
	const burst, quiet = 4 << 20, 256 << 10
	allocated := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	var before, tidied uint64
	for range time.Tick(4 * time.Second) {
		metrics.Read(allocated)
		now := allocated[0].Value.Uint64()
		if now-before < quiet && now-tidied > burst {
			runtime.GC() // the second one empties the pools
			debug.FreeOSMemory()
			tidied = now
		}
		before = now
	}
}

// unmapStartup lets go of the pages of the program that starting has touched.
// Most are never needed again, and the rest come back from the page cache.
func unmapStartup() {
	self, _ := os.Executable() // without these nothing matches
	maps, _ := os.ReadFile("/proc/self/smaps")
	var from, to uintptr
	for line := range strings.Lines(string(maps)) {
		fields := strings.Fields(line)
		switch {
		case !strings.HasSuffix(fields[0], ":"):
			if from, to = 0, 0; strings.HasSuffix(line, " "+self+"\n") && fields[1][1] != 'w' {
				_, _ = fmt.Sscanf(line, "%x-%x", &from, &to) // or it is passed over
			}
		case fields[0] == "Anonymous:" && fields[1] == "0" && from < to: // a page that has been relocated must stay
			_, _, _ = unix.Syscall(unix.SYS_MADVISE, from, to-from, unix.MADV_DONTNEED)
		}
	}
}
