// Package weir is an edge message broker: it serves MQTT, keeps messages on
// disk through outages and power cuts, and bridges them to an upstream broker.
//
// Start turns a Config into a running Gateway, in the caller's process.
package weir

import (
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"syscall"
	"time"

	"weir/bridge"
	"weir/broker"
	"weir/broker/admin"
	"weir/broker/mqtt"
	"weir/broker/transport"
	"weir/storage"
)

// Gateway is a running broker, with its listeners and bridges.
type Gateway struct {
	name    string
	log     *slog.Logger
	started time.Time

	store     *storage.Store
	broker    *broker.Broker
	mqtt      *mqtt.Server
	admin     *admin.Server
	listeners []*transport.Listener
	bridges   []*bridge.Bridge
	meter     meter

	closing   chan struct{}
	workers   sync.WaitGroup
	closeOnce sync.Once
	closeErr  error
}

// Start opens the data folder, recovers what it holds, and begins to serve.
func Start(config Config) (*Gateway, error) {
	p := config.plan()
	if err := p.err(); err != nil {
		return nil, err
	}
	g := &Gateway{name: p.name, log: p.log, started: time.Now(), closing: make(chan struct{})}
	if err := g.open(p); err != nil {
		return nil, errors.Join(err, g.Close())
	}
	for _, warning := range p.warnings {
		g.log.Warn(warning.Problem, "setting", warning.Key)
	}
	g.serve(p)
	return g, nil
}

// open does everything that can fail.
func (g *Gateway) open(p *plan) (err error) {
	if g.store, err = storage.Open(p.storage); err != nil {
		return err
	}
	for _, l := range p.listeners {
		listener, err := transport.Listen(l.ListenOptions)
		if errors.Is(err, syscall.EADDRINUSE) {
			return fmt.Errorf("%s is in use, perhaps by another broker: stop that, or choose another port", l.Endpoint)
		} else if err != nil {
			return err
		}
		g.listeners = append(g.listeners, listener)
	}
	if g.admin, err = admin.Listen(p.storage.Dir); err != nil {
		return err
	}
	g.broker = broker.New(g.store, p.broker)
	if g.mqtt, err = mqtt.NewServer(g.broker, p.mqtt); err != nil {
		return fmt.Errorf("restoring sessions: %w", err)
	}
	return nil
}

func (g *Gateway) serve(p *plan) {
	for _, config := range p.bridges {
		g.bridges = append(g.bridges, bridge.New(g.broker, config))
	}
	tx := g.broker.Begin(nil)
	tx.DeleteEmptyOrphans()
	tx.End()
	g.mqtt.Resume() // only now, so that wills reach every queue
	for _, q := range g.broker.Status().Queues {
		if q.Orphaned {
			g.log.Warn("a backlog belongs to no route or session, and is kept until one with its name returns", "queue", q.Name, "messages", q.Depth)
		}
	}

	for i, l := range g.listeners {
		access := p.listeners[i].access
		g.workers.Go(func() { l.Serve(func(c *transport.Conn) { g.mqtt.Serve(c, access) }) })
		g.log.Info("listening", "url", l.Endpoint().String())
	}
	for _, b := range g.bridges {
		b.Start()
	}
	g.admin.Mux.Handle("GET "+admin.StatusPath, admin.JSON(g.Status))
	g.workers.Go(g.admin.Serve)
	g.workers.Go(func() { g.meter.run(g.broker, g.closing) })
	g.log.Info("ready", "name", g.name, "data", p.storage.Dir, "took", time.Since(g.started).Round(time.Millisecond))
}

// Listeners returns the URLs that the gateway serves, in the Config's order,
// with the ports that the system chose for port 0.
func (g *Gateway) Listeners() []string {
	urls := make([]string, len(g.listeners))
	for i, l := range g.listeners {
		urls[i] = l.Endpoint().String()
	}
	return urls
}

// Close disconnects the clients and bridges, writes what is pending, and
// releases the data folder.
func (g *Gateway) Close() error {
	g.closeOnce.Do(func() {
		close(g.closing)
		for _, l := range g.listeners {
			l.Close()
		}
		if g.admin != nil {
			g.admin.Close()
		}
		if g.mqtt != nil {
			g.workers.Go(g.mqtt.Close)
		}
		for _, b := range g.bridges {
			g.workers.Go(b.Close)
		}
		if g.workers.Wait(); g.broker != nil {
			g.closeErr = g.broker.Close()
		}
		if g.store != nil {
			g.closeErr = errors.Join(g.closeErr, g.store.Close())
		}
	})
	return g.closeErr
}
