package wire

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"unicode/utf8"
	"unsafe"

	"github.com/mochi-mqtt/server/v2/packets"

	"weir/broker/topic"
)

// text returns b as a string without copying it.
func text(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

// field splits a length-prefixed field off b.
func field(b []byte) (value, rest []byte, ok bool) {
	if len(b) < 2 {
		return nil, nil, false
	}
	end := 2 + int(binary.BigEndian.Uint16(b))
	if end > len(b) {
		return nil, nil, false
	}
	return b[2:end], b[end:], true
}

// textField is field for UTF-8 with no NUL: [MQTT-1.5.4-1], [MQTT-1.5.4-2].
func textField(b []byte) (value, rest []byte, ok bool) {
	value, rest, ok = field(b)
	return value, rest, ok && utf8.Valid(value) && bytes.IndexByte(value, 0) < 0
}

func appendText(dst []byte, s string) []byte {
	return append(binary.BigEndian.AppendUint16(dst, uint16(len(s))), s...)
}

// propertyBlock splits a version 5 property block, without its length, off b.
func propertyBlock(b []byte) (block, rest []byte, err error) {
	length, n := varint(b)
	if n <= 0 || length > len(b)-n {
		return nil, nil, malformed("the properties overrun the packet")
	}
	return b[n : n+length], b[n+length:], nil
}

// propertyReader walks a property block, and checks the form and the range of
// each property. Which packet may carry which is its caller's to check.
type propertyReader struct {
	rest []byte
	seen uint64
}

// next returns the next property whole: its identifier, then its value.
func (r *propertyReader) next() ([]byte, error) {
	id, value := r.rest[0], r.rest[1:]
	size := propertySize(id, value)
	if size <= 0 || size > len(value) {
		return nil, malformed(fmt.Sprintf("property 0x%02X is unknown, cut short or not UTF-8", id))
	}
	if r.seen&(1<<id) != 0 && id != packets.PropUser && id != packets.PropSubscriptionIdentifier {
		return nil, violation(fmt.Sprintf("property 0x%02X is repeated", id))
	}
	r.seen |= 1 << id
	property := r.rest[:1+size]
	r.rest = r.rest[1+size:]
	return property, checkRange(id, property[1:])
}

// propertySize returns the size of the value at the start of b, or 0 if it is bad.
func propertySize(id byte, b []byte) int {
	var rest []byte
	var ok bool
	switch id {
	case packets.PropPayloadFormat, packets.PropRequestProblemInfo, packets.PropRequestResponseInfo,
		packets.PropMaximumQos, packets.PropRetainAvailable, packets.PropWildcardSubAvailable,
		packets.PropSubIDAvailable, packets.PropSharedSubAvailable:
		return 1
	case packets.PropServerKeepAlive, packets.PropReceiveMaximum, packets.PropTopicAliasMaximum, packets.PropTopicAlias:
		return 2
	case packets.PropMessageExpiryInterval, packets.PropSessionExpiryInterval, packets.PropWillDelayInterval,
		packets.PropMaximumPacketSize:
		return 4
	case packets.PropSubscriptionIdentifier:
		_, n := varint(b)
		return n
	case packets.PropCorrelationData, packets.PropAuthenticationData:
		_, rest, ok = field(b)
	case packets.PropContentType, packets.PropResponseTopic, packets.PropAssignedClientID,
		packets.PropAuthenticationMethod, packets.PropResponseInfo, packets.PropServerReference, packets.PropReasonString:
		_, rest, ok = textField(b)
	case packets.PropUser:
		if _, rest, ok = textField(b); ok {
			_, rest, ok = textField(rest)
		}
	}
	if !ok {
		return 0
	}
	return len(b) - len(rest)
}

func checkRange(id byte, value []byte) error {
	zero := len(value) <= 4 && bytes.Count(value, []byte{0}) == len(value)
	switch id {
	case packets.PropTopicAlias:
		if zero { // [MQTT-3.3.2-8]
			return &Error{BadTopicAlias, "a topic alias cannot be 0"}
		}
	case packets.PropReceiveMaximum, packets.PropMaximumPacketSize, packets.PropSubscriptionIdentifier:
		if zero {
			return violation(fmt.Sprintf("property 0x%02X cannot be 0", id))
		}
	case packets.PropResponseTopic:
		if err := topic.CheckName(text(value[2:])); err != nil { // [MQTT-3.3.2-14]
			return violation("response topic: " + err.Error())
		}
	default:
		if len(value) == 1 && value[0] > 1 {
			return violation(fmt.Sprintf("property 0x%02X must be 0 or 1", id))
		}
	}
	return nil
}

// skipProperties checks the property block at the start of b and returns what follows it.
func skipProperties(b []byte) ([]byte, error) {
	block, rest, err := propertyBlock(b)
	for r := (propertyReader{rest: block}); err == nil && len(r.rest) > 0; {
		_, err = r.next()
	}
	return rest, err
}
