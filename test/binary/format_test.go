package binary_test

import (
	"archive/zip"
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"weir/broker/admin"
	"weir/broker/mqtt/wire"
	"weir/storage"
	. "weir/test/harness"
	"weir/test/rig"
)

var newFolder = flag.String("new-folder", "", "where to save a data folder of this version's format, to keep in testdata")

// keptUpstream is fixed, as a QoS 2 exchange is kept with its server's address.
const keptUpstream = "127.0.0.1:19883"

const keptConfig = `max_size = "256MiB"
[[listener]]
url = "stomp://%s"
[[listener]]
url = "mqttsn://%s"
[[queue]]
name = "jobs"
retention = "876000h"
[[bridge]]
name = "dc"
client_id = "box"
servers = ["mqtt://%s"]
monthly_budget = "1GB"
[[bridge.out]]
filter = "up"
qos = 2
`

// keeper is a gateway that has a use for every kind of record.
type keeper struct {
	*rig.Process
	t              *testing.T
	stompAt, udpAt string
	upstream       net.Listener
}

func newKeeper(t *testing.T) *keeper {
	k := &keeper{t: t, stompAt: rig.FreeAddress(), udpAt: rig.FreeAddress(), upstream: Must(net.Listen("tcp", keptUpstream))(t)}
	t.Cleanup(func() { _ = k.upstream.Close() })
	k.Process = Must(rig.NewWeir(binary, t.TempDir(), fmt.Sprintf(keptConfig, k.stompAt, k.udpAt, k.upstream.Addr())))(t)
	return k
}

func (k *keeper) run(pattern string, args ...string) {
	k.t.Helper()
	expect(k.t, true, pattern, "", append(args, "--config="+filepath.Join(k.Dir, "config"))...)
}

// lasting connects with a session that never expires.
func (k *keeper) lasting(id string, options ...Option) *Peer {
	return Connect(k.t, k.Address, 5, id, append(options, Expiry(1<<32-1))...)
}

const (
	// keptValues is more retained values than a new subscription is given at once.
	keptValues = 600
	// fleet is more queues than the head of a commit lists by itself.
	fleet = 150
)

func value(n int) string { return fmt.Sprintf("%0800d", n) }

// write leaves some of the state checkpointed, and the rest as a kill leaves it.
func (k *keeper) write() {
	t := k.t
	Run(k.Process, nil)(t)
	k.lasting("office").Subscribe("a/#", 2).Subscribe("$share/g/b", 1).Leave()
	ConnectStomp(t, k.stompAt, "client-id:c").Subscribe("/topic/a.#", "durable-subscription-name:d", "selector:k = 'v'").Leave()
	for n := range fleet {
		k.lasting(fmt.Sprint(n)).Subscribe("a/#", 1).Leave()
	}
	sender := ConnectStomp(t, k.stompAt).Send("/queue/jobs", "done").Send("/queue/made", "once", "_AMQ_DUPL_ID:1").Send("/topic/a.x", "sealed", "k:v")
	worker := ConnectStomp(t, k.stompAt).Subscribe("/queue/jobs", "ack:client")
	worker.Settle("ACK", worker.Take("done")).Leave()
	sender.Send("/queue/jobs", "low").Send("/queue/jobs", "high", "priority:9").Send("/queue/made", "later", "AMQ_SCHEDULED_TIME:7258118400000")
	pub := k.lasting("pub")
	for n := range keptValues {
		pub.Publish(Retained(fmt.Sprintf("kept/%03d", n), value(n)))
	}
	k.lasting("slow", func(p *wire.Packet) { p.Properties.ReceiveMaximum = 1 }).Subscribe("kept/#", 1).Message()
	k.run("", "queues", "pause", "made")
	Accept(t, k.upstream)
	Equal(t, "exit code", k.Signal(syscall.SIGTERM), 0)

	Check(t, k.Start())
	up, pub := Accept(t, k.upstream), k.lasting("pub", Will("a/will", 0))
	k.lasting("exact").Subscribe("c", 2).Leave()
	pub.Publish(Text("b", 1, "shared"))
	pub.Publish(Text("up", 1, "bridged"))
	up.Ack(wire.Pubrec, up.Take("bridged").ID)
	up.Frame(wire.Pubrel)
	pub.Acked(wire.Pubrec, pub.Offer(wire.Message{Topic: "c", QoS: 2, ID: 9, Payload: []byte("half way")}))
	exact := k.lasting("exact")
	exact.Ack(wire.Pubrec, exact.Take("half way").ID)
	exact.Frame(wire.Pubrel)
	sensor := DialSensor(t, k.udpAt).Connect("sensor", false)
	sensor.Register("first")
	sensor.Subscribe("down", 1)
	k.run("", "bridges", "pause", "dc")
	pub.Publish(Text("up", 1, "waiting"))
	pub.Publish(Text("down", 1, "for the sensor"))
	k.Kill()
}

