package gateway_test

import (
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"weir"
	"weir/broker/mqtt/wire"
	"weir/internal/load"
	. "weir/test/harness"
	"weir/test/rig"
)

// touchy is a server that hangs up on the messages that it dislikes.
type touchy struct {
	net.Listener
	connections atomic.Int64
	mu          sync.Mutex
	taken       []wire.Message
}

func startTouchy(t *testing.T, dislikes func(*wire.Message) bool, options ...Option) *touchy {
	s := &touchy{Listener: mockUpstream(t)}
	serve := func(p *Peer) {
		defer p.Close()
		for f, err := p.Next(); err == nil; f, err = p.Next() {
			var m wire.Message
			if hello, err := wire.DecodeConnect(f); f.Type() == wire.Connect && err == nil {
				p.Version = hello.ProtocolVersion
				ack := wire.NewPacket(wire.Connack, p.Version)
				for _, option := range options {
					option(ack)
				}
				_, _ = p.Write(wire.Append(nil, ack))
			} else if f.Type() != wire.Publish || m.Decode(f, p.Version) != nil || dislikes(&m) {
				return
			} else {
				s.mu.Lock()
				m.Payload, m.Topic = []byte(string(m.Payload)), strings.Clone(m.Topic)
				s.taken = append(s.taken, m)
				s.mu.Unlock()
				_, _ = p.Write(wire.Ack{Type: wire.Puback, ID: m.ID}.Append(nil, p.Version))
			}
		}
	}
	go func() {
		for conn, err := s.Accept(); err == nil; conn, err = s.Accept() {
			s.connections.Add(1)
			go serve(NewPeer(t, conn, 0))
		}
	}()
	return s
}

// last returns the last message that it took.
func (s *touchy) last() (m wire.Message) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.taken) > 0 {
		m = s.taken[len(s.taken)-1]
	}
	return m
}

func over128KiB(m *wire.Message) bool { return len(m.Payload) > 128<<10 }

func account(g *Gateway) string {
	r := g.Status().Bridges[0].Routes[0]
	return fmt.Sprintf("%d accepted, %d delivered, %d waiting, %d dead", r.Accepted, r.Delivered, r.Waiting, g.Queue("queue/DLQ").Depth)
}

func awaitAccount(t *testing.T, g *Gateway, want string) {
	t.Helper()
	rig.Until(func() bool { return account(g) == want })
	Equal(t, "the account", account(g), want)
}

func TestMessageThatMakesTheUpstreamHangUpIsDeadLettered(t *testing.T) {
	t.Parallel()
	large := strings.Repeat("x", 200<<10)
	for want, payloads := range map[string][]string{
		"3 accepted, 2 delivered, 0 waiting, 1 dead": {"small", large, "last"},
		"2 accepted, 1 delivered, 0 waiting, 1 dead": {"last", large},
		"4 accepted, 2 delivered, 0 waiting, 2 dead": {large, large, "small", "last"},
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			upstream, stomp := startTouchy(t, over128KiB), rig.FreeAddress()
			g := Start(t, "[[listener]]\nurl = \"stomp://%s\"\n"+bridgeTo+plantOut, stomp, upstream.Addr())
			pub := Connect(t, g.Address, 5, "pub")
			for _, payload := range payloads {
				pub.Publish(Text("plant/a", 1, payload))
			}
			awaitAccount(t, g, want)
			Equal(t, "the last to arrive", string(upstream.last().Payload), "last")
			Equal(t, "attempts are few", upstream.connections.Load() <= 10, true)
			reason := ConnectStomp(t, stomp).Subscribe("/queue/DLQ").Message().Get("weir-reason")
			Equal(t, reason, strings.Contains(reason, "the upstream hangs up on it"), true)
		})
	}
}

func TestFlapsAndAServerThatTakesNothingDeadLetterNothing(t *testing.T) {
	t.Parallel()
	var hangUps atomic.Int64
	upstream := startTouchy(t, func(*wire.Message) bool { return hangUps.Add(1) <= 6 })
	g := Start(t, bridgeTo+plantOut, upstream.Addr())
	publishNumbers(Connect(t, g.Address, 5, "pub"), 0, 20)
	awaitAccount(t, g, "20 accepted, 20 delivered, 0 waiting, 0 dead")
}

func TestCloudProfilesApplyTheirLimitsBeforeSending(t *testing.T) {
	t.Parallel()
	for profile, topic := range map[string]string{"aws-iot": "plant/a", "azure-iot-hub": "devices/gw7/messages/events/weir_topic=plant%2Fa"} {
		limit := map[string]int{"aws-iot": 131_072, "azure-iot-hub": 262_144}[profile]
		upstream := startTouchy(t, func(m *wire.Message) bool { return len(m.Payload) > limit || m.Retain || m.QoS == 2 },
			func(p *wire.Packet) { p.Properties.MaximumPacketSize = 149_504 })
		g := Start(t, bridgeTo+"client_id = \"gw7\"\nprofile = %q"+plantOut+"qos = 2", upstream.Addr(), profile)
		pub := Connect(t, g.Address, 5, "pub")
		pub.Publish(Text("plant/a", 1, strings.Repeat("x", limit+8928)))
		pub.Publish(wire.Message{Topic: "plant/a", QoS: 2, Retain: true, Payload: []byte("on")})
		awaitAccount(t, g, "2 accepted, 1 delivered, 0 waiting, 1 dead")
		Equal(t, profile, fmt.Sprint(upstream.last().Topic, upstream.last().QoS), fmt.Sprint(topic, 1))
		Equal(t, "downgraded", g.Status().Bridges[0].Routes[0].Downgraded, 1)
		Equal(t, "connections", upstream.connections.Load(), 1)
	}
}

