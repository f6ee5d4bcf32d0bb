package mqtt

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"weir/broker"
	"weir/broker/address"
	"weir/broker/mqtt/wire"
	"weir/broker/selector"
	"weir/broker/topic"
)

const sharePrefix = "$share/"

// subscription is the options of one filter.
type subscription struct {
	QoS               byte   `json:"qos"`
	NoLocal           bool   `json:"no_local,omitempty"`
	RetainAsPublished bool   `json:"retain_as_published,omitempty"`
	ID                uint32 `json:"id,omitempty"`
	Selector          string `json:"selector,omitempty"`
}

func (sub subscription) grant() broker.Grant {
	g := broker.Grant{QoS: sub.QoS, KeepRetain: sub.RetainAsPublished}
	if sub.ID != 0 {
		g.Tags = []uint32{sub.ID}
	}
	return g
}

// group is a shared subscription: one queue, whose members compete.
type group struct {
	name    string // $share/NAME/FILTER
	queue   *broker.Queue
	members [3]int // by QoS
	shares  map[*share]struct{}
	// declared means that the queue is one of the configuration's, with its own binding.
	declared bool
}

// share is a session's membership of a group.
type share struct {
	group    *group
	grant    *broker.Grant
	terms    broker.Terms
	reader   broker.Permit
	consumer *broker.Consumer // while the session has a connection
}

// Permits implements broker.Permit: a group is given what any member may read.
func (g *group) Permits(topic string) bool {
	for sh := range g.shares {
		if sh.reader.Permits(topic) {
			return true
		}
	}
	return false
}

// declaredQueue returns the configuration's queue that a shared subscription works from, or nil.
func declaredQueue(tx *broker.Tx, name string) *broker.Queue {
	groupName, at, _ := strings.Cut(name[len(sharePrefix):], "/")
	return tx.Declared(address.QueueName(groupName), at)
}

// sharedFilter returns the filter within a shared subscription's name.
func sharedFilter(name string) (filter string, shared bool, err error) {
	rest, shared := strings.CutPrefix(name, sharePrefix)
	if !shared {
		return name, false, topic.CheckFilter(name)
	}
	group, filter, _ := strings.Cut(rest, "/")
	if group == "" || strings.ContainsAny(group, "+#") { // [MQTT-4.8.2-1], [MQTT-4.8.2-2]
		return "", true, errors.New("a shared subscription is $share/NAME/FILTER")
	}
	return filter, true, cmp.Or(topic.CheckFilter(filter), topic.CheckFilter(name))
}

func (c *conn) subscribe(p *wire.Packet) error {
	if len(p.Properties.SubscriptionIdentifier) > 1 {
		return &wire.Error{Reason: wire.ProtocolError, Detail: "SUBSCRIBE has two subscription identifiers"}
	}
	ack := wire.NewPacket(wire.Suback, c.version)
	ack.PacketID = p.PacketID
	c.session.mu.Lock()
	c.Holding++ // the SUBACK goes ahead of the messages that it brings
	c.session.mu.Unlock()
	for _, f := range p.Filters {
		reason, err := c.subscribeTo(f, p.Properties.User)
		if refusal := (*wire.Error)(nil); errors.As(err, &refusal) && refusal.Reason != wire.ProtocolError {
			if reason, err = refusal.Reason, nil; c.explain {
				ack.Properties.ReasonString = refusal.Detail
			}
			if c.version != wire.V5 {
				reason = wire.Unspecified
			}
		}
		if err != nil {
			return err
		}
		ack.ReasonCodes = append(ack.ReasonCodes, byte(reason))
	}
	return c.transact(func(tx *broker.Tx, s *session) error {
		if s.Durable && tx.Failure() == nil {
			tx.Sync()
		}
		c.Pending, c.next.First = append(c.Pending, c.encode(ack)...), true
		c.Holding-- // the reply takes over
		return nil
	})
}

// subscribeTo adds one filter, and returns the QoS that it grants.
func (c *conn) subscribeTo(f wire.Filter, properties []wire.UserProperty) (wire.Reason, error) {
	const sendRetainedIfNew, sendNoRetained = 1, 2
	name := strings.Clone(f.Filter)
	_, shared, err := sharedFilter(name)
	if err != nil {
		return 0, &wire.Error{Reason: wire.BadFilter, Detail: err.Error()}
	}
	if shared && f.NoLocal { // [MQTT-3.8.3-4]
		return 0, &wire.Error{Reason: wire.ProtocolError, Detail: "a shared subscription cannot be No Local"}
	}
	var filter *selector.Selector
	if i := slices.IndexFunc(properties, func(p wire.UserProperty) bool { return p.Key == "selector" }); i >= 0 {
		if filter, err = selector.Parse(properties[i].Val); err != nil {
			return 0, &wire.Error{Reason: wire.BadFilter, Detail: "the selector is wrong " + err.Error()}
		}
	}
	sub := subscription{f.Qos, f.NoLocal || c.fromBridge, f.RetainAsPublished || c.fromBridge, uint32(f.Identifier), filter.String()}
	var feed *broker.Feed
	if !shared && f.RetainHandling != sendNoRetained {
		feed = c.srv.broker.OpenFeed(c.session.queue, name)
	}
	err = c.transact(func(tx *broker.Tx, s *session) error {
		if shared && declaredQueue(tx, name) != nil {
			if err := tx.MayConsume(s.who, declaredQueue(tx, name)); err != nil {
				return &wire.Error{Reason: wire.NotAuthorized, Detail: err.Error()}
			}
		}
		previous, existed := s.subscription(tx, name)
		if !existed || previous.Selector != sub.Selector {
			if err := tx.AffordsBinding(s.queue, broker.Match{Filter: name, Selector: filter}, len(s.shares)); err != nil {
				return &wire.Error{Reason: wire.QuotaExceeded, Detail: err.Error()}
			}
		}
		if s.Durable && (!existed || previous != sub) {
			if tx.Failure() != nil {
				return &wire.Error{Reason: wire.QuotaExceeded, Detail: "the store cannot write"}
			}
			tx.PutAnchor(s.key(subscriptionKey, name), encode(sub))
		}
		s.bind(tx, name, sub, filter)
		if feed != nil && (!existed || f.RetainHandling != sendRetainedIfNew) { // [MQTT-3.3.1-9], [MQTT-3.3.1-10]
			tx.SendRetained(feed, sub.grant())
			feed = nil
		}
		return nil
	})
	if feed != nil {
		tx := c.srv.broker.Begin(nil)
		tx.CloseFeed(feed)
		tx.End()
	}
	return wire.Reason(f.Qos), err
}

