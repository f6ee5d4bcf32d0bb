package main

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"time"

	"weir/broker/mqtt/client"
	"weir/internal/load"
	"weir/test/rig"
)

const (
	readingSize = 128
	// stuck is how long deliveries may stand still before the rest count as lost.
	stuck = 10 * time.Second
)

// stream is publishers and subscribers at full speed.
type stream struct {
	publishers, subscribers int
	qos                     byte
	window, size            int
	// ahead is how many messages publishers may be ahead of the subscribers, so
	// that a broker which only buffers does not look fast, or run out of memory.
	ahead uint64
}

func (b *bench) streamRows() (rows []row) {
	add := func(name string, s stream) {
		rows = append(rows, row{name: name + ": deliveries/s", measure: func(p peer) ([]float64, error) {
			return b.with(p, "", func(broker *rig.Process) ([]float64, error) { return s.run(load.Target{URL: broker.URL()}, b.duration) })
		}})
	}
	add("One stream, QoS 0", stream{1, 1, 0, 0, readingSize, 20000})
	add("One stream, QoS 1, 1,000 in flight", stream{1, 1, 1, 1000, readingSize, 20000})
	add("100 publishers to 1, QoS 1, 16 in flight each", stream{100, 1, 1, 16, readingSize, 20000})
	add("1 to 100 subscribers, QoS 0", stream{1, 100, 0, 0, readingSize, 2000})
	add("1 to 100 subscribers, QoS 1", stream{1, 100, 1, 1000, readingSize, 2000})
	add("1,000 sensors to 1, QoS 1, 1 in flight each", stream{1000, 1, 1, 1, readingSize, 20000})
	add("One stream, QoS 1, 64 KiB", stream{1, 1, 1, 32, 64 << 10, 64})
	return append(rows, b.secureRow("10 publishers to 1, QoS 1, 100 in flight each", stream{10, 1, 1, 100, readingSize, 20000}))
}

// crowd is the clients of a run.
type crowd struct {
	load.Progress
	target   load.Target
	sensors  []*load.Sensor
	checkers []*load.Checker
	sessions []*client.Session
}

func (c *crowd) close() {
	var closing sync.WaitGroup
	for _, session := range c.sessions {
		closing.Go(session.Close)
	}
	closing.Wait()
	c.sessions = nil
}

func (c *crowd) addSubscribers(n int, qos byte) error {
	for i := range n {
		checker := &load.Checker{}
		session, err := c.target.Subscribe(fmt.Sprintf("subscriber-%d", i), "plant/#", qos, checker, func(n uint64) { c.Delivered.Add(n) })
		if err != nil {
			return err
		}
		c.checkers, c.sessions = append(c.checkers, checker), append(c.sessions, session)
	}
	return nil
}

func (c *crowd) addSensors(n int, qos byte, window, size int) error {
	readings := load.NewReadings(size)
	for i := range n {
		sensor, err := c.target.Sensor(i, qos, window, readings, &c.Progress)
		if err != nil {
			return err
		}
		c.sensors, c.sessions = append(c.sensors, sensor), append(c.sessions, sensor.Session)
	}
	return nil
}

// publish has every sensor send in steps for as long as more says so.
func (c *crowd) publish(step int, more func() bool) error {
	errs := make([]error, len(c.sensors))
	var running sync.WaitGroup
	for i, sensor := range c.sensors {
		running.Go(func() {
			for errs[i] == nil && more() {
				c.Published.Add(uint64(step))
				errs[i] = cmp.Or(sensor.Send(step), sensor.Flush())
			}
			errs[i] = cmp.Or(errs[i], sensor.Drain())
		})
	}
	running.Wait()
	if refused := c.Refused.Load(); refused > 0 {
		return fmt.Errorf("%d messages were refused", refused)
	}
	return cmp.Or(errs...)
}

// await waits until each subscriber has had so many messages, once and in order.
func (c *crowd) await(each uint64) error {
	want := each * uint64(len(c.checkers))
	for seen := c.Delivered.Load(); seen < want; seen = c.Delivered.Load() {
		if !rig.Within(stuck, func() bool { return c.Delivered.Load() > seen }) {
			return fmt.Errorf("%d of %d deliveries never came", want-seen, want)
		}
	}
	for _, checker := range c.checkers {
		if tally := checker.Snapshot(); tally != (load.Tally{Distinct: each}) {
			return fmt.Errorf("of %d messages a subscriber had %+v", each, tally)
		}
	}
	return nil
}

func (s stream) run(target load.Target, duration time.Duration) ([]float64, error) {
	c := &crowd{target: target}
	defer c.close()
	if err := errors.Join(c.addSubscribers(s.subscribers, s.qos), c.addSensors(s.publishers, s.qos, s.window, s.size)); err != nil {
		return nil, err
	}
	start := time.Now()
	err := c.publish(min(cmp.Or(s.window, 500), 500), func() bool {
		near := rig.Within(stuck, func() bool { return c.Published.Load() <= c.Delivered.Load()/uint64(s.subscribers)+s.ahead })
		return near && time.Since(start) < duration
	})
	if err == nil {
		err = c.await(c.Published.Load())
	}
	return []float64{float64(c.Delivered.Load()) / time.Since(start).Seconds()}, err
}
