package weir

import (
	"cmp"
	"runtime/debug"
	"slices"
	"time"

	"weir/bridge"
	"weir/broker"
	"weir/broker/front"
	"weir/storage"
)

// version is set by the build.
var version string

// Version returns this build's version.
func Version() string {
	if info, ok := debug.ReadBuildInfo(); version == "" && ok && info.Main.Version != "(devel)" && info.Main.Version != "" {
		return info.Main.Version
	}
	return cmp.Or(version, "development")
}

// Client describes a client, or the session that it has left.
type Client = front.Client

// Status is a snapshot of a gateway, and what `weir status --json` prints.
type Status struct {
	Name          string           `json:"name"`
	Version       string           `json:"version"`
	UptimeSeconds float64          `json:"uptime_seconds"`
	Attention     []Concern        `json:"attention"`
	Listeners     []ListenerStatus `json:"listeners"`

	// Clients leaves out the offline sessions.
	Clients         []Client `json:"clients"`
	Connected       int      `json:"connected"`
	Asleep          int      `json:"asleep"`
	OfflineSessions int      `json:"offline_sessions"`
	FailedLogins    uint64   `json:"failed_logins"`
	// Denied counts the messages that clients had no right to send.
	Denied uint64 `json:"denied"`
	// The rates are over the last ten seconds.
	ReceivedPerSecond  float64 `json:"received_per_second"`
	DeliveredPerSecond float64 `json:"delivered_per_second"`
	broker.Status
	// QueueCount and Backlog cover every queue, but for the copies that are kept for replay.
	QueueCount int             `json:"queue_count"`
	Backlog    uint64          `json:"backlog"`
	Bridges    []bridge.Status `json:"bridges"`
	Disk       storage.Usage   `json:"disk"`
	// OutageHours is how long messages could be kept, with the uplink down, at the
	// rate of the last 15 minutes. It is absent if none are coming that would be.
	OutageHours  *float64           `json:"outage_hours,omitempty"`
	Clock        broker.ClockStatus `json:"clock"`
	Certificates []Expiry           `json:"certificates"`
	Reload       ReloadStatus       `json:"reload"`
	// MQTTSN is absent if no listener is for it.
	MQTTSN *SensorStatus `json:"mqttsn,omitempty"`
}

// ListenerStatus is a snapshot of a listener.
type ListenerStatus struct {
	URL       string `json:"url"`
	Clients   int    `json:"clients"`
	Anonymous bool   `json:"anonymous"`
}

// Expiry is when one of the gateway's own certificates lapses.
type Expiry struct {
	File string    `json:"file"`
	At   time.Time `json:"expires"`
}

// Status returns a snapshot.
func (g *Gateway) Status() Status {
	s := Status{
		Name: g.name, Version: Version(), UptimeSeconds: time.Since(g.started).Seconds(), Listeners: []ListenerStatus{},
		Status: g.broker.Status(), Disk: g.store.Usage(), Bridges: g.Bridges(), Reload: g.ReloadStatus(),
		Clock: g.broker.Clock(), FailedLogins: g.realm.Failed.Load(), Denied: g.realm.Denied.Load(), MQTTSN: g.Sensors(),
	}
	g.mu.Lock()
	for _, l := range g.listeners {
		s.Listeners = append(s.Listeners, ListenerStatus{l.Endpoint().String(), l.door.Clients(), l.door.AdmitsAnonymous()})
	}
	s.Certificates = append([]Expiry{}, g.plan.expiries...)
	deadLetters := g.plan.broker.Defaults.Retry.DeadLetterAddress
	g.mu.Unlock()
	s.Clients = slices.DeleteFunc(g.clients(), func(c Client) bool {
		switch c.State {
		case front.Offline:
			s.OfflineSessions++
		case front.Asleep:
			s.Asleep++
		default:
			s.Connected++
		}
		return c.State == front.Offline
	})
	s.QueueCount, s.Backlog = len(s.Queues), g.broker.Totals().Backlog
	g.monitor.estimate(&s)
	s.Attention = s.concerns(deadLetters)
	return s
}

// clients returns every client and offline session, in order.
func (g *Gateway) clients() []Client {
	all := append(g.mqtt.Clients(), g.stomp.Clients()...)
	slices.SortFunc(all, func(a, b Client) int { return cmp.Compare(a.ID, b.ID) })
	return all
}
