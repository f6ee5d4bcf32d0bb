package binary_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"weir/broker/auth"
	. "weir/test/harness"
	"weir/test/rig"
)

// leftNothing checks that a gateway has only so many queues, all empty, and no session.
func leftNothing(t *testing.T, p *rig.Process, queues int) {
	t.Helper()
	var left []int
	if !rig.Until(func() bool {
		status := Must(p.Status())(t)
		left = []int{status.OfflineSessions, len(status.Queues) - queues}
		for _, q := range status.Queues {
			left = append(left, int(q.Depth))
		}
		return !slices.ContainsFunc(left, func(n int) bool { return n != 0 })
	}) {
		t.Fatalf("sessions, more queues, and the depths: %v", left)
	}
}

func TestBenchCountsEverythingAndLeavesNothing(t *testing.T) {
	t.Parallel()
	p := startWeir(t, "[[bridge]]\nname = \"dc\"\nservers = [\"mqtt://%s\"]\n[[bridge.out]]\nfilter = \"#\"", rig.FreeAddress())
	queues, bench := len(Must(p.Status())(t).Queues), []string{"bench", "--url", p.URL(), "--duration", "200ms"}
	var published uint64
	for _, flags := range []string{"-q0 --rate 500", "-q1 --size 4KiB", "-q2 --window 1"} {
		var r struct {
			Published, Delivered, Lost uint64
			P50                        float64 `json:"p50_seconds"`
			P99                        float64 `json:"p99_seconds"`
		}
		out := expect(t, true, "", "", append(bench, strings.Fields(flags+" --publishers 3 --subscribers 2 --json")...)...)
		Check(t, json.Unmarshal([]byte(out), &r))
		if r.Delivered != 2*r.Published || r.Lost != 0 || r.P50 <= 0 || r.P99 < r.P50 || strings.Contains(flags, "rate") && r.Published > 100 {
			t.Errorf("%s: %s", flags, out)
		}
		published += r.Published
	}
	Equal(t, "what the gateway received", Must(p.Status())(t).Received, published)
	expect(t, true, `Delivered +\S+ a second(.|\n)*p99 .*\n.*0 lost`, "", bench...)
	leftNothing(t, p, queues)

	for flags, complaint := range map[string]string{
		"--size 10": "--size is from 54", "--publishers 0": "from 1 to", "--topic a/#": "wildcards", "-q3": "0, 1 or 2",
		"--url mqtt://" + rig.FreeAddress(): "connecting to",
	} {
		expect(t, false, complaint, "", append(bench, strings.Fields(flags)...)...)
	}
}

func TestAnInterruptedBenchReportsAndTidiesUp(t *testing.T) {
	t.Parallel()
	p := startWeir(t, "")
	var out strings.Builder
	cmd := exec.CommandContext(t.Context(), binary, "bench", "--url", p.URL(), "--duration", "10m", "--rate", "100")
	cmd.Stdout = &out
	Check(t, cmd.Start())
	Equal(t, "it published", rig.Until(func() bool { return Must(p.Status())(t).Received > 0 }), true)
	Check(t, cmd.Process.Signal(os.Interrupt))
	Check(t, cmd.Wait())
	Equal(t, out.String(), strings.Contains(out.String(), " 0 lost"), true)
	leftNothing(t, p, 0)
}

func TestBenchUnderAnACL(t *testing.T) {
	dir := t.TempDir()
	passwords, acl := filepath.Join(dir, "passwd"), filepath.Join(dir, "acl")
	Check(t, os.WriteFile(passwords, []byte("olga:"+auth.Hash("secret", true)+"\n"), 0o600))
	Check(t, os.WriteFile(acl, []byte("user olga\ntopic readwrite test/#\ntopic read $weir-bench/#\n"), 0o600))
	p := startWeir(t, "[auth]\npassword_file = %q\nacl_file = %q", passwords, acl)
	t.Setenv("WEIR_PASSWORD", "secret")
	bench := []string{"bench", "--url", p.URL(), "--duration", "200ms", "-u", "olga"}
	expect(t, false, `[1-9]\d* refused, 0 lost(.|\n)*another --topic`, "", bench...)
	expect(t, true, "0 refused, 0 lost", "", append(bench, "--topic", "test")...)
	leftNothing(t, p, 0)
}
