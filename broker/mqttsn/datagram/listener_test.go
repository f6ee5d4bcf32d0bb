package datagram

import (
	"bytes"
	"log/slog"
	"net"
	"net/netip"
	"runtime"
	"testing"
	"time"

	"github.com/pion/dtls/v3/pkg/protocol"
	message "github.com/pion/dtls/v3/pkg/protocol/handshake"

	"weir/broker/mqttsn/psk"
	"weir/broker/transport"
)

const patience = time.Minute

type echo struct{}

func (echo) Receive(from Peer, data []byte) { from.Send(data) }
func (echo) Gone(Peer, bool)                {}

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func listen(t testing.TB, maxPeers int) *Listener {
	socket := must(net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)}))(t)
	l := NewListener(socket, true, Options{Keys: psk.Keys{"a": {1}}, MaxPeers: maxPeers, MTU: 1200}, &Counters{}, slog.New(slog.DiscardHandler))
	l.handler = echo{}
	go l.Serve(echo{})
	t.Cleanup(func() { l.Close(func(socket *net.UDPConn) { _ = socket.Close() }) })
	return l
}

// connect shakes hands, and sees a datagram come back.
func connect(t *testing.T, l *Listener) net.Conn {
	conn := must(Dialer{Identity: "a", Key: []byte{1}}.Dial(t.Context(), must(transport.ParseEndpoint("mqttsns://"+l.Address().String()))(t)))(t)
	t.Cleanup(func() { _ = conn.Close() })
	if got := ask(t, conn, []byte("hello")); string(got) != "hello" {
		t.Fatalf("the echo was %q", got)
	}
	return conn
}

func ask(t *testing.T, conn net.Conn, datagram []byte) []byte {
	t.Helper()
	must(conn.Write(datagram))(t)
	_ = conn.SetReadDeadline(time.Now().Add(patience))
	buf := make([]byte, 2000)
	return buf[:must(conn.Read(buf))(t)]
}

// hello returns the shortest ClientHello that can succeed.
func hello(random byte, cookie []byte) []byte {
	body, _ := (&message.MessageClientHello{
		Version: protocol.Version1_2, Random: message.Random{GMTUnixTime: time.Unix(1, 0), RandomBytes: [28]byte{random}}, Cookie: cookie,
		CipherSuiteIDs: []uint16{uint16(suiteIDs(true)[0])}, CompressionMethods: []*protocol.CompressionMethod{{}},
	}).Marshal()
	sequence := uint16(min(len(cookie), 1))
	return plainRecord(handshakeRecord, uint64(sequence), handshakeMessage(message.TypeClientHello, sequence, body))
}

func dialFrom(t *testing.T, host byte, l *Listener) net.Conn {
	conn := must(net.DialUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, host)}, net.UDPAddrFromAddrPort(l.Address())))(t)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func cookieIn(answer []byte) []byte { return answer[len(answer)-len(cookie{}):] }

func TestNothingIsKeptOrAmplifiedBeforeTheCookie(t *testing.T) {
	l := listen(t, 10)
	conn, other := dialFrom(t, 1, l), dialFrom(t, 1, l)
	for i := range 1000 {
		question := hello(byte(i), nil)
		answer := ask(t, conn, question)
		stolen := ask(t, other, hello(byte(i), cookieIn(answer)))
		if len(answer) > len(question) || record(stolen).kind() != alertRecord {
			t.Fatalf("%d bytes were answered with %d, and another port's cookie with %x", len(question), len(answer), stolen)
		}
	}
	if established, pending := l.Associations(); established+pending > 0 || l.counters.Dropped()["bad_cookie"] != 1000 {
		t.Fatalf("%d associations and %d handshakes, and dropped %v", established, pending, l.counters.Dropped())
	}
}

func TestOneHostsUnfinishedHandshakesKeepNobodyOut(t *testing.T) {
	l := listen(t, 10)
	for range 2 * maxPending {
		conn := dialFrom(t, 2, l)
		must(conn.Write(hello(0, cookieIn(ask(t, conn, hello(0, nil))))))(t)
	}
	connect(t, l)
	if _, pending := l.Associations(); pending > maxPending || pending == 0 {
		t.Fatalf("%d handshakes are pending", pending)
	}
}

func TestIdleAssociationsMakeWayAndCostNoGoroutine(t *testing.T) {
	l := listen(t, 1)
	first := connect(t, l)
	for range maxPending + 10 {
		connect(t, l)
	}
	if _, err := first.Read(make([]byte, 10)); err == nil {
		t.Fatal("the stalest association was not closed")
	}
	l.workers.Wait()
	stacks := make([]byte, 8<<20)
	established, _ := l.Associations()
	if left := bytes.Count(stacks[:runtime.Stack(stacks, true)], []byte("datagram.pipe")); established != 1+maxPending || left > 1 {
		t.Fatalf("%d associations, and %d goroutines that read for them", established, left)
	}
}

func TestTheReplayWindow(t *testing.T) {
	var w window
	for _, c := range []struct {
		sequence      uint64
		fresh, newest bool
	}{{1, true, true}, {1, false, false}, {0, true, false}, {0, false, false}, {200, true, true}, {137, true, false}, {136, false, false}, {200, false, false}} {
		if fresh, newest := w.admit(c.sequence); fresh != c.fresh || newest != c.newest {
			t.Errorf("%d: got %v and %v", c.sequence, fresh, newest)
		}
	}
}

// FuzzReceive sends records from an address whose handshake is under way.
func FuzzReceive(f *testing.F) {
	f.Add(hello(1, nil))
	f.Add(hello(1, make([]byte, 20)))
	f.Add(append([]byte(plainRecord(handshakeRecord, 2, handshakeMessage(message.TypeClientKeyExchange, 2, []byte{0, 1, 'a'}))), plainRecord(changeCipherSpec, 3, []byte{1})...))
	f.Add([]byte{25, 0xFE, 0xFD, 0, 1, 0, 0, 0, 0, 0, 0, 1, 2, 3, 4, 5, 6, 0, 1, 0})
	l := listen(f, 10)
	sink := must(net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)}))(f)
	f.Cleanup(func() { _ = sink.Close() })
	from := route{remote: netip.MustParseAddrPort(sink.LocalAddr().String())}
	f.Fuzz(func(t *testing.T, datagram []byte) {
		const covered = 2 + message.RandomLength + 1
		l.serial.Lock()
		defer l.serial.Unlock()
		c := l.cookie(from.remote, hello(0, nil)[headerSize+message.HeaderLength:][:covered], 0)
		l.receive(from, hello(0, c[:]))
		if l.receive(from, datagram); len(l.all) > 0 || len(l.pending) > 1 {
			t.Fatalf("%d associations and %d handshakes", len(l.all), len(l.pending))
		}
	})
}
