package gateway_test

import (
	"encoding/hex"
	"fmt"
	"strings"
	"testing"

	"weir/broker/mqtt/wire"
	"weir/internal/load"
	. "weir/test/harness"
)

func TestBadPacketsCloseOnlyTheirOwnConnection(t *testing.T) {
	eachVersion(t, func(t *testing.T, v wire.Version) {
		g := Start(t, "")
		bystander := Connect(t, g.Address, v, "bystander").Subscribe("#", 0)
		cases := map[string]wire.Reason{
			"3081808008":                     wire.PacketTooLarge,
			"30ffffffff01":                   wire.Malformed,
			"360600016100010":                wire.Malformed,
			"300400012300":                   wire.BadTopic,
			"20020000":                       wire.ProtocolError,
			"0000":                           wire.ProtocolError,
			"100d00044d5154540402003c000161": wire.ProtocolError,
		}
		if v == wire.V5 {
			cases["8206000100000161"] = wire.Malformed
			cases["300700016103230101"] = wire.BadTopicAlias
			cases["3006000003230001"] = wire.ProtocolError
			cases["3006000161020b01"] = wire.ProtocolError
			cases["e00700051100000001"] = wire.ProtocolError
			cases["f000"] = wire.ProtocolError
		}
		for packet, reason := range cases {
			p := Connect(t, g.Address, v, "clumsy")
			before := Text("a", 0, packet)
			p.Send(append(before.Append(nil, v), Must(hex.DecodeString(packet+strings.Repeat("0", len(packet)%2)))(t)...))
			p.Dismissed(reason)
			bystander.Take(packet)
		}
	})
}

func TestBadConnectsAreRefusedWithTheirReason(t *testing.T) {
	t.Parallel()
	g := Start(t, "[mqtt]\nconnect_timeout = \"300ms\"")
	Dial(t, g.Address, 5).Closed()
	for _, junk := range []string{"\x10\x7f\x00", "GET / HTTP/1.1\r\n\r\n", "\xc0\x00", "\x10\xff\xff\x7f"} {
		p := Dial(t, g.Address, 5)
		p.Send([]byte(junk))
		p.Closed()
	}
	g = Start(t, "") // which leaves a loaded machine the time to send CONNECT
	future := Dial(t, g.Address, 4)
	future.Send([]byte("\x10\x0d\x00\x04MQTT\x06\x02\x00\x00\x00\x01b"))
	Equal(t, "return code", future.Control(wire.Connack).ReasonCode, 1)
	Equal(t, "empty identifier with a session", Dial(t, g.Address, 4).Greet("", Persistent), 2)
	Equal(t, "long identifier", Dial(t, g.Address, 5).Greet(strings.Repeat("x", 5000)), byte(wire.BadClientID))
	Equal(t, "wildcard will", Dial(t, g.Address, 5).Greet("a", Will("#", 0)), byte(wire.BadTopic))
	Equal(t, "enhanced login", Dial(t, g.Address, 5).Greet("a", func(p *wire.Packet) { p.Properties.AuthenticationMethod = "x" }), byte(wire.BadAuthMethod))

	p := Connect(t, g.Address, 5, "")
	Equal(t, "an identifier is assigned", p.Hello.Properties.AssignedClientID != "", true)
	Equal(t, "SUBACK", p.Request(0, wire.Filter{Filter: "a/#/b"}, wire.Filter{Filter: "$share//a"}, wire.Filter{Filter: "a", Qos: 1}), []byte{0x8F, 0x8F, 1})
	Equal(t, "UNSUBACK", p.Unsubscribe("b"), []byte{byte(wire.NoSubscription)})
}

func TestLargestMessageIsStoredAndDelivered(t *testing.T) {
	t.Parallel()
	g := Start(t, "")
	Connect(t, g.Address, 5, "sub", Persistent).Subscribe("a", 1).Leave()
	m := Retained("a", Noise(16<<20-11))
	Equal(t, "packet size", m.Size(5), 16<<20)
	Connect(t, g.Address, 5, "pub").Publish(m)
	g.Restart()
	sub := Connect(t, g.Address, 5, "sub", Persistent)
	sub.Take(string(m.Payload))
	sub.Subscribe("a", 1).Take(string(m.Payload))
}

