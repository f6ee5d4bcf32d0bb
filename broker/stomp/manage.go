package stomp

import (
	"cmp"
	"errors"
	"time"

	"weir/broker/front"
	"weir/broker/transport"
)

// name returns what the client is listed as.
func (c *conn) name() string {
	if c.pass == nil {
		return c.id
	}
	return cmp.Or(c.pass.Client, c.id)
}

func (c *conn) describe() front.Client {
	return front.Client{ID: c.name(), User: c.pass.User, State: front.Connected, Remote: c.link.Remote(), Protocol: "STOMP " + c.version.String(), Since: c.since}
}

// eachClient visits the connected clients, with their locks.
func (srv *Server) eachClient(visit func(*conn)) {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	for c := range srv.conns.All() {
		if c.mu.Lock(); c.connected && !c.over {
			visit(c)
		}
		c.mu.Unlock()
	}
}

// Clients lists the connected clients.
func (srv *Server) Clients() (clients []front.Client) {
	srv.eachClient(func(c *conn) { clients = append(clients, c.describe()) })
	return clients
}

// Inspect describes a client. Several may have given the same client-id, and are shown as one.
func (srv *Server) Inspect(id string) (detail front.ClientDetail, found bool) {
	srv.eachClient(func(c *conn) {
		if c.name() != id {
			return
		}
		detail.Client, found = c.describe(), true
		for _, s := range c.subs {
			detail.Subscriptions = append(detail.Subscriptions, front.Subscribed{Filter: s.text, Selector: s.selector, QoS: byte(min(s.mode, 1)), Queue: s.Queue().Name()})
		}
	})
	return detail, found
}

// Disconnect ends a client's connections, and reports whether it had any.
func (srv *Server) Disconnect(id string) bool {
	var found []*conn
	srv.eachClient(func(c *conn) {
		if c.name() == id {
			found = append(found, c)
		}
	})
	for _, c := range found {
		c.Revoke(errors.New("an operator has disconnected the client"))
	}
	return found != nil
}

// Revoke implements auth.Holder. It is no failed attempt at what the client holds.
func (c *conn) Revoke(cause error) {
	c.end(mistake{error: cause}, "")
	time.AfterFunc(transport.Linger, c.hangUp)
}
