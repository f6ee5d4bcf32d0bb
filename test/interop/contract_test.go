//go:build interop

package interop_test

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"weir/broker/mqtt/wire"
	"weir/broker/props"
	"weir/internal/load"
	. "weir/test/harness"
	"weir/test/rig"
)

// upstream is a real server, and one protocol to bridge to it with.
type upstream struct {
	scheme, address string
	// stomp is where a test plays the data centre's own programs.
	stomp string
	// once means that the server drops what is sent again.
	once bool
	// queues means that commands come from a queue, and not from a subscription.
	queues bool
}

// uplink is one case's gateway. Its topics start with a level of its own.
type uplink struct {
	upstream
	*Gateway
	link *rig.Link
	site string
}

func (u *uplink) dataCentre(t *testing.T) *Stomp {
	return ConnectStomp(t, u.stomp, "host:/", "login:guest", "passcode:guest")
}

func (u *uplink) await(t *testing.T, state string) {
	t.Helper()
	Eventually(t, "the bridge is "+state, func() bool { return u.Status().Bridges[0].State == state })
}

// numbers takes messages until it has had 0 to n-1 in order. Some may come again.
func numbers(t *testing.T, n int, next func() []byte) {
	t.Helper()
	for want := 0; want < n; {
		switch got := Must(strconv.Atoi(string(next())))(t); {
		case got == want:
			want++
		case got > want:
			t.Fatalf("got %d before %d", got, want)
		}
	}
}

// contract is what every driver does, with every server.
var contract = map[string]func(*testing.T, *uplink){
	"a backlog crosses a link that is cut and that goes silent": func(t *testing.T, u *uplink) {
		const total = 3000
		var checker load.Checker
		far := u.dataCentre(t).Subscribe("/topic/" + u.site + ".readings")
		u.link.Swallow.Store(true)
		pub, readings := Connect(t, u.Address, 5, "pub"), load.NewReadings(100)
		for i := range uint64(total) {
			pub.Publish(wire.Message{Topic: u.site + "/readings", Payload: readings.Append(nil, 0, i)})
		}
		u.await(t, "connecting")
		u.link.Rate.Store(300_000)
		u.link.Swallow.Store(false)
		for checker.Distinct < total && checker.Skips == 0 {
			before := checker.Distinct
			if checker.Take(far.Message().Body); checker.Distinct > before && checker.Distinct%1000 == 500 {
				u.link.Cut()
			}
		}
		Eventually(t, "all are confirmed", func() bool { return u.Status().Bridges[0].Routes[0].Delivered == total })
		Equal(t, "out of order", checker.Skips, 0)
		Equal(t, "repeats from a server that drops them", u.once && checker.Repeats > 0, false)
		Equal(t, "dead-lettered", u.Queue("queue/DLQ").Depth, 0)
	},
	"a message keeps its bytes and its headers": func(t *testing.T, u *uplink) {
		far, payload := u.dataCentre(t).Subscribe("/topic/"+u.site+".a"), Noise(300_000)
		Connect(t, u.Address, 5, "pub").Publish(wire.Message{Topic: u.site + "/a", QoS: 1, Expiry: 600, Props: props.AppendUser(nil, "unit", "°C"), Payload: []byte(payload)})
		m := far.Message()
		Equal(t, "the payload is whole", string(m.Body) == payload, true)
		Equal(t, "a property", m.Get("unit"), "°C")
		if u.scheme != "mqtt" {
			Equal(t, "where it is from", m.Get("weir_topic")+" "+m.Get("weir_gateway"), u.site+"/a "+u.Config.Name)
			Equal(t, "when", time.Since(time.UnixMilli(Must(strconv.ParseInt(m.Get("weir_received"), 10, 64))(t))).Abs() < time.Minute, true)
		}
	},
	"commands come down, with those sent during an outage": func(t *testing.T, u *uplink) {
		near, far, to := Connect(t, u.Address, 5, "near"), u.dataCentre(t), "/topic/cmd."+u.site+".valve"
		if u.queues {
			to = strings.Replace(to, "/topic/", "/queue/", 1)
		}
		near.Request(0, wire.Filter{Filter: "cmd/#"})
		Eventually(t, "the bridge has subscribed", func() bool { far.Send(to, "0", "persistent:true"); return u.Status().Bridges[0].Received > 0 })
		Equal(t, "its topic", near.Message().Topic, "cmd/"+u.site+"/valve")
		u.Stop()
		for i := range 20 {
			far.Send(to, fmt.Sprint(i), "persistent:true")
		}
		u.link.Swallow.Store(true)
		near = Connect(t, u.Restart().Address, 5, "near")
		near.Request(0, wire.Filter{Filter: "cmd/#"})
		u.link.Swallow.Store(false)
		numbers(t, 20, func() []byte { return near.Message().Payload })
	},
}

