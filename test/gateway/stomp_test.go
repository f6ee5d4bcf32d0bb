package gateway_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"

	"weir/broker/mqtt/wire"
	"weir/broker/props"
	. "weir/test/harness"
	"weir/test/rig"
	"weir/test/scenario"
)

// site is a gateway with a listener for each protocol.
type site struct {
	*Gateway
	t            *testing.T
	stompAt, url string
}

func startSite(t *testing.T, config string, args ...any) *site {
	t.Helper()
	t.Parallel()
	s := &site{t: t, stompAt: rig.FreeAddress(), url: "http://" + rig.FreeAddress()}
	s.Gateway = Start(t, "%s\n[[listener]]\nurl = \"stomp://%s\"\n[[listener]]\nurl = %q\nallow_origins = [\"https://hmi.example\"]", fmt.Sprintf(config, args...), s.stompAt, s.url)
	return s
}

func (s *site) stomp(headers ...string) *Stomp {
	s.t.Helper()
	return ConnectStomp(s.t, s.stompAt, headers...)
}

func TestStompScenarios(t *testing.T) {
	s := startSite(t, "")
	for i, c := range scenario.All() {
		t.Run(c.Name, func(t *testing.T) { Equal(t, "outcome", c.Run(scenario.NewStage(t, s.stompAt, i)), c.Weir) })
	}
}

func TestBadFramesGetAnErrorThatNamesTheCause(t *testing.T) {
	s := startSite(t, "[stomp]\nmax_frame_size = \"200KiB\"")
	bystander := s.stomp().Subscribe("/topic/a")
	for text, cause := range map[string]string{
		"HELLO\n\n":                                                       "not a command",
		"send\n\n":                                                        "not a STOMP command",
		"SEND\n\n":                                                        "needs a destination",
		"SEND\ndestination:/topic/a.*\n\n":                                "wildcard",
		"SEND\ndestination:/queue/a\nbroken\n\n":                          "not key:value",
		"SEND\ndestination:/queue/a":                                      "before the blank line",
		"SEND\ndestination:/queue/a\nk:\\t\n\n":                           `\t is not an escape`,
		"SEND\ndestination:/queue/a\nk:\xff\n\n":                          "UTF-8",
		"SEND\ndestination:/queue/a\ncontent-length:1\n\nab":              "no NUL follows",
		"SEND\ndestination:/queue/a\ncontent-length:x\n\n":                "content-length must be",
		"SEND\ncontent-length:999999999\n\n":                              "over the limit of 204800",
		"SEND\n\n" + strings.Repeat("x", 300<<10):                         "over the limit of 204800",
		"SEND\n" + strings.Repeat("k:v\n", 2000):                          "more than 1024 headers",
		"SEND\ndestination:/queue/a\nexpires:soon\n\n":                    "expires must be",
		"SEND\ndestination:/queue/a\ntransaction:t\n\n":                   "has not begun",
		"COMMIT\ntransaction:t\n\n":                                       "has not begun",
		"SUBSCRIBE\ndestination:/queue/a\n\n":                             "needs an id",
		"SUBSCRIBE\nid:1\ndestination:a\nack:maybe\n\n":                   "ack must be",
		"SUBSCRIBE\nid:1\ndestination:a\nselector:a = = 1\n\n":            "at position 5",
		"SUBSCRIBE\nid:1\ndestination:/queue/$temp/x/y\n\n":               "belongs to the connection",
		"SUBSCRIBE\nid:1\ndestination:a\ndurable-subscription-name:d\n\n": "needs a client-id",
		"UNSUBSCRIBE\nid:9\n\n":                                           "no subscription",
		"ACK\nid:nonsense\n\n":                                            "needs the id of a message",
	} {
		c := s.stomp()
		c.Raw("SEND\ndestination:/topic/a\nreceipt:good\n\nbefore\x00" + text + "\x00")
		c.Expect("RECEIPT")
		c.Failed(cause)
		bystander.Take("before")
	}
	for text, cause := range map[string]string{
		"SEND\n\n\x00": "must be CONNECT", "CONNECT\naccept-version:2.0\n\n\x00": "accept-version", "STOMP\nheart-beat:x\n\n\x00": "heart-beat must be",
	} {
		c := DialStomp(t, s.stompAt)
		c.Raw(text)
		c.Failed(cause)
	}
	hasty := rig.FreeAddress()
	Start(t, "[stomp]\nconnect_timeout = \"300ms\"\n[[listener]]\nurl = \"stomp://%s\"", hasty)
	DialStomp(t, hasty).Failed("no CONNECT came")
}

