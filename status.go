package weir

import (
	"cmp"
	"runtime/debug"
	"slices"
	"sync"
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

// Client describes a connected client.
type Client = front.Client

// Status is a snapshot of a gateway, and what `weir status --json` prints.
type Status struct {
	Name          string   `json:"name"`
	Version       string   `json:"version"`
	UptimeSeconds float64  `json:"uptime_seconds"`
	Listeners     []string `json:"listeners"`

	Clients         []Client `json:"clients"`
	OfflineSessions int      `json:"offline_sessions"`
	// The rates are over the last ten seconds.
	ReceivedPerSecond  float64 `json:"received_per_second"`
	DeliveredPerSecond float64 `json:"delivered_per_second"`
	broker.Status
	Bridges []bridge.Status `json:"bridges"`
	Disk    storage.Usage   `json:"disk"`
}

// Status returns a snapshot.
func (g *Gateway) Status() Status {
	s := Status{
		Name: g.name, Version: Version(), UptimeSeconds: time.Since(g.started).Seconds(), Listeners: g.Listeners(),
		Status: g.broker.Status(), Disk: g.store.Usage(), Bridges: []bridge.Status{},
	}
	s.Clients, s.OfflineSessions = g.mqtt.Clients()
	s.Clients = append(s.Clients, g.stomp.Clients()...)
	slices.SortFunc(s.Clients, func(a, b Client) int { return cmp.Compare(a.ID, b.ID) })
	s.ReceivedPerSecond, s.DeliveredPerSecond = g.meter.rates(sample{time.Now(), s.Received, s.Delivered})
	for _, b := range g.bridges {
		s.Bridges = append(s.Bridges, b.Status())
	}
	return s
}

const (
	sampleInterval = 2 * time.Second
	samplesKept    = 5
)

// meter keeps recent counts of messages, to give their rates.
type meter struct {
	mu      sync.Mutex
	samples []sample
}

type sample struct {
	at                  time.Time
	received, delivered uint64
}

func (m *meter) run(b *broker.Broker, closing <-chan struct{}) {
	ticker := time.NewTicker(sampleInterval)
	defer ticker.Stop()
	for {
		s := sample{at: time.Now()}
		s.received, s.delivered = b.Traffic()
		m.mu.Lock()
		m.samples = append(m.samples[max(0, len(m.samples)+1-samplesKept):], s)
		m.mu.Unlock()
		select {
		case <-ticker.C:
		case <-closing:
			return
		}
	}
}

func (m *meter) rates(now sample) (received, delivered float64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.samples) == 0 {
		return 0, 0
	}
	then := m.samples[0]
	seconds := max(now.at.Sub(then.at).Seconds(), 1)
	return max(0, float64(now.received)-float64(then.received)) / seconds, max(0, float64(now.delivered)-float64(then.delivered)) / seconds
}
