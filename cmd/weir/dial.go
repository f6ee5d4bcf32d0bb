package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"time"

	"github.com/spf13/cobra"

	"weir"
	"weir/broker/mqtt/client"
	"weir/broker/transport"
)

const (
	dialTimeout = 20 * time.Second
	keepAlive   = time.Minute
	// passwordVariable holds the password, which a flag would show to other users.
	passwordVariable = "WEIR_PASSWORD"
	keyVariable      = "WEIR_PSK"
)

// dialFlags is how pub and sub reach a broker.
type dialFlags struct {
	url, id, username         string
	caFile, certFile, keyFile string
	pskFile, pskIdentity      string
	predefined                []string
	qos                       int8
}

func (d *dialFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&d.url, "url", "", "the broker's `URL` (default: the first MQTT listener of --config, or else MQTT-SN one, or "+weir.DefaultMQTT+")")
	flags.Int8VarP(&d.qos, "qos", "q", 1, "the quality of service: 0, 1 or 2, or for pub -1, to send over MQTT-SN without connecting")
	flags.StringVarP(&d.id, "id", "i", "", "the client identifier (default: a random one)")
	flags.StringVarP(&d.username, "username", "u", "", "log in as this user, with the password in $"+passwordVariable)
	flags.StringVar(&d.caFile, "ca-file", "", "verify the broker against this PEM `file` (default: the system's roots)")
	flags.StringVar(&d.certFile, "cert-file", "", "the client certificate's PEM `file`")
	flags.StringVar(&d.keyFile, "key-file", "", "the client key's PEM `file`")
	flags.StringVar(&d.pskIdentity, "psk-identity", "", "for mqttsns://, use this `identity`'s pre-shared key: from --psk-file, $"+keyVariable+" or --config")
	flags.StringVar(&d.pskFile, "psk-file", "", "a `file` of identity:hexkey lines; one with a single line needs no --psk-identity")
	flags.StringArrayVar(&d.predefined, "predefined", nil, "for MQTT-SN, a predefined topic as `id=topic`, besides those of --config")
	cmd.MarkFlagsRequiredTogether("cert-file", "key-file")
}

func (d *dialFlags) endpoint(t *target) (transport.Endpoint, error) {
	if d.url != "" {
		return transport.ParseEndpoint(d.url)
	}
	file, err := t.read()
	if err != nil {
		return transport.Endpoint{}, err
	}
	e, _ := transport.ParseEndpoint(weir.DefaultMQTT) // it is valid
	best, wantsDTLS := 0, d.pskFile+d.pskIdentity != ""
	for _, l := range file.Listeners {
		other, err := transport.ParseEndpoint(cmp.Or(l.URL, weir.DefaultMQTT))
		if err != nil {
			return other, err
		}
		rank := map[string]int{transport.MQTTSN: 1, transport.MQTT: 2}[other.Protocol]
		if other.Protocol == transport.MQTTSN && (wantsDTLS && other.TLS || !wantsDTLS && d.qos < 0) {
			rank = 3
		}
		if rank > best {
			e, best = other, rank
		}
	}
	if ip, notIP := netip.ParseAddr(e.Host); notIP == nil && ip.IsUnspecified() {
		if e.Host = "localhost"; e.Protocol == transport.MQTTSN && !e.TLS { // UDP would not go on to a name's next address
			e.Host = "127.0.0.1"
		}
	}
	return e, nil
}

func (d *dialFlags) clientID() string { return cmp.Or(d.id, "weir-"+rand.Text()[:18]) }

func (d *dialFlags) tlsConfig(server transport.Endpoint) (config *tls.Config, err error) {
	config = &tls.Config{}
	if d.caFile+d.certFile != "" && !server.TLS {
		err = fmt.Errorf("%s does not use TLS, but certificates were given: write %ss://", server, server.Scheme)
	}
	if err == nil && d.caFile != "" {
		config.RootCAs, err = transport.LoadPool(d.caFile)
	}
	if err == nil && d.certFile != "" {
		config.Certificates, err = transport.LoadKeyPair(d.certFile, d.keyFile)
	}
	return config, err
}

func (d *dialFlags) dial(ctx context.Context, server transport.Endpoint, sessionExpiry time.Duration) (*client.Conn, error) {
	if d.qos < 0 || d.qos > 2 {
		return nil, errors.New("--qos is 0, 1 or 2")
	}
	if d.pskFile+d.pskIdentity != "" || d.predefined != nil {
		return nil, fmt.Errorf("%s is not MQTT-SN, which pre-shared keys and --predefined are for", server)
	}
	config, err := d.tlsConfig(server)
	if err != nil {
		return nil, err
	}
	opts := client.Options{
		Dialer: transport.Dialer{TLS: config}, ClientID: d.clientID(),
		Username: d.username, KeepAlive: keepAlive, SessionExpiry: sessionExpiry,
	}
	if d.username != "" {
		opts.Password = os.Getenv(passwordVariable)
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := client.Negotiate(ctx, server, opts)
	if err != nil {
		return nil, fmt.Errorf("connecting to %s: %w", server, err)
	}
	return conn, nil
}
