package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"weir"
	"weir/broker/mqtt/client"
	"weir/broker/mqtt/wire"
	sensor "weir/broker/mqttsn/client"
	"weir/broker/props"
	"weir/broker/topic"
	"weir/broker/transport"
)

const pubWindow = 1000

type pubFlags struct {
	dialFlags
	file       string
	lines      bool
	retain     bool
	expiry     weir.Duration
	properties []string
}

func newPub(t *target) *cobra.Command {
	var f pubFlags
	cmd := &cobra.Command{
		Use:   "pub TOPIC [MESSAGE]",
		Short: "Publish a message, and wait until the broker has acknowledged it",
		Example: `  weir pub plant/press/temp 21.5
  weir pub --retain plant/press/state running
  seq 1000 | weir pub --lines plant/count
  weir pub --url mqttsns://gateway --psk-file pump-1.psk plant/pump/rpm 1450`,
		Args: cobra.RangeArgs(1, 2),
		RunE: func(cmd *cobra.Command, args []string) error { return f.run(cmd, t, args) },
	}
	f.register(cmd)
	flags := cmd.Flags()
	flags.StringVarP(&f.file, "file", "f", "", "take the message from a `file`, or - for standard input")
	flags.BoolVarP(&f.lines, "lines", "l", false, "publish each line of --file, or of standard input, as a message")
	flags.BoolVarP(&f.retain, "retain", "r", false, `keep it as the topic's retained value; "" clears that`)
	flags.TextVar(&f.expiry, "expiry", weir.Duration(0), "drop it if it is not delivered within this `time`")
	flags.StringArrayVarP(&f.properties, "property", "p", nil, "add a user property, as `key=value`")
	return cmd
}

func (f *pubFlags) message(name string) (*wire.Message, error) {
	m := &wire.Message{Topic: name, QoS: byte(f.qos), Retain: f.retain, Expiry: uint32((time.Duration(f.expiry) + time.Second - 1) / time.Second)}
	for _, property := range f.properties {
		key, value, ok := strings.Cut(property, "=")
		if !ok || len(property) > 1<<16-1 {
			return nil, fmt.Errorf("--property %.40q is not key=value, in at most 65,535 bytes", property)
		}
		m.Props = props.AppendUser(m.Props, key, value)
	}
	return m, topic.CheckName(name)
}

func (f *pubFlags) input(cmd *cobra.Command, args []string) (io.Reader, error) {
	switch fromInput := f.file != "" || f.lines; {
	case fromInput == (len(args) == 2):
		return nil, errors.New("give either a MESSAGE after the topic, or --file or --lines")
	case !fromInput:
		return strings.NewReader(args[1]), nil
	case f.file == "" || f.file == "-":
		return cmd.InOrStdin(), nil
	}
	return os.Open(f.file)
}

func (f *pubFlags) run(cmd *cobra.Command, t *target, args []string) error {
	m, err := f.message(args[0])
	if err != nil {
		return err
	}
	in, err := f.input(cmd, args)
	if err != nil {
		return err
	}
	server, err := f.endpoint(t)
	if err != nil {
		return err
	} else if server.Protocol == transport.MQTTSN {
		return f.runAsSensor(cmd.Context(), t, server, m, in)
	}
	conn, err := f.dial(cmd.Context(), server, 0)
	if err != nil {
		return err
	}
	if conn.Version != wire.V5 && (m.Props != nil || m.Expiry != 0) {
		return errors.New("the broker does not speak MQTT 5, which --property and --expiry need")
	}
	var refused, first uint64
	var reason wire.Reason
	session := client.NewSession(conn, client.SessionOptions{Window: pubWindow, KeepAlive: keepAlive, Answered: func(n uint64, r wire.Reason) {
		if r.Failed() {
			refused, first, reason = refused+1, cmp.Or(first, n+1), r
		}
	}})
	err = untilInterrupted(cmd.Context(), func() error { return cmp.Or(f.publish(m, in, session.Publish, session.Flush), session.Drain()) })
	session.Close()
	switch {
	case refused > 0 && f.lines:
		return errors.Join(fmt.Errorf("the broker refused %d messages, the first on line %d: %v", refused, first, reason), err)
	case refused > 0:
		return fmt.Errorf("the broker refused the message: %v", reason)
	}
	return err
}

// untilInterrupted waits for publishing, which cannot be stopped while it reads standard input.
func untilInterrupted(ctx context.Context, publish func() error) error {
	sent := make(chan error, 1)
	go func() { sent <- publish() }()
	select {
	case err := <-sent:
		return err
	case <-ctx.Done():
		return errors.New("interrupted: the last messages may not have been published")
	}
}

func (f *pubFlags) runAsSensor(ctx context.Context, t *target, server transport.Endpoint, m *wire.Message, in io.Reader) error {
	if m.Props != nil || m.Expiry != 0 {
		return errors.New("MQTT-SN has no --property or --expiry")
	}
	c, err := f.dialAsSensor(ctx, t, server, sensor.Options{Clean: true})
	if err != nil {
		return err
	}
	defer c.Close()
	line := 0
	return untilInterrupted(ctx, func() error {
		return f.publish(m, in, func(m *wire.Message) error {
			err := c.Publish(m.Topic, f.qos, m.Retain, m.Payload)
			if line++; err != nil && f.lines {
				return fmt.Errorf("line %d: %w", line, err)
			}
			return err
		}, func() error { return nil })
	})
}

func (f *pubFlags) publish(m *wire.Message, in io.Reader, send func(*wire.Message) error, flush func() error) (err error) {
	if !f.lines {
		if m.Payload, err = io.ReadAll(io.LimitReader(in, wire.MaxPacketSize)); err != nil {
			return err
		}
		return send(m)
	}
	for lines := bufio.NewReaderSize(in, 64<<10); ; {
		line, readErr := lines.ReadBytes('\n')
		if len(line) > 0 {
			m.Payload = bytes.TrimSuffix(bytes.TrimSuffix(line, []byte("\n")), []byte("\r"))
			err = send(m)
		}
		if err == nil && lines.Buffered() == 0 { // the next line may be a while
			err = flush()
		}
		if errors.Is(readErr, io.EOF) {
			return err
		} else if err = cmp.Or(err, readErr); err != nil {
			return err
		}
	}
}
