package bridge

import (
	"context"
	"encoding/json"
	"math"
	"sync/atomic"
	"time"

	"weir/broker"
	"weir/broker/props"
)

// DefaultHeartbeat is the default for Presence.Every.
const DefaultHeartbeat = time.Minute

// Presence has the gateway's state published upstream, unless Topic is empty.
type Presence struct {
	Topic string
	Every time.Duration
}

// state is what Presence publishes.
type state struct {
	Gateway       string `json:"gateway"`
	State         string `json:"state"`
	Waiting       uint64 `json:"waiting,omitempty"`
	OldestSeconds int64  `json:"oldest_seconds,omitempty"`
	// NextSeconds lets a reader tell, where there are no wills, that one is overdue.
	NextSeconds int64 `json:"next_seconds,omitempty"`
}

// Offline returns the state for a gateway's will.
func Offline(gateway string) []byte {
	payload, _ := json.Marshal(state{Gateway: gateway, State: "offline"}) // it always encodes
	return payload
}

// openPresence gives the state a route of its own, ahead of all others, on which only the latest waits.
func (b *Bridge) openPresence() {
	if b.config.Presence.Topic == "" {
		return
	}
	tx := b.broker.Begin(nil)
	defer tx.End()
	route := &Route{Name: "$status", QoS: 1, Priority: math.MaxInt16, Essential: true}
	b.presence = &lane{route: route, mutedUntil: new(atomic.Int64), queue: tx.Declare(route.QueueName(b.config.Name), broker.QueueOptions{LastValueKey: broker.TopicKey})}
}

// muted reports whether the state is being left out, because a server hangs up on it.
func (b *Bridge) muted() bool {
	return b.presence != nil && b.broker.Now() < b.presence.mutedUntil.Load()
}

// announce publishes the state for as long as a link lasts.
func (b *Bridge) announce(ctx context.Context) {
	ticker := time.NewTicker(b.config.Presence.Every)
	defer ticker.Stop()
	for {
		status := b.Status()
		now := state{Gateway: b.config.Gateway, State: "online", Waiting: status.Waiting, NextSeconds: int64(b.config.Presence.Every.Seconds())}
		for _, route := range status.Routes {
			now.OldestSeconds = max(now.OldestSeconds, int64(route.OldestSeconds))
		}
		m := &broker.Message{Topic: b.config.Presence.Topic, QoS: 1, Retain: true, Props: props.Append(nil, props.Property{Kind: props.ContentType, Value: "application/json"})}
		m.Payload, _ = json.Marshal(now) // it always encodes
		if !b.muted() {
			tx := b.broker.Begin(nil)
			tx.Enqueue(b.presence.queue, m)
			tx.End()
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}
