package weir

import (
	"bytes"
	"fmt"
	"maps"
	"net/http"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"weir/bridge"
	"weir/broker"
)

// exposition gathers metrics in Prometheus's text format, which has each one's samples together.
type exposition map[string]*bytes.Buffer

// put adds a sample. A name that ends in _total is a counter's. The labels are names and values in turn.
func put[N int | int64 | uint64 | float64](e exposition, name, help string, value N, labels ...string) {
	out := e[name]
	if out == nil {
		kind := map[bool]string{true: "counter", false: "gauge"}[strings.HasSuffix(name, "_total")]
		out = bytes.NewBufferString(fmt.Sprintf("# HELP weir_%s %s\n# TYPE weir_%[1]s %[3]s\n", name, help, kind))
		e[name] = out
	}
	var pairs []string
	for pair := range slices.Chunk(labels, 2) {
		pairs = append(pairs, pair[0]+`="`+strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace(pair[1])+`"`)
	}
	if out.WriteString("weir_" + name); pairs != nil {
		out.WriteString("{" + strings.Join(pairs, ",") + "}")
	}
	out.WriteString(" " + strconv.FormatFloat(float64(value), 'f', -1, 64) + "\n")
}

func putSensors(e exposition, s *SensorStatus) {
	if s == nil {
		return
	}
	for result, n := range map[string]uint64{"full": s.Handshakes - s.ResumedHandshakes, "resumed": s.ResumedHandshakes, "failed": s.FailedHandshakes} {
		put(e, "dtls_handshakes_total", "DTLS handshakes, by how they ended.", n, "result", result)
	}
	for cause, n := range s.Dropped {
		put(e, "datagrams_dropped_total", "MQTT-SN and DTLS datagrams that were dropped, by cause.", n, "cause", cause)
	}
}

func flag(set bool) int { return map[bool]int{true: 1}[set] }

// serveMetrics gives a Status to Prometheus. Every label's values come from the
// configuration or from a fixed list, and none from a client.
func (g *Gateway) serveMetrics(w http.ResponseWriter, _ *http.Request) {
	s, e := g.Status(), exposition{}
	put(e, "info", "The gateway's name and version.", 1, "name", s.Name, "version", s.Version)
	put(e, "uptime_seconds", "Time since the start.", s.UptimeSeconds)
	put(e, "goroutines", "Goroutines in the process.", runtime.NumGoroutine())
	for state, n := range map[string]int{"connected": s.Connected, "asleep": s.Asleep, "offline": s.OfflineSessions} {
		put(e, "clients", "Clients and sessions.", n, "state", state)
	}
	for _, l := range s.Listeners {
		put(e, "listener_clients", "Clients that a listener has let in.", l.Clients, "listener", l.URL)
	}
	putSensors(e, s.MQTTSN)
	put(e, "logins_failed_total", "Clients that were not let in.", s.FailedLogins)
	put(e, "messages_denied_total", "Messages that their clients had no right to send.", s.Denied)
	put(e, "messages_received_total", "Messages that came in.", s.Received)
	put(e, "messages_delivered_total", "Deliveries that were completed.", s.Delivered)
	for cause := range broker.Causes {
		put(e, "messages_"+cause.Kind()+"_total", "Messages that were "+cause.Kind()+", by cause.", s.Of(cause), "cause", cause.String())
	}
	put(e, "memory_bytes", "Messages held in memory.", s.MemoryBytes)
	put(e, "store_used_bytes", "The data folder's size.", s.Disk.UsedBytes)
	put(e, "store_room_bytes", "What more the store will take.", s.Disk.RoomBytes)
	put(e, "store_commits_total", "Synced writes.", s.Disk.Commits)
	put(e, "store_failing", "Whether writes are failing.", flag(s.StoreError != ""))
	put(e, "store_damage_reports", "Damage found since the start.", len(s.Disk.Damage))
	if s.OutageHours != nil {
		put(e, "outage_capacity_seconds", "How long an outage the store would hold, at the present rate.", 3600**s.OutageHours)
	}
	put(e, "config_refused", "Whether the files differ from what runs, as they have a mistake or failed a trial.", flag(s.Reload.Error != "" || s.Reload.RolledBack))
	for _, cert := range s.Certificates {
		put(e, "certificate_expiry_timestamp_seconds", "When one of the gateway's certificates lapses.", cert.At.Unix(), "file", cert.File)
	}
	g.putQueues(e, s.Queues)
	for _, b := range s.Bridges {
		putBridge(e, b)
	}
	w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
	for _, name := range slices.Sorted(maps.Keys(e)) {
		_, _ = e[name].WriteTo(w) // the caller has gone
	}
}

