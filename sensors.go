package weir

import (
	"cmp"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"time"

	"weir/broker/auth"
	"weir/broker/mqttsn"
	"weir/broker/mqttsn/packet"
	"weir/broker/mqttsn/psk"
	"weir/broker/topic"
	"weir/broker/transport"
)

// MQTTSNConfig is the [mqttsn] table, which docs/mqtt-sn.md describes.
type MQTTSNConfig struct {
	Predefined        []PredefinedTopic `toml:"predefined"`
	QoSMinusOne       bool              `toml:"qos_minus_one"`
	MaxDatagramSize   Size              `toml:"max_datagram_size"`
	RetryInterval     Duration          `toml:"retry_interval"`
	Retries           *int              `toml:"retries"`
	MaxSensors        int               `toml:"max_sensors"`
	MaxTopics         int               `toml:"max_topics"`
	ProveAddresses    *bool             `toml:"prove_addresses"`
	GatewayID         *int              `toml:"gateway_id"`
	AdvertiseTo       string            `toml:"advertise_to"`
	AdvertiseInterval Duration          `toml:"advertise_interval"`
}

// SensorListenerConfig is the keys of a [[listener]] that are for MQTT-SN.
type SensorListenerConfig struct {
	PSKFile string `toml:"psk_file"`
}

// PredefinedTopic is a topic whose id sensors know beforehand.
type PredefinedTopic struct {
	ID    int    `toml:"id"`
	Topic string `toml:"topic"`
}

// Check reports why a sensor could not use it.
func (t PredefinedTopic) Check() error {
	if t.ID < 1 || t.ID > packet.MaxTopicID {
		return fmt.Errorf("the id %d is not from 1 to %d", t.ID, packet.MaxTopicID)
	}
	return topic.CheckName(t.Topic)
}

// sensorPlan is what a listener for MQTT-SN adds to its listenerPlan.
type sensorPlan = mqttsn.Options

func isForSensors(e transport.Endpoint) bool { return e.Protocol == transport.MQTTSN }

func (p *plan) addSensors(key string, c ListenerConfig, l *listenerPlan) {
	if i := slices.IndexFunc(p.listeners, func(other listenerPlan) bool { return other.sensors != nil }); i >= 0 {
		l.sensors = new(*p.listeners[i].sensors) // so that each mistake is told once
	} else {
		l.sensors = p.sensorTable(p.config.MQTTSN)
	}
	opts := l.sensors
	opts.Keys, opts.TLS, opts.ProveAddresses = nil, nil, !l.Endpoint.Loopback()
	if prove := p.config.MQTTSN.ProveAddresses; prove != nil {
		opts.ProveAddresses = *prove
	}
	if c.CertFile != "" {
		opts.TLS = l.TLS
	} else if c.ClientCAFile != "" && l.Endpoint.TLS {
		p.failf(key+".client_ca_file", "it needs cert_file and key_file beside it")
	}
	if c.PSKFile != "" && !l.Endpoint.TLS {
		p.failf(key+".url", "mqttsn:// does not use DTLS, but the listener has psk_file: write mqttsns://")
	} else if c.PSKFile != "" {
		var err error
		opts.Keys, err = psk.Parse(c.PSKFile, p.read(key+".psk_file", c.PSKFile))
		p.checkEach(key+".psk_file", err)
	}
}

func (p *plan) sensorTable(c MQTTSNConfig) *sensorPlan {
	const key = "mqttsn."
	// A datagram of 1232 bytes passes whole over any IPv6 link.
	const defaultDatagram, maxDatagram = 1232, 16 << 10
	count := func(name string, value *int, byDefault, most int) int {
		if value == nil {
			return byDefault
		}
		return within(p, key+name, *value, 0, 0, most)
	}
	opts := &sensorPlan{
		QoSMinusOne: c.QoSMinusOne, DeadLetterAddress: p.broker.Defaults.Retry.DeadLetterAddress,
		GatewayID:       byte(count("gateway_id", c.GatewayID, 1, math.MaxUint8)),
		Retries:         count("retries", c.Retries, 4, 1000),
		MaxDatagramSize: int(within(p, key+"max_datagram_size", c.MaxDatagramSize, defaultDatagram, 60, maxDatagram)),
		RetryInterval:   time.Duration(within(p, key+"retry_interval", c.RetryInterval, 10*second, second/100, 600*second)),
		MaxSensors:      within(p, key+"max_sensors", c.MaxSensors, 10_000, 1, 1_000_000),
		MaxTopics:       within(p, key+"max_topics", c.MaxTopics, 256, 1, 4096),
	}
	opts.Predefined = map[uint16]string{}
	ids := map[string]int{}
	for i, t := range c.Predefined {
		switch key := fmt.Sprintf("%spredefined[%d]", key, i); {
		case !p.check(key, t.Check()):
		case opts.Predefined[uint16(t.ID)] != "":
			p.failf(key, "another topic has the id %d", t.ID)
		case ids[t.Topic] != 0:
			p.failf(key, "%q has the id %d already", t.Topic, ids[t.Topic])
		default:
			opts.Predefined[uint16(t.ID)], ids[t.Topic] = t.Topic, t.ID
		}
	}
	var err error
	opts.Advertising.Interval = time.Duration(within(p, key+"advertise_interval", c.AdvertiseInterval, 900*second, second, math.MaxUint16*second))
	if opts.Advertising.To, err = netip.ParseAddrPort(c.AdvertiseTo); c.AdvertiseTo != "" && (err != nil || opts.Advertising.To.Port() == 0) {
		p.failf(key+"advertise_to", `%q is not an IP address and a port, such as "192.168.1.255:1884"`, c.AdvertiseTo)
	}
	return opts
}

// sensorSocket is the socket of a listener for MQTT-SN.
type sensorSocket struct {
	*mqttsn.Server
	gateway *Gateway
}

func (s sensorSocket) Update(l listenerPlan) { s.Server.Update(*l.sensors) }
func (s sensorSocket) Close()                { s.Server.Close(s.gateway.isClosing()) }

func (g *Gateway) listenForSensors(l listenerPlan, door *auth.Door) (socket, error) {
	server, err := mqttsn.Listen(mqttsn.Site{Endpoint: l.Endpoint, Sockets: l.Sockets, Broker: g.broker, Sessions: g.mqtt, Door: door, Log: g.log}, *l.sensors)
	return sensorSocket{server, g}, err
}

// SensorStatus counts what the MQTT-SN listeners have done since they were opened.
type SensorStatus = mqttsn.Status

// Sensors returns a snapshot, or nil if no listener is for MQTT-SN.
func (g *Gateway) Sensors() (total *SensorStatus) {
	g.mu.Lock()
	listeners := g.listeners
	g.mu.Unlock()
	for _, l := range listeners {
		if s, ok := l.socket.(sensorSocket); ok {
			total = cmp.Or(total, &SensorStatus{Dropped: map[string]uint64{}})
			s.AddTo(total)
		}
	}
	return total
}
