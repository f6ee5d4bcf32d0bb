// Package gateway_test drives whole gateways, in this process, through real sockets.
package gateway_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"weir/broker/mqtt/wire"
	"weir/broker/props"
	"weir/internal/load"
	. "weir/test/harness"
)

func eachVersion(t *testing.T, test func(*testing.T, wire.Version)) {
	t.Parallel()
	for v := wire.V31; v <= wire.V5; v++ {
		t.Run(wire.VersionName(v), func(t *testing.T) { t.Parallel(); test(t, v) })
	}
}

func TestDeliveryIsAtTheLowerQoS(t *testing.T) {
	eachVersion(t, func(t *testing.T, v wire.Version) {
		g := Start(t, "")
		pub := Connect(t, g.Address, v, "pub")
		for granted := range byte(3) {
			sub := Connect(t, g.Address, v, "sub").Subscribe("a/+", granted)
			for qos := range byte(3) {
				pub.Publish(Text("a/b", qos, "x"))
				Equal(t, "QoS", sub.Take("x").QoS, min(qos, granted))
			}
			sub.Leave()
		}
	})
}

func TestSessionKeepsMessagesThroughARestartUntilACleanStart(t *testing.T) {
	eachVersion(t, func(t *testing.T, v wire.Version) {
		g := Start(t, "")
		Connect(t, g.Address, v, "sub", Persistent).Subscribe("a/#", 1).Subscribe("gone", 1).Unsubscribe("gone")
		g.Restart()
		pub := Connect(t, g.Address, v, "pub")
		for _, m := range []wire.Message{Text("a/1", 1, "one"), Text("a/0", 0, "lost"), Text("gone", 1, "no"), Text("a/2", 2, "two")} {
			pub.Publish(m)
		}
		Equal(t, "drops", g.Queue("session/sub").Dropped, map[string]uint64{"offline": 1})
		g.Restart()
		sub := Connect(t, g.Address, v, "sub", Persistent)
		Equal(t, "session present", sub.Hello.SessionPresent, v != wire.V31)
		Equal(t, "DUP", sub.Take("one").Dup, false)
		second := sub.Message()
		sub.Leave()

		g.Restart()
		sub = Connect(t, g.Address, v, "sub", Persistent)
		again := sub.Message()
		Equal(t, "the resend", fmt.Sprint(string(again.Payload), again.ID, again.Dup), fmt.Sprint("two", second.ID, true))
		Connect(t, g.Address, v, "sub").Leave()
		sub.Dismissed(wire.SessionTakenOver)
		g.Restart()
		Equal(t, "queues", len(g.Status().Queues), 0)
		Equal(t, "session present", Connect(t, g.Address, v, "sub", Persistent).Hello.SessionPresent, false)
	})
}

func TestResendsKeepTheirOrderAndPrecedeNewMessages(t *testing.T) {
	t.Parallel()
	g := Start(t, "")
	sub, pub := Connect(t, g.Address, 5, "sub", Persistent).Subscribe("a", 1), Connect(t, g.Address, 5, "pub")
	var ids []uint16
	for i := range 20 {
		pub.Publish(Text("a", 1, fmt.Sprint(i)))
		ids = append(ids, sub.Message().ID)
	}
	sub.Ack(wire.Puback, ids[7])
	sub.Leave()
	pub.Publish(Text("a", 1, "new"))
	sub = Connect(t, g.Address, 5, "sub", Persistent)
	for i, id := range ids {
		if i != 7 {
			Equal(t, "packet identifier", sub.Take(fmt.Sprint(i)).ID, id)
		}
	}
	sub.Take("new")
}

func TestPacketIdentifiersWrapPastOneThatIsStillHeld(t *testing.T) {
	t.Parallel()
	const total = 52000
	g := Start(t, "")
	sub := Connect(t, g.Address, 4, "sub", Persistent).Subscribe("plant/#", 1)
	Readings(t, load.Target{URL: g.URL()}, 1, load.MinSize, 0, total)
	held := sub.Message()
	var checker load.Checker
	checker.Take(held.Payload)
	for checker.Distinct < total {
		if checker.Distinct == 3<<14-1 {
			sub.Quiet()
			sub.Ack(wire.Puback, held.ID)
		}
		m := sub.Message()
		checker.Take(m.Payload)
		sub.Ack(wire.Puback, m.ID)
	}
	Equal(t, "tally", checker.Tally, load.Tally{Distinct: total})
}

