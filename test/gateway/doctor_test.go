package gateway_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"weir"
	"weir/bridge"
	"weir/broker/mqtt/wire"
	"weir/internal/pki"
	. "weir/test/harness"
	"weir/test/rig"
)

func diagnose(t *testing.T, g *Gateway, opts weir.DiagnoseOptions) []weir.Finding {
	found := (&weir.ConfigFile{Config: g.Config}).Diagnose(t.Context(), opts)
	for _, f := range found {
		if bad := f.Severity == weir.Warning || f.Severity == weir.Failed; bad != (f.Advice != "") || strings.Contains(fmt.Sprint(f), "5ec2e7") {
			t.Errorf("a finding lacks its advice, or shows a password: %+v", f)
		}
	}
	return found
}

// expectFinding looks for a finding, written as "subject: check severity", with some words in it.
func expectFinding(t *testing.T, found []weir.Finding, head string, words ...string) {
	t.Helper()
search:
	for _, f := range found {
		text := fmt.Sprintf("%s: %s %s %s %s", f.Subject, f.Check, f.Severity, f.Result, f.Advice)
		for _, word := range append(words, head) {
			if !strings.Contains(text, word) {
				continue search
			}
		}
		return
	}
	t.Errorf("wanted %q with %q among:\n%s", head, words, strings.ReplaceAll(fmt.Sprint(found), "} {", "\n"))
}

func TestDoctorNamesTheStepThatFails(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	ca, other := Must(rig.NewPKI(dir))(t), Must(rig.NewPKI(t.TempDir()))(t)
	secure, mutual, closed, stomp := rig.FreeAddress(), rig.FreeAddress(), rig.FreeAddress(), rig.FreeAddress()
	certs := fmt.Sprintf("cert_file = %q\nkey_file = %q\n", ca.ServerCert, ca.ServerKey)
	upstream := Start(t, "[mqtt]\nmax_packet_size = \"64KiB\"\n[[listener]]\nurl = \"mqtts://%s\"\n%s[[listener]]\nurl = \"mqtts://%s\"\n%sclient_ca_file = %q\n"+
		"[[listener]]\nurl = \"mqtt://%s\"\nallow_anonymous = false\n[[listener]]\nurl = \"stomp://%s\"", secure, certs, mutual, certs, ca.CA, closed, stomp)
	silent := Must(net.Listen("tcp", rig.FreeAddress()))(t)
	defer func() { _ = silent.Close() }()
	trust := fmt.Sprintf("ca_file = %q\n", ca.CA)
	for _, c := range []struct{ server, settings, head, words string }{
		{"mqtts://" + secure, trust, "limits ok", "64 KiB"},
		{"mqtts://" + secure, trust, "TLS ok", `TLS 1.3; the certificate of`},
		{"stomp://" + stomp, "", "login ok", "STOMP 1.2"},
		{"mqtt://upstream.invalid", "", "name failed", "resolv.conf"},
		{"mqtt://" + rig.FreeAddress(), "", "TCP failed", "refuses port"},
		{"mqtts://" + silent.Addr().String(), `timeout = "500ms"`, "failed", "no answer within 500ms"},
		{"mqtts://" + secure, fmt.Sprintf("ca_file = %q", other.CA), "TLS failed", "Set ca_file"},
		{"mqtts://" + secure, trust + `server_name = "other.example"`, "TLS failed", "is for localhost"},
		{"mqtts://" + upstream.Address, trust, "TLS failed", "Name its TLS port"},
		{"mqtts://" + mutual, trust, "login failed", "set cert_file and key_file"},
		{"mqtts://" + mutual, trust + fmt.Sprintf("cert_file = %q\nkey_file = %q", other.ClientCert, other.ClientKey), "login failed", "trusts the CA of cert_file"},
		{"mqtt://" + secure, "", "login failed", "write mqtts://"},
		{"mqtt://u:5ec2e7@" + closed, "", "login failed", "Check username and password"},
	} {
		g := Configure(t, "[[bridge]]\nname = \"dc\"\nservers = [%q]\n%s\n[[bridge.out]]", c.server, c.settings)
		g.Config.Resolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) { return nil, errors.New("no network") }}
		found := diagnose(t, g, weir.DiagnoseOptions{})
		if expectFinding(t, found, c.head, "bridge dc", c.words); strings.HasSuffix(c.head, "failed") {
			Equal(t, "the step that fails is the last", found[len(found)-1].Severity, weir.Failed)
		}
		expectFinding(t, found, "gateway: process warning")
		if _, err := os.Stat(g.Config.Storage.Dir); err == nil {
			t.Error("it made the data folder")
		}
	}
}

