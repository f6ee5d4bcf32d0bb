package wire_test

import (
	"bytes"
	"encoding/hex"
	"errors"
	"reflect"
	"runtime"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"
	"pgregory.net/rapid"

	"weir/broker/mqtt/wire"
	"weir/broker/props"
)

// decodeAll feeds a stream to the decoder for each packet's type.
func decodeAll(stream []byte, v wire.Version) error {
	in := wire.Assembler{Limit: 1 << 20}
	whole, _, err := in.Feed(stream)
	for len(whole) > 0 && err == nil {
		var f wire.Frame
		switch f, whole = wire.Next(whole); f.Type() {
		case wire.Connect:
			_, err = wire.DecodeConnect(f)
		case wire.Publish:
			err = new(wire.Message).Decode(f, v)
		case wire.Puback, wire.Pubrec, wire.Pubrel, wire.Pubcomp:
			_, err = wire.DecodeAck(f, v)
		default:
			_, err = wire.Decode(f, v)
		}
	}
	return err
}

var verdicts = []struct {
	name, hex string
	version   wire.Version
	want      wire.Reason
}{
	{"SUBSCRIBE without options", "8206000100000161", 5, wire.Malformed},
	{"reserved subscription bits", "820700010000016140", 5, wire.Malformed},
	{"reserved 3.1.1 subscription bits", "8206000100016104", 4, wire.Malformed},
	{"retain handling 3", "820700010000016130", 5, wire.ProtocolError},
	{"SUBSCRIBE with no filter", "8203000100", 5, wire.ProtocolError},
	{"subscription identifier 0", "82090001020b0000016100", 5, wire.ProtocolError},
	{"3.1 SUBSCRIBE with DUP", "8a06000100016101", 3, wire.Success},
	{"3.1.1 SUBSCRIBE with DUP", "8a06000100016101", 4, wire.Malformed},
	{"3.1 PUBREL with DUP", "6a020001", 3, wire.Success},
	{"overlong length", "c08000", 5, wire.Malformed},
	{"five-byte length", "30ffffffff01", 5, wire.Malformed},
	{"oversized", "30ffffff7f", 5, wire.PacketTooLarge},
	{"repeated property", "30080001610401010101", 5, wire.ProtocolError},
	{"overrunning property", "3009000161020300036162", 5, wire.Malformed},
	{"foreign property", "300700016103210001", 5, wire.Malformed},
	{"topic alias 0", "300700016103230000", 5, wire.BadTopicAlias},
	{"wildcard topic", "3003000123", 4, wire.BadTopic},
	{"topic that is not UTF-8", "30030001ff", 4, wire.Malformed},
	{"empty topic", "3003000000", 5, wire.ProtocolError},
	{"QoS 3", "36050001610001", 4, wire.Malformed},
	{"packet identifier 0", "32050001610000", 4, wire.ProtocolError},
	{"Receive Maximum 0", "101100044d5154540502003c03210000000161", 5, wire.ProtocolError},
	{"empty will payload", "101200044d5154540406003c0001610001770000", 4, wire.Success},
	{"empty password", "101200044d51545404c2003c0001610001750000", 4, wire.Success},
	{"Mosquitto bridge level", "100d00044d5154548402003c000161", 4, wire.Success},
	{"level 6", "100d00044d5154540602003c000161", 4, wire.UnsupportedVersion},
	{"bytes after CONNECT", "100e00044d5154540402003c00016100", 4, wire.Malformed},
	{"empty AUTH", "f000", 5, wire.ProtocolError},
	{"PINGREQ with a body", "c00100", 4, wire.Malformed},
}

func TestPacketsGetTheSpecifiedVerdict(t *testing.T) {
	for _, c := range verdicts {
		stream, _ := hex.DecodeString(c.hex)
		got := &wire.Error{}
		if err := decodeAll(stream, c.version); err != nil && !errors.As(err, &got) || got.Reason != c.want {
			t.Errorf("%s: got %v, want %v", c.name, err, c.want)
		}
	}
}

func FuzzDecode(f *testing.F) {
	for _, c := range verdicts {
		stream, _ := hex.DecodeString(c.hex)
		f.Add(stream, c.version)
	}
	f.Fuzz(func(t *testing.T, stream []byte, v byte) {
		var reason *wire.Error
		if err := decodeAll(stream, 3+v%3); err != nil && !errors.As(err, &reason) {
			t.Fatalf("%v has no reason code", err)
		}
	})
}

func TestOneByteDisconnectKeepsItsReason(t *testing.T) {
	p, err := wire.Decode(wire.Frame{Header: 0xE0, Body: []byte{4}}, wire.V5)
	if err != nil || p.ReasonCode != 4 {
		t.Fatalf("got %v, %v", p, err)
	}
}

