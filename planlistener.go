package weir

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/url"
	"slices"

	"weir/broker/auth"
	"weir/broker/transport"
)

type listenerPlan struct {
	transport.ListenOptions
	rules    auth.Rules
	announce bool
	sensors  *sensorPlan // nil unless it is for MQTT-SN
}

func (p *plan) addAuth(c *Config) {
	p.policy.Admins = c.Auth.Admins
	var err error
	if path := c.Auth.PasswordFile; path != "" {
		p.policy.Passwords, err = auth.ParsePasswords(path, p.read("auth.password_file", path))
		p.checkEach("auth.password_file", err)
	}
	if path := c.Auth.ACLFile; path != "" {
		p.policy.ACL, err = auth.ParseACL(path, p.read("auth.acl_file", path))
		p.checkEach("auth.acl_file", err)
	}
	certified := slices.ContainsFunc(c.Listeners, func(l ListenerConfig) bool { return l.ClientCAFile != "" })
	for i, admin := range c.Auth.Admins {
		if !certified && !p.policy.Passwords.Has(admin) {
			p.warnf(fmt.Sprintf("auth.admins[%d]", i), "%q cannot log in: set password_file, and add the user with weir passwd", admin)
		}
	}
}

func (p *plan) addListener(key string, c ListenerConfig) {
	endpoint, err := transport.ParseEndpoint(cmp.Or(c.URL, DefaultMQTT))
	if !p.check(key+".url", err) {
		return
	}
	if endpoint.Protocol == transport.AMQP || endpoint.Path != "" && !endpoint.WebSocket {
		p.failf(key+".url", "%s is for a bridge's servers, and cannot be listened on", endpoint)
	}
	if endpoint.User != nil {
		p.failf(key+".url", "a listener's URL takes no login")
	}
	for _, other := range p.listeners {
		if samePort(other.Endpoint, endpoint) && other.Endpoint.Host == endpoint.Host {
			p.failf(key+".url", "%s is taken by another listener: give each its own port", endpoint.Address())
		}
	}
	for i, origin := range c.AllowOrigins {
		if u, err := url.Parse(origin); origin != "*" && (err != nil || u.Host == "" || len(u.Path) > 1) {
			p.failf(fmt.Sprintf("%s.allow_origins[%d]", key, i), `%q is not an origin: write one such as "https://hmi.example:8443", or "*"`, origin)
		}
	}
	l := listenerPlan{ListenOptions: transport.ListenOptions{Endpoint: endpoint, Origins: c.AllowOrigins, Sockets: p.config.Sockets, Log: p.log}, announce: c.Announce}
	l.rules.Anonymous = endpoint.Loopback() && c.ClientCAFile+c.PSKFile == "" && p.policy.Passwords == nil
	if c.AllowAnonymous != nil {
		l.rules.Anonymous = *c.AllowAnonymous
	}
	p.addTLS(key, c, &l)
	if isForSensors(endpoint) {
		p.addSensors(key, c, &l)
	} else if c.PSKFile != "" {
		p.failf(key+".psk_file", "pre-shared keys are for mqttsns:// listeners")
	}
	byLogin, byCertificate := p.policy.Passwords != nil && l.sensors == nil, l.rules.Trust != nil && l.rules.Trust.Naming != auth.Nameless
	if !l.rules.Anonymous && !byLogin && !byCertificate && c.PSKFile == "" {
		p.warnf(key+".url", "%s admits nobody: set auth.password_file, client_ca_file or psk_file, or allow_anonymous = true to admit everyone", endpoint)
	}
	p.listeners = append(p.listeners, l)
}

// samePort reports whether two listeners might not both be able to bind.
func samePort(a, b transport.Endpoint) bool {
	return a.Port == b.Port && a.Port != "0" && isForSensors(a) == isForSensors(b)
}

func (p *plan) addTLS(key string, c ListenerConfig, l *listenerPlan) {
	if scheme := l.Endpoint.Scheme; !l.Endpoint.TLS {
		if c.CertFile+c.KeyFile+c.ClientCAFile+c.CRLFile != "" {
			p.failf(key+".url", "%s:// does not use TLS, but the listener has certificates: write %ss://", scheme, scheme)
		}
		return
	} else if c.CertFile+c.KeyFile+c.PSKFile == "" {
		p.failf(key+".url", "%s:// needs cert_file and key_file", scheme)
	}
	l.TLS = p.newTLS(key, c.CertFile, c.KeyFile)
	if c.ClientCAFile == "" {
		if c.CRLFile+c.CertificateIdentity != "" {
			p.failf(key, "crl_file and certificate_identity need client_ca_file beside them")
		}
		return
	}
	naming, known := map[string]auth.Naming{"": auth.CommonName, "common-name": auth.CommonName, "subject": auth.Subject, "none": auth.Nameless}[c.CertificateIdentity]
	if !known {
		p.failf(key+".certificate_identity", `%q is not one of "common-name", "subject" and "none"`, c.CertificateIdentity)
	}
	trust := &auth.Trust{Naming: naming, Required: !l.rules.Anonymous || naming == auth.Nameless}
	l.TLS.ClientCAs, trust.CAs = p.certificates(key+".client_ca_file", c.ClientCAFile)
	if l.rules.Trust, l.TLS.ClientAuth = trust, tls.VerifyClientCertIfGiven; trust.Required {
		l.TLS.ClientAuth = tls.RequireAndVerifyClientCert
	}
	if c.CRLFile != "" {
		p.addCRL(key+".crl_file", c.CRLFile, trust)
	}
	l.TLS.VerifyConnection = func(state tls.ConnectionState) error { return checkChains(trust, state.VerifiedChains) }
}

func checkChains(trust *auth.Trust, chains [][]*x509.Certificate) error {
	if len(chains) == 0 {
		return nil
	}
	return trust.Check(chains[0])
}

func (p *plan) addCRL(key, path string, trust *auth.Trust) {
	if data := p.read(key, path); data != nil {
		strangers, err := trust.Revoke(data)
		if err != nil {
			p.failf(key, "%s: %v", path, err)
		}
		for _, issuer := range strangers {
			p.warnf(key, "it has a list from %q, which is not in client_ca_file: that is right only for an intermediate CA", issuer)
		}
	}
}

// newTLS is where every listener's and bridge's TLS settings start.
func (p *plan) newTLS(key, certFile, keyFile string) *tls.Config {
	return &tls.Config{Certificates: p.keyPair(key, certFile, keyFile), Time: p.certificateTime}
}
