//go:build cross

package cross_test

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"weir"
	"weir/broker/mqtt/wire"
	"weir/internal/load"
	"weir/internal/wallclock"
	. "weir/test/harness"
	"weir/test/rig"
)

const (
	day  = 24 * time.Hour
	year = 365 * day
)

// skewed is a gateway whose system clock the test sets. Go asks the kernel for
// the time, but qemu-user asks the C library on its behalf, where libfaketime answers.
type skewed struct {
	*rig.Process
	t    *testing.T
	file string
}

func startSkewed(t *testing.T, skew time.Duration, config string, args ...any) *skewed {
	s := &skewed{t: t, file: filepath.Join(t.TempDir(), "skew")}
	s.set(skew)
	library := Must(filepath.Glob("/usr/lib/*/faketime/libfaketimeMT.so.1"))(t)[0]
	s.Process = Run(targets[2].gateway(t, fmt.Sprintf(config, args...),
		"LD_PRELOAD="+library, "FAKETIME_TIMESTAMP_FILE="+s.file, "FAKETIME_NO_CACHE=1", "FAKETIME_DONT_FAKE_MONOTONIC=1"), nil)(t)
	return s
}

func (s *skewed) set(skew time.Duration) {
	Check(s.t, os.WriteFile(s.file+".new", fmt.Appendf(nil, "%+d\n", int64(skew.Seconds())), 0o644))
	Check(s.t, os.Rename(s.file+".new", s.file))
}

func (s *skewed) status() weir.Status { return Must(s.Status())(s.t) }

// step sets the clock, and waits until the gateway has noticed.
func (s *skewed) step(skew time.Duration, state wallclock.State) {
	s.t.Helper()
	before := s.status().Clock.Steps
	s.set(skew)
	Eventually(s.t, "the step is seen", func() bool { return s.status().Clock.Steps > before })
	Equal(s.t, "the clock", s.status().Clock.State, state)
}

func (s *skewed) reboot(signal syscall.Signal, skew time.Duration, state wallclock.State) {
	s.t.Helper()
	s.Signal(signal)
	s.set(skew)
	Check(s.t, s.Start())
	Equal(s.t, "the clock", s.status().Clock.State, state)
}

// cpu returns the processor time that the gateway has used.
func (s *skewed) cpu() time.Duration {
	_, stat, _ := strings.Cut(string(Must(os.ReadFile(fmt.Sprintf("/proc/%d/stat", s.Pid())))(s.t)), ") ")
	var user, system time.Duration
	Must(fmt.Sscan(strings.Join(strings.Fields(stat)[11:13], " "), &user, &system))(s.t)
	return (user + system) * 10 * time.Millisecond
}

func epoch() time.Duration { return -time.Since(time.Unix(60, 0)) }

// expiring sends a message that lasts an hour.
func expiring(c *Stomp, destination, body string) {
	c.Send(destination, body, fmt.Sprint("expires:", time.Now().Add(time.Hour).UnixMilli()))
}

func TestStepsOfYearsDisconnectNobodyAndExpireNothing(t *testing.T) {
	t.Parallel()
	stomp, upstream := rig.FreeAddress(), Run(targets[0].gateway(t, ""), nil)(t)
	g := startSkewed(t, 0, "[[listener]]\nurl = \"stomp://%s\"\n[[bridge]]\nname = \"dc\"\nservers = [%q]\nmonthly_budget = \"1GB\"\n[[bridge.out]]\nfilter = \"up\"", stomp, upstream.URL())
	Connect(t, g.Address, 5, "away", Persistent, Will("will/away", 1800)).Subscribe("a", 1).Close()
	watcher := Connect(t, g.Address, 5, "watcher").Subscribe("will/#", 1)
	sensor := Connect(t, g.Address, 5, "sensor", Will("will/sensor", 0), func(p *wire.Packet) { p.Connect.Keepalive = 600 })
	c := ConnectStomp(t, stomp)
	expiring(c, "/topic/a", "before")
	c.Send("/queue/later", "later", "AMQ_SCHEDULED_DELAY:3600000")
	Eventually(t, "the bridge is up", func() bool { return g.status().Bridges[0].Connects == 1 })
	spent := g.status().Bridges[0].MonthBytes

	g.step(50*year, wallclock.Ahead)
	expiring(c, "/topic/a", "between")
	g.step(50*year-day, wallclock.Ahead)
	g.step(-day, wallclock.Unverified)
	g.step(50*year, wallclock.Ahead)
	began, used := time.Now(), g.cpu()
	time.Sleep(2 * time.Second) // the span over which use is measured
	if used, span := g.cpu()-used, time.Since(began); used > span/3 {
		t.Errorf("it used %v of processor time in %v", used, span)
	}
	sensor.Quiet()
	watcher.Quiet()
	if b := g.status().Bridges[0]; b.Connects != 1 || b.State != "connected" || b.MonthBytes < spent {
		t.Errorf("the bridge had spent %d bytes, and is now %+v", spent, b)
	}

	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		g.reboot(signal, 50*year, wallclock.Ahead)
	}
	Equal(t, "scheduled", Queue(g.status(), "queue/later").Scheduled, 1)
	away := Connect(t, g.Address, 5, "away", Persistent)
	away.Take("before")
	away.Take("between")
	Equal(t, "expired", g.status().Dropped["expired"], 0)
}

