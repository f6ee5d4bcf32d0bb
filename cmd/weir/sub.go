package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/spf13/cobra"

	"weir"
	"weir/broker"
	"weir/broker/front"
	"weir/broker/mqtt/client"
	"weir/broker/mqtt/wire"
	sensor "weir/broker/mqttsn/client"
	"weir/broker/topic"
	"weir/broker/transport"
)

type subFlags struct {
	dialFlags
	count            uint64
	timeout, session weir.Duration
	sleep            weir.Duration
	asJSON, raw      bool
}

func newSub(t *target) *cobra.Command {
	var f subFlags
	cmd := &cobra.Command{
		Use:   "sub [FILTER...]",
		Short: "Print the messages that match filters, or all of them",
		Example: `  weir sub 'plant/#'
  weir sub --count 1 --timeout 5s plant/press/state
  weir sub --id logger --session 7d --json 'plant/#'
  weir sub --url mqttsn://gateway --sleep 30s 'cmd/pump-1/#'`,
		RunE: func(cmd *cobra.Command, args []string) error { return f.run(cmd, t, args) },
	}
	f.register(cmd)
	flags := cmd.Flags()
	flags.Uint64VarP(&f.count, "count", "n", 0, "stop after this many messages")
	flags.TextVar(&f.timeout, "timeout", weir.Duration(0), "stop after this `time`; an error if --count was not reached")
	flags.TextVar(&f.session, "session", weir.Duration(0), "have the broker keep messages for --id for this `time` while it is away")
	flags.TextVar(&f.sleep, "sleep", weir.Duration(0), "for MQTT-SN, sleep as a sensor does, and wake for messages after each such `time`")
	flags.BoolVar(&f.asJSON, "json", false, "print a JSON object a line")
	flags.BoolVar(&f.raw, "raw", false, "print each payload as it is, and a newline")
	cmd.MarkFlagsMutuallyExclusive("json", "raw")
	return cmd
}

func (f *subFlags) run(cmd *cobra.Command, t *target, args []string) error {
	if f.session > 0 && f.id == "" {
		return errors.New("--session needs --id, to find the session again")
	}
	if len(args) == 0 {
		args = []string{"#"}
	}
	filters := make([]wire.Filter, len(args))
	for i, filter := range args {
		if err := topic.CheckFilter(filter); err != nil {
			return fmt.Errorf("%q: %w", filter, err)
		}
		filters[i] = wire.Filter{Filter: filter, Qos: byte(f.qos), RetainHandling: 1} // a session that resumes has had those
	}
	out := bufio.NewWriterSize(cmd.OutOrStdout(), 64<<10)
	var printed uint64
	enough := make(chan struct{})
	session, err := f.open(cmd.Context(), t, out.Flush, func(m *wire.Message) error {
		if printed == f.count && f.count > 0 {
			return client.ErrLeave
		}
		if printed++; printed == f.count {
			close(enough)
		}
		return f.print(out, m)
	})
	if err != nil {
		return err
	}
	var expired <-chan time.Time
	if f.timeout > 0 {
		expired = time.After(time.Duration(f.timeout))
	}
	if err = session.Subscribe(filters...); err == nil {
		select {
		case <-enough:
		case <-expired:
		case <-cmd.Context().Done():
		case <-session.Done():
			err = fmt.Errorf("the connection ended: %w", session.Err())
		}
	}
	if session.Close(); printed < f.count {
		return cmp.Or(err, fmt.Errorf("only %d of %d messages came", printed, f.count))
	}
	return err
}

// subscriber is a connection of either protocol.
type subscriber interface {
	Subscribe(...wire.Filter) error
	Done() <-chan struct{}
	Err() error
	Close()
}

// open connects. Messages go to take, and are acknowledged after flush.
func (f *subFlags) open(ctx context.Context, t *target, flush func() error, take func(*wire.Message) error) (subscriber, error) {
	server, err := f.endpoint(t)
	switch sleep := time.Duration(f.sleep); {
	case err != nil:
		return nil, err
	case f.qos < 0:
		return nil, errors.New("--qos is 0, 1 or 2")
	case sleep != 0 && (server.Protocol != transport.MQTTSN || sleep < time.Second || sleep > math.MaxUint16*time.Second):
		return nil, errors.New("--sleep is for MQTT-SN, and from 1 s to 18 h")
	case server.Protocol == transport.MQTTSN:
		c, err := f.dialAsSensor(ctx, t, server, sensor.Options{Clean: f.session == 0, Message: func(m *wire.Message) error {
			if err := take(m); err != nil {
				return err
			}
			return flush()
		}})
		return sleeper{c, sleep}, err
	}
	conn, err := f.dial(ctx, server, time.Duration(f.session))
	if err != nil {
		return nil, err
	}
	return client.NewSession(conn, client.SessionOptions{KeepAlive: keepAlive, Idle: flush, Message: take}), nil
}

// sleeper is a sensor that may go to sleep once it has subscribed.
type sleeper struct {
	*sensor.Client
	sleep time.Duration
}

func (s sleeper) Subscribe(filters ...wire.Filter) error {
	for _, f := range filters {
		if err := s.Client.Subscribe(f.Filter, int8(f.Qos)); err != nil {
			return err
		}
	}
	if s.sleep > 0 {
		return s.Doze(s.sleep)
	}
	return nil
}

func (f *subFlags) print(out *bufio.Writer, m *wire.Message) error {
	switch {
	case f.asJSON:
		line, _ := json.Marshal(front.AsJSON(&broker.Message{Topic: m.Topic, Payload: m.Payload, Props: m.Props, QoS: m.QoS, Retain: m.Retain})) // it always encodes
		_, err := fmt.Fprintln(out, printableJSON(string(line)))
		return err
	case f.raw:
		_, _ = out.Write(m.Payload) // the writer keeps its error
	default:
		_, _ = out.WriteString(printable(m.Topic) + " " + printable(string(m.Payload)))
	}
	return out.WriteByte('\n')
}
