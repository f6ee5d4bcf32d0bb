//go:build interop

// Package interop_test runs Weir with real programs, which test/peers/install installs.
package interop_test

import (
	"bufio"
	"fmt"
	"net"
	"os/exec"
	"strings"
	"testing"

	"weir/internal/load"
	. "weir/test/harness"
	"weir/test/rig"
)

var binary string

func TestMain(m *testing.M) { WithBinary(m, &binary) }

func startWeir(t *testing.T, config string, args ...any) *rig.Process {
	t.Helper()
	return Run(rig.NewWeir(binary, t.TempDir(), fmt.Sprintf(config, args...)))(t)
}

func startMosquitto(t *testing.T, config string, args ...any) *rig.Process {
	t.Helper()
	return Run(rig.NewMosquitto("mosquitto", t.TempDir(), fmt.Sprintf(config, args...)))(t)
}

// tool returns a command that runs mosquitto_pub or mosquitto_sub against an address.
func tool(t *testing.T, name, address, args string) *exec.Cmd {
	host, port, _ := net.SplitHostPort(address)
	return exec.CommandContext(t.Context(), name, append([]string{"-h", host, "-p", port}, strings.Fields(args)...)...)
}

func run(t *testing.T, name, address, args string) string {
	t.Helper()
	out, err := tool(t, name, address, args).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %s: %v\n%s", name, args, err, out)
	}
	return string(out)
}

// listener returns Mosquitto's words for a listener at an address.
func listener(address string) string {
	host, port, _ := net.SplitHostPort(address)
	return "listener " + port + " " + host
}

func TestMosquittoClientsInEveryVersionWithCertificates(t *testing.T) {
	t.Parallel()
	pki, secure := Must(rig.NewPKI(t.TempDir()))(t), rig.FreeAddress()
	p := startWeir(t, "[[listener]]\nurl = \"mqtts://%s\"\ncert_file = %q\nkey_file = %q\nclient_ca_file = %q", secure, pki.ServerCert, pki.ServerKey, pki.CA)
	certs := fmt.Sprintf(" --cafile %s --cert %s --key %s", pki.CA, pki.ClientCert, pki.ClientKey)
	for _, version := range []string{"31", "311", "5"} {
		session := fmt.Sprintf("-V mqttv%s -c -i s%s -q 2 -t v%s/#", version, version, version) + certs
		run(t, "mosquitto_sub", secure, session+" -E")
		for qos := 1; qos <= 2; qos++ {
			run(t, "mosquitto_pub", secure, fmt.Sprintf("-V mqttv%s -q %d -t v%s/a -m m%d", version, qos, version, qos)+certs)
		}
		p.Kill()
		Check(t, p.Start())
		Equal(t, version, run(t, "mosquitto_sub", secure, session+" -C 2 -W 30 -F %q:%p"), "1:m1\n2:m2\n")
	}
	run(t, "mosquitto_pub", p.Address, "-V 5 -r -q 1 -t state -m on -D publish user-property k v -D publish content-type text/plain")
	Equal(t, "properties", run(t, "mosquitto_sub", p.Address, "-V 5 -t state -C 1 -W 30 -F %r,%P,%C,%p"), "1,k:v,text/plain,on\n")
}

func TestBridgeToMosquittoFailsOverFromTLSToWebSocket(t *testing.T) {
	t.Parallel()
	const total = 30000
	pki, secure, web := Must(rig.NewPKI(t.TempDir()))(t), rig.FreeAddress(), rig.FreeAddress()
	live := startMosquitto(t, "%s\ncafile %s\ncertfile %s\nkeyfile %s\nrequire_certificate true", listener(secure), pki.CA, pki.ServerCert, pki.ServerKey)
	backup := startMosquitto(t, "%s\nprotocol websockets\nsocket_domain ipv4", listener(web))
	var checker load.Checker
	Collect(t, load.Target{URL: live.URL()}, 1, &checker)
	Collect(t, load.Target{URL: backup.URL()}, 1, &checker)
	edge := startWeir(t, "[[bridge]]\nname = \"dc\"\nservers = [\"mqtts://%s\", \"ws://%s/mqtt\"]\nca_file = %q\ncert_file = %q\nkey_file = %q\n[[bridge.out]]",
		secure, web, pki.CA, pki.ClientCert, pki.ClientKey)
	Readings(t, load.Target{URL: edge.URL()}, 1, 128, 0, total/2)
	AwaitReadings(t, &checker, total/2)
	Equal(t, "the window that Mosquitto announces", Must(edge.Status())(t).Bridges[0].Window, 20)
	live.Kill()
	Readings(t, load.Target{URL: edge.URL()}, 1, 128, total/2, total)
	AwaitReadings(t, &checker, total)
}

func TestTwoWayBridgeToMosquittoGivesOneCopy(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"5", "3.1.1"} {
		upstream := startMosquitto(t, "")
		run(t, "mosquitto_pub", upstream.Address, "-q 1 -r -t plant/state -m retained")
		edge := startWeir(t, "[[bridge]]\nname = \"dc\"\nservers = [%q]\nmqtt_version = %q\n[[bridge.out]]\n[[bridge.in]]", upstream.URL(), version)
		var lines []*bufio.Reader
		expect := func(want string) {
			for _, reader := range lines {
				Equal(t, "version "+version, Must(reader.ReadString('\n'))(t), want+"\n")
			}
		}
		for _, address := range []string{upstream.Address, edge.Address} {
			sub := tool(t, "mosquitto_sub", address, "-q 1 -t plant/# -W 60")
			lines = append(lines, bufio.NewReader(Must(sub.StdoutPipe())(t)))
			Check(t, sub.Start())
		}
		expect("retained")
		for i, address := range []string{edge.Address, upstream.Address, edge.Address, upstream.Address} {
			run(t, "mosquitto_pub", address, fmt.Sprint("-q 1 -t plant/a -m ", i))
			expect(fmt.Sprint(i))
		}
	}
}

func TestMosquittoBridgesIntoWeir(t *testing.T) {
	t.Parallel()
	p := startWeir(t, "")
	var checker load.Checker
	Collect(t, load.Target{URL: p.URL()}, 1, &checker)
	edge := startMosquitto(t, "connection up\naddress %s\ntopic plant/# both 1\nnotifications false", p.Address)
	Eventually(t, "it has connected", func() bool { return len(Must(p.Status())(t).Clients) == 2 })
	Readings(t, load.Target{URL: edge.URL()}, 1, 128, 0, 2000)
	Equal(t, "repeats", AwaitReadings(t, &checker, 2000), 0)
}