func TestTimeOffCountsOnlyWhenTheClockIsBelievable(t *testing.T) {
	t.Parallel()
	stomp := rig.FreeAddress()
	g := startSkewed(t, 0, "[[listener]]\nurl = \"stomp://%s\"", stomp)
	expiring(ConnectStomp(t, stomp), "/queue/a", "x")
	depth := func() uint64 { return Queue(g.status(), "queue/a").Depth }
	g.reboot(syscall.SIGKILL, 3*year, wallclock.Ahead)
	Equal(t, "depth after a boot years on", depth(), 1)
	g.reboot(syscall.SIGKILL, 2*time.Hour, wallclock.Unverified)
	Eventually(t, "two hours off have expired it", func() bool { return depth() == 0 })
}

func TestBootIn1970DeletesNothingAndStillVerifiesCertificates(t *testing.T) {
	t.Parallel()
	const total = 500
	pki, far, near := Must(rig.NewPKI(t.TempDir()))(t), rig.FreeAddress(), rig.FreeAddress()
	listener := fmt.Sprintf("[[listener]]\ncert_file = %q\nkey_file = %q\nclient_ca_file = %q\nurl = \"mqtts://%%s\"\n", pki.ServerCert, pki.ServerKey, pki.CA)
	bridge := fmt.Sprintf("[[bridge]]\nname = \"dc\"\nservers = [\"mqtts://%s\"]\nca_file = %q\ncert_file = %q\nkey_file = %q\n[[bridge.out]]\nfilter = \"plant/#\"\nmax_age = \"1h\"", far, pki.CA, pki.ClientCert, pki.ClientKey)
	upstream := Run(targets[0].gateway(t, fmt.Sprintf(listener, far)), nil)(t)
	var checker load.Checker
	Collect(t, load.Target{URL: upstream.URL()}, 1, &checker)()
	upstream.Kill()

	// One that has seen the right time goes on from it.
	g := startSkewed(t, 0, listener+bridge, near)
	Readings(t, load.Target{URL: g.URL()}, 1, 64, 0, total)
	g.reboot(syscall.SIGKILL, epoch(), wallclock.Behind)
	Readings(t, load.Target{URL: g.URL()}, 1, 64, total, 2*total)
	Equal(t, "CONNACK by certificate", NewPeer(t, Must(tls.Dial("tcp", near, Must(pki.Client())(t)))(t), 5).Greet("sensor"), 0)
	Check(t, upstream.Start())
	Collect(t, load.Target{URL: upstream.URL()}, 1, &checker)
	AwaitReadings(t, &checker, 2*total)
	g.Kill()

	// One that never has waits, says why, and needs only to have its clock set.
	g = startSkewed(t, epoch(), "%s", bridge)
	Readings(t, load.Target{URL: g.URL()}, 1, 64, 2*total, 3*total)
	Eventually(t, "the bridge says why", func() bool { return strings.Contains(g.status().Bridges[0].Error, "not yet valid") })
	Equal(t, "the log says why", strings.Contains(g.Log(), "the clock is unset or behind"), true)
	g.step(0, wallclock.Unverified)
	AwaitReadings(t, &checker, 3*total)
}

func TestStompServerIsGivenNoDateFromAClockInDoubt(t *testing.T) {
	t.Parallel()
	server := Must(net.Listen("tcp", rig.FreeAddress()))(t).(*net.TCPListener)
	defer func() { Check(t, server.Close()) }()
	// hasDate takes one connection, and never acknowledges its message.
	hasDate := func() bool {
		deadline := time.Now().Add(rig.Patience)
		Check(t, server.SetDeadline(deadline))
		conn := Must(server.Accept())(t)
		t.Cleanup(func() { _ = conn.Close() })
		Check(t, conn.SetDeadline(deadline))
		Must(conn.Write([]byte("CONNECTED\nversion:1.2\nserver:ActiveMQ-Artemis/2.40.0\n\n\x00")))(t)
		for frames := bufio.NewReader(conn); ; {
			if frame := Must(frames.ReadString(0))(t); strings.HasSuffix(frame, "reading\x00") {
				return strings.Contains(frame, "\nexpires:")
			}
		}
	}
	stomp := rig.FreeAddress()
	g := startSkewed(t, 0, "[[listener]]\nurl = \"stomp://%s\"\n[[bridge]]\nname = \"dc\"\nservers = [\"stomp://%s\"]\ntimeout = \"2m\"\n[[bridge.out]]", stomp, server.Addr())
	expiring(ConnectStomp(t, stomp), "/topic/a", "reading")
	Equal(t, "a date from a good clock", hasDate(), true)
	g.reboot(syscall.SIGKILL, epoch(), wallclock.Behind)
	Equal(t, "a date from 1970", hasDate(), false)
}
