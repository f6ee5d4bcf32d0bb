package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"weir/internal/load"
)

const readingSize = 128

// stream returns one of ordinary readings, for as long as a run lasts.
func (b *bench) stream(publishers, subscribers int, qos byte, window int) load.Stream {
	return load.Stream{Publishers: publishers, Subscribers: subscribers, QoS: qos, Window: window, Readings: b.readings, Duration: b.duration}
}

// counted returns one publisher's stream of so many readings at QoS 1.
func (b *bench) counted(count, subscribers int) load.Stream {
	return load.Stream{Publishers: 1, Subscribers: subscribers, QoS: 1, Window: 1000, Readings: b.readings, Count: uint64(count)}
}

// paced returns a stream at QoS 1 whose readings are timed.
func (b *bench) paced(publishers, rate int) load.Stream {
	s := b.stream(publishers, 1, 1, 1000)
	s.Readings, s.Rate = load.NewTimedReadings(readingSize), rate
	return s
}

func (b *bench) streamRow(name string, times float64, s load.Stream) row {
	return row{
		name: name + ": deliveries/s", costed: true, goal: goal{label: name, times: times},
		measure: b.mqtt(func(on broker) ([]float64, error) { return on.stream(s) }),
	}
}

func (b *bench) streamRows() []row {
	large := b.stream(1, 1, 1, 32)
	large.Readings = load.NewReadings(64 << 10)
	return []row{
		b.streamRow("One stream, QoS 0", 3, b.stream(1, 1, 0, 0)),
		b.streamRow("One stream, QoS 1, 1,000 in flight", 2, b.stream(1, 1, 1, 1000)),
		b.streamRow("100 publishers to 1, QoS 1, 16 in flight each", 1.5, b.stream(100, 1, 1, 16)),
		b.streamRow("1 to 100 subscribers, QoS 0", 5, b.stream(1, 100, 0, 0)),
		b.streamRow("1 to 100 subscribers, QoS 1", 5, b.stream(1, 100, 1, 1000)),
		b.streamRow("1,000 sensors to 1, QoS 1, 1 in flight each", 1, b.stream(1000, 1, 1, 1)),
		b.streamRow("One stream, QoS 1, 64 KiB", 1, large),
		b.guardedRow(fmt.Sprintf("10 publishers to 1, QoS 1, with TLS, a login and %d ACL rules", aclRules), "mqtts", true, b.stream(10, 1, 1, 100)),
	}
}

// fillRows are those in which every message must reach the disk, of a broker that keeps them there.
func (b *bench) fillRows() []row {
	const bare = "Filling a bare file, with fdatasync after each write: messages/s"
	fill := func(how string, g goal, s load.Stream) row {
		g.label = "Offline queue, " + how
		return row{name: "Filling an offline queue, " + how + ": messages/s", costed: true, goal: g, measure: b.mqtt(func(on broker) ([]float64, error) {
			figures, _, err := on.fillAndCollect(s)
			return figures, err
		})}
	}
	return []row{
		fill("1,000 in flight", goal{times: 5, peer: "Mosquitto", versus: "Mosquitto"}, b.stream(1, 1, 1, 1000)),
		fill("100 sensors, 1 in flight each", goal{}, b.stream(100, 1, 1, 1)),
		{name: bare, measure: weirOnly(b.bareSync)},
		fill("1 in flight", goal{times: 0.8, row: bare, versus: "a bare file"}, b.stream(1, 1, 1, 1)),
	}
}

func (b *bench) latencyRows() []row {
	latency := func(name string, g goal, s load.Stream) row {
		return row{
			name: name + ": p50 µs", also: []string{name + ": p99 µs"}, lowest: true, goal: g,
			measure: b.mqtt(func(on broker) ([]float64, error) { return on.latency(s) }),
		}
	}
	return []row{
		latency("Publish to delivery, QoS 1, 1,000 a second", goal{label: "Median latency", times: 1 / 1.5, peer: "Mosquitto", versus: "Mosquitto"}, b.paced(1, 1000)),
		latency("Publish to delivery, 100 sensors, 10,000 a second in all", goal{}, b.paced(100, 10_000)),
	}
}

