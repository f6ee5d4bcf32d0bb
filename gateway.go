// Package weir is an edge message broker: it serves MQTT, STOMP and HTTP, keeps messages on
// disk through outages and power cuts, and bridges them to an upstream broker.
//
// Start turns a Config into a running Gateway, in the caller's process.
package weir

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"syscall"
	"time"

	"weir/bridge"
	"weir/broker"
	"weir/broker/admin"
	"weir/broker/front"
	"weir/broker/mqtt"
	"weir/broker/rest"
	"weir/broker/stomp"
	"weir/broker/transport"
	"weir/storage"
)

// Gateway is a running broker, with its listeners and bridges.
type Gateway struct {
	name       string
	log        *slog.Logger
	started    time.Time
	maxMessage int64

	store     *storage.Store
	broker    *broker.Broker
	mqtt      *mqtt.Server
	stomp     *stomp.Server
	rest      *rest.Server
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
	g := &Gateway{name: p.name, log: p.log, started: time.Now(), maxMessage: p.storage.MaxMessage, closing: make(chan struct{})}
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
	// Before any port, so that whoever finds one open finds the control socket too.
	if g.admin, err = admin.Listen(p.storage.Dir); err != nil {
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
	if g.broker, err = broker.New(g.store, p.broker); err != nil {
		return err
	}
	g.stomp, g.rest = stomp.NewServer(g.broker, p.stomp), rest.NewServer(g.broker, p.rest)
	if p.mqtt.GatewayID, err = g.identify(); err != nil {
		return err
	}
	if g.mqtt, err = mqtt.NewServer(g.broker, p.mqtt); err != nil {
		return fmt.Errorf("restoring sessions: %w", err)
	}
	for _, planned := range p.bridges {
		b, err := planned.open(g.broker, p.mqtt.GatewayID)
		if err != nil {
			return fmt.Errorf("restoring the bridge %q: %w", planned.Name, err)
		}
		g.bridges = append(g.bridges, b)
	}
	return nil
}

// identify returns what tells this gateway from others. It outlasts a restart,
// and differs between gateways that were cloned from one image and then named.
func (g *Gateway) identify() (string, error) {
	const key = "gateway/id"
	var seed string
	err := g.broker.Records(key, func(_ string, value []byte) { seed = string(value) })
	if seed == "" && err == nil {
		seed = rand.Text()
		tx := g.broker.Begin(nil)
		tx.Put(key, []byte(seed))
		tx.End()
	}
	sum := sha256.Sum256([]byte(seed + g.name))
	return base64.RawURLEncoding.EncodeToString(sum[:9]), err
}

func (g *Gateway) serve(p *plan) {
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
		g.workers.Go(func() { l.Serve(func(c *transport.Conn) { g.serveConn(c, access) }, g.rest.Handler(access)) })
		g.log.Info("listening", "url", l.Endpoint().String())
	}
	for _, b := range g.bridges {
		b.Start()
	}
	g.routeAPI()
	g.workers.Go(g.admin.Serve)
	g.workers.Go(func() { g.meter.run(g.broker, g.closing) })
	g.log.Info("ready", "name", g.name, "data", p.storage.Dir, "took", time.Since(g.started).Round(time.Millisecond))
}

func (g *Gateway) serveConn(c *transport.Conn, access front.Access) {
	if c.Protocol == transport.STOMP {
		g.stomp.Serve(c, access)
	} else {
		g.mqtt.Serve(c, access)
	}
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
			g.workers.Go(g.stomp.Close)
			g.workers.Go(g.rest.Close)
		}
		for _, b := range g.bridges {
			g.workers.Go(b.Close)
		}
		if g.workers.Wait(); g.broker != nil {
			g.closeErr = g.broker.Close()
		}
		if g.admin != nil {
			g.admin.Wait()
		}
		if g.store != nil {
			g.closeErr = errors.Join(g.closeErr, g.store.Close())
		}
	})
	return g.closeErr
}
