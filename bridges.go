package weir

import (
	"errors"
	"fmt"
	"slices"

	"weir/bridge"
	"weir/broker/admin"
)

// uplink is a bridge, and the fingerprint of its settings.
type uplink struct {
	*bridge.Bridge
	fingerprint string
	started     bool
}

// openBridges puts the planned bridges in place of those that differ, without
// starting them. No route is unbound before its successor is bound.
func (g *Gateway) openBridges(plans []bridgePlan) (failures error) {
	var next []*uplink
	leaving := slices.DeleteFunc(slices.Clone(g.bridges), func(old *uplink) bool {
		return slices.ContainsFunc(plans, func(p bridgePlan) bool { return p.fingerprint == old.fingerprint })
	})
	for _, old := range leaving {
		old.Close()
	}
	if len(leaving) > 0 {
		_ = g.broker.Flush() // so that their successors read what they stored; a failure is reported by itself
	}
	for _, planned := range plans {
		if i := slices.IndexFunc(g.bridges, func(old *uplink) bool { return old.fingerprint == planned.fingerprint }); i >= 0 {
			next = append(next, g.bridges[i])
			continue
		}
		planned.Metered = &g.metered
		b, err := planned.open(g.broker, g.id)
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("restoring the bridge %q: %w", planned.Name, err))
			continue
		}
		next = append(next, &uplink{Bridge: b, fingerprint: planned.fingerprint})
	}
	g.mu.Lock()
	g.bridges = next
	g.mu.Unlock()
	for _, old := range leaving {
		successor, _ := g.bridge(old.Name()) // there may be none
		old.Retire(successor)
	}
	return failures
}

func (g *Gateway) startBridges() {
	for _, b := range g.bridges {
		if !b.started {
			b.started = true
			b.Start()
		}
	}
}

func (g *Gateway) uplinks() []*uplink {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.bridges
}

func (g *Gateway) bridge(name string) (*bridge.Bridge, error) {
	for _, b := range g.uplinks() {
		if b.Name() == name {
			return b.Bridge, nil
		}
	}
	return nil, fmt.Errorf("%w bridge as %.80q", admin.ErrNotFound, name)
}

// Bridges returns a snapshot of each bridge. It costs much less than Status.
func (g *Gateway) Bridges() []bridge.Status {
	all := []bridge.Status{}
	for _, b := range g.uplinks() {
		all = append(all, b.Status())
	}
	return all
}

// PauseBridge disconnects a bridge until ResumeBridge, through restarts too. It goes on keeping messages.
func (g *Gateway) PauseBridge(name string) error { return g.setPaused(name, true) }

// ResumeBridge ends PauseBridge.
func (g *Gateway) ResumeBridge(name string) error { return g.setPaused(name, false) }

func (g *Gateway) setPaused(name string, paused bool) error {
	g.changing.Lock() // or a reload could replace it with one that has not heard
	defer g.changing.Unlock()
	b, err := g.bridge(name)
	if err != nil {
		return err
	}
	b.SetPaused(paused)
	return g.broker.Flush()
}

// RetryUplinks has the bridges that are not connected try again at once.
func (g *Gateway) RetryUplinks() {
	for _, b := range g.uplinks() {
		b.Retry()
	}
}

// SetMetered says whether the uplink is metered, so that routes with unmetered_only wait.
func (g *Gateway) SetMetered(metered bool) { g.metered.Store(metered) }
