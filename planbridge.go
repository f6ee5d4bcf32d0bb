package weir

import (
	"cmp"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"weir/bridge"
	amqpbridge "weir/bridge/amqp"
	mqttbridge "weir/bridge/mqtt"
	stompbridge "weir/bridge/stomp"
	"weir/broker"
	"weir/broker/mqtt/wire"
	"weir/broker/topic"
	"weir/broker/transport"
)

const (
	defaultKeepAlive = 30 * second
	maxConnections   = 64
)

type bridgePlan struct {
	bridge.Config
	// options holds every driver's, and the MQTT driver's own.
	options mqttbridge.Options
	// fingerprint differs if the bridge must be started again.
	fingerprint string
}

// open gives the bridge its drivers, and binds its routes.
func (b bridgePlan) open(core *broker.Broker, gatewayID string) (*bridge.Bridge, error) {
	if err := b.drive(core, gatewayID); err != nil {
		return nil, err
	}
	return bridge.New(core, b.Config)
}

// drive gives each server its driver. Without a broker those can only probe.
func (b *bridgePlan) drive(core *broker.Broker, gatewayID string) error {
	b.GatewayID, b.options.GatewayID, b.options.Broker = gatewayID, gatewayID, core
	overMQTT, err := mqttbridge.New(b.options)
	if err != nil {
		return err
	}
	drivers := map[string]bridge.Upstream{
		transport.MQTT:  overMQTT,
		transport.AMQP:  &amqpbridge.Upstream{Options: b.options.Options},
		transport.STOMP: &stompbridge.Upstream{Options: b.options.Options},
	}
	for i := range b.Servers {
		b.Servers[i].Upstream = drivers[b.Servers[i].Protocol]
	}
	return nil
}

func (b *bridgePlan) speaks(protocols ...string) bool {
	return slices.ContainsFunc(b.Servers, func(s bridge.Server) bool { return slices.Contains(protocols, s.Protocol) })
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
	duration := func(name string, value, byDefault, least, most Duration) time.Duration {
		return time.Duration(within(p, key+name, value, byDefault, least, most))
	}
	b := bridgePlan{Config: bridge.Config{
		Name: c.Name, Gateway: p.name, Log: p.log, Servers: p.servers(key, c), Traffic: new(atomic.Int64),
		Connections:   within(p, key+".connections", c.Connections, 1, 1, maxConnections),
		Timeout:       duration(".timeout", c.Timeout, Duration(bridge.DefaultTimeout), second/10, 3600*second),
		FailbackAfter: duration(".failback_after", c.FailbackAfter, Duration(bridge.DefaultFailbackAfter), second/10, century),
		Presence:      bridge.Presence{Topic: p.expand(key+".status_topic", c.StatusTopic), Every: duration(".heartbeat", c.Heartbeat, Duration(bridge.DefaultHeartbeat), second, century)},
	}}
	if c.Failback != nil && !*c.Failback {
		b.FailbackAfter = 0
	}
	if b.Presence.Topic != "" {
		p.check(key+".status_topic", topic.CheckName(b.Presence.Topic))
	}
	if b.StateTopic = p.expand(key+".state_topic", c.StateTopic); b.StateTopic != "" {
		p.check(key+".state_topic", topic.CheckName(b.StateTopic))
	}
	for i, out := range c.Out {
		p.addOutRoute(fmt.Sprintf("%s.out[%d]", key, i), out, &b)
	}
	for i, in := range c.In {
		p.addInRoute(fmt.Sprintf("%s.in[%d]", key, i), in, &b)
	}
	if len(b.Out)+len(b.In) == 0 {
		p.warnf(key, `it has no route, so it forwards nothing: add [[bridge.out]] with filter = "#"`)
	}
	if c.Password+c.PasswordFile != "" && c.Username == "" {
		p.failf(key+".password", "it needs username beside it")
	}
	b.options = mqttbridge.Options{
		Name: c.Name, StatusTopic: b.Presence.Topic,
		SessionExpiry: duration(".session_expiry", c.SessionExpiry, Duration(mqttbridge.DefaultSessionExpiry), second, maxExpiry),
		ExactlyOnce:   slices.ContainsFunc(b.Out, func(r bridge.Route) bool { return r.QoS == 2 }),
		Options: bridge.Options{
			Dialer:  transport.Dialer{TLS: p.clientTLS(key, c), Resolver: resolver, Traffic: b.Traffic},
			Gateway: p.name, ClientID: cmp.Or(p.expand(key+".client_id", c.ClientID), p.name+"."+c.Name), Username: c.Username, Password: p.secret(key+".password", c.Password, c.PasswordFile),
			KeepAlive: duration(".keep_alive", c.KeepAlive, defaultKeepAlive, second, maxKeepAlive), Timeout: b.Timeout,
			Window:     within(p, key+".max_in_flight", c.MaxInFlight, mqttbridge.MaxWindow, 1, mqttbridge.MaxWindow),
			MaxMessage: p.mqtt.MaxPacketSize, In: b.In,
		},
	}
	p.addProfile(key, c, &b)
	settings, _ := json.Marshal(c) // it always encodes
	parts := [][]byte{settings, []byte(p.broker.Defaults.Retry.DeadLetterAddress)}
	for _, path := range c.paths() {
		parts = append(parts, p.files[*path])
	}
	b.fingerprint = fingerprint(parts...)
	p.bridges = append(p.bridges, b)
}

