package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"weir"
	"weir/broker"
	"weir/broker/front"
	"weir/broker/mqtt/client"
	"weir/broker/mqtt/wire"
	"weir/broker/topic"
)

type subFlags struct {
	dialFlags
	count            uint64
	timeout, session weir.Duration
	asJSON, raw      bool
}

func newSub(t *target) *cobra.Command {
	var f subFlags
	cmd := &cobra.Command{
		Use:   "sub [FILTER...]",
		Short: "Print the messages that match filters, or all of them",
		Example: `  weir sub 'plant/#'
  weir sub --count 1 --timeout 5s plant/press/state
  weir sub --id logger --session 7d --json 'plant/#'`,
		RunE: func(cmd *cobra.Command, args []string) error { return f.run(cmd, t, args) },
	}
	f.register(cmd)
	flags := cmd.Flags()
	flags.Uint64VarP(&f.count, "count", "n", 0, "stop after this many messages")
	flags.TextVar(&f.timeout, "timeout", weir.Duration(0), "stop after this `time`; an error if --count was not reached")
	flags.TextVar(&f.session, "session", weir.Duration(0), "have the broker keep messages for --id for this `time` while it is away")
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
		filters[i] = wire.Filter{Filter: filter, Qos: f.qos}
	}
	conn, err := f.dial(cmd.Context(), t, time.Duration(f.session))
	if err != nil {
		return err
	}
	out := bufio.NewWriterSize(cmd.OutOrStdout(), 64<<10)
	var printed uint64
	enough := make(chan struct{})
	session := client.NewSession(conn, client.SessionOptions{KeepAlive: keepAlive, Idle: out.Flush, Message: func(m *wire.Message) error {
		if printed == f.count && f.count > 0 {
			return client.ErrLeave
		}
		if printed++; printed == f.count {
			close(enough)
		}
		return f.print(out, m)
	}})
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

func (f *subFlags) print(out *bufio.Writer, m *wire.Message) error {
	switch {
	case f.asJSON:
		return json.NewEncoder(out).Encode(front.AsJSON(&broker.Message{Topic: m.Topic, Payload: m.Payload, Props: m.Props, QoS: m.QoS, Retain: m.Retain}))
	case f.raw:
		_, _ = out.Write(m.Payload) // the writer keeps its error
	default:
		_, _ = out.WriteString(printable(m.Topic) + " " + printable(string(m.Payload)))
	}
	return out.WriteByte('\n')
}
