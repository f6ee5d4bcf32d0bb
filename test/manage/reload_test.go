package manage_test

import (
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"weir"
	"weir/broker/mqtt/wire"
	"weir/internal/load"
	. "weir/test/harness"
	"weir/test/rig"
)

const bridgeTo = "[[bridge]]\nname = \"dc\"\nservers = [\"mqtt://%s\"]\n[[bridge.out]]\nfilter = \"plant/#\"\n"

func (s *site) awaitBridge(state string) {
	s.t.Helper()
	Eventually(s.t, "the bridge is "+state, func() bool { return s.Bridges()[0].State == state })
}

func TestABadReloadChangesNothing(t *testing.T) {
	s := newSite(t).configure(byHand + "[[queue]]\nname = \"kept\"").start()
	client, fresh, taken := s.mqtt("", "c"), rig.FreeAddress(), Must(net.Listen("tcp", rig.FreeAddress()))(t)
	defer func() { _ = taken.Close() }()
	good := fmt.Sprintf("%s%s[[queue]]\nname = \"new\"\n[[listener]]\nurl = \"mqtt://%s\"\n", byHand, logins, fresh)
	for mistake, text := range map[string]string{
		"[[divert]]\naddress = \"a\"":                                  "weir.toml:12: divert: ",
		"[[listener]]\nurl = \"mqtt://" + taken.Addr().String() + "\"": "is in use",
		"[mqtt]\nmax_in_flight = 3":                                    "weir.toml:12: mqtt: a change here needs a restart",
		"oops":                                                         "weir.toml:12: ",
	} {
		says(t, fmt.Sprint(s.configure("%s", good+mistake).Reload()), text)
		says(t, fmt.Sprint(s.Status().Attention), text)
		client.Quiet()
		s.mqtt("", "anonymous").Leave()
		Equal(t, "queues", []string{s.queue("queue/kept").Name, s.queue("queue/new").Name}, []string{"queue/kept", ""})
		Check(t, Must(net.Listen("tcp", fresh))(t).Close())
	}
	s.configure("%s", good).reload()
	Connect(t, fresh, 5, "ann", as("ann"))
	Equal(t, "attention", len(s.Status().Attention), 0)
}

func TestListenersComeGoAndMove(t *testing.T) {
	s, extra := newSite(t), rig.FreeAddress()
	host, port, _ := net.SplitHostPort(rig.FreeAddress())
	const listener = "[[listener]]\nurl = \"mqtt://%s\"\n"
	s.configure(byHand+listener+listener, extra, host+":"+port).start()
	staying, leaving, moving := s.mqtt("", "staying"), Connect(t, extra, 5, "leaving"), Connect(t, host+":"+port, 5, "moving")
	moved := strings.Replace(host, "127.", "127.1", 1) + ":" + port
	s.configure(byHand+listener, moved).reload()
	leaving.Dismissed(wire.NotAuthorized)
	Check(t, Must(net.Listen("tcp", extra))(t).Close())
	Connect(t, moved, 5, "new")
	staying.Quiet()
	moving.Quiet()

	taken := Must(net.Listen("tcp", rig.FreeAddress()))(t)
	defer func() { _ = taken.Close() }()
	says(t, fmt.Sprint(s.configure(byHand+listener+listener, host+":"+port, taken.Addr()).Reload()), "is in use")
	Connect(t, moved, 5, "after a failure")
}

func TestRenamingARouteKeepsItsBacklog(t *testing.T) {
	upstream := Configure(t, "")
	s := newSite(t).configure(byHand+bridgeTo+"max_age = \"1h\"", upstream.Address).start()
	Readings(t, load.Target{URL: "mqtt://" + s.mqttAt}, 1, 128, 0, 5000)
	s.configure(byHand+bridgeTo+"name = \"plant\"", upstream.Address).reload()
	for range 2 {
		old := s.queue("bridge/dc/plant/#")
		Equal(t, "the old route", fmt.Sprint(old.Depth, old.Orphaned), "5000 true")
		says(t, fmt.Sprint(s.Status().Attention), "bridge/dc/plant/# belongs to nothing any more, and holds 5,000 messages")
		s.start()
	}
	Equal(t, "moved", s.do("queues/move", `{"queue":"bridge/dc/plant/#","to":"bridge/dc/plant"}`).Done, 5000)
	Equal(t, "the emptied orphan", s.queue("bridge/dc/plant/#").Name, "")
	s.configure(byHand).reload()
	Equal(t, "with no bridge", s.queue("bridge/dc/plant").Depth, 5000)

	var checker load.Checker
	Collect(t, load.Target{URL: upstream.Restart().URL()}, 1, &checker)
	s.configure(byHand+bridgeTo+"name = \"plant\"", upstream.Address).reload()
	Equal(t, "repeats", AwaitReadings(t, &checker, 5000), 0)
}

