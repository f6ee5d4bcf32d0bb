//go:build firmware

// Package firmware_test builds the images, and boots them under QEMU.
package firmware_test

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"

	"weir/internal/load"
	. "weir/test/harness"
	"weir/test/rig"
)

// The uplink is a port of the box's own, which is dead until the test tunnels it.
const config = `[storage]
dir = "/var/lib/weir"
[[listener]]
url = "mqtt://0.0.0.0:1883"
allow_anonymous = true
[[bridge]]
name = "dc"
servers = ["mqtt://127.0.0.1:11883"]
[[bridge.out]]
filter = "plant/#"
`

// life is one box, and what it has been given to keep.
type life struct {
	*box
	maker maker
	sent  uint64
	// second is the release of version 2.
	second string
}

func (l *life) buffer(t *testing.T) {
	t.Helper()
	Readings(t, load.Target{URL: "mqtt://" + l.mqtt}, 1, 200, l.sent, l.sent+1000)
	l.sent += 1000
}

func TestAnX86BoxKeepsEveryMessageThroughItsUpdates(t *testing.T) {
	m := newMaker(t, "amd64")
	l := &life{box: newBox(t, m, config), maker: m, second: m.release(t, "2", nil)}
	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"first boot", l.firstBoot},
		{"wrong bundles", l.wrongBundles},
		{"power-off during an install", l.powerOff},
		{"good update", l.goodUpdate},
		{"damaged slot", l.damagedSlot},
		{"damaged boot record", l.damagedRecord},
		{"update whose Weir does not run", l.brokenUpdate},
		{"update that hangs", l.hangingUpdate},
		{"delivery", l.delivery},
		{"lost data partition", l.lostData},
	} {
		if !t.Run(step.name, step.run) {
			return
		}
	}
}

func TestAnArm64BoxBootsAndServesMQTT(t *testing.T) {
	l := &life{box: newBox(t, newMaker(t, "arm64"), config)}
	l.firstBoot(t)
	Equal(t, "machine", l.run(t, "uname -m"), "aarch64")
	l.delivery(t)
}

func (l *life) firstBoot(t *testing.T) {
	l.powerOn(t)
	l.buffer(t)
	Equal(t, "problems", len(l.slots(t, "A good 1, B bad, next A").Problems), 0)
	Equal(t, "name", l.run(t, "hostname"), "line-7")
	Equal(t, "systemd", l.run(t, "systemctl is-system-running --wait || systemctl --failed"), "running")
	Equal(t, "watchdog", l.run(t, "cd /sys/class/watchdog/watchdog0 && cat state timeout | xargs"), "active 60")
	Equal(t, "passwords", l.run(t, "cut -d: -f2 /etc/shadow | sort -u"), "*")
	l.refuses(t, "touch /usr/bin/x", "Read-only file system")
	var mib int
	Must(fmt.Sscan(l.run(t, "df -m --output=size /data | tail -1"), &mib))(t)
	if mib < 1000 {
		t.Errorf("the data partition has %d MiB of a disk with 1,170 to spare", mib)
	}
	for _, auth := range []ssh.AuthMethod{ssh.Password(""), ssh.PublicKeys(newOperator(t))} {
		l.await(t, "a stranger's refusal", func() bool {
			_, err := l.login(auth)
			if err == nil {
				t.Fatal("a stranger logged in")
			}
			return strings.Contains(err.Error(), "unable to authenticate")
		})
	}
	l.refuses(t, "setpriv --reuid weir --regid weir --clear-groups weir update status", "run this as root")
}

func (l *life) wrongBundles(t *testing.T) {
	l.send(t, newMaker(t, "amd64").release(t, "2", nil))
	l.refuses(t, "weir update install update.raucb", "signature verification failed")
	l.send(t, l.maker.release(t, "2", map[string]string{"usr/lib/weir/data-format": "99\n"}))
	l.refuses(t, "weir update install update.raucb", "could not open after a rollback")
	l.refuses(t, "truncate -s 50M update.raucb && weir update install update.raucb", "was not installed")
	l.slots(t, "A good 1, B bad, next A")
}

func (l *life) powerOff(t *testing.T) {
	l.send(t, l.second)
	l.buffer(t)
	root := Must(os.ReadFile(l.second + ".squashfs"))(t)
	disk, start, _ := l.partition(t, slotB)
	written := func(from, to int) bool {
		slot := make([]byte, to-from)
		Must(disk.ReadAt(slot, start+int64(from)))(t)
		return bytes.Equal(slot, root[from:to])
	}
	session := Must(l.link.NewSession())(t)
	Check(t, session.Start("weir update install update.raucb"))
	began := rig.Within(patience, func() bool { return written(0, 4096) })
	l.Kill()
	Equal(t, "the slot is half written", began && !written(0, len(root)), true)
	l.powerOn(t)
	l.slots(t, "A good 1, B bad, next A")
}

