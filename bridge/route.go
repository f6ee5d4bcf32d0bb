package bridge

import (
	"cmp"
	"strings"

	"weir/broker"
)

// Route says which messages cross a bridge, and under what topic.
type Route struct {
	// Name names an out route's queue. It is the filter by default.
	Name string
	// Match picks messages on the side that they come from.
	broker.Match
	// StripPrefix comes off a topic, and then AddPrefix goes on.
	StripPrefix, AddPrefix string
	// QoS is how the messages cross: 0 or 1.
	QoS byte

	// The limits of an out route's queue, as in broker.QueueOptions.
	MaxMessages uint64
	MaxBytes    int64
	DropOldest  bool
}

// QueueName returns the name of an out route's queue.
func (r *Route) QueueName(bridge string) string {
	return "bridge/" + bridge + "/" + cmp.Or(r.Name, r.Filter)
}

// strip returns a topic without StripPrefix, unless nothing would be left.
func (r *Route) strip(name string) string {
	if rest := strings.TrimPrefix(name, r.StripPrefix); rest != "" || r.AddPrefix != "" {
		return rest
	}
	return name
}

// asideSuffix ends the name of the queue that holds what the upstream rejected.
const asideSuffix = "/set-aside"

// lane is a queue that the bridge sends from.
type lane struct {
	route *Route
	queue *broker.Queue
	// until, unless it is 0, is the sequence number at which to stop.
	until uint64
	// rejected holds the entries to set aside when they come round again.
	rejected map[uint64]bool
	consumer *broker.Consumer // while there is a link
}

// openRoutes declares and binds the queues of the out routes.
func (b *Bridge) openRoutes() {
	grant := broker.Grant{QoS: 1, KeepRetain: true}
	for i := range b.config.Out {
		route := &b.config.Out[i]
		name := route.QueueName(b.config.Name)
		binding := broker.Binding{Match: route.Match, Grant: grant, NoLocal: true}
		for _, earlier := range b.config.Out[:i] { // or a message would arrive twice on one topic
			if earlier.StripPrefix == route.StripPrefix && earlier.AddPrefix == route.AddPrefix {
				binding.Except = append(binding.Except, earlier.Match)
			}
		}

		tx := b.broker.Begin(nil)
		isNew := tx.Queue(name) == nil
		q := tx.Declare(name, b.options(route))
		// What was set aside gets one more try at each start, as its cause may be mended.
		if aside := tx.Queue(name + asideSuffix); aside != nil && tx.Depth(aside) > 0 {
			b.lanes = append(b.lanes, &lane{route: route, queue: b.aside(tx, route), until: tx.Next(aside)})
		}
		b.lanes = append(b.lanes, &lane{route: route, queue: q})
		tx.End()

		var retained *broker.Feed
		if isNew {
			retained = b.broker.OpenFeed(q, route.Filter)
		}
		tx = b.broker.Begin(nil)
		if tx.Bind(q, binding); retained != nil {
			tx.SendRetained(retained, grant)
		}
		tx.End()
	}
}

func (b *Bridge) aside(tx *broker.Tx, route *Route) *broker.Queue {
	return tx.Declare(route.QueueName(b.config.Name)+asideSuffix, b.options(route))
}

func (b *Bridge) options(route *Route) broker.QueueOptions {
	return broker.QueueOptions{
		Durable: true, KeepQoS0: true, Owner: b.owner(),
		MaxMessages: route.MaxMessages, MaxBytes: route.MaxBytes, DropOldest: route.DropOldest,
	}
}

// owner marks what the bridge brings in, so that it does not send that back.
func (b *Bridge) owner() string { return "bridge/" + b.config.Name }
