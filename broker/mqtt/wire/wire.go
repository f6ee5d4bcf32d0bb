// Package wire is the MQTT 3.1, 3.1.1 and 5 codec, for servers and clients.
//
// PUBLISH and its acknowledgements are coded here, without allocating. Every
// other packet goes through mochi-mqtt's packets, behind Decode and Append,
// which cover that library's faults. Decoded strings and slices alias the
// input, which the caller must leave unchanged for as long as it keeps them.
package wire

import "fmt"

// Version is the protocol level that CONNECT announces.
type Version = byte

// The protocol levels.
const (
	V31  Version = 3
	V311 Version = 4
	V5   Version = 5
)

// The packet types.
const (
	Connect byte = iota + 1
	Connack
	Publish
	Puback
	Pubrec
	Pubrel
	Pubcomp
	Subscribe
	Suback
	Unsubscribe
	Unsuback
	Pingreq
	Pingresp
	Disconnect
	Auth
)

// MaxPacketSize is the largest packet that the protocol can frame.
const MaxPacketSize = 1<<28 - 1 + 5

// Reason is a version 5 reason code.
type Reason byte

// The reason codes that Weir sends or acts on.
const (
	Success            Reason = 0x00
	DisconnectWithWill Reason = 0x04
	NoSubscription     Reason = 0x11
	Unspecified        Reason = 0x80
	Malformed          Reason = 0x81
	ProtocolError      Reason = 0x82
	UnsupportedVersion Reason = 0x84
	BadClientID        Reason = 0x85
	BadLogin           Reason = 0x86
	NotAuthorized      Reason = 0x87
	ServerUnavailable  Reason = 0x88
	ShuttingDown       Reason = 0x8B
	BadAuthMethod      Reason = 0x8C
	KeepAliveTimeout   Reason = 0x8D
	SessionTakenOver   Reason = 0x8E
	BadFilter          Reason = 0x8F
	BadTopic           Reason = 0x90
	PacketIDNotFound   Reason = 0x92
	ReceiveMaxExceeded Reason = 0x93
	BadTopicAlias      Reason = 0x94
	PacketTooLarge     Reason = 0x95
	QuotaExceeded      Reason = 0x97
	Administrative     Reason = 0x98
	BadPayloadFormat   Reason = 0x99
	RetainNotSupported Reason = 0x9A
	QoSNotSupported    Reason = 0x9B
)

// Failed reports whether the code is a refusal.
func (r Reason) Failed() bool { return r >= Unspecified }

// String gives the specification's name for the code, and its number.
func (r Reason) String() string {
	name, ok := map[Reason]string{
		Success: "success", Unspecified: "unspecified error", Malformed: "malformed packet",
		ProtocolError: "protocol error", 0x83: "implementation specific error",
		UnsupportedVersion: "unsupported protocol version", BadClientID: "client identifier not valid",
		BadLogin: "bad user name or password", NotAuthorized: "not authorized",
		ServerUnavailable: "server unavailable", 0x89: "server busy", 0x8A: "banned",
		ShuttingDown: "server shutting down", BadAuthMethod: "bad authentication method",
		KeepAliveTimeout: "keep alive timeout", SessionTakenOver: "session taken over",
		BadFilter: "topic filter invalid", BadTopic: "topic name invalid", 0x91: "packet identifier in use",
		PacketIDNotFound: "packet identifier not found", ReceiveMaxExceeded: "receive maximum exceeded",
		BadTopicAlias: "topic alias invalid", PacketTooLarge: "packet too large", 0x96: "message rate too high",
		QuotaExceeded: "quota exceeded", Administrative: "administrative action", BadPayloadFormat: "payload format invalid",
		RetainNotSupported: "retain not supported", QoSNotSupported: "QoS not supported",
		0x9C: "use another server", 0x9D: "server moved", 0x9F: "connection rate exceeded",
	}[r]
	if !ok {
		name = "reason code"
	}
	return fmt.Sprintf("%s (0x%02X)", name, byte(r))
}

// legacyRefusals lists the reasons for CONNACK return codes 0 to 5 of 3.x.
func legacyRefusals() [6]Reason {
	return [6]Reason{Success, UnsupportedVersion, BadClientID, ServerUnavailable, BadLogin, NotAuthorized}
}

// ReturnCode gives the 3.x CONNACK return code for r, if there is one.
func (r Reason) ReturnCode() (byte, bool) {
	for code, reason := range legacyRefusals() {
		if reason == r {
			return byte(code), true
		}
	}
	return 0, false
}

// ConnackReason gives the reason for a CONNACK code of any version.
func ConnackReason(code byte) Reason {
	if reasons := legacyRefusals(); int(code) < len(reasons) {
		return reasons[code]
	}
	return max(Reason(code), Unspecified)
}

// Error is a reason to end a connection, with the code to tell the peer.
type Error struct {
	Reason Reason
	Detail string
}

func (e *Error) Error() string {
	if e.Detail == "" {
		return e.Reason.String()
	}
	return e.Reason.String() + ": " + e.Detail
}

func malformed(detail string) error { return &Error{Malformed, detail} }
func violation(detail string) error { return &Error{ProtocolError, detail} }
