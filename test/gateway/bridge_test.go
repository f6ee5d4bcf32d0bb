package gateway_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	mochi "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/hooks/auth"
	"github.com/mochi-mqtt/server/v2/listeners"
	"github.com/mochi-mqtt/server/v2/packets"

	"weir"
	"weir/broker/mqtt/wire"
	"weir/broker/props"
	"weir/internal/load"
	. "weir/test/harness"
	"weir/test/rig"
)

const (
	bridgeTo  = "[[bridge]]\nname = \"dc\"\nservers = [\"mqtt://%s\"]\n"
	plantOut  = "\n[[bridge.out]]\nfilter = \"plant/#\"\n"
	plantIn   = "\n[[bridge.in]]\nfilter = \"plant/#\"\n"
	plantName = "bridge/dc/plant/#"
)

// startMochi runs an independent broker, which lets in the user "edge" alone if it has a password.
func startMochi(t *testing.T, address, password string) (server *mochi.Server, stop func()) {
	server = mochi.New(&mochi.Options{InlineClient: true, Logger: slog.New(slog.DiscardHandler)})
	rule := auth.AuthRule{Allow: true}
	if password != "" {
		rule.Username, rule.Password = "edge", auth.RString(password)
	}
	Check(t, server.AddHook(new(auth.Hook), &auth.Options{Ledger: &auth.Ledger{Auth: auth.AuthRules{rule}}}))
	Check(t, server.AddListener(listeners.NewTCP(listeners.Config{ID: "tcp", Address: address})))
	Check(t, server.Serve())
	stop = sync.OnceFunc(func() { _ = server.Close() })
	t.Cleanup(stop)
	return server, stop
}

func collectAt(t *testing.T, server *mochi.Server, checker *load.Checker) {
	Check(t, server.Subscribe("plant/#", 1, func(_ *mochi.Client, _ packets.Subscription, p packets.Packet) {
		checker.Lock()
		defer checker.Unlock()
		checker.Take(p.Payload)
	}))
}

