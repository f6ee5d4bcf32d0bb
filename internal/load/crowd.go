package load

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"weir/broker/mqtt/client"
	"weir/broker/mqtt/wire"
)

// Stream describes publishers, and subscribers that take all that they send.
type Stream struct {
	Publishers, Subscribers int
	QoS                     byte
	// Window is how many messages each publisher may have unacknowledged.
	Window   int
	Readings Readings
	// Rate is the messages a second of all publishers together. With 0 they go at full speed.
	Rate int
	// Publish ends after Duration, or when each has sent Count. With 0 neither is a limit.
	Duration time.Duration
	Count    uint64
	// Shared makes the subscribers one group, in which each message goes to one member.
	Shared bool
	// AnyOrder is as in Checker. Shared implies it.
	AnyOrder bool
	// Dress, unless it is nil, changes a publisher's n-th message before it is sent.
	Dress func(m *wire.Message, n uint64)
	// AtOnce is how many clients connect at a time: 16 by default.
	AtOnce int
}

// Crowd is the clients of a Stream. None of its steps waits longer than its
// patience for a broker that has stopped: it then cuts their connections.
type Crowd struct {
	Stream
	Progress
	// Checkers has one for each copy of the stream that should arrive.
	Checkers []*Checker
	// Latency is nil unless the readings are timed.
	Latency *Latency

	direct, target Target // the second notes its connections
	patience       time.Duration
	sensors        []*Sensor
	joined         atomic.Uint64

	mu       sync.Mutex
	arrived  sync.Cond
	wakeAt   uint64 // the least count of deliveries that anything waits for
	lastTook time.Time
	conns    []*client.Conn
	sessions []*client.Session
	kept     map[string]bool // the identifiers of persistent sessions
	failure  error
}

