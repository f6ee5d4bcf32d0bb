package weir

import (
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"weir/broker"
)

const (
	sampleInterval = 2 * time.Second
	samplesKept    = 450
	// rateSamples is how many the rates are over, and sysSamples how many pass between two rounds of $SYS.
	rateSamples = 5
	sysSamples  = 5
	// entryOverhead is about what a message takes on disk beyond its bytes, before compression.
	entryOverhead = 16
)

// Sample is the gateway's counts at a moment.
type Sample struct {
	At        time.Time `json:"at"`
	Received  uint64    `json:"received"`
	Delivered uint64    `json:"delivered"`
	// Forwarded is what the bridges have sent. It starts again for one that a reload changes.
	Forwarded uint64 `json:"forwarded"`
	Backlog   uint64 `json:"backlog"`
	UsedBytes int64  `json:"used_bytes"`
}

// monitor keeps recent samples, to give rates and charts.
type monitor struct {
	mu      sync.Mutex
	samples []Sample
	// inflow has what each route had accepted at two moments, of which the older is 7 to 15 minutes ago.
	inflow [2]inflow
	taken  int
	warned int // the mark that the store has passed
}

type inflow struct {
	at     time.Time
	routes map[string]intake
}

type intake struct {
	messages uint64
	bytes    int64
}

func (g *Gateway) runMonitor() {
	ticker := time.NewTicker(sampleInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			g.observe()
		case <-g.closing:
			return
		}
	}
}

// observe takes a sample, and does what is due with it.
func (g *Gateway) observe() {
	m, totals, disk := &g.monitor, g.broker.Totals(), g.store.Usage()
	now := Sample{At: time.Now(), Received: totals.Received, Delivered: totals.Delivered, Backlog: totals.Backlog, UsedBytes: disk.UsedBytes}
	routes := map[string]intake{}
	for _, b := range g.Bridges() {
		now.Forwarded += b.Sent
		tx := g.broker.Begin(nil)
		for _, route := range b.Routes {
			if q := tx.Queue(route.Queue); q != nil {
				routes[route.Queue] = intakeOf(tx.Status(q))
			}
		}
		tx.End()
	}
	m.mu.Lock()
	if m.samples = append(m.samples[max(0, len(m.samples)+1-samplesKept):], now); m.taken == 0 {
		m.inflow[1] = inflow{now.At, routes}
	}
	if m.taken%(samplesKept/2) == 0 {
		m.inflow = [2]inflow{m.inflow[1], {now.At, routes}}
	}
	m.mu.Unlock()
	if m.taken%sysSamples == 0 {
		g.announceSys(totals)
	}
	m.taken++
	g.warnOfSpace(100*fullness(disk.UsedBytes, disk.RoomBytes), totals.Largest)
}

func intakeOf(q broker.QueueStatus) intake { return intake{q.Accepted, q.AcceptedBytes} }

func fullness(used, room int64) float64 { return float64(used) / float64(max(1, used+room)) }

// warnOfSpace logs each mark that the store passes, and again only after it has fallen well below.
func (g *Gateway) warnOfSpace(percent float64, largest string) {
	const slack = 5
	for _, mark := range []int{50, 80, 95} {
		if m := &g.monitor; percent >= float64(mark) && m.warned < mark {
			m.warned = mark
			g.log.Warn("the store is filling", "percent", mark, "largest_queue", largest)
		} else if percent < float64(mark-slack) {
			m.warned = min(m.warned, mark-1)
		}
	}
}

func (m *monitor) history() []Sample {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.samples)
}

// estimate fills in a snapshot's rates, and how long the disk would last.
func (m *monitor) estimate(s *Status) {
	m.mu.Lock()
	defer m.mu.Unlock()
	perSecond := func(amount float64, since time.Time) float64 {
		return max(0, amount) / max(time.Since(since).Seconds(), 1)
	}
	recent, oldest, then := m.samples[max(0, len(m.samples)-rateSamples)], m.samples[0], m.inflow[0]
	s.ReceivedPerSecond = perSecond(float64(s.Received)-float64(recent.Received), recent.At)
	s.DeliveredPerSecond = perSecond(float64(s.Delivered)-float64(recent.Delivered), recent.At)

	// What the routes take would all have to be kept, unless one has a limit that comes first.
	seconds, kept := math.Inf(1), 0.0
	for _, q := range s.Queues {
		if q.Orphaned || !strings.HasPrefix(q.Name, "bridge/") || !q.Durable {
			continue
		}
		was := then.routes[q.Name]
		messages, bytes := perSecond(float64(q.Accepted)-float64(was.messages), then.at), perSecond(float64(q.AcceptedBytes-was.bytes), then.at)
		if kept += bytes + entryOverhead*messages; q.MaxMessages > 0 && messages > 0 {
			seconds = min(seconds, (float64(q.MaxMessages)-float64(q.Depth))/messages)
		}
		if q.MaxBytes > 0 && bytes > 0 {
			seconds = min(seconds, float64(q.MaxBytes-q.Bytes)/bytes)
		}
	}
	if s.Backlog > oldest.Backlog { // then the disk itself shows the cost
		kept = max(kept, perSecond(float64(s.Disk.UsedBytes-max(oldest.UsedBytes, s.Disk.BaseBytes)), oldest.At))
	}
	if kept > 0 {
		s.OutageHours = new(max(0, min(seconds, float64(s.Disk.RoomBytes)/kept)) / 3600)
	}
}
