package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"weir"
	"weir/broker/mqtt/client"
	"weir/broker/topic"
	"weir/broker/transport"
	traffic "weir/internal/load"
)

const (
	// benchTopic starts with $, so that no # takes it.
	benchTopic = "$weir-bench"
	// benchExpiry is how long an MQTT 5 broker keeps the sessions of a run that was killed.
	benchExpiry   = time.Minute
	benchPatience = 10 * time.Second
	maxBenchSize  = 16 << 20
)

type benchFlags struct {
	dialFlags
	stream   traffic.Stream
	topic    string
	size     string
	duration weir.Duration
	// leaving is set once clients connect only to end their sessions.
	leaving bool
}

// benchResult is what bench prints.
type benchResult struct {
	Seconds       float64 `json:"seconds"`
	Published     uint64  `json:"published"`
	Refused       uint64  `json:"refused"`
	Delivered     uint64  `json:"delivered"`
	PublishedRate float64 `json:"published_per_second"`
	DeliveredRate float64 `json:"delivered_per_second"`
	P50           float64 `json:"p50_seconds"`
	P99           float64 `json:"p99_seconds"`
	Lost          uint64  `json:"lost"`
	Repeated      uint64  `json:"repeated"`
	OutOfOrder    uint64  `json:"out_of_order"`
}

func newBench(t *target) *cobra.Command {
	var f benchFlags
	cmd := command(t, "bench", "Load an MQTT broker, and report its rate, latency and losses", f.run)
	cmd.Example = `  weir bench
  weir bench --publishers 200 --window 1 --rate 2000 --duration 1m
  weir bench --url mqtts://gateway --ca-file ca.pem --username olga --topic test/bench`
	f.register(cmd)
	flags := cmd.Flags()
	flags.Lookup("qos").Usage = "the quality of service: 0, 1 or 2"
	flags.Lookup("id").Usage = "what the client identifiers start with (default: something random)"
	flags.Lookup("url").Usage = "the broker's `URL` (default: the first MQTT listener of --config, or " + weir.DefaultMQTT + ")"
	for _, forSensors := range []string{"psk-identity", "psk-file", "predefined"} {
		flags.Lookup(forSensors).Hidden = true
	}
	flags.IntVar(&f.stream.Publishers, "publishers", 1, "how `many` clients publish")
	flags.IntVar(&f.stream.Subscribers, "subscribers", 1, "how `many` clients take every message")
	flags.IntVar(&f.stream.Window, "window", 100, "how `many` messages each publisher may have unacknowledged")
	flags.IntVar(&f.stream.Rate, "rate", 0, "publish so `many` messages a second in all (default: as many as are delivered)")
	flags.StringVar(&f.size, "size", "128", "the `size` of each payload, in bytes or as 4KiB")
	flags.TextVar(&f.duration, "duration", weir.Duration(10*time.Second), "publish for this `time`")
	flags.StringVar(&f.topic, "topic", benchTopic, "publish under this `topic`")
	return cmd
}

// plan checks the flags, and completes the stream.
func (f *benchFlags) plan() error {
	var size weir.Size
	s, sizeErr := &f.stream, size.UnmarshalText([]byte(f.size))
	switch {
	case s.Publishers < 1 || s.Publishers > traffic.MaxSensors || s.Subscribers < 1 || s.Subscribers > traffic.MaxSensors:
		return fmt.Errorf("--publishers and --subscribers are each from 1 to %d", traffic.MaxSensors)
	case s.Window < 1 || s.Window > 1<<15-1:
		return errors.New("--window is from 1 to 32767")
	case s.Rate < 0:
		return errors.New("--rate is a number of messages a second, or 0 for full speed")
	case f.duration <= 0:
		return errors.New("--duration is a time such as 10s")
	case sizeErr != nil || size < weir.Size(traffic.MinTimedSize) || size > maxBenchSize:
		return fmt.Errorf("--size is from %d bytes, which hold a message's number and time, to %v", traffic.MinTimedSize, weir.Size(maxBenchSize))
	}
	if err := topic.CheckName(f.topic); err != nil {
		return fmt.Errorf("--topic: %w", err)
	}
	s.QoS, s.Duration, s.Readings, s.AnyOrder = byte(f.qos), time.Duration(f.duration), traffic.NewTimedReadings(int(size)), true
	return nil
}

