// Package binary_test runs the built command, and kills it.
package binary_test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"weir/broker/mqtt/wire"
	"weir/internal/load"
	. "weir/test/harness"
	"weir/test/rig"
)

var binary string

func TestMain(m *testing.M) { WithBinary(m, &binary) }

func startWeir(t *testing.T, config string, args ...any) *rig.Process {
	t.Helper()
	return Run(rig.NewWeir(binary, t.TempDir(), fmt.Sprintf(config, args...)))(t)
}

func crash(t *testing.T, p *rig.Process) {
	t.Helper()
	p.Kill()
	Check(t, p.Start())
}

func TestMillionMessagesOutlastAnOutageAKillAndAFailover(t *testing.T) {
	t.Parallel()
	const total = 1_000_000
	pki := Must(rig.NewPKI(t.TempDir()))(t)
	var upstreams [2]*rig.Process
	var urls [2]string
	for i := range upstreams {
		urls[i] = "mqtts://" + rig.FreeAddress()
		upstreams[i] = startWeir(t, "[[listener]]\nurl = %q\ncert_file = %q\nkey_file = %q", urls[i], pki.ServerCert, pki.ServerKey)
		Collect(t, load.Target{URL: upstreams[i].URL()}, 1, &load.Checker{})()
		upstreams[i].Kill()
	}
	live, backup := upstreams[0], upstreams[1]
	// The live server is far enough away to be killed in mid-stream.
	link := Must(rig.NewLink(strings.TrimPrefix(urls[0], "mqtts://"), 100*time.Millisecond))(t)
	defer link.Close()
	urls[0] = "mqtts://" + link.Address()
	edge := startWeir(t, "[[bridge]]\nname = \"dc\"\nservers = [%q, %q]\nca_file = %q\n[[bridge.out]]\nfilter = \"plant/#\"", urls[0], urls[1], pki.CA)
	Readings(t, load.Target{URL: edge.URL()}, 1, 128, 0, total)
	crash(t, edge)
	Check(t, backup.Start())
	var checker load.Checker
	stop := Collect(t, load.Target{URL: backup.URL()}, 1, &checker)
	Equal(t, "repeats", AwaitReadings(t, &checker, total), 0)
	stop()

	// The live server then takes part of a second backlog, and is killed.
	backup.Kill()
	Readings(t, load.Target{URL: edge.URL()}, 1, 128, total, 2*total)
	waiting := func() uint64 { return Must(edge.Status())(t).Bridges[0].Waiting }
	Check(t, live.Start())
	Eventually(t, "the live server has some", func() bool { return waiting() < total })
	if live.Kill(); waiting() == 0 {
		t.Fatal("the stream had ended before the kill")
	}
	Check(t, backup.Start())
	Eventually(t, "the backup has the rest", func() bool { return waiting() == 0 })
	Check(t, live.Start())
	stop = Collect(t, load.Target{URL: live.URL()}, 1, &checker)
	Eventually(t, "the live server's part is read", func() bool { return Queue(Must(live.Status())(t), "session/collector").Depth == 0 })
	stop()
	Collect(t, load.Target{URL: backup.URL()}, 1, &checker)
	AwaitReadings(t, &checker, 2*total)
}

func TestMemoryStaysFlatWhileABacklogFillsRestartsAndDrains(t *testing.T) {
	t.Parallel()
	const total, size = 1_000_000, 300
	p := startWeir(t, "")
	target, within := load.Target{URL: p.URL()}, func(phase string) {
		if peak := Must(p.PeakRSS())(t); peak > 64<<20 {
			t.Errorf("%s took %d MiB", phase, peak>>20)
		}
	}
	var checker load.Checker
	Collect(t, target, 1, &checker)()
	Readings(t, target, 1, size, 0, total)
	within("filling")
	crash(t, p)
	Collect(t, target, 1, &checker)
	Equal(t, "repeats", AwaitReadings(t, &checker, total), 0)
	within("draining")
	Eventually(t, "the disk is back", func() bool { return Must(p.Status())(t).Disk.UsedBytes < 12<<20 })
}