// mockUpstream listens for a test that plays the server itself.
func mockUpstream(t *testing.T) net.Listener {
	l := Must(net.Listen("tcp", rig.FreeAddress()))(t)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func publishNumbers(p *Peer, from, to int) {
	for i := from; i < to; i++ {
		p.Publish(Text("plant/a", 1, fmt.Sprint(i)))
	}
}

func takeNumbers(p *Peer, from, to int) {
	for i := from; i < to; i++ {
		p.Take(fmt.Sprint(i))
	}
}

func TestBridgeMapsTopicsAndCarriesFlagsAndPropertiesBothWays(t *testing.T) {
	t.Parallel()
	address := rig.FreeAddress()
	server, _ := startMochi(t, address, "secret")
	far := Connect(t, address, 5, "far", func(p *wire.Packet) {
		c := &p.Connect
		c.UsernameFlag, c.PasswordFlag, c.Username, c.Password = true, true, []byte("edge"), []byte("secret")
	})
	far.Request(0, wire.Filter{Filter: "sites/#", Qos: 1, RetainAsPublished: true})
	g := Start(t, bridgeTo+`username = "edge"
password = "secret"
[[bridge.out]]
filter = "plant/alarm/#"
strip_prefix = "plant/"
add_prefix = "sites/7/"
[[bridge.out]]
filter = "plant/#"
strip_prefix = "plant/"
add_prefix = "sites/7/"
[[bridge.in]]
filter = "cmd/7/#"
strip_prefix = "cmd/7/"
add_prefix = "local/"`, address)
	near := Connect(t, g.Address, 5, "near")
	near.Request(0, wire.Filter{Filter: "local/#", Qos: 1, RetainAsPublished: true})
	describe := func(m *wire.Message) string {
		return fmt.Sprint(m.Topic, m.QoS, m.Retain, m.Props, m.Expiry > 0 && m.Expiry <= 600)
	}

	sent := wire.Message{Topic: "plant/alarm/1", Retain: true, Expiry: 600, Props: props.AppendUser(nil, "k", "v"), Payload: []byte("up")}
	near.Publish(sent)
	sent.Topic, sent.QoS = "sites/7/alarm/1", 1
	Equal(t, "upstream", describe(far.Take("up")), describe(&sent))
	near.Publish(Text("plant/b", 2, "once each"))
	far.Take("once each")

	Eventually(t, "the bridge has subscribed", func() bool { return len(server.Topics.Subscribers("cmd/7/x").Subscriptions) > 0 })
	sent.Topic, sent.Payload = "cmd/7/valve", []byte("down")
	far.Publish(sent)
	sent.Topic = "local/valve"
	Equal(t, "downstream", describe(near.Take("down")), describe(&sent))
}

func TestWrongLoginIsReportedAndNothingIsLost(t *testing.T) {
	t.Parallel()
	address := rig.FreeAddress()
	startMochi(t, address, "secret")
	g := Start(t, bridgeTo+plantOut, "edge:guess@"+address)
	publishNumbers(Connect(t, g.Address, 5, "pub"), 0, 3)
	Eventually(t, "the status says why", func() bool { return strings.Contains(g.Status().Bridges[0].Error, "bad user name or password") })
	Equal(t, "waiting", g.Status().Bridges[0].Waiting, 3)
	Equal(t, "the password shows", strings.Contains(g.Log.String()+fmt.Sprint(g.Status()), "guess"), false)
}

func TestBridgeOverEveryTransport(t *testing.T) {
	t.Parallel()
	upstream, pki := everyTransport(t, "")
	var checker load.Checker
	Collect(t, load.Target{URL: upstream.URL()}, 1, &checker)
	for i, url := range upstream.Listeners() {
		certs := fmt.Sprintf("ca_file = %q\ncert_file = %q\nkey_file = %q", pki.CA, pki.ClientCert, pki.ClientKey)
		if !strings.Contains(url, "tts:") && !strings.Contains(url, "wss:") {
			certs = ""
		}
		g := Start(t, "[[bridge]]\nname = \"dc\"\nservers = [%q]\n%s"+plantOut, url, certs)
		Readings(t, load.Target{URL: g.URL()}, 1, 200, uint64(i)*2000, uint64(i+1)*2000)
		Equal(t, "repeats", AwaitReadings(t, &checker, uint64(i+1)*2000), 0)
	}
}

func TestBridgeVerifiesItsServer(t *testing.T) {
	t.Parallel()
	upstream, _ := everyTransport(t, "")
	other := Must(rig.NewPKI(t.TempDir()))(t)
	for _, ca := range []string{"", other.CA} {
		g := Start(t, "[[bridge]]\nname = \"dc\"\nservers = [%q]\nca_file = %q"+plantOut, upstream.Listeners()[0], ca)
		Eventually(t, "the certificate is refused", func() bool { return strings.Contains(g.Status().Bridges[0].Error, "unknown authority") })
	}
}

func TestBridgeFailsOverInOrderAndReturnsAfterAnOutage(t *testing.T) {
	t.Parallel()
	third, silent := rig.FreeAddress(), mockUpstream(t)
	var checker load.Checker
	server, stop := startMochi(t, third, "")
	collectAt(t, server, &checker)
	g := Start(t, "[[bridge]]\nname = \"dc\"\nservers = [\"mqtt://%s\", \"mqtt://%s\", \"mqtt://%s\"]"+plantOut, rig.FreeAddress(), silent.Addr(), third)
	Readings(t, load.Target{URL: g.URL()}, 1, 128, 0, 500)
	AwaitReadings(t, &checker, 500)
	Equal(t, "server", g.Status().Bridges[0].Server, "mqtt://"+third)

	stop()
	Readings(t, load.Target{URL: g.URL()}, 0, 128, 500, 1000)
	Check(t, silent.Close())
	upstream := Configure(t, "")
	upstream.Config.Listeners[0].URL = "mqtt://" + silent.Addr().String()
	upstream.Config.Listeners = append(upstream.Config.Listeners, weir.ListenerConfig{URL: upstream.URL()})
	g.Stop()
	Collect(t, load.Target{URL: upstream.Restart().URL()}, 1, &checker)
	g.Restart()
	AwaitReadings(t, &checker, 1000)
}

func TestSwallowedLinkLosesNothing(t *testing.T) {
	t.Parallel()
	upstream := Start(t, "")
	var checker load.Checker
	Collect(t, load.Target{URL: upstream.URL()}, 1, &checker)
	link := Must(rig.NewLink(upstream.Address, 0))(t)
	defer link.Close()
	g := Start(t, bridgeTo+"timeout = \"500ms\"\nkeep_alive = \"1s\""+plantOut, link.Address())
	down := func(why string) {
		Eventually(t, "the link is noticed", func() bool { return strings.Contains(g.Log.String(), why) })
		link.Swallow.Store(false)
	}
	Readings(t, load.Target{URL: g.URL()}, 1, 128, 0, 5)
	AwaitReadings(t, &checker, 5)
	link.Swallow.Store(true)
	Readings(t, load.Target{URL: g.URL()}, 1, 128, 5, 50)
	down("no acknowledgement for 500ms")
	AwaitReadings(t, &checker, 50)

	Eventually(t, "the route is empty", func() bool { return g.Status().Bridges[0].Waiting == 0 })
	link.Swallow.Store(true)
	down("no answer to a ping")
	Readings(t, load.Target{URL: g.URL()}, 1, 128, 50, 51)
	AwaitReadings(t, &checker, 51)
}

func TestUpstreamThatAnswersPingsButAcknowledgesNothingIsLeft(t *testing.T) {
	t.Parallel()
	stuck, backup := mockUpstream(t), mockUpstream(t)
	g := Start(t, bridgeTo+"timeout = \"3s\"\nkeep_alive = \"1s\""+plantOut, rig.FreeAddress())
	publishNumbers(Connect(t, g.Address, 5, "pub"), 0, 20)
	g.Config.Bridges[0].Servers = []string{"mqtt://" + stuck.Addr().String(), "mqtt://" + backup.Addr().String()}
	g.Restart()
	server := Accept(t, stuck)
	for f, err := server.Next(); err == nil; f, err = server.Next() {
		if f.Type() == wire.Pingreq {
			_, _ = server.Write([]byte{wire.Pingresp << 4, 0}) // the bridge may have just left
		}
	}
	takeNumbers(Accept(t, backup), 0, 20)
	Equal(t, "the alarm", strings.Contains(g.Log.String(), "level=WARN msg=\"the upstream link is down\""), true)
}

func TestBridgeResendsInOrderWithinTheUpstreamsLimits(t *testing.T) {
	t.Parallel()
	upstream := mockUpstream(t)
	g := Start(t, bridgeTo+plantOut, upstream.Addr())
	pub := Connect(t, g.Address, 5, "pub")
	publishNumbers(pub, 0, 25)
	server := Accept(t, upstream, func(p *wire.Packet) { p.Properties.ReceiveMaximum = 20 })
	server.Take("0")
	for range 20 {
		server.Message()
	}
	Eventually(t, "the window is full", func() bool { q := g.Queue(plantName); return q.InFlight == 20 && q.Depth == 24 })
	Check(t, server.Close())

	publishNumbers(pub, 25, 30)
	pub.Publish(Retained("plant/a", "retained"))
	server = Accept(t, upstream)
	takeNumbers(server, 1, 30)
	Equal(t, "retain", server.Take("retained").Retain, true)
}

func TestUpstreamWithoutQoS1ConfirmsByAnsweringAPing(t *testing.T) {
	t.Parallel()
	upstream := mockUpstream(t)
	g := Start(t, bridgeTo+plantOut, upstream.Addr())
	Connect(t, g.Address, 5, "pub").Publish(Retained("plant/a", "retained"))
	server := Accept(t, upstream, func(p *wire.Packet) { p.Properties.RetainAvailableFlag, p.Properties.MaximumQosFlag = true, true })
	m := server.Take("retained")
	Equal(t, "QoS and retain", fmt.Sprint(m.QoS, m.Retain), "0 false")
	server.Frame(wire.Pingreq)
	Equal(t, "depth before the answer", g.Queue(plantName).Depth, 1)
	server.Send([]byte{wire.Pingresp << 4, 0})
	Eventually(t, "the route is empty", func() bool { return g.Queue(plantName).Depth == 0 })
}

func TestWhatTheUpstreamRejectsIsDeadLetteredAndCanBeRetried(t *testing.T) {
	t.Parallel()
	upstream, large := mockUpstream(t), strings.Repeat("x", 2000)
	g := Start(t, bridgeTo+plantOut, upstream.Addr())
	pub := Connect(t, g.Address, 5, "pub")
	for _, payload := range []string{"small", large, "forbidden", "later", "last"} {
		pub.Publish(Text("plant/a", 1, payload))
	}
	server := Accept(t, upstream, func(p *wire.Packet) { p.Properties.MaximumPacketSize = 1000 })
	server.Take("small")
	for _, reason := range []wire.Reason{wire.NotAuthorized, wire.QuotaExceeded} {
		server.Send(wire.Ack{Type: wire.Puback, ID: server.Message().ID, Reason: reason}.Append(nil, 5))
	}
	server = Accept(t, upstream)
	server.Take("later")
	server.Take("last")
	Eventually(t, "two are dead-lettered", func() bool { return g.Queue("queue/DLQ").Depth == 2 && g.Queue(plantName).Depth == 0 })
	route := g.Status().Bridges[0].Routes[0]
	Equal(t, "the account", fmt.Sprint(route.Accepted, route.Delivered, route.Waiting, route.Moved), "5 3 0 map[dead_letter:2]")

	g.Restart()
	server = Accept(t, upstream)
	Equal(t, "retried", Must(g.Retry(t.Context(), "DLQ", `"weir-reason" LIKE '%not authorized%'`))(t).Moved, 1)
	m := server.Take("forbidden")
	Equal(t, "as it was", fmt.Sprint(m.Topic, m.Props), "plant/a[]")
}

func TestBridgeFallsBackTo311OnlyForAServerThatLacksVersion5(t *testing.T) {
	t.Parallel()
	const refuses, hangsUp, takes = "\x20\x02\x00\x01", "", "\x20\x02\x00\x00"
	// The bridge asks in 5 and in 3.1.1 by turns.
	for name, answers := range map[string][]string{
		"refuses":    {refuses},
		"hangs up":   {hangsUp, takes, hangsUp, takes, hangsUp},
		"a bad link": {hangsUp, hangsUp, hangsUp, takes, hangsUp, takes},
	} {
		upstream := mockUpstream(t)
		g := Start(t, bridgeTo+plantOut, upstream.Addr())
		for i, answer := range answers {
			old := NewPeer(t, Must(upstream.Accept())(t), 4)
			Equal(t, name, Must(wire.DecodeConnect(old.Frame(wire.Connect)))(t).ProtocolVersion, byte(5-i%2))
			old.Send([]byte(answer))
			Check(t, old.Close())
		}
		server := Accept(t, upstream)
		Equal(t, name, server.Version, wire.Version(5-len(answers)%2))
		publishNumbers(Connect(t, g.Address, 5, "pub"), 0, 3)
		takeNumbers(server, 0, 3)
	}
}

func TestIncomingMessageIsConfirmedOnlyOnceItIsKept(t *testing.T) {
	t.Parallel()
	upstream := mockUpstream(t)
	g := Start(t, "max_size = \"8MiB\"\n[[bridge]]\nname = \"dc\"\nservers = [\"mqtt://%s\", \"mqtt://%s\"]"+plantIn, upstream.Addr(), Start(t, "").Address)
	Connect(t, g.Address, 5, "sub", Persistent).Subscribe("plant/#", 1).Leave()
	server := Accept(t, upstream)
	Equal(t, "clean start", server.Hello.Connect.Clean, false)
	Equal(t, "No Local", server.Control(wire.Subscribe).Filters[0].NoLocal, true)
	first, second := Noise(4<<20), Noise(3<<20)
	server.Publish(Text("plant/a", 1, first))
	server.Offer(Text("plant/a", 1, second))
	server.Publish(Text("stale/subscription", 1, "x"))
	Connect(t, g.Address, 5, "sub", Persistent).Take(first)
	server.Closed() // to be sent the second again
	server = Accept(t, upstream)
	server.Control(wire.Subscribe)
	server.Publish(Text("plant/a", 1, second))
}

// oneCopyEach publishes at each gateway, and sees that each of them has it once.
func oneCopyEach(t *testing.T, gateways ...*Gateway) {
	var subscribers []*Peer
	for _, g := range gateways {
		subscribers = append(subscribers, Connect(t, g.Address, 5, "sub").Subscribe("plant/#", 1))
	}
	for round := range 3 {
		for i, g := range gateways {
			payload := fmt.Sprint(i, round/2) // the same payload twice is two messages
			Connect(t, g.Address, 5, "pub").Publish(Text("plant/a", 1, payload))
			for _, sub := range subscribers {
				sub.Take(payload)
			}
		}
	}
	for i, g := range gateways {
		Eventually(t, "traffic stops", isIdle(g))
		subscribers[i].Quiet()
	}
}

func isIdle(g *Gateway) func() bool {
	return func() bool { queues := g.Status().Queues; return len(queues) == 0 || queues[0].Depth == 0 }
}

func TestTwoWayBridgeDoesNotLoop(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"5", "3.1.1"} {
		hub := Start(t, "")
		edge := func() *Gateway { return Start(t, bridgeTo+"mqtt_version = %q"+plantOut+plantIn, hub.Address, version) }
		a, b := edge(), edge()
		for _, g := range []*Gateway{a, b} { // a message each way shows that it has subscribed
			Connect(t, g.Address, 5, "pub").Publish(Text("plant/ready", 1, "x"))
			Eventually(t, "the edge is linked", func() bool { return g.Status().Bridges[0].Sent == 1 })
		}
		Eventually(t, "the hub is idle", isIdle(hub))
		oneCopyEach(t, a, b, hub)
	}
}

