//go:build interop

// Package systemd_test installs the built packages under a real systemd, in a
// container that the script install makes. It needs root.
package systemd_test

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	. "weir/test/harness"
	"weir/test/rig"
)

// packages holds the folders 1 and 2, with the packages of versions 0.0.1 and 0.0.2.
var packages string

func TestMain(m *testing.M) {
	var err error
	code := 1
	if packages, err = os.MkdirTemp("", "weir-packages"); err == nil {
		build := exec.Command("sh", "-euc", `chmod 755 "$1"; make payload
			for n in 1 2; do make -o payload dist TARGETS=$2 FORMATS='deb rpm tar.gz' VERSION=v0.0.$n DIST="$1/$n"; done`, "sh", packages, runtime.GOARCH)
		build.Dir, build.Stderr, build.Env = "../../..", os.Stderr, append(os.Environ(), "MAKEFLAGS=")
		err = build.Run()
	}
	if err == nil {
		code = m.Run()
	} else {
		fmt.Fprintln(os.Stderr, "building the packages:", err)
	}
	_ = os.RemoveAll(packages)
	os.Exit(code)
}

// box is a running container, with the packages in /mnt.
type box struct {
	t   *testing.T
	pid string // its systemd's
}

func child(pid string) string {
	children, _ := os.ReadFile(fmt.Sprintf("/proc/%s/task/%[1]s/children", pid)) // there may be none yet
	first, _, _ := strings.Cut(string(children), " ")
	return first
}

func boot(t *testing.T) box {
	var log bytes.Buffer
	cmd := exec.Command("unshare", "--mount", "./boot", Must(filepath.Abs("../../../bin/container/root"))(t), packages)
	cmd.Stdout, cmd.Stderr = &log, &log
	input := Must(cmd.StdinPipe())(t)
	Check(t, cmd.Start())
	b := box{t: t}
	t.Cleanup(func() {
		if t.Failed() && b.pid != "" {
			journal, _ := b.try("journalctl -o cat -n 40 -u 'weir*'")
			t.Log(journal)
		}
		_ = input.Close() // which stops it
		if err := cmd.Wait(); err != nil || t.Failed() {
			t.Errorf("the container: %v\n%s", err, &log)
		}
	})
	Eventually(t, "systemd is running", func() bool {
		pid := child(child(fmt.Sprint(cmd.Process.Pid)))
		if name, _ := os.ReadFile("/proc/" + pid + "/comm"); pid != "" && string(name) == "systemd\n" {
			b.pid = pid
		}
		return b.pid != ""
	})
	b.await("systemctl is-system-running --wait", "running")
	return b
}

func (b box) try(script string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*rig.Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, "nsenter", "--all", "--target", b.pid, "sh", "-euc", script)
	cmd.Env, cmd.WaitDelay = []string{"PATH=/usr/sbin:/usr/bin", "HOME=/root"}, rig.Patience
	out, err := cmd.CombinedOutput()
	return strings.TrimSpace(string(out)), err
}

// run runs a script as root, and returns what it printed.
func (b box) run(script string) string {
	b.t.Helper()
	out, err := b.try(script)
	if err != nil {
		b.t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return out
}

// says checks that a script succeeds, and prints each part.
func (b box) says(script string, parts ...string) {
	b.t.Helper()
	out := b.run(script)
	for _, part := range parts {
		if !strings.Contains(out, part) {
			b.t.Fatalf("%s printed no %q:\n%s", script, part, out)
		}
	}
}

// fails checks that a script fails, and prints something.
func (b box) fails(script, part string) {
	b.t.Helper()
	if out, err := b.try(script); err == nil || !strings.Contains(out, part) {
		b.t.Fatalf("%s should fail with %q, and gave %v:\n%s", script, part, err, out)
	}
}

// await runs a script until it prints something.
func (b box) await(script, part string) {
	b.t.Helper()
	var out string
	if !rig.Until(func() bool { out, _ = b.try(script); return strings.Contains(out, part) }) {
		b.t.Fatalf("timed out waiting until %s printed %q:\n%s", script, part, out)
	}
}

func (b box) write(path, text string) {
	b.t.Helper()
	b.run(fmt.Sprintf("mkdir -p %s; cat >%s.new <<'END'\n%s\nEND\nmv %[2]s.new %[2]s", filepath.Dir(path), path, text))
}

// show returns a property of weir.service.
func (b box) show(name string) string {
	b.t.Helper()
	return b.run("systemctl show weir --value -p " + name)
}

// dial connects within the container's network.
func (b box) dial(network, address string) (conn net.Conn, err error) {
	namespace := Must(os.Open("/proc/" + b.pid + "/ns/net"))(b.t)
	defer namespace.Close()
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // for good, so that the thread ends with the goroutine
		if err = unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET); err == nil {
			conn, err = net.Dial(network, address)
		}
	}()
	<-done
	return conn, err
}

func (b box) peer(address string) *Peer {
	b.t.Helper()
	return NewPeer(b.t, Must(b.dial("tcp", address))(b.t), 5)
}

// install installs the deb, and so starts the gateway, with a configuration.
func (b box) install(config string) box {
	b.t.Helper()
	b.write("/etc/weir/weir.toml", config)
	b.run("dpkg --force-confold -i /mnt/1/*.deb; systemctl is-active weir")
	return b
}

// upstream starts a second gateway on port 2883, whose session "collector" keeps everything.
func (b box) upstream() {
	b.t.Helper()
	b.run(`systemd-run -q -u upstream -p Type=notify /mnt/1/*/weir serve --dbus=false --data-dir /run/upstream --listen mqtt://127.0.0.1:2883
		mosquitto_sub -p 2883 -i collector -c -q 1 -t '#' -E`)
}

// bridged has a route for plant/#, to upstream.
const bridged = `[[bridge]]
name = "dc"
servers = ["mqtt://127.0.0.1:2883"]
[[bridge.out]]
filter = "plant/#"
`
