// Package wallclock decides what to believe of a system clock that may be unset,
// or be stepped by years. It reads no clock itself. Times are in Unix
// milliseconds: "now" is on a clock that never steps, and "system" on the system's.
//
// The invariants:
//   - The time known to be good moves only with running time, or on the word of
//     a time service. So a wrong clock cannot spoil it.
//   - The believed time is never more than a moment before the one known to be good.
//   - Time spent off is counted only from a clock that was steady at the stop.
//     When in doubt it is left out, and things expire late rather than early.
package wallclock

const (
	// Earliest is a time before which a clock cannot have been set: 2026.
	Earliest = 1_767_225_600_000
	// Day is how long a clock must run after a step to be believed without a time service.
	Day = 24 * 60 * 60 * 1000

	// Changes up to jitter are ignored, so that a time comes out as it went in,
	// and those up to nudge are followed without counting as steps.
	jitter, nudge = 100, 2000
	// leap is the longest believable step forward, or time spent off, and
	// guessLeap the same from a time that was only a lower bound.
	leap, guessLeap = 364 * Day, 20 * 365 * Day
)

// State is what is made of the system's clock.
type State string

// The states. In the last two the system's clock is not followed.
const (
	Synchronized   State = "synchronized"   // a time service vouches for it
	Unsynchronized State = "unsynchronized" // a time service says that it cannot
	Unverified     State = "unverified"     // none has said either
	Behind         State = "behind"         // it is before the last time known to be good
	Ahead          State = "ahead"          // it has leapt forward
)

// Believed reports whether the system's clock is followed.
func (s State) Believed() bool { return s != Behind && s != Ahead }

// Belief is what outlasts a restart.
type Belief struct {
	// Offset and GoodOffset, added to now, give the believed time and the latest known to be good.
	Offset, GoodOffset int64
	// Steady means that the believed time is fit to measure from.
	Steady bool
	// Guess means that it is only a lower bound, as the clock was unset at the start.
	Guess bool
}

// Clock follows the system's clock for as long as that is believable.
type Clock struct {
	Belief
	State State
	// Steps counts those that have been seen.
	Steps uint64

	verdict  State // the time service's
	seen     int64 // the system's offset at the last look
	settling int64 // when the last step will have stood for long enough
}

// Resume starts a clock. last is the latest now that was stored, or 0, and saved
// the belief that went with it, or nil. It returns where now goes on from.
func Resume(last int64, saved *Belief, system int64) (c *Clock, now int64) {
	if last == 0 {
		last = max(system, Earliest)
	}
	if saved == nil {
		saved = &Belief{Offset: max(system, Earliest) - last, GoodOffset: Earliest - last}
	}
	c, now = &Clock{Belief: *saved, verdict: Unverified}, last
	off := system - (last + saved.Offset)
	if off < -nudge || off > leap {
		c.settling = now + Day
	} else if saved.Steady && off > 0 {
		now, c.Offset, c.GoodOffset = now+off, c.Offset-off, c.GoodOffset-off
	}
	c.seen = system - now
	if c.Look(now, system); c.State == Behind {
		c.Guess = true
	}
	return c, now
}

// Look takes a reading of the system's clock, and reports whether that has stepped.
func (c *Clock) Look(now, system int64) (stepped bool) {
	offset := system - now
	if stepped = distance(offset, c.seen) > nudge; stepped {
		c.Steps, c.settling = c.Steps+1, now+Day
		if c.verdict == Synchronized {
			c.verdict = Unverified
		}
	}
	c.seen = offset
	settled, forward := now >= c.settling, offset-c.Offset
	switch {
	case offset < c.GoodOffset-nudge:
		c.State, c.Steady = Behind, false
	case !settled && (forward > guessLeap || forward > leap && !c.Guess):
		c.State, c.Steady = Ahead, false
	default:
		if distance(offset, c.Offset) > jitter {
			c.Offset = offset
		}
		c.State, c.Steady, c.Guess = c.verdict, settled && c.verdict != Unsynchronized, false
	}
	return stepped
}

// Hear takes a time service's word on the clock. If that has stepped since the
// last Look, the word may be about the time before, and is ignored.
func (c *Clock) Hear(now, system int64, synchronized bool) {
	if c.Look(now, system) {
		return
	}
	if c.verdict = Unsynchronized; synchronized && system >= Earliest {
		c.verdict, c.settling, c.GoodOffset = Synchronized, 0, system-now
	}
	c.Look(now, system)
}

func distance(a, b int64) int64 { return max(a-b, b-a) }
