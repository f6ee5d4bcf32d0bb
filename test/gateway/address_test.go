package gateway_test

import (
	"strings"
	"testing"

	"weir/broker/mqtt/wire"
	"weir/broker/props"
	. "weir/test/harness"
)

// refuses expects a SEND or a SUBSCRIBE to fail for a cause.
func (s *site) refuses(command, destination, cause string) {
	s.t.Helper()
	c := s.stomp()
	c.Frame(command, "", "id:0", "destination:"+destination)
	c.Failed(cause)
}

func TestWildcardTakesOnlyFromADeclaredQueue(t *testing.T) {
	s := startSite(t, "[[queue]]\nname = \"all\"\naddress = \"plant/#\"")
	for _, destination := range []string{"/queue/orders.>", "/queue/orders.*", "orders.>::mine"} {
		s.refuses("SUBSCRIBE", destination, "no queue is declared at the wildcard")
	}
	Equal(t, "queues", len(s.Status().Queues), 1)
	s.stomp().Subscribe("/queue/plant.>").Send("/queue/plant.a", "x").Take("x")
	s.stomp().Subscribe("/topic/orders.>::mine").Send("/topic/orders.eu", "y").Take("y")
}

func TestQueueSendIsKeptOrCounted(t *testing.T) {
	s := startSite(t, jobsQueue+"selector = \"level > 2\"\n[[queue]]\nname = \"alarms\"\naddress = \"line/#\"\nselector = \"level > 2\"\n"+
		"[[divert]]\naddress = \"old\"\nto = \"new\"\nexclusive = true")
	s.stomp().Send("/queue/line.a", "unselected").Send("/queue/old", "diverted").Send("/queue/jobs", "x").Send("/queue/plant.jobs", "x")
	Equal(t, "drops", s.Queue("queue/jobs").Dropped, map[string]uint64{"filtered": 2})
	s.Restart()
	s.stomp().Subscribe("/queue/line.a").Take("unselected")
	s.stomp().Subscribe("/queue/new").Take("diverted")
}

func TestQueueNameDoesNotReachADurableSubscription(t *testing.T) {
	s := startSite(t, "")
	s.stomp("client-id:plant").Subscribe("/topic/news", "durable-subscription-name:jobs").Leave()
	s.stomp().Send("/topic/news", "news").Send("/queue/plant.jobs", "job").Subscribe("/queue/plant.jobs").Take("job")
	s.stomp().Subscribe("news::plant.jobs").Take("news")
}

func TestQualifiedQueueMustBeOnItsAddress(t *testing.T) {
	s := startSite(t, "")
	c := s.stomp().Subscribe("/topic/a.*::q")
	s.refuses("SEND", "/topic/b::q", "is on the address")
	s.refuses("SUBSCRIBE", "/topic/b::q", "is on the address")
	c.Send("/topic/a.b::q", "x").Take("x")
}

func TestFirstOfRepeatedHeadersCounts(t *testing.T) {
	s := startSite(t, "")
	c := s.stomp().Subscribe("/queue/q")
	m := c.Send("/queue/q", "x", "priority:9", "priority:1", "persistent:true", "persistent:false", "expires:0", "expires:1",
		"retain:false", "retain:true", "AMQ_SCHEDULED_DELAY:0", "AMQ_SCHEDULED_DELAY:3600000").Take("x")
	Equal(t, "headers", []string{m.Get("priority"), m.Get("persistent"), m.Get("expires")}, []string{"9", "true", "0"})
	s.call(404, "GET", "/api/retained/q", "")
	twice := props.AppendUser(props.AppendUser(nil, "priority", "8"), "priority", "2")
	Connect(t, s.Address, 5, "pub").Publish(wire.Message{Topic: "q", QoS: 1, Payload: []byte("y"), Props: twice})
	Equal(t, "by MQTT", c.Take("y").Get("priority"), "8")
}

func TestTimeToLiveOfZeroIsForEver(t *testing.T) {
	s := startSite(t, "")
	s.call(200, "POST", "/api/message/q?type=queue&JMSTimeToLive=0", "x")
	Equal(t, "expires", s.stomp().Subscribe("/queue/q").Take("x").Get("expires"), "0")
}

func TestOpenListenerKeepsOutOtherPagesButNotPrograms(t *testing.T) {
	t.Parallel()
	const open = "\nallow_anonymous = true\nallow_origins = [\"http://hmi.example\"]\n"
	g := Start(t, "[[listener]]\nurl = \"http://0.0.0.0:0\""+open+"[[listener]]\nurl = \"ws://0.0.0.0:0\""+open)
	local := func(i int) *site {
		return &site{t: t, url: "http://127.0.0.1" + g.Listeners()[i][strings.LastIndex(g.Listeners()[i], ":"):]}
	}
	const queue, browser = "/api/message/q?type=queue&readTimeout=0", "Mozilla/5.0 (X11; Linux x86_64)"
	for status, requests := range map[int][][]string{
		403: {
			{"Referer", "http://other.example/"},
			{"Accept", "image/avif,image/webp,image/*,*/*;q=0.8"},
			{"Accept", "text/html,application/xhtml+xml,*/*;q=0.8"},
			{"User-Agent", browser, "Accept-Language", "en"},
			{"Host", "other.example", "Origin", "http://other.example"},
			{"Host", "other.example", "Referer", "http://other.example/"},
		},
		204: {
			{"Host", "gateway.example"},
			{"Host", "gateway.example", "User-Agent", browser + " PowerShell/7.4"},
			{"Host", "gateway.example", "Accept", "text/html, image/gif, image/jpeg, *; q=.2, */*; q=.2"},
			{"Host", "gateway.example", "Origin", "http://hmi.example", "User-Agent", browser, "Accept-Language", "en"},
			{"Host", "hmi.example", "Referer", "http://hmi.example/panel"},
			{"Host", "localhost", "Origin", "http://localhost"},
		},
	} {
		for _, headers := range requests {
			local(0).call(status, "GET", queue, "", headers...)
		}
	}
	local(0).call(404, "GET", "/api/retained/a", "", "User-Agent", browser, "Accept-Language", "en")
	local(0).call(403, "GET", "/api/retained/a", "", "User-Agent", browser, "Accept-Language", "en", "Host", "other.example")
	// A WebSocket listener answers 426 to a plain request that it lets in.
	local(1).call(426, "GET", "/", "", "Host", "gateway.example", "Origin", "http://gateway.example")
	local(1).call(403, "GET", "/", "", "Host", "other.example", "Origin", "http://other.example", "User-Agent", browser)
}
