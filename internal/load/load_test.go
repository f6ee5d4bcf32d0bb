package load_test

import (
	"encoding/json"
	"errors"
	"testing"
	"time"

	"weir/internal/load"
	. "weir/test/harness"
	"weir/test/rig"
)

func TestAnyOrderTellsLossFromDisorder(t *testing.T) {
	readings, checker := load.NewTimedReadings(load.MinTimedSize), load.Checker{AnyOrder: true}
	Equal(t, "valid JSON", json.Valid(readings.Append(nil, 7, 7)), true)
	for n := range uint64(1000) {
		if n != 300 && n != 700 {
			checker.Take(readings.Append(nil, 1, n))
		}
	}
	for _, n := range []uint64{300, 300, 5, 999, 9_000_000_000} {
		checker.Take(readings.Append(nil, 1, n))
	}
	checker.Take([]byte("{somebody else's message, of any length}"))
	Equal(t, "tally", checker.Tally, load.Tally{Distinct: 999, Late: 1, Repeats: 3, Skips: 2})
}

func TestQuantilesAreWithinOnePercent(t *testing.T) {
	for _, unit := range []time.Duration{1, time.Microsecond, time.Second} {
		latency := load.NewLatency()
		Equal(t, "of nothing", latency.Quantile(0.5), 0)
		for n := range time.Duration(1000) {
			latency.Add((n + 1) * unit)
		}
		for share, want := range map[float64]time.Duration{0.01: 10 * unit, 0.5: 500 * unit, 0.99: 990 * unit} {
			if got := latency.Quantile(share); (got - want).Abs() > want/100 {
				t.Errorf("%v of them are within %v, not %v", share, want, got)
			}
		}
	}
}

// slowLink returns a crowd that has joined a gateway through a link.
func slowLink(t *testing.T, rtt, patience time.Duration, s load.Stream) (*load.Crowd, *rig.Link) {
	t.Helper()
	link := Must(rig.NewLink(Start(t, "").Address, rtt))(t)
	t.Cleanup(link.Close)
	s.Publishers, s.Subscribers, s.QoS, s.Window, s.Readings = 1, 1, 1, 1, load.NewTimedReadings(128)
	c := load.NewCrowd(load.Target{URL: "mqtt://" + link.Address()}, s, patience)
	t.Cleanup(c.Close)
	Check(t, c.Join())
	return c, link
}

func TestAMessageThatIsHeldUpIsTimedFromWhenItWasDue(t *testing.T) {
	t.Parallel()
	const rtt, count = 20 * time.Millisecond, 30
	c, _ := slowLink(t, rtt, rig.Patience, load.Stream{Rate: 1_000_000, Count: count})
	Check(t, errors.Join(c.Publish(t.Context()), c.Await(count)))
	if p99 := c.Latency.Quantile(0.99); p99 < count/2*rtt {
		t.Errorf("the last of %d messages, with one in flight, took only %v", count, p99)
	}
}

func TestACrowdGivesUpOnASilentBroker(t *testing.T) {
	t.Parallel()
	c, link := slowLink(t, 0, 3*time.Second, load.Stream{})
	link.Swallow.Store(true)
	if err := c.Publish(t.Context()); !errors.Is(err, load.ErrStalled) || c.Await(1) == nil {
		t.Errorf("publishing ended with %v", err)
	}
}
