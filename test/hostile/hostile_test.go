//go:build hostile

// Package hostile_test gives the binary 128 MiB, and clients that are hostile or
// clumsy, while one that behaves must keep its service.
package hostile_test

import (
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"weir/broker/mqtt/wire"
	"weir/internal/load"
	. "weir/test/harness"
	"weir/test/rig"
)

const memory = 128 << 20

var binary string

func TestMain(m *testing.M) { WithBinary(m, &binary) }

type victim struct {
	*rig.Process
	t          *testing.T
	stomp, web string
}

// start runs a gateway with so many descriptors. Until the test ends, a client
// keeps a durable round trip going, and in the end a new one must get in.
func start(t *testing.T, files int) *victim {
	v := &victim{t: t, stomp: rig.FreeAddress(), web: rig.FreeAddress()}
	p := Must(rig.NewWeir(binary, t.TempDir(), fmt.Sprintf("[[listener]]\nurl = \"stomp://%s\"\n[[listener]]\nurl = \"http://%s\"", v.stomp, v.web)))(t)
	p.Args = append([]string{"prlimit", fmt.Sprint("--nofile=", files), "env", fmt.Sprint("GOMEMLIMIT=", memory)}, p.Args...)
	v.Process = Run(p, nil)(t)
	pub, sub := Connect(t, v.Address, 5, "good-pub"), Connect(t, v.Address, 5, "good-sub", Persistent).Subscribe("good", 2)
	stop, stopped := make(chan struct{}), make(chan struct{})
	var slowest time.Duration
	go func() {
		defer close(stopped)
		for pace := time.Tick(20 * time.Millisecond); ; {
			began := time.Now()
			pub.Publish(Text("good", 2, "x"))
			id := sub.Take("x").ID
			sub.Ack(wire.Pubrec, id)
			sub.Acked(wire.Pubrel, id)
			sub.Ack(wire.Pubcomp, id)
			slowest = max(slowest, time.Since(began))
			select {
			case <-stop:
				return
			case <-pace:
			}
		}
	}()
	t.Cleanup(func() {
		close(stop)
		<-stopped
		peak := Must(v.PeakRSS())(t)
		if t.Logf("peak RSS %d MiB; slowest round trip %v", peak>>20, slowest.Round(time.Millisecond)); peak > memory {
			t.Error("that is over the cap")
		}
	})
	return v
}

// serves sees a new client get in, subscribe and have a message.
func (v *victim) serves() {
	v.t.Helper()
	c := Connect(v.t, v.Address, 4, "newcomer").Subscribe("new", 0)
	c.Publish(Text("new", 0, "x"))
	c.Take("x")
	c.Leave()
}

// crowd opens so many connections, and has each write what it is given, for as long as the gateway takes it.
func (v *victim) crowd(n int, address string, data func(i int) []byte) {
	var writing sync.WaitGroup
	for i := range n {
		conn := Must(net.Dial("tcp", address))(v.t)
		v.t.Cleanup(func() { _ = conn.Close() })
		writing.Go(func() {
			_ = conn.SetWriteDeadline(time.Now().Add(3 * time.Second))
			_, _ = conn.Write(data(i))
		})
	}
	writing.Wait()
}

func hello(id string) []byte {
	connect := wire.NewPacket(wire.Connect, 4)
	connect.Connect.ClientIdentifier, connect.Connect.Clean = id, true
	return wire.Append(nil, connect)
}

// scales logs how the time grows from a tenth of a job to all of it.
func scales(t *testing.T, what string, n int, job func(from, to int)) {
	began := time.Now()
	job(0, n/10)
	tenth := time.Since(began)
	job(n/10, n)
	t.Logf("%d %s took %v, which is %.1f times the first tenth", n, what, time.Since(began).Round(time.Millisecond), float64(time.Since(began))/float64(tenth))
}

func TestSlowReaders(t *testing.T) {
	for _, size := range []int{128, 1 << 20} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			v, readers := start(t, 4096), map[int]int{128: 1000, 1 << 20: 200}[size]
			for i := range readers {
				p := Connect(t, v.Address, 4, fmt.Sprint("slow", i), Persistent).Subscribe("plant/#", byte(i%2))
				Check(t, p.Conn.(*net.TCPConn).SetReadBuffer(4096))
			}
			Readings(t, load.Target{URL: v.URL()}, 1, size, 0, uint64(max(40, 6<<20/size)))
			v.serves()
		})
	}
}

