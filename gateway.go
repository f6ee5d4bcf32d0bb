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
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"weir/broker"
	"weir/broker/admin"
	"weir/broker/auth"
	"weir/broker/mqtt"
	"weir/broker/rest"
	"weir/broker/stomp"
	"weir/broker/transport"
	"weir/storage"
)

// Gateway is a running broker, with its listeners and bridges.
type Gateway struct {
	name, id, dir string
	log           *slog.Logger
	started       time.Time
	maxMessage    int64

	store   *storage.Store
	budget  *transport.Budget
	loop    *transport.Loop
	realm   *auth.Realm
	broker  *broker.Broker
	mqtt    *mqtt.Server
	stomp   *stomp.Server
	rest    *rest.Server
	admin   *admin.Server
	monitor monitor
	metered atomic.Bool

	// changing is held for the whole of a reload, and guards these.
	changing  sync.Mutex
	source    Source
	unbound   []stream
	fellBack  bool // it started on the last good configuration
	announcer announcer
	stamps    map[string]stamp // of the files, as they were last read

	// Changing these takes mu as well. The slices are replaced, and never changed.
	mu        sync.Mutex
	plan      *plan
	listeners []*listener
	bridges   []*uplink
	kept      lastGood
	reloaded  ReloadStatus

	closing   chan struct{}
	workers   sync.WaitGroup
	closeOnce sync.Once
	closeErr  error
}

// Start opens the data folder, recovers what it holds, and begins to serve.
func Start(config Config) (*Gateway, error) { return StartFrom(fixed(config)) }

// StartFrom is Start for a configuration that can be read again.
func StartFrom(source Source) (*Gateway, error) {
	p, refusal := source.plan(nil, nil)
	if refusal != nil {
		if p = source.despite(p); p == nil {
			return nil, refusal
		}
	}
	g := &Gateway{name: p.name, dir: p.storage.Dir, log: p.log, started: time.Now(), source: source, closing: make(chan struct{})}
	if g.metered.Store(p.config.Metered); refusal != nil {
		g.reloaded.Error = refusal.Error()
		g.log.Error("the configuration still has the mistake for which a reload refused it, so the one before runs", "error", refusal)
	}
	listeners, err := g.open(p)
	if err != nil {
		g.listeners = listeners
		return nil, errors.Join(err, g.Close())
	}
	g.serve(listeners)
	return g, nil
}

// open does everything that can fail.
func (g *Gateway) open(p *plan) (listeners []*listener, err error) {
	if g.store, err = storage.Open(p.storage); err != nil {
		return nil, err
	}
	g.stamps = p.stamps
	p = g.resume(p)
	maps.Copy(g.stamps, p.stamps)
	g.plan, g.maxMessage, g.realm = p, p.storage.MaxMessage, auth.NewRealm(p.policy, g.log)
	g.budget = transport.NewBudget(max(8<<20, min(MemoryLimit()/8, 4*g.maxMessage)), g.log)
	g.budget.SetMaxConnections(p.maxConnections)
	if g.loop, err = transport.NewLoop(); err != nil {
		return nil, err
	}
	core, sessions := p.broker, p.mqtt
	core.Authority, sessions.Realm = g.realm, g.realm
	if g.broker, err = broker.New(g.store, core); err != nil {
		return nil, err
	}
	p.clock.Store(g.broker)
	// Before any port, so that whoever finds one open finds the control socket too.
	if g.admin, err = admin.Listen(admin.Options{Dir: g.dir, Broker: g.broker, Realm: g.realm, MaxMessage: g.maxMessage, Version: Version(), Log: g.log}); err != nil {
		return nil, err
	}
	g.routeAPI()
	if g.id, err = g.identify(); err != nil {
		return nil, err
	}
	sessions.GatewayID, g.stomp, g.rest = g.id, stomp.NewServer(g.broker, p.stomp), rest.NewServer(g.broker, p.rest)
	if g.mqtt, err = mqtt.NewServer(g.broker, sessions); err != nil {
		return nil, fmt.Errorf("restoring sessions: %w", err)
	}
	if listeners, err = g.bindAll(p.listeners); err != nil {
		return nil, err
	}
	return listeners, g.openBridges(p.bridges)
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

func (g *Gateway) serve(listeners []*listener) {
	g.changing.Lock()
	defer g.changing.Unlock()
	tx := g.broker.Begin(nil)
	tx.DeleteEmptyOrphans()
	tx.End()
	g.mqtt.Resume() // only now, so that wills reach every queue
	if !g.fellBack && g.reloaded.Error == "" {
		if err := g.setLastGood(g.trialOf(g.plan, ReloadOptions{})); err != nil {
			g.log.Warn("a reload could not be undone", "error", err)
		}
	}
	g.observe()
	g.setListeners(listeners)
	g.adopt(g.plan)
	g.workers.Go(g.admin.Serve)
	g.workers.Go(g.runMonitor)
	g.workers.Go(g.watch)
	g.log.Info("ready", "name", g.name, "data", g.dir, "took", time.Since(g.started).Round(time.Millisecond))
}

func (g *Gateway) isClosing() bool {
	select {
	case <-g.closing:
		return true
	default:
		return false
	}
}

// Close disconnects the clients and bridges, writes what is pending, and
// releases the data folder.
func (g *Gateway) Close() error {
	g.closeOnce.Do(func() {
		g.changing.Lock() // no reload is under way, and none will begin
		close(g.closing)
		g.announcer.withdraw()
		if g.changing.Unlock(); g.realm != nil {
			g.realm.Close()
		}
		for _, l := range g.listeners {
			l.Close()
		}
		for _, l := range g.unbound {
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
		if g.loop != nil {
			g.loop.Close()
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