func TestPublishAgreesWithMochi(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		word := rapid.StringMatching(`[a-zé/]{1,200}`)
		want := packets.Packet{
			ProtocolVersion: rapid.ByteRange(3, 5).Draw(t, "version"),
			FixedHeader:     packets.FixedHeader{Type: packets.Publish, Qos: rapid.ByteRange(0, 2).Draw(t, "qos"), Retain: rapid.Bool().Draw(t, "retain")},
			TopicName:       word.Draw(t, "topic"),
			Payload:         rapid.SliceOfN(rapid.Byte(), 1, 300).Draw(t, "payload"),
			Mods:            packets.Mods{AllowResponseInfo: true},
		}
		if want.FixedHeader.Qos > 0 {
			want.PacketID, want.FixedHeader.Dup = rapid.Uint16Min(1).Draw(t, "id"), rapid.Bool().Draw(t, "dup")
		}
		if want.ProtocolVersion == 5 && rapid.Bool().Draw(t, "properties") {
			want.Properties = packets.Properties{
				ContentType: word.Draw(t, "type"), ResponseTopic: word.Draw(t, "reply"), CorrelationData: []byte{0, 0xFF},
				MessageExpiryInterval: rapid.Uint32().Draw(t, "expiry"), PayloadFormat: 1, PayloadFormatFlag: true,
				TopicAlias: rapid.Uint16Min(1).Draw(t, "alias"), TopicAliasFlag: true,
				SubscriptionIdentifier: rapid.SliceOfN(rapid.IntRange(1, 1<<28-1), 1, 3).Draw(t, "ids"),
				User:                   []packets.UserProperty{{Key: "k", Val: word.Draw(t, "user")}, {Key: "k", Val: ""}},
			}
		}
		var theirs bytes.Buffer
		if err := want.PublishEncode(&theirs); err != nil {
			t.Fatal(err)
		}
		var m wire.Message
		f, _ := wire.Next(theirs.Bytes())
		if err := m.Decode(f, want.ProtocolVersion); err != nil {
			t.Fatal(err)
		}
		ours := m.Append(nil, want.ProtocolVersion)
		if len(ours) != m.Size(want.ProtocolVersion) {
			t.Fatalf("Size is %d for %d bytes", m.Size(want.ProtocolVersion), len(ours))
		}
		f, _ = wire.Next(ours)
		got := packets.Packet{ProtocolVersion: want.ProtocolVersion, Mods: want.Mods, FixedHeader: packets.FixedHeader{Remaining: len(f.Body)}}
		if err := errors.Join(got.FixedHeader.Decode(f.Header), got.PublishDecode(f.Body)); err != nil {
			t.Fatal(err)
		}
		if !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v\nwant %+v", got, want)
		}
	})
}

func TestAcknowledgementsAgreeWithMochi(t *testing.T) {
	for kind := wire.Puback; kind <= wire.Pubcomp; kind++ {
		for _, reason := range []wire.Reason{wire.Success, 0x10, wire.QuotaExceeded} {
			want := wire.Ack{Type: kind, ID: 0x1234, Reason: reason}
			f, _ := wire.Next(want.Append(nil, wire.V5))
			p := packets.Packet{ProtocolVersion: 5, FixedHeader: packets.FixedHeader{Remaining: len(f.Body)}}
			if err := errors.Join(p.FixedHeader.Decode(f.Header), p.PubackDecode(f.Body)); err != nil || p.PacketID != want.ID || p.ReasonCode != byte(reason) {
				t.Errorf("mochi read %+v as id %d, reason %d: %v", want, p.PacketID, p.ReasonCode, err)
			}
			if got, err := wire.DecodeAck(f, wire.V5); got != want || err != nil {
				t.Errorf("read %+v as %+v: %v", want, got, err)
			}
		}
	}
}

func TestAssemblerIsIndifferentToHowTheStreamIsCut(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var stream, got []byte
		sizes := rapid.SliceOfN(rapid.IntRange(0, 20000), 1, 6).Draw(t, "sizes")
		for i, size := range sizes {
			stream = (&wire.Message{Topic: "t", Payload: bytes.Repeat([]byte{byte(i)}, size)}).Append(stream, wire.V311)
		}
		in, count := wire.Assembler{Limit: 1 << 20}, 0
		var kept [][]byte
		lender, lent := in, []byte(nil)
		for rest := stream; len(rest) > 0; {
			n := min(len(rest), rapid.IntRange(1, 30000).Draw(t, "read"))
			whole, publishes, err := in.Feed(rest[:n])
			if err = errors.Join(err, lender.Lend(rest[:n], func(whole []byte) { lent = append(lent, whole...) })); err != nil {
				t.Fatal(err)
			}
			kept, count, rest = append(kept, whole), count+publishes, rest[n:]
		}
		if got = bytes.Join(kept, nil); !bytes.Equal(got, stream) || !bytes.Equal(lent, stream) || count != len(sizes) {
			t.Fatalf("got %d bytes and %d packets, want %d and %d", len(got), count, len(stream), len(sizes))
		}
	})
}

func TestClaimedLengthReservesNoMemory(t *testing.T) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	in := wire.Assembler{Limit: 16 << 20}
	for _, piece := range [][]byte{{0x30, 0x80, 0x80, 0x80, 0x07}, make([]byte, 100)} {
		if _, _, err := in.Feed(piece); err != nil {
			t.Fatal(err)
		}
	}
	runtime.ReadMemStats(&after)
	if grown := after.TotalAlloc - before.TotalAlloc; grown > 64<<10 {
		t.Fatalf("105 bytes of a 14 MiB packet took %d bytes", grown)
	}
}

func TestPublishCodecDoesNotAllocate(t *testing.T) {
	m := wire.Message{Topic: "a/b", Payload: []byte("x"), QoS: 1, ID: 1, Expiry: 9, Props: props.AppendUser(nil, "k", "v")}
	buf := make([]byte, 0, 100)
	allocs := testing.AllocsPerRun(100, func() {
		f, _ := wire.Next(m.Append(buf, wire.V5))
		var got wire.Message
		if err := got.Decode(f, wire.V5); err != nil {
			t.Fatal(err)
		}
	})
	if allocs > 0 {
		t.Fatalf("%v allocations a message", allocs)
	}
}
