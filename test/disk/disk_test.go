//go:build disk

// Package disk_test runs Weir on file systems of its own, which it fills and
// cuts the power to. It needs root, for loop devices.
package disk_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"weir/broker/mqtt/wire"
	"weir/internal/load"
	. "weir/test/harness"
	"weir/test/rig"
)

var binary string

func TestMain(m *testing.M) { WithBinary(m, &binary) }

// volume is a gateway whose data folder is an ext4 file system in a file.
type volume struct {
	*rig.Process
	t            *testing.T
	image, mount string
}

func (v *volume) run(command ...string) {
	v.t.Helper()
	if out, err := exec.Command(command[0], command[1:]...).CombinedOutput(); err != nil {
		v.t.Fatalf("%q: %v\n%s", command, err, out)
	}
}

func newVolume(t *testing.T, size, config string) *volume {
	dir := t.TempDir()
	v := &volume{t: t, image: filepath.Join(dir, "image"), mount: filepath.Join(dir, "data")}
	Check(t, os.Mkdir(v.mount, 0o700))
	v.run("mkfs.ext4", "-q", "-b", "4096", "-m", "0", v.image, size)
	v.run("mount", "-o", "loop", v.image, v.mount)
	t.Cleanup(func() { v.run("umount", v.mount) })
	v.Process = Run(rig.NewWeir(binary, dir, config))(t)
	return v
}

// shutDown stops the file system, and discards all that it has not synced.
func (v *volume) shutDown() {
	const ext4Shutdown, noLogFlush = 0x8004587D, 2
	folder := Must(os.Open(v.mount))(v.t)
	defer folder.Close()
	Check(v.t, unix.IoctlSetPointerInt(int(folder.Fd()), ext4Shutdown, noLogFlush))
}

// cutPower ends the gateway as a power cut would. It is frozen first: otherwise
// the shutdown could spoil a sync under way, which a real disk would not.
func (v *volume) cutPower() {
	Check(v.t, syscall.Kill(v.Pid(), syscall.SIGSTOP))
	Eventually(v.t, "every thread has stopped", func() bool {
		for _, thread := range Must(filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", v.Pid())))(v.t) {
			if stat, _ := os.ReadFile(thread); !strings.Contains(string(stat), ") T ") {
				return false
			}
		}
		return true
	})
	v.shutDown()
	v.remount()
}

func (v *volume) remount() {
	v.Kill()
	v.run("umount", v.mount)
	v.run("mount", "-o", "loop", v.image, v.mount)
}

func TestNothingAcknowledgedIsLostInAPowerCut(t *testing.T) {
	rounds, _ := strconv.Atoi(os.Getenv("POWER_CUTS"))
	v, random := newVolume(t, "256M", `max_size = "48MiB"`), rand.New(rand.NewPCG(1, 1))
	target := load.Target{URL: v.URL()}
	var checker load.Checker
	Collect(t, target, 1, &checker)()
	for round := range max(rounds, 25) {
		Connect(t, v.Address, 5, "state").Publish(Retained("round", fmt.Sprint(round)))
		var progress load.Progress
		window := []int{1, 20, 1000}[random.IntN(3)]
		sensor := Must(target.Sensor(round, byte(1+round%2), window, load.NewReadings(128), &progress))(t)
		go func() { _ = sensor.Send(100000) }()
		enough := 1 + random.Uint64N(uint64(min(200*window, 80000)))
		Eventually(t, "enough is acknowledged", func() bool { return progress.Acknowledged.Load() >= enough })
		witness := filepath.Join(v.mount, fmt.Sprint("unsynced", round))
		Check(t, os.WriteFile(witness, []byte("x"), 0o600))
		v.cutPower()
		<-sensor.Done()
		if kept, _ := os.ReadFile(witness); len(kept) > 0 {
			t.Fatal("a write that was never synced outlasted the cut, so the test proves nothing")
		}

		Check(t, v.Start())
		Connect(t, v.Address, 5, "state").Subscribe("round", 1).Take(fmt.Sprint(round))
		before := checker.Snapshot().Distinct
		stop := Collect(t, target, 1, &checker)
		AwaitReadings(t, &checker, before+progress.Acknowledged.Load())
		Eventually(t, "the queue is empty", func() bool { return Queue(Must(v.Status())(t), "session/collector").Depth == 0 })
		stop()
		Equal(t, "damage", Must(v.Status())(t).Disk.Damage, nil)
	}
	t.Logf("%+v", checker.Snapshot())
}

// fill publishes until it is refused, and returns how many were accepted.
func fill(t *testing.T, address, payload string) (accepted int) {
	pub := Connect(t, address, 5, "pub")
	for pub.Acked(wire.Puback, pub.Offer(Text("bulk", 1, fmt.Sprint(accepted, payload)))) == wire.Success {
		accepted++
	}
	return accepted
}

func TestFullVolumeRefusesDrainsAndAcceptsAgain(t *testing.T) {
	v, payload := newVolume(t, "128M", ""), Noise(200<<10)
	Connect(t, v.Address, 5, "sub", Persistent).Subscribe("bulk", 1).Leave()
	accepted := fill(t, v.Address, payload)
	if accepted < 300 {
		t.Fatalf("only %d messages fitted", accepted)
	}

	// Another process takes the reserve, and then the power goes.
	other := Must(os.Create(filepath.Join(v.mount, "other")))(t)
	for _, err := other.WriteString(payload[:4096]); err == nil; {
		_, err = other.WriteString(payload[:4096])
	}
	Check(t, errors.Join(other.Sync(), other.Close()))
	v.cutPower()
	Check(t, v.Start())
	local := Connect(t, v.Address, 5, "local").Subscribe("local", 1)
	Connect(t, v.Address, 5, "pub").Publish(Text("local", 1, "x"))
	local.Take("x")
	sub := Connect(t, v.Address, 5, "sub", Persistent)
	for i := range accepted {
		sub.Take(fmt.Sprint(i, payload))
	}
	sub.Leave()
	Eventually(t, "there is room", func() bool { return Must(v.Status())(t).Disk.RoomBytes > 30<<20 })
	Equal(t, "it accepts again", fill(t, v.Address, payload) > 100, true)
}

func TestFailedFileSystemIsNeverFollowedByAnAcknowledgement(t *testing.T) {
	v := newVolume(t, "128M", "")
	Connect(t, v.Address, 5, "sub", Persistent).Subscribe("bulk", 1).Leave()
	pub := Connect(t, v.Address, 5, "pub")
	pub.Publish(Text("bulk", 1, "kept"))
	v.shutDown()
	pub.Offer(Text("bulk", 1, "never acknowledged"))
	Eventually(t, "the log shows it", func() bool { return strings.Contains(v.Log(), "the store cannot write") || !v.Running() })
	pub.Quiet()
	local, other := Connect(t, v.Address, 5, "local").Subscribe("local", 1), Connect(t, v.Address, 5, "other")
	Equal(t, "PUBACK", other.Acked(wire.Puback, other.Offer(Text("bulk", 1, "refused"))), wire.QuotaExceeded)
	other.Publish(Text("local", 1, "x"))
	local.Take("x")
	v.remount()
	Check(t, v.Start())
	Connect(t, v.Address, 5, "sub", Persistent).Take("kept")
}
