package weir

import (
	"errors"
	"fmt"
	"slices"
	"syscall"

	"weir/broker/auth"
	"weir/broker/transport"
)

// socket is a bound port.
type socket interface {
	Endpoint() transport.Endpoint
	// Serve returns after Close.
	Serve()
	// Update takes new settings for the same endpoint.
	Update(listenerPlan)
	Close()
}

// listener is a socket, and the door that its clients come through.
type listener struct {
	socket
	plan    listenerPlan
	door    *auth.Door
	serving bool
}

// stream is the socket of a listener over TCP.
type stream struct {
	*transport.Listener
	gateway *Gateway
	door    *auth.Door
}

func (s stream) Update(l listenerPlan) { s.Listener.Update(l.ListenOptions) }

func (s stream) Serve() {
	g := s.gateway
	s.Listener.Serve(func(c *transport.Conn) {
		if c.Protocol == transport.STOMP {
			g.stomp.Serve(c, s.door)
		} else {
			g.mqtt.Serve(c, s.door)
		}
	}, g.admin.Handler(s.door, g.rest.Handler(s.door)))
}

// bind opens a listener's port. Clients wait until it is served.
func (g *Gateway) bind(plan listenerPlan, door *auth.Door) (l *listener, err error) {
	if l = (&listener{plan: plan, door: door}); plan.sensors != nil {
		l.socket, err = g.listenForSensors(plan, door)
	} else {
		s := stream{gateway: g, door: door}
		plan.Budget, plan.Loop = g.budget, g.loop
		s.Listener, err = transport.Listen(plan.ListenOptions)
		l.socket = s
	}
	if errors.Is(err, syscall.EADDRINUSE) {
		err = fmt.Errorf("%s is in use, perhaps by another broker: stop that, or choose another port", plan.Endpoint)
	}
	return l, err
}

// bindAll returns the listeners for some plans, keeping those whose URLs have
// not changed. After an error the listeners are as they were.
func (g *Gateway) bindAll(plans []listenerPlan) ([]*listener, error) {
	next, spare := make([]*listener, len(plans)), slices.Clone(g.listeners)
	for i, plan := range plans {
		if j := slices.IndexFunc(spare, func(l *listener) bool { return l.plan.Endpoint == plan.Endpoint }); j >= 0 {
			next[i] = spare[j]
			spare = slices.Delete(spare, j, j+1)
		}
	}
	var opened, closed []*listener
	for i, plan := range plans {
		if next[i] != nil {
			continue
		}
		var door *auth.Door
		for _, old := range spare {
			if samePort(old.plan.Endpoint, plan.Endpoint) && !slices.Contains(closed, old) {
				g.unlisten(old)
				// One that only moves to another address keeps its clients.
				if closed = append(closed, old); old.plan.Endpoint.Scheme == plan.Endpoint.Scheme {
					door = old.door
				}
			}
		}
		if door == nil {
			door = g.realm.NewDoor()
		}
		l, err := g.bind(plan, door)
		if err != nil {
			return nil, errors.Join(err, g.unbind(opened, closed))
		}
		next[i], opened = l, append(opened, l)
	}
	for _, old := range spare {
		if !slices.Contains(closed, old) {
			old.Close()
		}
	}
	return next, nil
}

// unlisten frees a listener's port. HTTP requests that are under way go on, for as long as their door is open.
func (g *Gateway) unlisten(l *listener) {
	if s, ok := l.socket.(stream); ok {
		s.Unbind()
		g.unbound = append(g.unbound, s)
	} else {
		l.Close()
	}
}

// unbind undoes a bindAll that failed.
func (g *Gateway) unbind(opened, closed []*listener) (failures error) {
	for _, l := range opened {
		l.Close()
	}
	listeners := slices.Clone(g.listeners)
	for _, old := range closed {
		i := slices.Index(listeners, old)
		if l, err := g.bind(old.plan, old.door); err == nil {
			listeners[i] = l
		} else {
			listeners, failures = slices.Delete(listeners, i, i+1), errors.Join(failures, err)
		}
	}
	g.setListeners(listeners)
	return failures
}

// setListeners puts listeners in service, and shuts the doors of those that they replace.
func (g *Gateway) setListeners(next []*listener) {
	for _, old := range g.listeners {
		if !slices.ContainsFunc(next, func(l *listener) bool { return l.door == old.door }) {
			old.door.Shut()
			g.log.Info("no longer listening", "url", old.Endpoint().String())
		}
	}
	for _, l := range next {
		if l.door.SetRules(l.plan.rules); l.serving {
			l.Update(l.plan)
			continue
		}
		l.serving = true
		g.workers.Go(l.Serve)
		g.log.Info("listening", "url", l.Endpoint().String())
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.listeners = next
}

// Listeners returns the URLs that the gateway serves, in the Config's order,
// with the ports that the system chose for port 0.
func (g *Gateway) Listeners() []string {
	g.mu.Lock()
	defer g.mu.Unlock()
	urls := make([]string, len(g.listeners))
	for i, l := range g.listeners {
		urls[i] = l.Endpoint().String()
	}
	return urls
}
