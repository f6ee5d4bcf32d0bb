package datagram

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/pion/dtls/v3"
	dtlsnet "github.com/pion/dtls/v3/pkg/net"
	"github.com/pion/dtls/v3/pkg/protocol/alert"

	"weir/broker/transport"
)

// Dialer connects to a listener.
type Dialer struct {
	// Identity and Key are a pre-shared key. Without one, DTLS uses certificates.
	Identity string
	Key      []byte
	// TLS has the roots and the client's certificate. Nil verifies against the system's roots.
	TLS *tls.Config
}

// Dial returns a connection on which each read or write is one datagram.
func (d Dialer) Dial(ctx context.Context, e transport.Endpoint) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "udp", e.Address())
	if err != nil || !e.TLS {
		return conn, err
	}
	options := []dtls.ClientOption{
		dtls.WithLoggerFactory(quiet()), dtls.WithCipherSuites(suiteIDs(d.Key != nil)...),
		dtls.WithConnectionIDGenerator(dtls.OnlySendCIDGenerator()),
	}
	if config := cmp.Or(d.TLS, &tls.Config{}); d.Key != nil {
		options = append(options, dtls.WithPSKIdentityHint([]byte(d.Identity)), dtls.WithPSK(func([]byte) ([]byte, error) { return d.Key, nil }))
	} else if options = append(options, dtls.WithRootCAs(config.RootCAs), dtls.WithServerName(e.Host)); len(config.Certificates) > 0 {
		options = append(options, dtls.WithCertificates(config.Certificates...))
	}
	secure, err := dtls.ClientWithOptions(dtlsnet.PacketConnFromConn(conn), conn.RemoteAddr(), options...)
	if err == nil {
		if err = secure.HandshakeContext(ctx); err == nil {
			return secure, nil
		}
	}
	_ = conn.Close()
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return nil, errors.New("DTLS: the gateway did not answer")
	case d.Key != nil && strings.Contains(err.Error(), alert.DecryptError.String()): // pion's alerts have no type of their own
		return nil, errors.New("DTLS: the gateway does not have this identity with this key")
	case strings.Contains(err.Error(), alert.HandshakeFailure.String()):
		return nil, fmt.Errorf("DTLS: the gateway refused the handshake: it may need %s", map[bool]string{true: "a pre-shared key", false: "certificates"}[d.Key == nil])
	}
	return nil, fmt.Errorf("DTLS: %w", err)
}
