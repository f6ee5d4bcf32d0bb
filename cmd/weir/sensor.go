package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"strconv"
	"strings"

	"weir"
	sensor "weir/broker/mqttsn/client"
	"weir/broker/mqttsn/datagram"
	"weir/broker/mqttsn/psk"
	"weir/broker/transport"
)

// dialAsSensor connects over MQTT-SN, unless the QoS is -1.
func (d *dialFlags) dialAsSensor(ctx context.Context, t *target, server transport.Endpoint, opts sensor.Options) (*sensor.Client, error) {
	switch {
	case d.qos < -1 || d.qos > 2:
		return nil, errors.New("--qos is -1, 0, 1 or 2")
	case d.username != "" || server.User != nil:
		return nil, errors.New("MQTT-SN has no passwords: use mqttsns://, with --psk-identity or --cert-file")
	}
	file, err := t.read()
	if err != nil {
		return nil, err
	}
	if opts.Predefined, err = d.predefinedTopics(file.MQTTSN.Predefined); err != nil {
		return nil, err
	}
	var dialer datagram.Dialer
	if dialer.TLS, err = d.tlsConfig(server); err != nil {
		return nil, err
	}
	if dialer.Identity, dialer.Key, err = d.presharedKey(t, server); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := dialer.Dial(ctx, server)
	if err != nil {
		return nil, fmt.Errorf("connecting to %s: %w", server, err)
	}
	opts.ID, opts.KeepAlive = d.clientID(), keepAlive
	c := sensor.New(conn, opts)
	if d.qos < 0 {
		return c, nil
	}
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	if err = c.Connect(); !stop() {
		err = sensor.ErrNoAnswer
	}
	if err != nil {
		c.Close()
		return nil, fmt.Errorf("connecting to %s: %w", server, err)
	}
	return c, nil
}

func (d *dialFlags) predefinedTopics(all []weir.PredefinedTopic) (map[uint16]string, error) {
	for _, text := range d.predefined {
		digits, name, ok := strings.Cut(text, "=")
		id, err := strconv.Atoi(digits)
		if !ok || err != nil {
			return nil, fmt.Errorf("--predefined %.80q is not id=topic, such as 1=plant/temp", text)
		}
		all = append(all, weir.PredefinedTopic{ID: id, Topic: name})
	}
	topics := map[uint16]string{}
	for _, t := range all {
		if err := t.Check(); err != nil {
			return nil, fmt.Errorf("the predefined topic %.80q: %w", t.Topic, err)
		}
		maps.DeleteFunc(topics, func(_ uint16, name string) bool { return name == t.Topic })
		topics[uint16(t.ID)] = t.Topic
	}
	return topics, nil
}

// presharedKey returns the identity and key that the flags name, if they name one.
func (d *dialFlags) presharedKey(t *target, server transport.Endpoint) (identity string, key []byte, err error) {
	switch {
	case d.pskFile+d.pskIdentity == "":
		return "", nil, nil
	case !server.TLS:
		return "", nil, fmt.Errorf("%s does not use DTLS, but a pre-shared key was given: write mqttsns://", server)
	case d.caFile+d.certFile != "":
		return "", nil, errors.New("give either a pre-shared key or certificates")
	case d.pskFile == "" && os.Getenv(keyVariable) != "":
		if key, err = psk.ParseKey(os.Getenv(keyVariable)); err != nil {
			err = fmt.Errorf("$%s: %w", keyVariable, err)
		}
		return d.pskIdentity, key, err
	}
	file := keyFile{t, d.pskFile}
	if file.find() != nil {
		return "", nil, fmt.Errorf("--psk-identity needs its key: from --psk-file, $%s, or the one psk_file of --config", keyVariable)
	}
	keys, err := psk.Load(file.path)
	if err != nil {
		return "", nil, err
	}
	if identity = d.pskIdentity; identity == "" && len(keys) != 1 {
		return "", nil, fmt.Errorf("%s holds %d keys: choose one with --psk-identity", file.path, len(keys))
	} else if identity == "" {
		for identity = range keys { //nolint:revive // the only one
		}
	}
	if keys[identity] == nil {
		return "", nil, fmt.Errorf("%q has no key in %s", identity, file.path)
	}
	return identity, keys[identity], nil
}