// NewCrowd returns a crowd that has not connected yet.
func NewCrowd(target Target, stream Stream, patience time.Duration) *Crowd {
	c := &Crowd{Stream: stream, direct: target, target: target, patience: patience, kept: map[string]bool{}}
	if c.arrived.L = &c.mu; stream.Readings.timed {
		c.Latency = NewLatency()
	}
	c.target.Dial = func(id string, persistent bool) (*client.Conn, error) {
		conn, err := target.dial(id, persistent)
		if err != nil {
			return nil, err
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.conns = append(c.conns, conn); persistent {
			c.kept[id] = true
		}
		if c.failure != nil {
			conn.Close()
		}
		return conn, c.failure
	}
	return c
}

// Each runs a step for each of n things, so many at once, until one fails.
func Each(n, atOnce int, step func(i int) error) error {
	var next atomic.Int64
	var failure atomic.Pointer[error]
	var workers sync.WaitGroup
	for range min(n, atOnce) {
		workers.Go(func() {
			for i := int(next.Add(1)) - 1; i < n && failure.Load() == nil; i = int(next.Add(1)) - 1 {
				if err := step(i); err != nil {
					failure.CompareAndSwap(nil, &err)
				}
			}
		})
	}
	if workers.Wait(); failure.Load() != nil {
		return *failure.Load()
	}
	return nil
}

// ErrStalled means that the crowd has run out of patience, with every connection still open.
var ErrStalled = errors.New("nothing moved")

// watched runs work, and ends it if a connection is lost or nothing moves.
func (c *Crowd) watched(work func() error) error {
	done := make(chan error, 1)
	go func() { done <- work() }()
	ticker := time.NewTicker(100 * time.Millisecond)
	defer ticker.Stop()
	for seen, moved := uint64(0), time.Now(); ; {
		select {
		case err := <-done:
			c.mu.Lock()
			defer c.mu.Unlock()
			return cmp.Or(c.failure, err)
		case <-ticker.C:
		}
		if sum := c.joined.Load() + c.Published.Load() + c.Acknowledged.Load() + c.Delivered.Load(); sum != seen {
			seen, moved = sum, time.Now()
		} else {
			c.checkStill(time.Since(moved))
		}
	}
}

func (c *Crowd) checkStill(still time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, session := range c.sessions {
		if err := session.Err(); err != nil && c.failure == nil {
			c.failure = fmt.Errorf("a connection was lost: %w", err)
		}
	}
	if c.failure == nil && still > c.patience {
		c.failure = fmt.Errorf("%w for %v", ErrStalled, c.patience)
	}
	if c.failure != nil {
		for _, conn := range c.conns {
			conn.Close()
		}
		c.arrived.Broadcast()
	}
}

func (c *Crowd) join(n int, connect func(i int) (*client.Session, error)) error {
	return c.watched(func() error {
		return Each(n, cmp.Or(c.AtOnce, 16), func(i int) error {
			session, err := connect(i)
			if c.joined.Add(1); err == nil {
				c.mu.Lock()
				defer c.mu.Unlock()
				c.sessions = append(c.sessions, session)
			}
			return err
		})
	})
}

// Subscribe connects the subscribers, or brings them back after Close.
func (c *Crowd) Subscribe() error {
	filter, copies := c.target.root()+"/#", c.Subscribers
	if c.Shared {
		filter, copies = "$share/bench/"+filter, 1
	}
	for len(c.Checkers) < copies {
		c.Checkers = append(c.Checkers, &Checker{AnyOrder: c.AnyOrder || c.Shared, Latency: c.Latency})
	}
	return c.join(c.Subscribers, func(i int) (*client.Session, error) {
		return c.target.Subscribe(fmt.Sprint("subscriber-", i), filter, c.QoS, c.Checkers[i%copies], c.Took)
	})
}

// Connect connects the publishers.
func (c *Crowd) Connect() error {
	c.sensors = make([]*Sensor, c.Publishers)
	return c.join(c.Publishers, func(i int) (_ *client.Session, err error) {
		if c.sensors[i], err = c.target.Sensor(i, c.QoS, c.Window, c.Readings, &c.Progress); err != nil {
			return nil, err
		}
		c.sensors[i].dress = c.Dress
		return c.sensors[i].Session, nil
	})
}

// Join is Subscribe and then Connect.
func (c *Crowd) Join() error {
	if err := c.Subscribe(); err != nil {
		return err
	}
	return c.Connect()
}

// Close disconnects every client. Persistent sessions stay with the broker.
func (c *Crowd) Close() {
	sessions := c.sessions
	_ = Each(len(sessions), len(sessions), func(i int) error { sessions[i].Close(); return nil })
	c.sessions, c.conns = nil, nil
}

// Leave is Close, and then ends the persistent sessions, with whatever waits in them.
func (c *Crowd) Leave() error {
	c.Close()
	ids := slices.Sorted(maps.Keys(c.kept))
	return Each(len(ids), 16, func(i int) error {
		conn, err := c.direct.dial(ids[i], false)
		if err != nil {
			return fmt.Errorf("ending the session of %s: %w", ids[i], err)
		}
		client.NewSession(conn, client.SessionOptions{}).Close()
		return nil
	})
}

// Took counts deliveries that a checker has had.
func (c *Crowd) Took(n uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.lastTook = time.Now(); c.Delivered.Add(n) >= c.wakeAt {
		c.wakeAt = math.MaxUint64
		c.arrived.Broadcast()
	}
}

// LastDelivery returns when the last message came, or the zero time.
func (c *Crowd) LastDelivery() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.lastTook
}

// until waits for so many deliveries in all, and reports whether they came.
func (c *Crowd) until(deliveries uint64) bool {
	if c.Delivered.Load() >= deliveries {
		return true
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.Delivered.Load() < deliveries && c.failure == nil {
		c.wakeAt = min(c.wakeAt, deliveries)
		c.arrived.Wait()
	}
	return c.failure == nil
}

// Await waits until each checker has had so many different messages.
func (c *Crowd) Await(each uint64) error {
	want := each * uint64(len(c.Checkers))
	err := c.watched(func() error {
		for extra := uint64(0); c.until(want + extra); {
			t := c.Tally()
			if extra = t.Repeats + t.Skips; t.Distinct >= want || t.Skips > 0 && !c.AnyOrder {
				break
			}
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("%d of %d deliveries never came, and %d came after a gap: %w", want-min(want, c.Delivered.Load()), want, c.Tally().Skips, err)
	}
	return nil
}

// Tally adds up the checkers' tallies.
func (c *Crowd) Tally() (sum Tally) {
	for _, checker := range c.Checkers {
		t := checker.Snapshot()
		sum = Tally{sum.Distinct + t.Distinct, sum.Repeats + t.Repeats, sum.Skips + t.Skips, sum.Late + t.Late}
	}
	return sum
}
