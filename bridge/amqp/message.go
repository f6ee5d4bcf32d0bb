package amqp

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/Azure/go-amqp"

	"weir/bridge"
	"weir/broker"
	"weir/broker/address"
	"weir/broker/front"
	"weir/broker/props"
)

// dialect is a server's way with addresses. One that is not known is taken to
// have Artemis's, which is the standard's.
type dialect string

const (
	artemis  dialect = "Artemis"
	classic  dialect = "ActiveMQ"
	rabbitMQ dialect = "RabbitMQ"
)

func dialectOf(product string) dialect {
	for _, d := range []dialect{artemis, rabbitMQ, classic} {
		if strings.Contains(strings.ToLower(product), strings.ToLower(string(d))) {
			return d
		}
	}
	return ""
}

// spell returns an address as the server wants it, unless the route has spelled it out.
func (d dialect) spell(name string, anycast bool) string {
	switch {
	case strings.HasPrefix(name, "/") || strings.Contains(name, "://"):
		return name
	case d == classic && anycast:
		return "queue://" + name
	case d == classic:
		return "topic://" + name
	case d == rabbitMQ && anycast:
		return "/queues/" + url.PathEscape(name)
	case d == rabbitMQ:
		return "/exchanges/amq.topic/" + url.PathEscape(name)
	}
	return name
}

func capability(route *bridge.Route) []string {
	if route.Anycast {
		return []string{"queue"}
	}
	return []string{"topic"}
}

func (d dialect) target(route *bridge.Route) (string, *amqp.SenderOptions) {
	opts := &amqp.SenderOptions{SettlementMode: amqp.SenderSettleModeUnsettled.Ptr(), TargetCapabilities: capability(route)}
	if !route.FixedAddress() {
		return "", opts
	}
	return d.spell(route.Address, route.Anycast), opts
}

func (d dialect) source(route *bridge.Route) (string, *amqp.ReceiverOptions) {
	opts := &amqp.ReceiverOptions{Credit: credit, SourceCapabilities: capability(route), RequestedSenderSettleMode: amqp.SenderSettleModeUnsettled.Ptr()}
	if !route.FromQueue() {
		// The subscription is known by the container's name and the link's.
		opts.Name, opts.SourceDurability, opts.SourceExpiryPolicy = route.Subscription(), amqp.DurabilityUnsettledState, amqp.ExpiryPolicyNever
	} else if route.Selector != nil {
		opts.Filters = []amqp.LinkFilter{amqp.NewSelectorFilter(route.Selector.String())}
	}
	rest := "#"
	if d == classic {
		rest = ">"
	}
	return d.spell(route.Source(rest), route.Anycast), opts
}

// outgoing converts a message, so that the server's JMS, STOMP and MQTT consumers
// each find its headers where they look.
func (s *sender) outgoing(o *bridge.Outgoing) *amqp.Message {
	m, to := o.Msg, s.dialect.spell(o.Address(s.dialect == classic), o.Route.Anycast)
	extra := map[string]any{}
	out := &amqp.Message{
		Data: [][]byte{m.Payload}, ApplicationProperties: extra,
		Header:     &amqp.MessageHeader{Durable: true, Priority: uint8(m.Priority()), TTL: min(o.TTL, (1<<32-1)*time.Millisecond)},
		Properties: &amqp.MessageProperties{To: &to, CreationTime: new(time.UnixMilli(o.Received))},
	}
	forMQTT := map[string]any{"mqtt.qos.level": int32(1)}
	var users int
	for p := range props.All(m.Props) {
		switch {
		case p.Kind == props.ContentType:
			out.Properties.ContentType, forMQTT["_AMQ_CONTENT_TYPE"], forMQTT["mqtt.content.type"] = &p.Value, p.Value, p.Value
		case p.Kind == props.Correlation:
			if out.Properties.CorrelationID, forMQTT["mqtt.correlation.data"] = p.Value, []byte(p.Value); !utf8.ValidString(p.Value) {
				out.Properties.CorrelationID = []byte(p.Value)
			}
		case p.Kind == props.ReplyTo:
			spelled, _ := props.Find(m.Props, props.User, front.ReplyToHeader)
			out.Properties.ReplyTo, forMQTT["mqtt.response.topic"] = new(s.dialect.spell(address.Dotted(p.Value), strings.HasPrefix(spelled, "/queue/"))), p.Value
		case p.Key == broker.GroupHeader || p.Key == "_AMQ_GROUP_ID":
			out.Properties.GroupID = &p.Value
		case p.Kind == props.User && p.Key != "" && p.Key != broker.PriorityHeader && p.Key != front.ReplyToHeader && p.Key != broker.DuplicateHeader:
			extra[p.Key], forMQTT[fmt.Sprintf("mqtt.ordered.user.property.%d.%s", users, p.Key)] = p.Value, p.Value
			users++
			forMQTT["mqtt.user.property.exists"] = int32(users)
		}
	}
	extra[broker.DuplicateHeader], extra[bridge.TopicHeader], extra[bridge.GatewayHeader], extra[bridge.ReceivedHeader] = o.DuplicateID(), m.Topic, s.Gateway, o.Received
	if o.Replay {
		extra[bridge.ReplayHeader] = true
	}
	if s.dialect == artemis {
		maps.Copy(extra, forMQTT)
	}
	return out
}

func text(value any) string {
	if data, ok := value.([]byte); ok {
		return string(data)
	}
	return fmt.Sprint(value)
}

// body returns a message's bytes. One that is neither bytes nor text is given as JSON, or else as it prints.
func body(m *amqp.Message) []byte {
	switch value := m.Value.(type) {
	case nil:
		if m.Sequence == nil {
			return slices.Concat(m.Data...)
		}
		m.Value = slices.Concat(m.Sequence...)
	case string, []byte:
		return []byte(text(value))
	}
	if data, err := json.Marshal(m.Value); err == nil {
		return data
	}
	return []byte(text(m.Value))
}

func (l *link) incoming(route *bridge.Route, m *amqp.Message) bridge.Incoming {
	in := bridge.Incoming{Route: route, Msg: broker.Message{Payload: body(m), QoS: 1}}
	draft := front.Draft{Message: &in.Msg, Broker: l.Broker}
	add := func(key string, value *string) {
		if value != nil {
			_ = draft.Add(key, *value) // a header that makes no sense here is left out
		}
	}
	var sentTo string
	if p := m.Properties; p != nil {
		add(front.ContentTypeHeader, p.ContentType)
		add(front.ReplyToHeader, p.ReplyTo)
		if add(broker.GroupHeader, p.GroupID); p.CorrelationID != nil {
			add(front.BinaryCorrelationHeader, new(base64.StdEncoding.EncodeToString([]byte(text(p.CorrelationID)))))
		}
		if p.To != nil {
			sentTo = *p.To
		}
	}
	if key, ok := m.Annotations["x-routing-key"]; ok && sentTo == "" {
		sentTo = text(key)
	}
	if h := m.Header; h != nil {
		if h.Priority != broker.DefaultPriority {
			add(broker.PriorityHeader, new(strconv.Itoa(int(h.Priority))))
		}
		if h.TTL > 0 {
			add("expiration", new(strconv.FormatInt(h.TTL.Milliseconds(), 10)))
		}
	}
	for _, key := range slices.Sorted(maps.Keys(m.ApplicationProperties)) {
		if !bridge.IsSpent(key) && key != "persistent" {
			add(key, new(text(m.ApplicationProperties[key])))
		}
	}
	in.Msg.Topic = route.TopicOf(sentTo)
	return in
}
