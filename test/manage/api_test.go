package manage_test

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"weir"
	"weir/broker/admin"
	"weir/broker/front"
	"weir/broker/mqtt/wire"
	"weir/broker/props"
	"weir/internal/load"
	"weir/storage"
	. "weir/test/harness"
	"weir/test/rig"
)

func TestTheAPINeedsAnAdminEvenOnLoopback(t *testing.T) {
	s := newSite(t).configure(byHand).start()
	s.web(401, "", "GET", "/api/v1/status", "")
	s.web(401, "root", "GET", "/api/v1/status", "") // nothing has proved the name
	ticket := call[admin.Ticket](s, "ticket", "{}").Ticket
	s.web(401, "", "GET", "/api/v1/status", "", "Authorization", "Bearer "+ticket)
	begin := func(request string) string {
		var session admin.Session
		Check(t, json.Unmarshal([]byte(s.web(200, "", "POST", "/api/v1/login", request)), &session))
		return "Bearer " + session.Token
	}
	byTicket := begin(`{"ticket":"` + ticket + `"}`)
	s.web(401, "", "POST", "/api/v1/login", `{"ticket":"`+ticket+`"}`)
	s.web(200, "", "GET", "/api/v1/status", "", "Authorization", byTicket)
	s.web(200, "", "POST", "/api/v1/logout", "", "Authorization", byTicket)
	s.web(401, "", "GET", "/api/v1/status", "", "Authorization", byTicket)

	s.configure(byHand + logins).reload()
	byLogin, create := begin(`{"user":"root","password":"root-secret"}`), `{"name":"made"}`
	s.web(403, "ann", "POST", "/api/v1/queues/create", create)
	s.web(403, "root", "POST", "/api/v1/ticket", "")
	s.web(405, "root", "GET", "/api/v1/queues/create?name=made", "")
	s.web(415, "root", "POST", "/api/v1/queues/create", create, "Content-Type", "text/plain")
	s.web(403, "root", "POST", "/api/v1/queues/create", create, "Origin", "http://elsewhere.example")
	s.web(403, "root", "POST", "/api/v1/queues/create", create, "Host", "rebound.example")
	s.web(200, "", "POST", "/api/v1/queues/create", create, "Authorization", byLogin)
	s.web(400, "root", "POST", "/api/v1/queues/purge", `{"queue":"made","selecter":"a = 1"}`)
	s.do("queues/pause", `{"queue":"made"}`)
	says(t, s.log.String(), `call=queues/create by="root at 127.`, `name=\"made\"`, fmt.Sprintf(`call=queues/pause by="uid %d on the socket"`, os.Getuid()))
	Equal(t, "a secret is logged", strings.Contains(s.log.String(), ticket) || strings.Contains(s.log.String(), "root-secret"), false)
	s.write("passwd", account("ann")).reload()
	s.web(401, "", "GET", "/api/v1/status", "", "Authorization", byLogin)
}

func TestManagingClients(t *testing.T) {
	s := newSite(t).configure(logins).start()
	press, worker := s.mqtt("ann", "press", Persistent).Subscribe("cmd/#", 1), s.stomp("bob", "client-id:worker").Subscribe("/queue/jobs", "selector:a = 1")
	page := call[admin.Listing[weir.Client]](s, "clients", `{"offset":1,"limit":1}`)
	Equal(t, "the page", fmt.Sprint(page.Total, page.Items[0].ID, page.Items[0].User), "2workerbob")
	Equal(t, "subscriptions", call[front.ClientDetail](s, "clients/inspect", `{"id":"press"}`).Subscriptions, []front.Subscribed{{Filter: "cmd/#", QoS: 1, Queue: "session/press"}})
	s.do("clients/disconnect", `{"id":"worker"}`)
	worker.Failed("an operator")
	s.do("clients/disconnect", `{"id":"press"}`)
	press.Dismissed(wire.Administrative)
	s.refuses("no such client", "clients/disconnect", `{"id":"press"}`)
	Equal(t, "offline", call[admin.Listing[weir.Client]](s, "clients", `{"state":"offline"}`).Total, 1)
	s.do("clients/end", `{"id":"press"}`)
	Equal(t, "session present", s.start().mqtt("bob", "press", Persistent).Hello.SessionPresent, false)
}

// browse returns the payloads of a whole pass, taken in small pages.
func (s *site) browse(queue, selector string) string {
	s.t.Helper()
	var payloads []string
	for next := ""; ; {
		page := call[admin.Page](s, "queues/browse", `{"queue":%q,"selector":%q,"limit":2,"step":3,"cursor":%q}`, queue, selector, next)
		for _, m := range page.Messages {
			payloads = append(payloads, *m.Payload)
		}
		if next = page.Next; next == "" {
			return strings.Join(payloads, " ")
		}
	}
}

