// Package packet is the MQTT-SN 1.2 codec, for gateways and clients. Section
// numbers are those of the specification.
package packet

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
)

// Type is a packet's MsgType.
type Type byte

// The packet types: §5.2.2.
const (
	Advertise     Type = 0x00
	SearchGW      Type = 0x01
	GWInfo        Type = 0x02
	Connect       Type = 0x04
	Connack       Type = 0x05
	WillTopicReq  Type = 0x06
	WillTopic     Type = 0x07
	WillMsgReq    Type = 0x08
	WillMsg       Type = 0x09
	Register      Type = 0x0A
	Regack        Type = 0x0B
	Publish       Type = 0x0C
	Puback        Type = 0x0D
	Pubcomp       Type = 0x0E
	Pubrec        Type = 0x0F
	Pubrel        Type = 0x10
	Subscribe     Type = 0x12
	Suback        Type = 0x13
	Unsubscribe   Type = 0x14
	Unsuback      Type = 0x15
	Pingreq       Type = 0x16
	Pingresp      Type = 0x17
	Disconnect    Type = 0x18
	WillTopicUpd  Type = 0x1A
	WillTopicResp Type = 0x1B
	WillMsgUpd    Type = 0x1C
	WillMsgResp   Type = 0x1D

	encapsulated = 0xFE
)

// Code is a ReturnCode.
type Code byte

// The return codes: §5.3.10.
const (
	Accepted Code = iota
	Congestion
	InvalidTopicID
	NotSupported
)

func (c Code) String() string {
	if names := [...]string{"accepted", "congestion", "invalid topic id", "not supported"}; int(c) < len(names) {
		return names[c]
	}
	return fmt.Sprintf("return code %d", byte(c))
}

// Naming is a TopicIdType: how a packet names its topic.
type Naming byte

// The ways to name a topic: §5.3.4.
const (
	// Registered is a registered id, or in SUBSCRIBE and UNSUBSCRIBE a filter.
	Registered Naming = iota
	Predefined
	// Short is a name of two bytes, in place of the id.
	Short
)

const (
	// Version is the ProtocolId of MQTT-SN 1.2.
	Version = 1
	// MaxSize is the largest packet that the protocol can frame.
	MaxSize = 1<<16 - 1
	// MaxTopicID is the highest topic id. It and 1 are the ends of their range: §5.3.11.
	MaxTopicID = 0xFFFE
)

// Packet is any packet. Each type uses the fields that §5.4 gives it.
type Packet struct {
	// Data is the field that ends the packet: a payload, a topic name, a client
	// identifier or a gateway's address. Decode leaves it in its input.
	Data []byte

	TopicID, MsgID uint16
	// Duration is in seconds. A DISCONNECT leaves out one of 0.
	Duration uint16

	Type                     Type
	QoS                      int8 // -1 to 2
	Naming                   Naming
	Dup, Retain, Will, Clean bool
	Code                     Code
	Protocol                 byte
	Gateway, Radius          byte
}

// The fields, as letters for layout.
const (
	flags    = 'f'
	topicID  = 't'
	msgID    = 'm'
	duration = 'd'
	code     = 'c'
	protocol = 'p'
	gateway  = 'g'
	radius   = 'r'
	data     = '*'
)

// layout lists the fields of a packet in order. Those of SUBSCRIBE and
// UNSUBSCRIBE depend on their flags, and some packets have a bare form.
func layout(t Type, naming Naming, bare bool) (fields string, known bool) {
	switch t {
	case Advertise:
		fields = "gd"
	case SearchGW:
		fields = "r"
	case GWInfo:
		fields = "g*"
	case Connect:
		fields = "fpd*"
	case Connack, WillTopicResp, WillMsgResp:
		fields = "c"
	case WillTopicReq, WillMsgReq, Pingresp:
	case WillTopic, WillTopicUpd:
		if !bare {
			fields = "f*"
		}
	case WillMsg, WillMsgUpd, Pingreq:
		fields = "*"
	case Register:
		fields = "tm*"
	case Regack, Puback:
		fields = "tmc"
	case Publish:
		fields = "ftm*"
	case Pubcomp, Pubrec, Pubrel, Unsuback:
		fields = "m"
	case Subscribe, Unsubscribe:
		if fields = "fmt"; naming == Registered {
			fields = "fm*"
		}
	case Suback:
		fields = "ftmc"
	case Disconnect:
		if !bare {
			fields = "d"
		}
	default:
		return "", false
	}
	return fields, true
}

func width(field rune) int {
	switch field {
	case data:
		return 0
	case topicID, msgID, duration:
		return 2
	}
	return 1
}

// The reasons why a datagram is not a packet.
var (
	errLength = errors.New("the packet's length is not the datagram's")
	errType   = errors.New("the packet's type is not one of MQTT-SN 1.2")
	errFields = errors.New("the packet is too short or too long for its type")
	errNaming = errors.New("the packet's topic id type is the reserved one")
)

