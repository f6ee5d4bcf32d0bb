// Package transport carries byte streams over TCP, TLS and WebSocket, for
// listeners and bridges alike. A connection holds a read buffer only while it
// has something to read.
package transport

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// The protocols. A WebSocket listener serves both MQTT and STOMP.
const (
	MQTT  = "mqtt"
	STOMP = "stomp"
	HTTP  = "http"
	AMQP  = "amqp" // for bridges only
	// MQTTSN is over UDP, and an endpoint's TLS then means DTLS.
	MQTTSN = "mqttsn"
)

type scheme struct {
	protocol, port string
	tls, webSocket bool
}

func schemes() map[string]scheme {
	return map[string]scheme{
		"mqtt": {MQTT, "1883", false, false}, "mqtts": {MQTT, "8883", true, false},
		"ws": {MQTT, "80", false, true}, "wss": {MQTT, "443", true, true},
		"stomp": {STOMP, "61613", false, false}, "stomps": {STOMP, "61614", true, false},
		"mqttsn": {MQTTSN, "1884", false, false}, "mqttsns": {MQTTSN, "1885", true, false},
		"amqp": {AMQP, "5672", false, false}, "amqps": {AMQP, "5671", true, false},
		"http": {HTTP, "8161", false, false}, "https": {HTTP, "8443", true, false},
	}
}

// Endpoint is where to listen or connect.
type Endpoint struct {
	Scheme, Protocol, Host, Port string
	// Path, with its query, is for WebSocket. For AMQP and STOMP it is a virtual host.
	Path           string
	TLS, WebSocket bool
	// User is the login that the URL held. String leaves it out.
	User *url.Userinfo
}

// ParseEndpoint reads a URL such as mqtts://broker.example:8883. Its errors do
// not repeat the URL, which may hold a password.
func ParseEndpoint(text string) (Endpoint, error) {
	text = strings.TrimSpace(text)
	if !strings.Contains(text, "://") {
		return Endpoint{}, errors.New("the URL has no scheme: write it as mqtt://HOST:PORT")
	}
	u, err := url.Parse(text)
	if err != nil {
		return Endpoint{}, errors.New("the URL cannot be read: write it as mqtt://HOST:PORT, with an IPv6 address in [brackets]")
	}
	kind, ok := schemes()[u.Scheme]
	if !ok {
		if instead, ok := map[string]string{"tcp": "mqtt", "ssl": "mqtts", "tls": "mqtts", "udp": "mqttsn", "mqtt-sn": "mqttsn", "dtls": "mqttsns"}[u.Scheme]; ok {
			return Endpoint{}, fmt.Errorf("the scheme %s:// is not known: write %s://", u.Scheme, instead)
		}
		return Endpoint{}, fmt.Errorf("the scheme %s:// is not one of %s", u.Scheme, strings.Join(slices.Sorted(maps.Keys(schemes())), ", "))
	}
	e := Endpoint{Scheme: u.Scheme, Protocol: kind.protocol, Host: u.Hostname(), Port: kind.port, TLS: kind.tls, WebSocket: kind.webSocket, User: u.User}
	if u.Port() != "" {
		e.Port = u.Port()
	}
	if _, err := strconv.ParseUint(e.Port, 10, 16); err != nil {
		return Endpoint{}, fmt.Errorf("the port %s is not between 0 and 65535", e.Port)
	}
	if e.Host == "" {
		return Endpoint{}, errors.New("the URL has no host: write 127.0.0.1 for this machine alone, or 0.0.0.0 to listen on every address")
	}
	if path := u.RequestURI(); path != "/" {
		if e.Path = path; !e.WebSocket && e.Protocol == MQTT || e.Protocol == HTTP || e.Protocol == MQTTSN {
			return Endpoint{}, fmt.Errorf("a %s:// URL takes no path", e.Scheme)
		}
	}
	return e, nil
}

// Address returns the host and port.
func (e Endpoint) Address() string { return net.JoinHostPort(e.Host, e.Port) }

// String returns the URL without its login or query, so that it can be shown.
func (e Endpoint) String() string {
	path, _, _ := strings.Cut(e.Path, "?")
	return e.Scheme + "://" + e.Address() + path
}

// Loopback reports whether only this machine can reach the endpoint.
func (e Endpoint) Loopback() bool { return isLoopback(e.Host) }

func isLoopback(host string) bool {
	ip, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && ip.IsLoopback()
}
