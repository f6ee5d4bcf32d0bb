package gateway_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"weir/broker/mqtt/wire"
	"weir/broker/mqttsn/client"
	"weir/broker/mqttsn/datagram"
	"weir/broker/mqttsn/packet"
	"weir/broker/transport"
	"weir/internal/load"
	. "weir/test/harness"
	"weir/test/rig"
)

func startRelay(t *testing.T, server string) *rig.Relay {
	relay := Must(rig.NewRelay(server))(t)
	t.Cleanup(relay.Close)
	return relay
}

func TestNothingIsLostThroughARelayThatDropsRepeatsAndReorders(t *testing.T) {
	t.Parallel()
	for _, scheme := range []string{"mqttsn", "mqttsns"} {
		for qos := range byte(2) {
			t.Run(fmt.Sprint(scheme, "/QoS", qos+1), func(t *testing.T) {
				t.Parallel()
				exchangeThroughBadRelay(t, scheme, qos+1)
			})
		}
	}
}

func exchangeThroughBadRelay(t *testing.T, scheme string, qos byte) {
	const count = 100
	g := startSecureSite(t, "retry_interval = \"20ms\"\nretries = 1000", "")
	relay := startRelay(t, map[string]string{"mqttsn": g.udp, "mqttsns": g.dtls}[scheme])
	// The handshake's turn is in another test: its retransmissions take seconds.
	conn := Must(datagram.Dialer{Identity: "pump", Key: pumpKey}.Dial(t.Context(), Must(transport.ParseEndpoint(scheme+"://"+relay.Address))(t)))(t)
	relay.Mangle(uint64(qos))
	var up, down load.Checker
	s := client.New(conn, client.Options{
		ID: "s", Clean: qos == 1, Will: new(Text("lost", 1, "s")), KeepAlive: time.Hour, Retry: 20 * time.Millisecond, Tries: 3000,
		Message: func(m *wire.Message) error {
			down.Lock()
			defer down.Unlock()
			down.Take(m.Payload)
			return nil
		},
	})
	defer s.Close()
	office, readings := g.office("office").Subscribe("up", 1), load.NewReadings(60)
	Check(t, s.Connect())
	Check(t, s.Subscribe("down/#", int8(qos)))
	sender := g.office("sender")
	for n := range uint64(count) {
		sender.Publish(Text(fmt.Sprint("down/", n%3), qos, string(readings.Append(nil, 0, n))))
		Check(t, s.Publish("up", int8(qos), false, readings.Append(nil, 0, n)))
	}
	Equal(t, "repeats to the sensor", AwaitReadings(t, &down, count), 0)
	sender.Publish(Text("up", 1, "end"))
	for m := office.Message(); string(m.Payload) != "end"; m = office.Message() {
		up.Take(m.Payload)
	}
	if up.Distinct != count || up.Skips > 0 || qos == 2 && up.Repeats > 0 {
		t.Fatalf("wanted %d readings from the sensor, and had %+v", count, up.Tally)
	}
	Eventually(t, "the sensor's queue is empty", func() bool { return g.Queue("session/s").Depth == 0 })
	Equal(t, "the relay repeated something", g.dropped("repeated") > 0, true)
}

func TestLateCopiesDoNoHarm(t *testing.T) {
	t.Parallel()
	g := startSensorSite(t, unhurried)
	office, s := g.office("office").Subscribe("up", 1), g.sensor().Connect("s", true)
	office.Publish(Retained("old", "kept"))
	subscribe := packet.Packet{Type: packet.Subscribe, QoS: 1, MsgID: 900, Data: []byte("old")}
	s.Take(s.Accepted(subscribe, packet.Suback).TopicID, "kept")
	s.Accepted(subscribe, packet.Suback) // and no retained value again
	s.Accepted(packet.Packet{Type: packet.Unsubscribe, MsgID: 901, Data: []byte("old")}, packet.Unsuback)
	up, down := s.Register("up"), s.Subscribe("down", 1)
	messages := []packet.Packet{s.Message(up, 2, "first"), s.Message(up, 1, "second"), s.Message(up, 1, "third")}
	for _, p := range messages {
		s.Publish(p)
	}
	s.Send(subscribe)
	s.Send(messages[0])
	s.Send(messages[1])
	s.Publish(messages[2]) // as if its PUBACK were lost
	s.Connect("s", true).Send(messages[0])
	s.Quiet()
	for _, p := range messages {
		office.Take(string(p.Data))
	}
	office.Quiet()
	office.Publish(Text("old", 1, "unsubscribed"))
	office.Publish(Text("down", 1, "still subscribed"))
	s.Take(s.Learn("down"), "still subscribed")

	// A CONNECT that comes after the sensor has gone to sleep, and a goodbye whose answer is lost.
	s.Sleep(600)
	s.Connect("s", true).Wake("s")
	s.Next(packet.Pingresp)
	office.Publish(Text("down", 1, "for the sleeper"))
	Equal(t, "state", g.state("s"), "asleep")
	s.Wake("s")
	s.Take(down, "for the sleeper")
	s.Next(packet.Pingresp)
	s.Sleep(0)
	s.Sleep(0)
}

