package mosquitto_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"

	"weir"
	"weir/internal/mosquitto"
	. "weir/test/harness"
)

// save writes a file whose lines are separated by "; ", and in which @ is its folder.
func save(t testing.TB, dir, name, lines string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	Check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	Check(t, os.WriteFile(path, []byte(strings.NewReplacer("; ", "\n", "@", dir).Replace(lines)+"\n"), 0o644))
	return path
}

func decode(t testing.TB, result *mosquitto.Result) (config weir.Config) {
	t.Helper()
	if err := toml.NewDecoder(strings.NewReader(result.Config)).DisallowUnknownFields().Decode(&config); err != nil {
		t.Fatalf("%v in:\n%s", err, result.Config)
	}
	return config
}

// doors describes who gets in where.
func doors(t *testing.T, result *mosquitto.Result) string {
	t.Helper()
	config := decode(t, result)
	if config.Listeners == nil {
		t.Fatal("Weir would open its default listeners")
	}
	var all []string
	for _, l := range config.Listeners {
		words := []string{l.URL, l.ClientCAFile, l.CRLFile, l.CertificateIdentity, map[bool]string{true: "anonymous"}[*l.AllowAnonymous]}
		all = append(all, strings.Join(strings.Fields(strings.Join(words, " ")), " "))
	}
	all = append(all, config.Auth.PasswordFile, config.Auth.ACLFile)
	return strings.Join(slices.DeleteFunc(all, func(s string) bool { return s == "" }), "; ")
}