// crowd returns clients with topics and identifiers of their own.
func (f *benchFlags) crowd(ctx context.Context, server transport.Endpoint) *traffic.Crowd {
	name := strings.ToLower(rand.Text()[:8])
	return traffic.NewCrowd(traffic.Target{
		Root: strings.TrimSuffix(f.topic, "/") + "/" + name, Prefix: cmp.Or(f.id, "bench-"+name) + "-", Client: client.Options{KeepAlive: keepAlive},
		Dial: func(id string, persistent bool) (*client.Conn, error) {
			if ctx.Err() != nil && !f.leaving {
				return nil, errors.New("interrupted")
			}
			d, expiry := f.dialFlags, time.Duration(0)
			if d.id = id; persistent {
				expiry = benchExpiry
			}
			return d.dial(context.WithoutCancel(ctx), server, expiry) // half a handshake could leave a session
		},
	}, f.stream, benchPatience)
}

func (f *benchFlags) run(r *run) (err error) {
	server, err := f.endpoint(r.target)
	if err = cmp.Or(err, f.plan()); err != nil {
		return err
	}
	c := f.crowd(r.Context(), server)
	defer func() {
		f.leaving = true
		err = errors.Join(err, c.Leave())
	}()
	if err := c.Join(); err != nil {
		return err
	}
	start := time.Now()
	err = c.Publish(r.Context())
	took := time.Since(start)
	switch {
	case err == nil || errors.Is(err, traffic.ErrRefused):
		err = cmp.Or(err, c.Await(c.Published.Load()-c.Refused.Load()))
	case errors.Is(err, traffic.ErrStalled):
		took -= benchPatience
	}
	if err != nil && !errors.Is(err, traffic.ErrRefused) && !errors.Is(err, traffic.ErrStalled) {
		return fmt.Errorf("the run broke off: %w", err) // what was on its way then is not known to be lost
	}
	result := summarize(c, max(took, c.LastDelivery().Sub(start)).Seconds())
	if err == nil && result.Lost+result.OutOfOrder > 0 {
		err = errors.New("messages were lost or came out of order")
	}
	if result.Delivered == 0 && result.Published > 0 && f.topic == benchTopic {
		err = errors.Join(err, errors.New("if the broker or its ACL does not allow "+benchTopic+"/#, give another --topic"))
	}
	return errors.Join(show(r, result, nil, result.print), err)
}

func summarize(c *traffic.Crowd, seconds float64) benchResult {
	tally, published, refused := c.Tally(), c.Published.Load(), c.Refused.Load()
	owed := (published - refused) * uint64(c.Subscribers)
	return benchResult{
		Seconds: seconds, Published: published, Refused: refused, Delivered: tally.Distinct,
		PublishedRate: float64(published) / seconds, DeliveredRate: float64(tally.Distinct) / seconds,
		P50: c.Latency.Quantile(0.5).Seconds(), P99: c.Latency.Quantile(0.99).Seconds(),
		Lost: owed - min(owed, tally.Distinct), Repeated: tally.Repeats, OutOfOrder: tally.Late,
	}
}

func (r benchResult) print(out table) {
	out.row("Published", fmt.Sprintf("%s a second: %s in %.1f s", count(uint64(r.PublishedRate+0.5)), count(r.Published), r.Seconds))
	out.row("Delivered", fmt.Sprintf("%s a second: %s", count(uint64(r.DeliveredRate+0.5)), count(r.Delivered)))
	if r.Delivered > 0 {
		out.row("Latency", fmt.Sprintf("p50 %.3f ms, p99 %.3f ms", 1000*r.P50, 1000*r.P99))
	}
	out.row("Checks", fmt.Sprintf("%s refused, %s lost, %s repeated, %s out of order", count(r.Refused), count(r.Lost), count(r.Repeated), count(r.OutOfOrder)))
}
