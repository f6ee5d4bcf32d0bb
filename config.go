package weir

import (
	"log/slog"
	"net"
	"os"
	"path/filepath"

	"weir/broker/transport"
	"weir/internal/units"
)

// Config describes a gateway. Its zero value is the defaults. The TOML names
// are those of the configuration file; docs/configuration.md describes each.
type Config struct {
	Name    string        `toml:"name"`
	Storage StorageConfig `toml:"storage"`
	MQTT    MQTTConfig    `toml:"mqtt"`
	STOMP   STOMPConfig   `toml:"stomp"`
	HTTP    HTTPConfig    `toml:"http"`
	MQTTSN  MQTTSNConfig  `toml:"mqttsn"`
	Limits  LimitsConfig  `toml:"limits"`
	Auth    AuthConfig    `toml:"auth"`
	Reload  ReloadConfig  `toml:"reload"`
	// Listeners is the default ones if it is nil, and none if it is empty.
	Listeners []ListenerConfig `toml:"listener"`
	Bridges   []BridgeConfig   `toml:"bridge"`

	QueueDefaults QueueDefaults  `toml:"queue_defaults"`
	Queues        []QueueConfig  `toml:"queue"`
	Diverts       []DivertConfig `toml:"divert"`

	// The rest is what a program gives and no file can. A reload keeps it.

	// Log is where the gateway logs. Nil is slog.Default.
	Log *slog.Logger `toml:"-"`
	// Resolver looks up the bridges' servers. Nil is the system's.
	Resolver *net.Resolver `toml:"-"`
	// Sockets gives the listeners theirs. Nil binds them.
	Sockets transport.Sockets `toml:"-"`
	// OnReload, unless it is nil, is called as each reload begins, and what it returns as that ends.
	OnReload func() (done func(error)) `toml:"-"`
	// Metered is how the uplink starts: see Gateway.SetMetered.
	Metered bool `toml:"-"`
}

// AuthConfig is the [auth] table.
type AuthConfig struct {
	PasswordFile string   `toml:"password_file"`
	ACLFile      string   `toml:"acl_file"`
	Admins       []string `toml:"admins"`
}

// ReloadConfig is the [reload] table.
type ReloadConfig struct {
	Watch         *bool    `toml:"watch"`
	ConfirmWithin Duration `toml:"confirm_within"`
}

type (
	// Size is a number of bytes, written as 4GiB, 500 MB or 1048576.
	Size = units.Size
	// Duration is a length of time, written as 30s, 1h30m or 7d.
	Duration = units.Duration
)

// StorageConfig is the [storage] table.
type StorageConfig struct {
	Dir     string `toml:"dir"`
	MaxSize Size   `toml:"max_size"`
	Memory  Size   `toml:"memory"`
}

// MQTTConfig is the [mqtt] table.
type MQTTConfig struct {
	MaxPacketSize    Size     `toml:"max_packet_size"`
	MaxInFlight      int      `toml:"max_in_flight"`
	MaxKeepAlive     Duration `toml:"max_keep_alive"`
	MaxSessionExpiry Duration `toml:"max_session_expiry"`
	ConnectTimeout   Duration `toml:"connect_timeout"`
}

// STOMPConfig is the [stomp] table.
type STOMPConfig struct {
	MaxFrameSize   Size     `toml:"max_frame_size"`
	Prefetch       int      `toml:"prefetch"`
	ConnectTimeout Duration `toml:"connect_timeout"`
}

// HTTPConfig is the [http] table.
type HTTPConfig struct {
	MaxBodySize Size `toml:"max_body_size"`
}

// ListenerConfig is a [[listener]] table.
type ListenerConfig struct {
	URL                 string   `toml:"url"`
	CertFile            string   `toml:"cert_file"`
	KeyFile             string   `toml:"key_file"`
	ClientCAFile        string   `toml:"client_ca_file"`
	CRLFile             string   `toml:"crl_file"`
	CertificateIdentity string   `toml:"certificate_identity"`
	AllowAnonymous      *bool    `toml:"allow_anonymous"`
	AllowOrigins        []string `toml:"allow_origins"`
	Announce            bool     `toml:"announce"`
	SensorListenerConfig
}