func TestNoListenerOpensWiderThanItWas(t *testing.T) {
	const (
		tls      = "listener 8883; certfile /c; keyfile /k; cafile /ca; "
		separate = "per_listener_settings true; "
		open     = "allow_anonymous true; listener 1; listener 2; "
		first    = "mqtt://[::]:1 anonymous"
	)
	for _, c := range []struct {
		version, config, want string
		leftOut               int
	}{
		{"", "", "mqtt://127.0.0.1:1883 anonymous", 0},
		{"", "allow_anonymous false; password_file /p", "mqtt://127.0.0.1:1883; /p", 0},
		{"1.6", "acl_file /a", "mqtt://[::]:1883 anonymous; /a", 0},
		{"1.6", "password_file /p", "mqtt://[::]:1883; /p", 0},
		{"", "listener 1883 127.0.0.1", "mqtt://127.0.0.1:1883", 0},
		{"", "port 1884; bind_address 10.0.0.1; allow_anonymous true", "mqtt://10.0.0.1:1884 anonymous", 0},
		{"", "listener 1 0.0.0.0; listener 2; socket_domain ipv4; listener 3 ::1 # local", "mqtt://0.0.0.0:1; mqtt://0.0.0.0:2; mqtt://[::1]:3", 0},
		{"", "listener 1 ::; protocol websockets; listener 1 0.0.0.0; protocol websockets", "ws://[::]:1", 0},
		{"", "listener 1 0.0.0.0; listener_allow_anonymous true; listener 1 ::", "mqtt://0.0.0.0:1 anonymous", 1},
		{"", "protocol websockets; listener 2", "ws://127.0.0.1:1883; mqtt://[::]:2", 0},
		{"2.0", "listener 1; port 2; protocol websockets", "ws://[::]:1; mqtt://[::]:2", 0},
		{"2.1", "listener 1; port 2; protocol websockets", "mqtt://[::]:1; ws://[::]:2", 0},
		{"", open + "listener_allow_anonymous false", first + "; mqtt://[::]:2", 0},
		{"", open + "allow_anonymous false", "mqtt://[::]:1; mqtt://[::]:2", 0},
		{"", open + "bind_interface lo; socket_domain ipv4", first + "; mqtt://127.0.0.1:2 anonymous", 0},
		{"", open + "bind_interface absent0", first, 1},
		{"", open + "socket_domain ipv6", first, 1},
		{"", open + "mount_point tenant/", first, 1},
		{"", open + "psk_hint x", first, 1},
		{"", open + "max_connections 0", first + "; mqtt://[::]:2 anonymous", 0},
		{"", open + "enable_proxy_protocol 2", first, 1},
		{"", open + "protocol http_api", first, 1},
		{"", open + "cafile /ca", first, 1},
		{"", open + "acl_file @/by-id; use_username_as_clientid true", first + "; @/by-id", 1},
		{"", open + "clientid_prefixes plant-", "", 2},
		{"", open + "plugin /lib/mosquitto_dynamic_security.so; plugin_opt_config_file /d", "", 2},
		{"", open + "plugin_load x /lib/go-auth.so; plugin_use x", first, 1},
		{"", open + "plugin /lib/mosquitto_persist_sqlite.so", first + "; mqtt://[::]:2 anonymous", 0},
		{"", "listener 0 /run/m.sock; allow_anonymous true", "", 1},

		{"", tls + "password_file /p", "mqtts://[::]:8883; /p", 0},
		{"", tls + "require_certificate true; password_file /p", "mqtts://[::]:8883 /ca none; /p", 0},
		{"", tls + "require_certificate true; allow_anonymous true; crlfile /crl", "mqtts://[::]:8883 /ca /crl none anonymous", 0},
		{"", tls + "require_certificate true; allow_anonymous true; use_identity_as_username true", "mqtts://[::]:8883 /ca common-name", 0},
		{"", tls + "require_certificate true; use_subject_as_username true", "mqtts://[::]:8883 /ca subject", 0},
		{"", tls + "allow_anonymous true; use_identity_as_username true", "", 1},
		{"", "listener 1; certfile /c; keyfile /k; require_certificate true; allow_anonymous true", "", 1},
		{"", "listener 1; certfile /c; keyfile /k; capath @/cas; require_certificate true", "mqtts://[::]:1 @/cas/0123abcd.0 none", 0},

		{"", separate + "listener 1; allow_anonymous true; listener 2; password_file /p; acl_file /a", first + "; mqtt://[::]:2; /p; /a", 0},
		{"", separate + "listener 1; listener 2; listener 3; password_file /p", "mqtt://[::]:3; /p", 2},
		{"", separate + "listener 1; password_file /p; listener 2; password_file /q; listener 3; password_file /q", "mqtt://[::]:2; mqtt://[::]:3; /q", 1},
		{"", separate + "listener 1; password_file /p; acl_file /a; listener 2; password_file /p; acl_file /b", "mqtt://[::]:1; /p; /a", 1},
		{"", "plugin_load p /l/mosquitto_password_file.so; plugin_opt_password_file /p; plugin_load a /l/mosquitto_acl_file.so; plugin_opt_acl_file /a; " +
			"listener 1; plugin_use p; plugin_use a", "mqtt://[::]:1; /p; /a", 0},
		{"", "listener 1; password_file /q; global_plugin /l/mosquitto_password_file.so; plugin_opt_password_file /p", "", 1},
	} {
		dir := Must(filepath.EvalSymlinks(t.TempDir()))(t)
		save(t, dir, "by-id", "pattern readwrite %c/#")
		save(t, dir, "cas/0123abcd.0", "")
		save(t, dir, "cas/untrusted.pem", "")
		result := Must(mosquitto.Import(save(t, dir, "m.conf", c.config), mosquitto.Options{Version: c.version}))(t)
		if got := strings.ReplaceAll(doors(t, result), dir, "@"); got != c.want || len(result.LeftOut) != c.leftOut {
			t.Errorf("%s\ngot  %s, leaving out %q\nwant %s, leaving out %d", c.config, got, result.LeftOut, c.want, c.leftOut)
		}
	}
}

func TestIncludedFilesAreReadInMosquittosOrder(t *testing.T) {
	dir := t.TempDir()
	save(t, dir, "d/a.conf", "listener 1; allow_anonymous true")
	save(t, dir, "d/B.conf", "listener 2; allow_anonymous false; password_file passwd")
	save(t, dir, "d/c.conf.off", "allow_anonymous true")
	result := Must(mosquitto.Import(save(t, dir, "m.conf", "listener 3; include_dir @/d; protocol websockets"), mosquitto.Options{}))(t)
	Equal(t, "doors", doors(t, result), "ws://[::]:3; mqtt://[::]:1; mqtt://[::]:2; "+dir+"/d/passwd")
	overridden := result.Lines[3]
	Equal(t, "the overridden line", fmt.Sprint(filepath.Base(overridden.File), overridden.Number, overridden.Verdict), "a.conf2changed")
}