func TestManagingQueues(t *testing.T) {
	s := newSite(t).configure("[[queue]]\nname = \"small\"\nmax_messages = 2").start()
	s.do("queues/create", `{"name":"jobs"}`)
	s.refuses("already", "queues/create", `{"name":"jobs"}`)
	pub := s.stomp("")
	for i := range 6 {
		pub.Send("/queue/jobs", fmt.Sprint(i), fmt.Sprint("odd:", i%2))
	}
	pub.Send("/queue/jobs", "late", "odd:1", "AMQ_SCHEDULED_DELAY:3600000").Send("/queue/jobs", "urgent", "priority:9")
	s.do("queues/pause", `{"queue":"jobs"}`)
	worker := s.start().stomp("").Subscribe("/queue/jobs", "ack:client-individual", "prefetch-count:1")
	Equal(t, "all", s.browse("jobs", ""), "urgent 0 1 2 3 4 5 late")
	Equal(t, "in flight while paused", s.queue("queue/jobs").InFlight, 0)
	s.do("queues/resume", `{"queue":"jobs"}`)
	worker.Take("urgent")
	Equal(t, "with one in flight", s.browse("queue/jobs", "odd = 1 OR priority = 9"), "urgent 1 3 5 late")

	s.refuses("after 2 messages: a queue is at its limit", "queues/move", `{"queue":"jobs","to":"small","selector":"odd = 0"}`)
	s.do("queues/create", `{"name":"other"}`)
	Equal(t, "moved", s.do("queues/move", `{"queue":"jobs","to":"other","selector":"odd = 1"}`).Done, 4)
	Equal(t, "an empty list", s.do("queues/purge", `{"queue":"jobs","ids":[]}`).Done, 0)
	first := call[admin.Page](s, "queues/browse", `{"queue":"other"}`).Messages[0]
	s.do("queues/copy", `{"queue":"other","id":%q,"payload":"edited","headers":[["priority","7"]]}`, first.ID)
	Equal(t, "purged", s.do("queues/purge", `{"queue":"other","ids":[%q]}`, first.ID).Done, 1)
	s.refuses("the configuration declares it", "queues/delete", `{"queue":"small"}`)
	Equal(t, "left", s.browse("jobs", ""), "urgent 4")
	s.do("queues/delete", `{"queue":"jobs"}`)
	worker.Failed("the queue has been removed")

	s.start()
	Equal(t, "after a restart", []string{s.browse("small", ""), s.browse("other", ""), s.queue("queue/jobs").Name}, []string{"0 2", "edited 3 5 late", ""})
	Equal(t, "still scheduled", s.queue("queue/other").Scheduled, 1)
	Equal(t, "purged", s.do("queues/purge", `{"queue":"other"}`).Done, 4)
	other := s.start().queue("queue/other")
	Equal(t, "an empty queue that was made by hand", fmt.Sprint(other.Name, other.Depth), "queue/other0")
}

func TestABacklogLeavesOnAStick(t *testing.T) {
	const total = 20_000
	upstream := Configure(t, "")
	s := newSite(t).configure(bridgeTo, upstream.Address).start()
	odd := Text("plant/\u202e<b>", 2, "\xff\x00")
	odd.Retain, odd.Expiry = true, 3600
	for _, p := range []props.Property{
		{Kind: props.ContentType, Value: "a/b"}, {Kind: props.ReplyTo, Value: "re.ply"}, {Kind: props.Correlation, Value: "\xfe"},
		{Kind: props.User, Key: "persistent", Value: "false"}, {Kind: props.User, Key: "k", Value: "1"}, {Kind: props.User, Key: "k", Value: "2"},
	} {
		odd.Props = props.Append(odd.Props, p)
	}
	s.mqtt("", "pub").Publish(odd)
	Readings(t, load.Target{URL: "mqtt://" + s.mqttAt}, 1, 128, 0, total)
	exported := Must(s.stream("queues/export?queue=bridge/dc/plant/%23", nil))(t)

	const into = "queues/import?queue=bridge/dc/plant/%23"
	s.stop()
	Check(t, os.RemoveAll(s.path("data")))
	lines := bytes.SplitAfterN(exported, []byte("\n"), 3)
	_, err := s.start().stream(into, bytes.Join([][]byte{[]byte("\ufeff"), lines[0], []byte("\r\n"), lines[1], []byte("{\"topic\":\n")}, nil))
	says(t, fmt.Sprint(err), "line 4: ", "the first 2 messages are in")
	Must(s.stream(into+"&skip=2", bytes.TrimSpace(exported)))(t)

	s.do("bridges/pause", `{"bridge":"dc"}`)
	var checker load.Checker
	sub := Connect(t, upstream.Restart().Address, 5, "sub").Subscribe(odd.Topic, 1)
	session := Must(load.Target{URL: upstream.URL()}.Subscribe("collector", "plant/+/+/#", 1, &checker, nil))(t)
	defer session.Close()
	s.do("bridges/resume", `{"bridge":"dc"}`)
	got := sub.Take("\xff\x00")
	Equal(t, "its properties, and an expiry", fmt.Sprint(bytes.HasPrefix(got.Props, odd.Props), got.Expiry > 3000), "true true")
	Equal(t, "repeats", AwaitReadings(t, &checker, total), 0)
}

