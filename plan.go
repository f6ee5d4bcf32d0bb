package weir

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net/url"
	"os"
	"regexp"
	"time"

	"weir/broker"
	"weir/broker/front"
	"weir/broker/mqtt"
	"weir/broker/rest"
	"weir/broker/stomp"
	"weir/broker/transport"
	"weir/storage"
)

// ConfigError is a mistake in one setting.
type ConfigError struct {
	// Key is the setting, such as bridge[0].out[1].filter.
	Key     string
	Problem string
}

func (e *ConfigError) Error() string { return e.Key + ": " + e.Problem }

func displayKey(key string) string { return regexp.MustCompile(`\[-?\d+]`).ReplaceAllString(key, "") }

// Check reports every mistake in the configuration, as joined ConfigErrors. It
// reads the certificates, and opens neither a port nor the data folder.
func (c *Config) Check() error { return c.plan().err() }

// plan is a Config with its defaults filled in and its files read.
type plan struct {
	name      string
	log       *slog.Logger
	storage   storage.Options
	broker    broker.Options
	mqtt      mqtt.Options
	stomp     stomp.Options
	rest      rest.Options
	listeners []listenerPlan
	bridges   []bridgePlan

	mistakes, warnings []*ConfigError
}

type listenerPlan struct {
	transport.ListenOptions
	access front.Access
}

func (p *plan) err() error {
	var errs []error
	for _, mistake := range p.mistakes {
		errs = append(errs, mistake)
	}
	return errors.Join(errs...)
}

func (p *plan) failf(key, format string, args ...any) {
	p.mistakes = append(p.mistakes, &ConfigError{key, fmt.Sprintf(format, args...)})
}

// check notes err, if there is one, and reports whether all is well.
func (p *plan) check(key string, err error) bool {
	if err != nil {
		p.failf(key, "%v", err)
	}
	return err == nil
}

// within returns a setting that is in its range, or its default if it is 0.
func within[T int | Size | Duration](p *plan, key string, value, byDefault, least, most T) T {
	switch {
	case value == 0:
		return byDefault
	case value < least:
		p.failf(key, "%v is too small: the least is %v", value, least)
	case value > most:
		p.failf(key, "%v is too large: the most is %v", value, most)
	}
	return value
}

const (
	second = Duration(time.Second)
	// maxMessage leaves room for headers within the largest MQTT packet.
	maxMessage = 254 << 20
	// These are the longest that MQTT can say.
	maxKeepAlive = math.MaxUint16 * second
	maxExpiry    = (math.MaxUint32 - 1) * second
)

func (c *Config) plan() *plan {
	p := &plan{name: c.Name, log: cmp.Or(c.Log, slog.Default())}
	if p.name == "" {
		host, _ := os.Hostname() // the next line covers a failure
		p.name = cmp.Or(host, "weir")
	}
	dir, err := c.DataDir()
	if err != nil {
		p.failf("storage.dir", "it must be set, as there is no home folder: %v", err)
	}
	packetSize := within(p, "mqtt.max_packet_size", c.MQTT.MaxPacketSize, mqtt.DefaultMaxPacketSize, 64, maxMessage)
	p.stomp = stomp.Options{
		Product: "Weir/" + Version(), Log: p.log,
		MaxFrameSize:   int(within(p, "stomp.max_frame_size", c.STOMP.MaxFrameSize, stomp.DefaultMaxFrameSize, 1<<10, maxMessage)),
		Prefetch:       within(p, "stomp.prefetch", c.STOMP.Prefetch, 0, 1, stomp.MaxPrefetch),
		ConnectTimeout: time.Duration(within(p, "stomp.connect_timeout", c.STOMP.ConnectTimeout, 0, second/10, 600*second)),
	}
	p.rest.MaxBodySize = int64(within(p, "http.max_body_size", c.HTTP.MaxBodySize, rest.DefaultMaxBodySize, 1, maxMessage))
	p.storage = storage.Options{
		Dir: dir, MaxMessage: max(int64(packetSize), int64(p.stomp.MaxFrameSize), p.rest.MaxBodySize), Log: p.log,
		MaxSize: int64(within(p, "storage.max_size", c.Storage.MaxSize, 0, storage.MinSize, math.MaxInt64)),
	}
	p.broker = broker.Options{Log: p.log, Memory: int64(within(p, "storage.memory", c.Storage.Memory, broker.DefaultMemory, 1<<20, 1<<30))}
	p.mqtt = mqtt.Options{
		Log: p.log, MaxPacketSize: int(packetSize),
		MaxInFlight:      within(p, "mqtt.max_in_flight", c.MQTT.MaxInFlight, mqtt.DefaultMaxInFlight, 1, mqtt.MaxInFlight),
		MaxKeepAlive:     time.Duration(within(p, "mqtt.max_keep_alive", c.MQTT.MaxKeepAlive, 0, second, maxKeepAlive)),
		MaxSessionExpiry: time.Duration(within(p, "mqtt.max_session_expiry", c.MQTT.MaxSessionExpiry, 0, second, maxExpiry)),
		ConnectTimeout:   time.Duration(within(p, "mqtt.connect_timeout", c.MQTT.ConnectTimeout, 0, second/10, 600*second)),
	}
	p.addQueues(c)
	listeners := c.Listeners
	if listeners == nil {
		listeners = []ListenerConfig{{URL: DefaultMQTT}, {URL: DefaultSTOMP}, {URL: DefaultHTTP}}
	}
	for i, l := range listeners {
		p.addListener(fmt.Sprintf("listener[%d]", i), l)
	}
	for i := range c.Bridges {
		p.addBridge(fmt.Sprintf("bridge[%d]", i), &c.Bridges[i], c.Resolver)
	}
	return p
}