// Decode reads a datagram that holds one packet.
func Decode(datagram []byte) (p Packet, err error) {
	var length int
	var body []byte
	switch {
	case len(datagram) >= 4 && datagram[0] == 1: // §5.2.1
		length, p.Type, body = int(binary.BigEndian.Uint16(datagram[1:])), Type(datagram[3]), datagram[4:]
	case len(datagram) >= 2:
		length, p.Type, body = int(datagram[0]), Type(datagram[1]), datagram[2:]
	}
	if length == 0 || length != len(datagram) {
		return Packet{}, errLength
	}
	var naming Naming
	if len(body) > 0 {
		naming = Naming(body[0] & 3)
	}
	fields, known := layout(p.Type, naming, len(body) == 0)
	if !known {
		return Packet{}, errType
	}
	for _, field := range fields {
		if len(body) < width(field) {
			return Packet{}, errFields
		}
		body = p.read(field, body)
	}
	if len(body) > 0 {
		return Packet{}, errFields
	}
	if p.Naming > Short && (p.Type == Publish || p.Type == Subscribe || p.Type == Unsubscribe) {
		return Packet{}, errNaming
	}
	return p, nil
}

// read takes a field from the start of b, and returns the rest.
func (p *Packet) read(field rune, b []byte) []byte {
	switch field {
	case flags:
		p.Dup, p.Retain, p.Will, p.Clean, p.Naming = b[0]&0x80 != 0, b[0]&0x10 != 0, b[0]&8 != 0, b[0]&4 != 0, Naming(b[0]&3)
		if p.QoS = int8(b[0] >> 5 & 3); p.QoS == 3 {
			p.QoS = -1
		}
	case topicID:
		p.TopicID = binary.BigEndian.Uint16(b)
	case msgID:
		p.MsgID = binary.BigEndian.Uint16(b)
	case duration:
		p.Duration = binary.BigEndian.Uint16(b)
	case code:
		p.Code = Code(b[0])
	case protocol:
		p.Protocol = b[0]
	case gateway:
		p.Gateway = b[0]
	case radius:
		p.Radius = b[0]
	case data:
		p.Data = b
		return nil
	}
	return b[width(field):]
}

func (p *Packet) fields() string {
	fields, _ := layout(p.Type, p.Naming, p.Type == Disconnect && p.Duration == 0 || p.Type != Disconnect && len(p.Data) == 0)
	return fields
}

// Size returns the size of the encoded packet, which must not be over MaxSize.
func (p *Packet) Size() int {
	size, fields := 2, p.fields()
	for _, field := range fields {
		size += width(field)
	}
	if strings.HasSuffix(fields, string(data)) {
		size += len(p.Data)
	}
	if size > 0xFF {
		size += 2
	}
	return size
}

// Append encodes the packet onto dst.
func (p *Packet) Append(dst []byte) []byte {
	if size := p.Size(); size > 0xFF {
		dst = append(dst, 1, byte(size>>8), byte(size), byte(p.Type))
	} else {
		dst = append(dst, byte(size), byte(p.Type))
	}
	for _, field := range p.fields() {
		switch field {
		case flags:
			dst = append(dst, bit(p.Dup)<<7|byte(p.QoS&3)<<5|bit(p.Retain)<<4|bit(p.Will)<<3|bit(p.Clean)<<2|byte(p.Naming))
		case topicID:
			dst = binary.BigEndian.AppendUint16(dst, p.TopicID)
		case msgID:
			dst = binary.BigEndian.AppendUint16(dst, p.MsgID)
		case duration:
			dst = binary.BigEndian.AppendUint16(dst, p.Duration)
		case code:
			dst = append(dst, byte(p.Code))
		case protocol:
			dst = append(dst, p.Protocol)
		case gateway:
			dst = append(dst, p.Gateway)
		case radius:
			dst = append(dst, p.Radius)
		case data:
			dst = append(dst, p.Data...)
		}
	}
	return dst
}

func bit(set bool) byte {
	if set {
		return 1
	}
	return 0
}

// ShortID returns the topic id that stands for a name of two bytes.
func ShortID(name string) uint16 { return uint16(name[0])<<8 | uint16(name[1]) }

// ShortName is the reverse of ShortID.
func ShortName(id uint16) string { return string([]byte{byte(id >> 8), byte(id)}) }

// Node is the encapsulation with which a forwarder carries the packets of one
// wireless node: §5.5. It is empty for a client that needs no forwarder.
type Node string

// NewNode returns the encapsulation for a wireless node id of at most 252 bytes.
func NewNode(id []byte) Node { return Node(append([]byte{byte(3 + len(id)), encapsulated, 0}, id...)) }

// ID returns the wireless node id.
func (n Node) ID() string { return string(n[min(3, len(n)):]) }

// Unwrap takes any encapsulation off a datagram.
func Unwrap(datagram []byte) (Node, []byte) {
	if len(datagram) < 3 || datagram[1] != encapsulated || datagram[0] < 3 || int(datagram[0]) > len(datagram) {
		return "", datagram
	}
	return NewNode(datagram[3:datagram[0]]), datagram[datagram[0]:]
}