func TestRetainedValuesAndLiveTopics(t *testing.T) {
	s := newSite(t).configure("").start()
	for _, topic := range []string{"a/1", "a/2", "a/3", "b"} {
		s.do("publish", `{"topic":%q,"payload":"ünï","retain":true}`, topic)
	}
	page := call[admin.Page](s, "retained", `{"filter":"a/+","limit":2,"preview":1}`)
	Equal(t, "the page", fmt.Sprintf("%d %s %q %d", len(page.Messages), page.Next, *page.Messages[0].Payload, page.Messages[0].Size), `2 a/3 "" 5`)
	Equal(t, "cleared", s.do("retained/clear", `{"filter":"a/#"}`).Done, 3)
	Equal(t, "left", len(call[admin.Page](s.start(), "retained", "{}").Messages), 1)

	response, err := admin.Open(context.Background(), s.path("data"), "topics/watch", admin.FilterRequest{Filter: "live"})
	Check(t, err)
	defer response.Body.Close()
	s.do("publish", `{"topic":"live","payload":"now"}`)
	lines := bufio.NewScanner(response.Body)
	for lines.Scan() && lines.Text() == "" { //nolint:revive // a round with nothing
	}
	says(t, lines.Text(), `"payload":"now"`, `"count":1`)
}

func TestABackupUnderLoadIsOneMoment(t *testing.T) {
	const before, total = 30_000, 120_000
	s := newSite(t).configure("max_size = \"64MiB\"\n[[queue]]\nname = \"copy\"\naddress = \"plant/#\"\nrouting = \"multicast\"").start()
	target := load.Target{URL: "mqtt://" + s.mqttAt}
	Collect(t, target, 1, &load.Checker{})()
	s.mqtt("", "pub").Publish(Retained("kept", "value"))
	Readings(t, target, 1, 128, 0, before)
	done := make(chan struct{})
	go func() {
		defer close(done)
		Readings(t, target, 1, 128, before, total)
	}()
	backup := Must(s.stream("backup", nil))(t)
	<-done
	says(t, fmt.Sprint(storage.RestoreBackup(s.path("data"), bytes.NewReader(backup))), "another Weir is using it")
	s.stop()
	says(t, fmt.Sprint(storage.RestoreBackup(s.path("data"), bytes.NewReader(backup))), "holds a store already")
	Check(t, os.RemoveAll(s.path("data")))
	flipped := bytes.Clone(backup)
	flipped[len(flipped)/2] ^= 1
	for _, bad := range [][]byte{backup[:len(backup)-1], backup[:len(backup)/2], flipped} {
		says(t, fmt.Sprint(storage.RestoreBackup(s.path("data"), bytes.NewReader(bad))), "damaged, or is cut short")
	}
	Check(t, storage.RestoreBackup(s.path("data"), bytes.NewReader(backup)))
	kept := s.start().queue("session/collector").Depth
	Equal(t, "both queues, all that was acknowledged, and no damage", fmt.Sprint(s.queue("queue/copy").Depth, kept >= before, s.Status().Disk.Damage), fmt.Sprint(kept, true, []string{}))
	var checker load.Checker
	Collect(t, target, 1, &checker)
	AwaitReadings(t, &checker, kept)
	s.mqtt("", "late").Subscribe("kept", 1).Take("value")
}

func TestMonitoring(t *testing.T) {
	dead := rig.FreeAddress()
	s := newSite(t).configure("max_size = \"8MiB\"\n"+bridgeTo, dead).start()
	version := s.mqtt("", "monitor").Subscribe("$SYS/broker/version", 0).Take("weir version " + weir.Version())
	Equal(t, "retained", version.Retain, true)
	s.web(200, "", "GET", "/readyz", "")
	s.mqtt("", "a \"client\"", Persistent).Subscribe("other", 1)
	pub := s.mqtt("", "pub")
	for pub.Acked(wire.Puback, pub.Offer(Text("plant/a", 1, Noise(32<<10)))) == wire.Success { //nolint:revive // until it is full
	}
	Eventually(t, "the log has warned", func() bool { return strings.Contains(s.log.String(), "percent=95") })
	for _, mark := range []int{50, 80, 95} {
		Equal(t, "warnings", strings.Count(s.log.String(), fmt.Sprintf("percent=%d largest_queue=bridge/dc/plant/#", mark)), 1)
	}
	s.web(200, "", "GET", "/healthz", "")
	status, metrics := s.Status(), s.web(200, "", "GET", "/metrics", "")
	says(t, fmt.Sprint(status.Attention), "The store is ", "The bridge dc is down")
	Equal(t, "hours left", *status.OutageHours < 0.1, true)
	says(t, metrics, `weir_bridge_up{bridge="dc"} 0`, `weir_messages_refused_total{cause="store_full"} 1`, `weir_queue_messages{queue="session/*"} 0`,
		fmt.Sprintf(`weir_route_messages{bridge="dc",route="plant/#"} %d`, status.Backlog))
	Equal(t, "a client's name is a label", strings.Contains(metrics, `client\"`), false)

	s.configure("max_size = \"64MiB\"\n"+bridgeTo, dead).reload()
	pub.Publish(Text("plant/a", 1, Noise(32<<10)))
}
