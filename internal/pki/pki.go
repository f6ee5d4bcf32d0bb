// Package pki keeps a site's certificate authority in a folder: ca.pem, ca.key and
// crl.pem, a NAME.pem and NAME.key for each certificate, and a copy of each under
// issued/, by which it can be revoked after its own files have gone to their device.
//
// Keys are ECDSA P-256, which small devices have in hardware. A key is kept from
// other users, and is replaced only on request. Every file appears whole or not at all.
package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"weir/broker/transport"
	"weir/internal/safefile"
	"weir/internal/wallclock"
)

const (
	// backdating lets in a peer whose clock is behind, or is set to local time.
	backdating = 48 * time.Hour
	// maxName is RFC 5280's ub-common-name.
	maxName = 64

	authorityName = "ca"
	listName      = "crl"
	issuedDir     = "issued"
)

// ErrExists means that a key or certificate is in the way.
var ErrExists = errors.New("exists already")

// Files is where a certificate and its key are.
type Files struct{ Cert, Key string }

func filesOf(dir, name string) Files {
	return Files{filepath.Join(dir, name+".pem"), filepath.Join(dir, name+".key")}
}

// Authority is a CA with its key.
type Authority struct {
	Files
	Certificate *x509.Certificate
	// CRL is the path of its list of revoked certificates.
	CRL string

	dir string
	key crypto.Signer
}

// Create makes an authority, with an empty CRL. It never replaces one.
func Create(dir, name string, life time.Duration) (*Authority, error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	if now := time.Now(); now.UnixMilli() < wallclock.Earliest {
		return nil, fmt.Errorf("the clock says %s, so the CA would be out of date: set the clock first", Day(now))
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	a := &Authority{Files: filesOf(dir, authorityName), CRL: filesOf(dir, listName).Cert, dir: dir}
	unlock, err := safefile.Lock(dir)
	if err != nil {
		return nil, err
	}
	defer unlock()
	if err := absent(a.Key, a.Cert, a.CRL); err != nil {
		return nil, err
	}
	a.Certificate = &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotAfter: time.Now().Add(life),
		IsCA: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	}
	if a.key, err = newKey(); err == nil {
		a.Certificate, err = a.sign(a.Certificate, a.key, a.Files, true)
	}
	if err != nil {
		return nil, err
	}
	return a, a.publish(&x509.RevocationList{})
}

// Open reads the authority of a folder.
func Open(dir string) (*Authority, error) {
	a := &Authority{Files: filesOf(dir, authorityName), CRL: filesOf(dir, listName).Cert, dir: dir}
	pair, err := transport.LoadKeyPair(a.Cert, a.Key)
	if err != nil {
		return nil, err
	}
	if a.Certificate, a.key = pair[0].Leaf, pair[0].PrivateKey.(crypto.Signer); !a.Certificate.IsCA {
		return nil, fmt.Errorf("%s is not a CA's certificate", a.Cert)
	}
	return a, nil
}

// Request describes a certificate.
type Request struct {
	// Name is the common name, and names the files.
	Name string
	// Hosts makes it a server's, for these names and addresses. Otherwise it is a client's.
	Hosts []string
	// Life is cut short at the authority's own end.
	Life time.Duration
	Existing
}

// Existing says what to do if the name has a key already.
type Existing int

// The choices.
const (
	// Refuse fails with ErrExists.
	Refuse Existing = iota
	// Renew signs the same key again, for the same hosts and any new ones.
	Renew
	// Replace makes a new key.
	Replace
)

// Issue writes a certificate and its key.
func (a *Authority) Issue(r Request) (*x509.Certificate, Files, error) {
	files := filesOf(a.dir, r.Name)
	template, err := a.template(r)
	if err != nil {
		return nil, files, err
	}
	unlock, err := safefile.Lock(a.dir)
	if err != nil {
		return nil, files, err
	}
	defer unlock()
	var key crypto.Signer
	if r.Existing == Renew {
		key, err = a.renew(files, template)
	} else if key, err = newKey(); err == nil && r.Existing == Refuse {
		err = absent(files.Key, files.Cert)
	}
	if err != nil {
		return nil, files, err
	}
	cert, err := a.sign(template, key, files, r.Existing != Renew)
	return cert, files, err
}

