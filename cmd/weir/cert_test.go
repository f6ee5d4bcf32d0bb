package main

import (
	"crypto/x509"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"weir/broker/transport"
	"weir/internal/pki"
	. "weir/test/harness"
)

// site runs weir cert in a folder of its own.
type site struct {
	t   *testing.T
	dir string
}

func newSite(t *testing.T) site {
	s := site{t, filepath.Join(t.TempDir(), "certs")}
	s.run("ca")
	return s
}

func (s site) in(name string) string { return filepath.Join(s.dir, name) }

func (s site) read(name string) string { return string(Must(os.ReadFile(s.in(name)))(s.t)) }

func (s site) run(args ...string) (certs []certificate) {
	s.t.Helper()
	out := Must(runWeir(s.t, append([]string{"cert", "--json", "--dir", s.dir}, args...)...))(s.t)
	Check(s.t, json.Unmarshal([]byte(out), &certs))
	return certs
}

func (s site) refuses(cause string, args ...string) {
	s.t.Helper()
	if _, err := runWeir(s.t, append([]string{"cert", "--dir", s.dir}, args...)...); err == nil || !strings.Contains(err.Error(), cause) {
		s.t.Errorf("%q: got %v, want %q", args, err, cause)
	}
}

func (s site) revoked() (names []string) {
	for _, c := range s.run("list") {
		if !c.Revoked.IsZero() {
			names = append(names, c.Name)
		}
	}
	return names
}

func TestCertificatesServeTheirOwnPurposeAlone(t *testing.T) {
	s := newSite(t)
	Equal(t, "hosts", s.run("server", "GW.example.", "10.0.0.7,[fd00::7]")[0].Hosts, []string{"gw.example", "localhost", "10.0.0.7", "fd00::7", "127.0.0.1", "::1"})
	Equal(t, "a life within the CA's", s.run("client", "press-1", "--valid-for", "40000d")[0].Expires, s.run("list")[0].Expires)
	roots := Must(transport.LoadPool(s.in("ca.pem")))(t)
	for name, own := range map[string]x509.ExtKeyUsage{"server": x509.ExtKeyUsageServerAuth, "press-1": x509.ExtKeyUsageClientAuth} {
		leaf := Must(transport.LoadKeyPair(s.in(name+".pem"), s.in(name+".key")))(t)[0].Leaf
		for _, use := range []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth} {
			_, err := leaf.Verify(x509.VerifyOptions{Roots: roots, KeyUsages: []x509.ExtKeyUsage{use}})
			Equal(t, fmt.Sprint(name, " for use ", use), err == nil, use == own)
		}
	}
	for _, key := range []string{"ca.key", "server.key", "press-1.key"} {
		Equal(t, key, Must(os.Stat(s.in(key)))(t).Mode(), 0o600)
	}
}

func TestASetgidFolderSharesEveryKeyButTheCAs(t *testing.T) {
	s := site{t, t.TempDir()}
	Check(t, os.Chmod(s.dir, 0o750|os.ModeSetgid))
	s.run("ca")
	s.run("server")
	Equal(t, "the server's", Must(os.Stat(s.in("server.key")))(t).Mode(), 0o640)
	Equal(t, "the CA's", Must(os.Stat(s.in("ca.key")))(t).Mode(), 0o600)
}

func TestCertReplacesAKeyOnlyWhenAsked(t *testing.T) {
	s := newSite(t)
	s.run("server", "one.example")
	ca, key, cert := s.read("ca.key"), s.read("server.key"), s.read("server.pem")
	s.refuses("never replaced", "ca")
	s.refuses("--force", "server")
	for _, name := range []string{"ca", "CRL", "../ca", ".x"} {
		s.refuses("cannot name a file", "client", "--force", name)
	}
	s.refuses("printable", "client", "a\nb")
	s.refuses("no scheme or port", "server", "--force", "gw:8883")
	s.refuses("no scheme or port", "server", "--force", "10.0.0.256")
	s.refuses("some time", "server", "--force", "--valid-for", "0s")
	s.refuses("cannot change", "client", "--renew", "server")
	Equal(t, "untouched", s.read("ca.key") == ca && s.read("server.key") == key && s.read("server.pem") == cert, true)

	hosts := s.run("server", "--renew", "two.example")[0].Hosts
	Equal(t, "renewed", s.read("server.key") == key && s.read("server.pem") != cert && slices.Contains(hosts, "one.example") && slices.Contains(hosts, "two.example"), true)
	s.run("server", "--force", "two.example")
	Equal(t, "replaced", s.read("server.key") != key, true)
}

func TestRevokingFindsEveryCertificateOfAKeyOrAName(t *testing.T) {
	s := newSite(t)
	s.run("client", "renewed", "moved", "replaced")
	s.run("client", "--renew", "renewed")
	Equal(t, "by file", len(s.run("revoke", s.in("renewed.pem"))), 2)
	s.refuses("is revoked", "client", "--renew", "renewed")
	Check(t, os.Remove(s.in("moved.pem")))
	Equal(t, "by name", len(s.run("revoke", "moved")), 1)
	Equal(t, "again", len(s.run("revoke", "moved")), 0)
	old := pki.Serial(Must(pki.ReadCertificates(s.in("replaced.pem")))(t)[0])
	s.run("client", "--force", "replaced")
	Equal(t, "by serial", s.run("revoke", strings.ToLower(old))[0].Serial, old)
	Equal(t, "revoked", s.revoked(), []string{"moved", "renewed", "renewed", "replaced"})

	other := newSite(t)
	other.run("client", "stranger")
	s.refuses("not issued by", "revoke", other.in("stranger.pem"))
	s.refuses("the CA itself", "revoke", s.in("ca.pem"))
	s.refuses("is not a file", "revoke", "nobody")
	Check(t, os.Remove(s.in("crl.pem")))
	s.refuses("put a copy of it back", "revoke", "replaced")
}

func TestRevocationsAtOnceAreAllKept(t *testing.T) {
	s, names := newSite(t), strings.Fields("a b c d e f")
	s.run(append([]string{"client"}, names...)...)
	var all sync.WaitGroup
	for _, name := range names {
		ca := Must(pki.Open(s.dir))(t)
		all.Go(func() {
			if _, err := ca.Revoke(name); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	Equal(t, "revoked", s.revoked(), names)
}
