//go:build disk

package disk_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"weir/broker/admin"
	"weir/internal/load"
	. "weir/test/harness"
	"weir/test/rig"
)

var cuts = flag.Int("cuts", 30, "how many times to cut the power")

// watch returns what waits until a file whose name starts so is made or written in a folder of the store.
func (v *volume) watch(folder, prefix string) (await func()) {
	fd := Must(unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC))(v.t)
	events := os.NewFile(uintptr(fd), "inotify")
	Must(unix.InotifyAddWatch(fd, filepath.Join(v.mount, folder), unix.IN_CREATE|unix.IN_MODIFY))(v.t)
	return func() {
		defer events.Close()
		Check(v.t, events.SetReadDeadline(time.Now().Add(rig.Patience)))
		for buf := make([]byte, 4096); !strings.Contains(string(buf[:Must(events.Read(buf))(v.t)]), "\x00"+prefix); {
			clear(buf)
		}
	}
}

// thinOut leaves the store short of room, with a few live messages in each segment, and returns how many.
func (v *volume) thinOut() (survivors int) {
	Connect(v.t, v.Address, 5, "bulk", Persistent).Subscribe("bulk", 1).Leave()
	pub, noise := Connect(v.t, v.Address, 5, "pub"), Noise(256<<10)
	for ; Must(v.Status())(v.t).Disk.RoomBytes > 3<<20; survivors++ {
		pub.Publish(Text("bulk", 1, noise))
		pub.Publish(Text("sparse", 1, fmt.Sprint(survivors)))
	}
	Must(admin.Call[admin.Progress](context.Background(), v.mount, "queues/purge", admin.Pick{Queue: "session/bulk"}))(v.t)
	return survivors
}

func TestNothingAcknowledgedIsLostInAPowerCut(t *testing.T) {
	v, random := newVolume(t, `max_size = "24MiB"`), rand.New(rand.NewPCG(1, 1))
	target, readings := load.Target{URL: v.URL()}, load.NewReadings(128)
	var checker load.Checker
	Collect(t, target, 1, &checker)()
	Connect(t, v.Address, 5, "sparse", Persistent).Subscribe("sparse", 1).Leave()
	made, total := map[string]int{}, 0
	// After its moment begins, each cut comes at a random point of what that takes.
	cut := func(moment string, within time.Duration) {
		time.Sleep(time.Duration(random.Int64N(int64(within)) >> random.IntN(4)))
		if total++; v.cutPower() && moment == "recovery" {
			moment = "just after recovery"
		}
		made[moment]++
	}
	for round := 0; total < *cuts; round++ {
		Connect(t, v.Address, 5, "state").Publish(Retained("round", fmt.Sprint(round)))
		var progress load.Progress
		moment := []string{"load", "rotation", "checkpoint", "load", "copying", "rotation", "load", "checkpoint"}[round%8]
		window, survivors := []int{1, 20, 1000}[random.IntN(3)], 0
		enough := 1 + random.Uint64N(uint64(min(100*window, 60000)))
		await := func() {
			Eventually(t, "enough is acknowledged", func() bool { return progress.Acknowledged.Load() >= enough })
		}
		switch moment {
		case "rotation":
			await, window = v.watch("segments", "0"), 1000
		case "checkpoint":
			await, window = v.watch("state", "mirror"), 1000
		case "copying":
			await, window = v.watch("segments", "incomplete"), 1
			survivors = v.thinOut()
		}
		sensor := Must(target.Sensor(round, byte(1+random.IntN(2)), window, readings, &progress))(t)
		go func() { _ = sensor.Send(min(100000, 2000*window)) }()
		await()
		cut(moment, 30*time.Millisecond)
		<-sensor.Done()
		for ; random.IntN(4) == 0; cut("recovery", 40*time.Millisecond) {
			await = v.watch(".", "LOCK")
			Check(t, v.Launch())
			await()
		}

		Check(t, v.Start())
		Connect(t, v.Address, 5, "state").Subscribe("round", 1).Take(fmt.Sprint(round))
		before := checker.Snapshot().Distinct
		stop := Collect(t, target, 1, &checker)
		AwaitReadings(t, &checker, before+progress.Acknowledged.Load())
		sparse := Connect(t, v.Address, 5, "sparse", Persistent)
		for n := range survivors {
			sparse.Take(fmt.Sprint(n))
		}
		Eventually(t, "the queues are empty", func() bool {
			status := Must(v.Status())(t)
			return Queue(status, "session/collector").Depth+Queue(status, "session/sparse").Depth == 0 && status.Disk.RoomBytes > 10<<20
		})
		sparse.Leave()
		stop()
		Equal(t, "damage", Must(v.Status())(t).Disk.Damage, nil)
	}
	t.Logf("%d cuts, by moment %v; messages %+v", total, made, checker.Snapshot())
}