func (k *keeper) check() {
	t := k.t
	k.run(`No damage`, "store", "verify")
	Run(k.Process, nil)(t)
	k.run(`(?i)paused`, "bridges", "list")
	k.run("", "bridges", "resume", "dc")
	up := Accept(t, k.upstream, func(p *wire.Packet) { p.SessionPresent = true })
	up.Frame(wire.Pubrel)
	up.Take("waiting")

	pub, exact := k.lasting("pub"), k.lasting("exact")
	exact.Frame(wire.Pubrel)
	pub.Acked(wire.Pubrec, pub.Offer(wire.Message{Topic: "c", QoS: 2, ID: 9, Dup: true, Payload: []byte("half way")}))
	exact.Quiet()
	office, got := k.lasting("office"), map[string]bool{}
	for range 3 {
		got[string(office.Message().Payload)] = true
	}
	Equal(t, "the office's messages", got, map[string]bool{"sealed": true, "shared": true, "a/will": true})
	for n := range fleet {
		k.lasting(fmt.Sprint(n)).Take("sealed")
	}
	slow := k.lasting("slow")
	for n := range keptValues {
		slow.Take(value(n))
	}
	sensor := DialSensor(t, k.udpAt).Connect("sensor", false)
	Equal(t, "the sensor's topic id", sensor.Learn("down"), 2)
	sensor.Take(2, "for the sensor")

	sender := ConnectStomp(t, k.stompAt).Send("/queue/made", "again", "_AMQ_DUPL_ID:1").Send("/topic/a.x", "unselected").Send("/topic/a.x", "new", "k:v")
	Equal(t, "the durable subscription", ConnectStomp(t, k.stompAt, "client-id:c").Subscribe("/topic/a.#", "durable-subscription-name:d", "selector:k = 'v'").Bodies(2), "sealed new")
	made := Queue(Must(k.Status())(t), "queue/made")
	Equal(t, "the paused queue", fmt.Sprint(made.Depth, made.Scheduled, made.Paused), "2 1 true")
	k.run("", "replay", "jobs", "--since", "876000h")
	Equal(t, "jobs", sender.Subscribe("/queue/jobs").Bodies(3), "high low done")
	Equal(t, "damage", Must(k.Status())(t).Disk.Damage, nil)
	k.Kill()
	Check(t, k.upstream.Close())
}

func TestEveryFormatOpensWhole(t *testing.T) {
	t.Parallel()
	k := newKeeper(t)
	k.write()
	if data := filepath.Join(k.Dir, "data"); *newFolder != "" {
		f := Must(os.Create(*newFolder))(t)
		archive := zip.NewWriter(f)
		Check(t, errors.Join(os.Remove(filepath.Join(data, admin.SocketName)), os.Remove(filepath.Join(data, "last-good-config")), os.Truncate(filepath.Join(data, "LOCK"), 0)))
		Check(t, errors.Join(archive.AddFS(os.DirFS(data)), archive.Close(), f.Close()))
	}
	k.check()
	for format := 1; format <= storage.Format; format++ {
		archive := Must(zip.OpenReader(fmt.Sprintf("testdata/format-%d.zip", format)))(t)
		k := newKeeper(t)
		Check(t, errors.Join(os.CopyFS(filepath.Join(k.Dir, "data"), archive), archive.Close()))
		k.check()
	}
}
