package packet

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"strings"
	"testing"
)

// examples has each layout of §5.4, with its bytes.
func examples() map[string]Packet {
	text := []byte("ab")
	return map[string]Packet{
		"0500070384":         {Type: Advertise, Gateway: 7, Duration: 900},
		"030102":             {Type: SearchGW, Radius: 2},
		"030207":             {Type: GWInfo, Gateway: 7},
		"08040c01003c6162":   {Type: Connect, Will: true, Clean: true, Protocol: Version, Duration: 60, Data: text},
		"030503":             {Type: Connack, Code: NotSupported},
		"0206":               {Type: WillTopicReq},
		"0507306162":         {Type: WillTopic, QoS: 1, Retain: true, Data: text},
		"0207":               {Type: WillTopic},
		"0208":               {Type: WillMsgReq},
		"04096162":           {Type: WillMsg, Data: text},
		"080a000100026162":   {Type: Register, TopicID: 1, MsgID: 2, Data: text},
		"070b0001000201":     {Type: Regack, TopicID: 1, MsgID: 2, Code: Congestion},
		"090cc0000100026162": {Type: Publish, Dup: true, QoS: 2, TopicID: 1, MsgID: 2, Data: text},
		"070c6261620000":     {Type: Publish, QoS: -1, Naming: Short, TopicID: ShortID("ab")},
		"070d0001000202":     {Type: Puback, TopicID: 1, MsgID: 2, Code: InvalidTopicID},
		"040e0002":           {Type: Pubcomp, MsgID: 2},
		"040f0002":           {Type: Pubrec, MsgID: 2},
		"04100002":           {Type: Pubrel, MsgID: 2},
		"07122000026162":     {Type: Subscribe, QoS: 1, MsgID: 2, Data: text},
		"07120100020009":     {Type: Subscribe, Naming: Predefined, MsgID: 2, TopicID: 9},
		"0813200001000200":   {Type: Suback, QoS: 1, TopicID: 1, MsgID: 2},
		"07140200026162":     {Type: Unsubscribe, Naming: Short, MsgID: 2, TopicID: ShortID("ab")},
		"04150002":           {Type: Unsuback, MsgID: 2},
		"04166162":           {Type: Pingreq, Data: text},
		"0217":               {Type: Pingresp},
		"0218":               {Type: Disconnect},
		"04180e10":           {Type: Disconnect, Duration: 3600},
		"051a406162":         {Type: WillTopicUpd, QoS: 2, Data: text},
		"031b00":             {Type: WillTopicResp},
		"041c6162":           {Type: WillMsgUpd, Data: text},
		"031d00":             {Type: WillMsgResp},

		"ff09" + strings.Repeat("00", 253):     {Type: WillMsg, Data: make([]byte, 253)},
		"01010209" + strings.Repeat("00", 254): {Type: WillMsg, Data: make([]byte, 254)},
	}
}

func TestEachPacketHasTheSpecificationsBytes(t *testing.T) {
	for want, p := range examples() {
		encoded := p.Append(nil)
		if got := hex.EncodeToString(encoded); got != want || p.Size() != len(encoded) {
			t.Errorf("%+v: got %s of size %d, want %s", p, got, p.Size(), want)
		}
		if back, err := Decode(encoded); err != nil || fmt.Sprint(back) != fmt.Sprint(p) {
			t.Errorf("%s: got %+v (%v), want %+v", want, back, err, p)
		}
	}
}

func TestJunkIsRefused(t *testing.T) {
	for _, junk := range []string{"", "02", "0016", "0116", "010003", "0316", "021600", "0203", "02ff", "0205", "04050000", "031800", "070c0300010002", "08120100020009ff"} {
		datagram, _ := hex.DecodeString(junk)
		if p, err := Decode(datagram); err == nil {
			t.Errorf("%s was read as %+v", junk, p)
		}
	}
}

func TestAForwardersRadiusIsNotPartOfItsNode(t *testing.T) {
	node, rest := Unwrap([]byte{5, 0xFE, 2, 'n', '1', 2, 0x16})
	if node != "\x05\xfe\x00n1" || node.ID() != "n1" || !bytes.Equal(rest, []byte{2, 0x16}) {
		t.Fatalf("got %q and %x", node, rest)
	}
}

func FuzzDecode(f *testing.F) {
	for _, p := range examples() {
		f.Add(p.Append(nil))
		f.Add(p.Append([]byte(NewNode([]byte("node")))))
	}
	f.Fuzz(func(t *testing.T, datagram []byte) {
		node, rest := Unwrap(datagram)
		if len(node)+len(rest) != len(datagram) {
			t.Fatalf("unwrapping gave %d and %d bytes of %d", len(node), len(rest), len(datagram))
		}
		p, err := Decode(rest)
		if err != nil {
			return
		}
		encoded := p.Append(nil)
		back, err := Decode(encoded)
		if (p.Type == WillTopic || p.Type == WillTopicUpd) && len(p.Data) == 0 { // no will has no flags
			p = Packet{Type: p.Type}
		}
		if err != nil || len(encoded) != p.Size() || len(encoded) > len(rest) || fmt.Sprint(back) != fmt.Sprint(p) {
			t.Fatalf("%+v came back as %+v (%v)", p, back, err)
		}
	})
}
