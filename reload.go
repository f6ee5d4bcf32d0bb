package weir

import (
	"errors"
	"maps"
	"time"

	"weir/broker"
)

// watchInterval is how often the files are looked at. A change must also stand
// for this long, so that a file is not read while it is being written.
const watchInterval = 500 * time.Millisecond

// ReloadStatus says how the configuration that is running stands to its files.
type ReloadStatus struct {
	// Loaded is when it was last read without a mistake.
	Loaded time.Time `json:"loaded"`
	// Error is why the files, as they are now, have been refused.
	Error    string   `json:"error,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
	// TrialSeconds is how long the uplink has left to work in, if it is on trial.
	TrialSeconds *float64 `json:"trial_seconds,omitempty"`
	// RolledBack means that the files failed their trial, and the last good configuration runs.
	RolledBack bool `json:"rolled_back,omitempty"`
}

// ReloadOptions says what a reload is to risk.
type ReloadOptions struct {
	ConfirmWithin Duration `json:"confirm_within,omitempty" doc:"Return to the last good configuration unless the uplink works within this time, such as 10m"`
	Confirm       bool     `json:"confirm,omitempty" doc:"Take the files as good, which ends a trial or a rollback"`
}

// Reload reads the configuration and the files that it names again, and applies
// all of it or, with an error, none. Clients that it does not affect stay connected.
func (g *Gateway) Reload() error { return g.ReloadWith(ReloadOptions{}) }

// ReloadWith is Reload, on trial or to confirm.
func (g *Gateway) ReloadWith(opts ReloadOptions) error {
	g.changing.Lock()
	defer g.changing.Unlock()
	return g.reload(g.source, opts)
}

// Reconfigure is Reload with a new Config, in place of any Source.
func (g *Gateway) Reconfigure(config Config) error {
	g.changing.Lock()
	defer g.changing.Unlock()
	source := fixed(config)
	err := g.reload(source, ReloadOptions{})
	if err == nil {
		g.source = source
	}
	return err
}

// reload needs g.changing, as does all that it calls.
func (g *Gateway) reload(source Source, opts ReloadOptions) (err error) {
	if g.isClosing() {
		return broker.ErrClosed
	}
	if notify := g.plan.config.OnReload; notify != nil {
		done := notify()
		defer func() { done(err) }()
	}
	p, err := source.plan(nil, g.plan)
	// A file that has been refused may name others, whose mending must be noticed too.
	g.stamps = maps.Clone(p.stamps)
	for path := range g.plan.stamps {
		if _, noted := g.stamps[path]; !noted {
			g.stamps[path] = stampOf(path)
		}
	}
	if err == nil {
		err = g.applyOrFallBack(source, p, opts)
	} else {
		g.noteRefusal(p.text)
	}
	g.mu.Lock()
	if g.reloaded.Error = ""; err != nil {
		g.reloaded.Error = err.Error()
	}
	g.mu.Unlock()
	if err != nil {
		g.log.Error("the configuration has not been reloaded, and stays as it was", "error", err)
	} else {
		g.log.Info("reloaded the configuration")
	}
	return err
}

// needsRestart reports the settings that differ and cannot change while the gateway runs.
func (p *plan) needsRestart(running *plan) error {
	var errs []error
	for key, same := range map[string]bool{
		"name": p.name == running.name, "storage.dir": p.storage.Dir == running.storage.Dir, "storage.memory": p.broker.Memory == running.broker.Memory,
		"mqtt": p.mqtt == running.mqtt, "stomp": p.stomp == running.stomp, "http": p.rest == running.rest,
	} {
		if !same {
			errs = append(errs, errors.New(p.place(&ConfigError{key, "a change here needs a restart"})))
		}
	}
	return errors.Join(errs...)
}

// apply puts a plan in force. Only the ports can refuse it, and they come first.
func (g *Gateway) apply(p *plan) error {
	if err := p.needsRestart(g.plan); err != nil {
		return err
	}
	listeners, err := g.bindAll(p.listeners)
	if err != nil {
		return err
	}
	g.realm.Set(p.policy)
	g.budget.SetMaxConnections(p.maxConnections)
	g.store.SetMaxSize(p.storage.MaxSize)
	err = g.broker.Reconfigure(p.broker)
	g.mqtt.Regroup()
	for i, l := range listeners {
		l.plan = p.listeners[i]
	}
	g.setListeners(listeners)
	g.realm.Review()
	if err = errors.Join(err, g.openBridges(p.bridges)); err != nil {
		g.log.Error("the store cannot be read, so a part of the configuration waits for the next reload", "error", err)
	}
	g.adopt(p)
	return nil
}

// adopt finishes a start or a reload.
func (g *Gateway) adopt(p *plan) {
	g.startBridges()
	g.announce()
	warnings := p.placedWarnings()
	g.mu.Lock()
	g.plan, g.reloaded.Loaded, g.reloaded.Warnings = p, time.Now(), warnings
	g.mu.Unlock()
	for _, warning := range p.warnings {
		g.log.Warn(warning.Problem, "setting", warning.Key)
	}
	for _, q := range g.broker.Status().Queues {
		if q.Orphaned {
			g.log.Warn("a backlog belongs to no route, queue or session, and is kept until it is moved or purged", "queue", q.Name, "messages", q.Depth)
		}
	}
}

// watch reloads when a file has changed and come to rest, and sees trials through.
func (g *Gateway) watch() {
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	var seen map[string]stamp
	for {
		select {
		case <-ticker.C:
		case <-g.closing:
			return
		}
		g.changing.Lock()
		now := make(map[string]stamp, len(g.stamps))
		for path := range g.stamps {
			now[path] = stampOf(path)
		}
		if g.plan.watch && !maps.Equal(now, g.stamps) && maps.Equal(now, seen) {
			_ = g.reload(g.source, ReloadOptions{}) // it reports a failure
		}
		seen = now
		if !g.isClosing() {
			g.reviewTrial()
		}
		g.changing.Unlock()
	}
}
