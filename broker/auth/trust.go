package auth

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
)

// Naming says which part of a certificate is the user's name.
type Naming uint8

// The namings.
const (
	CommonName Naming = iota
	Subject
	// Nameless certificates let a client reach the login, and no further.
	Nameless
)

// Trust is the client certificates that a listener takes. TLS verifies a chain
// when it connects; this also holds for one that did so under earlier CAs.
type Trust struct {
	CAs []*x509.Certificate
	// Required refuses a client with no certificate.
	Required bool
	Naming   Naming
	revoked  map[serial]bool
}

type serial struct{ issuer, number string }

// Revoke reads revocation lists, as PEM or as one in DER, and returns the
// issuers of those that none of the CAs signed. A list that has expired still
// counts, and locks nobody out: the clock may be wrong, and the gateway offline.
func (t *Trust) Revoke(data []byte) (strangers []string, err error) {
	var lists [][]byte
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		lists = append(lists, block.Bytes)
	}
	if lists == nil {
		lists = [][]byte{data}
	}
	t.revoked = map[serial]bool{}
	for _, der := range lists {
		list, err := x509.ParseRevocationList(der)
		if err != nil {
			return nil, fmt.Errorf("it is not a version 2 certificate revocation list: %w", err)
		}
		if !slices.ContainsFunc(t.CAs, func(ca *x509.Certificate) bool { return bytes.Equal(ca.RawSubject, list.RawIssuer) }) {
			strangers = append(strangers, list.Issuer.String())
		}
		for _, entry := range list.RevokedCertificateEntries {
			t.revoked[serial{string(list.RawIssuer), entry.SerialNumber.String()}] = true
		}
	}
	return strangers, nil
}

// Check reports why a verified chain is not, or is no longer, trusted.
func (t *Trust) Check(chain []*x509.Certificate) error {
	anchored := false
	for _, cert := range chain {
		if t.revoked[serial{string(cert.RawIssuer), cert.SerialNumber.String()}] {
			return errors.New("the certificate has been revoked")
		}
		anchored = anchored || slices.ContainsFunc(t.CAs, func(ca *x509.Certificate) bool {
			return bytes.Equal(ca.RawSubjectPublicKeyInfo, cert.RawSubjectPublicKeyInfo) && bytes.Equal(ca.RawSubject, cert.RawSubject)
		})
	}
	if !anchored {
		return errors.New("the certificate's CA is not trusted")
	}
	return nil
}

// identify returns the name that a chain proves, if it proves one.
func (t *Trust) identify(chain []*x509.Certificate) (name string, err error) {
	switch {
	case t == nil, chain == nil && !t.Required:
		return "", nil
	case chain == nil:
		return "", fmt.Errorf("%w: this listener needs a client certificate", ErrDenied)
	}
	if err := t.Check(chain); err != nil {
		return "", fmt.Errorf("%w: %w", ErrDenied, err)
	}
	switch leaf := chain[0]; {
	case t.Naming == Nameless:
		return "", nil
	case t.Naming == Subject:
		name = leaf.Subject.String()
	case leaf.Subject.CommonName == "" && len(leaf.DNSNames) > 0:
		name = leaf.DNSNames[0]
	default:
		name = leaf.Subject.CommonName
	}
	if name == "" {
		return "", fmt.Errorf("%w: the certificate has no name", ErrDenied)
	}
	return name, nil
}
