package gateway_test

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	. "weir/test/harness"
)

// call makes a request, and expects a status. Headers are given as pairs.
func (s *site) call(status int, method, path, body string, headers ...string) (string, http.Header) {
	s.t.Helper()
	request := Must(http.NewRequest(method, s.url+path, strings.NewReader(body)))(s.t)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host, request.Close = request.Header.Get("Host"), true
	response, err := http.DefaultClient.Do(request)
	Check(s.t, err)
	defer response.Body.Close()
	text := string(Must(io.ReadAll(response.Body))(s.t))
	Equal(s.t, fmt.Sprint(method, " ", path, ": ", text), response.StatusCode, status)
	return text, response.Header
}

func TestHTTPMessageIsLentUntilItIsAcknowledged(t *testing.T) {
	s := startSite(t, "")
	const queue = "/api/message/plant/jobs?type=queue"
	s.call(200, "POST", queue+"&line=7&JMSCorrelationID=c%0A", `{"a":1}`, "Content-Type", "application/json")
	s.call(200, "POST", "/api/message?destination=queue://plant.jobs", "body=a+form&line=8", "Content-Type", "application/x-www-form-urlencoded")
	s.Restart()
	body, header := s.call(200, "GET", queue+"&selector=line%3D8", "")
	Equal(t, "selected", body, "a form")
	s.call(204, "POST", header.Get("Weir-Ack"), "")

	_, dropped := s.call(200, "GET", queue+"&ackTimeout=1", "")
	body, header = s.call(200, "GET", queue, "")
	Equal(t, "again", []string{body, header.Get("Content-Type"), header.Get("Weir-Topic"), header.Get("Weir-Delivery-Count"), header.Get("Weir-Headers")},
		[]string{`{"a":1}`, "application/json", "plant/jobs", "2", "content-type=application%2Fjson&correlation-id=c%0A&line=7"})
	s.call(410, "POST", dropped.Get("Weir-Ack"), "")
	s.call(204, "POST", strings.Replace(header.Get("Weir-Ack"), "/ack/", "/nack/", 1), "")
	s.call(200, "GET", queue, "")
	s.Restart()
	_, header = s.call(200, "GET", queue, "")
	s.call(204, "POST", header.Get("Weir-Ack"), "")
	s.call(204, "GET", queue+"&readTimeout=0", "")
	// A poll that has ended takes no share of what comes later.
	s.stomp().Subscribe("/queue/plant.jobs").Send("/queue/plant.jobs", "1").Send("/queue/plant.jobs", "2").Bodies(2)
}

func TestHTTPTopics(t *testing.T) {
	s := startSite(t, "")
	const subscription = "/api/message/plant.*?type=topic&clientId=c&readTimeout=0"
	s.call(204, "GET", subscription, "")
	Connect(t, s.Address, 5, "pub").Publish(Retained("plant/a", "<script>"))
	s.Restart()
	body, header := s.call(200, "GET", "/api/retained/plant/a", "")
	Equal(t, "retained", body+" "+header.Get("Content-Security-Policy"), "<script> sandbox; default-src 'none'")
	s.call(404, "GET", "/api/retained/plant/b", "")
	_, header = s.call(200, "GET", subscription, "")
	s.call(204, "POST", header.Get("Weir-Ack"), "")
	s.call(204, "DELETE", "/api/subscription/plant.*?clientId=c", "")
	Equal(t, "queues", len(s.Status().Queues), 0)

	response, err := http.Get(s.url + "/api/events/plant/%23?retained=true")
	Check(t, err)
	defer response.Body.Close()
	s.call(200, "POST", "/api/message/plant//b?type=topic&k=v", "two\nlines")
	lines := bufio.NewReader(response.Body)
	for _, want := range []string{": subscribed", "", `data: {"topic":"plant/a","payload":"\u003cscript\u003e","qos":1,"retain":true}`, "",
		`data: {"topic":"plant//b","payload":"two\nlines","qos":1,"retain":false,"headers":[["k","v"]]}`} {
		Equal(t, "event", Must(lines.ReadString('\n'))(t), want+"\n")
	}
}

func TestHTTPRefusalsNameTheirCause(t *testing.T) {
	s := startSite(t, jobsQueue+"max_messages = 1\n[http]\nmax_body_size = 10")
	const queue = "/api/message/jobs?type=queue"
	s.call(200, "POST", queue, "x")
	for _, c := range []struct {
		status                    int
		method, path, body, cause string
	}{
		{507, "POST", queue, "x", "at its limit"}, {413, "POST", queue, "eleven byte", "limit of 10"},
		{400, "POST", "/api/message/jobs", "", "?type=queue"}, {400, "POST", "/api/message/a.*?type=topic", "", "wildcard"},
		{400, "POST", queue + "&priority=high", "", "priority must be"}, {400, "GET", queue + "&selector=a%3D", "", "position 3"},
		{400, "GET", "/api/message/a?type=topic", "", "clientId"}, {400, "GET", queue + "&readTimeout=1s", "", "milliseconds"}, {404, "GET", "/api/", "", "/api/message"},
	} {
		if text, _ := s.call(c.status, c.method, c.path, c.body); !strings.Contains(text, c.cause) {
			t.Errorf("%s: %q does not say %q", c.path, text, c.cause)
		}
	}
	for _, page := range [][]string{{"Origin", "https://other.example"}, {"Origin", "null"}, {"Sec-Fetch-Site", "cross-site"}, {"Host", "rebound.example"}} {
		s.call(403, "GET", queue, "", page...)
	}
	_, header := s.call(204, "OPTIONS", queue, "", "Origin", "https://hmi.example")
	Equal(t, "the allowed origin", header.Get("Access-Control-Allow-Origin"), "https://hmi.example")
	s.call(200, "GET", queue, "", "Origin", "https://hmi.example", "Sec-Fetch-Site", "cross-site")
}

func TestEveryProtocolIsClosedUntilOpened(t *testing.T) {
	t.Parallel()
	g := Start(t, "[[listener]]\nurl = \"stomp://0.0.0.0:0\"\n[[listener]]\nurl = \"http://0.0.0.0:0\"")
	address := func(i int) string { return "127.0.0.1" + g.Listeners()[i][strings.LastIndex(g.Listeners()[i], ":"):] }
	c := DialStomp(t, address(0))
	c.Frame("CONNECT", "", "login:anybody", "passcode:anything")
	c.Failed("not authorized")
	(&site{t: t, url: "http://" + address(1)}).call(403, "GET", "/api/retained/a", "")
}
