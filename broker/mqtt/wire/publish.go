package wire

import (
	"encoding/binary"
	"fmt"

	"github.com/mochi-mqtt/server/v2/packets"

	"weir/broker/topic"
)

// Message is a PUBLISH packet.
type Message struct {
	Topic   string // empty if Alias stands for it
	Payload []byte
	// Props holds, still encoded, the version 5 properties that travel with a
	// message unchanged: payload format, content type, response topic,
	// correlation data and user properties.
	Props           []byte
	SubscriptionIDs []uint32
	Expiry          uint32 // in seconds; 0 is never, as in Mosquitto
	ID              uint16
	Alias           uint16
	QoS             byte
	Retain, Dup     bool
}

// Decode reads a PUBLISH frame into m. It rearranges the frame's properties in
// place, so a frame can be decoded only once.
func (m *Message) Decode(f Frame, v Version) error {
	*m = Message{QoS: f.Header >> 1 & 3, Retain: f.Header&1 != 0, Dup: f.Header&8 != 0}
	if m.QoS > 2 { // [MQTT-3.3.1-4]
		return malformed("QoS 3 does not exist")
	}
	if m.Dup && m.QoS == 0 && v != V31 { // [MQTT-3.3.1-2]
		return malformed("DUP is set on a QoS 0 message")
	}
	name, rest, ok := field(f.Body)
	if !ok || m.QoS > 0 && len(rest) < 2 {
		return malformed("PUBLISH is cut short")
	}
	if m.QoS > 0 {
		if m.ID, rest = binary.BigEndian.Uint16(rest), rest[2:]; m.ID == 0 { // [MQTT-2.2.1-3]
			return violation("a packet identifier cannot be 0")
		}
	}
	if v == V5 {
		block, payload, err := propertyBlock(rest)
		if err == nil && len(block) > 0 {
			_, err = m.takeProperties(block, block[:0], false)
		}
		if err != nil {
			return err
		}
		rest = payload
	}
	m.Topic, m.Payload = text(name), rest
	if m.Topic == "" && m.Alias != 0 {
		return nil
	}
	if err := topic.CheckName(m.Topic); err != nil {
		if _, _, ok := textField(f.Body); !ok {
			return malformed(err.Error())
		}
		if m.Topic == "" {
			return violation(err.Error())
		}
		return &Error{BadTopic, err.Error()}
	}
	return nil
}

// takeProperties reads the properties of a PUBLISH or a will, gathering those
// that travel unchanged in kept. It returns the Will Delay Interval.
func (m *Message) takeProperties(block, kept []byte, will bool) (delay uint32, err error) {
	for r := (propertyReader{rest: block}); len(r.rest) > 0; {
		property, err := r.next()
		if err != nil {
			return 0, err
		}
		switch id, value := property[0], property[1:]; {
		case id == packets.PropUser, id == packets.PropPayloadFormat, id == packets.PropContentType,
			id == packets.PropResponseTopic, id == packets.PropCorrelationData:
			kept = append(kept, property...)
		case id == packets.PropMessageExpiryInterval:
			m.Expiry = binary.BigEndian.Uint32(value)
		case id == packets.PropTopicAlias && !will:
			m.Alias = binary.BigEndian.Uint16(value)
		case id == packets.PropSubscriptionIdentifier && !will:
			n, _ := varint(value)
			m.SubscriptionIDs = append(m.SubscriptionIDs, uint32(n))
		case id == packets.PropWillDelayInterval && will:
			delay = binary.BigEndian.Uint32(value)
		default:
			return 0, malformed(fmt.Sprintf("property 0x%02X does not belong in a message", id))
		}
	}
	m.Props = kept[:len(kept):len(kept)]
	return delay, nil
}

func (m *Message) lengths(v Version) (remaining, props int) {
	remaining = 2 + len(m.Topic) + len(m.Payload)
	if m.QoS > 0 {
		remaining += 2
	}
	if v != V5 {
		return remaining, 0
	}
	props = len(m.Props)
	if m.Expiry != 0 {
		props += 5
	}
	if m.Alias != 0 {
		props += 3
	}
	for _, id := range m.SubscriptionIDs {
		props += 1 + varintSize(int(id))
	}
	return remaining + varintSize(props) + props, props
}

// Size returns the size of the encoded packet.
func (m *Message) Size(v Version) int {
	remaining, _ := m.lengths(v)
	return 1 + varintSize(remaining) + remaining
}

// Append encodes the packet onto dst.
func (m *Message) Append(dst []byte, v Version) []byte {
	return append(m.AppendHeader(dst, v), m.Payload...)
}

// AppendHeader encodes all of the packet but its payload onto dst.
func (m *Message) AppendHeader(dst []byte, v Version) []byte {
	remaining, props := m.lengths(v)
	header := Publish<<4 | m.QoS<<1
	if m.Retain {
		header |= 1
	}
	if m.Dup {
		header |= 8
	}
	dst = appendText(appendVarint(append(dst, header), remaining), m.Topic)
	if m.QoS > 0 {
		dst = binary.BigEndian.AppendUint16(dst, m.ID)
	}
	if v != V5 {
		return dst
	}
	dst = appendVarint(dst, props)
	if m.Expiry != 0 {
		dst = binary.BigEndian.AppendUint32(append(dst, packets.PropMessageExpiryInterval), m.Expiry)
	}
	if m.Alias != 0 {
		dst = binary.BigEndian.AppendUint16(append(dst, packets.PropTopicAlias), m.Alias)
	}
	for _, id := range m.SubscriptionIDs {
		dst = appendVarint(append(dst, packets.PropSubscriptionIdentifier), int(id))
	}
	return append(dst, m.Props...)
}

// Ack is a PUBACK, PUBREC, PUBREL or PUBCOMP packet.
type Ack struct {
	Type   byte
	Reason Reason
	ID     uint16
}

// DecodeAck reads a frame of one of Ack's types.
func DecodeAck(f Frame, v Version) (Ack, error) {
	if err := checkFlags(f, v); err != nil {
		return Ack{}, err
	}
	if len(f.Body) < 2 || v != V5 && len(f.Body) > 2 {
		return Ack{}, malformed("an acknowledgement has the wrong length")
	}
	ack := Ack{Type: f.Type(), ID: binary.BigEndian.Uint16(f.Body)}
	if len(f.Body) > 2 {
		ack.Reason = Reason(f.Body[2])
	}
	if len(f.Body) > 3 {
		return ack, atEnd(skipProperties(f.Body[3:]))
	}
	return ack, nil
}

// Append encodes the packet onto dst.
func (a Ack) Append(dst []byte, v Version) []byte {
	header := a.Type<<4 | fixedFlags(a.Type)
	if v == V5 && a.Reason != Success {
		return append(dst, header, 3, byte(a.ID>>8), byte(a.ID), byte(a.Reason))
	}
	return append(dst, header, 2, byte(a.ID>>8), byte(a.ID))
}
