package main

import (
	"os"
	"runtime/debug"
)

// ballast counts towards the heap's size and is never touched, so it takes no memory.
var ballast []byte //nolint:unused // being there is its use

// tuneCollector has the collector run after a fixed 8 MiB of garbage and half
// the live heap. By default it would run hundreds of times a second on a small
// heap, and let a large one double.
func tuneCollector() {
	if os.Getenv("GOGC") == "" {
		ballast = make([]byte, 16<<20)
		debug.SetGCPercent(50)
	}
}
