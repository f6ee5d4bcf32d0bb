package weir

import (
	"fmt"
	"runtime/metrics"
	"strconv"
	"time"

	"weir/broker"
	"weir/broker/front"
)

// announceSys publishes the common ones of Mosquitto's $SYS topics.
func (g *Gateway) announceSys(t broker.Totals) {
	var connected, offline uint64
	for _, c := range append(g.mqtt.Clients(), g.stomp.Clients()...) {
		if c.State == front.Offline {
			offline++
		} else {
			connected++
		}
	}
	heap := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	metrics.Read(heap)
	values := map[string]string{"version": "weir version " + Version(), "uptime": fmt.Sprintf("%.0f seconds", time.Since(g.started).Seconds())}
	for name, n := range map[string]uint64{
		"clients/connected": connected, "clients/active": connected, "clients/disconnected": offline, "clients/inactive": offline, "clients/total": connected + offline,
		"messages/received": t.Received, "publish/messages/received": t.Received, "messages/sent": t.Delivered, "publish/messages/sent": t.Delivered,
		"publish/messages/dropped": t.Dropped, "publish/bytes/received": uint64(t.ReceivedBytes),
		"messages/stored": t.Backlog, "store/messages/count": t.Backlog, "store/messages/bytes": uint64(t.BacklogBytes),
		"subscriptions/count": uint64(t.Subscriptions), "heap/current": heap[0].Value.Uint64(),
	} {
		values[name] = strconv.FormatUint(n, 10)
	}
	// These are messages a minute, over the minutes that their names say.
	samples := g.monitor.history()
	for _, minutes := range []int{1, 5, 15} {
		now, then := samples[len(samples)-1], samples[max(0, len(samples)-1-minutes*int(time.Minute/sampleInterval))]
		for name, n := range map[string]uint64{"received": now.Received - then.Received, "sent": now.Delivered - min(now.Delivered, then.Delivered)} {
			load := fmt.Sprintf("%.2f", float64(n)/max(now.At.Sub(then.At), sampleInterval).Minutes())
			values[fmt.Sprintf("load/messages/%s/%dmin", name, minutes)], values[fmt.Sprintf("load/publish/%s/%dmin", name, minutes)] = load, load
		}
	}
	tx := g.broker.Begin(nil)
	defer tx.End()
	for name, value := range values {
		tx.Announce("$SYS/broker/"+name, value, 0)
	}
}
