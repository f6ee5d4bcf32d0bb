//go:build disk

package disk_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"weir/broker/mqtt/wire"
	. "weir/test/harness"
)

// fill publishes numbered messages until it is refused, and returns the next number.
func (v *volume) fill(next int, payload string) int {
	pub := Connect(v.t, v.Address, 5, "pub")
	for pub.Acked(wire.Puback, pub.Offer(Text("bulk", 1, fmt.Sprint(next, payload)))) == wire.Success {
		next++
	}
	return next
}

// crowd takes all the free space, as another process might.
func (v *volume) crowd(name string) {
	other, page := Must(os.Create(filepath.Join(v.mount, name)))(v.t), make([]byte, 4096)
	for _, err := other.Write(page); err == nil; {
		_, err = other.Write(page)
	}
	Check(v.t, errors.Join(other.Sync(), other.Close()))
}

func (v *volume) localTrafficFlows() {
	local := Connect(v.t, v.Address, 5, "local").Subscribe("local", 1)
	Connect(v.t, v.Address, 5, "other").Publish(Text("local", 1, "x"))
	local.Take("x")
}

func (v *volume) drain(from, to int, payload string) {
	sub := Connect(v.t, v.Address, 5, "sub", Persistent)
	for ; from < to; from++ {
		sub.Take(fmt.Sprint(from, payload))
	}
	sub.Leave()
}

// health runs weir health, and returns its complaint.
func (v *volume) health() string {
	out, err := exec.Command(binary, "health", "--data-dir", v.mount).CombinedOutput()
	if err == nil {
		return ""
	}
	return string(out)
}

func TestFullVolumeRefusesDrainsAndAcceptsAgain(t *testing.T) {
	v, payload := newVolume(t, ""), Noise(200<<10)
	Connect(t, v.Address, 5, "sub", Persistent).Subscribe("bulk", 1).Leave()
	accepted := v.fill(0, payload)
	if accepted < 300 {
		t.Fatalf("only %d messages fitted", accepted)
	}
	v.crowd("other")
	v.cutPower()
	Check(t, v.Start())
	v.localTrafficFlows()
	v.drain(0, accepted, payload)
	Eventually(t, "there is room", func() bool { return Must(v.Status())(t).Disk.RoomBytes > 30<<20 })
	Equal(t, "it accepts again", v.fill(0, payload) > 100, true)
}

// A segment here is about 7 MiB, so the disk fills before, at and after a rotation.
func TestAnotherProcessFillsTheDiskBetweenTwoMessages(t *testing.T) {
	v, payload := newVolume(t, ""), Noise(1<<20)
	Connect(t, v.Address, 5, "sub", Persistent).Subscribe("bulk", 1).Leave()
	for before := range 9 {
		pub := Connect(t, v.Address, 5, "pub")
		for n := range before {
			pub.Publish(Text("bulk", 1, fmt.Sprint(n, payload)))
		}
		v.crowd("other")
		accepted := v.fill(before, payload)
		v.crowd("more")
		v.localTrafficFlows()
		Equal(t, "a full disk is no reason to restart", v.health(), "")
		v.drain(0, accepted, payload)
		Check(t, errors.Join(os.Remove(filepath.Join(v.mount, "other")), os.Remove(filepath.Join(v.mount, "more"))))
		Eventually(t, "it has recovered, and has its ballast back", func() bool {
			_, err := os.Stat(filepath.Join(v.mount, "ballast"))
			status := Must(v.Status())(t)
			return err == nil && status.StoreError == "" && status.Disk.RoomBytes > 70<<20
		})
	}
	Equal(t, "damage", Must(v.Status())(t).Disk.Damage, nil)
}

func TestFailedFileSystemIsNeverFollowedByAnAcknowledgement(t *testing.T) {
	for name, fail := range map[string]func(*volume){"I/O errors": (*volume).shutDown, "read-only": (*volume).turnReadOnly} {
		t.Run(name, func(t *testing.T) {
			v := newVolume(t, "")
			Connect(t, v.Address, 5, "sub", Persistent).Subscribe("bulk", 1).Leave()
			pub := Connect(t, v.Address, 5, "pub")
			pub.Publish(Text("bulk", 1, "kept"))
			fail(v)
			pub.Offer(Text("bulk", 1, Noise(1<<20)))
			Eventually(t, "the log shows it", func() bool { return strings.Contains(v.Log(), "the store cannot write") || !v.Running() })
			pub.Quiet()
			other := Connect(t, v.Address, 5, "pub2")
			Equal(t, "PUBACK", other.Acked(wire.Puback, other.Offer(Text("bulk", 1, "refused"))), wire.QuotaExceeded)
			v.localTrafficFlows()
			Equal(t, "the status shows it", Must(v.Status())(t).StoreError != "", true)
			Equal(t, "health shows it", v.health() != "", true)
			v.remount()
			Check(t, v.Start())
			Connect(t, v.Address, 5, "sub", Persistent).Take("kept")
		})
	}
}
