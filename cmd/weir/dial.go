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
)

// dialFlags is how pub and sub reach a broker.
type dialFlags struct {
	url, id, username         string
	caFile, certFile, keyFile string
	qos                       uint8
}

func (d *dialFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&d.url, "url", "", "the broker's `URL` (default: the first MQTT listener of --config, or "+weir.DefaultMQTT+")")
	flags.Uint8VarP(&d.qos, "qos", "q", 1, "the quality of service: 0, 1 or 2")
	flags.StringVarP(&d.id, "id", "i", "", "the client identifier (default: a random one)")
	flags.StringVarP(&d.username, "username", "u", "", "log in as this user, with the password in $"+passwordVariable)
	flags.StringVar(&d.caFile, "ca-file", "", "verify the broker against this PEM `file` (default: the system's roots)")
	flags.StringVar(&d.certFile, "cert-file", "", "the client certificate's PEM `file`")
	flags.StringVar(&d.keyFile, "key-file", "", "the client key's PEM `file`")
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
	var e transport.Endpoint
	for _, l := range append(file.Listeners, weir.ListenerConfig{}) {
		if e, err = transport.ParseEndpoint(cmp.Or(l.URL, weir.DefaultMQTT)); err != nil || e.Protocol == transport.MQTT {
			break
		}
	}
	if ip, notIP := netip.ParseAddr(e.Host); notIP == nil && ip.IsUnspecified() {
		e.Host = "localhost"
	}
	return e, err
}

func (d *dialFlags) dial(ctx context.Context, t *target, sessionExpiry time.Duration) (*client.Conn, error) {
	if d.qos > 2 {
		return nil, errors.New("--qos is 0, 1 or 2")
	}
	server, err := d.endpoint(t)
	config := &tls.Config{}
	if err == nil && d.caFile+d.certFile != "" && !server.TLS {
		err = fmt.Errorf("%s does not use TLS, but certificates were given: write %ss://", server, server.Scheme)
	}
	if err == nil && d.caFile != "" {
		config.RootCAs, err = transport.LoadPool(d.caFile)
	}
	if err == nil && d.certFile != "" {
		config.Certificates, err = transport.LoadKeyPair(d.certFile, d.keyFile)
	}
	if err != nil {
		return nil, err
	}
	opts := client.Options{
		Dialer: transport.Dialer{TLS: config}, ClientID: cmp.Or(d.id, "weir-"+rand.Text()[:18]),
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