// putQueues gives the configuration's queues and the dead letters by name, and sums the others by kind.
func (g *Gateway) putQueues(e exposition, queues []broker.QueueStatus) {
	g.mu.Lock()
	opts := g.plan.broker
	g.mu.Unlock()
	sums := map[string]*broker.QueueStatus{"queue/" + opts.Defaults.Retry.DeadLetterAddress: {}, "orphaned": {}}
	for _, q := range opts.Queues {
		sums["queue/"+q.Name] = &broker.QueueStatus{}
	}
	for _, q := range queues {
		name, _, _ := strings.Cut(q.Name, "/")
		if name += "/*"; q.Orphaned {
			name = "orphaned"
		} else if sums[q.Name] != nil && q.Name != name {
			name = q.Name
		}
		if sums[name] == nil {
			sums[name] = &broker.QueueStatus{}
		}
		sum := sums[name]
		sum.Depth, sum.Bytes, sum.Consumers, sum.OldestSeconds = sum.Depth+q.Depth, sum.Bytes+q.Bytes, sum.Consumers+q.Consumers, max(sum.OldestSeconds, q.OldestSeconds)
	}
	for name, q := range sums {
		put(e, "queue_messages", "Messages that wait.", q.Depth, "queue", name)
		put(e, "queue_bytes", "Their size.", q.Bytes, "queue", name)
		put(e, "queue_oldest_seconds", "The age of the oldest.", q.OldestSeconds, "queue", name)
		put(e, "queue_consumers", "Consumers that are attached.", q.Consumers, "queue", name)
	}
}

func putBridge(e exposition, b bridge.Status) {
	put(e, "bridge_up", "Whether the bridge is connected.", flag(b.State == bridge.Connected), "bridge", b.Name)
	put(e, "bridge_paused", "Whether an operator has paused it.", flag(b.State == bridge.Paused), "bridge", b.Name)
	put(e, "bridge_connects_total", "Links that it has made.", b.Connects, "bridge", b.Name)
	put(e, "bridge_sent_total", "Messages that the upstream has acknowledged.", b.Sent, "bridge", b.Name)
	put(e, "bridge_received_total", "Messages that came down.", b.Received, "bridge", b.Name)
	put(e, "bridge_traffic_bytes_total", "Bytes on its links, both ways.", b.TrafficBytes, "bridge", b.Name)
	if b.BudgetBytes > 0 {
		put(e, "bridge_budget_used_ratio", "How much of the month's budget is spent.", float64(b.MonthBytes)/float64(b.BudgetBytes), "bridge", b.Name)
	}
	for _, r := range b.Routes {
		put(e, "route_messages", "Messages that wait to go up.", r.Waiting, "bridge", b.Name, "route", r.Name)
		put(e, "route_oldest_seconds", "The age of the oldest.", r.OldestSeconds, "bridge", b.Name, "route", r.Name)
		put(e, "route_accepted_total", "Messages that the route has taken.", r.Accepted, "bridge", b.Name, "route", r.Name)
		put(e, "route_delivered_total", "Messages that it has delivered.", r.Delivered, "bridge", b.Name, "route", r.Name)
	}
}
