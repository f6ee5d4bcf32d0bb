package main

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"

	"weir/broker/auth"
	"weir/broker/mqtt/client"
	"weir/broker/transport"
	"weir/internal/load"
	"weir/test/rig"
)

const aclRules = 100

// guard is what a broker needs to serve TLS, to a login, under an ACL.
type guard struct {
	rig.PKI
	address, passwords, acl string
}

func (g guard) forWeir() string {
	return fmt.Sprintf("[auth]\npassword_file = %q\nacl_file = %q\n[[listener]]\nurl = \"mqtts://%s\"\ncert_file = %q\nkey_file = %q\n",
		g.passwords, g.acl, g.address, g.ServerCert, g.ServerKey)
}

func (g guard) forMosquitto() string {
	host, port, _ := net.SplitHostPort(g.address)
	return fmt.Sprintf("password_file %s\nacl_file %s\nlistener %s %s\ncertfile %s\nkeyfile %s\n", g.passwords, g.acl, port, host, g.ServerCert, g.ServerKey)
}

func newGuard(dir string) (g guard, err error) {
	g = guard{address: rig.FreeAddress(), passwords: filepath.Join(dir, "passwd"), acl: filepath.Join(dir, "acl")}
	// The rule that lets the readings through is the last.
	var rules strings.Builder
	for i := range aclRules - 1 {
		fmt.Fprintf(&rules, "topic %s plant/+/%s-%d/#\n", []string{"read", "write", "deny"}[i%3], []string{"alarm", "setpoint"}[i%2], i)
	}
	g.PKI, err = rig.NewPKI(dir)
	return g, errors.Join(err,
		os.WriteFile(g.acl, []byte("user bench\n"+rules.String()+"topic readwrite plant/+/reading\n"), 0o600),
		os.WriteFile(g.passwords, []byte("bench:"+auth.Hash("secret", true)+"\n"), 0o600))
}

func (b *bench) secureRow(name string, s stream) row {
	return row{name: fmt.Sprintf("%s, with TLS, a login and %d ACL rules: deliveries/s", name, aclRules), measure: func(p peer) ([]float64, error) {
		if p.guarded == nil {
			return nil, errNotApplicable
		}
		dir, err := os.MkdirTemp(b.dir, "")
		if err != nil {
			return nil, err
		}
		g, err := newGuard(dir)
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
		return b.with(p, "", func(*rig.Process) ([]float64, error) {
			return s.run(load.Target{URL: "mqtts://" + g.address, Client: client.Options{Dialer: transport.Dialer{TLS: config}, Username: "bench", Password: "secret"}}, b.duration)
		})
	}}
}
