package front

import (
	"encoding/base64"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"weir/broker"
	"weir/broker/address"
	"weir/broker/props"
)

// The text headers that stand for MQTT 5's own properties.
const (
	ContentTypeHeader = "content-type"
	ReplyToHeader     = "reply-to"
	CorrelationHeader = "correlation-id"
	// BinaryCorrelationHeader is for correlation data that is not text.
	BinaryCorrelationHeader = "correlation-id-base64"
)

func isText(text string) bool { return utf8.ValidString(text) && strings.IndexByte(text, 0) < 0 }

// Draft builds a message from text headers, as STOMP and HTTP give them, in the
// spellings of Artemis, ActiveMQ Classic and RabbitMQ.
type Draft struct {
	*broker.Message
	Broker *broker.Broker
	// Verbatim is for headers that Headers gave, which have been acted on already.
	Verbatim bool
	seen     [props.Correlation + 1]bool
	given    uint16 // a bit for each single header
}

// single returns the bit of a header that the draft acts on once, or else 0.
func single(key string) uint16 {
	switch key {
	case "persistent":
		return 1 << 0
	case "retain":
		return 1 << 1
	case "expires":
		return 1 << 2
	case "expiration":
		return 1 << 3
	case "x-delay", broker.DelayHeader:
		return 1 << 4
	case broker.DueHeader:
		return 1 << 5
	case broker.PriorityHeader:
		return 1 << 6
	case ReplyToHeader:
		return 1 << 7
	}
	return 0
}

// Add takes a header. Of one that can only have one value, the first counts.
func (d *Draft) Add(key, value string) error {
	if !isText(key) || !isText(value) || max(len(key), len(value)) > props.MaxLength {
		return fmt.Errorf("the header %.40q must be UTF-8 with no NUL, in at most %d bytes", key, props.MaxLength)
	}
	bit := single(key)
	if d.Verbatim && bit != 0 && (key != ReplyToHeader || d.given&bit != 0 || d.replyTo(value) != nil) {
		d.Props = props.AppendUser(d.Props, key, value)
	}
	if d.Verbatim {
		d.given |= bit
	}
	if d.given&bit != 0 {
		return nil
	}
	switch d.given |= bit; key {
	case ContentTypeHeader:
		d.once(props.ContentType, value)
	case CorrelationHeader:
		d.once(props.Correlation, value)
	case BinaryCorrelationHeader:
		data, err := base64.StdEncoding.DecodeString(value)
		if d.once(props.Correlation, string(data)); err != nil {
			return fmt.Errorf("%s is not base64", key)
		}
	case ReplyToHeader:
		return d.replyTo(value)
	case "persistent":
		if strings.EqualFold(value, "false") {
			d.QoS = 0
		}
	case "retain":
		d.Retain = strings.EqualFold(value, "true")
	case "expires", "expiration", "x-delay", broker.DelayHeader, broker.DueHeader, broker.PriorityHeader:
		n, err := strconv.ParseInt(value, 10, 64)
		if err != nil || n < 0 {
			return fmt.Errorf("%s must be a whole number, not %.40q", key, value)
		}
		d.number(key, min(n, 1<<53))
	default:
		d.Props = props.AppendUser(d.Props, key, value)
	}
	return nil
}

func (d *Draft) once(kind byte, value string) {
	if !d.seen[kind] {
		d.seen[kind], d.Props = true, props.Append(d.Props, props.Property{Kind: kind, Value: value})
	}
}

func (d *Draft) number(key string, n int64) {
	switch key {
	case "expires":
		if n > 0 {
			d.Expires = d.Broker.FromWall(n)
		}
		return
	case "expiration":
		d.Expires = d.Broker.Now() + n
		return
	case "x-delay":
		key = broker.DelayHeader
	case broker.PriorityHeader:
		n = min(n, 9)
	}
	d.Props = props.AppendUser(d.Props, key, strconv.FormatInt(n, 10))
}

// replyTo keeps the address for MQTT, and the spelling for everybody else.
func (d *Draft) replyTo(text string) error {
	to, err := address.Parse(text)
	if err == nil && (to.IsFilter() || to.Temporary) {
		err = errors.New("nothing can be sent there")
	}
	if err != nil {
		return fmt.Errorf("%s: %w", ReplyToHeader, err)
	}
	if text != address.Topic().Spell(to.Address) {
		d.Props = props.AppendUser(d.Props, ReplyToHeader, text)
	}
	d.once(props.ReplyTo, to.Address)
	return nil
}

// Headers calls visit with a message's properties, as text headers.
func Headers(m *broker.Message, visit func(key, value string)) {
	for p := range props.All(m.Props) {
		switch p.Kind {
		case props.User:
			visit(p.Key, p.Value)
		case props.ContentType:
			visit(ContentTypeHeader, p.Value)
		case props.ReplyTo:
			if _, spelled := props.Find(m.Props, props.User, ReplyToHeader); !spelled {
				visit(ReplyToHeader, address.Topic().Spell(p.Value))
			}
		case props.Correlation:
			if isText(p.Value) {
				visit(CorrelationHeader, p.Value)
			} else {
				visit(BinaryCorrelationHeader, base64.StdEncoding.EncodeToString([]byte(p.Value)))
			}
		}
	}
}
