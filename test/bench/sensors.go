package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"weir/broker/mqttsn/client"
	"weir/broker/mqttsn/datagram"
	"weir/broker/transport"
	"weir/internal/load"
	"weir/test/rig"
)

const (
	fleetSize = 5000
	// fleetAtOnce is how many of the fleet are busy at a time.
	fleetAtOnce = 100
	// settling is time for the last commit to go.
	settling = 4 * time.Second
)

func (b *bench) sensorRows() []row {
	return []row{{
		name: "5,000 DTLS sensors: handshakes/s", once: true, measure: b.fleet,
		also: []string{
			"Each, connected and subscribed: KiB", "All publishing at QoS 1 to one subscriber: messages/s",
			"A wake, with nothing to take: bytes written", "The whole process: peak RSS in MiB",
		},
	}}
}

// fleet is sensors that have a pre-shared key each.
type fleet struct {
	server  transport.Endpoint
	sensors [fleetSize]*client.Client
	topics  [fleetSize]string
}

func fleetKey(i int) (identity string, key []byte) {
	return fmt.Sprintf("sensor-%04d", i), fmt.Appendf(nil, "%016d", i)
}

// each runs a step for every sensor, and returns the seconds that it took.
func (f *fleet) each(step func(i int) error) (seconds float64, err error) {
	start := time.Now()
	err = load.Each(fleetSize, fleetAtOnce, step)
	return time.Since(start).Seconds(), err
}

func (f *fleet) shake(i int) error {
	ctx, cancel := context.WithTimeout(context.Background(), rig.Patience)
	defer cancel()
	identity, key := fleetKey(i)
	conn, err := datagram.Dialer{Identity: identity, Key: key}.Dial(ctx, f.server)
	if err == nil {
		f.sensors[i], f.topics[i] = client.New(conn, client.Options{ID: identity, KeepAlive: time.Hour, MaxPacket: 256}), "plant/"+identity
	}
	return err
}

func (f *fleet) join(i int) error {
	if err := f.sensors[i].Connect(); err != nil {
		return err
	}
	return f.sensors[i].Subscribe("cmd/"+f.topics[i], 1)
}

// publish has every sensor publish in rounds until a time is up, and returns the rate.
func (f *fleet) publish(url string, duration time.Duration) (rate float64, err error) {
	var checker load.Checker
	subscriber, err := load.Target{URL: url}.Subscribe("subscriber", "plant/#", 1, &checker, nil)
	if err != nil {
		return 0, err
	}
	defer subscriber.Close()
	readings := load.NewReadings(readingSize)
	var rounds uint64
	var start time.Time
	for ; err == nil && (rounds < 2 || time.Since(start) < duration); rounds++ {
		if rounds == 1 { // the first round registers the topics
			start = time.Now()
		}
		_, err = f.each(func(i int) error { return f.sensors[i].Publish(f.topics[i], 1, false, readings.Append(nil, i, rounds)) })
	}
	if err == nil && !rig.Until(func() bool { return checker.Snapshot().Distinct == rounds*fleetSize }) {
		err = fmt.Errorf("of %d readings, the subscriber had %+v", rounds*fleetSize, checker.Snapshot())
	}
	return float64((rounds-1)*fleetSize) / time.Since(start).Seconds(), err
}

// wake puts the fleet to sleep, and returns the bytes that the gateway writes
// for each sensor that then wakes in both ways, and sleeps again.
func (f *fleet) wake(gateway *rig.Process) (float64, error) {
	_, err := f.each(func(i int) error { return f.sensors[i].Sleep(time.Hour) })
	time.Sleep(settling)
	before, beforeErr := gateway.Written()
	if err == nil {
		_, err = f.each(func(i int) error {
			s := f.sensors[i]
			return errors.Join(s.Wake(), s.Connect(), s.Sleep(time.Hour))
		})
	}
	time.Sleep(settling)
	after, afterErr := gateway.Written()
	return float64(after-before) / fleetSize, errors.Join(err, beforeErr, afterErr)
}

func (b *bench) fleet(p peer) ([]float64, error) {
	f, address, keys := &fleet{}, rig.FreeAddress(), filepath.Join(b.dir, "sensors.psk")
	var text []byte
	for i := range fleetSize {
		identity, key := fleetKey(i)
		text = fmt.Appendf(text, "%s:%x\n", identity, key)
	}
	var err error
	f.server, err = transport.ParseEndpoint("mqttsns://" + address)
	if err = errors.Join(err, os.WriteFile(keys, text, 0o600)); err != nil {
		return nil, err
	}
	withFleet := b.asWeir(p, fmt.Sprintf("[[listener]]\nurl = %q\npsk_file = %q", f.server, keys))
	return b.with(withFleet, "", func(gateway broker) ([]float64, error) {
		defer f.close()
		return f.measure(gateway.Process, b.duration)
	})
}

func (f *fleet) measure(gateway *rig.Process, duration time.Duration) ([]float64, error) {
	empty, err := gateway.RSS()
	var shaking, rate, written float64
	var full int64
	if err == nil {
		shaking, err = f.each(f.shake)
	}
	if err == nil {
		_, err = f.each(f.join)
	}
	if err == nil {
		full, err = gateway.RSS()
	}
	if err == nil {
		rate, err = f.publish(gateway.URL(), duration)
	}
	if err == nil {
		written, err = f.wake(gateway)
	}
	peak, peakErr := gateway.PeakRSS()
	return []float64{fleetSize / shaking, float64(full-empty) / fleetSize / 1024, rate, written, float64(peak) / mib}, errors.Join(err, peakErr)
}

func (f *fleet) close() {
	_, _ = f.each(func(i int) error {
		if f.sensors[i] != nil {
			f.sensors[i].Close()
		}
		return nil
	})
}