func TestDeliveryResumesOnceAQoS2IdentifierIsForgotten(t *testing.T) {
	t.Parallel()
	const total = 52000
	g := Start(t, "")
	sub := Connect(t, g.Address, 4, "sub", Persistent).Subscribe("plant/#", 2)
	Connect(t, g.Address, 4, "alarm").Publish(Text("plant/alarm", 2, "first"))
	Readings(t, load.Target{URL: g.URL()}, 1, load.MinSize, 0, total)
	held := sub.Take("first")
	var checker load.Checker
	for checker.Distinct < total {
		if checker.Distinct == 3<<14-2 {
			sub.Ack(wire.Pubrec, held.ID)
			sub.Acked(wire.Pubrel, held.ID)
			sub.Ack(wire.Pubcomp, held.ID)
		}
		m := sub.Message()
		checker.Take(m.Payload)
		sub.Ack(wire.Puback, m.ID)
	}
	Equal(t, "tally", checker.Tally, load.Tally{Distinct: total})
}

func TestSessionExpires(t *testing.T) {
	t.Parallel()
	g := Start(t, "[mqtt]\nmax_session_expiry = \"5s\"")
	sub := Connect(t, g.Address, 5, "sub", Persistent).Subscribe("a", 1)
	Equal(t, "granted expiry", sub.Hello.Properties.SessionExpiryInterval, 5)
	sub.Leave()
	Connect(t, g.Address, 5, "pub").Publish(Text("a", 1, "x"))
	g.Restart()
	Eventually(t, "the session has gone", func() bool { return g.Status().OfflineSessions == 0 })
	Equal(t, "drops", g.Status().Dropped, map[string]uint64{"discarded": 1})
}

func TestExpiredMessagesLeaveAQueueThatNobodyReads(t *testing.T) {
	t.Parallel()
	g := Start(t, "")
	Connect(t, g.Address, 5, "sub", Persistent).Subscribe("a", 1).Leave()
	pub := Connect(t, g.Address, 5, "pub")
	for _, expiry := range []uint32{1, 1, 100, 1} {
		pub.Publish(wire.Message{Topic: "a", QoS: 1, Retain: true, Expiry: expiry, Payload: fmt.Append(nil, expiry)})
	}
	last := time.Now()
	g.Restart()
	Eventually(t, "two have expired", func() bool { return g.Queue("session/sub").Depth == 2 })
	Eventually(t, "the age shows", func() bool {
		return g.Queue("session/sub").OldestSeconds > 1.5 && time.Since(last) > 1500*time.Millisecond
	})
	sub := Connect(t, g.Address, 5, "sub", Persistent)
	if left := sub.Take("100").Expiry; left >= 100 || left < 40 {
		t.Fatalf("%d of 100 seconds are left", left)
	}
	sub.Subscribe("a", 1).Quiet() // the retained value has expired too
}

func TestWills(t *testing.T) {
	eachVersion(t, func(t *testing.T, v wire.Version) {
		g := Start(t, "")
		watcher := Connect(t, g.Address, v, "watcher").Subscribe("will/#", 1)
		Connect(t, g.Address, v, "polite", Will("will/polite", 0)).Leave()
		Check(t, Connect(t, g.Address, v, "lost", Will("will/lost", 0)).Close())
		watcher.Take("will/lost")
		silent := Connect(t, g.Address, v, "silent", Will("will/silent", 0), func(p *wire.Packet) { p.Connect.Keepalive = 1 })
		silent.Dismissed(wire.KeepAliveTimeout)
		watcher.Take("will/silent")
		if v == wire.V5 {
			Connect(t, g.Address, v, "asks", Will("will/asks", 0)).Send([]byte{0xE0, 1, byte(wire.DisconnectWithWill)})
			watcher.Take("will/asks")
		}
		watcher.Quiet()
	})
}

func TestWillDelayIsCutShortByTheSessionAndCancelledByAReturn(t *testing.T) {
	t.Parallel()
	g := Start(t, "")
	watcher := Connect(t, g.Address, 5, "watcher").Subscribe("will/#", 1)
	start := time.Now()
	Check(t, Connect(t, g.Address, 5, "returns", Persistent, Will("will/returns", 3)).Close())
	Connect(t, g.Address, 5, "returns", Persistent)
	Check(t, Connect(t, g.Address, 5, "ends", Expiry(1), Will("will/ends", 500)).Close())
	Check(t, Connect(t, g.Address, 5, "late", Persistent, Will("will/late", 4)).Close())
	watcher.Take("will/ends")
	if watcher.Take("will/late"); time.Since(start) < 3990*time.Millisecond {
		t.Fatalf("a will with a delay of 4 s came after %v", time.Since(start))
	}
}

