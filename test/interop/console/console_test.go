//go:build interop

// Package console_test drives the console in Chromium. Each test sets up a
// gateway and runs one of the scripts here, which may ask it for the steps that
// a browser cannot take.
package console_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"weir/broker/auth"
	"weir/broker/mqtt/wire"
	. "weir/test/harness"
	"weir/test/rig"
)

const (
	password = "correct horse"
	// hostile is in a client id, a topic, a payload, a header and a queue's name.
	hostile = "<img src=x onerror=alert(1)>\u202egpj.exe&amp;\"'%?=WWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWW"
)

const config = `
[auth]
password_file = "passwords"
acl_file = "acl"
admins = ["admin"]

[[listener]]
url = "http://%s"

[[listener]]
url = "https://%s"
cert_file = %q
key_file = %q
client_ca_file = %q
certificate_identity = "common-name"

[[listener]]
url = "stomp://%s"

[[listener]]
url = "mqttsn://%s"

[[queue]]
name = "jobs"
max_attempts = 1
retention = "1h"

[[bridge]]
name = "dc"
servers = [%q, %q]

[[bridge.out]]
name = "readings"
filter = "plant/#"
`

var binary string

func TestMain(m *testing.M) {
	if out, err := exec.Command("./install").CombinedOutput(); err != nil {
		fmt.Fprintf(os.Stderr, "installing the browser's driver: %v\n%s", err, out)
		os.Exit(1)
	}
	WithBinary(m, &binary)
}

// site is a gateway with a bridge to two others.
type site struct {
	t                  *testing.T
	gateway            *rig.Process
	upstreams          [2]*rig.Process
	http, https, stomp string
	pki                rig.PKI
}

func newSite(t *testing.T) *site {
	t.Helper()
	s := &site{t: t, http: rig.FreeAddress(), https: rig.FreeAddress(), stomp: rig.FreeAddress()}
	for i := range s.upstreams {
		s.upstreams[i] = Run(rig.NewWeir(binary, t.TempDir(), ""))(t)
	}
	dir, hash := t.TempDir(), auth.Hash(password, true)
	s.pki = Must(Must(rig.NewPKI(t.TempDir()))(t).For("admin"))(t)
	Check(t, os.WriteFile(filepath.Join(dir, "passwords"), fmt.Appendf(nil, "admin:%s\nclerk:%[1]s\nsensor:%[1]s\n", hash), 0o600))
	Check(t, os.WriteFile(filepath.Join(dir, "acl"), []byte("user sensor\ntopic readwrite #\nqueue send,consume,create #\nuser clerk\nqueue manage jobs\n"), 0o600))
	s.gateway = Run(rig.NewWeir(binary, dir, fmt.Sprintf(config, s.http, s.https, s.pki.ServerCert, s.pki.ServerKey, s.pki.CA, s.stomp, rig.FreeAddress(),
		s.upstreams[0].URL(), s.upstreams[1].URL())))(t)
	return s
}

func (s *site) connect(id string, options ...Option) *Peer {
	login := func(p *wire.Packet) {
		p.Connect.UsernameFlag, p.Connect.Username, p.Connect.PasswordFlag, p.Connect.Password = true, []byte("sensor"), true, []byte(password)
	}
	return Connect(s.t, s.gateway.Address, wire.V5, id, append(options, login)...)
}

// populate gives the gateway clients, a session, retained values, jobs and dead letters.
func (s *site) populate() {
	press := s.connect("press-1", Expiry(3600)).Subscribe("commands/press-1/#", 1)
	press.Publish(Retained("plant/press/state", "running"))
	press.Publish(Retained("plant/oven/recipe", `{"serial":12345678901234567890,"steps":[1,2]}`))
	press.Publish(Retained("plant/oven/raw", "\xff\x00AB"))
	s.connect("laptop", Expiry(3600)).Subscribe("alarm/#", 1).Leave()
	s.connect(hostile).Subscribe(hostile+"/in", 1).Publish(Retained(hostile, hostile+"\x1b[31m\r\n\u200b"))
	worker := ConnectStomp(s.t, s.stomp, "login:sensor", "passcode:"+password)
	worker.Send("/queue/jobs", hostile+"\r\n", "line:0", hostile+":"+hostile).Subscribe("/queue/jobs", "id:1", "ack:client-individual")
	worker.Settle("NACK", worker.Message()).Do("UNSUBSCRIBE", "", "id:1")
	for i := range 60 {
		worker.Send("/queue/jobs", fmt.Sprintf(`{"order":%d}`, i), fmt.Sprintf("line:%d", i%3))
	}
}

// step does what a script asks for, and returns the answer.
func (s *site) step(name string) string {
	switch name {
	case "populate":
		s.populate()
	case "link":
		out := Must(exec.CommandContext(s.t.Context(), binary, "console", "--config", filepath.Join(s.gateway.Dir, "config")).Output())(s.t)
		return strings.Fields(string(out))[0]
	case "cut":
		s.upstreams[0].Kill()
		s.upstreams[1].Kill()
	case "mend":
		Check(s.t, s.upstreams[0].Start())
	case "stop":
		s.gateway.Kill()
	case "start":
		Check(s.t, s.gateway.Start())
	case "spoil":
		Check(s.t, os.WriteFile(filepath.Join(s.gateway.Dir, "acl"), []byte("nonsense\n"), 0o600))
	default:
		s.t.Fatalf("the script asks for %q", name)
	}
	return ""
}

// drive runs a script against a new site.
func drive(t *testing.T, script string) {
	t.Helper()
	s := newSite(t)
	cmd := exec.CommandContext(t.Context(), "node", script)
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) } // so that it closes its browser
	settings := Must(json.Marshal(map[string]string{
		"http": "http://" + s.http, "https": "https://" + s.https, "cert": s.pki.ClientCert, "key": s.pki.ClientKey,
		"password": password, "hostile": hostile, "chromium": Must(exec.LookPath("chromium"))(t),
	}))(t)
	cmd.Env = append(os.Environ(), "SITE="+string(settings), "NODE_PATH="+Must(filepath.Abs("../../../bin/peers/console/node_modules"))(t))
	cmd.Stderr = t.Output()
	answers, requests := Must(cmd.StdinPipe())(t), bufio.NewScanner(Must(cmd.StdoutPipe())(t))
	Check(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	for requests.Scan() && requests.Text() != "done" {
		fmt.Fprintln(answers, s.step(requests.Text()))
	}
	if requests.Text() != "done" {
		t.Fatalf("%s did not reach its end", script)
	}
	Check(t, cmd.Wait())
}

func TestLoginsAndWhatOtherSitesGet(t *testing.T) { drive(t, "access.cjs") }

func TestEveryPageAtBothWidthsWithHostileText(t *testing.T) { drive(t, "pages.cjs") }

func TestEveryActionFromTheKeyboard(t *testing.T) { drive(t, "actions.cjs") }

func TestOutagesAndLiveUpdates(t *testing.T) { drive(t, "live.cjs") }
