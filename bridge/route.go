package bridge

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"sync/atomic"

	"weir/broker"
	"weir/broker/address"
	"weir/broker/topic"
)

// TopicField stands, in a Route's Address, for the message's topic in dotted spelling.
const TopicField = "{topic}"

// Route says which messages cross a bridge, and how.
type Route struct {
	// Name names an out route's queue, or an in route's durable subscription. It
	// is the filter by default.
	Name string
	// Match picks messages on the side that they come from.
	broker.Match
	// StripPrefix comes off a topic, and then AddPrefix goes on.
	StripPrefix, AddPrefix string
	// QoS is how messages cross an MQTT link.
	QoS byte
	// Address is the upstream one, for AMQP and STOMP. Empty is TopicField for an
	// out route, and the filter for an in route.
	Address string
	Anycast bool

	// The rest is for out routes. Those with a higher priority go first.
	Priority int
	// LiveFirst sends new messages ahead of what was waiting when the link came up.
	LiveFirst bool
	// Essential routes flow even when the month's budget is spent.
	Essential bool
	// UnmeteredOnly routes wait while the link is metered.
	UnmeteredOnly bool
	// Queue holds the limits of the route's queue, and its dead-letter address.
	Queue broker.QueueOptions
}

// Label returns the route's name.
func (r *Route) Label() string { return cmp.Or(r.Name, r.Filter) }

// QueueName returns the name of an out route's queue.
func (r *Route) QueueName(bridge string) string { return "bridge/" + bridge + "/" + r.Label() }

// strip returns a topic without StripPrefix, unless nothing would be left.
func (r *Route) strip(name string) string {
	if rest := strings.TrimPrefix(name, r.StripPrefix); rest != "" || r.AddPrefix != "" {
		return rest
	}
	return name
}

// FixedAddress reports whether every message of an out route goes to one address.
func (r *Route) FixedAddress() bool {
	return r.Address != "" && !strings.Contains(r.Address, TopicField)
}

// Address returns where a message goes, on a server with dotted addresses. What
// the server would read as syntax in a topic is escaped: for ActiveMQ Classic
// that includes lists and options.
func (o *Outgoing) Address(classic bool) string {
	if o.Route.FixedAddress() {
		return o.Route.Address
	}
	dotted := strings.ReplaceAll(address.Dotted(o.Route.AddPrefix+o.Topic), "::", ":%3A")
	if classic {
		dotted = strings.ReplaceAll(strings.ReplaceAll(dotted, ",", "%2C"), "?", "%3F")
	}
	return strings.ReplaceAll(cmp.Or(o.Route.Address, TopicField), TopicField, dotted)
}

// FromQueue reports whether an in route reads a queue, which others may read too.
// Its selector is then for the server to apply.
func (r *Route) FromQueue() bool { return r.Anycast || strings.Contains(r.Address, "::") }

// Subscription returns the name of an in route's durable subscription, in letters that every server takes.
func (r *Route) Subscription() string {
	return regexp.MustCompile(`[^A-Za-z0-9-]`).ReplaceAllStringFunc(r.Label(), func(c string) string { return fmt.Sprintf("_%x", c) })
}

// Source returns the address that an in route takes from, with the server's own
// wildcard for the rest of an address.
func (r *Route) Source(rest string) string {
	if r.Address != "" {
		return r.Address
	}
	return strings.NewReplacer("+", "*", "#", rest).Replace(address.Dotted(r.Filter))
}

// TopicOf returns the topic of a message that an in route took from an address,
// in any server's spelling. One that names none within the filter gets the start
// of the route's own, up to any wildcard.
func (r *Route) TopicOf(sentTo string) string {
	start := r.Filter
	for _, text := range []string{sentTo, r.Address} {
		text = strings.Replace(strings.Replace(text, "/queues/", "/queue/", 1), "/exchanges/", "/exchange/", 1)
		if d, err := address.Parse(text); err == nil && !d.IsFilter() && topic.Match(r.Filter, d.Address) {
			return d.Address
		} else if err == nil && text == r.Address && r.Filter == "#" {
			start = d.Address
		}
	}
	prefix, _ := topic.Prefix(strings.ReplaceAll(start, "+", "#"))
	return cmp.Or(prefix, "unaddressed")
}

// lane is an out route's queue.
type lane struct {
	route *Route
	queue *broker.Queue
	// mutedUntil is for the presence's lane alone: a time on the broker's clock, after a server has hung up on it.
	mutedUntil *atomic.Int64
	// The rest is guarded by Bridge.mu.
	downgraded uint64
	problem    string
	depths     []depthSample
}

// openRoute declares and binds the queue of the i-th out route.
func (b *Bridge) openRoute(i int) error {
	route, grant := &b.config.Out[i], broker.Grant{QoS: 2, KeepRetain: true}
	name, opts := route.QueueName(b.config.Name), route.Queue
	opts.Durable, opts.KeepQoS0, opts.Owner = true, true, b.owner()
	binding := broker.Binding{Match: route.Match, Grant: grant, NoLocal: true}
	for _, earlier := range b.config.Out[:i] { // or a message would arrive twice in one place
		if earlier.StripPrefix == route.StripPrefix && earlier.AddPrefix == route.AddPrefix && earlier.Address == route.Address && earlier.Anycast == route.Anycast {
			binding.Except = append(binding.Except, earlier.Match)
		}
	}
	tx := b.broker.Begin(nil)
	isNew := tx.Queue(name) == nil
	q := tx.Declare(name, opts)
	tx.End()
	b.lanes = append(b.lanes, &lane{route: route, queue: q})
	if err := b.broker.IndexLastValues(q); err != nil {
		return err
	}

	var retained *broker.Feed
	if isNew {
		retained = b.broker.OpenFeed(q, route.Filter)
	}
	tx = b.broker.Begin(nil)
	defer tx.End()
	for _, filter := range tx.Filters(q) { // of the route that had this name before a reload
		if filter != route.Filter {
			tx.Unbind(q, filter)
		}
	}
	if tx.Bind(q, binding); retained != nil {
		tx.SendRetained(retained, grant)
	}
	return nil
}

func (b *Bridge) isHeldBack(r *Route) bool { return r.UnmeteredOnly && b.config.Metered.Load() }

// owner marks what the bridge brings in, so that it does not send that back.
func (b *Bridge) owner() string { return "bridge/" + b.config.Name }
