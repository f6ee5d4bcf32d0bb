//go:build torture

package torture_test

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	. "weir/test/harness"
	"weir/test/rig"
)

var (
	binary    string
	firstSeed = flag.Uint64("seed", 1, "the first seed")
	seeds     = flag.Uint64("seeds", 2, "how many seeds to run")
	perSeed   = flag.Int("faults", 25, "how many faults each has")
	soak      = flag.Duration("soak", 15*time.Second, "how long the soak lasts")
)

func TestMain(m *testing.M) { WithBinary(m, &binary) }

// emulate has the edge be the ARM build, under qemu-user, where its clock can be set.
func (r *run) emulate(arm string) {
	r.clockFile = filepath.Join(r.edge.Dir, "skew")
	r.write("skew", "+0\n")
	library := Must(filepath.Glob("/usr/lib/*/faketime/libfaketimeMT.so.1"))(r.t)[0]
	r.edge.Args = slices.Concat([]string{
		"env", "LD_PRELOAD=" + library, "FAKETIME_TIMESTAMP_FILE=" + r.clockFile, "FAKETIME_NO_CACHE=1", "FAKETIME_DONT_FAKE_MONOTONIC=1", "qemu-arm", arm,
	}, r.edge.Args[1:])
}

func TestPromisesHoldThroughFaults(t *testing.T) {
	arm := filepath.Join(t.TempDir(), "weir")
	build := exec.Command("go", "build", "-trimpath", "-o", arm, "weir/cmd/weir")
	build.Env, build.Stderr = append(os.Environ(), "CGO_ENABLED=0", "GOARCH=arm", "GOARM=7"), os.Stderr
	Check(t, build.Run())
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			r := newRun(t, seed)
			if seed%4 == 2 {
				r.emulate(arm)
			}
			r.start()
			for range *perSeed {
				r.flow()
				r.inflict(faults[r.random.IntN(len(faults))])
			}
			if broken := r.finish(rig.Patience); len(broken) > 0 {
				t.Fatalf("%q\nafter %q\nagain: make torture ARGS='-seed %d -seeds 1 -faults %d'", broken, r.faults, seed, *perSeed)
			}
			t.Log(r.ledger)
		})
	}
}

// Each of these takes away what keeps one promise, and the ledger must notice.
func TestEachCheckCanFail(t *testing.T) {
	for promise, sabotage := range map[string][3]string{
		loss:      {"config", `name = "all"`, "max_messages = 1\nwhen_full = \"drop-oldest\""},
		disorder:  {"config", `name = "all"`, `order = "live-first"`},
		repeat:    {"config", `name = "exact"`, "name = \"exact\"\nmqtt_version = \"3.1.1\""},
		torn:      {"config", `name = "right"`, "name = \"right\"\nselector = \"odd = 1\""},
		forbidden: {"acl", "topic deny plant/secret", ""},
	} {
		t.Run(promise, func(t *testing.T) {
			t.Parallel()
			r := newRun(t, 1)
			r.edit(sabotage[0], sabotage[1], sabotage[2])
			r.start()
			exact := r.upstreams[2]
			Eventually(t, "the ledger has noticed", func() bool {
				r.flow()
				r.inflict("kill")
				exact.Swallow.Store(true)
				r.flow()
				r.heal()
				broken, _ := r.owed()
				return broken[promise] != "" // which for two of them only the end can tell
			})
			if broken := r.finish(2 * time.Second); broken[promise] == "" {
				t.Fatalf("it found only %q", broken)
			}
		})
	}
	s := newLedger().add(&sink{streams: []string{sensor}})
	s.take([]byte(payload(sensor, 7) + "x"))
	Equal(t, "a damaged payload is noticed", s.broken[damaged] != "", true)
}

// usage is what the edge has of memory, goroutines, descriptors and disk.
func (r *run) usage() [4]int64 {
	metrics, _, err := r.request(r.t.Context(), "GET", "/metrics", "")
	Check(r.t, err)
	metric := func(name string) int64 {
		return Must(strconv.ParseInt(string(regexp.MustCompile(`\nweir_` + name + ` (\d+)`).FindSubmatch(metrics)[1]), 10, 64))(r.t)
	}
	return [4]int64{Must(r.edge.RSS())(r.t), metric("goroutines"), int64(len(Must(os.ReadDir(fmt.Sprintf("/proc/%d/fd", r.edge.Pid())))(r.t))), metric("store_used_bytes")}
}

func TestSoakStaysFlat(t *testing.T) {
	r := newRun(t, *firstSeed).start()
	var thirds [3][4][]int64
	for began, pace := time.Now(), time.Tick(min(*soak/100, time.Second)); time.Since(began) < *soak; <-pace {
		third := min(2, 3*time.Since(began) / *soak)
		r.flow()
		r.inflict(outages[r.random.IntN(len(outages))])
		for i, n := range r.usage() {
			thirds[third][i] = append(thirds[third][i], n)
		}
	}
	Equal(t, "broken promises", r.finish(rig.Patience), nil)
	t.Log(r.ledger, "through", len(r.faults), "faults")
	for i, slack := range []int64{16 << 20, 20, 20, 32 << 20} {
		var medians [3]int64
		for third := range medians {
			samples := slices.Sorted(slices.Values(thirds[third][i]))
			medians[third] = samples[len(samples)/2]
		}
		name := []string{"RSS", "goroutines", "descriptors", "disk"}[i]
		if t.Logf("%s, as the median of each third: %v", name, medians); medians[2] > medians[0]+medians[0]/4+slack {
			t.Errorf("%s grew", name)
		}
	}
}