func TestSlowSubscriberSpillsQoS1AndDropsQoS0WithoutDelayingOthers(t *testing.T) {
	t.Parallel()
	const total = 30000
	g := Start(t, "memory = \"4MiB\"")
	target := load.Target{URL: g.URL()}
	Connect(t, g.Address, 4, "stuck0").Subscribe("plant/#", 0)
	stuck := Connect(t, g.Address, 4, "stuck1").Subscribe("plant/#", 1)
	var healthy, late load.Checker
	Collect(t, target, 1, &healthy)
	Readings(t, target, 1, 1000, 0, total)
	Equal(t, "repeats", AwaitReadings(t, &healthy, total), 0)

	status := g.Status()
	if dropped := Queue(status, "session/stuck0").Dropped["slow"]; dropped == 0 || status.MemoryBytes > 12<<20 || status.Disk.UsedBytes < 12<<20 {
		t.Fatalf("%d dropped, %d bytes in memory, %d on disk", dropped, status.MemoryBytes, status.Disk.UsedBytes)
	}
	for range total {
		m := stuck.Message()
		late.Take(m.Payload)
		stuck.Ack(wire.Puback, m.ID)
	}
	Equal(t, "tally", late.Tally, load.Tally{Distinct: total})
}

func TestFullStoreRefusesAndRecoversAsItDrains(t *testing.T) {
	t.Parallel()
	g := Start(t, "max_size = \"8MiB\"")
	Connect(t, g.Address, 5, "hoarder", Persistent).Subscribe("bulk", 1).Leave()
	local := Connect(t, g.Address, 5, "local", Persistent).Subscribe("local", 1)
	pub, payload := Connect(t, g.Address, 5, "pub"), Noise(100<<10)
	var accepted int
	for ; ; accepted++ {
		if reason := pub.Acked(wire.Puback, pub.Offer(Text("bulk", 1, fmt.Sprint(accepted, payload)))); reason != wire.Success {
			Equal(t, "refusal", reason, wire.QuotaExceeded)
			break
		}
	}
	if used := g.Status().Disk.UsedBytes; accepted < 50 || used > 8<<20 || !strings.Contains(g.Log.String(), "largest_queue=session/hoarder") {
		t.Fatalf("%d accepted in %d bytes", accepted, used)
	}
	big := Noise(2 << 20)
	Equal(t, "a retained value", pub.Acked(wire.Puback, pub.Offer(Retained("state", big))), wire.QuotaExceeded)

	// A 3.x client gets no acknowledgement, and keeps its other traffic.
	old := Connect(t, g.Address, 4, "old")
	old.Offer(Text("bulk", 1, big))
	old.Offer(Text("bulk", 1, "would overtake"))
	old.Publish(Text("local", 1, "still flows"))
	local.Take("still flows")
	old.Quiet()

	hoarder := Connect(t, g.Address, 5, "hoarder", Persistent)
	for i := range accepted {
		hoarder.Take(fmt.Sprint(i, payload))
	}
	hoarder.Leave()
	old.Closed() // so that it sends them again
	Connect(t, g.Address, 4, "old").Publish(Text("bulk", 1, big))
	Equal(t, "depth", g.Queue("session/hoarder").Depth, 1)
}

func TestClosedUntilOpened(t *testing.T) {
	t.Parallel()
	g := Configure(t, "[[listener]]\nurl = \"mqtt://0.0.0.0:0\"\n[[listener]]\nurl = \"mqtt://0.0.0.0:0\"\nallow_anonymous = true").Restart()
	address := func(i int) string { return "127.0.0.1" + g.Listeners()[i][strings.LastIndex(g.Listeners()[i], ":"):] }
	login := func(p *wire.Packet) { p.Connect.UsernameFlag, p.Connect.Username = true, []byte("anybody") }
	Equal(t, "version 5", Dial(t, address(0), 5).Greet("a", login), byte(wire.NotAuthorized))
	Equal(t, "3.1.1", Dial(t, address(0), 4).Greet("a"), 5)
	Equal(t, "opened", Dial(t, address(1), 4).Greet("a"), 0)
	Equal(t, "the log warns", strings.Contains(g.Log.String(), "admits nobody"), true)
}
