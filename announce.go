package weir

import (
	"cmp"
	"net"
	"reflect"
	"strings"

	"weir/broker/transport"
	"weir/internal/dnssd"
)

// announcer keeps the DNS-SD announcements. It needs Gateway.changing.
type announcer struct {
	announced []dnssd.Service
	responder *dnssd.Responder
}

// serviceOf describes a listener.
func serviceOf(e transport.Endpoint) (dnssd.Service, error) {
	address, err := net.ResolveTCPAddr("tcp", e.Address())
	if err != nil {
		return dnssd.Service{}, err
	}
	s := dnssd.Service{Addr: address.AddrPort().Addr().Unmap(), Port: uint16(address.Port), Type: map[string]string{
		"mqtt": "_mqtt._tcp", "mqtts": "_secure-mqtt._tcp", "mqttsn": "_mqtt-sn._udp", "mqttsns": "_secure-mqtt-sn._udp",
		"stomp": "_stomp._tcp", "stomps": "_secure-stomp._tcp", "ws": "_mqtt-ws._tcp", "wss": "_mqtt-wss._tcp",
		"http": "_http._tcp", "https": "_https._tcp",
	}[e.Scheme]}
	if path, _, _ := strings.Cut(e.Path, "?"); e.WebSocket {
		s.Text = []string{"path=" + cmp.Or(path, "/")}
	}
	return s, nil
}

// announce brings the announcements in line with the listeners. The gateway
// serves without them if they fail.
func (g *Gateway) announce() {
	var services []dnssd.Service
	for _, l := range g.listeners {
		if !l.plan.announce {
			continue
		}
		if service, err := serviceOf(l.Endpoint()); err != nil {
			g.log.Warn("a listener cannot be announced", "url", l.Endpoint().String(), "error", err)
		} else if service.Addr.IsLoopback() {
			g.log.Warn("a listener on loopback is not announced, as nobody else could reach it", "url", l.Endpoint().String())
		} else {
			services = append(services, service)
		}
	}
	a := &g.announcer
	if reflect.DeepEqual(services, a.announced) {
		return
	}
	if a.withdraw(); services == nil {
		return
	}
	var err error
	if a.responder, err = dnssd.Start(g.name, services, g.log); err != nil {
		g.log.Warn("nothing is announced by DNS-SD until the next reload", "error", err)
		return
	}
	a.announced = services
}

func (a *announcer) withdraw() {
	if a.responder != nil {
		a.responder.Close()
	}
	*a = announcer{}
}
