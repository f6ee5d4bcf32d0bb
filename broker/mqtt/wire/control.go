package wire

import (
	"bytes"
	"fmt"

	"github.com/mochi-mqtt/server/v2/packets"
)

// Packet is any packet but PUBLISH and its acknowledgements.
type Packet = packets.Packet

// Filter is one entry of a SUBSCRIBE or UNSUBSCRIBE packet.
type Filter = packets.Subscription

// UserProperty is a user property of a Packet.
type UserProperty = packets.UserProperty

// NewPacket returns an empty packet of a type.
func NewPacket(kind byte, v Version) *Packet {
	return &Packet{FixedHeader: packets.FixedHeader{Type: kind, Qos: fixedFlags(kind) >> 1}, ProtocolVersion: v}
}

func fixedFlags(kind byte) byte {
	if kind == Pubrel || kind == Subscribe || kind == Unsubscribe {
		return 2
	}
	return 0
}

func checkFlags(f Frame, v Version) error {
	flags, want := f.Header&0x0F, fixedFlags(f.Type())
	if v == V31 && want != 0 {
		flags &^= 8 // 3.1 marks these with DUP when it resends them
	}
	if flags != want { // [MQTT-2.1.3-1]
		return malformed(fmt.Sprintf("reserved flags are wrong in packet type %d", f.Type()))
	}
	return nil
}

func atEnd(rest []byte, err error) error {
	if err == nil && len(rest) > 0 {
		return malformed("bytes follow the end of the packet")
	}
	return err
}

// Decode reads any frame but CONNECT, PUBLISH and its acknowledgements.
//
// The library panics on a short SUBSCRIBE, and accepts repeated or overrunning
// properties and reserved bits, so the frame is checked before it sees it.
func Decode(f Frame, v Version) (*Packet, error) {
	if err := checkFlags(f, v); err != nil {
		return nil, err
	}
	p := NewPacket(f.Type(), v)
	p.FixedHeader.Remaining = len(f.Body)
	var check error
	var decode func([]byte) error
	switch f.Type() {
	case Pingreq, Pingresp:
		return p, atEnd(f.Body, nil)
	case Subscribe:
		check, decode = checkFilters(f, v), p.SubscribeDecode
	case Unsubscribe:
		check, decode = checkFilters(f, v), p.UnsubscribeDecode
	case Suback:
		_, check = skipHeader(f.Body, v)
		decode = p.SubackDecode
	case Unsuback:
		_, check = skipHeader(f.Body, v)
		decode = p.UnsubackDecode
	case Connack:
		if len(f.Body) == 2 { // how a 3.x server refuses a version 5 client
			p.ProtocolVersion = min(v, V311)
		}
		check, decode = atEnd(skipHeader(f.Body, p.ProtocolVersion)), p.ConnackDecode
	case Disconnect:
		if len(f.Body) == 0 || v != V5 {
			return p, atEnd(f.Body, nil)
		}
		if p.ReasonCode = f.Body[0]; len(f.Body) == 1 { // the library would read reason 0
			return p, nil
		}
		check, decode = atEnd(skipProperties(f.Body[1:])), p.DisconnectDecode
	case Auth:
		check = violation("AUTH without an authentication method")
	default:
		check = violation(fmt.Sprintf("packet type %d is not expected here", f.Type()))
	}
	if check != nil {
		return nil, check
	}
	if err := decode(f.Body); err != nil {
		return nil, malformed(err.Error())
	}
	return p, nil
}

// skipHeader checks two fixed bytes and the properties, and returns what follows.
func skipHeader(body []byte, v Version) ([]byte, error) {
	if len(body) < 2 {
		return nil, malformed("the packet is cut short")
	}
	if v != V5 {
		return body[2:], nil
	}
	return skipProperties(body[2:])
}

func checkFilters(f Frame, v Version) error {
	rest, err := skipHeader(f.Body, v)
	switch {
	case err != nil:
		return err
	case f.Body[0]|f.Body[1] == 0: // [MQTT-2.2.1-3]
		return violation("a packet identifier cannot be 0")
	case len(rest) == 0: // [MQTT-3.8.3-2], [MQTT-3.10.3-2]
		return violation("the packet lists no filter")
	}
	reserved := byte(0xFC) // [MQTT-3-8.3-4] of 3.1.1
	if v == V5 {
		reserved = 0xC0 // [MQTT-3.8.3-5]
	}
	for len(rest) > 0 {
		var ok bool
		if _, rest, ok = textField(rest); !ok {
			return malformed("a filter is cut short or not UTF-8")
		}
		if f.Type() == Unsubscribe {
			continue
		}
		if len(rest) == 0 || rest[0]&reserved != 0 {
			return malformed("a filter's options are missing or use reserved bits")
		}
		if rest[0]&3 == 3 || rest[0]>>4&3 == 3 {
			return violation("a filter's QoS or retain handling is 3")
		}
		rest = rest[1:]
	}
	return nil
}

// Append encodes a packet from NewPacket onto dst.
func Append(dst []byte, p *Packet) []byte {
	p.Mods.AllowResponseInfo = true // or a will's response topic is left out
	buf := bytes.NewBuffer(dst)
	encode := p.PingreqEncode // the fixed header alone
	switch p.FixedHeader.Type {
	case Connect:
		p.Connect.ProtocolName = []byte(protocolName(p.ProtocolVersion))
		encode = p.ConnectEncode
	case Connack:
		encode = p.ConnackEncode
	case Subscribe:
		encode = p.SubscribeEncode
	case Suback:
		encode = p.SubackEncode
	case Unsubscribe:
		encode = p.UnsubscribeEncode
	case Unsuback:
		encode = p.UnsubackEncode
	case Disconnect:
		encode = p.DisconnectEncode
	}
	if err := encode(buf); err != nil { // only for packet identifier 0
		panic(fmt.Sprintf("wire: encoding packet type %d: %v", p.FixedHeader.Type, err))
	}
	return buf.Bytes()
}