// addProfile sets the limits of the bridge's servers, and its own pace.
func (p *plan) addProfile(key string, c *BridgeConfig, b *bridgePlan) {
	profile, known := mqttbridge.Profiles()[c.Profile]
	switch {
	case c.Profile != "" && !known:
		p.failf(key+".profile", "%q is not one of %q", c.Profile, slices.Sorted(maps.Keys(mqttbridge.Profiles())))
	case (known || c.MaxPayloadSize != 0) && b.speaks(transport.AMQP, transport.STOMP):
		p.failf(key+".servers", "profile and max_payload_size are for MQTT servers")
	case profile.IoTHub && (c.ClientID == "" || b.Connections > 1):
		p.failf(key+".profile", "it needs client_id, which is the device's identifier, and takes one connection")
	}
	version, known := map[string]wire.Version{"": profile.Version, "auto": 0, "5": wire.V5, "5.0": wire.V5, "3.1.1": wire.V311}[c.MQTTVersion]
	if !known {
		p.failf(key+".mqtt_version", `%q is not one of "auto", "5" and "3.1.1"`, c.MQTTVersion)
	}
	profile.MaxPayload = int(within(p, key+".max_payload_size", c.MaxPayloadSize, Size(profile.MaxPayload), 1, maxMessage))
	b.options.Version, b.options.Profile = version, profile
	b.Pace = bridge.Pace{
		MessagesPerSecond: within(p, key+".max_messages_per_second", c.MaxMessagesPerSecond, profile.Pace.MessagesPerSecond, 1, math.MaxInt32),
		BytesPerSecond:    int64(within(p, key+".max_bytes_per_second", c.MaxBytesPerSecond, Size(profile.Pace.BytesPerSecond), 1, math.MaxInt64)),
		MonthlyBytes:      int64(within(p, key+".monthly_budget", c.MonthlyBudget, 0, 1<<10, math.MaxInt64)),
		BudgetDay:         within(p, key+".budget_day", c.BudgetDay, 1, 1, 28),
	}
}

func (p *plan) servers(key string, c *BridgeConfig) (servers []bridge.Server) {
	if len(c.Servers) == 0 {
		p.failf(key+".servers", `a bridge needs at least one, such as servers = ["mqtts://broker.example:8883"]`)
	}
	for i, text := range c.Servers {
		server, err := transport.ParseEndpoint(text)
		if err == nil && (server.Protocol == transport.HTTP || server.Protocol == transport.MQTTSN) {
			err = fmt.Errorf("a bridge speaks MQTT, AMQP or STOMP, and not %s://", server.Scheme)
		}
		if p.check(fmt.Sprintf("%s.servers[%d]", key, i), err) {
			servers = append(servers, bridge.Server{Endpoint: server})
		}
	}
	usesTLS := slices.ContainsFunc(servers, func(s bridge.Server) bool { return s.TLS })
	if len(servers) > 0 && !usesTLS && c.CAFile+c.CertFile+c.ServerName != "" {
		p.failf(key+".servers", "the bridge has TLS settings, but no server uses TLS: write %ss://", servers[0].Scheme)
	}
	return servers
}

func (p *plan) clientTLS(key string, c *BridgeConfig) *tls.Config {
	config := p.newTLS(key, c.CertFile, c.KeyFile)
	config.ServerName = c.ServerName
	config.ClientSessionCache = tls.NewLRUClientSessionCache(len(c.Servers)) // resuming spares a metered link the certificates
	if c.ALPN != "" {
		config.NextProtos = []string{c.ALPN}
	}
	if c.CAFile != "" {
		config.RootCAs, _ = p.certificates(key+".ca_file", c.CAFile)
	}
	return config
}