const bridged = `max_packet_size 5000; message_size_limit 9000; max_inflight_messages 1; persistent_client_expiration 2m; max_queued_messages 10
connection dc; addresses live.example:8883 [fd00::1]:8883 fd00::2:1 backup.example # in order; bridge_capath /etc/ssl/certs/
clientid edge-7; username u; password p#"\ é; round_robin true; keepalive_interval 2; bridge_protocol_version mqttv50
topic #; topic cmd/# in 2 local/ sites/7/; topic "a b/+" BOTH 0 "" up/ # spaces; topic "" out 2 from to; topic # out 0; topic {x}
connection psk; address h; bridge_identity i; bridge_psk 5ec2e7; topic #
frobnicate 5ec2e7`

func TestBridgesAndLimits(t *testing.T) {
	result := Must(mosquitto.Import(save(t, t.TempDir(), "m.conf", bridged), mosquitto.Options{DataDir: "/data"}))(t)
	config := decode(t, result)
	Check(t, config.Check())
	Equal(t, "limits", fmt.Sprint(int(config.MQTT.MaxPacketSize), config.MQTT.MaxInFlight, config.MQTT.MaxSessionExpiry, " ", config.Storage.Dir), "5000 1 1440h0m0s /data")
	Equal(t, "bridges", len(config.Bridges), 1)
	b := config.Bridges[0]
	Equal(t, "servers", b.Servers, []string{"mqtts://live.example:8883", "mqtts://[fd00::1]:8883", "mqtts://[fd00::2]:1", "mqtts://backup.example:1883"})
	Equal(t, "settings", []string{b.CAFile, b.ClientID, b.Username, b.Password, b.MQTTVersion, b.StateTopic, fmt.Sprint(*b.Failback, b.KeepAlive)},
		[]string{"", "edge-7", "u", `p#"\ é`, "5", "$SYS/broker/connection/edge-7/state", "false 5s"})
	var routes, verdicts []string
	describe := func(r weir.RouteConfig) string {
		return fmt.Sprint(r.Filter, "|", r.StripPrefix, "|", r.AddPrefix, "|", *r.QoS)
	}
	for _, r := range b.Out {
		routes = append(routes, "out "+describe(r.RouteConfig))
	}
	for _, r := range b.In {
		routes = append(routes, "in "+describe(r))
	}
	Equal(t, "routes", routes, []string{"out #|||1", "out a b/+||up/|0", "out from|from|to|2", "in sites/7/cmd/#|sites/7/|local/|1", "in up/a b/+|up/||0"})
	for _, line := range result.Lines {
		verdicts = append(verdicts, string(line.Verdict[0]))
		if shown := line.Text + line.Note + result.Shown; strings.Contains(shown, "5ec2e7") || strings.Contains(shown, "p#") {
			t.Errorf("line %d shows a secret: %s", line.Number, shown)
		}
	}
	Equal(t, "verdicts", strings.Join(verdicts, ""), "kckkc"+"kkk"+"kkkckk"+"cckkcu"+"uuuuu"+"u")
}