// subscription returns the options with which the session has a filter.
func (s *session) subscription(tx *broker.Tx, name string) (subscription, bool) {
	binding, ok := tx.Binding(s.queue, name)
	if sh := s.share(name); sh != nil {
		binding, ok = broker.Binding{Match: broker.Match{Selector: sh.terms.Selector}, Grant: *sh.grant}, true
	}
	sub := subscription{QoS: binding.Grant.QoS, NoLocal: binding.NoLocal, RetainAsPublished: binding.Grant.KeepRetain, Selector: binding.Selector.String()}
	if len(binding.Grant.Tags) > 0 {
		sub.ID = binding.Grant.Tags[0]
	}
	return sub, ok
}

func (s *session) share(name string) *share {
	if i := slices.IndexFunc(s.shares, func(sh *share) bool { return sh.group.name == name }); i >= 0 {
		return s.shares[i]
	}
	return nil
}

// bind adds or replaces a valid subscription: [MQTT-3.8.4-3].
func (s *session) bind(tx *broker.Tx, name string, sub subscription, filter *selector.Selector) {
	if !strings.HasPrefix(name, sharePrefix) {
		tx.Bind(s.queue, broker.Binding{Match: broker.Match{Filter: name, Selector: filter}, Grant: sub.grant(), NoLocal: sub.NoLocal})
		return
	}
	g := s.srv.groups[name]
	if g == nil {
		g = &group{name: name, queue: declaredQueue(tx, name), shares: map[*share]struct{}{}}
		s.srv.groups[name], g.declared = g, g.queue != nil
	}
	if !g.declared { // it is durable from when its first durable member joins
		g.queue = tx.Declare(name, broker.QueueOptions{Durable: s.Durable})
	}
	sh := s.share(name)
	if sh == nil {
		sh = &share{group: g, terms: broker.Terms{Who: s.who}, reader: s.srv.opts.Realm.Reader(s.who)}
		s.shares, g.shares[sh] = append(s.shares, sh), struct{}{}
	} else {
		g.members[sh.grant.QoS]--
	}
	if s.conn != nil && (sh.consumer == nil || sh.terms.Selector.String() != filter.String()) {
		if sh.consumer != nil {
			tx.Detach(sh.consumer)
		}
		sh.consumer = tx.Consume(g.queue, s.conn, broker.Terms{Selector: filter, Who: s.who})
	}
	sh.terms.Selector = filter
	sh.grant = new(sub.grant())
	g.members[sub.QoS]++
	s.srv.rebind(tx, g)
}

// rebind binds a group at the highest QoS of its members, or deletes it if it has none.
func (srv *Server) rebind(tx *broker.Tx, g *group) {
	for qos := 2; qos >= 0; qos-- {
		if g.members[qos] > 0 && g.declared {
			return
		} else if g.members[qos] > 0 {
			filter, _, _ := sharedFilter(g.name)
			tx.Screen(g.queue, g)
			tx.Bind(g.queue, broker.Binding{Match: broker.Match{Filter: filter}, Grant: broker.Grant{QoS: byte(qos), KeepRetain: true}})
			return
		}
	}
	if delete(srv.groups, g.name); !g.declared {
		tx.DeleteQueue(g.queue)
	}
}

// leave ends a membership. What the member has not acknowledged goes to the others.
func (s *session) leave(tx *broker.Tx, sh *share) {
	if sh.consumer != nil {
		tx.Detach(sh.consumer)
	}
	s.shares = slices.DeleteFunc(s.shares, func(other *share) bool { return other == sh })
	sh.group.members[sh.grant.QoS]--
	if delete(sh.group.shares, sh); s.srv.groups[sh.group.name] == sh.group {
		s.srv.rebind(tx, sh.group)
	}
}

func (c *conn) unsubscribe(p *wire.Packet) error {
	ack := wire.NewPacket(wire.Unsuback, c.version)
	ack.PacketID = p.PacketID
	return c.transact(func(tx *broker.Tx, s *session) error {
		for _, f := range p.Filters {
			reason := wire.Success
			if sh := s.share(f.Filter); sh != nil {
				s.leave(tx, sh)
			} else if !tx.Unbind(s.queue, f.Filter) {
				reason = wire.NoSubscription
			}
			if reason == wire.Success && s.Durable {
				tx.Delete(s.key(subscriptionKey, f.Filter))
				tx.TrySync()
			}
			ack.ReasonCodes = append(ack.ReasonCodes, byte(reason))
		}
		c.Pending = append(c.Pending, c.encode(ack)...)
		return nil
	})
}
