package bridge

import (
	"errors"
	"fmt"
	"math"
	"time"

	"weir/broker"
)

// A trial tells a message that makes the server hang up from a link that drops
// by itself, or a server that hangs up on everything.
//
// After a link is lost with messages in flight, the next starts with one. If it
// dies with only that one sent, the message has a strike. Before a message with
// strikes is sent again, the link must stay up, idle, for twice as long as it
// lasted under it; if it does not, it is only flapping, and all is forgiven.
// After two strikes the message is passed over for the next. It is condemned
// when it fails again on a link that has just taken another or, if it is the
// only one there is, for the third time.
//
// A message that the server refuses without a cause is a suspect too. It is
// tried again, and condemned if the server meanwhile takes others.
type trial struct {
	timeout  time.Duration
	accepted uint64
	wary     bool
	suspects map[suspect]*record
	dwell    time.Duration

	// These are for one link.
	starved   func(channel int) bool
	idleUntil time.Time
	passed    []heldBack
	// vouched is set once the server has taken a message, and alone once no
	// other is left to try it with.
	vouched, alone bool
	cleared        int // other messages that have been settled
}

const (
	passAfter  = 2
	maxStrikes = 3
	maxCleared = 64
	maxDoubts  = 20
	minDwell   = 500 * time.Millisecond
	// A message up to this size is written at once, if there is credit for it.
	smallMessage = 64 << 10
)

type suspect struct {
	*lane
	seq uint64
}

// suspectOf names a message. Each state that the presence publishes stands for the last.
func suspectOf(l *lane, seq uint64) suspect {
	if l.mutedUntil != nil {
		seq = 0
	}
	return suspect{l, seq}
}

type record struct {
	strikes, doubts int
	accepted        uint64 // the trial's, at the last doubt
	condemned       error
}

type heldBack struct {
	consumer *broker.Consumer
	seq      uint64
}

// errSuspect ends a link that a message may have brought down.
var errSuspect = errors.New("a message may be the cause")

func (t *trial) begin(now time.Time, timeout time.Duration, starved func(int) bool) {
	t.timeout, t.starved = timeout, starved
	t.idleUntil, t.passed, t.vouched, t.alone, t.cleared = now.Add(t.dwell), nil, false, false, 0
}

func (t *trial) open() bool { return t.dwell > 0 }

// allow returns how many messages may be sent, and when that will change by itself.
func (t *trial) allow(channels []channel, now time.Time) (entries int, at time.Time) {
	switch {
	case !t.open():
		return math.MaxInt, at
	case now.Before(t.idleUntil):
		return 0, t.idleUntil
	}
	if _, count := t.inFlight(channels, now); count > 0 {
		return 0, now.Add(minDwell)
	}
	return 1, at
}

// inFlight leaves out the messages that are waiting for credit: the server has not seen them.
func (t *trial) inFlight(channels []channel, now time.Time) (one *flight, count int) {
	for i := range channels {
		if channels[i].flights.Len() == 0 {
			continue
		}
		f := channels[i].flights.At(0)
		if age := now.Sub(f.sent); !t.starved(i) || age < minDwell || f.size > smallMessage && age < t.timeout {
			one, count = f, count+channels[i].flights.Len()
		}
	}
	return one, count
}

// admit reports whether to send an entry that has been pulled.
func (t *trial) admit(tx *broker.Tx, s *source, seq uint64) bool {
	if len(t.suspects) == 0 {
		return true
	}
	switch r := t.suspects[suspectOf(s.lane, seq)]; {
	case r == nil:
	case r.condemned != nil:
		tx.Reject(s.consumer, seq, broker.Rejection{Reason: "the upstream hangs up on it: " + r.condemned.Error(), Final: true})
		if t.acquit(suspectOf(s.lane, seq)); s.mutedUntil != nil {
			s.mutedUntil.Store(tx.Now() + time.Hour.Milliseconds())
		}
		return false
	case r.strikes >= passAfter && !t.vouched && !t.alone:
		t.passed = append(t.passed, heldBack{s.consumer, seq})
		return false
	}
	return true
}

func (t *trial) acquit(s suspect) {
	if delete(t.suspects, s); len(t.suspects) == 0 {
		t.dwell = 0
	}
}

func (t *trial) recall(tx *broker.Tx) {
	for _, p := range t.passed {
		tx.Release(p.consumer, p.seq)
	}
	t.passed = nil
}

// nothingElse brings back the messages that were passed over, if there is no
// other to try, and reports whether it did.
func (t *trial) nothingElse(tx *broker.Tx) bool {
	var depth uint64
	for i, p := range t.passed {
		if i == 0 || p.consumer.Queue() != t.passed[i-1].consumer.Queue() {
			depth += tx.Depth(p.consumer.Queue())
		}
	}
	if len(t.passed) == 0 || depth > uint64(len(t.passed)) {
		return false
	}
	t.alone = true
	t.recall(tx)
	return true
}

func (t *trial) record(f *flight) *record {
	key := suspectOf(f.source.lane, f.seq)
	if t.suspects == nil {
		t.suspects = map[suspect]*record{}
	}
	if t.suspects[key] == nil {
		t.suspects[key] = &record{}
	}
	return t.suspects[key]
}

// judge notes a server's verdict, and returns the one to act on.
func (t *trial) judge(tx *broker.Tx, f *flight, verdict Verdict) Verdict {
	switch verdict {
	case Doubted:
		r := t.record(f)
		othersPass := t.accepted > r.accepted
		r.doubts, r.accepted = r.doubts+1, t.accepted
		if (r.doubts < maxStrikes || !othersPass) && (r.doubts < maxDoubts || len(t.suspects) > 1) {
			return Doubted
		}
		verdict = Rejected
	case Accepted:
		t.vouched, t.wary, t.accepted = true, false, t.accepted+1
		t.recall(tx)
	case Deferred:
		return verdict
	case Rejected, Looped:
	}
	if key := suspectOf(f.source.lane, f.seq); t.suspects[key] != nil {
		t.acquit(key)
	} else if t.cleared++; t.open() && t.cleared > maxCleared { // the suspects have expired, or been dropped
		t.suspects, t.dwell = nil, 0
	}
	return verdict
}

// hungUp notes that the server closed the link, and returns the error to go on with.
func (t *trial) hungUp(channels []channel, cause error) error {
	f, count := t.inFlight(channels, time.Now())
	t.wary = count > 0
	if count == 0 { // nothing can be blamed for this one
		t.suspects, t.dwell = nil, 0
	}
	if count != 1 || t.vouched && !t.open() {
		return cause
	}
	r := t.record(f)
	if r.strikes++; len(t.suspects) > 1 { // the others have had the benefit of the doubt
		r.strikes = max(r.strikes, passAfter)
	}
	if r.strikes > passAfter && t.vouched || r.strikes >= maxStrikes && t.alone && len(t.suspects) == 1 {
		r.condemned = cause
	}
	t.dwell = max(minDwell, 2*min(time.Since(f.sent), t.timeout))
	if len(t.suspects) > maxStrikes && !t.vouched { // it seems to hang up on everything
		return cause
	}
	return fmt.Errorf("%w (%w)", cause, errSuspect)
}
