package storage

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

// mapped returns the kernel's account of the mappings of files in dir.
func mapped(t *testing.T, dir string) (residentKiB int, flags []string) {
	text, err := os.ReadFile("/proc/self/smaps")
	check(t, err)
	var inside bool
	for line := range strings.Lines(string(text)) {
		var kib int
		if first := strings.Fields(line)[0]; !strings.HasSuffix(first, ":") {
			inside = strings.Contains(line, dir) && !strings.Contains(line, "DISCARD")
		} else if _, err := fmt.Sscanf(line, "Rss: %d", &kib); err == nil && inside {
			residentKiB += kib
		} else if first == "VmFlags:" && inside {
			flags = append(flags, line)
		}
	}
	return residentKiB, flags
}

func TestMappedFilesAreWrittenByPageAndDoNotStayResident(t *testing.T) {
	t.Parallel()
	r := open(t, t.TempDir(), 0)
	for range 24 {
		r.add(1, 100, 10000)
	}
	dir := r.active.dir
	kib, flags := mapped(t, dir)
	if kib > 8<<10 || len(flags) != 2 || !strings.Contains(flags[0], " rr") || !strings.Contains(flags[1], " rr") {
		t.Fatalf("after writing, %d KiB are resident, with %q", kib, flags)
	}
	r = r.reopen()
	r.holds(1, between(1, 2401))
	if kib, _ := mapped(t, dir); kib > 8<<10 {
		t.Fatalf("after reading, %d KiB are resident", kib)
	}
}

func TestSpaceIsAllocatedBeforeBadgerWritesToIt(t *testing.T) {
	t.Parallel()
	r := open(t, t.TempDir(), 0)
	r.add(1, 1, 10)
	before := diskUsage(r.active.vlog.Name())
	check(t, r.active.vlog.reserve(1<<20, 0, r.needSpace))
	if grown := diskUsage(r.active.vlog.Name()) - before; grown < 1<<20-8192 {
		t.Fatalf("reserving 1 MiB took %d bytes", grown)
	}
}
