package bridge

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"weir/broker"
)

const (
	batchMessages = 1024
	batchBytes    = 128 << 10
	// liveAge is how far a live-first route may fall behind before what is
	// waiting counts as history.
	liveAge = 10 * time.Second
)

// source is a link's consumer of a route. A live-first route has two.
type source struct {
	*lane
	consumer *broker.Consumer
	channel  int
	rank     int
	bytes    int64 // in flight
	// history, for the live half of a live-first route, is the other half.
	history *source
	// until, unless it is 0, is where history ends.
	until uint64
}

// attach starts the consumers of the index-th link.
func (u *uplink) attach(index int) {
	tx := u.broker.Begin(nil)
	defer tx.End()
	lanes := u.lanes
	if index == 0 {
		lanes = u.allLanes()
	}
	for i, l := range lanes {
		var terms broker.Terms
		if u.config.Connections > 1 && l != u.presence {
			terms.Part, terms.Parts = index, u.config.Connections
		}
		s := &source{lane: l, rank: 2*l.route.Priority + 1}
		if u.terms.Starved != nil {
			s.channel = i
		}
		if l.route.LiveFirst {
			s.history = &source{lane: l, channel: s.channel, rank: s.rank - 1, until: tx.Next(l.queue), consumer: tx.Consume(l.queue, u.wake, terms)}
			u.sources, terms.From = append(u.sources, s.history), s.history.until
		}
		s.consumer, u.sources = tx.Consume(l.queue, u.wake, terms), append(u.sources, s)
	}
	slices.SortStableFunc(u.sources, func(a, b *source) int { return cmp.Compare(b.rank, a.rank) })
	u.channels = make([]channel, max(1, len(lanes)))
	for i := range u.channels {
		if u.channels[i] = (channel{limit: firstLimit, allowed: math.MaxInt32}); u.trial.wary {
			u.channels[i].allowed = 1
		}
	}
}

// sendBatch sends what the windows allow of the most urgent route that has
// anything, and reports whether there may be more.
func (u *uplink) sendBatch() (busy bool, err error) {
	now := time.Now()
	var from *lane
	u.state.Lock()
	tx := u.broker.Begin(nil)
	for i := 0; i < len(u.sources) && !busy; i++ {
		from = u.sources[i].lane
		if busy = u.pull(tx, u.sources[i], now); busy { // its equals go before it next time
			for ; i+1 < len(u.sources) && u.sources[i+1].rank == u.sources[i].rank; i++ {
				u.sources[i], u.sources[i+1] = u.sources[i+1], u.sources[i]
			}
		}
	}
	busy = busy || u.trial.nothingElse(tx)
	tx.End()
	u.state.Unlock()
	if len(u.batch) == 0 {
		return busy, nil
	}
	for i := range u.batch {
		if o := &u.batch[i]; o.Replay && o.Retain {
			o.Retain = u.isLatest(o.Msg)
		}
	}
	c, first := &u.channels[u.batch[0].Channel], u.batch[0].ID
	outcomes, err := u.link.Send(u.batch)
	u.note(func(*Status) {
		for i := range u.batch {
			if u.batch[i].Downgraded {
				from.downgraded++
			}
		}
	})
	clear(u.batch)
	u.batch, u.wrote = u.batch[:0], time.Now()
	if err != nil {
		return false, fmt.Errorf("sending: %w", err)
	}
	u.state.Lock()
	defer u.state.Unlock()
	if c.oldest >= first { // it has only now been written
		c.waitedFrom = u.wrote
	}
	return true, u.settle(outcomes)
}

// isLatest reports whether a retained message is still its topic's value.
func (b *Bridge) isLatest(m *broker.Message) bool {
	current, err := b.broker.Retained(m.Topic)
	if current == nil {
		return err == nil && len(m.Payload) == 0
	}
	return current.Time == m.Time && bytes.Equal(current.Payload, m.Payload)
}

