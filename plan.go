package weir

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"regexp"
	"slices"
	"sync/atomic"
	"time"

	"weir/broker"
	"weir/broker/auth"
	"weir/broker/mqtt"
	"weir/broker/rest"
	"weir/broker/stomp"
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
	text      []byte
	config    *ConfigFile
	name      string
	log       *slog.Logger
	storage   storage.Options
	broker    broker.Options
	mqtt      mqtt.Options
	stomp     stomp.Options
	rest      rest.Options
	policy    auth.Policy
	listeners []listenerPlan
	bridges   []bridgePlan

	maxConnections int
	watch          bool
	confirmWithin  time.Duration
	// fingerprint stands for the file's text and its bridges' files.
	fingerprint string
	files       map[string][]byte
	stamps      map[string]stamp
	expiries    []Expiry
	// clock is the broker, once there is one. A gateway's plans share it.
	clock *atomic.Pointer[broker.Broker]

	mistakes, warnings []*ConfigError
}

func newPlan() *plan {
	return &plan{files: map[string][]byte{}, stamps: map[string]stamp{}, clock: new(atomic.Pointer[broker.Broker])}
}

// certificateTime is the time at which certificates are checked.
func (p *plan) certificateTime() time.Time {
	if b := p.clock.Load(); b != nil {
		return b.CertificateTime()
	}
	return time.Now()
}

// place puts a problem at its line, if the configuration is a file's.
func (p *plan) place(e *ConfigError) string { return p.config.place(e) }

func (p *plan) err() error {
	var errs []error
	for _, mistake := range p.mistakes {
		if p.config.path == "" {
			errs = append(errs, mistake)
		} else {
			errs = append(errs, errors.New(p.place(mistake)))
		}
	}
	return errors.Join(errs...)
}

func (p *plan) placedWarnings() (warnings []string) {
	for _, warning := range p.warnings {
		warnings = append(warnings, p.place(warning))
	}
	return warnings
}

func (p *plan) warnf(key, format string, args ...any) {
	p.warnings = append(p.warnings, &ConfigError{key, fmt.Sprintf(format, args...)})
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
	p := newPlan()
	p.fill(&ConfigFile{Config: *c})
	return p
}

func (p *plan) fill(file *ConfigFile) {
	c := &file.Config
	p.config, p.name, p.log = file, c.Name, cmp.Or(c.Log, slog.Default())
	p.watch = c.Reload.Watch == nil || *c.Reload.Watch
	p.confirmWithin = time.Duration(within(p, "reload.confirm_within", c.Reload.ConfirmWithin, 0, second, century))
	if p.name == "" {
		host, _ := os.Hostname() // the next line covers a failure
		p.name = cmp.Or(host, "weir")
	}
	dir, err := c.DataDir()
	if err != nil {
		p.failf("storage.dir", "it must be set, as there is no home folder: %v", err)
	} else if info, err := os.Stat(dir); err == nil && !info.IsDir() {
		p.failf("storage.dir", "%s is a file, not a folder", dir)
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
	p.addAuth(c)
	p.addLimits(c.Limits)
	listeners := c.Listeners
	if listeners == nil {
		listeners = []ListenerConfig{{URL: DefaultMQTT}, {URL: DefaultSTOMP}, {URL: DefaultHTTP}}
	}
	for i, l := range listeners {
		p.addListener(fmt.Sprintf("listener[%d]", i), l)
	}
	if !slices.ContainsFunc(p.listeners, func(l listenerPlan) bool { return l.sensors != nil }) {
		p.sensorTable(c.MQTTSN) // for its mistakes
	}
	for i := range c.Bridges {
		p.addBridge(fmt.Sprintf("bridge[%d]", i), &c.Bridges[i], c.Resolver)
	}
	p.fingerprint = p.snapshot().Fingerprint
}
