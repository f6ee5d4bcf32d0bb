//go:build torture

// Package torture_test runs every protocol at once through seeded faults, and
// holds what was acknowledged against what arrived.
package torture_test

import (
	"cmp"
	"context"
	"crypto/sha512"
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"weir"
	"weir/broker/admin"
	"weir/broker/mqtt/wire"
	"weir/internal/safefile"
	. "weir/test/harness"
	"weir/test/rig"
)

// The streams. Each is one publisher's numbered messages, on one topic.
const (
	atLeastOnce = "qos1"
	exactlyOnce = "qos2"
	overStomp   = "stomp"
	overHTTP    = "http"
	sensor      = "sensor"
	secret      = "secret"  // which the guest may not read
	forged      = "forged"  // which the guest may not send
	paired      = "paired"  // to two queues, in a transaction
	command     = "command" // from the data centre
)

const acl = "topic plant/sensor\nuser plant\ntopic #\nuser guest\ntopic read plant/#\ntopic deny plant/secret\n"

// config has one bridge that fails over, and one whose server drops duplicates.
const config = `[auth]
password_file = "passwd"
acl_file = "acl"
[reload]
watch = false
[mqttsn]
retry_interval = "300ms"
[[listener]]
url = "stomp://%s"
[[listener]]
url = "http://%s"
[[listener]]
url = "mqttsn://%s"
allow_anonymous = true
[[queue]]
name = "left"
[[queue]]
name = "right"
[[bridge]]
name = "pair"
servers = ["mqtt://%s", "stomp://%s"]
timeout = "2s"
failback_after = "1s"
[[bridge.out]]
filter = "plant/#"
[[bridge]]
name = "exact"
servers = ["mqtt://%s"]
timeout = "2s"
keep_alive = "2s"
max_in_flight = 1000
[[bridge.in]]
filter = "cmd"
[[bridge.out]]
filter = "plant/#"
name = "all"
`

// run is an edge gateway, its clients, and three upstream ones behind bad links.
type run struct {
	*ledger
	t                     *testing.T
	random                *rand.Rand
	edge                  *rig.Process
	stompAt, webAt, udpAt string
	web                   *http.Client
	upstreams             [3]*upstream
	// clockFile, unless it is empty, sets the edge's clock.
	clockFile string
	faults    []string

	actors        sync.WaitGroup
	subscriptions sync.Map
	stopSending   context.CancelFunc
}

type upstream struct {
	*Gateway
	*rig.Link
	sink *sink
	stop func()
}

// start runs the gateway, or runs it again, with a consumer of all that comes up.
func (u *upstream) start(t *testing.T) {
	u.stop()
	ctx, cancel := context.WithCancel(context.Background())
	all, done := Must(u.Restart().Subscribe(ctx, "/topic/plant/#", weir.SubscribeOptions{Durable: "all"}))(t), make(chan struct{})
	go func() {
		defer close(done)
		for d, err := all.Receive(ctx); err == nil; d, err = all.Receive(ctx) {
			u.sink.take(d.Payload)
			d.Ack()
		}
	}()
	u.stop = func() { cancel(); <-done }
}

func (r *run) write(name, text string) {
	Check(r.t, safefile.Replace(filepath.Join(r.edge.Dir, name), []byte(text), 0o600))
}

func (r *run) edit(name, old, with string) {
	r.write(name, strings.Replace(string(Must(os.ReadFile(filepath.Join(r.edge.Dir, name)))(r.t)), old, with, 1))
}