func TestRetainedValues(t *testing.T) {
	t.Parallel()
	g := Start(t, "")
	pub := Connect(t, g.Address, 5, "pub")
	for _, m := range []wire.Message{Retained("a", "top"), Retained("a/b", "old"), Retained("a/c", "cleared"), Retained("ab", "other"), Retained("$x/a", "hidden")} {
		pub.Publish(m)
	}
	g.Restart()
	pub = Connect(t, g.Address, 5, "pub")
	pub.Publish(Retained("a/b", "new"))
	pub.Publish(Retained("a/c", ""))
	sub := Connect(t, g.Address, 5, "sub").Subscribe("a/#", 1)
	Equal(t, "retain", sub.Take("top").Retain && sub.Take("new").Retain, true)
	sub.Subscribe("+/a", 1).Quiet()
	pub.Publish(Retained("a/b", "live"))
	Equal(t, "retain", sub.Take("live").Retain, false)

	sub.Request(0, wire.Filter{Filter: "a/#", Qos: 1, RetainHandling: 1, RetainAsPublished: true}, wire.Filter{Filter: "ab", RetainHandling: 2})
	sub.Quiet()
	pub.Publish(Retained("a/b", "kept"))
	Equal(t, "retain", sub.Take("kept").Retain, true)
}

func TestManyRetainedValuesAllArriveAndNeverFollowNewerOnes(t *testing.T) {
	t.Parallel()
	const topics = 20000
	g := Start(t, "memory = \"1MiB\"")
	pub := Connect(t, g.Address, 4, "pub")
	publish := func(from, step int, payload string) {
		var packets []byte
		for i := from; i < topics; i += step {
			packets = (&wire.Message{Topic: fmt.Sprintf("t/%05d", i), Retain: true, Payload: []byte(payload)}).Append(packets, 4)
		}
		pub.Send(packets)
		pub.Publish(Retained("done", "x"))
	}
	publish(0, 1, strings.Repeat("o", 600))
	sub := Connect(t, g.Address, 4, "sub").Subscribe("t/+", 0)
	publish(0, 50, "new")
	latest, fresh := map[string]bool{}, 0
	for len(latest) < topics || fresh < topics/50 {
		m := sub.Message()
		if latest[m.Topic] {
			t.Fatalf("%s came after its newer value", m.Topic)
		}
		if latest[m.Topic] = len(m.Payload) == 3; latest[m.Topic] {
			fresh++
		}
	}
}

func TestOverlappingSubscriptionsGiveOneMessageWithEachIdentifier(t *testing.T) {
	t.Parallel()
	g := Start(t, "")
	sub := Connect(t, g.Address, 5, "sub", Persistent)
	sub.Request(7, wire.Filter{Filter: "a/#", Qos: 0})
	sub.Request(300, wire.Filter{Filter: "a/+", Qos: 1, NoLocal: true})
	sub.Offer(Text("a/b", 0, "own"))
	Equal(t, "identifiers", sub.Take("own").SubscriptionIDs, []uint32{7})
	sub.Leave()
	headers := props.AppendUser(props.AppendUser(nil, "k", "1"), "k", "2")
	Connect(t, g.Address, 5, "pub").Publish(wire.Message{Topic: "a/b", QoS: 2, Props: headers, Payload: []byte("x")})
	g.Restart()
	m := Connect(t, g.Address, 5, "sub", Persistent).Take("x")
	Equal(t, "message", fmt.Sprint(m.QoS, m.SubscriptionIDs, m.Props), fmt.Sprint(1, []uint32{7, 300}, headers))
}

func TestSharedSubscriptionTakesTurnsAndPassesOnWhatAMemberDrops(t *testing.T) {
	t.Parallel()
	g := Start(t, "")
	members := []*Peer{
		Connect(t, g.Address, 5, "a", Persistent).Subscribe("$share/g/jobs", 1),
		Connect(t, g.Address, 4, "b", Persistent).Subscribe("$share/g/jobs", 1),
	}
	pub := Connect(t, g.Address, 5, "pub")
	var burst []byte
	for i := range 10 {
		burst = (&wire.Message{Topic: "jobs", QoS: 1, ID: uint16(i + 1), Payload: fmt.Append(nil, i)}).Append(burst, 5)
	}
	pub.Send(burst)
	seen := map[string]bool{}
	for range 5 {
		members[0].Message()
		m := members[1].Message()
		members[1].Ack(wire.Puback, m.ID)
		seen[string(m.Payload)] = true
	}
	members[0].Leave()
	for range 5 {
		m := members[1].Message()
		members[1].Ack(wire.Puback, m.ID)
		seen[string(m.Payload)] = true
	}
	Equal(t, "distinct jobs", len(seen), 10)
	members[1].Leave()

	Connect(t, g.Address, 5, "late").Publish(Text("jobs", 1, "kept"))
	g.Restart()
	a := Connect(t, g.Address, 5, "a", Persistent)
	a.Take("kept")
	Equal(t, "UNSUBACK", a.Unsubscribe("$share/g/jobs"), []byte{0})
	Connect(t, g.Address, 4, "b").Leave()
	Equal(t, "the group's queue", g.Queue("$share/g/jobs").Name, "")
}

