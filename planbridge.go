package weir

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"math"
	"net"
	"slices"
	"strings"
	"time"

	"weir/bridge"
	mqttbridge "weir/bridge/mqtt"
	"weir/broker"
	"weir/broker/mqtt/client"
	"weir/broker/mqtt/wire"
	"weir/broker/topic"
	"weir/broker/transport"
)

// maxPrefix keeps a prefixed topic within what MQTT can carry.
const maxPrefix = 1024

type bridgePlan struct {
	bridge.Config
	mqtt mqttbridge.Options
}

func (p *plan) addBridge(key string, c *BridgeConfig, resolver *net.Resolver) {
	switch {
	case c.Name == "":
		p.failf(key+".name", `a bridge needs one, such as name = "dc"`)
	case strings.Contains(c.Name, "/"):
		p.failf(key+".name", "it cannot contain a slash")
	case slices.ContainsFunc(p.bridges, func(other bridgePlan) bool { return other.Name == c.Name }):
		p.failf(key+".name", "another bridge is called %q: give each its own name", c.Name)
	}
	b := bridge.Config{
		Name: c.Name, Log: p.log, Servers: p.servers(key, c),
		Timeout: time.Duration(within(p, key+".timeout", c.Timeout, Duration(bridge.DefaultTimeout), second/10, 3600*second)),
	}
	for i, out := range c.Out {
		p.addOutRoute(fmt.Sprintf("%s.out[%d]", key, i), out, &b)
	}
	for i, in := range c.In {
		b.In = append(b.In, p.route(fmt.Sprintf("%s.in[%d]", key, i), in))
	}
	if len(b.Out)+len(b.In) == 0 {
		p.warnings = append(p.warnings, &ConfigError{key, `it has no route, so it forwards nothing: add [[bridge.out]] with filter = "#"`})
	}
	p.bridges = append(p.bridges, bridgePlan{b, mqttbridge.Options{
		Client: p.mqttClient(key, c, transport.Dialer{TLS: p.clientTLS(key, c), Resolver: resolver}), In: b.In,
		Window: within(p, key+".max_in_flight", c.MaxInFlight, mqttbridge.DefaultWindow, 1, mqttbridge.MaxWindow),
	}})
}

func (p *plan) servers(key string, c *BridgeConfig) (servers []transport.Endpoint) {
	if len(c.Servers) == 0 {
		p.failf(key+".servers", `a bridge needs at least one, such as servers = ["mqtts://broker.example:8883"]`)
	}
	for i, text := range c.Servers {
		server, err := transport.ParseEndpoint(text)
		if err == nil && server.Protocol != transport.MQTT {
			err = fmt.Errorf("a bridge speaks MQTT, and not %s://", server.Scheme)
		}
		if p.check(fmt.Sprintf("%s.servers[%d]", key, i), err) {
			servers = append(servers, server)
		}
	}
	usesTLS := slices.ContainsFunc(servers, func(e transport.Endpoint) bool { return e.TLS })
	if len(servers) > 0 && !usesTLS && c.CAFile+c.CertFile+c.ServerName != "" {
		p.failf(key+".servers", "the bridge has TLS settings, but no server uses TLS: write %ss://", servers[0].Scheme)
	}
	return servers
}

func (p *plan) clientTLS(key string, c *BridgeConfig) *tls.Config {
	config := &tls.Config{
		ServerName: c.ServerName, Certificates: p.keyPair(key, c.CertFile, c.KeyFile),
		ClientSessionCache: tls.NewLRUClientSessionCache(len(c.Servers)), // resuming spares a metered link the certificates
	}
	if c.CAFile != "" {
		var err error
		config.RootCAs, err = transport.LoadPool(c.CAFile)
		p.check(key+".ca_file", err)
	}
	return config
}

func (p *plan) mqttClient(key string, c *BridgeConfig, dialer transport.Dialer) client.Options {
	version, known := map[string]wire.Version{"": 0, "auto": 0, "5": wire.V5, "5.0": wire.V5, "3.1.1": wire.V311}[c.MQTTVersion]
	if !known {
		p.failf(key+".mqtt_version", `%q is not one of "auto", "5" and "3.1.1"`, c.MQTTVersion)
	}
	if c.Password != "" && c.Username == "" {
		p.failf(key+".password", "it needs username beside it")
	}
	return client.Options{
		Dialer: dialer, Version: version, Username: c.Username, Password: c.Password,
		ClientID: cmp.Or(c.ClientID, p.name+"."+c.Name), MaxPacketSize: p.mqtt.MaxPacketSize,
		KeepAlive:     time.Duration(within(p, key+".keep_alive", c.KeepAlive, Duration(mqttbridge.DefaultKeepAlive), second, maxKeepAlive)),
		SessionExpiry: time.Duration(within(p, key+".session_expiry", c.SessionExpiry, Duration(mqttbridge.DefaultSessionExpiry), second, maxExpiry)),
		WriteTimeout:  cmp.Or(time.Duration(c.Timeout), bridge.DefaultTimeout),
	}
}

func (p *plan) route(key string, c RouteConfig) bridge.Route {
	r := bridge.Route{Match: broker.Match{Filter: cmp.Or(c.Filter, "#"), Selector: p.selector(key, c.Selector)}, StripPrefix: c.StripPrefix, AddPrefix: c.AddPrefix, QoS: 1}
	if p.check(key+".filter", topic.CheckFilter(r.Filter)) && strings.HasPrefix(r.Filter, "$share/") {
		p.failf(key+".filter", "a route cannot be a shared subscription")
	}
	if !strings.HasPrefix(r.Filter, r.StripPrefix) || strings.ContainsAny(r.StripPrefix, "+#") {
		p.failf(key+".strip_prefix", "it must be the start of the filter %q, before any wildcard", r.Filter)
	}
	if r.AddPrefix != "" && p.check(key+".add_prefix", topic.CheckName(r.AddPrefix)) && len(r.AddPrefix) > maxPrefix {
		p.failf(key+".add_prefix", "it has more than %d bytes", maxPrefix)
	}
	if c.QoS != nil {
		if r.QoS = byte(*c.QoS); *c.QoS != 0 && *c.QoS != 1 {
			p.failf(key+".qos", "a route's QoS is 0 or 1")
		}
	}
	return r
}

func (p *plan) addOutRoute(key string, c OutRouteConfig, b *bridge.Config) {
	r := p.route(key, c.RouteConfig)
	r.Name = c.Name
	r.MaxMessages, r.MaxBytes, r.DropOldest = p.limits(key, c.Limits)
	if slices.ContainsFunc(b.Out, func(other bridge.Route) bool { return other.QueueName(b.Name) == r.QueueName(b.Name) }) {
		p.failf(key+".name", "another route has the queue %q: remove one, or give each its own name", r.QueueName(b.Name))
	}
	b.Out = append(b.Out, r)
}

func (p *plan) limits(key string, c Limits) (messages uint64, bytes int64, dropOldest bool) {
	messages = uint64(within(p, key+".max_messages", c.MaxMessages, 0, 1, math.MaxInt))
	bytes = int64(within(p, key+".max_size", c.MaxSize, 0, 1, math.MaxInt64))
	switch dropOldest = c.WhenFull == "drop-oldest"; {
	case !dropOldest && c.WhenFull != "" && c.WhenFull != "reject":
		p.failf(key+".when_full", `%q is not one of "reject" and "drop-oldest"`, c.WhenFull)
	case dropOldest && messages == 0 && bytes == 0:
		p.failf(key+".when_full", `"drop-oldest" needs a limit to drop at: set max_messages or max_size`)
	}
	return messages, bytes, dropOldest
}
