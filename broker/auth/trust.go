package auth

import (
	"bytes"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"time"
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

// revocationList is RFC 5280's CertificateList. Package x509 refuses its version 1,
// which openssl ca writes unless it is given a crlnumber.
type revocationList struct {
	Content struct {
		Version    int `asn1:"optional"`
		Algorithm  pkix.AlgorithmIdentifier
		Issuer     asn1.RawValue
		ThisUpdate time.Time
		NextUpdate time.Time                 `asn1:"optional"`
		Revoked    []pkix.RevokedCertificate `asn1:"optional"`
		Extensions []pkix.Extension          `asn1:"tag:0,optional,explicit"`
	}
	Algorithm pkix.AlgorithmIdentifier
	Signature asn1.BitString
}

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
		var signed revocationList
		var issuer pkix.RDNSequence
		_, err := asn1.Unmarshal(der, &signed)
		list := &signed.Content
		if err == nil {
			_, err = asn1.Unmarshal(list.Issuer.FullBytes, &issuer)
		}
		if err != nil {
			return nil, errors.New("it is not a certificate revocation list, in PEM or DER")
		}
		if !slices.ContainsFunc(t.CAs, func(ca *x509.Certificate) bool { return bytes.Equal(ca.RawSubject, list.Issuer.FullBytes) }) {
			strangers = append(strangers, issuer.String())
		}
		for _, entry := range list.Revoked {
			t.revoked[serial{string(list.Issuer.FullBytes), entry.SerialNumber.String()}] = true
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
	switch leaf := chain[0]; t.Naming {
	case Nameless:
		return "", nil
	case Subject:
		name = SubjectOf(leaf)
	default:
		name = CommonNameOf(leaf)
	}
	if name == "" {
		return "", fmt.Errorf("%w: the certificate has no name", ErrDenied)
	}
	return name, nil
}
