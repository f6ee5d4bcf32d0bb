package binary_test

import (
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"weir/internal/load"
	. "weir/test/harness"
	"weir/test/rig"
)

// standBy starts another process on a gateway's configuration, and waits until it stands by.
func standBy(t *testing.T, live *rig.Process) *rig.Process {
	t.Helper()
	p := &rig.Process{Address: live.Address, Dir: t.TempDir(), Args: append(slices.Clip(live.Args), "--standby")}
	Run(p, nil)(t)
	Eventually(t, "it stands by", func() bool { return strings.Contains(p.Log(), "standing by") })
	return p
}

func TestStandbyTakesOverWithTheSessionsAndTheBacklog(t *testing.T) {
	t.Parallel()
	const each = 50_000
	live := startWeir(t, "")
	target := load.Target{URL: live.URL()}
	var checker load.Checker
	Collect(t, target, 1, &checker)()
	Equal(t, "a standby's exit code", standBy(t, live).Signal(syscall.SIGTERM), 0)

	// Of two standbys, one takes over and the other goes on waiting.
	waiting, serving := []*rig.Process{standBy(t, live), standBy(t, live)}, live
	for i, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		Readings(t, target, 1, 128, uint64(i)*each, uint64(i+1)*each)
		serving.Signal(signal)
		died := time.Now()
		var next int
		Eventually(t, "a standby is ready", func() bool {
			next = slices.IndexFunc(waiting, func(p *rig.Process) bool { return strings.Contains(p.Log(), "msg=ready") })
			return next >= 0
		})
		Connect(t, live.Address, 5, "probe").Leave()
		t.Logf("took over %v after the signal %q", time.Since(died), signal)
		serving = waiting[next]
		waiting = slices.Delete(waiting, next, next+1)
	}
	Collect(t, target, 1, &checker)
	Equal(t, "repeats", AwaitReadings(t, &checker, 2*each), 0)
}
