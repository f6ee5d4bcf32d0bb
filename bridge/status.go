package bridge

import (
	"context"
	"time"

	"weir/broker"
)

// The states of a bridge.
const (
	Connecting = "connecting"
	Connected  = "connected"
	Paused     = "paused"
)

const (
	// The books are done every bookInterval, and rates are over depthSamples of those.
	bookInterval = 2 * time.Second
	depthSamples = 5
)

// Status is a snapshot of a bridge. Counts are since the start.
type Status struct {
	Name    string    `json:"name"`
	State   string    `json:"state"`
	Since   time.Time `json:"since"`
	Servers []string  `json:"servers"`
	// Server, Protocol and Window are set while it is connected.
	Server   string `json:"server,omitempty"`
	Protocol string `json:"protocol,omitempty"`
	Window   int    `json:"window,omitempty"`
	Limits   Limits `json:"limits,omitzero"`
	// WindowLimited means that the server's window is holding a backlog up.
	WindowLimited bool `json:"window_limited"`
	// Error is why it is not connected, or the last thing that went wrong although it is.
	Error    string `json:"error,omitempty"`
	Waiting  uint64 `json:"waiting"`
	Sent     uint64 `json:"sent"`
	Received uint64 `json:"received"`
	// Ignored counts incoming messages that were echoes, or were for no in route.
	Ignored  uint64 `json:"ignored"`
	Connects uint64 `json:"connects"`
	// TrafficBytes is both directions, and MonthBytes the part that counts against BudgetBytes.
	TrafficBytes int64         `json:"traffic_bytes"`
	MonthBytes   int64         `json:"month_bytes,omitempty"`
	BudgetBytes  int64         `json:"budget_bytes,omitempty"`
	Routes       []RouteStatus `json:"routes"`
}

// RouteStatus accounts for an out route: Accepted is Delivered, Waiting, Dropped
// and Moved together. It includes what was waiting at the start.
type RouteStatus struct {
	Name      string `json:"name"`
	Queue     string `json:"queue"`
	Accepted  uint64 `json:"accepted"`
	Delivered uint64 `json:"delivered"`
	Waiting   uint64 `json:"waiting"`
	broker.Losses
	// Downgraded counts those sent with a lower QoS, or without their retain flag.
	Downgraded    uint64  `json:"downgraded"`
	OldestSeconds float64 `json:"oldest_seconds"`
	// DrainSeconds is how long the backlog will take at the present rates. It is
	// absent if the backlog is not shrinking.
	DrainSeconds *float64 `json:"drain_seconds,omitempty"`
	// Problem is the last that the upstream had with the route.
	Problem string `json:"problem,omitempty"`
}

type depthSample struct {
	at    time.Time
	depth uint64
}

func (b *Bridge) note(change func(*Status)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change(&b.status)
}

// Status returns a snapshot.
func (b *Bridge) Status() Status {
	now := time.Now()
	tx := b.broker.Begin(nil)
	defer tx.End()
	month := b.pacer.spent()
	b.mu.Lock()
	defer b.mu.Unlock()
	status := b.status
	if status.Error == "" && b.muted() {
		status.Error = "the server hangs up on status_topic, which is left out for an hour"
	}
	status.WindowLimited = status.State == Connected && now.Sub(b.windowed) < bookInterval
	if status.TrafficBytes, status.Routes = b.config.Traffic.Load(), []RouteStatus{}; b.pacer.MonthlyBytes > 0 {
		status.MonthBytes, status.BudgetBytes = month.Bytes, b.pacer.MonthlyBytes
	}
	for _, l := range b.lanes {
		q := tx.Status(l.queue)
		route := RouteStatus{
			Name: l.route.Label(), Queue: q.Name, Accepted: q.Accepted, Delivered: q.Delivered, Waiting: q.Depth, Losses: q.Losses,
			Downgraded: l.downgraded, OldestSeconds: q.OldestSeconds, Problem: l.problem,
		}
		if b.isHeldBack(l.route) {
			route.Problem = "it waits for a link that is not metered"
		}
		if q.Depth == 0 {
			route.DrainSeconds = new(0.0)
		} else if len(l.depths) > 0 && l.depths[0].depth > q.Depth {
			route.DrainSeconds = new(float64(q.Depth) * now.Sub(l.depths[0].at).Seconds() / float64(l.depths[0].depth-q.Depth))
		}
		status.Waiting, status.Routes = status.Waiting+q.Depth, append(status.Routes, route)
	}
	return status
}

// keepBooks samples the routes' depths, and stores the month's spending.
func (b *Bridge) keepBooks(ctx context.Context) {
	ticker := time.NewTicker(bookInterval)
	defer ticker.Stop()
	for over := false; ; {
		b.pacer.save(false)
		if was := over; b.pacer.MonthlyBytes > 0 {
			if over = b.pacer.spent().Bytes >= b.pacer.MonthlyBytes; over && !was {
				b.log.Warn("the month's budget is spent: only essential routes flow", "bytes", b.pacer.MonthlyBytes)
			}
		}
		tx := b.broker.Begin(nil)
		b.note(func(*Status) {
			for _, l := range b.lanes {
				sample := depthSample{time.Now(), tx.Depth(l.queue)}
				if n := len(l.depths); n > 0 && sample.depth >= l.depths[n-1].depth {
					l.depths = nil // only a time of draining says how fast that goes
				}
				l.depths = append(l.depths[max(0, len(l.depths)+1-depthSamples):], sample)
			}
		})
		tx.End()
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}