// newRun prepares one, and starts nothing of the edge's.
func newRun(t *testing.T, seed uint64) *run {
	r := &run{ledger: newLedger(), t: t, random: rand.New(rand.NewPCG(seed, 0)), web: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 4}}}
	r.stompAt, r.webAt, r.udpAt = rig.FreeAddress(), rig.FreeAddress(), rig.FreeAddress()
	plant := []string{atLeastOnce, exactlyOnce, overStomp, overHTTP, sensor, secret}
	pair := r.add(&sink{name: "the pair", streams: plant, scattered: true})
	for i, s := range []*sink{pair, pair, r.add(&sink{name: "the exact one", streams: plant, once: []string{exactlyOnce, overStomp, overHTTP}})} {
		stompAt := rig.FreeAddress()
		u := &upstream{Gateway: Configure(t, "[[listener]]\nurl = \"stomp://%s\"", stompAt), sink: s, stop: func() {}}
		u.Link = Must(rig.NewLink([]string{u.Gateway.Address, stompAt}[i%2], 10*time.Millisecond))(t)
		u.start(t)
		t.Cleanup(func() { u.stop(); u.Link.Close() })
		r.upstreams[i] = u
	}
	text := fmt.Sprintf(config, r.stompAt, r.webAt, r.udpAt, r.upstreams[0].Link.Address(), r.upstreams[1].Link.Address(), r.upstreams[2].Link.Address())
	r.edge = Must(rig.NewWeir(binary, t.TempDir(), text))(t)
	var passwords string
	for _, user := range []string{"plant", "guest"} {
		sum := sha512.Sum512([]byte(user + "sal"))
		passwords += user + ":$6$c2Fs$" + base64.StdEncoding.EncodeToString(sum[:]) + "\n"
	}
	r.write("passwd", passwords)
	r.write("acl", acl)
	return r
}

func (r *run) subscribed(s *sink) { r.subscriptions.Store(s.name, true) }

func (r *run) keep(life context.Context, actors ...actor) {
	for _, act := range actors {
		r.actors.Go(func() {
			for ; life.Err() == nil; time.Sleep(20 * time.Millisecond) {
				ctx, cancel := context.WithCancel(life)
				_ = act(ctx)
				cancel()
			}
		})
	}
}

// start runs the edge and its consumers, and once they have subscribed, the publishers.
func (r *run) start() *run {
	Run(r.edge, nil)(r.t)
	life, end := context.WithCancel(context.Background())
	r.t.Cleanup(func() { end(); r.actors.Wait() })
	open := []string{atLeastOnce, exactlyOnce, overStomp, overHTTP, sensor}
	r.keep(life,
		r.consumeMQTT("plant", "plant/#", r.add(&sink{name: "mqtt", streams: append([]string{secret}, open...), once: []string{exactlyOnce}})),
		r.consumeMQTT("plant", "cmd", r.add(&sink{name: "commands", streams: []string{command}})),
		r.consumeStomp("guest", "destination:/topic/plant.#\ndurable-subscription-name:d", r.add(&sink{name: "guest", streams: open})),
		r.consumeStomp("plant", "destination:/queue/left", r.add(&sink{name: "left", streams: []string{paired}})),
		r.consumeHTTP("right", r.add(&sink{name: "right", streams: []string{paired}})),
		r.consumeSensor(r.add(&sink{name: "display", streams: []string{sensor}})))
	Eventually(r.t, "every consumer has subscribed", func() bool {
		count := 0
		r.subscriptions.Range(func(_, _ any) bool { count++; return true })
		return count == 6 && r.upstreams[2].Status().Connected > 0 && len(call[struct{ Subscriptions []struct{} }](r.upstreams[2].Config.Storage.Dir, "clients/inspect",
			weir.ClientRequest{ID: r.upstreams[2].Status().Clients[0].ID}).Subscriptions) > 0
	})
	var sending context.Context
	sending, r.stopSending = context.WithCancel(life)
	edge := r.edge.Address
	r.keep(sending,
		r.publishMQTT(edge, "plant", atLeastOnce, "plant/qos1", wire.V311, 1, 1+r.random.Uint64N(40)),
		r.publishMQTT(edge, "plant", exactlyOnce, "plant/qos2", wire.V5, 2, 1+r.random.Uint64N(8)),
		r.publishMQTT(edge, "plant", secret, "plant/secret", wire.V5, 1, 1),
		r.publishMQTT(edge, "guest", forged, "plant/forged", wire.V5, 1, 1),
		r.publishMQTT(r.upstreams[2].Gateway.Address, "", command, "cmd", wire.V5, 1, 2),
		r.publishStomp(overStomp, true, func(n uint64, body string) string {
			return fmt.Sprintf("SEND\ndestination:/topic/plant.stomp\n_AMQ_DUPL_ID:%d\nreceipt:r\n\n%s\x00", n, body)
		}),
		r.publishStomp(paired, false, func(n uint64, body string) string {
			send := fmt.Sprintf("SEND\ndestination:/queue/%%s\ntransaction:t\nodd:%d\n\n%s\x00", n%2, body)
			return "BEGIN\ntransaction:t\n\n\x00" + fmt.Sprintf(send, "left") + fmt.Sprintf(send, "right") + "COMMIT\ntransaction:t\nreceipt:r\n\n\x00"
		}),
		r.publishHTTP(overHTTP), r.publishSensor())
	return r
}