func TestSharedQoS2StaysWithTheMemberThatWasSentIt(t *testing.T) {
	t.Parallel()
	g := Start(t, "")
	a := Connect(t, g.Address, 5, "a", Persistent).Subscribe("$share/g/jobs", 2)
	Connect(t, g.Address, 5, "pub").Publish(Text("jobs", 2, "x"))
	id := a.Take("x").ID
	g.Restart()
	Connect(t, g.Address, 5, "b").Subscribe("$share/g/jobs", 2).Quiet()
	Equal(t, "packet identifier", Connect(t, g.Address, 5, "a", Persistent).Take("x").ID, id)
}

func TestReceiveMaximumHoldsBothWays(t *testing.T) {
	t.Parallel()
	g := Start(t, "")
	sub := Connect(t, g.Address, 5, "sub", func(p *wire.Packet) { p.Properties.ReceiveMaximum = 2 }).Subscribe("a", 2)
	pub := Connect(t, g.Address, 5, "pub")
	for i := range 3 {
		pub.Publish(Text("a", 2, fmt.Sprint(i)))
	}
	id := sub.Take("0").ID
	sub.Take("1")
	sub.Ack(wire.Pubrec, id)
	sub.Acked(wire.Pubrel, id)
	sub.Quiet()
	sub.Ack(wire.Pubcomp, id)
	sub.Take("2")

	limit := pub.Hello.Properties.ReceiveMaximum
	var flood []byte
	for id := range limit + 1 {
		flood = (&wire.Message{Topic: "b", QoS: 2, ID: id + 1}).Append(flood, 5)
	}
	pub.Send(flood)
	for id := range limit {
		pub.Acked(wire.Pubrec, id+1)
	}
	pub.Dismissed(wire.ReceiveMaxExceeded)
}

func TestMessageOverTheClientsPacketSizeIsDroppedAndCounted(t *testing.T) {
	t.Parallel()
	g := Start(t, "")
	sub := Connect(t, g.Address, 5, "sub", func(p *wire.Packet) { p.Properties.MaximumPacketSize = 64 }).Subscribe("a", 1)
	pub := Connect(t, g.Address, 5, "pub")
	pub.Publish(Text("a", 1, strings.Repeat("x", 57)))
	pub.Publish(Text("a", 1, strings.Repeat("x", 56)))
	sub.Take(strings.Repeat("x", 56))
	Equal(t, "drops", g.Queue("session/sub").Dropped, map[string]uint64{"too_large": 1})
}

func TestTopicAliasesWorkBothWays(t *testing.T) {
	t.Parallel()
	g := Start(t, "")
	sub := Connect(t, g.Address, 5, "sub", func(p *wire.Packet) { p.Properties.TopicAliasMaximum = 1 }).Subscribe("#", 0)
	pub := Connect(t, g.Address, 5, "pub")
	for _, c := range []struct{ sent, got string }{{"a", "a 1"}, {"", " 1"}, {"b", "b 0"}, {"", "b 0"}} {
		pub.Publish(wire.Message{Topic: c.sent, Alias: 9})
		m := sub.Message()
		Equal(t, "topic and alias", fmt.Sprint(m.Topic, " ", m.Alias), c.got)
	}
}

func TestMosquittoBridgeGetsNoEchoAndKeepsTheRetainFlag(t *testing.T) {
	t.Parallel()
	g := Start(t, "")
	bridge := Dial(t, g.Address, 4)
	bridge.Send([]byte("\x10\x0d\x00\x04MQTT\x84\x02\x00\x00\x00\x01b"))
	bridge.Control(wire.Connack)
	bridge.Subscribe("#", 1).Publish(Text("a", 1, "own"))
	Connect(t, g.Address, 4, "pub").Publish(Retained("a", "other"))
	Equal(t, "retain", bridge.Take("other").Retain, true)
}