func (l *life) goodUpdate(t *testing.T) {
	l.buffer(t)
	l.run(t, "rm update.raucb && echo '# edited in 1' >>/etc/weir/weir.toml")
	l.run(t, "date -s 1999-01-01") // long before the signing certificate
	web := Must(l.link.Listen("tcp", "127.0.0.1:8080"))(t)
	go func() { _ = http.Serve(web, http.FileServer(http.Dir(filepath.Dir(l.second)))) }() // until the reboot
	seen := l.update(t, "http://127.0.0.1:8080/weir.raucb")
	l.settle(t, seen, "B")
	contains(t, l.Log()[seen:], "slot B is on trial")
	l.slots(t, "A good 1, B good 2, next B")
	contains(t, l.run(t, "cat /etc/os-release /etc/weir/weir.toml"), `IMAGE_VERSION="2"`, "# edited in 1")
	l.run(t, "echo '# edited in 2' >>/etc/weir/weir.toml && sync")
	l.buffer(t)
}

// The older Weir takes over what the newer one wrote.
func (l *life) damagedSlot(t *testing.T) {
	l.wipe(t, slotB)
	l.powerOn(t)
	contains(t, l.run(t, "cat /etc/os-release /etc/weir/weir.toml"), `IMAGE_VERSION="1"`, "# edited in 2")
	l.buffer(t)
}

// The updates that follow show that the record was mended.
func (l *life) damagedRecord(t *testing.T) {
	l.wipe(t, statePartition)
	l.powerOn(t)
	l.buffer(t)
}

func (l *life) brokenUpdate(t *testing.T) {
	l.send(t, l.maker.release(t, "3", map[string]string{
		"etc/systemd/system/weir.service.d/broken.conf": "[Service]\nExecStart=\nExecStart=/usr/bin/weir serve --no-such-flag\nRestartSec=10\n",
	}))
	seen := l.update(t, "update.raucb")
	l.hears(t, seen, "slot B is on trial")
	l.connect(t)
	Equal(t, "on trial", l.slots(t, "A good 1, B trial 3, next B").OnTrial, true)
	l.refuses(t, "weir update install update.raucb", "still on trial")
	l.run(t, "echo 'only_in_3 = true' >>/etc/weir/weir.toml")

	l.settle(t, seen, "A")
	status := l.slots(t, "A good 1, B failed 3, next A")
	contains(t, status.RolledBack, "the gateway was not healthy")
	contains(t, strings.Join(status.Problems, "\n"), "only_in_3", "weir.toml.rejected")
	contains(t, l.run(t, "cat /data/firmware/failure.log"), "no-such-flag")
	contains(t, l.run(t, "cat /etc/weir/weir.toml"), "# edited in 2")
	t.Log("\n" + l.run(t, "weir update status"))
	l.buffer(t)
}

// Nothing in this slot runs, so only the watchdog and the boot loader can save the box.
func (l *life) hangingUpdate(t *testing.T) {
	l.send(t, l.maker.release(t, "4", map[string]string{"usr/lib/weir/init": "#!/bin/sh\nexec /usr/bin/sleep infinity\n"}))
	seen := l.update(t, "update.raucb")
	l.settle(t, seen, "A")
	Equal(t, "tries", strings.Count(l.Log()[seen:], "starting slot B"), 2)
	contains(t, l.slots(t, "A good 1, B failed 4, next A").RolledBack, "used up its boots")
	l.buffer(t)
}

func (l *life) delivery(t *testing.T) {
	centre := Start(t, "")
	var checker load.Checker
	Collect(t, load.Target{URL: centre.URL()}, 1, &checker)
	uplink := Must(l.link.Listen("tcp", "127.0.0.1:11883"))(t)
	defer func() { _ = uplink.Close() }()
	go forward(uplink, centre.Address)
	l.await(t, "the backlog", func() bool { tally := checker.Snapshot(); return tally.Distinct >= l.sent || tally.Skips > 0 })
	Equal(t, "repeats", AwaitReadings(t, &checker, l.sent), 0)
	t.Logf("all %d messages arrived, in order", l.sent)
}

func forward(from net.Listener, to string) {
	for {
		near, err := from.Accept()
		if err != nil {
			return
		}
		far, err := net.Dial("tcp", to)
		if err != nil {
			near.Close()
			continue
		}
		go func() { _, _ = io.Copy(far, near); far.Close() }()
		go func() { _, _ = io.Copy(near, far); near.Close() }()
	}
}

// The box can still be reached, says what is wrong, and acknowledges nothing.
func (l *life) lostData(t *testing.T) {
	const problem = "the data partition cannot be used"
	l.wipe(t, dataPartition)
	l.hostKey = nil
	seen := len(l.Log())
	Check(t, l.Launch())
	l.hears(t, seen, problem)
	l.connect(t)
	l.refuses(t, "systemctl start weir", "Assertion failed")
	contains(t, l.run(t, "weir update status"), problem)
	_, start, _ := l.partition(t, bootPartition)
	contains(t, string(Must(exec.Command("mtype", "-i", fmt.Sprint(l.disk, "@@", start), "::problems.txt").Output())(t)), problem)

	// The manual's way to start again.
	seen = len(l.Log())
	l.run(t, "mkfs.ext4 -q -i 65536 /dev/weir/data")
	_, _ = l.try("systemctl reboot", nil) // the reboot may cut off the exit code
	l.hostKey = nil
	l.settle(t, seen, "A")
	l.buffer(t)
}
