package weir

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"

	"weir/bridge"
	"weir/broker/mqtt/wire"
	"weir/broker/transport"
	"weir/internal/pki"
)

const goodbye = time.Second

// serverProbe checks one server of a bridge, and stops at the first step that fails.
type serverProbe struct {
	findings
	bridge bridgePlan
	server bridge.Server
	// running is the bridge's status if the gateway gave one, and rate the gateway's messages a second.
	running *bridge.Status
	rate    float64
	// noLogin, unless it is empty, is why there is to be no login.
	noLogin   string
	roundTrip time.Duration
	// askedForCertificate is set if the server's handshake did.
	askedForCertificate bool
}

func newProbes(b bridgePlan, status *Status, opts DiagnoseOptions) (probes []*serverProbe) {
	err := b.drive(nil, "")
	template := serverProbe{bridge: b}
	switch {
	case err != nil:
		template.noLogin = err.Error()
	case opts.NoLogin:
		template.noLogin = "as asked"
	case b.options.Profile.IoTHub:
		template.noLogin = "IoT Hub takes only the device's own identifier, which is the bridge's"
	case status != nil && status.Version == "":
		template.noLogin = "the gateway may be logged in, and does not say"
	}
	for i := 0; status != nil && i < len(status.Bridges); i++ {
		if status.Bridges[i].Name == b.Name {
			template.running, template.rate = &status.Bridges[i], status.ReceivedPerSecond
		}
	}
	for _, server := range b.Servers {
		p := template
		p.server, p.subject = server, fmt.Sprintf("bridge %s, %s", b.Name, server.Endpoint)
		probes = append(probes, &p)
	}
	return probes
}

func (p *serverProbe) run(ctx context.Context) {
	if !p.resolve(ctx) {
		return
	}
	conn := p.connect(ctx)
	if conn == nil {
		return
	}
	secured := p.secure(ctx, conn)
	if conn.Close(); secured {
		p.logIn(ctx)
	}
}

func (p *serverProbe) step(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, p.bridge.Timeout, fmt.Errorf("no answer within %v", p.bridge.Timeout))
}

func (p *serverProbe) resolve(ctx context.Context) bool {
	host := p.server.Host
	if _, notIP := netip.ParseAddr(host); notIP == nil {
		p.pass("name", "%s is an address", host)
		return true
	}
	ctx, cancel := p.step(ctx)
	defer cancel()
	start := time.Now()
	addresses, err := cmp.Or(p.bridge.options.Dialer.Resolver, net.DefaultResolver).LookupHost(ctx, host)
	switch failure := (*net.DNSError)(nil); {
	case err == nil:
		p.pass("name", "%s is %s, found in %v", host, strings.Join(addresses, ", "), brief(time.Since(start)))
	case errors.As(err, &failure) && failure.IsNotFound:
		p.add(Failed, "name", "Check its spelling in servers. A private name needs its own DNS server, or a line in /etc/hosts.", "DNS does not know %s", host)
	default:
		p.add(Failed, "name", "Check the uplink, and the name servers in /etc/resolv.conf.", "DNS gives no answer: %v", err)
	}
	return err == nil
}

func (p *serverProbe) connect(ctx context.Context) net.Conn {
	ctx, cancel := p.step(ctx)
	defer cancel()
	var start time.Time // of the attempt that succeeds: they are made in turn
	dialer := net.Dialer{Resolver: p.bridge.options.Dialer.Resolver, FallbackDelay: -1, Control: func(string, string, syscall.RawConn) error {
		start = time.Now()
		return nil
	}}
	conn, err := dialer.DialContext(ctx, "tcp", p.server.Address())
	switch {
	case err == nil:
		p.roundTrip = time.Since(start)
		p.pass("TCP", "connected to %s in %v", conn.RemoteAddr(), brief(p.roundTrip))
	case errors.Is(err, syscall.ECONNREFUSED):
		p.add(Failed, "TCP", "Check that the broker is running, and that it listens on this port.", "the host refuses port %s", p.server.Port)
	case isAny(err, syscall.ENETUNREACH, syscall.EHOSTUNREACH):
		p.add(Failed, "TCP", "Check the cable or the modem, and that ip route shows a default route.", "%v", cause(err))
	case isAny(err, context.DeadlineExceeded, os.ErrDeadlineExceeded):
		p.add(Failed, "TCP", "Check the uplink, and that the firewalls at both ends pass this port.", "no answer within %v", p.bridge.Timeout)
	default:
		p.add(Failed, "TCP", "Check this machine's network settings and firewall.", "%v", err)
	}
	return conn
}