func (server upstream) meets(t *testing.T) {
	var cases sync.WaitGroup
	var n int
	in := `filter = "cmd/SITE/#"`
	if server.queues {
		in = "address = \"cmd.SITE.valve\"\nrouting = \"anycast\""
	}
	for name, check := range contract {
		n++
		u := &uplink{upstream: server, site: fmt.Sprint(server.scheme, n)}
		cases.Go(func() {
			t.Run(server.scheme+"/"+name, func(t *testing.T) {
				u.link = Must(rig.NewLink(server.address, 20*time.Millisecond))(t)
				t.Cleanup(u.link.Close)
				u.Gateway = Start(t, strings.ReplaceAll(`[[bridge]]
name = "dc"
servers = ["%s://guest:guest@%s"]
client_id = "SITE"
timeout = "4s"
keep_alive = "2s"
[[bridge.out]]
filter = "SITE/#"
[[bridge.in]]
`+in, "SITE", u.site), server.scheme, u.link.Address())
				u.await(t, "connected")
				check(t, u)
			})
		})
	}
	cases.Wait()
}

func TestContractWithWeir(t *testing.T) {
	t.Parallel()
	stomp := rig.FreeAddress()
	p := startWeir(t, "[[listener]]\nurl = \"stomp://%s\"", stomp)
	upstream{scheme: "mqtt", address: p.Address, stomp: stomp, once: true}.meets(t)
	upstream{scheme: "stomp", address: stomp, stomp: stomp, once: true}.meets(t)
}

func TestContractWithArtemis(t *testing.T) {
	t.Parallel()
	p := Run(rig.NewArtemis(peers(t), t.TempDir()))(t)
	upstream{scheme: "amqp", address: p.Address, stomp: p.Address, once: true}.meets(t)
	upstream{scheme: "stomp", address: p.Address, stomp: p.Address, once: true}.meets(t)
}

func TestContractWithClassic(t *testing.T) {
	t.Parallel()
	amqp := rig.FreeAddress()
	p := Run(rig.NewClassic(peers(t), t.TempDir(), "amqp://"+amqp+"?transport.transformer=jms"))(t)
	upstream{scheme: "amqp", address: amqp, stomp: p.Address}.meets(t)
	upstream{scheme: "stomp", address: p.Address, stomp: p.Address}.meets(t)
}

func TestContractWithRabbitMQ(t *testing.T) {
	t.Parallel()
	stomp := rig.FreeAddress()
	p := Run(rig.NewRabbitMQ(peers(t), t.TempDir(), stomp, Run(rig.NewPortMapper(peers(t), t.TempDir()))(t)))(t)
	Eventually(t, "it serves STOMP", (&rig.Process{Address: stomp}).Listening)
	upstream{scheme: "amqp", address: p.Address, stomp: stomp, queues: true}.meets(t)
	upstream{scheme: "stomp", address: stomp, stomp: stomp}.meets(t)
}
