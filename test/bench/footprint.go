package main

import (
	"cmp"
	"context"
	"os"
	"time"

	"weir/internal/load"
	"weir/test/rig"
)

func (b *bench) idleRows() []row {
	subscribers, many := b.scaled(10_000)
	return []row{{
		name: "Idle: RSS in MiB", also: []string{"Each of " + many + " idle subscribers: KiB"}, lowest: true, once: true, long: true,
		measure: func(p peer) ([]float64, error) {
			if p.java { // its RSS is the heap that it is given
				return nil, errNotApplicable
			}
			return b.with(p, "", func(on broker) ([]float64, error) { return on.idle(subscribers, p.collects) })
		},
	}}
}

func (b *bench) storeRows() []row {
	count, many := b.scaled(10_000_000)
	return []row{
		{name: "100 sensors at 1 Hz, uplink down: bytes written a payload byte", measure: b.wear(false), once: true},
		{name: "100 sensors at 1 Hz, uplink up: bytes written a payload byte", also: []string{"Then idle for 5 s: bytes written"}, measure: b.wear(true), once: true},
		{
			name: "Filling a backlog of " + many + ": peak RSS in MiB", once: true,
			also:    []string{"Ready after a kill with that backlog: ms", "Draining it: peak RSS in MiB", "Draining it: messages/s"},
			measure: b.mqtt(func(on broker) ([]float64, error) { return b.deep(on, count) }),
		},
		{name: "Stripped binary: MB", once: true, measure: func(peer) ([]float64, error) {
			info, err := os.Stat(b.binary)
			if err != nil {
				return nil, err
			}
			return []float64{float64(info.Size()) / 1e6}, nil
		}},
	}
}

func (on broker) idle(subscribers int, collects bool) ([]float64, error) {
	time.Sleep(2 * time.Second)
	before, err := on.RSS()
	c := on.crowd(load.Stream{Subscribers: subscribers, AtOnce: 1})
	defer c.Close()
	if err = cmp.Or(err, c.Subscribe()); err != nil {
		return nil, err
	}
	time.Sleep(map[bool]time.Duration{true: 15 * time.Second, false: time.Second}[collects])
	after, err := on.RSS()
	return []float64{float64(before) / mib, float64(after-before) / float64(subscribers) / 1024}, err
}

// wear counts what slow sensors make the gateway write.
func (b *bench) wear(up bool) measure {
	const sensors, warmUp, seconds = 100, 4, 20
	use := func(edge broker) ([]float64, error) {
		c := edge.crowd(load.Stream{Publishers: sensors, QoS: 1, Window: 1, Readings: b.readings, Rate: sensors})
		defer c.Close()
		if err := c.Connect(); err != nil {
			return nil, err
		}
		publish := func(each uint64) func() error {
			return func() error { c.Count = each; return c.Publish(context.Background()) }
		}
		rest := func() error { time.Sleep(5 * time.Second); return nil }
		steps := []func() error{publish(warmUp), publish(seconds), rest, rest}
		if !up { // it has no figure for the rest
			steps = steps[:2]
		}
		var written [4]int64
		for i, step := range steps {
			err := step()
			if err == nil {
				written[i], err = edge.Written()
			}
			if err != nil {
				return nil, err
			}
		}
		return []float64{float64(written[1]-written[0]) / (sensors * seconds * readingSize), float64(written[3] - written[2])}, nil
	}
	return func(p peer) ([]float64, error) {
		if !up {
			return b.with(p, rig.FreeAddress(), use)
		}
		return b.with(b.mosquitto, "", func(upstream broker) ([]float64, error) {
			link, err := rig.NewLink(upstream.Address, 100*time.Millisecond)
			if err != nil {
				return nil, err
			}
			defer link.Close()
			return b.with(p, link.Address(), use)
		})
	}
}

// deep fills a backlog, kills the broker, and drains it.
func (b *bench) deep(on broker, count int) ([]float64, error) {
	q, err := on.offline(b.counted(count, 1))
	defer q.close()
	if err == nil {
		_, err = q.fill()
	}
	fillPeak, fillErr := on.PeakRSS()
	on.Kill()
	start := time.Now()
	if err = cmp.Or(err, fillErr, b.onDisk(on.Start)); err != nil {
		return nil, err
	}
	if !rig.Until(func() bool { _, err = on.Status(); return err == nil }) {
		return nil, err
	}
	ready := time.Since(start)
	rate, err := q.collect(uint64(count))
	drainPeak, drainErr := on.PeakRSS()
	return []float64{float64(fillPeak) / mib, float64(ready.Milliseconds()), float64(drainPeak) / mib, rate}, cmp.Or(err, drainErr)
}
