package load

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"
)

// ErrRefused means that the broker would not take some of the messages.
var ErrRefused = errors.New("the broker refused messages")

// Publish has every publisher send until the stream or ctx ends, and waits for the acknowledgements.
func (c *Crowd) Publish(ctx context.Context) error {
	send, start := c.flood, time.Now()
	if c.Rate > 0 {
		send = c.pace
	}
	err := c.watched(func() error {
		return Each(len(c.sensors), len(c.sensors), func(i int) error {
			s := c.sensors[i]
			if err := send(ctx, s, start, cmp.Or(c.Count, math.MaxUint64)); err != nil {
				return err
			}
			return s.Drain()
		})
	})
	if refused := c.Refused.Load(); refused > 0 {
		return fmt.Errorf("%w: %d of %d", ErrRefused, refused, c.Published.Load())
	} else if errors.Is(err, ErrStalled) {
		return fmt.Errorf("%w, with %d published, %d acknowledged and %d delivered", err, c.Published.Load(), c.Acknowledged.Load(), c.Delivered.Load())
	}
	return err
}

// flood sends at full speed, but only so far ahead of the subscribers, so that
// a broker which only buffers does not look fast, or run out of memory. That
// lead starts small and grows with the deliveries, so a slow broker is soon done.
func (c *Crowd) flood(ctx context.Context, s *Sensor, start time.Time, left uint64) error {
	const firstLead = 32
	copies := uint64(len(c.Checkers))
	lead := uint64(max(64, min(20_000, 200_000/max(len(c.Checkers), 1), (4<<20)/c.Readings.Size())))
	step := min(500, lead/2)
	if c.QoS > 0 {
		step = min(step, uint64(max(c.Window, 1)))
	}
	for left > 0 && c.Refused.Load() == 0 {
		sent := c.Published.Load()
		needed := max(sent-min(sent, lead), (sent-min(sent, firstLead+uint64(c.Publishers)))/2)
		if !c.until(needed*copies) || c.Duration > 0 && time.Since(start) >= c.Duration {
			break
		}
		select {
		case <-ctx.Done():
			return nil
		default:
		}
		n := min(step, firstLead+s.Next, left)
		if left -= n; c.Latency != nil {
			s.sent = c.Latency.now()
		}
		c.Published.Add(n)
		if err := cmp.Or(s.Send(int(n)), s.Flush()); err != nil {
			return err
		}
	}
	return nil
}

// pace sends on a schedule, whatever has arrived. A message that the broker held
// up is timed from when it was due, and one that only our own timer did from
// when that woke us.
func (c *Crowd) pace(ctx context.Context, s *Sensor, start time.Time, count uint64) error {
	const grace = time.Second // for a publisher that has fallen behind
	end, woke := cmp.Or(c.Duration, math.MaxInt64-grace), time.Since(start)
	timer := time.NewTimer(0)
	defer timer.Stop()
	for n := uint64(0); n < count && c.Refused.Load() == 0 && ctx.Err() == nil; n++ {
		due := min(end, time.Duration((float64(n)*float64(c.Publishers)+float64(s.id))*float64(time.Second)/float64(c.Rate)))
		if time.Since(start) < due {
			if err := s.Flush(); err != nil {
				return err
			}
		}
		if wait := due - time.Since(start); wait > 0 {
			timer.Reset(wait)
			select {
			case <-ctx.Done():
				return nil
			case <-s.Done():
				return s.Err()
			case <-timer.C:
			}
			woke = time.Since(start)
		}
		if due == end || time.Since(start) > end+grace {
			break
		}
		if c.Published.Add(1); c.Latency != nil {
			s.sent = start.Sub(c.Latency.start) + max(due, woke)
		}
		if err := s.Send(1); err != nil {
			return err
		}
	}
	return nil
}