func TestDoctorLeavesTheBridgesSessionAlone(t *testing.T) {
	t.Parallel()
	live, backup := Start(t, "[mqtt]\nmax_packet_size = \"64KiB\""), Start(t, "")
	g := Start(t, "[[bridge]]\nname = \"dc\"\nservers = [%q, %q]\nstatus_topic = \"fleet\"\n[[bridge.in]]\nfilter = \"cmd/#\"", live.URL(), backup.URL())
	device, centre := Connect(t, g.Address, wire.V5, "device", Persistent).Subscribe("cmd/#", 1), Connect(t, live.Address, wire.V5, "centre")
	centre.Publish(Retained("cmd/first", "1"))
	device.Take("1")
	Eventually(t, "it is connected", func() bool { return g.Status().Bridges[0].State == bridge.Connected })

	found := diagnose(t, g, weir.DiagnoseOptions{})
	expectFinding(t, found, "gateway: process ok")
	expectFinding(t, found, live.URL()+": login ok", "the gateway has been logged in")
	expectFinding(t, found, live.URL()+": limits ok", "64 KiB")
	expectFinding(t, found, backup.URL()+": login ok", "accepted")
	Equal(t, "connections", g.Status().Bridges[0].Connects, 1)
	Equal(t, "what the backup was sent, or keeps", fmt.Sprint(backup.Status().Received, backup.Status().OfflineSessions), "0 0")

	device.Leave()
	g.Stop()
	centre.Publish(Text("cmd/second", 1, "2"))
	expectFinding(t, diagnose(t, g, weir.DiagnoseOptions{}), live.URL()+": login ok", "accepted")
	expectFinding(t, diagnose(t, g, weir.DiagnoseOptions{NoLogin: true}), live.URL()+": login skipped")
	device = Connect(t, g.Restart().Address, wire.V5, "device", Persistent)
	Eventually(t, "what the server kept has come", func() bool { return string(device.Message().Payload) == "2" })
}

func TestDoctorWarnsOfAServersLimits(t *testing.T) {
	t.Parallel()
	server := Must(net.Listen("tcp", rig.FreeAddress()))(t)
	defer func() { _ = server.Close() }()
	g := Configure(t, "[[bridge]]\nname = \"dc\"\nclient_id = \"edge\"\nservers = [\"mqtt://%s\"]\n[[bridge.out]]\nqos = 2", server.Addr())
	done := make(chan []weir.Finding, 1)
	go func() { done <- diagnose(t, g, weir.DiagnoseOptions{}) }()
	Check(t, Must(server.Accept())(t).Close()) // the TCP step
	hello := Accept(t, server, func(p *wire.Packet) {
		limits := &p.Properties
		limits.ReceiveMaximum, limits.MaximumQos, limits.MaximumQosFlag, limits.RetainAvailableFlag = 7, 1, true, true
	}).Hello.Connect
	Equal(t, "the probe", fmt.Sprint(hello.ClientIdentifier, " ", hello.Clean, hello.WillFlag), "edge-probe true false")
	expectFinding(t, <-done, "limits warning", "window of 7", "no retained", "QoS up to 1")
}

func TestDoctorChecksCertificatesPortsAndTheDisk(t *testing.T) {
	t.Parallel()
	ca := Must(rig.NewPKI(t.TempDir()))(t)
	_, ending, err := ca.Authority.Issue(pki.Request{Name: "ending", Hosts: []string{"localhost"}, Life: 10*24*time.Hour + time.Hour})
	Check(t, err)
	_, ended, err := ca.Authority.Issue(pki.Request{Name: "ended", Life: 2 * time.Second})
	Check(t, errors.Join(err, os.Chmod(ending.Key, 0o644)))
	g := Configure(t, "max_size = \"8MiB\"\n[[listener]]\nurl = \"mqtts://%s\"\ncert_file = %q\nkey_file = %q\nclient_ca_file = %q\ncrl_file = %q\n"+
		"[[bridge]]\nname = \"dc\"\nservers = [\"mqtts://%s\"]\ncert_file = %q\nkey_file = %q\n[[bridge.out]]",
		rig.FreeAddress(), ending.Cert, ending.Key, ca.CA, ca.CRL, rig.FreeAddress(), ended.Cert, ended.Key)
	other := Must(net.Listen("tcp", g.Address))(t)
	found := diagnose(t, g, weir.DiagnoseOptions{})
	expectFinding(t, found, "gateway: ports warning", g.Address+" is in use")
	expectFinding(t, found, "certificates: expiry warning", `"ending" expires in 10 days`)
	expectFinding(t, found, "certificates: expiry ok", "test CA")
	expectFinding(t, found, "certificates: CRL ok")
	expectFinding(t, found, "certificates: key warning", ending.Key)
	expectFinding(t, found, "clock: time", fmt.Sprint(time.Now().UTC().Year()/10))
	expectFinding(t, found, "disk: sync")
	expectFinding(t, found, "disk: outage", "is free")
	Check(t, other.Close())

	sensor, end := Connect(t, g.Restart().Address, wire.V5, "sensor"), Must(pki.ReadCertificates(ended.Cert))(t)[0].NotAfter
	Eventually(t, "the disk is filling, and the certificate has ended", func() bool {
		sensor.Publish(Text("plant/a", 1, Noise(1000)))
		hours := g.Status().OutageHours
		return hours != nil && *hours < 0.5 && time.Now().After(end)
	})
	found = diagnose(t, g, weir.DiagnoseOptions{})
	expectFinding(t, found, "certificates: expiry failed", `"ended" expired`)
	expectFinding(t, found, "disk: outage failed", "holds an outage of", "storage.max_size")

	g.Config.Bridges[0].CAFile = filepath.Join(t.TempDir(), "absent.pem")
	found = diagnose(t, g, weir.DiagnoseOptions{})
	expectFinding(t, found, "gateway: settings failed", "absent.pem")
	expectFinding(t, found, "bridge dc: servers skipped")
}
