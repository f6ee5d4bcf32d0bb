package broker

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"
	"strings"

	"weir/internal/binread"
)

// Message is what publishers send. Once published it is immutable, and every
// queue that holds it shares it.
type Message struct {
	Topic   string
	Payload []byte
	// Props holds the message's headers, for package props.
	Props []byte
	// Time is when the broker received it, and Expires when it lapses (0 for
	// never), on the broker's clock.
	Time, Expires int64
	// QoS is 0 for a message that may be dropped, 1 for one that may repeat
	// after a crash, and 2 for one that may not.
	QoS    byte
	Retain bool
	// Rerouted marks a dead letter or an expired message, whose origin headers are the broker's own.
	Rerouted bool

	// Attempts counts the deliveries that consumers have rejected. Origin is
	// then the sequence number that the message had before the first.
	Attempts uint16
	Origin   uint64

	priority int8 // less DefaultPriority
	grouped  bool // it has a group header
	replayed bool
	index    uint32 // its place in the commit being gathered
	receipt  *Receipt
}

// About what a message costs in memory beyond its bytes, and then in each queue.
const (
	messageOverhead = 128
	slotOverhead    = 24
)

// Priority returns the message's priority, from 0 to 9.
func (m *Message) Priority() int { return int(m.priority) + DefaultPriority }

// Size returns the bytes that count towards a queue's limit.
func (m *Message) Size() int64 { return int64(len(m.Topic) + len(m.Props) + len(m.Payload)) }

// detached returns a copy that shares no memory with the message.
func (m *Message) detached() *Message {
	c := *m
	c.Topic, c.Props, c.Payload, c.receipt = strings.Clone(m.Topic), bytes.Clone(m.Props), bytes.Clone(m.Payload), nil
	return &c
}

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
	flagQoS      = 0x03
	flagRetain   = 0x04
	flagProps    = 0x08
	flagExpires  = 0x10
	flagPriority = 0x20
	flagGrouped  = 0x40
	flagAttempts = 0x80
	flagRerouted = 0x100
)

// Append encodes the message for storage.
func (m *Message) Append(dst []byte) []byte {
	flags := uint64(m.QoS)
	for flag, set := range [...]bool{m.Retain, len(m.Props) > 0, m.Expires != 0, m.priority != 0, m.grouped, m.Attempts > 0, m.Rerouted} {
		if set {
			flags |= flagRetain << flag
		}
	}
	dst = binread.AppendUints(dst, flags, uint64(m.Time))
	if m.priority != 0 {
		dst = append(dst, byte(m.Priority()))
	}
	if m.Attempts > 0 {
		dst = binread.AppendUints(dst, uint64(m.Attempts), m.Origin)
	}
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
	*m = Message{QoS: byte(flags & flagQoS), Retain: flags&flagRetain != 0, grouped: flags&flagGrouped != 0, Rerouted: flags&flagRerouted != 0, Time: r.Int()}
	if flags&flagPriority != 0 {
		m.priority = int8(r.Uint()) - DefaultPriority
	}
	if flags&flagAttempts != 0 {
		m.Attempts, m.Origin = uint16(r.Uint()), r.Uint()
	}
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

func (g *Grant) append(dst []byte) []byte {
	terms := uint64(g.QoS)
	if g.KeepRetain {
		terms |= flagRetain
	}
	dst = binread.AppendUints(dst, terms, uint64(len(g.Tags)))
	for _, tag := range g.Tags {
		dst = binread.AppendUints(dst, uint64(tag))
	}
	return dst
}

func readGrant(r *binread.Reader) *Grant {
	terms := r.Uint()
	g := &Grant{QoS: byte(terms & flagQoS), KeepRetain: terms&flagRetain != 0}
	for range r.Count() {
		g.Tags = append(g.Tags, uint32(r.Uint()))
	}
	return g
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

// ID returns what tells the entry from its queue's others, and stays the same
// through redeliveries.
func (e Entry) ID() uint64 { return cmp.Or(e.Msg.Origin, e.Seq) }

// QoS returns the quality of service at which the entry is delivered.
func (e Entry) QoS() byte { return min(e.Msg.QoS, e.Grant.QoS) }

// Retain reports whether the entry is delivered with the retain flag.
func (e Entry) Retain() bool { return e.Msg.Retain && e.Grant.KeepRetain }
