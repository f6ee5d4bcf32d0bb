package rig

import (
	"crypto/tls"
	"errors"
	"net"
	"time"

	"weir/broker/transport"
	"weir/internal/pki"
)

// PKI is the files of a CA, and of a server and a client that it has signed.
type PKI struct {
	CA, CRL, ServerCert, ServerKey, ClientCert, ClientKey string
	// Authority can issue more, and revoke them.
	Authority *pki.Authority
}

const certificateLife = 365 * 24 * time.Hour

// NewPKI writes a PKI in dir. Its server is valid for the hosts of FreeAddress,
// and its client is called "client".
func NewPKI(dir string) (PKI, error) {
	ca, err := pki.Create(dir, "test CA", certificateLife)
	if err != nil {
		return PKI{}, err
	}
	host, _, _ := net.SplitHostPort(FreeAddress())
	_, server, serverErr := ca.Issue(pki.Request{Name: "server", Hosts: []string{"localhost", host, "127.0.0.1"}, Life: certificateLife})
	p, err := PKI{CA: ca.Cert, CRL: ca.CRL, ServerCert: server.Cert, ServerKey: server.Key, Authority: ca}.For("client")
	return p, errors.Join(serverErr, err)
}

// For returns the PKI with a new client, of that common name.
func (p PKI) For(name string) (PKI, error) {
	_, client, err := p.Authority.Issue(pki.Request{Name: name, Life: certificateLife})
	p.ClientCert, p.ClientKey = client.Cert, client.Key
	return p, err
}

// Client returns a TLS configuration that trusts the CA, and has the client's certificate.
func (p PKI) Client() (*tls.Config, error) {
	pool, poolErr := transport.LoadPool(p.CA)
	pair, pairErr := transport.LoadKeyPair(p.ClientCert, p.ClientKey)
	return &tls.Config{RootCAs: pool, Certificates: pair}, errors.Join(poolErr, pairErr)
}
