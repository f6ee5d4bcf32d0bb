//go:build interop

package interop_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"weir"
	"weir/bridge"
	"weir/broker/mqtt/wire"
	"weir/internal/mosquitto"
	. "weir/test/harness"
	"weir/test/rig"
)

// succeed runs a program, and returns its standard output.
func succeed(t *testing.T, program string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s%s", program, args, err, out, &stderr)
	}
	return string(out)
}

func saveIn(t *testing.T, dir, name, text string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	Check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	Check(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// importFile converts a mosquitto.conf, and prepares a gateway that is ready once it listens at the address.
func importFile(t *testing.T, conf, address string) (*rig.Process, mosquitto.Result) {
	t.Helper()
	dir := t.TempDir()
	config := filepath.Join(dir, "config")
	var report struct {
		mosquitto.Result
		Problems []string
	}
	Check(t, json.Unmarshal([]byte(succeed(t, binary, "import", "mosquitto", conf, "--json", "--output", config, "--data-dir", filepath.Join(dir, "data"))), &report))
	Equal(t, "problems, and what is left out", append(report.Problems, report.LeftOut...), nil)
	return &rig.Process{Address: address, Dir: dir, Args: []string{binary, "serve", "--config", config}}, report.Result
}

// moveTo puts a gateway's one listener at a free address, as this machine may have a broker of its own.
func moveTo(t *testing.T, p *rig.Process, from string) *rig.Process {
	t.Helper()
	before, after, found := strings.Cut(string(Must(os.ReadFile(filepath.Join(p.Dir, "config")))(t)), from)
	Equal(t, "it listens at "+from+" alone", found && !strings.Contains(after, "[[listener]]"), true)
	saveIn(t, p.Dir, "config", before+p.URL()+after)
	return Run(p, nil)(t)
}

// mosquittoExample returns the mosquitto.conf that lists every setting.
func mosquittoExample(t *testing.T) string {
	const path = "/usr/share/doc/mosquitto/examples/mosquitto.conf"
	if text, err := os.ReadFile(path); err == nil {
		return string(text)
	}
	return string(Must(os.ReadFile("../../bin/peers/mosquitto" + path))(t)) // where a system leaves out its documentation
}

func TestMosquittosOwnConfigurationsImportAndRun(t *testing.T) {
	t.Parallel()
	example := mosquittoExample(t)
	// It is all comments, and those without a space are the settings with their defaults.
	settings, _, _ := strings.Cut(example, "#connection <name>")
	defaults := strings.Join(regexp.MustCompile(`(?m)^#[a-z_]+ [^<\n]+$`).FindAllString(settings, -1), "\n")
	defaults = strings.ReplaceAll(defaults, "#", "") + "\nallow_anonymous true\n"
	for name, conf := range map[string]string{
		"Debian's": "/etc/mosquitto/mosquitto.conf", "the example": saveIn(t, t.TempDir(), "m.conf", example), "its defaults": saveIn(t, t.TempDir(), "m.conf", defaults),
	} {
		p, report := importFile(t, conf, rig.FreeAddress())
		moveTo(t, p, weir.DefaultMQTT)
		run(t, "mosquitto_pub", p.Address, "-q 1 -r -t plant/state -m on")
		Equal(t, name, run(t, "mosquitto_sub", p.Address, "-t plant/# -C 1 -W 60"), "on\n")
		if name == "its defaults" {
			Equal(t, "most of its settings are there", len(report.Lines) > 30, true)
		}
		for _, line := range report.Lines {
			Equal(t, line.Text+" is known", strings.Contains(line.Note, "no such setting"), false)
		}
	}
}

func TestAMosquittoWithTLSAndTwoBridgesMovesToWeir(t *testing.T) {
	t.Parallel()
	dir, plain, secure, centre := t.TempDir(), rig.FreeAddress(), rig.FreeAddress(), rig.FreeAddress()
	host, _, _ := strings.Cut(secure, ":")
	certs := func(args ...string) { succeed(t, binary, append([]string{"cert", "--dir", dir}, args...)...) }
	certs("ca")
	certs("server", host)
	certs("client", "edge", "press", "stolen")
	certs("revoke", "stolen")
	in := strings.NewReplacer("@", dir+"/").Replace
	succeed(t, "mosquitto_passwd", "-c", "-b", in("@passwd"), "hmi", "pass word")
	const serve = "cafile @ca.pem\ncertfile @server.pem\nkeyfile @server.key\ncrlfile @crl.pem\nrequire_certificate true\nuse_identity_as_username true\n"
	dc, cloud := startMosquitto(t, "%s\n%s", listener(centre), in(serve)), startMosquitto(t, "password_file %s", in("@passwd"))

	saveIn(t, dir, "acl", "user hmi\ntopic read #\ntopic read $SYS/#\n\npattern write plant/%u/#\n")
	saveIn(t, dir, "conf.d/bridges.conf", in(fmt.Sprintf(`connection dc
address %s %s
bridge_cafile @ca.pem
bridge_certfile @edge.pem
bridge_keyfile @edge.key
remote_clientid line-7
topic plant/# out 1 "" sites/7/
topic # in 1 cmd/ sites/7/cmd/

connection cloud
address %s
bridge_protocol_version mqttv50
remote_username hmi
remote_password pass word
topic plant/+/alarm out 2
`, rig.FreeAddress(), centre, cloud.Address)))
	conf := saveIn(t, dir, "mosquitto.conf", in("persistence true\npassword_file @passwd\nacl_file @acl\n"+listener(plain)+"\n"+listener(secure)+"\n"+serve+"include_dir @conf.d\n"))
	p, _ := importFile(t, conf, plain)
	Equal(t, "the mode of a file with a password", Must(os.Stat(filepath.Join(p.Dir, "config")))(t).Mode(), 0o600)
	Run(p, nil)(t)

	atCentre, inCloud := Connect(t, dc.Address, wire.V5, "centre").Subscribe("sites/+/plant/#", 1), Connect(t, cloud.Address, wire.V5, "cloud").Subscribe("plant/#", 1)
	hmi := Connect(t, plain, wire.V5, "hmi", login{"hmi", "pass word", ""}.option).Subscribe("$SYS/broker/connection/line-7/state", 0)
	Eventually(t, "the bridge says that it is up", func() bool { return string(hmi.Message().Payload) == "1" })
	client := func(name string) string {
		return in(fmt.Sprintf("-V 5 -q 1 --cafile @ca.pem --cert @%s.pem --key @%[1]s.key ", name))
	}
	run(t, "mosquitto_pub", secure, client("press")+"-t plant/press/temp -m 21.5")
	run(t, "mosquitto_pub", secure, client("press")+"-t plant/press/alarm -m hot")
	Equal(t, "topic", atCentre.Take("21.5").Topic, "sites/7/plant/press/temp")
	atCentre.Take("hot")
	Equal(t, "topic", inCloud.Take("hot").Topic, "plant/press/alarm")
	hmi.Subscribe("cmd/#", 1)
	atCentre.Publish(Retained("sites/7/cmd/stop", "now"))
	Equal(t, "topic", hmi.Take("now").Topic, "cmd/stop")

	// The doctor finds the first server down, and disturbs neither link.
	out, err := exec.Command(binary, "doctor", "--json", "--config", filepath.Join(p.Dir, "config")).Output()
	var diagnosis struct{ Findings []weir.Finding }
	Check(t, json.Unmarshal(out, &diagnosis))
	failed := slices.DeleteFunc(diagnosis.Findings, func(f weir.Finding) bool { return f.Severity != weir.Failed || !strings.HasPrefix(f.Subject, "bridge") })
	Equal(t, fmt.Sprintf("one server fails: %s", out), err != nil && len(failed) == 1 && failed[0].Check == "TCP", true)
	for _, b := range Must(p.Status())(t).Bridges {
		Equal(t, b.Name, fmt.Sprint(b.State, b.Connects), bridge.Connected+"1")
	}

	for _, address := range []string{secure, centre} {
		Equal(t, "a revoked certificate is refused at "+address, tool(t, "mosquitto_pub", address, client("stolen")+"-t plant/stolen/a -m 1").Run() != nil, true)
	}
	Equal(t, "an anonymous client is refused", tool(t, "mosquitto_pub", plain, "-t a -m 1").Run() != nil, true)
	verify := []string{"verify", "-x509_strict", "-crl_check", "-CAfile", in("@ca.pem"), "-CRLfile", in("@crl.pem")}
	succeed(t, "openssl", append(verify, "-purpose", "sslserver", "-verify_ip", host, in("@server.pem"))...)
	succeed(t, "openssl", append(verify, "-purpose", "sslclient", in("@press.pem"))...)
	out, _ = exec.Command("openssl", append(verify, in("@stolen.pem"))...).CombinedOutput()
	Equal(t, "OpenSSL sees the revocation", strings.Contains(string(out), "certificate revoked"), true)
}
