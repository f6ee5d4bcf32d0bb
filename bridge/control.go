package bridge

import (
	"context"
	"fmt"
	"slices"
	"time"

	"weir/broker"
)

// unpinned is Bridge.pinned while the servers go in order of preference.
const unpinned = -1

// Name returns the bridge's name.
func (b *Bridge) Name() string { return b.config.Name }

func (b *Bridge) pausedKey() string { return "bridge-paused/" + b.config.Name + "/" }

// beginRound returns the context for one try at the servers, with the wait that
// follows it. Whoever changes what the bridge should do ends it.
func (b *Bridge) beginRound(ctx context.Context, first int) (round context.Context, server int, paused bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.endRound()
	if round, b.endRound = context.WithCancel(ctx); b.switching {
		first, b.switching = b.pinned, false
	}
	if state := map[bool]string{true: Paused, false: Connecting}[b.paused]; state != b.status.State {
		b.status.State, b.status.Since, b.status.Error = state, time.Now(), ""
	}
	return round, first, b.paused
}

// SetPaused disconnects the bridge and keeps it so, through restarts too, or
// lets it connect again. Its routes go on keeping messages.
func (b *Bridge) SetPaused(paused bool) {
	tx := b.broker.Begin(nil)
	defer tx.End()
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.paused == paused {
		return
	}
	if b.paused = paused; paused {
		tx.Put(b.pausedKey(), []byte{})
	} else {
		tx.Delete(b.pausedKey())
	}
	b.endRound()
}

// Retry has a bridge that is not connected try again at once.
func (b *Bridge) Retry() {
	b.note(func(s *Status) {
		if s.State == Connecting {
			b.endRound()
		}
	})
}

// Switch moves the bridge to one of its servers, which is its URL or its number
// from 1, or is "" for the next one. It stays there, with no failback, until that
// server fails. It returns the server's URL.
func (b *Bridge) Switch(server string) (string, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	servers := b.status.Servers
	i := (slices.Index(servers, b.status.Server) + 1) % len(servers)
	for j := 0; server != "" && j <= len(servers); j++ {
		if i = j; j == len(servers) {
			return "", fmt.Errorf("%.80q is not one of the bridge's servers, %q", server, servers)
		} else if server == servers[j] || server == fmt.Sprint(j+1) {
			break
		}
	}
	b.pinned, b.switching = i, true
	b.endRound()
	return servers[i], nil
}

// isPinnedTo reports whether an operator chose the server that has answered. If not, the choice has lapsed.
func (b *Bridge) isPinnedTo(server int) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.pinned != server && !b.switching {
		b.pinned = unpinned
	}
	return b.pinned == server
}

// Retire gives up the routes of a closed bridge that its successor, which may be
// nil, does not have. Their backlogs stay, as orphans.
func (b *Bridge) Retire(successor *Bridge) {
	kept := map[*broker.Queue]bool{}
	if successor != nil {
		for _, l := range successor.allLanes() {
			kept[l.queue] = true
		}
	}
	tx := b.broker.Begin(nil)
	defer tx.End()
	for _, l := range b.allLanes() {
		if !kept[l.queue] && l == b.presence {
			tx.DeleteQueue(l.queue)
		} else if !kept[l.queue] {
			tx.Abandon(l.queue)
		}
	}
	if successor == nil && b.paused {
		tx.Delete(b.pausedKey())
	}
}

func (b *Bridge) allLanes() []*lane {
	if b.presence == nil {
		return b.lanes
	}
	return append(slices.Clip(b.lanes), b.presence)
}

// tellState publishes, on this gateway, whether the bridge is connected.
func (b *Bridge) tellState(state string) {
	if b.config.StateTopic != "" {
		tx := b.broker.Begin(&broker.Publisher{Owner: b.owner()})
		defer tx.End()
		tx.Announce(b.config.StateTopic, state, 1)
	}
}
