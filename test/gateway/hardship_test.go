package gateway_test

import (
	"fmt"
	"log/slog"
	"net"
	"strings"
	"testing"
	"time"

	"weir/broker/mqtt/wire"
	. "weir/test/harness"
	"weir/test/rig"
)

func TestQoS2MessageThatWasSentOutlivesItsExpiry(t *testing.T) {
	t.Parallel()
	g := Start(t, "")
	sub := Connect(t, g.Address, 5, "sub", Persistent).Subscribe("a", 2)
	pub := Connect(t, g.Address, 5, "pub")
	pub.Publish(wire.Message{Topic: "a", QoS: 2, Expiry: 4, Payload: []byte("sent")})
	id := sub.Take("sent").ID
	sub.Leave()
	Eventually(t, "it has lapsed", func() bool { return g.Queue("session/sub").OldestSeconds > 4.1 })
	Equal(t, "packet identifier", Connect(t, g.Restart().Address, 5, "sub", Persistent).Take("sent").ID, id)
}

func TestStuckSubscribersCostOthersNoQoS0(t *testing.T) {
	t.Parallel()
	g := Start(t, "")
	pub, healthy := Connect(t, g.Address, 4, "pub"), Connect(t, g.Address, 4, "healthy").Subscribe("small", 0)
	for i := range 3 {
		Connect(t, g.Address, 4, fmt.Sprint("stuck", i)).Subscribe(fmt.Sprint(i), 0)
		for range 2 {
			pub.Publish(Text(fmt.Sprint(i), 0, strings.Repeat("x", 12<<20)))
		}
	}
	small := Text("small", 0, "x")
	pub.Send([]byte(strings.Repeat(string(small.Append(nil, 4)), 100)))
	for range 100 {
		healthy.Take("x")
	}
	Eventually(t, "memory is back under its budget", func() bool { return g.Status().MemoryBytes <= 16<<20 })
}

func TestMemberWithABlockedSocketLeavesTheJobsToOthers(t *testing.T) {
	t.Parallel()
	g := Start(t, "")
	Connect(t, g.Address, 4, "blocked").Subscribe("$share/g/jobs", 1).Subscribe("bulk", 0)
	worker, pub := Connect(t, g.Address, 4, "worker").Subscribe("$share/g/jobs", 1), Connect(t, g.Address, 4, "pub")
	pub.Publish(Text("bulk", 0, strings.Repeat("x", 15<<20)))
	Eventually(t, "its writer has the message", func() bool { return g.Queue("session/blocked").Delivered == 1 })
	var burst []byte
	for id := range uint16(1000) {
		burst = (&wire.Message{Topic: "jobs", QoS: 1, ID: id + 1}).Append(burst, 4)
	}
	pub.Send(burst)
	for range 1000 {
		worker.Take("")
	}
}

func TestNewRouteSendsEveryRetainedValueThroughARestart(t *testing.T) {
	t.Parallel()
	g := Configure(t, bridgeTo+plantOut, rig.FreeAddress())
	bridges := g.Config.Bridges
	g.Config.Bridges = nil
	pub, payload := Connect(t, g.Restart().Address, 5, "pub"), strings.Repeat("x", 10000)
	for i := range 200 {
		pub.Publish(Retained(fmt.Sprintf("plant/%03d", i), payload))
	}
	g.Stop()
	g.Config.Bridges = bridges
	upstream := mockUpstream(t)
	g.Restart().Stop()
	bridges[0].Servers = []string{"mqtt://" + upstream.Addr().String()}
	g.Restart()
	server := Accept(t, upstream)
	for i := range 200 {
		Equal(t, "topic", server.Take(payload).Topic, fmt.Sprintf("plant/%03d", i))
	}
}

func TestSlowOrOversizedIncomingMessageDoesNotEndTheLink(t *testing.T) {
	t.Parallel()
	upstream := mockUpstream(t)
	g := Start(t, "[mqtt]\nmax_packet_size = \"10KiB\"\n"+bridgeTo+"timeout = \"3s\"\nmqtt_version = \"3.1.1\""+plantOut+plantIn, upstream.Addr())
	local := Connect(t, g.Address, 5, "local").Subscribe("plant/down", 1)
	server := Accept(t, upstream)
	server.Control(wire.Subscribe)
	local.Publish(Text("plant/up", 1, "x"))
	id := server.Message().ID
	large := wire.Message{Topic: "plant/down", QoS: 1, ID: 7, Payload: make([]byte, 20000)}
	for packet, pace := large.Append(nil, 4), time.Tick(250*time.Millisecond); len(packet) > 0; <-pace {
		server.Send(packet[:min(1000, len(packet))])
		packet = packet[min(1000, len(packet)):]
	}
	server.Acked(wire.Puback, 7)
	server.Ack(wire.Puback, id)
	server.Publish(Text("plant/down", 1, "next"))
	local.Take("next")
	Equal(t, "the status says so", strings.Contains(g.Status().Bridges[0].Error, "over max_packet_size"), true)
}

func TestGatewayKnowsItsOwnMessageAfterARestart(t *testing.T) {
	t.Parallel()
	a, b := Configure(t, bridgeTo+plantOut, "placeholder"), Start(t, bridgeTo+plantOut, rig.FreeAddress())
	a.Config.Bridges[0].Servers, b.Config.Bridges[0].Servers = []string{b.URL()}, []string{a.URL()}
	Connect(t, a.Restart().Address, 5, "pub").Publish(Text("plant/a", 1, "x"))
	Eventually(t, "it has crossed", func() bool { return a.Status().Bridges[0].Sent == 1 })
	a.Restart()
	b.Restart()
	Eventually(t, "it is not sent back", func() bool { return b.Queue(plantName).Dropped["looped"] == 1 })
}

// The last bytes and the end of a stream can come as one event, and no other follows.
func TestHangUpRightBehindAMessageIsNoticed(t *testing.T) {
	t.Parallel()
	g := Start(t, "")
	watcher := Connect(t, g.Address, 5, "watcher").Subscribe("#", 0)
	for range 200 {
		pub := Connect(t, g.Address, 5, "pub", Will("gone", 0))
		pub.Offer(Text("last", 0, "words"))
		Check(t, pub.Close())
		watcher.Take("words")
		watcher.Take("gone")
	}
}

func TestClientThatHasClosedItsHalfStillHearsWhyItIsDismissed(t *testing.T) {
	t.Parallel()
	g := Start(t, "")
	for range 50 {
		p := Connect(t, g.Address, 5, "")
		p.Send([]byte{wire.Connack << 4, 2, 0, 0})
		Check(t, p.Conn.(*net.TCPConn).CloseWrite())
		p.Frame(wire.Disconnect)
	}
}

// stuckLog blocks on one kind of line, as a full pipe would.
type stuckLog struct{ stuck, freed chan struct{} }

func (l stuckLog) Write(line []byte) (int, error) {
	if strings.Contains(string(line), "may not send") {
		close(l.stuck)
		<-l.freed
	}
	return len(line), nil
}

func TestBlockedLogHoldsUpOnlyTheClientThatItIsAbout(t *testing.T) {
	t.Parallel()
	g, log := Configure(t, ""), stuckLog{make(chan struct{}), make(chan struct{})}
	defer close(log.freed)
	g.Config.Log = slog.New(slog.NewTextHandler(log, nil))
	bystander := Connect(t, g.Restart().Address, 5, "bystander")
	Connect(t, g.Address, 5, "bad").Offer(Text("$SYS/x", 0, "x"))
	<-log.stuck
	bystander.Quiet()
}
