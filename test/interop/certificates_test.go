//go:build interop

package interop_test

import (
	"strings"
	"testing"

	"weir/broker/mqtt/wire"
	. "weir/test/harness"
	"weir/test/rig"
)

// A site's files are usually made with openssl, and not with weir cert.
func TestOpenSSLsCertificatesAndCRLMeanTheSameToMosquittoAndWeir(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	pki, in := Must(rig.NewPKI(dir))(t), strings.NewReplacer("@", dir+"/").Replace
	openssl := func(args string, more ...string) { succeed(t, "openssl", append(strings.Fields(in(args)), more...)...) }
	for name, subject := range map[string]string{
		"full": "/C=GB/O=Müller, Inc./CN=press/emailAddress=a@b.example", "twice": "/CN=press/CN=other", "nameless": "/O=plant", "revoked": "/CN=press",
	} {
		openssl("req -utf8 -newkey ed25519 -nodes -addext subjectAltName=DNS:press -keyout @"+name+".key -out @request -subj", subject)
		openssl("x509 -req -copy_extensions copy -in @request -CA @ca.pem -CAkey @ca.key -out @" + name + ".pem")
	}
	saveIn(t, dir, "index", "")
	saveIn(t, dir, "ca.cnf", in("[ca]\ndefault_ca = site\n[site]\ndatabase = @index\ndefault_md = sha256\ndefault_crl_days = 30\ncertificate = @ca.pem\nprivate_key = @ca.key\n"))
	openssl("ca -config @ca.cnf -revoke @revoked.pem")
	openssl("ca -config @ca.cnf -gencrl -out @version1.pem")
	saveIn(t, dir, "acl", `user press
topic write by/name
user emailAddress=a@b.example,CN=press,O=M\C3\BCller\, Inc.,C=GB
topic write by/subject
`)
	secure := in("\ncafile @ca.pem\ncertfile @server.pem\nkeyfile @server.key\ncrlfile @version1.pem\nrequire_certificate true\nacl_file @acl\n")
	for naming, want := range map[string]string{"use_identity_as_username true": "full by/name, twice by/name", "use_subject_as_username true": "full by/subject"} {
		theirs, ours := rig.FreeAddress(), rig.FreeAddress()
		// With no limit on its queues, Debian's 2.0.11 hangs up after each denial.
		Connect(t, startMosquitto(t, "max_queued_messages 1000\n%s", listener(theirs)+secure+naming).Address, wire.V5, "ready")
		gateway, _ := importFile(t, saveIn(t, dir, "mosquitto.conf", listener(ours)+secure+naming), ours)
		Run(gateway, nil)(t)
		for _, address := range []string{theirs, ours} {
			s, allowed := &site{t: t, version: wire.V5}, []string{}
			for _, name := range []string{"full", "twice", "nameless", "revoked"} {
				pki.ClientCert, pki.ClientKey = in("@"+name+".pem"), in("@"+name+".key")
				p, _ := s.enter(address, Must(pki.Client())(t), login{id: name})
				for _, topic := range []string{"by/name", "by/subject"} {
					if p != nil && !p.Acked(wire.Puback, p.Offer(Text(topic, 1, "x"))).Failed() {
						allowed = append(allowed, name+" "+topic)
					}
				}
			}
			Equal(t, naming+" at "+address, strings.Join(allowed, ", "), want)
		}
	}
}

func TestAPatternReplacesAPartOfALevel(t *testing.T) {
	t.Parallel()
	acl := saveIn(t, t.TempDir(), "acl", "# Its lines end with CR.\rpattern write s-%c/#\rpattern write x/#\rpattern deny x/%c-own\rpattern write a%u\r")
	p := Connect(t, startWeir(t, "[auth]\nacl_file = %q", acl).Address, wire.V5, "d1")
	for topic, want := range map[string]bool{"s-d1/a": true, "s-d2/a": false, "s-d1x/a": false, "s-%c/a": false, "x/d1-own": false, "x/d2-own": true, "a": false} {
		Equal(t, topic, !p.Acked(wire.Puback, p.Offer(Text(topic, 1, "x"))).Failed(), want)
	}
}
