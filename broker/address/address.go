// Package address reads destinations as STOMP and HTTP clients spell them.
//
// An address is an MQTT topic. A name with a slash is one as it stands; a name
// without is dotted, as in ActiveMQ, where * is one level, # or > is the rest,
// and a backslash makes a dot, a star or a > plain.
package address

import (
	"errors"
	"strings"

	"weir/broker"
	"weir/broker/topic"
)

// Destination is where a client sends to or takes from.
type Destination struct {
	// Address may be a filter.
	Address string
	Routing broker.Routing
	// Queue is set by address::queue.
	Queue string
	// Temporary means that Address is a name that only its connection knows.
	Temporary bool

	prefix string
	dotted bool
}

// Parse reads a destination, with or without a prefix such as /queue/.
func Parse(text string) (Destination, error) {
	d, name := Destination{}, text
	for _, kind := range []struct {
		prefix  string
		routing broker.Routing
	}{
		{"/queue/", broker.Anycast}, {"/topic/", broker.Multicast}, {"queue://", broker.Anycast}, {"topic://", broker.Multicast},
		{"/temp-queue/", broker.Anycast}, {"/temp-topic/", broker.Anycast},
		// RabbitMQ's. Another exchange's name is the first level of the address.
		{"/amq/queue/", broker.Anycast}, {"/exchange/amq.topic/", broker.Multicast}, {"/exchange/", broker.Multicast},
	} {
		if rest, ok := strings.CutPrefix(text, kind.prefix); ok {
			name, d = rest, Destination{Routing: kind.routing, Temporary: strings.HasPrefix(text, "/temp-"), prefix: kind.prefix}
			break
		}
	}
	if before, queue, qualified := strings.Cut(name, "::"); qualified {
		if name, d.Queue = before, QueueName(queue); queue == "" {
			return d, errors.New("the :: is not followed by a queue's name")
		}
	}
	if exchange, key, ok := strings.Cut(name, "/"); ok && d.prefix == "/exchange/" {
		d.prefix, d.dotted, d.Address = d.prefix+exchange+"/", true, strings.TrimSuffix(exchange+"/"+undot(key), "/")
	} else if d.Address, d.dotted = name, !ok; d.dotted {
		d.Address = undot(name)
	}
	return d, topic.CheckFilter(d.Address)
}

func undot(name string) string {
	if !strings.ContainsAny(name, `.*>`) {
		return name
	}
	var levels []string
	var level strings.Builder
	for i, start := 0, 0; i <= len(name); i++ {
		switch {
		case i == len(name) || name[i] == '.':
			if wildcard, ok := map[string]string{"*": "+", ">": "#"}[name[start:i]]; ok {
				levels = append(levels, wildcard)
			} else {
				levels = append(levels, level.String())
			}
			level.Reset()
			start = i + 1
		case name[i] == '\\' && i+1 < len(name) && strings.IndexByte(`.*>`, name[i+1]) >= 0:
			i++
			fallthrough
		default:
			level.WriteByte(name[i])
		}
	}
	return strings.Join(levels, "/")
}

var dotting = strings.NewReplacer("/", ".", ".", `\.`, "*", `\*`, ">", `\>`)

// Dotted returns an address as Artemis spells an MQTT topic.
func Dotted(address string) string {
	if !strings.ContainsAny(address, `.*>`) {
		return strings.ReplaceAll(address, "/", ".")
	}
	return dotting.Replace(address)
}

// QueueName returns the one spelling of a queue's name: a dotted one gets slashes.
func QueueName(name string) string {
	if strings.Contains(name, "/") {
		return name
	}
	return strings.ReplaceAll(name, ".", "/")
}

// SubscriptionName returns the name of a durable subscription's queue, which is
// also what follows :: to reach it.
func SubscriptionName(clientID, name string) string {
	escape := strings.NewReplacer("%", "%25", "/", "%2F")
	return escape.Replace(clientID) + "/" + escape.Replace(name)
}

// IsFilter reports whether the address has a wildcard.
func (d Destination) IsFilter() bool { return strings.ContainsAny(d.Address, "+#") }

// Topic returns a multicast destination that spells addresses as they stand.
func Topic() Destination { return Destination{Routing: broker.Multicast, prefix: "/topic/"} }

// Spell returns an address as d is spelled, wherever that is unambiguous.
func (d Destination) Spell(address string) string {
	prefix := d.prefix
	if strings.HasPrefix(prefix, "/exchange/") && prefix != "/exchange/amq.topic/" {
		if _, key, ok := strings.Cut(address, "/"); ok && prefix != "/exchange/" {
			address = key
		}
	}
	switch plain := !strings.ContainsAny(address, `.*>\`); {
	case plain && d.dotted:
		return prefix + strings.ReplaceAll(address, "/", ".")
	case plain || strings.Contains(address, "/"):
		return prefix + address
	}
	return prefix + Dotted(address)
}

// Envelope addresses a message, or says why nothing can be sent there.
func (d Destination) Envelope(m *broker.Message) (broker.Envelope, error) {
	if m.Topic = d.Address; d.IsFilter() {
		return broker.Envelope{}, errors.New("a message cannot be sent to a wildcard")
	}
	return broker.Envelope{Msg: m, Routing: d.Routing, Queue: d.Queue}, nil
}