func TestConnectionsAreLimitedAsAWhole(t *testing.T) {
	for config, want := range map[string]int{
		"listener 1; max_connections 5; listener 2; max_connections 7":  12,
		"listener 1; max_connections 5; listener 2; max_connections -1": 0,
		"global_max_connections 3; listener 1; max_connections 5":       3,
	} {
		Equal(t, config, decode(t, Must(mosquitto.Import(save(t, t.TempDir(), "m.conf", config), mosquitto.Options{}))(t)).Limits.MaxConnections, want)
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	path := save(t, t.TempDir(), "m.conf", "# ours; listener 1883; password_file /p; "+bridged)
	clean, want := string(Must(os.ReadFile(path))(t)), Must(mosquitto.Import(path, mosquitto.Options{}))(t).Config
	for name, text := range map[string]string{
		"CRLF and a BOM": "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"), "no final newline": strings.TrimSpace(clean),
		"indents and blank lines": strings.ReplaceAll(clean, "\n", " \n\n\t"), "tabs": strings.ReplaceAll(clean, "listener ", "listener\t"),
	} {
		Check(t, os.WriteFile(path, []byte(text), 0o644))
		Equal(t, name, Must(mosquitto.Import(path, mosquitto.Options{}))(t).Config, want)
	}
}

func TestMistakesAreNamedByLine(t *testing.T) {
	for config, want := range map[string]string{
		"listener 1; allow_anonymous no":                  `:2: allow_anonymous is true or false`,
		"listener 1; acl_fiel /a":                         `:2: Mosquitto has no setting "acl_fiel": did you mean "acl_file"?`,
		"listener 70000":                                  ":1: write a listener as",
		"listener 1 a/b":                                  ":1: write a listener as",
		"password_file":                                   ":1: password_file has no value",
		"include_dir @/absent":                            ":1: open ",
		"topic #":                                         ":1: topic needs a connection",
		"connection a; topic #":                           ":1: the connection has no address",
		"connection a; address u:5ec2e7; topic #":         ":2: write each address as",
		"connection a; address h; topic a/#/b":            ":3: ",
		"connection a; address h; topic # up":             ":3: the direction",
		"listener 1; port 2; require_certificate true":    ":3: Mosquitto 2.1 gives this line",
		"password_file /p; per_listener_settings true":    ":2: per_listener_settings must come before",
		"persistent_client_expiration 5":                  ":1: \"5\" is not a time",
		"user:$7$101$5ec2e7":                              ":1: the line is not a setting",
		"# ours\rlistener 1\rallow_anonymous false":       ":1: the lines end with CR alone",
		"listener 1; password_file\u00a0/p; remote\x00 x": ":2: the line has a no-break",
	} {
		_, err := mosquitto.Import(save(t, t.TempDir(), "m.conf", config), mosquitto.Options{})
		if err == nil || !strings.Contains(err.Error(), "m.conf"+want) || strings.Contains(err.Error(), "5ec2e7") {
			t.Errorf("%q: got %v, want %s", config, err, want)
		}
	}
}

// FuzzImport holds that whatever is converted is a configuration that Weir takes, but for its files.
func FuzzImport(f *testing.F) {
	f.Add(strings.ReplaceAll(bridged, "; ", "\n"))
	f.Add("per_listener_settings true\nport 1\nbind_address ::1\nlistener 2 h\nprotocol websockets\nwebsockets_origin http://h\nmax_keepalive 9\nallow_anonymous true")
	f.Add("plugin_load a mosquitto_acl_file.so\nplugin_opt_acl_file a\nlistener 1\nplugin_use a\nconnection a/b\naddress h\nnotification_topic s\ntopic + both 1 a/ b/")
	path := filepath.Join(f.TempDir(), "m.conf")
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(text, "include_dir") || strings.Contains(text, "use_username") { // which would read this machine's files
			return
		}
		Check(t, os.WriteFile(path, []byte(text), 0o644))
		result, err := mosquitto.Import(path, mosquitto.Options{})
		if err != nil {
			return
		}
		config := decode(t, result)
		if !strings.Contains(text, "allow_anonymous") && slices.ContainsFunc(config.Listeners, func(l weir.ListenerConfig) bool {
			return *l.AllowAnonymous && !strings.Contains(l.URL, "//127.0.0.1:")
		}) {
			t.Fatalf("it lets anyone in:\n%s", result.Config)
		}
		var mistake *weir.ConfigError
		if len(result.Files) == 0 && errors.As(config.Check(), &mistake) {
			t.Fatalf("%v in:\n%s", mistake, result.Config)
		}
	})
}