// call asks a gateway, and gives nothing if it cannot.
func call[Answer, Request any](dir, path string, request Request) Answer {
	answer, _ := admin.Call[Answer](context.Background(), dir, path, request)
	return answer
}

// flow waits until every stream has had some more acknowledged.
func (r *run) flow() {
	for _, stream := range []string{atLeastOnce, exactlyOnce, overStomp, overHTTP, sensor, secret, paired, command} {
		enough := r.count(stream) + 1 + r.random.Uint64N(12)
		Eventually(r.t, fmt.Sprintf("%s flows after %v", stream, r.faults[max(0, len(r.faults)-5):]), func() bool { return r.count(stream) >= enough })
	}
}

// The faults. Those that leave the edge's process running come first.
var (
	outages = []string{"cut", "swallow", "heal", "heal", "restart upstream", "reload", "takeover", "backup", "switch"}
	faults  = append([]string{"kill", "kill", "kill", "stop", "step"}, outages...)
)

func (r *run) inflict(fault string) {
	u, dir := r.upstreams[r.random.IntN(3)], filepath.Join(r.edge.Dir, "data")
	switch r.faults = append(r.faults, fault); fault {
	case "kill", "stop":
		r.edge.Signal(map[string]syscall.Signal{"kill": syscall.SIGKILL, "stop": syscall.SIGTERM}[fault])
		Check(r.t, r.edge.Start())
	case "step":
		if skew := []int{0, 50 * 365, -57 * 365, -1, 1}[r.random.IntN(5)]; r.clockFile != "" {
			r.write(filepath.Base(r.clockFile), fmt.Sprintf("%+d\n", skew*24*3600))
		}
	case "cut":
		u.Cut()
	case "swallow":
		u.Swallow.Store(true)
	case "heal":
		r.heal()
	case "restart upstream":
		u.start(r.t)
	case "reload":
		r.edit("config", "max_in_flight = ", "max_in_flight = "+fmt.Sprint(100+r.random.IntN(1000))+" # ")
		Must(admin.Call[weir.ReloadStatus](context.Background(), dir, "reload", weir.ReloadOptions{}))(r.t)
	case "takeover":
		ctx, cancel := context.WithCancel(context.Background())
		// The client may take its session back before this has been greeted.
		_, _ = dialMQTT(ctx, r.edge.Address, "plant", []string{"mqtt", "commands", atLeastOnce, exactlyOnce}[r.random.IntN(4)], wire.V5)
		cancel()
	case "backup":
		call[admin.None](dir, "backup", admin.None{})
	case "switch":
		call[admin.None](dir, "bridges/switch", weir.SwitchRequest{Bridge: "pair"})
	}
}

// heal mends the links. One that has swallowed a part of a stream is cut, as TCP would have it.
func (r *run) heal() {
	for _, u := range r.upstreams {
		if u.Swallow.Load() {
			u.Cut()
			u.Swallow.Store(false)
			u.Cut()
		}
	}
}

// finish lets everything drain, until nothing is owed or nothing has come for so long, and returns the broken promises.
func (r *run) finish(patience time.Duration) (broken map[string]string) {
	r.heal()
	r.flow()
	r.stopSending()
	for progress, moving := uint64(0), true; moving; {
		moving = rig.Within(patience, func() bool {
			was := progress
			time.Sleep(20 * time.Millisecond) // asking holds the ledger up
			broken, progress = r.owed()
			return progress > was || cmp.Or(broken[loss], broken[torn]) == ""
		}) && cmp.Or(broken[loss], broken[torn]) != ""
	}
	return broken
}
