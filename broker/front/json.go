package front

import (
	"unicode/utf8"

	"weir/broker"
)

// JSONMessage is a message as JSON shows it.
type JSONMessage struct {
	Topic string `json:"topic"`
	// Payload is set if it is UTF-8, and Base64 if it is not.
	Payload *string `json:"payload,omitempty"`
	Base64  []byte  `json:"payload_base64,omitempty"`
	QoS     byte    `json:"qos"`
	Retain  bool    `json:"retain"`
	// Headers holds pairs, as a key may repeat.
	Headers [][2]string `json:"headers,omitempty"`
}

// AsJSON describes a message.
func AsJSON(m *broker.Message) JSONMessage {
	out := JSONMessage{Topic: m.Topic, Base64: m.Payload, QoS: m.QoS, Retain: m.Retain}
	if utf8.Valid(m.Payload) {
		out.Payload, out.Base64 = new(string(m.Payload)), nil
	}
	Headers(m, func(key, value string) { out.Headers = append(out.Headers, [2]string{key, value}) })
	return out
}