func TestHalfSentPacketsAndHugeClaims(t *testing.T) {
	v, large := start(t, 4096), Text("a", 0, strings.Repeat("x", 15<<20))
	packet := large.Append(nil, 4)
	v.crowd(300, v.Address, func(i int) []byte { return append(hello(fmt.Sprint("claim", i)), packet[:100]...) })
	for _, claim := range []struct{ address, start string }{
		{v.Address, string(hello("")) + string(packet[:100])},
		{v.stomp, "CONNECT\n\n\x00SEND\ndestination:/topic/a\n\n"},
		{v.web, "POST /api/message/a?type=topic HTTP/1.1\r\nHost: localhost\r\nContent-Length: 16000000\r\n\r\n"},
	} {
		half := append([]byte(claim.start), large.Payload[:2<<20]...)
		v.crowd(100, claim.address, func(int) []byte { return half })
		v.serves()
	}
	over := Connect(t, v.Address, 5, "over")
	over.Send([]byte{wire.Publish << 4, 0xFF, 0xFF, 0xFF, 0x7F})
	over.Dismissed(wire.PacketTooLarge)
}

func TestManyLargeMessagesAtOnceAllArrive(t *testing.T) {
	v, large := start(t, 4096), Text("camera", 1, Noise(8<<20))
	Connect(t, v.Address, 5, "archive", Persistent).Subscribe("camera", 1).Leave()
	var cameras sync.WaitGroup
	for i := range 30 {
		camera := Connect(t, v.Address, 4, fmt.Sprint(i))
		cameras.Go(func() { camera.Publish(large) })
	}
	cameras.Wait()
	archive := Connect(t, v.Address, 5, "archive", Persistent)
	for range 30 {
		Equal(t, "whole", len(archive.Message().Payload), len(large.Payload))
	}
}

func TestConnectionStorm(t *testing.T) {
	v := start(t, 19000)
	v.crowd(2000, v.Address, func(int) []byte { return nil })
	v.serves()
	var clients []*Peer
	for code := byte(0); code == 0; {
		clients = append(clients, Dial(t, v.Address, 5))
		code = clients[len(clients)-1].Greet(fmt.Sprint(len(clients)))
	}
	refusal := clients[len(clients)-1].Hello
	t.Logf("%d got in, and then: %s", len(clients)-1, refusal.Properties.ReasonString)
	Equal(t, "the limit is above real use, and named", len(clients) > 5000 && strings.Contains(refusal.Properties.ReasonString, "max_connections"), true)
	clients[0].Leave()
	Eventually(t, "its place is free", func() bool { p := Dial(t, v.Address, 5); defer p.Close(); return p.Greet("next") == 0 })
}

func TestRunningOutOfDescriptors(t *testing.T) {
	v := start(t, 256)
	Connect(t, v.Address, 5, "backlog", Persistent).Subscribe("bulk", 1).Leave()
	pub := Connect(t, v.Address, 5, "bulk")
	v.crowd(600, v.Address, func(i int) []byte { return [][]byte{nil, hello(fmt.Sprint(i))}[i%2] })
	for payload, i := Noise(1<<20), 0; i < 100; i++ { // through several segments
		pub.Publish(Text("bulk", 1, payload))
	}
	Equal(t, "the store has had its share", Must(v.Status())(t).StoreError+fmt.Sprint(strings.Contains(v.Log(), "too many open files")), "false")
}

// flood sends numbered messages, a thousand at a time.
func flood(p *Peer, from, to int, message func(i int) wire.Message) {
	for ; from < to; from += 1000 {
		var burst []byte
		for i := range 1000 {
			m := message(from + i)
			m.ID = uint16(i + 1)
			burst = m.Append(burst, p.Version)
		}
		p.Send(burst)
		for i := range uint16(1000) {
			p.Acked(wire.Puback, i+1)
		}
	}
}

