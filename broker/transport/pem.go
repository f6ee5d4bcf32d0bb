package transport

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"

	"weir/internal/textfile"
)

// ParsePool reads the PEM certificates that a file holds.
func ParsePool(path string, text []byte) (pool *x509.CertPool, certs []*x509.Certificate, err error) {
	pool = x509.NewCertPool()
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		// As in package x509, one that Go cannot read does not spoil a bundle.
		if cert, err := x509.ParseCertificate(block.Bytes); err == nil {
			pool.AddCert(cert)
			certs = append(certs, cert)
		}
	}
	if certs == nil {
		return nil, nil, fmt.Errorf("%s holds no PEM certificate", path)
	}
	return pool, certs, nil
}

// LoadPool reads a file of PEM certificates.
func LoadPool(path string) (pool *x509.CertPool, err error) {
	text, err := textfile.Read(path)
	if err == nil {
		pool, _, err = ParsePool(path, text)
	}
	return pool, err
}

// ParseKeyPair reads the PEM certificate chain and the key that two files hold.
func ParseKeyPair(certFile, keyFile string, cert, key []byte) ([]tls.Certificate, error) {
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return nil, fmt.Errorf("%s and %s: %w", certFile, keyFile, err)
	}
	return []tls.Certificate{pair}, nil
}

// LoadKeyPair reads a PEM certificate chain and its key.
func LoadKeyPair(certFile, keyFile string) ([]tls.Certificate, error) {
	cert, certErr := textfile.Read(certFile)
	key, keyErr := textfile.Read(keyFile)
	if err := cmp.Or(certErr, keyErr); err != nil {
		return nil, err
	}
	return ParseKeyPair(certFile, keyFile, cert, key)
}
