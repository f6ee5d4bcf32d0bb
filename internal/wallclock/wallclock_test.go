package wallclock

import "testing"

const (
	hour  = Day / 24
	year  = 365 * Day
	today = Earliest + 2*year
)

// box is a machine whose clock is wrong by skew, and a gateway's view of it.
type box struct {
	*Clock
	t               *testing.T
	now, real, skew int64
}

func boot(t *testing.T, skew int64) *box {
	b := &box{t: t, real: today, skew: skew}
	b.Clock, b.now = Resume(0, nil, b.real+skew)
	return b
}

func (b *box) run(d int64) *box {
	b.now, b.real = b.now+d, b.real+d
	b.Look(b.now, b.real+b.skew)
	return b
}

func (b *box) set(skew int64) *box {
	b.skew = skew
	return b.run(0)
}

func (b *box) hear(synchronized bool) *box {
	b.Hear(b.now, b.real+b.skew, synchronized)
	return b
}

// reboot returns how much of the time off was counted.
func (b *box) reboot(off, skew int64) int64 {
	last := b.now
	b.real, b.skew = b.real+off, skew
	b.Clock, b.now = Resume(last, &b.Belief, b.real+skew)
	return b.now - last
}

// expect checks the state, and by how much the believed time is wrong.
func (b *box) expect(state State, wrong int64) *box {
	b.t.Helper()
	if got := b.now + b.Offset - b.real; b.State != state || got != wrong {
		b.t.Fatalf("the clock is %s and wrong by %d, want %s and %d", b.State, got, state, wrong)
	}
	return b
}

func TestTimeOffIsCountedOnlyFromASteadyClock(t *testing.T) {
	for name, c := range map[string]struct {
		box             *box
		off, skew, want int64
	}{
		"a good clock":                   {boot(t, 0), hour, 0, hour},
		"months on a shelf":              {boot(t, 0), 300 * Day, 0, 300 * Day},
		"a boot in 1970":                 {boot(t, 0), hour, -today, 0},
		"a boot 50 years on":             {boot(t, 0).hear(true), hour, 50 * year, 0},
		"a boot a year on":               {boot(t, 0), hour, year, 0},
		"a stop in 1970":                 {boot(t, -today), hour, 0, 0},
		"a stop after a step back":       {boot(t, 0).set(-Day), hour, 0, 0},
		"a stop while it was stale":      {boot(t, -3*Day).hear(false), hour, 0, 0},
		"a step that was vouched for":    {boot(t, -3*Day).set(0).hear(true), hour, 0, hour},
		"a step that has stood for long": {boot(t, -3*Day).set(0).run(Day), hour, 0, hour},
	} {
		if got := c.box.reboot(c.off, c.skew); got != c.want {
			t.Errorf("%s: %d ms were counted, want %d", name, got, c.want)
		}
	}
}

func TestLeapIsNotBelievedUntilItIsVouchedForOrHasStood(t *testing.T) {
	boot(t, 0).set(50*year).expect(Ahead, 0).set(50*year-Day).run(hour).expect(Ahead, 0).set(0).expect(Unverified, 0)
	boot(t, 0).hear(true).set(2*year).expect(Ahead, 0).hear(false).expect(Ahead, 0).hear(true).expect(Synchronized, 2*year)
	boot(t, 0).set(2*year).run(Day).expect(Unverified, 2*year).set(0).expect(Unverified, 0)
}

func TestUnsetClockGoesOnFromTheLastTimeAndFollowsOnceItIsSet(t *testing.T) {
	boot(t, -today).expect(Behind, Earliest-today).hear(true).expect(Behind, Earliest-today).set(0).expect(Unsynchronized, 0)
	b := boot(t, 0).run(Day)
	b.reboot(3*year, -today-3*year)
	b.expect(Behind, -3*year).run(2*Day).expect(Behind, -3*year).set(50*year).expect(Ahead, -3*year).set(0).expect(Unverified, 0)
}

func TestOnlyATimeServiceMovesTheTimeKnownToBeGood(t *testing.T) {
	b := boot(t, 0).hear(true).set(-Day).expect(Behind, 0).set(50 * year).run(2 * Day)
	b.reboot(hour, 0)
	if good := b.expect(Unverified, 0).now + b.GoodOffset; good != b.real-hour {
		t.Errorf("the time known to be good is %d ms from the stop", good-(b.real-hour))
	}
	// One that was wrong can take its word back, but a word from before a step is not heard.
	b.set(9*year).hear(true).set(0).expect(Behind, 9*year).hear(true).expect(Synchronized, 0)
	b.skew = 9 * year
	b.hear(true).expect(Ahead, 0)
}

func TestSlewIsNoStep(t *testing.T) {
	if b := boot(t, 0).hear(true).set(50).expect(Synchronized, 0).set(-1500).expect(Synchronized, -1500); b.Steps != 0 || !b.Steady {
		t.Errorf("%d steps, steady %v", b.Steps, b.Steady)
	}
}