func (a *Authority) template(r Request) (*x509.Certificate, error) {
	if err := checkName(r.Name); err != nil {
		return nil, err
	}
	if strings.ContainsAny(r.Name, `/\`) || r.Name[0] == '.' || strings.EqualFold(r.Name, authorityName) || strings.EqualFold(r.Name, listName) {
		return nil, fmt.Errorf("%q cannot name a file beside ca.pem and crl.pem: choose another name, with no slash or leading dot", r.Name)
	}
	now := time.Now()
	if now.Before(a.Certificate.NotBefore) || now.After(a.Certificate.NotAfter) {
		return nil, fmt.Errorf("the CA is valid from %s to %s, and the clock says %s: set the clock, or make a new CA",
			Day(a.Certificate.NotBefore), Day(a.Certificate.NotAfter), Day(now))
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: r.Name}, NotAfter: now.Add(min(r.Life, a.Certificate.NotAfter.Sub(now))),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	if len(r.Hosts) > 0 {
		template.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	}
	return template, addHosts(template, r.Hosts)
}

func addHosts(cert *x509.Certificate, hosts []string) error {
	hostName := regexp.MustCompile(`^(\*\.)?([a-z0-9_-]{1,63}\.)*[a-z0-9_-]*[a-z_-][a-z0-9_-]*$`)
	for _, host := range hosts {
		host = strings.TrimSuffix(strings.ToLower(strings.TrimSpace(host)), ".")
		ip, notIP := netip.ParseAddr(strings.Trim(host, "[]"))
		if notIP == nil {
			host = ip.WithZone("").Unmap().String()
		}
		switch {
		case slices.Contains(Hosts(cert), host):
		case notIP == nil:
			cert.IPAddresses = append(cert.IPAddresses, ip.AsSlice())
		case hostName.MatchString(host):
			cert.DNSNames = append(cert.DNSNames, host)
		default:
			return fmt.Errorf("%q is not a host name or an IP address: write it in ASCII, with no scheme or port", host)
		}
	}
	return nil
}

// renew returns the key of an earlier certificate, and adds its hosts to the template.
func (a *Authority) renew(files Files, template *x509.Certificate) (crypto.Signer, error) {
	pair, err := transport.LoadKeyPair(files.Cert, files.Key)
	if err != nil {
		return nil, fmt.Errorf("renewing needs the certificate and its key: %w", err)
	}
	list, err := a.list()
	switch old := pair[0].Leaf; {
	case err != nil:
		return nil, err
	case !withRevocation(list, old).Revoked.IsZero():
		return nil, fmt.Errorf("%s is revoked, so its key must be replaced and not renewed", files.Cert)
	case (len(Hosts(old)) > 0) != (len(Hosts(template)) > 0):
		return nil, fmt.Errorf("%s cannot change between a client's and a server's when it is renewed", files.Cert)
	}
	return pair[0].PrivateKey.(crypto.Signer), addHosts(template, Hosts(pair[0].Leaf))
}

func newKey() (crypto.Signer, error) { return ecdsa.GenerateKey(elliptic.P256(), rand.Reader) }

func (a *Authority) sign(template *x509.Certificate, key crypto.Signer, files Files, keyIsNew bool) (*x509.Certificate, error) {
	if !template.NotAfter.After(time.Now()) {
		return nil, errors.New("a certificate must be valid for some time")
	}
	template.NotBefore, template.BasicConstraintsValid = time.Now().Add(-backdating), true
	der, err := x509.CreateCertificate(rand.Reader, template, a.Certificate, key.Public(), a.key)
	if err != nil {
		return nil, err
	}
	cert, err := x509.ParseCertificate(der)
	if err == nil && !cert.IsCA { // first, so that none exists that cannot be revoked
		if err = os.MkdirAll(filepath.Join(a.dir, issuedDir), 0o755); err == nil {
			err = writePEM(filesOf(filepath.Join(a.dir, issuedDir), Serial(cert)).Cert, "CERTIFICATE", der, 0o644)
		}
	}
	if err != nil {
		return nil, err
	}
	if keyIsNew {
		mode := safefile.SecretMode(files.Key)
		if cert.IsCA { // which no gateway needs
			mode = 0o600
		}
		secret, err := x509.MarshalPKCS8PrivateKey(key)
		if err == nil {
			err = writePEM(files.Key, "PRIVATE KEY", secret, mode)
		}
		if err != nil {
			return nil, err
		}
	}
	return cert, writePEM(files.Cert, "CERTIFICATE", der, 0o644)
}

func writePEM(path, kind string, der []byte, mode fs.FileMode) error {
	return safefile.Replace(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), mode)
}

func checkName(name string) error {
	odd := func(r rune) bool { return r == utf8.RuneError || !unicode.IsPrint(r) }
	if name == "" || utf8.RuneCountInString(name) > maxName || strings.ContainsFunc(name, odd) || name != strings.TrimSpace(name) {
		return fmt.Errorf("%q cannot be a certificate's name, which has 1 to %d printable characters and no space at either end", name, maxName)
	}
	return nil
}

func absent(paths ...string) error {
	for _, path := range paths {
		if _, err := os.Lstat(path); err == nil {
			return fmt.Errorf("%s %w", path, ErrExists)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// Hosts returns the names and addresses that a server's certificate is for.
func Hosts(cert *x509.Certificate) []string {
	hosts := slices.Clone(cert.DNSNames)
	for _, ip := range cert.IPAddresses {
		hosts = append(hosts, ip.String())
	}
	return hosts
}

// Day returns a date as it is shown.
func Day(t time.Time) string { return t.UTC().Format(time.DateOnly) }

// Serial returns a certificate's serial number as OpenSSL prints it.
func Serial(cert *x509.Certificate) string { return fmt.Sprintf("%X", cert.SerialNumber.Bytes()) }
