package pki

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"math/big"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"weir/internal/safefile"
	"weir/internal/textfile"
)

// Issued is a certificate of the authority's.
type Issued struct {
	*x509.Certificate
	// Revoked is zero unless the CRL has it.
	Revoked time.Time
}

// Issued lists the authority's certificates, by name and then age.
func (a *Authority) Issued() ([]Issued, error) {
	list, err := a.list()
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(filepath.Join(a.dir, issuedDir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var issued []Issued
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != ".pem" {
			continue
		}
		certs, err := ReadCertificates(filepath.Join(a.dir, issuedDir, entry.Name()))
		if err != nil {
			return nil, err
		}
		if certs[0].CheckSignatureFrom(a.Certificate) == nil { // the folder may have had another CA
			issued = append(issued, withRevocation(list, certs[0]))
		}
	}
	slices.SortFunc(issued, func(a, b Issued) int {
		return cmp.Or(cmp.Compare(a.Subject.CommonName, b.Subject.CommonName), a.NotBefore.Compare(b.NotBefore))
	})
	return issued, nil
}

// Revoke adds to the CRL the certificates with a name or a serial number, or the one
// in a file, along with any that share their keys. It returns those that it added.
func (a *Authority) Revoke(which string) ([]*x509.Certificate, error) {
	unlock, err := safefile.Lock(a.dir)
	if err != nil {
		return nil, err
	}
	defer unlock()
	issued, err := a.Issued()
	if err != nil {
		return nil, err
	}
	chosen, err := a.choose(issued, which)
	if err != nil {
		return nil, err
	}
	for _, other := range issued {
		if slices.ContainsFunc(chosen, func(c *x509.Certificate) bool {
			return bytes.Equal(c.RawSubjectPublicKeyInfo, other.RawSubjectPublicKeyInfo)
		}) {
			chosen = append(chosen, other.Certificate)
		}
	}
	list, err := a.list()
	if err != nil {
		return nil, err
	}
	var added []*x509.Certificate
	for _, cert := range chosen {
		if withRevocation(list, cert).Revoked.IsZero() {
			list.RevokedCertificateEntries = append(list.RevokedCertificateEntries, x509.RevocationListEntry{SerialNumber: cert.SerialNumber, RevocationTime: time.Now()})
			added = append(added, cert)
		}
	}
	if len(added) == 0 {
		return nil, nil
	}
	return added, a.publish(list)
}

func (a *Authority) choose(issued []Issued, which string) (chosen []*x509.Certificate, err error) {
	for _, c := range issued {
		if c.Subject.CommonName == which || strings.EqualFold(Serial(c.Certificate), strings.ReplaceAll(which, ":", "")) {
			chosen = append(chosen, c.Certificate)
		}
	}
	if len(chosen) > 0 {
		return chosen, nil
	}
	certs, err := ReadCertificates(which)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("%q is not a file, nor the name or serial number of a certificate from %s", which, a.Cert)
	case err != nil:
		return nil, err
	case certs[0].Equal(a.Certificate):
		return nil, fmt.Errorf("%s is the CA itself: to withdraw that, make another", which)
	case certs[0].CheckSignatureFrom(a.Certificate) != nil:
		return nil, fmt.Errorf("%s was not issued by %s", which, a.Cert)
	}
	return certs[:1], nil
}

func withRevocation(list *x509.RevocationList, cert *x509.Certificate) Issued {
	for _, entry := range list.RevokedCertificateEntries {
		if entry.SerialNumber.Cmp(cert.SerialNumber) == 0 {
			return Issued{cert, entry.RevocationTime}
		}
	}
	return Issued{Certificate: cert}
}

// list reads the CRL. A missing one is an error, as a new one would let the revoked back in.
func (a *Authority) list() (*x509.RevocationList, error) {
	lists, err := ReadLists(a.CRL)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s is missing, and with it the record of what is revoked: put a copy of it back", a.CRL)
	} else if err != nil {
		return nil, err
	}
	if err := lists[0].CheckSignatureFrom(a.Certificate); err != nil {
		return nil, fmt.Errorf("%s is not the CRL of %s: %w", a.CRL, a.Cert, err)
	}
	return lists[0], nil
}

// publish writes the CRL that follows list. It lasts as long as the authority:
// OpenSSL refuses every client once a CRL is out of date, and nobody visits a gateway to renew one.
func (a *Authority) publish(list *x509.RevocationList) error {
	der, err := x509.CreateRevocationList(rand.Reader, &x509.RevocationList{
		Number:     new(big.Int).Add(cmp.Or(list.Number, new(big.Int)), big.NewInt(1)),
		ThisUpdate: time.Now().Add(-backdating), NextUpdate: a.Certificate.NotAfter, RevokedCertificateEntries: list.RevokedCertificateEntries,
	}, a.Certificate, a.key)
	if err != nil {
		return err
	}
	return writePEM(a.CRL, "X509 CRL", der, 0o644)
}

// ReadCertificates returns the certificates of a PEM file, of which there is at least one.
func ReadCertificates(path string) ([]*x509.Certificate, error) {
	return readPEM(path, "CERTIFICATE", x509.ParseCertificate)
}

// ReadLists is ReadCertificates for CRLs.
func ReadLists(path string) ([]*x509.RevocationList, error) {
	return readPEM(path, "X509 CRL", x509.ParseRevocationList)
}

func readPEM[T any](path, kind string, parse func([]byte) (T, error)) (found []T, err error) {
	text, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == kind {
			item, err := parse(block.Bytes)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", path, err)
			}
			found = append(found, item)
		}
	}
	if len(found) == 0 {
		return nil, fmt.Errorf("%s holds no PEM %s", path, kind)
	}
	return found, nil
}
