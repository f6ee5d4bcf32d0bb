package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"weir/broker/auth"
	"weir/internal/load"
	"weir/test/rig"
)

const aclRules = 100

// guard is what a broker needs to serve TLS or WebSocket, and to ask for a login under an ACL.
type guard struct {
	rig.PKI
	// scheme is mqtts or ws.
	scheme, address string
	// These are empty if anybody may do anything.
	passwords, acl string
}

// settings writes the files into a broker's own words for them.
func (g guard) settings(forLogins, forTLS, forWebSocket string) (logins, listener string) {
	if g.acl != "" {
		logins = fmt.Sprintf(forLogins, g.passwords, g.acl)
	}
	if g.scheme == "ws" {
		return logins, forWebSocket
	}
	return logins, fmt.Sprintf(forTLS, g.ServerCert, g.ServerKey)
}

func (g guard) url() string { return g.scheme + "://" + g.address }

func (g guard) forWeir() string {
	logins, listener := g.settings("[auth]\npassword_file = %q\nacl_file = %q\n", "cert_file = %q\nkey_file = %q\n", "")
	return fmt.Sprintf("%s[[listener]]\nurl = %q\n%s", logins, g.url(), listener)
}

func (g guard) forMosquitto() string {
	logins, listener := g.settings("password_file %s\nacl_file %s\n", "certfile %s\nkeyfile %s\n", "protocol websockets\n")
	return logins + listening("listener {port} {host}\n", g.address) + listener
}

func (g guard) forFlashMQ() string {
	logins, listener := g.settings("mosquitto_password_file %s\nmosquitto_acl_file %s", "protocol mqtt\nfullchain %s\nprivkey %s", "protocol websockets")
	return listening(fmt.Sprintf(flashMQConfig, logins, listener), g.address)
}

func newGuard(dir, scheme string, logins bool) (g guard, err error) {
	g = guard{scheme: scheme, address: rig.FreeAddress()}
	if g.PKI, err = rig.NewPKI(dir); !logins {
		return g, err
	}
	g.passwords, g.acl = filepath.Join(dir, "passwd"), filepath.Join(dir, "acl")
	// The rule that lets the readings through is the last.
	var rules strings.Builder
	for i := range aclRules - 1 {
		fmt.Fprintf(&rules, "topic %s plant/+/%s-%d/#\n", []string{"read", "write", "deny"}[i%3], []string{"alarm", "setpoint"}[i%2], i)
	}
	return g, errors.Join(err,
		os.WriteFile(g.acl, []byte("user bench\n"+rules.String()+"topic readwrite plant/+/reading\n"), 0o600),
		os.WriteFile(g.passwords, []byte("bench:"+auth.Hash("secret", true)+"\n"), 0o600))
}

// guardedRow is a stream through a listener of another scheme.
func (b *bench) guardedRow(name, scheme string, logins bool, s load.Stream) row {
	return row{name: name + ": deliveries/s", costed: true, measure: func(p peer) ([]float64, error) {
		if p.guarded == nil {
			return nil, errNotApplicable
		}
		dir, err := os.MkdirTemp(b.dir, "")
		if err != nil {
			return nil, err
		}
		g, err := newGuard(dir, scheme, logins)
		config, tlsErr := g.Client()
		if err = errors.Join(err, tlsErr); err != nil {
			return nil, err
		}
		p.prepare = func(dir, _ string) (*rig.Process, error) {
			process, err := p.guarded(dir, g)
			if err == nil {
				process.Address = g.address
			}
			return process, err
		}
		return b.with(p, "", func(on broker) ([]float64, error) {
			on.target.URL, on.target.Client.Dialer.TLS = g.url(), config
			if logins {
				on.target.Client.Username, on.target.Client.Password = "bench", "secret"
			}
			return on.stream(s)
		})
	}}
}