func TestAMillionTopicsAndRetainedValues(t *testing.T) {
	const million = 1_000_000
	v := start(t, 1024)
	pub := Connect(t, v.Address, 4, "pub")
	Connect(t, v.Address, 4, "offline", Persistent).Subscribe("t/#", 1).Leave()
	scales(t, "topics", million, func(from, to int) {
		flood(pub, from, to, func(i int) wire.Message { return Text(fmt.Sprintf("t/%d/%d", i%997, i), 1, "x") })
	})
	scales(t, "retained values", million, func(from, to int) {
		flood(pub, from, to, func(i int) wire.Message { return Retained(fmt.Sprintf("r/%d/%d", i%997, i), "value") })
	})
	sub := Connect(t, v.Address, 4, "sub").Subscribe("r/#", 0)
	scales(t, "retained deliveries", million, func(from, to int) {
		for range to - from {
			sub.Frame(wire.Publish)
		}
	})
	sub.Quiet()
}

// subscribe asks for filters, a thousand at a time, and returns how many were granted.
func subscribe(p *Peer, from, to int, filter func(i int) string) (granted int) {
	for ; from < to; from += 1000 {
		filters := make([]wire.Filter, min(1000, to-from))
		for i := range filters {
			filters[i] = wire.Filter{Filter: filter(from + i), Qos: 1}
		}
		granted += strings.Count(string(p.Request(0, filters...)), "\x01")
	}
	return granted
}

func TestAHundredThousandSubscriptions(t *testing.T) {
	v := start(t, 1024)
	sub, pub := Connect(t, v.Address, 5, "sub", Persistent), Connect(t, v.Address, 5, "pub")
	scales(t, "subscriptions", 100_000, func(from, to int) {
		Equal(t, "granted", subscribe(sub, from, to, func(i int) string { return fmt.Sprintf("site/%d/+/temp", i) }), to-from)
	})
	pub.Publish(Text("site/99999/press/temp", 1, "x"))
	sub.Take("x")
	v.serves()
}

func TestDeepWildcardsAreRefusedBeforeMemoryRunsOut(t *testing.T) {
	v := start(t, 1024)
	sub, deep := Connect(t, v.Address, 5, "sub"), strings.Repeat("/+", 230)
	granted := subscribe(sub, 0, 10_000, func(i int) string {
		return strings.NewReplacer("0", "a/", "1", "+/").Replace(fmt.Sprintf("%014b", i)) + "a" + deep
	})
	t.Logf("%d were granted", granted)
	Equal(t, "some were refused", granted > 1000 && granted < 10_000, true)
	Equal(t, "too deep", sub.Request(0, wire.Filter{Filter: "a" + deep + deep}), []byte{byte(wire.BadFilter)})
	Connect(t, v.Address, 5, "pub").Publish(Text("a"+strings.Repeat("/a", 244), 1, "x"))
	sub.Take("x")
	v.serves()
}

// visit has each of many clients connect, subscribe and leave.
func (v *victim) visit(from, to int, id func(i int) string, options ...Option) {
	const together = 50
	var visitors sync.WaitGroup
	for first := range together {
		visitors.Go(func() {
			for i := from + first; i < to; i += together {
				Connect(v.t, v.Address, 5, id(i), options...).Subscribe("plant/#", 1).Leave()
			}
		})
	}
	visitors.Wait()
}

func TestTenThousandOfflineSessions(t *testing.T) {
	v := start(t, 1024)
	scales(t, "sessions", 10_000, func(from, to int) { v.visit(from, to, func(i int) string { return fmt.Sprint("s", i) }, Persistent) })
	Readings(t, load.Target{URL: v.URL()}, 1, 128, 0, 2000)
	last := Connect(t, v.Address, 5, "s9999", Persistent)
	for range 2000 {
		last.Message()
	}
	v.serves()
}

func TestSessionChurnAndHoarding(t *testing.T) {
	v := start(t, 1024)
	scales(t, "visits", 10_000, func(from, to int) {
		v.visit(from, to, func(i int) string { return fmt.Sprint("churn", i%50) }, Persistent, func(p *wire.Packet) { p.Connect.Clean = true })
	})
	hoard := func(p *wire.Packet) {
		Will("will", 3000)(p)
		p.Connect.WillPayload = make([]byte, 60_000)
	}
	for i := 0; ; i++ {
		p := Dial(t, v.Address, 5)
		code := p.Greet(fmt.Sprint("hoard", i), Persistent, hoard)
		if _ = p.Close(); code != 0 {
			t.Logf("%d sessions with large wills, and then: %s", i, p.Hello.Properties.ReasonString)
			break
		}
	}
	v.serves()
}
