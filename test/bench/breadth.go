package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"weir/broker/mqtt/client"
	"weir/broker/mqtt/wire"
	"weir/broker/props"
	"weir/internal/load"
)

// breadthRows time what users do besides the rows that have a target.
func (b *bench) breadthRows() []row {
	// Each of these differs from the first in one thing.
	plain := b.stream(10, 1, 1, 100)
	with := func(name string, change func(*load.Stream)) row {
		s := plain
		change(&s)
		return b.streamRow(name, 0, s)
	}
	topics, manyTopics := b.scaled(100_000)
	rows := []row{
		with("10 publishers to 1, QoS 1, 100 in flight each", func(*load.Stream) {}),
		{name: "The same in MQTT 5, with five properties: deliveries/s", costed: true, measure: b.mqtt(func(on broker) ([]float64, error) {
			s := plain
			s.Dress, on.target.Client.Version = withProperties(), wire.V5
			return on.stream(s)
		})},
		with("The same at QoS 2", func(s *load.Stream) { s.QoS = 2 }),
		b.guardedRow("The same over TLS", "mqtts", false, plain),
		b.guardedRow("The same over WebSocket", "ws", false, plain),
		with("The same to a shared subscription of 4", func(s *load.Stream) { s.Subscribers, s.Shared = 4, true }),
		with("The same over "+manyTopics+" topics, in no order", func(s *load.Stream) { s.Dress = scattered(topics, false) }),
		with("The same with incompressible payloads of 1 KiB", func(s *load.Stream) { s.Readings = load.NewNoise(1 << 10) }),
	}
	return append(rows, b.largeRows(plain)...)
}

// largeRows are those that take a while to set up, and so run once.
func (b *bench) largeRows(plain load.Stream) (rows []row) {
	add := func(r row, use func(broker) ([]float64, error)) {
		r.once, r.long, r.measure = true, true, b.mqtt(func(on broker) ([]float64, error) {
			on.patience *= 5 // one step may be a large one
			return use(on)
		})
		rows = append(rows, r)
	}
	filters, manyFilters := b.scaled(100_000)
	add(row{name: "The same beside " + manyFilters + " wildcard subscriptions, with churn: deliveries/s", also: []string{"Meanwhile: subscriptions made and ended/s"}, costed: true},
		func(on broker) ([]float64, error) { return on.churned(plain, filters) })

	million, many := b.scaled(1_000_000)
	add(row{name: "Storing " + many + " retained values: messages/s", also: []string{"A subscription to them all: deliveries/s"}, costed: true},
		func(on broker) ([]float64, error) { return on.retained(b.counted(million, 1)) })

	clients, manyClients := b.scaled(10_000)
	add(row{name: manyClients + " clients reconnecting at once, each to a waiting message: clients/s"}, func(on broker) ([]float64, error) {
		s := b.counted(1, clients)
		s.AtOnce = clients
		_, rate, err := on.fillAndCollect(s)
		return []float64{rate}, err
	})

	both := func(s load.Stream) func(broker) ([]float64, error) {
		return func(on broker) ([]float64, error) {
			filling, collecting, err := on.fillAndCollect(s)
			return second(filling, collecting), err
		}
	}
	sessions, manySessions := b.scaled(1000)
	add(row{name: "Fan-out of 2,000 messages to " + manySessions + " offline sessions: messages/s", also: []string{"They all come back: deliveries/s"}, costed: true},
		both(b.counted(2000, sessions)))

	count, manyMessages := b.scaled(60_000)
	noise := b.counted(count, 1)
	noise.Readings = load.NewNoise(4 << 10)
	add(row{name: "Filling an offline queue with " + manyMessages + " incompressible payloads of 4 KiB: messages/s", also: []string{"Draining it: messages/s"}, costed: true}, both(noise))

	add(row{name: "Draining a backlog of " + many + " while as many more arrive: deliveries/s", also: []string{"Meanwhile: messages/s in"}},
		func(on broker) ([]float64, error) { return on.drainWhileFilling(b.counted(million, 1)) })
	add(row{name: "A sparse offline queue, of 1 in 1,000 of a backlog of " + many + ": ms to collect", lowest: true},
		func(on broker) ([]float64, error) { return on.sparse(b.counted(million, 1)) })
	add(row{name: "A sparse stream, of 1,000 a second, beside a flood: p50 µs", also: []string{"That stream: p99 µs"}, lowest: true},
		func(on broker) ([]float64, error) { return on.besideFlood(b.paced(1, 1000), plain) })
	return rows
}

// second puts a figure between a rate and its costs.
func second(metered []float64, figure float64) []float64 {
	return slices.Insert(metered, min(1, len(metered)), figure)
}

// beside runs work, and other until work is done.
func beside(work func() ([]float64, error), other func(context.Context) error) ([]float64, error) {
	ctx, stop := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- other(ctx) }()
	figures, err := work()
	stop()
	return figures, errors.Join(err, <-ended)
}