func TestQoS2ArrivesOnceWhereverTheBrokerIsKilled(t *testing.T) {
	t.Parallel()
	p := startWeir(t, "")
	connect := func(id string) *Peer { return Connect(t, p.Address, 5, id, Persistent) }
	connect("sub").Subscribe("a", 2).Leave()
	for round := range 2 { // the second uses the packet identifier again
		m := wire.Message{Topic: "a", QoS: 2, ID: 9, Payload: fmt.Append(nil, round)}
		for range 2 {
			pub := connect("pub")
			pub.Acked(wire.Pubrec, pub.Offer(m))
			crash(t, p)
			m.Dup = true
		}
		pub := connect("pub")
		pub.Ack(wire.Pubrel, 9)
		Equal(t, "PUBCOMP", pub.Acked(wire.Pubcomp, 9), wire.Success)
		crash(t, p)

		id := connect("sub").Take(fmt.Sprint(round)).ID
		crash(t, p)
		sub := connect("sub")
		again := sub.Take(fmt.Sprint(round))
		Equal(t, "the resend", fmt.Sprint(again.ID, again.Dup), fmt.Sprint(id, true))
		sub.Ack(wire.Pubrec, id)
		sub.Acked(wire.Pubrel, id)
		crash(t, p)
		sub = connect("sub")
		sub.Acked(wire.Pubrel, id)
		sub.Ack(wire.Pubcomp, id)
		sub.Quiet()
		sub.Leave()
	}
}

func TestWillsAndRetainedValuesActAfterAKill(t *testing.T) {
	t.Parallel()
	p := startWeir(t, "")
	Connect(t, p.Address, 5, "watcher", Persistent).Subscribe("will/#", 1).Leave()
	Connect(t, p.Address, 4, "polite", Will("will/polite", 0)).Leave()
	Connect(t, p.Address, 4, "clean", Will("will/clean", 0)).Publish(Retained("state", "on"))
	Connect(t, p.Address, 5, "delayed", Persistent, Will("will/delayed", 1))
	Connect(t, p.Address, 5, "returns", Persistent, Will("will/returns", 30))
	crash(t, p)
	Connect(t, p.Address, 5, "returns", Persistent).Leave()
	watcher := Connect(t, p.Address, 5, "watcher", Persistent)
	watcher.Take("will/clean")
	watcher.Take("will/delayed")
	watcher.Subscribe("state", 1).Take("on")
	watcher.Quiet()

	Equal(t, "exit code", p.Signal(syscall.SIGTERM), 0)
	watcher.Dismissed(wire.ShuttingDown)
	Check(t, p.Start())
	Connect(t, p.Address, 5, "watcher", Persistent).Quiet()
}

func TestSigtermFlushesWhatNobodyWaitedFor(t *testing.T) {
	t.Parallel()
	p := startWeir(t, "[[bridge]]\nname = \"dc\"\nservers = [\"mqtt://%s\"]\n[[bridge.out]]", rig.FreeAddress())
	pub := Connect(t, p.Address, 4, "pub")
	pub.Publish(Text("a", 0, "x"))
	pub.Quiet()
	Equal(t, "exit code", p.Signal(syscall.SIGTERM), 0)
	Check(t, p.Start())
	Connect(t, p.Address, 4, "pub")
	Equal(t, "waiting", Must(p.Status())(t).Bridges[0].Waiting, 1)
}

// A worker moves each job to two queues in a transaction, while the broker is
// killed again and again.
func TestTransactionsAreWholeThroughKills(t *testing.T) {
	t.Parallel()
	const jobs = 600
	address := rig.FreeAddress()
	p := startWeir(t, "[[listener]]\nurl = \"stomp://%s\"", address)
	c := ConnectStomp(t, address)
	for i := range jobs {
		c.Frame("SEND", fmt.Sprint(i), "destination:/queue/in")
	}
	c.Leave()
	for left := func() int { return int(Queue(Must(p.Status())(t), "queue/in").Depth) }; left() > 0; {
		c = ConnectStomp(t, address).Subscribe("/queue/in", "ack:client-individual")
		for i := range min(left(), 50) {
			job := c.Message()
			c.Frame("BEGIN", "", "transaction:t")
			c.Frame("SEND", string(job.Body), "destination:/queue/a", "transaction:t")
			c.Frame("ACK", "", "id:"+job.Get("ack"), "transaction:t")
			c.Frame("SEND", string(job.Body), "destination:/queue/b", "transaction:t")
			if i%20 == 0 {
				c.Do("COMMIT", "", "transaction:t")
			} else { // the kill may come before or after these
				c.Frame("COMMIT", "", "transaction:t")
			}
		}
		crash(t, p)
	}
	for _, name := range []string{"a", "b"} {
		Equal(t, "depth", Queue(Must(p.Status())(t), "queue/"+name).Depth, jobs)
		c = ConnectStomp(t, address).Subscribe("/queue/" + name)
		for i := range jobs {
			c.Take(fmt.Sprint(i))
		}
	}
}