func TestANewMessageIsNeverTakenForACopy(t *testing.T) {
	t.Parallel()
	g := startSensorSite(t, unhurried)
	office, s := g.office("office").Subscribe("up", 1), g.sensor().Connect("s", true)
	same := s.Message(s.Register("up"), 1, "open")
	for range 3 { // a client that has one message id
		s.Publish(same)
		office.Take("open")
	}
	s.Publish(s.Message(same.TopicID, 1, "x"))
	office.Take("x")
	s.Connect("s", true).Publish(same) // one that is reset, and counts from the start
	office.Take("open")

	unfinished := s.Message(same.TopicID, 2, "before the reset")
	s.Accepted(unfinished, packet.Pubrec)
	unfinished.Data = []byte("after the reset")
	s.Connect("s", true).Publish(unfinished)
	office.Take("before the reset")
	office.Take("after the reset")
}

func TestQoS2WithASensorHoldsThroughARestart(t *testing.T) {
	t.Parallel()
	g := startSensorSite(t, unhurried)
	g.office("office", Persistent).Subscribe("up", 1).Leave()
	s := g.sensor().Connect("s", false)
	up := s.Message(s.Register("up"), 2, "once")
	s.Subscribe("down", 2)
	s.Accepted(up, packet.Pubrec)
	g.office("sender").Publish(Text("down", 2, "once"))
	release := s.Accepted(packet.Packet{Type: packet.Pubrec, MsgID: s.Next(packet.Publish).MsgID}, packet.Pubrel)
	g.Restart()

	s.Next(packet.Disconnect)
	Equal(t, "PUBREL", s.Connect("s", false).Next(packet.Pubrel), release)
	s.Send(packet.Packet{Type: packet.Pubcomp, MsgID: release.MsgID})
	up.Dup = true
	s.Publish(up)
	s.Quiet()
	office := g.office("office", Persistent)
	office.Take("once")
	office.Quiet()
}

func TestAnUnansweredMessageIsSentAgainAndThenKept(t *testing.T) {
	t.Parallel()
	g := startSensorSite(t, "retry_interval = \"20ms\"\nretries = 2")
	s := g.sensor().Connect("s", true)
	s.Subscribe("down", 1)
	g.office("office").Publish(Text("down", 1, "x"))
	for try := range 3 {
		Equal(t, "DUP", s.Next(packet.Publish).Dup, try > 0)
	}
	// Whether or not it has given up yet, a sensor that is heard is tried again.
	s.Send(packet.Packet{Type: packet.Pingresp})
	p := s.Next(packet.Publish)
	s.Send(packet.Packet{Type: packet.Puback, TopicID: p.TopicID, MsgID: p.MsgID})
	Eventually(t, "it is delivered", func() bool { return g.Queue("session/s").Delivered == 1 })
}

func TestAnUnprovenAddressIsSentLittle(t *testing.T) {
	t.Parallel()
	const headers = 28
	g := startSensorSite(t, "retry_interval = \"10ms\"\nretries = 1000\nprove_addresses = true")
	office, large := g.office("office"), strings.Repeat("x", 1000)
	office.Publish(Retained("large", large))
	relay := startRelay(t, g.udp)
	var sent, received atomic.Int64
	relay.Judge(func(up bool, datagram []byte) rig.Fate {
		map[bool]*atomic.Int64{true: &sent, false: &received}[up].Add(int64(len(datagram) + headers))
		return rig.Pass
	})
	s := DialSensor(t, relay.Address).Connect("s", true)
	id := s.Subscribe("large", 0)
	probe := s.Next(packet.Register)
	s.Send(packet.Packet{Type: packet.Regack, TopicID: probe.TopicID, MsgID: probe.MsgID + 1}) // a guess
	Eventually(t, "it has stopped", func() bool { return g.dropped("unproven_address") > 0 })
	if sent.Load()*3 < received.Load() {
		t.Fatalf("%d bytes were answered with %d", sent.Load(), received.Load())
	}
	s.Send(packet.Packet{Type: packet.Regack, TopicID: probe.TopicID, MsgID: probe.MsgID})
	p := s.Any()
	for p.Type == packet.Register {
		p = s.Any()
	}
	Equal(t, "the message, once the address is proven", p.TopicID == id && string(p.Data) == large, true)

	// The proof does not follow a sleeper to another host.
	s.Sleep(600)
	office.Publish(Text("large", 0, large))
	office.Quiet()
	Check(t, relay.Move("127.0.0.2"))
	s.Wake("s")
	s.Next(packet.Register)
}