// credit returns how much a source may send now.
func (u *uplink) credit(tx *broker.Tx, s *source, now time.Time) (credit broker.Credit) {
	c, retry := &u.channels[s.channel], deadlines{cmp.Or(u.retry, now.Add(time.Hour))}
	var windowed bool
	credit.Entries, windowed = c.room(&u.terms, now)
	// Less urgent routes do not count, so that they cannot keep this one out.
	var inFlight int64
	credit.Bytes = c.limit
	for _, other := range u.sources {
		if inFlight += other.bytes; other.channel == s.channel && other.rank >= s.rank {
			credit.Bytes -= other.bytes
		}
	}
	c.tight = credit.Bytes < c.limit/2 || c.tight && c.flights.Len() > 0
	if credit.Bytes = min(credit.Bytes, batchBytes); s.until != 0 {
		credit.Since, credit.Span = 1, s.until-1
	}
	entries, paced := u.pacer.allow(now, s.route.Essential, inFlight)
	if u.isHeldBack(s.route) {
		entries, paced = 0, now.Add(stallCheck)
	}
	if credit.Entries <= 0 && entries > 0 && windowed && u.terms.Announced && tx.Depth(s.queue) > uint64(2*u.terms.Window*u.config.Connections) {
		u.note(func(*Status) { u.windowed = now })
	}
	single, dwell := u.trial.allow(u.channels, now)
	if credit.Entries = min(credit.Entries, entries, single, int(credit.Bytes/u.terms.Overhead)+1); s.until == 1 || credit.Bytes <= 0 {
		credit.Entries = 0
	}
	retry.add(paced)
	if retry.add(dwell); c.resting.After(now) {
		retry.add(c.resting)
	}
	u.retry = retry.Time
	return credit
}

// pull takes a batch from a source, and reports whether it found anything.
func (u *uplink) pull(tx *broker.Tx, s *source, now time.Time) bool {
	credit := u.credit(tx, s, now)
	if credit.Entries <= 0 {
		return false
	}
	pulled := tx.Pull(s.consumer, credit, u.pulled)
	defer clear(pulled)
	c := &u.channels[s.channel]
	for _, d := range pulled {
		if !u.trial.admit(tx, s, d.Seq) {
			continue
		}
		m, size := d.Msg, d.Msg.Size()+u.terms.Overhead
		o := Outgoing{
			Channel: s.channel, ID: c.oldest + uint64(c.flights.Len()), Route: s.route, Msg: m, Topic: s.route.strip(m.Topic),
			Received: u.broker.Wall(m.Time), Retain: m.Retain, Replay: s.until != 0, gateway: u.config.GatewayID, queue: s.queue.ID(), seq: d.Seq,
		}
		if m.Expires != 0 {
			o.TTL = time.Duration(max(1, m.Expires-tx.Now())) * time.Millisecond
			if u.broker.WallSteady() {
				o.Expires = u.broker.Wall(m.Expires)
			}
		}
		if c.flights.Len() == 0 {
			c.waitedFrom = now
		}
		c.flights.Push(flight{s, d.Seq, size, now})
		u.batch, s.bytes = append(u.batch, o), s.bytes+size
		u.pacer.spend(size)
	}
	if n := len(pulled); n > 0 && s.history != nil && tx.Now()-pulled[n-1].Msg.Time > liveAge.Milliseconds() {
		s.history.until = tx.Next(s.queue)
		tx.Skip(s.consumer, s.history.until)
	}
	return len(pulled) > 0
}

// settle acts on outcomes. Call it with u.state.
func (u *uplink) settle(outcomes []Outcome) (err error) {
	if len(outcomes) == 0 {
		return nil
	}
	var sent uint64
	var refused *lane
	var refusal error
	now := time.Now()
	tx := u.broker.Begin(&u.settler)
	for i := 0; i < len(outcomes) && err == nil; i++ {
		o, c := &outcomes[i], &u.channels[outcomes[i].Channel]
		f := c.find(o.ID)
		if f == nil {
			continue
		}
		s, verdict := f.source, u.trial.judge(tx, f, o.Verdict)
		switch verdict {
		case Accepted:
			tx.Ack(s.consumer, f.seq)
			c.accepted(f, now)
			c.save(tx, &u.terms)
			sent++
		case Looped:
			tx.Drop(s.consumer, f.seq, broker.Looped)
		case Rejected:
			refused, refusal = s.lane, fmt.Errorf("a message is dead-lettered: %w", o.Reason)
			tx.Reject(s.consumer, f.seq, broker.Rejection{Reason: "the upstream will not take it: " + o.Reason.Error(), Final: true})
		case Deferred, Doubted:
			if u.terms.Starved == nil && verdict == Deferred { // a new link sends it again, and all that followed it
				err = fmt.Errorf("%w: %w", ErrStalled, o.Reason)
				continue
			}
			refused, refusal = s.lane, fmt.Errorf("the route %q is waiting: %w", s.route.Label(), o.Reason)
			tx.Release(s.consumer, f.seq)
			if c.resting.IsZero() {
				c.allowed = 1
			}
			if c.resting = now.Add(deferredPause); verdict == Doubted { // later ones go with it, to show whether it is the message
				c.allowed = max(c.allowed, u.trial.record(f).doubts-1)
			}
		}
		f.source, s.bytes = nil, s.bytes-f.size
	}
	tx.End()
	for i := range u.channels {
		u.channels[i].advance(now)
	}
	u.wake.Wake()
	if u.note(func(s *Status) { s.Sent += sent }); refusal != nil {
		u.complain(refused, refusal)
	}
	return err
}