func TestReloadsUnderLoadLoseNothing(t *testing.T) {
	const total = 30_000
	upstream, other := Start(t, ""), Start(t, "")
	var checker load.Checker
	Collect(t, load.Target{URL: upstream.URL()}, 1, &checker)
	config := byHand + strings.Replace(bridgeTo, "dc", "steady", 1) + bridgeTo + "priority = %d\n[[queue]]\nname = \"q%[3]d\"\naddress = \"other\""
	s := newSite(t).configure(config, other.Address, upstream.Address, 0).start()
	s.awaitBridge("connected")
	done := make(chan struct{})
	go func() {
		defer close(done)
		Readings(t, load.Target{URL: "mqtt://" + s.mqttAt}, 1, 128, 0, total)
	}()
	for i := 1; i < 10; i++ {
		s.configure(config, other.Address, upstream.Address, i).reload()
	}
	<-done
	Equal(t, "repeats", AwaitReadings(t, &checker, total), 0)
	Equal(t, "the unchanged bridge's links", s.Bridges()[0].Connects, 1)
}

func TestQueuesChangeInPlace(t *testing.T) {
	const jobs = byHand + "[[queue]]\nname = %q\naddress = \"jobs\"\n"
	s := newSite(t).configure(jobs, "first").start()
	pub := s.stomp("").Send("/queue/jobs", "1", "k:a").Send("/queue/jobs", "2", "k:a").Send("/queue/jobs", "3", "k:b")
	s.configure(jobs+"last_value_key = \"k\"\nmax_messages = 2\n[[divert]]\naddress = \"old\"\nto = \"jobs\"", "first").reload()
	s.web(507, "", "POST", "/api/message/jobs?type=queue&k=c", "over")
	pub.Send("/topic/old", "4", "k:b")
	worker := s.stomp("").Subscribe("/queue/jobs", "ack:client")
	Equal(t, "the last values", worker.Bodies(2), "2 4")
	member := s.mqtt("", "member").Subscribe("$share/g/jobs", 1)

	s.configure(jobs, "second").reload()
	worker.Failed("the queue has been removed")
	Equal(t, "the orphan", fmt.Sprint(s.queue("queue/first").Depth, s.queue("queue/first").Orphaned), "2 true")
	pub.Send("/queue/jobs", "5")
	member.Take("5")
	s.configure(jobs, "first").reload()
	member.Take("2")
	member.Take("4")
	s.configure(byHand).reload()
	pub.Send("/topic/jobs", "6")
	member.Take("6")
}

func TestAChangeToTheFileIsNoticed(t *testing.T) {
	s := newSite(t).configure(logins).start()
	bob := s.mqtt("bob", "bob")
	s.write("passwd", account("ann"))
	bob.Dismissed(wire.NotAuthorized)
	s.configure(logins + "[[queue]]\nname = \"new\"")
	Eventually(t, "the queue is there", func() bool { return s.queue("queue/new").Name != "" })
}

func TestAFailedTrialReturnsToTheLastGoodConfiguration(t *testing.T) {
	upstream, spare := Start(t, ""), Start(t, "")
	s := newSite(t).configure(byHand+logins+bridgeTo, upstream.Address).start()
	server := func() string { return strings.TrimPrefix(s.Bridges()[0].Servers[0], "mqtt://") }
	trial := func(address string, within time.Duration) {
		s.configure(byHand+logins+bridgeTo, address)
		Check(t, s.ReloadWith(weir.ReloadOptions{ConfirmWithin: weir.Duration(within)}))
		Equal(t, "on trial", fmt.Sprint(server(), s.ReloadStatus().TrialSeconds != nil), fmt.Sprint(address, true))
	}
	// The change has been applied already, as the watcher would have it.
	dead := rig.FreeAddress()
	s.configure(byHand+logins+bridgeTo, dead).reload().write("passwd", account("ann"))
	sub := Connect(t, upstream.Address, 5, "sub").Subscribe("#", 1)
	trial(dead, 3*time.Second)
	s.mqtt("ann", "ann").Publish(Text("plant/a", 1, "meanwhile"))
	s.start()
	sub.Take("meanwhile")
	for _, again := range []func() *site{s.reload, s.start} {
		again()
		Equal(t, "rolled back", fmt.Sprint(server(), s.ReloadStatus().RolledBack), fmt.Sprint(upstream.Address, true))
		Equal(t, "a user who was removed meanwhile", s.greet("bob", as("bob")), wire.NotAuthorized)
	}

	s.configure(byHand+"# a comment\n"+logins+bridgeTo, dead).reload()
	Equal(t, "the next change is on trial too", s.ReloadStatus().TrialSeconds != nil, true)

	trial(spare.Address, time.Hour)
	s.mqtt("ann", "ann").Publish(Text("plant/a", 1, "proof"))
	Eventually(t, "it is confirmed", func() bool { return s.ReloadStatus().TrialSeconds == nil })
	trial(dead, time.Hour)
	Check(t, s.ReloadWith(weir.ReloadOptions{Confirm: true}))
	Equal(t, "kept by hand", fmt.Sprint(server(), s.start().ReloadStatus().TrialSeconds), fmt.Sprint(dead, nil))
}