func TestServerThatHangsUpOnTheStatusTopicStillGetsTheRest(t *testing.T) {
	t.Parallel()
	upstream := startTouchy(t, func(m *wire.Message) bool { return m.Topic == "fleet" })
	g := Start(t, bridgeTo+"status_topic = \"fleet\""+plantOut, upstream.Addr())
	publishNumbers(Connect(t, g.Address, 5, "pub"), 0, 5)
	awaitAccount(t, g, "5 accepted, 5 delivered, 0 waiting, 0 dead")
	Eventually(t, "the status says why", func() bool { return strings.Contains(g.Status().Bridges[0].Error, "hangs up on status_topic") })
}

func TestRefusalWithoutACauseCondemnsOnlyIfOthersPass(t *testing.T) {
	t.Parallel()
	upstream := mockUpstream(t)
	g := Start(t, bridgeTo+"max_in_flight = 3"+plantOut, upstream.Addr())
	publishNumbers(Connect(t, g.Address, 5, "pub"), 0, 20)
	server, began := Accept(t, upstream), 0
	for next := 1; next < 20; {
		m := server.Message()
		if string(m.Payload) == "0" {
			began++
		}
		if string(m.Payload) == "0" || began <= 4 { // at first it refuses everything
			Equal(t, "dead letters", g.Queue("queue/DLQ").Depth, 0)
			server.Send(wire.Ack{Type: wire.Puback, ID: m.ID, Reason: wire.Unspecified}.Append(nil, 5))
			continue
		}
		Equal(t, "the next", string(m.Payload), fmt.Sprint(next))
		server.Ack(wire.Puback, m.ID)
		next++
	}
	awaitAccount(t, g, "20 accepted, 19 delivered, 0 waiting, 1 dead")
}

func TestStrayAcknowledgementIsIgnored(t *testing.T) {
	t.Parallel()
	upstream := mockUpstream(t)
	g := Start(t, bridgeTo+plantIn, upstream.Addr())
	server := Accept(t, upstream)
	server.Frame(wire.Subscribe)
	server.Ack(wire.Puback, 1)
	server.Publish(Text("plant/a", 1, "after"))
	Equal(t, "received", g.Status().Bridges[0].Received, 1)
}

func TestStompBridgeOutlastsOddNamesARefusedRouteAndALargeMessage(t *testing.T) {
	t.Parallel()
	address := rig.FreeAddress()
	upstream := Start(t, "[[listener]]\nurl = \"stomp://%s\"", address)
	far := ConnectStomp(t, address).Subscribe("/topic/plant.#")
	g := Start(t, `[mqtt]
max_packet_size = "1KiB"
[[bridge]]
name = "dc"
servers = ["stomp://%s"]
[[bridge.out]]
filter = "plant/#"
[[bridge.in]]
filter = "命令/#"
[[bridge.in]]
filter = "配置/#"
[[bridge.in]]
address = "jobs"
routing = "anycast"
selector = "site = 'a'"
[[bridge.in]]
address = "wild.#"
routing = "anycast"`, address)
	near := Connect(t, g.Address, 5, "near").Subscribe("配置/#", 0).Subscribe("jobs", 0)
	Connect(t, g.Address, 5, "pub").Publish(Text("plant/fe80::1/full", 1, "up"))
	Equal(t, "its topic", far.Take("up").Get("weir_topic"), "plant/fe80::1/full")
	Eventually(t, "the status names the route", func() bool { return strings.Contains(g.Status().Bridges[0].Error, `"wild.#" gets nothing`) })

	far.Send("/topic/配置.a", strings.Repeat("x", 1<<20)).Send("/topic/配置.a", "small")
	near.Take("small")
	far.Send("/queue/jobs", "theirs", "site:b").Send("/queue/jobs", "ours", "site:a")
	near.Take("ours")
	Eventually(t, "the others stay upstream", func() bool { return upstream.Queue("queue/jobs").Depth == 1 && upstream.Queue("queue/DLQ").Depth == 1 })
}

