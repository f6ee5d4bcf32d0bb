package rig

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"time"

	"weir/broker/transport"
)

// PKI is the files of a CA, and of a server and a client that it has signed.
type PKI struct{ CA, ServerCert, ServerKey, ClientCert, ClientKey string }

// NewPKI writes a PKI in dir. Its server is valid for the hosts of FreeAddress.
func NewPKI(dir string) (PKI, error) {
	in := func(name string) string { return filepath.Join(dir, name) }
	p := PKI{in("ca.pem"), in("server.pem"), in("server.key"), in("client.pem"), in("client.key")}
	ca := &x509.Certificate{Subject: pkix.Name{CommonName: "test CA"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign}
	caKey, err := issue(ca, ca, nil, p.CA, in("ca.key"))
	if err != nil {
		return p, err
	}
	host, _, _ := net.SplitHostPort(FreeAddress())
	server := &x509.Certificate{
		Subject: pkix.Name{CommonName: "server"}, DNSNames: []string{"localhost"},
		IPAddresses: []net.IP{net.ParseIP(host), net.IPv4(127, 0, 0, 1)},
	}
	_, serverErr := issue(server, ca, caKey, p.ServerCert, p.ServerKey)
	_, clientErr := issue(&x509.Certificate{Subject: pkix.Name{CommonName: "client"}}, ca, caKey, p.ClientCert, p.ClientKey)
	return p, errors.Join(serverErr, clientErr)
}

func issue(cert, parent *x509.Certificate, signer *ecdsa.PrivateKey, certFile, keyFile string) (*ecdsa.PrivateKey, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	cert.NotBefore, cert.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	certDER, certErr := x509.CreateCertificate(rand.Reader, cert, parent, &key.PublicKey, cmp.Or(signer, key))
	keyDER, keyErr := x509.MarshalPKCS8PrivateKey(key)
	return key, errors.Join(certErr, keyErr,
		os.WriteFile(certFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}), 0o644),
		os.WriteFile(keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}), 0o600))
}

// Client returns a TLS configuration that trusts the CA, and has the client's certificate.
func (p PKI) Client() (*tls.Config, error) {
	pool, poolErr := transport.LoadPool(p.CA)
	pair, pairErr := transport.LoadKeyPair(p.ClientCert, p.ClientKey)
	return &tls.Config{RootCAs: pool, Certificates: pair}, errors.Join(poolErr, pairErr)
}
