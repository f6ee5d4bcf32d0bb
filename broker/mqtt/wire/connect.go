package wire

import "weir/broker/topic"

// GatewayProperty is the user property of CONNECT and CONNACK in which one Weir
// gives another its identifier.
const GatewayProperty = "weir-gateway"

// Hello is a CONNECT packet.
type Hello struct {
	*Packet
	Will      *Message
	WillDelay uint32 // seconds
	// Bridge marks a 3.x client that set the level's top bit, as Mosquitto's
	// bridges do to ask for No Local and Retain As Published.
	Bridge bool
}

func protocolName(v Version) string {
	if v == V31 {
		return "MQIsdp"
	}
	return "MQTT"
}

// PeerGateway returns the identifier that a Weir put in a CONNECT or CONNACK.
func PeerGateway(p *Packet) string {
	for _, property := range p.Properties.User {
		if property.Key == GatewayProperty {
			return property.Val
		}
	}
	return ""
}

// DecodeConnect reads a CONNECT frame. With an error it still gives the
// version in which to refuse, or 0 if the peer does not speak MQTT.
//
// The library's own validation is not used: it refuses an empty password and
// an empty will payload, which are valid.
func DecodeConnect(f Frame) (Hello, error) {
	h := Hello{Packet: NewPacket(Connect, 0)}
	name, rest, ok := field(f.Body)
	if f.Header != Connect<<4 || !ok || len(rest) < 4 { // [MQTT-3.1.0-1]
		return h, violation("the first packet must be CONNECT")
	}
	if text(name) != protocolName(V31) && text(name) != protocolName(V5) { // [MQTT-3.1.2-1]
		return h, violation("the protocol name is not MQTT")
	}
	v := rest[0] &^ 0x80
	if v < V31 || v > V5 || text(name) != protocolName(v) { // [MQTT-3.1.2-2]
		h.ProtocolVersion = V311
		return h, &Error{UnsupportedVersion, "Weir speaks MQTT 3.1, 3.1.1 and 5"}
	}
	h.ProtocolVersion, h.Bridge, rest[0] = v, rest[0] != v, v
	if err := h.check(rest[1], rest[4:]); err != nil {
		return h, err
	}
	if err := h.ConnectDecode(f.Body); err != nil {
		return h, malformed(err.Error())
	}
	return h, nil
}

// check walks what follows the keep-alive, and takes the will on its way.
func (h *Hello) check(flags byte, rest []byte) (err error) {
	const reserved, will, willQoS, willRetain, password, user = 1, 4, 0x18, 0x20, 0x40, 0x80
	switch {
	case flags&reserved != 0, flags&willQoS == willQoS, // [MQTT-3.1.2-3], [MQTT-3.1.2-12]
		flags&will == 0 && flags&(willQoS|willRetain) != 0,           // [MQTT-3.1.2-11], [MQTT-3.1.2-13]
		flags&(user|password) == password && h.ProtocolVersion != V5: // [MQTT-3.1.2-22] of 3.1.1
		return malformed("the connect flags contradict each other")
	case h.ProtocolVersion == V5:
		if rest, err = skipProperties(rest); err != nil {
			return err
		}
	}
	_, rest, ok := textField(rest)
	if ok && flags&will != 0 {
		h.Will = &Message{QoS: flags & willQoS >> 3, Retain: flags&willRetain != 0}
		if rest, err = h.takeWill(rest); err != nil {
			return err
		}
	}
	if ok && flags&user != 0 {
		_, rest, ok = textField(rest)
	}
	if ok && flags&password != 0 {
		_, rest, ok = field(rest)
	}
	if !ok {
		return malformed("the client identifier or the login is cut short or not UTF-8")
	}
	return atEnd(rest, nil)
}

func (h *Hello) takeWill(rest []byte) (_ []byte, err error) {
	if h.ProtocolVersion == V5 {
		var block []byte
		if block, rest, err = propertyBlock(rest); err != nil {
			return nil, err
		}
		if h.WillDelay, err = h.Will.takeProperties(block, nil, true); err != nil {
			return nil, err
		}
	}
	name, rest, ok := textField(rest)
	if ok {
		h.Will.Payload, rest, ok = field(rest)
	}
	if !ok {
		return nil, malformed("the will is cut short or its topic is not UTF-8")
	}
	h.Will.Topic = text(name)
	if err := topic.CheckName(h.Will.Topic); err != nil {
		return nil, &Error{BadTopic, "will: " + err.Error()}
	}
	return rest, nil
}

// VersionName returns a protocol level as people call it.
func VersionName(v Version) string {
	return map[Version]string{V31: "MQTT 3.1", V311: "MQTT 3.1.1", V5: "MQTT 5"}[v]
}