func TestEveryChangeIsOnTrialIfTheFileSaysSo(t *testing.T) {
	upstream := Start(t, "")
	s := newSite(t).configure("[reload]\nconfirm_within = \"1s\"\n"+bridgeTo, upstream.Address).start()
	s.configure(logins) // the bridge is lost, and the setting with it
	Eventually(t, "it has gone back", func() bool { return s.ReloadStatus().RolledBack })
	s.awaitBridge("connected")
	Equal(t, "going back lets in the anonymous", s.greet("c"), wire.NotAuthorized)
}

func TestARestartWithARefusedFileRunsWhatRan(t *testing.T) {
	s := newSite(t).configure(byHand + logins).start()
	says(t, fmt.Sprint(s.configure("oops").Reload()), "weir.toml:3")
	says(t, s.start().ReloadStatus().Error, "weir.toml:3")
	Equal(t, "anonymous", s.greet("c"), wire.NotAuthorized)
	s.mqtt("ann", "ann")
	s.stop()
	_, err := weir.StartFrom(s.configure("another mistake").source)
	says(t, fmt.Sprint(err), "weir.toml:3")
}

func TestAnOrphanThatIsUsedAgainLosesAndLeaksNothing(t *testing.T) {
	const defaults = guarded + byHand + "[queue_defaults]\nmax_age = \"1ms\"\n"
	s := startGuarded(t, "user bob\ntopic #\ntopic deny secret/#", "[[queue]]\nname = \"audit\"\naddress = \"secret/#\"")
	member := s.mqtt("root", "member", func(p *wire.Packet) { p.Properties.ReceiveMaximum = 1 }).Subscribe("$share/g/jobs", 1)
	for _, topic := range []string{"secret/a", "jobs", "jobs"} {
		s.mqtt("root", "root").Publish(Text(topic, 1, topic))
	}
	member.Message()
	s.configure(defaults + "[[queue]]\nname = \"jobs\"").reload()
	Equal(t, "what a group held when a queue took its place", s.queue("$share/g/jobs").Depth, 2)
	s.stomp("bob").Subscribe("/queue/audit").Send("/queue/audit", "bob's").Take("bob's")
	s.start().stomp("root").Subscribe("/queue/audit").Take("secret/a")
}

func TestPausingAndSwitchingABridge(t *testing.T) {
	live, backup := Start(t, ""), Start(t, "")
	const config = byHand + "[[bridge]]\nname = \"dc\"\nservers = [%q, %q]\nfailback_after = \"100ms\"\nstate_topic = \"$SYS/broker/connection/dc/state\"\nkeep_alive = %q\n[[bridge.out]]\nfilter = \"a\"\n[[bridge.out]]\nfilter = \"bulk\"\nunmetered_only = true"
	s := newSite(t).configure(config, live.URL(), backup.URL(), "30s").start()
	atLive, atBackup := Connect(t, live.Address, 5, "sub").Subscribe("#", 1), Connect(t, backup.Address, 5, "sub").Subscribe("#", 1)
	s.awaitBridge("connected")
	Eventually(t, "the state is told", func() bool { return s.web(200, "", "GET", "/api/retained/$SYS/broker/connection/dc/state", "") == "1" })
	s.do("bridges/pause", `{"bridge":"dc"}`)
	s.awaitBridge("paused")
	s.start().configure(config, live.URL(), backup.URL(), "40s").reload()
	pub := s.mqtt("", "pub")
	pub.Publish(Text("a", 1, "held"))
	Equal(t, "after a restart and a reload", fmt.Sprint(s.Bridges()[0].State, s.Bridges()[0].Waiting), "paused1")
	s.do("bridges/resume", `{"bridge":"dc"}`)
	atLive.Take("held")

	s.refuses("is not one of the bridge's servers", "bridges/switch", `{"bridge":"dc","server":"3"}`)
	s.do("bridges/switch", `{"bridge":"dc"}`)
	Eventually(t, "it has switched", func() bool { return s.Bridges()[0].Server == backup.URL() })
	s.SetMetered(true)
	pub.Publish(Text("bulk", 1, "bulk"))
	pub.Publish(Text("a", 1, "switched"))
	atBackup.Take("switched")
	s.SetMetered(false)
	atBackup.Take("bulk") // a second later, so there has been no failback
	backup.Stop()
	Eventually(t, "the choice has lapsed", func() bool { return s.Bridges()[0].Server == live.URL() })
}
