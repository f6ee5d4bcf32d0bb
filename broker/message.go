package broker

import (
	"encoding/binary"
	"slices"

	"weir/internal/binread"
)

// Message is what publishers send. Once published it is immutable, and every
// queue that holds it shares it.
type Message struct {
	Topic   string
	Payload []byte
	// Props holds the message's headers, in MQTT 5's property encoding.
	Props []byte
	// Time is when the broker received it, and Expires when it lapses (0 for
	// never), on the broker's clock.
	Time, Expires int64
	// QoS is 0 for a message that may be dropped, 1 for one that may repeat
	// after a crash, and 2 for one that may not.
	QoS    byte
	Retain bool

	index   uint32 // its place in the commit being gathered
	receipt *Receipt
}

// messageOverhead is about what a message costs in memory beyond its bytes.
const messageOverhead = 128

// Size returns the bytes that count towards a queue's limit.
func (m *Message) Size() int64 { return int64(len(m.Topic) + len(m.Props) + len(m.Payload)) }

func (m *Message) expired(now int64) bool { return lapsed(m.Expires, now) }

func lapsed(expires, now int64) bool { return expires != 0 && expires < now }

// TTL returns the whole seconds left until the message expires, rounded up, or
// 0 if it never does.
func (m *Message) TTL(now int64) uint32 {
	if m.Expires == 0 {
		return 0
	}
	return uint32(min(max(1, (m.Expires-now+999)/1000), 1<<32-1))
}

// ExpiresIn returns Message.Expires for a lifetime from now. 0 is for ever.
func (b *Broker) ExpiresIn(seconds uint32) int64 {
	if seconds == 0 {
		return 0
	}
	return b.Now() + int64(seconds)*1000
}

const (
	flagQoS     = 0x03
	flagRetain  = 0x04
	flagProps   = 0x08
	flagExpires = 0x10
)

// Append encodes the message for storage.
func (m *Message) Append(dst []byte) []byte {
	flags := m.QoS
	if m.Retain {
		flags |= flagRetain
	}
	if len(m.Props) > 0 {
		flags |= flagProps
	}
	if m.Expires != 0 {
		flags |= flagExpires
	}
	dst = binary.AppendUvarint(append(dst, flags), uint64(m.Time))
	if m.Expires != 0 {
		dst = binary.AppendUvarint(dst, uint64(m.Expires))
	}
	if len(m.Props) > 0 {
		dst = binread.AppendField(dst, m.Props)
	}
	return binread.AppendField(binread.AppendField(dst, m.Topic), m.Payload)
}

// Read decodes what Append wrote. The message shares the reader's buffer.
func (m *Message) Read(r *binread.Reader) {
	flags := r.Uint()
	*m = Message{QoS: byte(flags & flagQoS), Retain: flags&flagRetain != 0, Time: r.Int()}
	if flags&flagExpires != 0 {
		m.Expires = r.Int()
	}
	if flags&flagProps != 0 {
		m.Props = r.Bytes()
	}
	m.Topic = r.Alias()
	m.Payload = r.Bytes()
}

// Grant holds the terms on which a queue takes a message. It is immutable.
type Grant struct {
	// QoS caps the message's own.
	QoS byte
	// KeepRetain passes the message's retain flag on to the consumer.
	KeepRetain bool
	// Tags go to the consumer with the message: MQTT's subscription identifiers.
	Tags []uint32
}

// merge returns the terms for a message that two bindings of one queue match.
func (g *Grant) merge(other *Grant) *Grant {
	if len(other.Tags) == 0 && other.QoS <= g.QoS && (g.KeepRetain || !other.KeepRetain) {
		return g
	}
	tags := slices.Concat(g.Tags, other.Tags)
	return &Grant{max(g.QoS, other.QoS), g.KeepRetain || other.KeepRetain, tags}
}

// Entry is a message in a queue.
type Entry struct {
	Msg   *Message
	Grant *Grant
	// Seq numbers a queue's messages from 1, and outlasts a restart. It is 0 for
	// a QoS 0 message, which is never stored and takes no acknowledgement.
	Seq uint64
}

// QoS returns the quality of service at which the entry is delivered.
func (e Entry) QoS() byte { return min(e.Msg.QoS, e.Grant.QoS) }

// Retain reports whether the entry is delivered with the retain flag.
func (e Entry) Retain() bool { return e.Msg.Retain && e.Grant.KeepRetain }