func TestEachVersionGetsItsOwnEscaping(t *testing.T) {
	s := startSite(t, "")
	var clients []*Stomp
	for _, version := range []string{"1.0", "1.1", "1.2"} {
		clients = append(clients, s.stomp("accept-version:"+version).Subscribe("/topic/a"))
	}
	clients[0].Send("/topic/a", "", `k:a:b\c`)
	clients[2].Send("/topic/a", "", `k:x\ny\rz`)
	for i, c := range clients {
		Equal(t, "from 1.0", c.Message().Get("k"), `a:b\c`)
		Equal(t, "from 1.2", c.Message().Get("k"), []string{`x\ny\rz`, "x\ny\rz", "x\ny\rz"}[i])
	}
}

func TestHeartBeatsNeverLapseAndTolerateALateClient(t *testing.T) {
	const beat = time.Second
	s := startSite(t, "")
	Eventually(t, "no beat lapses", func() bool { // a loaded machine may spoil one run, but a fault spoils each
		c := s.stomp("heart-beat:1000,1000")
		defer c.Close()
		Equal(t, "heart-beat", c.Hello.Get("heart-beat"), "1000,1000")
		c.Frame("SUBSCRIBE", "", "id:0", "destination:/topic/a")
		for i := range time.Duration(3) {
			defer time.AfterFunc((i+1)*beat*13/10, func() { _, _ = c.Write([]byte("\n")) }).Stop()
		}
		for buf, start, sent := make([]byte, 1000), time.Now(), false; time.Since(start) < 4*beat; {
			Check(t, c.SetReadDeadline(time.Now().Add(beat*11/10)))
			if _, err := c.Read(buf); err != nil {
				t.Log(err)
				return false
			} else if !sent { // just after a beat
				s.stomp().Send("/topic/a", "x")
				sent = true
			}
		}
		return true
	})
	silent := s.stomp("heart-beat:100,0")
	if _, err := silent.Next(); err == nil {
		t.Fatal("a silent client was sent a frame")
	}
}

func TestHeadersMapBetweenStompAndMQTT(t *testing.T) {
	s := startSite(t, "")
	device, app := Connect(t, s.Address, 5, "device").Subscribe("plant/ask", 1), s.stomp().Subscribe("/topic/plant.>").Subscribe("/queue/replies", "id:r")
	app.Send("/topic/plant.ask", "?", "content-type:text/plain", "correlation-id:c1", "reply-to:/queue/replies", "line:7", "expiration:60000")
	app.Take("?")
	m := device.Take("?")
	var got []string
	for p := range props.All(m.Props) {
		got = append(got, fmt.Sprintf("%d:%s=%s", p.Kind, p.Key, p.Value))
	}
	Equal(t, "properties", fmt.Sprint(got, m.Expiry > 50), "[3:=text/plain 9:=c1 38:reply-to=/queue/replies 8:=replies 38:line=7] true")
	device.Publish(Text("replies", 1, "!"))
	Equal(t, "subscription", app.Take("!").Get("subscription"), "r")

	headers := props.AppendUser(props.AppendUser(nil, "message-id", "forged"), "line", "7")
	headers = props.Append(props.Append(headers, props.Property{Kind: props.ReplyTo, Value: "a/b"}), props.Property{Kind: props.Correlation, Value: "\x00\xff"})
	device.Publish(wire.Message{Topic: "plant/v1.0/x", QoS: 1, Props: headers})
	f := app.Message()
	Equal(t, "headers", []string{f.Get("destination"), f.Get("reply-to"), f.Get("correlation-id-base64"), f.Get("line")}, []string{"/topic/plant/v1.0/x", "/topic/a/b", "AP8=", "7"})
	Equal(t, "a forged header shows", strings.Contains(fmt.Sprint(f.Headers), "forged"), false)
}