func TestJunkIsDroppedAndCounted(t *testing.T) {
	t.Parallel()
	g := startSecureSite(t, unhurried, "")
	random := rand.New(rand.NewPCG(1, 2))
	total := func() (n uint64) {
		for _, count := range g.Sensors().Dropped {
			n += count
		}
		return n
	}
	relay := startRelay(t, g.dtls)
	plain, secure := g.sensor().Connect("plain", true), g.secureSensor(relay.Address).Connect("secure", true)
	for round := range uint64(20) {
		for i := range 20 {
			junk := []byte(Noise(20 + random.IntN(200)))
			junk[0], junk[1] = byte(len(junk)+1), byte(i)
			Must(plain.Write(junk))(t)
			if i%2 == 0 { // a record of each type and epoch
				copy(junk, []byte{byte(20 + i/2%6), 0xFE, 0xFD, 0, byte(round % 2), 0, 0, 0, 0, 9, 9, 0, byte(len(junk) - 13), 0})
			}
			relay.Inject(junk)
		}
		Eventually(t, "the junk is counted", func() bool { return total() >= 40*(round+1) })
	}
	plain.Quiet()
	secure.Quiet()
}

func TestAFloodOfConnectsLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	g := startSensorSite(t, unhurried+"max_sensors = 8")
	working := g.sensor().Connect("working", false)
	id := working.Register("up")
	for i := range 40 {
		g.sensor().Connect(fmt.Sprint("forged-", i), false)
	}
	Eventually(t, "only the limit is held", func() bool {
		s := g.Status()
		return g.Sensors().Sensors == 8 && s.OfflineSessions == 0 && len(s.Queues) == 8
	})
	working.Publish(working.Message(id, 1, "x"))

	for i := range 7 {
		g.sensor().Connect(fmt.Sprint("real-", i), true).Register("up")
	}
	Equal(t, "one more", g.sensor().Ask(Hello("late", true), packet.Connack).Code, packet.Congestion)
}

func TestPacketsInAnyOrderLeaveTheGatewayServing(t *testing.T) {
	t.Parallel()
	g := startSensorSite(t, "retry_interval = \"10ms\"\nmax_topics = 2\nmax_datagram_size = 60\nqos_minus_one = true\npredefined = [{ id = 1, topic = \"t/1\" }]")
	random := rand.New(rand.NewPCG(3, 4))
	sockets, witness := []*Sensor{g.sensor(), g.sensor(), g.sensor()}, g.sensor().Connect("witness", true)
	kinds := []packet.Type{packet.Connect, packet.Publish, packet.Publish, packet.Subscribe, packet.Pingreq, packet.Register}
	texts := []string{"", "a", "b", "ab", "t/1", "t/2", "#", "$share/g/#", strings.Repeat("x", 70)}
	for i := range 5000 {
		p := packet.Packet{
			Type: kinds[random.IntN(len(kinds))], Protocol: packet.Version, Data: []byte(texts[random.IntN(len(texts))]),
			TopicID: uint16(random.IntN(4)), MsgID: uint16(random.IntN(4)), Duration: uint16(random.IntN(3)), QoS: int8(random.IntN(4) - 1),
			Naming: packet.Naming(random.IntN(3)), Code: packet.Code(random.IntN(4)), Retain: random.IntN(9) == 0, Will: random.IntN(4) == 0, Clean: random.IntN(3) == 0,
		}
		if random.IntN(3) > 0 {
			p.Type = packet.Type(random.IntN(int(packet.WillMsgResp)))
		}
		if p.Type == packet.Connect {
			p.Data = []byte(texts[1+random.IntN(2)])
		}
		if sockets[random.IntN(len(sockets))].Send(p); i%20 == 0 {
			witness.Quiet()
		}
	}
	s := g.sensor().Connect("after", true)
	s.Publish(s.Message(s.Register("t/1"), 2, "x"))
}

func TestSensorsKeepWithinTheMemoryForState(t *testing.T) {
	t.Parallel()
	g := startSensorSite(t, unhurried+"max_topics = 4096\n[limits]\nstate_memory = \"1MiB\"")
	greedy := g.sensor().Connect("greedy", true)
	first := greedy.Register("first")
	for i := range 1000 {
		greedy.Register(fmt.Sprintf("%01000d", i))
	}
	Equal(t, "its first topic", greedy.Ask(greedy.Message(first, 1, "x"), packet.Puback).Code, packet.InvalidTopicID)
	Equal(t, "another sensor", g.sensor().Ask(Hello("late", true), packet.Connack).Code, packet.Congestion)
	g.office("office").Subscribe("up", 1)
	greedy.Sleep(0)
	for range 400 { // each gives its memory back
		s := g.sensor().Connect("late", true)
		s.Sleep(0)
		Check(t, s.Close())
	}
}
