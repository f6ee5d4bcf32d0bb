package main

import (
	"cmp"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"weir/internal/load"
	"weir/test/rig"
)

const mib = 1 << 20

func weirOnly(measure func(peer) ([]float64, error)) func(peer) ([]float64, error) {
	return func(p peer) ([]float64, error) {
		if p.name != "Weir" {
			return nil, errNotApplicable
		}
		return measure(p)
	}
}

func (b *bench) otherRows() []row {
	plain := func(measure func(*rig.Process) ([]float64, error)) func(peer) ([]float64, error) {
		return func(p peer) ([]float64, error) { return b.with(p, "", measure) }
	}
	return []row{
		{name: "Filling an offline queue, 1,000 in flight: messages/s", measure: plain(b.fill(1000))},
		{name: "Filling an offline queue, 1 in flight: messages/s", measure: plain(b.fill(1))},
		{name: "Filling a bare file, with fdatasync after each write: messages/s", measure: weirOnly(b.bareSync)},
		{name: "Publish to delivery, QoS 1: median µs", lowest: true, measure: plain(latency)},
		{name: "Idle: RSS in MiB", also: []string{"Each of 10,000 idle subscribers: KiB"}, lowest: true, once: true, measure: plain(idle)},
		{name: "100 sensors at 1 Hz, uplink down: bytes written a payload byte", measure: weirOnly(b.wear(false)), once: true},
		{name: "100 sensors at 1 Hz, uplink up: bytes written a payload byte", also: []string{"Then idle for 5 s: bytes written"}, measure: weirOnly(b.wear(true)), once: true},
		{
			name: fmt.Sprintf("Filling a backlog of %s: peak RSS in MiB", format(float64(b.backlog))), once: true, measure: weirOnly(plain(b.deep)),
			also: []string{"Ready after a kill with that backlog: ms", "Draining it: peak RSS in MiB", "Draining it: messages/s"},
		},
		{name: "Stripped binary: MB", once: true, measure: weirOnly(plain(func(broker *rig.Process) ([]float64, error) {
			info, err := os.Stat(broker.Args[0])
			if err != nil {
				return nil, err
			}
			return []float64{float64(info.Size()) / 1e6}, nil
		}))},
	}
}

// fillOffline publishes to a subscriber that has gone, and returns how many and how fast.
func fillOffline(url string, window int, more func(*crowd) bool) (count uint64, rate float64, err error) {
	c := &crowd{target: load.Target{URL: url}}
	defer c.close()
	err = c.addSubscribers(1, 1)
	if c.close(); err == nil {
		err = c.addSensors(1, 1, window, readingSize)
	}
	start := time.Now()
	if err == nil {
		err = c.publish(min(window, 500), func() bool { return more(c) })
	}
	return c.Published.Load(), float64(c.Published.Load()) / time.Since(start).Seconds(), err
}

// collect takes so many messages as the first subscriber, and returns how fast.
func collect(url string, count uint64) (rate float64, err error) {
	c := &crowd{target: load.Target{URL: url}}
	defer c.close()
	start := time.Now()
	if err = c.addSubscribers(1, 1); err == nil {
		err = c.await(count)
	}
	return float64(count) / time.Since(start).Seconds(), err
}

func (b *bench) fill(window int) func(*rig.Process) ([]float64, error) {
	return func(broker *rig.Process) ([]float64, error) {
		end := time.Now().Add(b.duration)
		count, rate, err := fillOffline(broker.URL(), window, func(*crowd) bool { return time.Now().Before(end) })
		if err == nil {
			_, err = collect(broker.URL(), count)
		}
		return []float64{rate}, err
	}
}

func (b *bench) bareSync(peer) ([]float64, error) {
	f, err := os.CreateTemp(b.dir, "")
	if err != nil {
		return nil, err
	}
	defer f.Close()
	reading := load.NewReadings(readingSize).Append(nil, 0, 0)
	var count float64
	start := time.Now()
	for ; err == nil && time.Since(start) < b.duration; count++ {
		_, err = f.Write(reading)
		err = cmp.Or(err, unix.Fdatasync(int(f.Fd())))
	}
	return []float64{count / time.Since(start).Seconds()}, err
}

