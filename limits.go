package weir

import (
	"math"
	"os"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// LimitsConfig is the [limits] table.
type LimitsConfig struct {
	MaxConnections int  `toml:"max_connections"`
	StateMemory    Size `toml:"state_memory"`
}

const (
	// ownMemory is about what the gateway needs with no clients, and connectionMemory what it allows for each.
	ownMemory        = 48 << 20
	connectionMemory = 16 << 10
	// ownFiles is the descriptors that are kept from clients, for the store and the bridges.
	ownFiles = 128
)

// MemoryLimit returns how much memory the process may use: the least of the
// machine's, its control groups' and GOMEMLIMIT, as they were when it was first called.
var MemoryLimit = sync.OnceValue(func() int64 {
	limit := min(debug.SetMemoryLimit(-1), math.MaxInt, 1<<50)
	lower := func(text []byte, unit int64) {
		if n, err := strconv.ParseInt(string(regexp.MustCompile(`\d+`).Find(text)), 10, 64); err == nil {
			limit = min(limit, n*unit)
		}
	}
	machine, _ := os.ReadFile("/proc/meminfo") // a file that is not there sets no limit
	lower(machine, 1<<10)
	groups, _ := os.ReadFile("/proc/self/cgroup")
	for line := range strings.Lines(string(groups)) {
		parts := append(strings.SplitN(strings.TrimSpace(line), ":", 3), "", "")
		name, known := map[string]string{"": "memory.max", "memory": "memory.limit_in_bytes"}[parts[1]]
		for group, more := parts[2], known; more; group, more = filepath.Dir(group), len(group) > 1 {
			text, _ := os.ReadFile(filepath.Join("/sys/fs/cgroup", parts[1], group, name))
			lower(text, 1)
		}
	}
	return limit
})

func (p *plan) addLimits(c LimitsConfig) {
	files := unix.Rlimit{Cur: 1024}
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &files) // or the usual one will do
	// A quarter more may be connecting.
	byFiles := max(16, (int64(min(files.Cur, 1<<24))-ownFiles)*4/5)
	p.maxConnections = within(p, "limits.max_connections", c.MaxConnections, int(min(byFiles, max(1000, (MemoryLimit()-ownMemory)/connectionMemory))), 1, math.MaxInt32)
	if int64(p.maxConnections) > byFiles {
		p.warnf("limits.max_connections", "the limit of %d open files allows only %d: raise that, as with LimitNOFILE", files.Cur, byFiles)
		p.maxConnections = int(byFiles)
	}
	p.broker.StateMemory = int64(within(p, "limits.state_memory", c.StateMemory, Size(max(8<<20, (MemoryLimit()-ownMemory)*5/8)), 1<<20, math.MaxInt64))
}