func TestRingOfGatewaysDoesNotLoop(t *testing.T) {
	t.Parallel()
	for size := 2; size <= 3; size++ {
		ring := make([]*Gateway, size)
		for i := range ring {
			ring[i] = Configure(t, bridgeTo+plantOut, "placeholder")
		}
		for i, g := range ring {
			g.Config.Bridges[0].Servers = []string{ring[(i+1)%size].URL()}
			g.Restart()
		}
		oneCopyEach(t, ring...)
	}
}

func TestRouteLimitRefusesOrDropsTheOldest(t *testing.T) {
	t.Parallel()
	upstream := mockUpstream(t)
	g := Start(t, bridgeTo+plantOut+"max_messages = 100", upstream.Addr())
	pub, old := Connect(t, g.Address, 5, "pub"), Connect(t, g.Address, 4, "old")
	publishNumbers(pub, 0, 100)
	for range 49 {
		Equal(t, "PUBACK", pub.Acked(wire.Puback, pub.Offer(Text("plant/a", 1, "over"))), wire.QuotaExceeded)
	}
	old.Offer(Text("plant/a", 1, "over"))
	old.Quiet()
	Equal(t, "refusals", g.Queue(plantName).Refused, map[string]uint64{"queue_full": 50})
	takeNumbers(Accept(t, upstream), 0, 100)

	upstream = mockUpstream(t)
	g = Start(t, bridgeTo+plantOut+"max_messages = 100\nwhen_full = \"drop-oldest\"", upstream.Addr())
	publishNumbers(Connect(t, g.Address, 4, "pub"), 0, 150)
	takeNumbers(Accept(t, upstream), 50, 150)
	Equal(t, "drops", g.Queue(plantName).Dropped, map[string]uint64{"overflow": 50})
}