// latency times single messages to a persistent subscriber, a thousand a second.
func latency(broker *rig.Process) ([]float64, error) {
	const samples = 1000
	c := &crowd{target: load.Target{URL: broker.URL()}}
	defer c.close()
	arrived := make(chan time.Time, samples)
	subscriber, err := c.target.Subscribe("subscriber", "plant/#", 1, &load.Checker{}, func(uint64) { arrived <- time.Now() })
	if err != nil {
		return nil, err
	}
	defer subscriber.Close()
	if err := c.addSensors(1, 1, samples, readingSize); err != nil {
		return nil, err
	}
	var micros []float64
	for range samples {
		time.Sleep(time.Millisecond)
		start := time.Now()
		if err := cmp.Or(c.sensors[0].Send(1), c.sensors[0].Flush()); err != nil {
			return nil, err
		}
		select {
		case at := <-arrived:
			micros = append(micros, float64(at.Sub(start))/float64(time.Microsecond))
		case <-subscriber.Done():
			return nil, subscriber.Err()
		}
	}
	return []float64{median(micros)}, nil
}

func idle(broker *rig.Process) ([]float64, error) {
	const subscribers = 10000
	time.Sleep(2 * time.Second)
	before, err := broker.RSS()
	c := &crowd{target: load.Target{URL: broker.URL()}}
	defer c.close()
	err = cmp.Or(err, c.addSubscribers(subscribers, 0))
	time.Sleep(15 * time.Second)
	after, afterErr := broker.RSS()
	return []float64{float64(before) / mib, float64(after-before) / subscribers / 1024}, cmp.Or(err, afterErr)
}

// wear counts what slow sensors make the gateway write.
func (b *bench) wear(up bool) func(peer) ([]float64, error) {
	const sensors, warmUp, seconds = 100, 4, 20
	measure := func(edge *rig.Process) ([]float64, error) {
		c := &crowd{target: load.Target{URL: edge.URL()}}
		defer c.close()
		if err := c.addSensors(sensors, 1, 1, readingSize); err != nil {
			return nil, err
		}
		errs, start := make([]error, sensors), time.Now()
		var running sync.WaitGroup
		for i, sensor := range c.sensors {
			running.Go(func() {
				for n := 0; n < warmUp+seconds && errs[i] == nil; n++ {
					time.Sleep(time.Until(start.Add(time.Duration(n*sensors+i) * time.Second / sensors)))
					errs[i] = cmp.Or(sensor.Send(1), sensor.Drain())
				}
			})
		}
		var written [4]int64
		for i, wait := range []func(){
			func() { time.Sleep(warmUp * time.Second) }, running.Wait,
			func() { time.Sleep(5 * time.Second) }, func() { time.Sleep(5 * time.Second) },
		} {
			wait()
			n, err := edge.Written()
			written[i], errs = n, append(errs, err)
		}
		return []float64{float64(written[1]-written[0]) / (sensors * seconds * readingSize), float64(written[3] - written[2])}, cmp.Or(errs...)
	}
	return func(p peer) ([]float64, error) {
		if !up {
			return b.with(p, rig.FreeAddress(), measure)
		}
		return b.with(b.mosquitto, "", func(upstream *rig.Process) ([]float64, error) {
			link, err := rig.NewLink(upstream.Address, 100*time.Millisecond)
			if err != nil {
				return nil, err
			}
			defer link.Close()
			return b.with(p, link.Address(), measure)
		})
	}
}

// deep fills a backlog, kills the broker, and drains it.
func (b *bench) deep(broker *rig.Process) ([]float64, error) {
	count, _, err := fillOffline(broker.URL(), 1000, func(c *crowd) bool { return c.Published.Load() < uint64(b.backlog) })
	fillPeak, fillErr := broker.PeakRSS()
	broker.Kill()
	start := time.Now()
	if err = cmp.Or(err, fillErr, broker.Start()); err != nil {
		return nil, err
	}
	if !rig.Until(func() bool { _, err = broker.Status(); return err == nil }) {
		return nil, err
	}
	ready := time.Since(start)
	rate, err := collect(broker.URL(), count)
	drainPeak, drainErr := broker.PeakRSS()
	return []float64{float64(fillPeak) / mib, float64(ready.Milliseconds()), float64(drainPeak) / mib, rate}, cmp.Or(err, drainErr)
}
