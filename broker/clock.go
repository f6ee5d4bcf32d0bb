package broker

import (
	"sync/atomic"
	"time"

	"weir/internal/binread"
	"weir/internal/wallclock"
)

const clockKey = "clock"

// clock is the broker's own time, and what it makes of the system's.
type clock struct {
	started time.Time
	epoch   int64 // the broker's clock at started
	// These two repeat wall's belief, for readers that do not hold the lock.
	wallOffset atomic.Int64
	wallSteady atomic.Bool

	wall *wallclock.Clock
	// What the store has: the belief, unless that is from an earlier run; the
	// time known to be good; and how many messages had been received by then.
	keptBelief   *wallclock.Belief
	keptGood     int64
	keptReceived uint64
}

// ClockStatus is what the broker makes of the system's clock.
type ClockStatus struct {
	State wallclock.State `json:"state"`
	// Time is the believed time: the system's, unless that is behind or ahead.
	Time time.Time `json:"time"`
	// KnownGood is the latest time that has certainly come.
	KnownGood time.Time `json:"known_good"`
	// Steps counts the jumps of the system's clock since the start.
	Steps uint64 `json:"steps"`
}

// startClock goes on from last, the broker's clock at the store's latest commit.
func (b *Broker) startClock(last int64) error {
	var saved *wallclock.Belief
	err := b.Records(clockKey, func(_ string, value []byte) {
		r := binread.Reader{Rest: value}
		if belief := (wallclock.Belief{Offset: r.Int(), GoodOffset: r.Int(), Steady: r.Uint() != 0, Guess: r.Uint() != 0}); r.Err == nil {
			saved = &belief
		}
	})
	b.started = time.Now()
	b.wall, b.epoch = wallclock.Resume(last, saved, b.started.UnixMilli())
	b.keptGood = b.epoch + b.wall.GoodOffset
	b.noteClock(wallclock.Unverified)
	return err
}

// Now returns the broker's clock, in Unix milliseconds. It runs on monotonic
// time from where the store left off, so a step of the wall clock does not move it.
func (b *Broker) Now() int64 { return b.at(time.Now()) }

func (b *Broker) at(t time.Time) int64 { return b.epoch + t.Sub(b.started).Milliseconds() }

// Wall converts a time on the broker's clock to the wall clock's, as far as that is believed.
func (b *Broker) Wall(clock int64) int64 { return clock + b.wallOffset.Load() }

// FromWall converts a wall-clock time, in Unix milliseconds, to the broker's clock.
func (b *Broker) FromWall(wall int64) int64 { return max(1, wall-b.wallOffset.Load()) }

// WallSteady reports whether Wall is fit for a deadline that another machine will act on.
func (b *Broker) WallSteady() bool { return b.wallSteady.Load() }

// CertificateTime returns the time to check certificates against: the later of
// the system's clock and the believed time. It takes no lock.
func (b *Broker) CertificateTime() time.Time {
	now := time.Now()
	return time.UnixMilli(max(now.UnixMilli(), b.Wall(b.at(now))))
}

// Clock returns a snapshot.
func (b *Broker) Clock() ClockStatus {
	tx := b.Begin(nil)
	defer tx.End()
	return ClockStatus{b.wall.State, time.UnixMilli(b.Wall(tx.now)).UTC(), time.UnixMilli(tx.now + b.wall.GoodOffset).UTC(), b.wall.Steps}
}

// SetClockSynchronized passes on a time service's word on the system's clock.
// That holds until the clock steps.
func (b *Broker) SetClockSynchronized(synchronized bool) {
	tx := b.Begin(nil)
	defer tx.End()
	was, now := b.wall.State, time.Now()
	b.wall.Hear(b.at(now), now.UnixMilli(), synchronized)
	b.noteClock(was)
	tx.keepClockIfStale()
}

// followWallClock takes a reading of the system's clock.
func (tx *Tx) followWallClock() {
	b := tx.b
	was, now := b.wall.State, time.Now()
	b.wall.Look(b.at(now), now.UnixMilli())
	b.noteClock(was)
	tx.keepClockIfStale()
}

func (b *Broker) noteClock(was wallclock.State) {
	b.wallOffset.Store(b.wall.Offset)
	b.wallSteady.Store(b.wall.Steady)
	if b.wall.State == was {
		return
	}
	times := []any{"clock", time.Now().UTC().Format(time.RFC3339), "believed", time.UnixMilli(b.Wall(b.Now())).UTC().Format(time.RFC3339)}
	switch {
	case b.wall.State == wallclock.Behind:
		b.log.Warn("the clock is unset or behind: going on from the last known time, and certificates newer than that must wait until it is set", times...)
	case b.wall.State == wallclock.Ahead:
		b.log.Warn("the clock has leapt ahead: nothing expires by it until it is synchronized or has run for a day, but certificates are checked against it", times...)
	case !was.Believed():
		b.log.Info("the clock is believed again", times[:2]...)
	}
}

// keepClockIfStale asks for a commit if the stored belief would mislead the next
// start, or if traffic that needed no commit has left the stored time a day behind.
func (tx *Tx) keepClockIfStale() {
	b := tx.b
	misleading := b.keptBelief != nil && b.keptBelief.Steady && !b.wall.Steady
	if misleading || b.received != b.keptReceived && tx.now+b.wall.GoodOffset-b.keptGood > wallclock.Day {
		tx.putClock()
	}
}

// keepClock has the belief ride on a commit that is being gathered, which gives
// it the time. A last commit is made for its sake if that gains anything.
func (tx *Tx) keepClock(needed, last bool) {
	const worthwhile = 60 * 60 * 1000
	b := tx.b
	good := tx.now + b.wall.GoodOffset
	changed := b.keptBelief != nil && *b.keptBelief != b.wall.Belief
	if !needed && (!last || b.failure != nil || !changed && good-b.keptGood < worthwhile) {
		return
	}
	if changed || b.keptBelief == nil || !needed {
		tx.putClock()
	}
	b.keptGood, b.keptReceived = good, b.received
}

func (tx *Tx) putClock() {
	belief := tx.b.wall.Belief
	var steady, guess uint64
	if belief.Steady {
		steady = 1
	}
	if belief.Guess {
		guess = 1
	}
	tx.Put(clockKey, binread.AppendUints(nil, uint64(belief.Offset), uint64(belief.GoodOffset), steady, guess))
	tx.b.keptBelief = &belief
}