func TestTemporaryQueuesInBothDialects(t *testing.T) {
	s := startSite(t, "")
	service := s.stomp().Subscribe("/queue/service")
	var replyTo string
	for _, subscribes := range []bool{true, false} {
		caller := s.stomp()
		if subscribes {
			caller.Subscribe("/temp-queue/r", "id:/temp-queue/r")
		}
		caller.Send("/queue/service", "?", "reply-to:/temp-queue/r")
		replyTo = service.Take("?").Get("reply-to")
		service.Send(replyTo, "!")
		m := caller.Take("!")
		Equal(t, "the reply", m.Get("destination")+" "+m.Get("subscription"), "/temp-queue/r /temp-queue/r")
		caller.Leave()
	}
	service.Send(replyTo, "too late")
	Equal(t, "queues", len(s.Status().Queues), 1)
}

func TestDurableSubscriptionsInEachDialectOutlastARestart(t *testing.T) {
	s := startSite(t, "")
	dialects := [][]string{{"durable-subscription-name:a"}, {"activemq.subscriptionName:b"}, {"durable:true", "auto-delete:false"}}
	for _, headers := range dialects {
		s.stomp("client-id:c").Subscribe("/topic/t", append(headers, "selector:n > 1")...).Do("UNSUBSCRIBE", "", "id:0").Leave()
	}
	s.Restart()
	s.stomp().Send("/topic/t", "no", "n:1").Send("/topic/t", "yes", "n:2")
	s.Restart()
	for _, headers := range dialects {
		c := s.stomp("client-id:c").Subscribe("/topic/t", append(headers, "selector:n > 1")...)
		c.Take("yes")
		c.Do("UNSUBSCRIBE", "", append(headers, "id:0")...)
	}
	Equal(t, "queues", len(s.Restart().Status().Queues), 0)
}

func TestPrefetchInEachDialect(t *testing.T) {
	s := startSite(t, "")
	for i, header := range []string{"prefetch-count:2", "activemq.prefetchSize:2", "consumer-window-size:15"} {
		name := fmt.Sprint("q", i)
		c := s.stomp().Subscribe("/queue/"+name, "ack:client-individual", header)
		for range 5 {
			c.Send("/queue/"+name, "12345678")
		}
		c.Message()
		c.Settle("ACK", c.Message()).Message()
		Equal(t, header, fmt.Sprint(s.Queue("queue/"+name).InFlight, s.Queue("queue/"+name).Depth), "2 4")
	}
}

func TestStompOverTLSAndAWebSocketWithNoSubprotocol(t *testing.T) {
	t.Parallel()
	pki, secure, web := Must(rig.NewPKI(t.TempDir()))(t), rig.FreeAddress(), "ws://"+rig.FreeAddress()
	Start(t, "[[listener]]\nurl = \"stomps://%s\"\ncert_file = %q\nkey_file = %q\n[[listener]]\nurl = %q", secure, pki.ServerCert, pki.ServerKey, web)
	c := DialStomp(t, secure)
	config := Must(pki.Client())(t)
	config.ServerName = "localhost"
	c.Conn = tls.Client(c.Conn, config)
	c.Frame("CONNECT", "")
	c.Expect("CONNECTED")
	c.Send("/queue/a", "one").Send("/queue/a", "\xfftwo")

	ws, _, err := websocket.Dial(context.Background(), web, nil) //nolint:bodyclose // it has no body
	Check(t, err)
	defer ws.CloseNow() //nolint:errcheck // the test is over
	Check(t, ws.Write(t.Context(), websocket.MessageText, []byte("CONNECT\n\n\x00SUBSCRIBE\ndestination:/queue/a\n\n\x00")))
	for _, want := range []string{"MessageText \n\n\x00", "MessageText one\x00", "MessageBinary two\x00"} {
		kind, data, err := ws.Read(t.Context())
		Check(t, err)
		wantKind, ending, _ := strings.Cut(want, " ")
		if kind.String() != wantKind || !strings.HasSuffix(string(data), ending) {
			t.Fatalf("got %v %q, want %q", kind, data, want)
		}
	}
}
