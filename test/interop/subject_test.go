//go:build interop

package interop_test

import (
	"path/filepath"
	"testing"

	"weir/broker/auth"
	"weir/internal/pki"
	. "weir/test/harness"
)

func TestACertificateIsNamedAsOpenSSLNamesIt(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "cert.pem")
	for subject, commonName := range map[string]string{
		"/C=GB/ST=a/L=b/O=Acme, Inc./OU=c/CN=press/emailAddress=a@b.example":       "press",
		"/CN=größe/O=Müller/DC=example/UID=7/serialNumber=5/street=x/postalCode=1": "größe",
		"/CN=first/CN=second/OU=one/OU=two":                                        "first",
		`/O=#a <b>; "c" \\ d\+e=f /CN=x+OU=y+title=z`:                              "x",
		"/SN=a/GN=b/initials=c/description=d/name=e/pseudonym=f/dnQualifier=g":     "",
	} {
		succeed(t, "openssl", "req", "-x509", "-utf8", "-multivalue-rdn", "-newkey", "ed25519", "-nodes", "-keyout", path+".key", "-out", path, "-subj", subject)
		cert := Must(pki.ReadCertificates(path))(t)[0]
		Equal(t, subject, "subject="+auth.SubjectOf(cert)+"\n", succeed(t, "openssl", "x509", "-in", path, "-noout", "-subject", "-nameopt", "RFC2253"))
		Equal(t, subject, auth.CommonNameOf(cert), commonName)
	}
}
