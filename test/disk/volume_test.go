//go:build disk

// Package disk_test runs Weir on file systems of its own, which it fills and
// cuts the power to. It needs root, for loop devices.
package disk_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	. "weir/test/harness"
	"weir/test/rig"
)

var binary string

func TestMain(m *testing.M) { WithBinary(m, &binary) }

// volume is a gateway whose data folder is an ext4 file system of 128 MiB, in a file.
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

func newVolume(t *testing.T, config string) *volume {
	dir := t.TempDir()
	v := &volume{t: t, image: filepath.Join(dir, "image"), mount: filepath.Join(dir, "data")}
	Check(t, os.Mkdir(v.mount, 0o700))
	v.run("mkfs.ext4", "-q", "-b", "4096", "-m", "0", "-e", "remount-ro", v.image, "128M")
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

// turnReadOnly has ext4 do what it does on finding an error.
func (v *volume) turnReadOnly() {
	device := strings.TrimSpace(string(Must(exec.Command("findmnt", "-no", "SOURCE", v.mount).Output())(v.t)))
	Check(v.t, os.WriteFile(filepath.Join("/sys/fs/ext4", filepath.Base(device), "trigger_fs_error"), []byte("a test"), 0))
}

// cutPower ends the gateway as a power cut would, and reports whether it had
// started to serve. It is frozen first: otherwise the shutdown could spoil a
// sync under way, which a real disk would not.
func (v *volume) cutPower() (serving bool) {
	Check(v.t, syscall.Kill(v.Pid(), syscall.SIGSTOP))
	Eventually(v.t, "every thread has stopped", func() bool {
		for _, thread := range Must(filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", v.Pid())))(v.t) {
			if stat, _ := os.ReadFile(thread); !strings.Contains(string(stat), ") T ") {
				return false
			}
		}
		return true
	})
	serving = v.Listening()
	witness := filepath.Join(v.mount, "unsynced")
	_ = os.WriteFile(witness, []byte("x"), 0o600) // the disk may be full
	v.shutDown()
	v.remount()
	if kept, _ := os.ReadFile(witness); len(kept) > 0 {
		v.t.Fatal("a write that was never synced outlasted the cut, so the test proves nothing")
	}
	_ = os.Remove(witness) // it may not be there; a file that is cut short is synced when it is closed
	return serving
}

func (v *volume) remount() {
	v.Kill()
	v.run("umount", v.mount)
	v.run("mount", "-o", "loop", v.image, v.mount)
}
