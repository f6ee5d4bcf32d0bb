package mqtt

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"weir/broker"
	"weir/broker/auth"
	"weir/broker/front"
	"weir/broker/mqtt/wire"
)

// describe returns the session's client. Call it with Server.mu.
func (s *session) describe() front.Client {
	s.mu.Lock()
	defer s.mu.Unlock()
	client := front.Client{ID: s.id, User: s.User, State: front.Offline, Protocol: "MQTT", Since: time.UnixMilli(s.srv.broker.Wall(s.Left))}
	if c := s.conn; c != nil {
		client.State, client.Remote, client.Protocol, client.Since = front.Connected, c.link.Remote(), wire.VersionName(c.version), c.since
	}
	if s.Sensor {
		client.Protocol = "MQTT-SN"
	}
	// One that has slept through a restart has no connection until it wakes.
	if c := s.conn; c != nil && c.adapted != nil && c.adapted.asleep || c == nil && s.srv.broker.Now()-s.Left < seconds(s.Sleep).Milliseconds() {
		client.State = front.Asleep
	}
	return client
}

// Clients lists the clients that have a session, connected or not.
func (srv *Server) Clients() []front.Client {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	clients := make([]front.Client, 0, len(srv.sessions))
	for _, s := range srv.sessions {
		clients = append(clients, s.describe())
	}
	return clients
}

// withSession runs act, with Server.mu, if a client has a session, and reports whether it has.
func (srv *Server) withSession(id string, act func(*session)) bool {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	s := srv.sessions[id]
	if s != nil {
		act(s)
	}
	return s != nil
}

// Inspect describes a client, if it has a session.
func (srv *Server) Inspect(id string) (detail front.ClientDetail, found bool) {
	found = srv.withSession(id, func(s *session) {
		detail.Client = s.describe()
		s.update(func(tx *broker.Tx) {
			add := func(filter string, q *broker.Queue) {
				sub, _ := s.subscription(tx, filter)
				detail.Subscriptions = append(detail.Subscriptions, front.Subscribed{Filter: filter, Selector: sub.Selector, QoS: sub.QoS, Queue: q.Name()})
			}
			for _, filter := range tx.Filters(s.queue) {
				add(filter, s.queue)
			}
			for _, sh := range s.shares {
				add(sh.group.name, sh.group.queue)
			}
		})
	})
	slices.SortFunc(detail.Subscriptions, func(a, b front.Subscribed) int { return cmp.Compare(a.Filter, b.Filter) })
	return detail, found
}

// Disconnect ends a client's connection and, if asked, its session with all
// that it holds. It reports whether there was one to end.
func (srv *Server) Disconnect(id string, endSession bool) (found bool) {
	srv.withSession(id, func(s *session) {
		if found = endSession || s.conn != nil; s.conn != nil {
			s.conn.end(&wire.Error{Reason: wire.Administrative})
		}
		if endSession && !s.ended {
			s.update(s.end)
		}
	})
	return found
}

// Revoke implements auth.Holder.
func (c *conn) Revoke(cause error) {
	c.srv.mu.Lock()
	defer c.srv.mu.Unlock()
	if s := c.session; s.conn == c && !errors.Is(cause, auth.ErrShut) { // it has no right to a will any more
		s.update(func(*broker.Tx) { s.Will = nil })
	}
	c.end(&wire.Error{Reason: wire.NotAuthorized, Detail: cause.Error()})
}

// Regroup puts each shared subscription on the queue that it would have now,
// after the configuration's queues have changed.
func (srv *Server) Regroup() {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	tx := srv.broker.Begin(nil)
	stale := map[*group]bool{}
	for name, g := range srv.groups {
		if q := declaredQueue(tx, name); q != g.queue && (q != nil || g.declared) {
			if delete(srv.groups, name); !g.declared {
				tx.Abandon(g.queue)
			}
			stale[g] = true
		}
	}
	tx.End()
	for _, s := range srv.sessions {
		if len(stale) > 0 {
			s.update(func(tx *broker.Tx) { s.rejoin(tx, stale) })
		}
	}
}

func (s *session) rejoin(tx *broker.Tx, stale map[*group]bool) {
	for _, sh := range slices.Clone(s.shares) {
		if stale[sh.group] {
			sub, _ := s.subscription(tx, sh.group.name)
			s.leave(tx, sh)
			s.bind(tx, sh.group.name, sub, sh.terms.Selector)
		}
	}
}
