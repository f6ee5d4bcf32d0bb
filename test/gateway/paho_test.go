package gateway_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/coder/websocket"
	paho5 "github.com/eclipse/paho.golang/paho"
	paho3 "github.com/eclipse/paho.mqtt.golang"

	. "weir/test/harness"
	"weir/test/rig"
)

// everyTransport starts a gateway whose first listeners are mqtts, ws and wss.
func everyTransport(t *testing.T, extra string) (*Gateway, rig.PKI) {
	pki := Must(rig.NewPKI(t.TempDir()))(t)
	certs := fmt.Sprintf("cert_file = %q\nkey_file = %q\nclient_ca_file = %q", pki.ServerCert, pki.ServerKey, pki.CA)
	return Start(t, "[[listener]]\nurl = \"mqtts://%s\"\n%s\n[[listener]]\nurl = \"ws://%s\"\n%s\n[[listener]]\nurl = \"wss://%s/mqtt\"\n%s",
		rig.FreeAddress(), certs, rig.FreeAddress(), extra, rig.FreeAddress(), certs), pki
}

func await(token paho3.Token) error {
	<-token.Done()
	return token.Error()
}

func TestPahoClientOnEveryTransportAndVersion(t *testing.T) {
	t.Parallel()
	g, pki := everyTransport(t, "")
	for _, url := range g.Listeners() {
		for version := uint(3); version <= 4; version++ {
			got := make(chan string, 300)
			c := paho3.NewClient(paho3.NewClientOptions().AddBroker(url).SetClientID("paho " + url[:3]).SetProtocolVersion(version).SetTLSConfig(Must(pki.Client())(t)))
			Check(t, await(c.Connect()))
			Check(t, await(c.Subscribe("a/#", 2, func(_ paho3.Client, m paho3.Message) { got <- fmt.Sprint(m.Qos(), string(m.Payload())) })))
			for qos := range byte(3) {
				payloads := []string{"", strings.Repeat("large", 100000)}
				for i := range 50 {
					payloads = append(payloads, fmt.Sprint("n", i))
				}
				for _, payload := range payloads {
					c.Publish("a/b", qos, false, payload)
				}
				for _, payload := range payloads {
					Equal(t, url, <-got, fmt.Sprint(qos, payload))
				}
			}
			c.Disconnect(100)
		}
	}
}

func TestPahoVersion5RequestAndResponse(t *testing.T) {
	t.Parallel()
	g, ctx := Start(t, ""), t.Context()
	connect := func(id, filter string) (*paho5.Client, chan *paho5.Publish) {
		got := make(chan *paho5.Publish, 1)
		c := paho5.NewClient(paho5.ClientConfig{
			Conn:              Must(net.Dial("tcp", g.Address))(t),
			OnPublishReceived: []func(paho5.PublishReceived) (bool, error){func(r paho5.PublishReceived) (bool, error) { got <- r.Packet; return true, nil }},
		})
		Must(c.Connect(ctx, &paho5.Connect{ClientID: id, CleanStart: true, KeepAlive: 30}))(t)
		Must(c.Subscribe(ctx, &paho5.Subscribe{Subscriptions: []paho5.SubscribeOptions{{Topic: filter, QoS: 2}}}))(t)
		t.Cleanup(func() { _ = c.Disconnect(&paho5.Disconnect{}) })
		return c, got
	}
	service, requests := connect("service", "ask")
	caller, replies := connect("caller", "reply/caller")
	Must(caller.Publish(ctx, &paho5.Publish{Topic: "ask", QoS: 2, Payload: []byte("?"), Properties: &paho5.PublishProperties{
		ResponseTopic: "reply/caller", CorrelationData: []byte{0, 255}, ContentType: "text/plain", PayloadFormat: new(byte(1)),
		User: paho5.UserProperties{{Key: "z", Value: "1"}, {Key: "a", Value: "2"}},
	}}))(t)
	request := (<-requests).Properties
	Must(service.Publish(ctx, &paho5.Publish{Topic: request.ResponseTopic, QoS: 1, Properties: request}))(t)
	reply := (<-replies).Properties
	Equal(t, "properties", fmt.Sprint(reply.CorrelationData, reply.ContentType, *reply.PayloadFormat, reply.User), "[0 255]text/plain1 [{z 1} {a 2}]")
}

func TestClientCertificateMustComeFromTheListenersCA(t *testing.T) {
	t.Parallel()
	g, pki := everyTransport(t, "")
	stranger := Must(Must(rig.NewPKI(t.TempDir()))(t).Client())(t)
	for name, certs := range map[string][]tls.Certificate{"no certificate": nil, "another CA's": stranger.Certificates} {
		config := Must(pki.Client())(t)
		config.Certificates = certs
		if await(paho3.NewClient(paho3.NewClientOptions().AddBroker(g.Listeners()[0]).SetTLSConfig(config)).Connect()) == nil {
			t.Errorf("a client with %s got in", name)
		}
	}
}

func TestWebPagesNeedAnAllowedOrigin(t *testing.T) {
	t.Parallel()
	g, _ := everyTransport(t, `allow_origins = ["https://hmi.example"]`)
	url := g.Listeners()[1]
	for _, c := range []struct {
		origin, host string
		want         int
	}{
		{"https://hmi.example", "", http.StatusSwitchingProtocols},
		{"http" + url[2:], "", http.StatusSwitchingProtocols},
		{"https://other.example", "", http.StatusForbidden},
		{"http://rebound.example", "rebound.example", http.StatusForbidden},
	} {
		//nolint:bodyclose // Dial's response has no body to close
		ws, response, _ := websocket.Dial(context.Background(), url, &websocket.DialOptions{Host: c.host, HTTPHeader: http.Header{"Origin": {c.origin}}})
		if Equal(t, c.origin, response.StatusCode, c.want); ws != nil {
			_ = ws.CloseNow()
		}
	}
}