func (on broker) crowd(s load.Stream) *load.Crowd {
	s.AnyOrder = s.AnyOrder || on.peer.reorders
	return load.NewCrowd(on.target, s, on.patience)
}

// leave ends a crowd's sessions too, if it has a name of its own on a broker that stays up.
func (on broker) leave(c *load.Crowd) {
	if c.Close(); on.target.Prefix != "" {
		_ = c.Leave() // a broker that has failed is replaced
	}
}

// verify waits until each subscriber has had so many messages, once and in order.
func verify(c *load.Crowd, each uint64) error {
	if err := c.Await(each); err != nil {
		return err
	}
	for _, checker := range c.Checkers {
		if tally := checker.Snapshot(); tally != (load.Tally{Distinct: each, Late: tally.Late}) { // Late is 0 unless the row allows it
			return fmt.Errorf("of %d messages a subscriber had %+v", each, tally)
		}
	}
	return nil
}

// run joins a crowd, and returns the rate and the costs of its deliveries.
func (on broker) run(ctx context.Context, c *load.Crowd) ([]float64, error) {
	defer on.leave(c)
	if err := c.Join(); err != nil {
		return nil, err
	}
	return metered(on.Process, func() (uint64, error) {
		err := c.Publish(ctx)
		if err == nil {
			err = verify(c, c.Published.Load())
		}
		return c.Delivered.Load(), err
	})
}

func (on broker) stream(s load.Stream) ([]float64, error) {
	return on.run(context.Background(), on.crowd(s))
}

func (on broker) latency(s load.Stream) ([]float64, error) {
	c := on.crowd(s)
	_, err := on.run(context.Background(), c)
	return []float64{micros(c.Latency.Quantile(0.5)), micros(c.Latency.Quantile(0.99))}, err
}

// backlog is a stream whose subscribers have gone.
type backlog struct{ subscribers, publishers *load.Crowd }

// offline has a stream's subscribers come and go, and connects its publishers.
func (on broker) offline(s load.Stream) (backlog, error) {
	q := backlog{on.crowd(s), on.crowd(s)}
	q.subscribers.AtOnce = 0
	err := q.subscribers.Subscribe()
	if q.subscribers.Close(); err == nil {
		err = q.publishers.Connect()
	}
	q.subscribers.AtOnce = s.AtOnce
	return q, err
}

func (q backlog) close() {
	q.publishers.Close()
	q.subscribers.Close()
}

func (q backlog) fill() (uint64, error) {
	err := q.publishers.Publish(context.Background())
	return q.publishers.Published.Load(), err
}

// collect brings the subscribers back for so many messages each, and returns their deliveries a second.
func (q backlog) collect(each uint64) (rate float64, err error) {
	start := time.Now()
	if err = q.subscribers.Subscribe(); err == nil {
		err = verify(q.subscribers, each)
	}
	return float64(q.subscribers.Delivered.Load()) / time.Since(start).Seconds(), err
}

// fillAndCollect returns the rate and costs of filling, and the rate of collecting.
func (on broker) fillAndCollect(s load.Stream) (filling []float64, collecting float64, err error) {
	q, err := on.offline(s)
	defer on.leave(q.subscribers)
	defer q.close()
	if err == nil {
		filling, err = metered(on.Process, q.fill)
	}
	if err == nil {
		collecting, err = q.collect(q.publishers.Published.Load())
	}
	return filling, collecting, err
}

func (b *bench) bareSync(peer) ([]float64, error) {
	f, err := os.CreateTemp(b.dir, "")
	if err != nil {
		return nil, err
	}
	defer f.Close()
	var count float64
	reading, start := b.readings.Append(nil, 0, 0), time.Now()
	err = b.onDisk(func() (err error) {
		for ; err == nil && time.Since(start) < b.duration; count++ {
			if _, err = f.Write(reading); err == nil {
				err = unix.Fdatasync(int(f.Fd()))
			}
		}
		return err
	})
	return []float64{count / time.Since(start).Seconds()}, err
}