func (p *serverProbe) secure(ctx context.Context, conn net.Conn) bool {
	if !p.server.TLS {
		if _, password := p.bridge.options.Login(p.server.Endpoint); password != "" && !p.server.Loopback() {
			p.add(Warning, "TLS", fmt.Sprintf("Use %ss://, unless the link is private.", p.server.Scheme), "not used, so the password crosses in the clear")
		} else {
			p.add(Skipped, "TLS", "", "not used")
		}
		return true
	}
	ctx, cancel := p.step(ctx)
	defer cancel()
	config := p.bridge.options.Dialer.TLS.Clone()
	config.ServerName, config.ClientSessionCache = cmp.Or(config.ServerName, p.server.Host), nil
	config.GetClientCertificate = func(request *tls.CertificateRequestInfo) (*tls.Certificate, error) {
		p.askedForCertificate = true
		if len(config.Certificates) > 0 && request.SupportsCertificate(&config.Certificates[0]) == nil {
			return &config.Certificates[0], nil
		}
		return &tls.Certificate{}, nil
	}
	secure := tls.Client(conn, config)
	if err := secure.HandshakeContext(ctx); err != nil {
		result, advice := p.explainTLS(cmp.Or(context.Cause(ctx), err))
		p.add(Failed, "TLS", advice, "%s", result)
		return false
	}
	// Without a goodbye the server would log an error.
	if secure.SetDeadline(time.Now().Add(goodbye)) == nil && secure.CloseWrite() == nil {
		_, _ = io.Copy(io.Discard, secure) // until the server closes, or the deadline
	}
	state := secure.ConnectionState()
	first := slices.MinFunc(state.VerifiedChains[0], byEnd)
	severity, valid := validity(first)
	advice := map[Severity]string{Warning: "Have the server's owner renew it before then."}[severity]
	p.add(severity, "TLS", advice, "%s; the certificate of %q %s", tls.VersionName(state.Version), nameOf(first), valid)
	return true
}

func (p *serverProbe) explainTLS(err error) (result, advice string) {
	var (
		unverified *tls.CertificateVerificationError
		invalid    x509.CertificateInvalidError
	)
	switch {
	case errors.As(err, new(tls.RecordHeaderError)):
		return "the server does not speak TLS on this port", "Name its TLS port in servers."
	case !errors.As(err, &unverified) && p.askedForCertificate:
		return err.Error(), p.certificateAdvice()
	case unverified == nil && hungUp(err):
		return "the server hung up on the handshake, as a port without TLS does", "Name its TLS port in servers."
	case unverified == nil:
		return err.Error(), "Check that this port serves TLS 1.2 or 1.3, and that no proxy stands in between."
	}
	leaf := unverified.UnverifiedCertificates[0]
	switch {
	case errors.As(err, new(x509.HostnameError)) && len(pki.Hosts(leaf)) == 0:
		return fmt.Sprintf("the certificate of %q lists no host names", nameOf(leaf)),
			"Have it issued again with a subjectAltName, as weir cert server does: a common name alone is not accepted."
	case errors.As(err, new(x509.HostnameError)):
		return "the certificate is for " + strings.Join(pki.Hosts(leaf), ", "), "Use one of those in servers, or set server_name to it."
	case errors.As(err, new(x509.UnknownAuthorityError)), errors.As(err, new(x509.SystemRootsError)):
		return fmt.Sprintf("the certificate was issued by %q, which is not trusted", leaf.Issuer), "Set ca_file to that CA's certificate, which the server's owner has."
	case errors.As(err, &invalid) && invalid.Reason == x509.Expired:
		_, valid := validity(invalid.Cert)
		return fmt.Sprintf("the certificate of %q %s", nameOf(invalid.Cert), valid), "If this machine's clock is right, have the server's owner renew it."
	}
	return unverified.Err.Error(), "Have the server's owner issue its certificate again."
}

func hungUp(err error) bool {
	return isAny(err, io.EOF, io.ErrUnexpectedEOF, syscall.ECONNRESET, syscall.EPIPE)
}

func (p *serverProbe) certificateAdvice() string {
	if len(p.bridge.options.Dialer.TLS.Certificates) == 0 {
		return "The server asks for a client certificate: set cert_file and key_file."
	}
	return "Check that the server trusts the CA of cert_file, and that the certificate is neither revoked nor out of date."
}