func TestRemovedRouteKeepsItsBacklog(t *testing.T) {
	t.Parallel()
	upstream := mockUpstream(t)
	g := Start(t, bridgeTo+plantOut, rig.FreeAddress())
	publishNumbers(Connect(t, g.Address, 5, "pub"), 0, 3)
	bridges := g.Config.Bridges
	g.Config.Bridges = nil
	Equal(t, "orphaned", g.Restart().Queue(plantName).Orphaned, true)
	g.Config.Bridges, bridges[0].Servers = bridges, []string{"mqtt://" + upstream.Addr().String()}
	g.Restart()
	takeNumbers(Accept(t, upstream), 0, 3)
}

func TestResolverThatNeverAnswersDelaysNothing(t *testing.T) {
	t.Parallel()
	g := Configure(t, bridgeTo+plantOut, "upstream.invalid")
	asked := make(chan struct{})
	ask := sync.OnceFunc(func() { close(asked) })
	g.Config.Resolver = &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		ask()
		<-ctx.Done()
		return nil, errors.New("no answer")
	}}
	g.Restart()
	<-asked
	caller, service := Connect(t, g.Address, 5, "caller").Subscribe("plant/reply", 0), Connect(t, g.Address, 5, "service").Subscribe("plant/ask", 0)
	for range 50 {
		caller.Publish(Text("plant/ask", 0, "?"))
		service.Take("?")
		service.Publish(Text("plant/reply", 0, "!"))
		caller.Take("!")
	}
	// The first attempt has not ended, so none of that waited for it.
	Equal(t, "the bridge's error", g.Status().Bridges[0].Error, "")
	start := time.Now()
	if g.Stop(); time.Since(start) > 10*time.Second {
		t.Fatal("stopping waited for the resolver")
	}
}