// The server follows MQTT 4.3.3: it delivers a message unless it holds its identifier.
func TestQoS2CrossesOnceWhereverTheLinkIsCutOrTheGatewayRestarts(t *testing.T) {
	t.Parallel()
	const total = 300
	upstream, held := mockUpstream(t), map[uint16]bool{}
	g := Start(t, bridgeTo+"max_in_flight = 20"+plantOut+"qos = 2", upstream.Addr())
	publishNumbers(Connect(t, g.Address, 5, "pub"), 0, total)
	delivered, completed := 0, 0
	for link := 0; completed < total; link++ {
		server := Accept(t, upstream, func(p *wire.Packet) { p.SessionPresent = link > 0 })
		// The cut comes before or after a PUBLISH or a PUBREL has its effect.
		kind, takesEffect := []byte{wire.Publish, wire.Pubrel}[link/2%2], link%2 == 1
		for seen := 0; completed < total && seen < 30; {
			f := Must(server.Next())(t)
			if f.Type() == kind && link < 8 {
				seen++
			}
			if seen == 30 && !takesEffect {
				break
			}
			answer := wire.Ack{Type: wire.Pubcomp}
			if f.Type() == wire.Publish {
				var m wire.Message
				if Check(t, m.Decode(f, 5)); !held[m.ID] {
					Equal(t, "the next message", string(m.Payload), fmt.Sprint(delivered))
					delivered++
				}
				held[m.ID], answer = true, wire.Ack{Type: wire.Pubrec, ID: m.ID}
			} else if answer.ID = Must(wire.DecodeAck(f, 5))(t).ID; held[answer.ID] {
				delete(held, answer.ID)
				completed++
			}
			if seen < 30 {
				server.Ack(answer.Type, answer.ID)
			}
		}
		if link >= 4 && link < 8 {
			g.Stop()
			g.Restart()
		}
		_ = server.Close()
	}
	Equal(t, "delivered", delivered, total)
}

// listenAt prepares an upstream gateway with one more listener.
func listenAt(t *testing.T, address string) *Gateway {
	g := Configure(t, "")
	g.Config.Listeners = append(g.Config.Listeners, weir.ListenerConfig{URL: "mqtt://" + address})
	return g
}

func TestFailbackWaitsForProofAndDisturbsNothing(t *testing.T) {
	t.Parallel()
	preferred, backup := mockUpstream(t), Start(t, "")
	var checker load.Checker
	Collect(t, load.Target{URL: backup.URL()}, 1, &checker)
	g := Start(t, "[[bridge]]\nname = \"dc\"\nservers = [\"mqtt://%s\", \"mqtt://%s\"]\nmqtt_version = \"5\"\nfailback_after = \"400ms\"\ntimeout = \"4s\""+plantOut,
		preferred.Addr(), backup.Address)
	Check(t, Must(preferred.Accept())(t).Close())

	// It takes a connection only; then it shakes hands and falls over; then it goes silent.
	Check(t, Must(preferred.Accept())(t).Close())
	probe := Accept(t, preferred)
	Equal(t, "the probe's own session", fmt.Sprint(probe.Hello.Connect.ClientIdentifier, probe.Hello.Connect.Clean), g.Config.Name+".dc-probetrue")
	Check(t, probe.Close())
	probe = Accept(t, preferred)
	probe.Frame(wire.Pingreq)
	probe.Closed()
	Readings(t, load.Target{URL: g.URL()}, 1, 128, 0, 100)
	AwaitReadings(t, &checker, 100)
	Equal(t, "connections", g.Status().Bridges[0].Connects, 1)

	Check(t, preferred.Close())
	healthy := listenAt(t, preferred.Addr().String()).Restart()
	Collect(t, load.Target{URL: healthy.URL()}, 1, &checker)
	Eventually(t, "it has returned", func() bool { return g.Status().Bridges[0].Server == "mqtt://"+preferred.Addr().String() })
	Readings(t, load.Target{URL: g.URL()}, 1, 128, 100, 200)
	Equal(t, "repeats", AwaitReadings(t, &checker, 200), 0)
}

func TestBothEndsFinishOnlineAfterASilentCut(t *testing.T) {
	t.Parallel()
	upstream := Start(t, "")
	fleet := Connect(t, upstream.Address, 5, "fleet").Subscribe("fleet/#", 0)
	link := Must(rig.NewLink(upstream.Address, 0))(t)
	defer link.Close()
	g := Start(t, bridgeTo+"status_topic = \"fleet/{gateway}\"\ntimeout = \"3s\"\nkeep_alive = \"2s\""+plantOut, link.Address())
	online := fmt.Sprintf(`{"gateway":%q,"state":"online","next_seconds":60}`, g.Config.Name)
	Equal(t, "topic", fleet.Take(online).Topic, "fleet/"+g.Config.Name)

	link.Swallow.Store(true)
	Eventually(t, "it is down, with a reason", func() bool { return strings.Contains(g.Status().Bridges[0].Error, "not taking messages") })
	link.Swallow.Store(false)
	for string(fleet.Message().Payload) != online { // the old connection's will may come first
		continue
	}
	link.Cut()
	fleet.Take(fmt.Sprintf(`{"gateway":%q,"state":"offline"}`, g.Config.Name))
	fleet.Take(online)
	Equal(t, "retained", Connect(t, upstream.Address, 5, "late").Subscribe("fleet/#", 0).Take(online).Retain, true)
	g.Stop()
	fleet.Take(fmt.Sprintf(`{"gateway":%q,"state":"offline"}`, g.Config.Name))
}