func (p *serverProbe) logIn(ctx context.Context) {
	// Some servers give a user one session, whatever its client identifier, and a second login would end it.
	if s := p.running; s != nil && s.Server == p.server.String() {
		p.pass("login", "the gateway has been logged in for %v, over %s", time.Since(s.Since).Round(time.Second), s.Protocol)
		p.checkLimits(s.Limits, s.Window)
		return
	}
	if p.noLogin != "" {
		p.add(Skipped, "login", "", "%s", p.noLogin)
		return
	}
	ctx, cancel := p.step(ctx)
	defer cancel()
	role := bridge.Role{Probe: true}
	link, err := p.server.Upstream.Connect(ctx, p.server.Endpoint, role)
	if err != nil {
		p.add(Failed, "login", p.loginAdvice(err, p.bridge.options.ClientID+role.Suffix()), "%v", err)
		return
	}
	terms := link.Terms()
	link.Goodbye()
	link.Close()
	who := "with no user name"
	if username, _ := p.bridge.options.Login(p.server.Endpoint); username != "" {
		who = fmt.Sprintf("as %q", username)
	}
	p.pass("login", "accepted %s, over %s", who, terms.Protocol)
	p.checkLimits(terms.Limits, terms.Window*p.bridge.Connections)
}

func (p *serverProbe) loginAdvice(err error, clientID string) string {
	var refusal *wire.Error
	text := strings.ToLower(err.Error())
	says := func(words ...string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(text, word) })
	}
	isRefusal := errors.As(err, &refusal)
	byIdentifier := fmt.Sprintf(" If the server goes by client identifiers, it must also admit %q.", clientID)
	switch {
	case isRefusal && refusal.Reason == wire.UnsupportedVersion:
		return `Set mqtt_version to "auto".`
	case says("remote error: tls"), hungUp(err) && p.askedForCertificate:
		return p.certificateAdvice() + byIdentifier
	case says("websocket"):
		return "Check the URL's path, which is often /mqtt, and that this port serves WebSocket."
	case says("busy", "unavailable", "quota"):
		return "The server cannot take the gateway now: try again, and tell its owner if it lasts."
	case isRefusal, says("sasl", "auth", "password", "login", "security", "access", "denied"):
		return "Check username and password, and that the server lets this user in." + byIdentifier
	case !p.server.TLS:
		return fmt.Sprintf("Check that this port serves %s. If it needs TLS, write %ss://.", strings.ToUpper(p.server.Protocol), p.server.Scheme)
	}
	return fmt.Sprintf("Check that this port serves %s, and read the server's log.", strings.ToUpper(p.server.Protocol)) + byIdentifier
}

func (p *serverProbe) checkLimits(limits bridge.Limits, window int) {
	if p.server.Protocol != transport.MQTT {
		p.pass("limits", "none are announced at login, and the bridge's own window is %d messages", window)
		return
	}
	ceiling := float64(window) / max(p.roundTrip, time.Microsecond).Seconds()
	parts := []string{fmt.Sprintf("a window of %d messages", window)}
	if ceiling < 100_000 { // beyond that it is not what limits a gateway
		parts[0] += fmt.Sprintf(", which carries about %s a second at this round trip", humanize.Comma(int64(ceiling)))
	}
	if limits.MaxPacket > 0 {
		parts = append(parts, fmt.Sprintf("packets of up to %v, with larger ones going to DLQ", Size(limits.MaxPacket)))
	}
	if limits.NoRetain {
		parts = append(parts, "no retained messages")
	}
	most := byte(2)
	if limits.NoQoS1 {
		most = 0
	} else if limits.NoQoS2 {
		most = 1
	}
	result := strings.Join(append(parts, fmt.Sprintf("QoS up to %d", most)), "; ")
	switch {
	case slices.ContainsFunc(p.bridge.Out, func(r bridge.Route) bool { return r.QoS > most }):
		p.add(Warning, "limits", "Raise the server's maximum QoS, or lower the routes' qos to it.", "%s, which is below a route's", result)
	case len(p.bridge.Out) > 0 && ceiling < p.rate:
		p.add(Warning, "limits", "Raise the server's Receive Maximum (max_inflight_messages in Mosquitto), or this bridge's connections.",
			"%s; the gateway receives %.0f a second", result, p.rate)
	default:
		p.pass("limits", "%s", result)
	}
}
