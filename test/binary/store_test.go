package binary_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"weir/broker/mqtt/wire"
	"weir/internal/load"
	. "weir/test/harness"
)

func TestDamageIsFoundReportedAndRepaired(t *testing.T) {
	t.Parallel()
	const total = 1000
	for name, harm := range map[string]func(log []byte){
		"the last page is zeroed": func(log []byte) { clear(log[len(log)-4096:]) },
		"a byte is flipped":       func(log []byte) { log[len(log)/2] ^= 0xFF },
		"the file is zeroed":      func(log []byte) { clear(log) },
	} {
		p, payload := startWeir(t, ""), Noise(5000)
		config := "--config=" + filepath.Join(p.Dir, "config")
		Connect(t, p.Address, 5, "sub", Persistent).Subscribe("a", 1).Leave()
		pub := Connect(t, p.Address, 5, "pub")
		for n := range total {
			pub.Publish(Text("a", 1, fmt.Sprint(n, " ", payload)))
		}
		expect(t, false, "is using it", "", "store", "verify", config)
		Equal(t, "exit code", p.Signal(syscall.SIGTERM), 0)
		expect(t, true, `session/sub +1,000 +0\n`, "", "store", "verify", config)
		path := Must(filepath.Glob(filepath.Join(p.Dir, "data/segments/*/*.vlog")))(t)[0]
		log := Must(os.ReadFile(path))(t)
		harm(log)
		Check(t, os.WriteFile(path, log, 0o600))

		var intact, lost int
		_, row, _ := strings.Cut(expect(t, false, "Damage: ", "", "store", "verify", config), "session/sub")
		Must(fmt.Sscan(strings.ReplaceAll(row, ",", ""), &intact, &lost))(t)
		if intact+lost != total || lost == 0 || lost > 2 && name != "the file is zeroed" {
			t.Fatalf("%s: %d are intact and %d lost", name, intact, lost)
		}
		if name == "a byte is flipped" {
			expect(t, true, "Damage: ", "", "store", "repair", "--yes", config)
			expect(t, true, "No damage", "", "store", "verify", config)
		}
		Check(t, p.Start())
		sub := Connect(t, p.Address, 5, "sub", Persistent)
		for range intact {
			m := sub.Message()
			Equal(t, "the payload is whole", strings.HasSuffix(string(m.Payload), " "+payload), true)
			sub.Ack(wire.Puback, m.ID)
		}
		Eventually(t, "the damaged part is kept aside", func() bool { return len(Must(filepath.Glob(filepath.Join(p.Dir, "data/damaged/*")))(t)) > 0 })
		if name != "a byte is flipped" {
			expect(t, true, "(?i)damage", "", "status", config)
		}
	}
}

func TestWritesFollowNewDataAndNotTheBacklog(t *testing.T) {
	t.Parallel()
	p := startWeir(t, "")
	target, pub := load.Target{URL: p.URL()}, Connect(t, p.Address, 5, "pub")
	Collect(t, target, 1, &load.Checker{})()
	// settled waits for a whole round of the store's upkeep in which nothing is written.
	settled := func() (written int64) {
		var since time.Time
		Eventually(t, "nothing is written", func() bool {
			if now := Must(p.Written())(t) - int64(len(p.Log())); now != written {
				written, since = now, time.Now()
			}
			return time.Since(since) > 2500*time.Millisecond
		})
		return written
	}
	Readings(t, target, 1, 1000, 0, 100_000)
	before := settled()
	for range 100 {
		pub.Publish(Text("plant/x/reading", 1, Noise(100)))
	}
	if each := (settled() - before) / 100; each > 3*4096 {
		t.Fatalf("beside a backlog of 100 MB, a message of 100 bytes wrote %d", each)
	}
}
