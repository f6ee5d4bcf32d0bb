package gateway_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"weir/broker/mqtt/wire"
	"weir/broker/props"
	"weir/internal/load"
	. "weir/test/harness"
	"weir/test/rig"
)

// startBehind returns a gateway whose link to an upstream one is down.
func startBehind(t *testing.T, upstream *Gateway, config string) (*Gateway, *rig.Link) {
	link := Must(rig.NewLink(upstream.Address, 50*time.Millisecond))(t)
	t.Cleanup(link.Close)
	link.Swallow.Store(true)
	return Start(t, bridgeTo+"mqtt_version = \"5\"\n"+config, link.Address()), link
}

func restore(link *rig.Link) {
	link.Swallow.Store(false)
	link.Cut()
}

func TestAlarmAndLiveReadingsOvertakeHistoryAt64Kbit(t *testing.T) {
	t.Parallel()
	upstream := Start(t, "")
	far := Connect(t, upstream.Address, 5, "far").Subscribe("#", 0)
	g, link := startBehind(t, upstream, plantOut+"order = \"live-first\"\n[[bridge.out]]\nfilter = \"alarm/#\"\npriority = 9")
	pub := Connect(t, g.Address, 5, "pub")
	Readings(t, load.Target{URL: g.URL()}, 1, 128, 0, 100_000)
	pub.Publish(Retained("plant/state", "old"))
	link.Rate.Store(8000)
	restore(link)
	for range 200 {
		_, replay := props.Find(far.Message().Props, props.User, "weir_replay")
		Equal(t, "history is marked", replay, true)
	}
	for _, urgent := range []wire.Message{Text("alarm/fire", 1, "fire"), Retained("plant/state", "new")} {
		pub.Publish(urgent)
		behind, m := 0, far.Message()
		for ; m.Topic != urgent.Topic; m = far.Message() {
			behind += len(m.Payload)
		}
		t.Logf("%s waited behind %d bytes of history", m.Topic, behind)
		Equal(t, "it waited behind less than the link carries in 3 s", behind < 3*8000, true)
		_, replay := props.Find(m.Props, props.User, "weir_replay")
		Equal(t, "it is marked", replay, false)
	}

	Check(t, far.Close())
	link.Rate.Store(0)
	awaitAccount(t, g, "100002 accepted, 100002 delivered, 0 waiting, 0 dead")
	Connect(t, upstream.Address, 5, "late").Subscribe("plant/state", 0).Take("new")
}

func TestRateLimitsHold(t *testing.T) {
	t.Parallel()
	for size, fastest := range map[int]time.Duration{40: 60 * time.Second / 50, 1000: 20 * 1000 * time.Second / 10_000} {
		upstream, count := Start(t, ""), map[int]int{40: 60, 1000: 20}[size]
		far := Connect(t, upstream.Address, 5, "far").Subscribe("#", 0)
		g, link := startBehind(t, upstream, "max_messages_per_second = 50\nmax_bytes_per_second = \"10kB\""+plantOut)
		Readings(t, load.Target{URL: g.URL()}, 1, size, 0, 20_000)
		start := time.Now()
		restore(link)
		for range count + 4 { // the first few are the burst
			far.Message()
		}
		Equal(t, fmt.Sprint(size, " bytes go no faster than the limit"), time.Since(start) >= fastest, true)
	}
}

func TestMonthlyBudgetSurvivesARestartAndSparesEssentialRoutes(t *testing.T) {
	t.Parallel()
	upstream := Start(t, "")
	far := Connect(t, upstream.Address, 5, "far").Subscribe("alarm", 0)
	g := Start(t, bridgeTo+"monthly_budget = \"100kB\""+plantOut+"[[bridge.out]]\nfilter = \"alarm\"\nessential = true", upstream.Address)
	Readings(t, load.Target{URL: g.URL()}, 1, 1000, 0, 1000)
	Eventually(t, "the budget is spent", func() bool { return g.Status().Bridges[0].MonthBytes >= 100_000 })
	for range 2 {
		Connect(t, g.Address, 5, "pub").Publish(Text("alarm", 1, "fire"))
		far.Take("fire")
		status := g.Status().Bridges[0]
		Equal(t, fmt.Sprint(status.MonthBytes, " bytes are about the budget"), status.MonthBytes >= 100_000 && status.MonthBytes < 105_000, true)
		Equal(t, "the rest waits", status.Routes[0].Waiting >= 900, true)
		g.Restart()
	}
}

func TestRouteKeepsOnlyWhatIsSelectedRecentAndLatest(t *testing.T) {
	t.Parallel()
	upstream := Start(t, "")
	far := Connect(t, upstream.Address, 5, "far").Subscribe("#", 0)
	g, link := startBehind(t, upstream, plantOut+"latest_only = true\nselector = \"unit IS NULL\"\n[[bridge.out]]\nfilter = \"brief\"\nmax_age = \"1ms\"\npriority = 1")
	pub := Connect(t, g.Address, 5, "pub")
	publishNumbers(pub, 0, 10)
	pub.Publish(wire.Message{Topic: "plant/a", QoS: 1, Props: props.AppendUser(nil, "unit", "bar"), Payload: []byte("unselected")})
	pub.Publish(Text("brief", 1, "stale"))
	pub.Publish(Text("plant/b", 1, "b"))
	restore(link)
	far.Take("9")
	far.Take("b")
	awaitAccount(t, g, "11 accepted, 2 delivered, 0 waiting, 0 dead")
	routes := g.Status().Bridges[0].Routes
	Equal(t, "dropped", fmt.Sprint(routes[0].Dropped, routes[1].Dropped), "map[replaced:9] map[expired:1]")
}

func TestParallelConnectionsKeepEachTopicsOrderAndStatusNamesTheWindow(t *testing.T) {
	t.Parallel()
	upstream, address := Start(t, ""), mockUpstream(t)
	g := Start(t, bridgeTo+plantOut, address.Addr())
	Readings(t, load.Target{URL: g.URL()}, 1, 128, 0, 1000)
	Accept(t, address, func(p *wire.Packet) { p.Properties.ReceiveMaximum = 20 })
	Eventually(t, "the window is the limit", func() bool { return g.Status().Bridges[0].WindowLimited })

	var checker load.Checker
	Collect(t, load.Target{URL: upstream.URL()}, 1, &checker)
	g, link := startBehind(t, upstream, "connections = 4\nmax_in_flight = 100"+plantOut)
	for i := range 16 {
		sensor := Must(load.Target{URL: g.URL()}.Sensor(i, 1, 1000, load.NewReadings(128), &load.Progress{}))(t)
		Check(t, sensor.Send(500))
		Check(t, sensor.Drain())
		sensor.Close()
	}
	restore(link)
	AwaitReadings(t, &checker, 2000)
	link.Cut()
	Equal(t, "repeats", AwaitReadings(t, &checker, 8000), 0)
	Equal(t, "sessions", strings.Count(fmt.Sprint(upstream.Status().Queues), g.Config.Name+".dc"), 4)
}