func withProperties() func(*wire.Message, uint64) {
	encoded := props.Append(nil, props.Property{Kind: props.ContentType, Value: "application/json"})
	encoded = props.Append(encoded, props.Property{Kind: props.ReplyTo, Value: "replies/line-7"})
	encoded = props.AppendUser(props.AppendUser(encoded, "site", "north"), "unit", "celsius")
	return func(m *wire.Message, _ uint64) { m.Props, m.Expiry = encoded, 3600 }
}

// scattered spreads messages over topics. A stream of as many retained values uses each once, and others pick at random.
func scattered(topics int, retain bool) func(*wire.Message, uint64) {
	names := make([]string, topics)
	for at, i := range rand.Perm(topics) {
		names[at] = fmt.Sprintf("plant/area-%d/machine-%d/%x", i%97, i%1009, uint32(i)*2654435761)
	}
	return func(m *wire.Message, n uint64) {
		if !retain {
			n = rand.Uint64N(uint64(topics))
		}
		m.Topic, m.Retain = names[n], retain
	}
}

// watcher connects a client with filters that share levels with the readings' topics, and match none.
func (on broker) watcher(id string, first, count int) (*client.Session, error) {
	filters := make([]wire.Filter, count)
	for i := range filters {
		n := first + i
		filters[i].Filter = fmt.Sprintf([]string{"plant/+/alarm-%d/#", "plant/%d/+/state", "+/%d/setpoint/#", "site-%d/+/reading"}[n%4], n/4)
	}
	session, err := on.target.Subscribe(id, filters[0].Filter, 0, &load.Checker{}, nil)
	if err == nil && count > 1 {
		if err = session.Subscribe(filters[1:]...); err != nil {
			session.Close()
		}
	}
	return session, err
}

// churned runs a stream beside many subscriptions, while up to 10,000 more a second come and go.
func (on broker) churned(s load.Stream, filters int) ([]float64, error) {
	const each = 100
	for first := 0; first < filters; first += each {
		session, err := on.watcher(fmt.Sprint("watcher-", first), first, min(each, filters-first))
		if err != nil {
			return nil, err
		}
		defer session.Close()
	}
	churn, start := 0, time.Now()
	figures, err := beside(func() ([]float64, error) { return on.stream(s) }, func(ctx context.Context) error {
		for tick := time.Tick(10 * time.Millisecond); ctx.Err() == nil; <-tick {
			session, err := on.watcher("visitor", rand.IntN(2*filters), each)
			if err != nil {
				return err
			}
			session.Close()
			churn += each
		}
		return nil
	})
	return second(figures, float64(churn)/time.Since(start).Seconds()), err
}

func (on broker) retained(s load.Stream) ([]float64, error) {
	s.Dress = scattered(int(s.Count), true)
	q := backlog{on.crowd(load.Stream{Subscribers: 1, AnyOrder: true}), on.crowd(s)}
	defer q.close()
	if err := q.publishers.Connect(); err != nil {
		return nil, err
	}
	figures, err := metered(on.Process, q.fill)
	if err != nil {
		return nil, err
	}
	rate, err := q.collect(s.Count)
	return second(figures, rate), err
}

func (on broker) drainWhileFilling(s load.Stream) ([]float64, error) {
	q, err := on.offline(s)
	defer q.close()
	if err == nil {
		_, err = q.fill()
	}
	if err != nil {
		return nil, err
	}
	var filling time.Duration
	figures, err := beside(func() ([]float64, error) {
		rate, err := q.collect(2 * s.Count)
		return []float64{rate}, err
	}, func(context.Context) error {
		start := time.Now()
		_, err := q.fill()
		filling = time.Since(start)
		return err
	})
	return append(figures, float64(s.Count)/filling.Seconds()), err
}

// sparse times a session whose few messages lie among another's many.
func (on broker) sparse(s load.Stream) ([]float64, error) {
	const every = 1000
	rare := on
	rare.target.Root, rare.target.Prefix = "rare", "rare-"
	s.Dress = func(m *wire.Message, n uint64) {
		if m.Topic = "plant/0/reading"; n%every == 0 {
			m.Topic, m.Payload = "rare/0/reading", s.Readings.Append(m.Payload[:0], 0, n/every)
		}
	}
	few, err := rare.offline(load.Stream{Subscribers: 1, QoS: 1})
	defer few.close()
	q, floodErr := on.offline(s)
	defer q.close()
	if err = cmp.Or(err, floodErr); err == nil {
		_, err = q.fill()
	}
	start := time.Now()
	if err == nil {
		_, err = few.collect((s.Count + every - 1) / every)
	}
	return []float64{micros(time.Since(start)) / 1000}, err
}

func (on broker) besideFlood(s, flood load.Stream) ([]float64, error) {
	rare := on
	rare.target.Root, rare.target.Prefix, flood.Duration = "rare", "rare-", 0
	return beside(func() ([]float64, error) { return rare.latency(s) }, func(ctx context.Context) error {
		_, err := on.run(ctx, on.crowd(flood))
		return err
	})
}