// BridgeConfig is a [[bridge]] table.
type BridgeConfig struct {
	Name           string   `toml:"name"`
	Servers        []string `toml:"servers"`
	CAFile         string   `toml:"ca_file"`
	CertFile       string   `toml:"cert_file"`
	KeyFile        string   `toml:"key_file"`
	ServerName     string   `toml:"server_name"`
	ALPN           string   `toml:"alpn"`
	Username       string   `toml:"username"`
	Password       string   `toml:"password"`
	PasswordFile   string   `toml:"password_file"`
	ClientID       string   `toml:"client_id"`
	MQTTVersion    string   `toml:"mqtt_version"`
	KeepAlive      Duration `toml:"keep_alive"`
	Timeout        Duration `toml:"timeout"`
	SessionExpiry  Duration `toml:"session_expiry"`
	MaxInFlight    int      `toml:"max_in_flight"`
	Connections    int      `toml:"connections"`
	Failback       *bool    `toml:"failback"`
	FailbackAfter  Duration `toml:"failback_after"`
	Profile        string   `toml:"profile"`
	MaxPayloadSize Size     `toml:"max_payload_size"`

	MaxMessagesPerSecond int      `toml:"max_messages_per_second"`
	MaxBytesPerSecond    Size     `toml:"max_bytes_per_second"`
	MonthlyBudget        Size     `toml:"monthly_budget"`
	BudgetDay            int      `toml:"budget_day"`
	StatusTopic          string   `toml:"status_topic"`
	StateTopic           string   `toml:"state_topic"`
	Heartbeat            Duration `toml:"heartbeat"`

	Out []OutRouteConfig `toml:"out"`
	In  []RouteConfig    `toml:"in"`
}

// RouteConfig is a [[bridge.in]] table, and the start of a [[bridge.out]] one.
type RouteConfig struct {
	Name        string `toml:"name"`
	Address     string `toml:"address"`
	Routing     string `toml:"routing"`
	Filter      string `toml:"filter"`
	Selector    string `toml:"selector"`
	StripPrefix string `toml:"strip_prefix"`
	AddPrefix   string `toml:"add_prefix"`
	QoS         *int   `toml:"qos"`
}

// OutRouteConfig is a [[bridge.out]] table.
type OutRouteConfig struct {
	RouteConfig
	Limits
	MaxAge        Duration `toml:"max_age"`
	LatestOnly    bool     `toml:"latest_only"`
	Priority      int      `toml:"priority"`
	Order         string   `toml:"order"`
	Essential     bool     `toml:"essential"`
	UnmeteredOnly bool     `toml:"unmetered_only"`
}

// Limits bounds a queue.
type Limits struct {
	MaxMessages int    `toml:"max_messages"`
	MaxSize     Size   `toml:"max_size"`
	WhenFull    string `toml:"when_full"`
}

// QueuePolicy is the settings that [queue_defaults] and each [[queue]] share.
type QueuePolicy struct {
	Limits
	MaxAge             Duration  `toml:"max_age"`
	ExpiryAddress      *string   `toml:"expiry_address"`
	MaxAttempts        *int      `toml:"max_attempts"`
	RedeliveryDelay    *Duration `toml:"redelivery_delay"`
	MaxRedeliveryDelay Duration  `toml:"max_redelivery_delay"`
	DeadLetterAddress  *string   `toml:"dead_letter_address"`
	Retention          Duration  `toml:"retention"`
}

// QueueDefaults is the [queue_defaults] table.
type QueueDefaults struct {
	QueuePolicy
	DeleteAfter  Duration `toml:"delete_after"`
	DuplicateIDs int      `toml:"duplicate_ids"`
}

// QueueConfig is a [[queue]] table.
type QueueConfig struct {
	Name         string `toml:"name"`
	Address      string `toml:"address"`
	Routing      string `toml:"routing"`
	Selector     string `toml:"selector"`
	Exclusive    bool   `toml:"exclusive"`
	LastValueKey string `toml:"last_value_key"`
	RingSize     int    `toml:"ring_size"`
	QueuePolicy
}

// DivertConfig is a [[divert]] table.
type DivertConfig struct {
	Address   string `toml:"address"`
	To        string `toml:"to"`
	Selector  string `toml:"selector"`
	Exclusive bool   `toml:"exclusive"`
}

// The default listeners.
const (
	DefaultMQTT  = "mqtt://127.0.0.1:1883"
	DefaultSTOMP = "stomp://127.0.0.1:61613"
	DefaultHTTP  = "http://127.0.0.1:8161"
)

// DataDir returns the data folder: Storage.Dir, or weir in the user's state folder.
func (c *Config) DataDir() (string, error) {
	if c.Storage.Dir != "" {
		return filepath.Abs(c.Storage.Dir)
	}
	if state := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(state) {
		return filepath.Join(state, "weir"), nil
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, ".local", "state", "weir"), err
}

// paths returns the settings that name files.
func (c *Config) paths() []*string {
	paths := []*string{&c.Storage.Dir, &c.Auth.PasswordFile, &c.Auth.ACLFile}
	for i := range c.Listeners {
		l := &c.Listeners[i]
		paths = append(paths, &l.CertFile, &l.KeyFile, &l.ClientCAFile, &l.CRLFile, &l.PSKFile)
	}
	for i := range c.Bridges {
		paths = append(paths, c.Bridges[i].paths()...)
	}
	return paths
}

func (b *BridgeConfig) paths() []*string {
	return []*string{&b.CAFile, &b.CertFile, &b.KeyFile, &b.PasswordFile}
}
