package weir

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"

	"weir/bridge"
	"weir/broker"
	"weir/broker/topic"
	"weir/broker/transport"
)

const (
	// maxPrefix keeps a prefixed topic within what MQTT can carry.
	maxPrefix    = 1024
	gatewayField = "{gateway}"
)

// expand puts the gateway's name in a setting. Other fields may be left for later.
func (p *plan) expand(key, text string, later ...string) string {
	rest := strings.ReplaceAll(text, gatewayField, "")
	for _, field := range later {
		rest = strings.ReplaceAll(rest, field, "")
	}
	if strings.ContainsAny(rest, "{}") {
		p.failf(key, "%q has a field that is not one of %s", text, append([]string{gatewayField}, later...))
	}
	return strings.ReplaceAll(text, gatewayField, p.name)
}

func (p *plan) route(key string, c RouteConfig, b *bridgePlan, maxQoS int, later ...string) bridge.Route {
	r := bridge.Route{
		Name: c.Name, Match: broker.Match{Filter: p.expand(key+".filter", cmp.Or(c.Filter, "#")), Selector: p.selector(key, c.Selector)},
		StripPrefix: p.expand(key+".strip_prefix", c.StripPrefix), AddPrefix: p.expand(key+".add_prefix", c.AddPrefix),
		Address: p.expand(key+".address", c.Address, later...), QoS: 1,
	}
	if p.check(key+".filter", topic.CheckFilter(r.Filter)) && strings.HasPrefix(r.Filter, "$share/") {
		p.failf(key+".filter", "a route cannot be a shared subscription")
	}
	if !strings.HasPrefix(r.Filter, r.StripPrefix) || strings.ContainsAny(r.StripPrefix, "+#") {
		p.failf(key+".strip_prefix", "it must be the start of the filter %q, before any wildcard", r.Filter)
	}
	if r.AddPrefix != "" && p.check(key+".add_prefix", topic.CheckName(r.AddPrefix)) && len(r.AddPrefix) > maxPrefix {
		p.failf(key+".add_prefix", "it has more than %d bytes", maxPrefix)
	}
	if c.QoS != nil {
		if r.QoS = byte(*c.QoS); *c.QoS < 0 || *c.QoS > maxQoS {
			p.failf(key+".qos", "this route's QoS is from 0 to %d", maxQoS)
		}
	}
	r.Anycast = p.isAnycast(key, c.Routing, strings.Contains(r.Address, "::"))
	if c.Address+c.Routing != "" && len(b.Servers) > 0 && !b.speaks(transport.AMQP, transport.STOMP) {
		p.failf(key, "address and routing are for AMQP and STOMP servers: for MQTT set add_prefix and strip_prefix")
	}
	return r
}

func (p *plan) isAnycast(key, routing string, byDefault bool) bool {
	anycast, known := map[string]bool{"": byDefault, "anycast": true, "multicast": false}[strings.ToLower(routing)]
	if !known {
		p.failf(key+".routing", `%q is not one of "anycast" and "multicast"`, routing)
	}
	return anycast
}

func (p *plan) addInRoute(key string, c RouteConfig, b *bridgePlan) {
	r := p.route(key, c, b, 1)
	if r.Name == "" && r.Address != "" {
		r.Name = r.Address
	}
	shares := func(other bridge.Route) bool {
		return other.Label() == r.Label() && !other.FromQueue() && !r.FromQueue()
	}
	if b.speaks(transport.AMQP, transport.STOMP) && slices.ContainsFunc(b.In, shares) {
		p.failf(key+".name", "another route has the subscription %q: remove one, or give each its own name", r.Label())
	}
	b.In = append(b.In, r)
}

func (p *plan) addOutRoute(key string, c OutRouteConfig, b *bridgePlan) {
	r := p.route(key, c.RouteConfig, b, 2, bridge.TopicField)
	r.UnmeteredOnly = c.UnmeteredOnly
	r.Essential, r.Priority = c.Essential, within(p, key+".priority", c.Priority, 0, -100, 100)
	if r.LiveFirst = c.Order == "live-first"; !r.LiveFirst && c.Order != "" && c.Order != "in-order" {
		p.failf(key+".order", `%q is not one of "in-order" and "live-first"`, c.Order)
	}
	q := &r.Queue
	p.limits(key, c.Limits, q)
	q.MaxAge, q.Retry.DeadLetterAddress = time.Duration(within(p, key+".max_age", c.MaxAge, 0, second/1000, century)), p.broker.Defaults.Retry.DeadLetterAddress
	if c.LatestOnly {
		q.LastValueKey = broker.TopicKey
	}
	if slices.ContainsFunc(b.Out, func(other bridge.Route) bool { return other.Label() == r.Label() }) {
		p.failf(key+".name", "another route has the queue %q: remove one, or give each its own name", r.QueueName(b.Name))
	}
	b.Out = append(b.Out, r)
}

// limits changes those of a queue's limits that c sets.
func (p *plan) limits(key string, c Limits, q *broker.QueueOptions) {
	q.MaxMessages = cmp.Or(uint64(within(p, key+".max_messages", c.MaxMessages, 0, 1, math.MaxInt)), q.MaxMessages)
	q.MaxBytes = cmp.Or(int64(within(p, key+".max_size", c.MaxSize, 0, 1, math.MaxInt64)), q.MaxBytes)
	switch q.DropOldest = c.WhenFull == "drop-oldest" || c.WhenFull == "" && q.DropOldest; {
	case !q.DropOldest && c.WhenFull != "" && c.WhenFull != "reject":
		p.failf(key+".when_full", `%q is not one of "reject" and "drop-oldest"`, c.WhenFull)
	case c.WhenFull == "drop-oldest" && q.MaxMessages == 0 && q.MaxBytes == 0:
		p.failf(key+".when_full", `"drop-oldest" needs a limit to drop at: set max_messages or max_size`)
	}
}