func (p *plan) addListener(key string, c ListenerConfig) {
	endpoint, err := transport.ParseEndpoint(cmp.Or(c.URL, DefaultMQTT))
	if !p.check(key+".url", err) {
		return
	}
	if endpoint.Protocol == transport.AMQP || endpoint.Path != "" && !endpoint.WebSocket {
		p.failf(key+".url", "%s is for a bridge's servers, and cannot be listened on", endpoint)
	}
	if endpoint.User != nil {
		p.failf(key+".url", "a listener's URL takes no login")
	}
	for _, other := range p.listeners {
		if other.Endpoint.Address() == endpoint.Address() && endpoint.Port != "0" {
			p.failf(key+".url", "%s is taken by another listener: give each its own port", endpoint.Address())
		}
	}
	l := listenerPlan{ListenOptions: transport.ListenOptions{Endpoint: endpoint, Origins: c.AllowOrigins, Log: p.log}}
	l.access.Anonymous = endpoint.Loopback() && c.ClientCAFile == ""
	if c.AllowAnonymous != nil {
		l.access.Anonymous = *c.AllowAnonymous
	}
	if !l.access.Anonymous && c.ClientCAFile == "" {
		p.warnings = append(p.warnings, &ConfigError{key + ".url", fmt.Sprintf(
			"%s admits nobody: set client_ca_file to admit clients by certificate, or allow_anonymous = true to admit everyone", endpoint)})
	}
	for i, origin := range c.AllowOrigins {
		if u, err := url.Parse(origin); origin != "*" && (err != nil || u.Host == "" || len(u.Path) > 1) {
			p.failf(fmt.Sprintf("%s.allow_origins[%d]", key, i), `%q is not an origin: write one such as "https://hmi.example:8443", or "*"`, origin)
		}
	}
	l.TLS = p.serverTLS(key, c, endpoint, l.access.Anonymous)
	p.listeners = append(p.listeners, l)
}

func (p *plan) serverTLS(key string, c ListenerConfig, endpoint transport.Endpoint, anonymous bool) *tls.Config {
	if !endpoint.TLS {
		if c.CertFile+c.KeyFile+c.ClientCAFile != "" {
			p.failf(key+".url", "%s:// does not use TLS, but the listener has certificates: write %ss://", endpoint.Scheme, endpoint.Scheme)
		}
		return nil
	}
	if c.CertFile+c.KeyFile == "" {
		p.failf(key+".url", "%s:// needs cert_file and key_file", endpoint.Scheme)
	}
	config := &tls.Config{Certificates: p.keyPair(key, c.CertFile, c.KeyFile)}
	if c.ClientCAFile != "" {
		var err error
		config.ClientCAs, err = transport.LoadPool(c.ClientCAFile)
		p.check(key+".client_ca_file", err)
		if config.ClientAuth = tls.RequireAndVerifyClientCert; anonymous {
			config.ClientAuth = tls.VerifyClientCertIfGiven
		}
	}
	return config
}

func (p *plan) keyPair(key, certFile, keyFile string) []tls.Certificate {
	switch {
	case certFile == "" && keyFile == "":
	case certFile == "":
		p.failf(key+".key_file", "it needs cert_file beside it")
	case keyFile == "":
		p.failf(key+".cert_file", "it needs key_file beside it")
	default:
		pair, err := transport.LoadKeyPair(certFile, keyFile)
		if unread := (*os.PathError)(nil); errors.As(err, &unread) && unread.Path != certFile {
			p.check(key+".key_file", err)
		} else {
			p.check(key+".cert_file", err)
		}
		return pair
	}
	return nil
}
