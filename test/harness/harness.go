// Package harness starts gateways and peers for tests, and stops them afterwards.
package harness

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"weir"
	"weir/broker"
	"weir/internal/load"
	"weir/test/rig"
)

// Must returns a function that fails the test on an error, and otherwise gives the value.
func Must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		Check(t, err)
		return value
	}
}

// Check fails the test on an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Equal fails the test unless two values print the same.
func Equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if g, w := fmt.Sprintf("%+v", got), fmt.Sprintf("%+v", want); g != w {
		t.Fatalf("%s: got %.500s, want %.500s", what, g, w)
	}
}

// Eventually waits for a condition.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	if !rig.Until(condition) {
		t.Fatalf("timed out waiting until %s", what)
	}
}

// Noise returns bytes that do not compress.
func Noise(size int) string {
	data := make([]byte, size)
	_, _ = rand.Read(data) // it never fails
	return string(data)
}

// Log keeps what is logged, and prints it if the test fails.
type Log struct {
	mu   sync.Mutex
	text bytes.Buffer
}

// NewLog returns a log, and a logger that writes to it.
func NewLog(t testing.TB) (*Log, *slog.Logger) {
	l := &Log{}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("log:\n%.8000s", l)
		}
	})
	return l, slog.New(slog.NewTextHandler(l, nil))
}

func (l *Log) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *Log) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// Gateway is a gateway in the test's own process.
type Gateway struct {
	*weir.Gateway
	Config  weir.Config
	Address string
	Log     *Log
	t       testing.TB
}

// Configure prepares a gateway as rig.NewWeir does, without starting it.
func Configure(t testing.TB, config string, args ...any) *Gateway {
	t.Helper()
	p := Must(rig.NewWeir("", t.TempDir(), fmt.Sprintf(config, args...)))(t)
	g := &Gateway{Config: Must(weir.ReadConfig(filepath.Join(p.Dir, "config")))(t).Config, Address: p.Address, t: t}
	g.Config.Name = filepath.Base(p.Dir)
	g.Log, g.Config.Log = NewLog(t)
	t.Cleanup(g.Stop)
	return g
}

// Start starts a gateway.
func Start(t testing.TB, config string, args ...any) *Gateway {
	t.Helper()
	return Configure(t, config, args...).Restart()
}

// Stop closes the gateway if it is running.
func (g *Gateway) Stop() {
	if g.Gateway != nil {
		Check(g.t, g.Close())
	}
}

// Restart starts the gateway, after stopping it if it is running.
func (g *Gateway) Restart() *Gateway {
	g.t.Helper()
	g.Stop()
	g.Gateway = Must(weir.Start(g.Config))(g.t)
	return g
}

// URL returns the plain MQTT listener.
func (g *Gateway) URL() string { return "mqtt://" + g.Address }

// Queue returns the status of a queue, which is zero if there is none.
func Queue(status weir.Status, name string) broker.QueueStatus {
	for _, q := range status.Queues {
		if q.Name == name {
			return q
		}
	}
	return broker.QueueStatus{}
}

// Queue returns the status of one of the gateway's queues.
func (g *Gateway) Queue(name string) broker.QueueStatus { return Queue(g.Status(), name) }

// WithBinary builds the weir command, and runs a package's tests with its path set.
func WithBinary(m *testing.M, path *string) {
	dir, err := os.MkdirTemp("", "weir-binary")
	if err == nil {
		*path = filepath.Join(dir, "weir")
		build := exec.Command("go", "build", "-o", *path, "weir/cmd/weir")
		build.Env, build.Stderr = append(os.Environ(), "CGO_ENABLED=0"), os.Stderr
		err = build.Run()
	}
	code := 1
	if err == nil {
		code = m.Run()
	} else {
		fmt.Fprintln(os.Stderr, "building weir:", err)
	}
	_ = os.RemoveAll(dir)
	os.Exit(code)
}

// Run starts a process, and kills it after the test.
func Run(p *rig.Process, err error) func(testing.TB) *rig.Process {
	return func(t testing.TB) *rig.Process {
		t.Helper()
		Check(t, err)
		t.Cleanup(func() {
			if p.Kill(); t.Failed() {
				t.Logf("log of %s:\n%.8000s", p.Args[0], p.Log())
			}
		})
		Check(t, p.Start())
		return p
	}
}

// Readings publishes sensor 0's readings from one number up to another, and
// waits until they are all acknowledged.
func Readings(t testing.TB, target load.Target, qos byte, size int, from, to uint64) {
	t.Helper()
	var progress load.Progress
	sensor := Must(target.Sensor(0, qos, 1000, load.NewReadings(size), &progress))(t)
	defer sensor.Close()
	sensor.Next = from
	Check(t, sensor.Send(int(to-from)))
	Check(t, sensor.Drain())
	Equal(t, "refused readings", progress.Refused.Load(), 0)
}

// Collect subscribes to every reading, as the client "collector".
func Collect(t testing.TB, target load.Target, qos byte, checker *load.Checker) (stop func()) {
	t.Helper()
	session := Must(target.Subscribe("collector", "plant/#", qos, checker, nil))(t)
	t.Cleanup(session.Close)
	return session.Close
}

// AwaitReadings waits until a checker has had n readings in order, and returns how many repeats.
func AwaitReadings(t testing.TB, checker *load.Checker, n uint64) (repeats uint64) {
	t.Helper()
	rig.Until(func() bool { tally := checker.Snapshot(); return tally.Distinct >= n || tally.Skips > 0 })
	tally := checker.Snapshot()
	if tally.Distinct < n || tally.Skips > 0 {
		t.Fatalf("wanted %d readings in order, and had %+v", n, tally)
	}
	return tally.Repeats
}
