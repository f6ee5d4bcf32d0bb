package bridge

import (
	"time"

	"weir/broker"
	"weir/internal/ring"
)

const (
	// The bytes in flight start at firstLimit. They triple in each round trip
	// while messages wait less than queueLow on the way, and halve while they
	// wait more than queueHigh. So a long link is filled, and a slow one holds
	// about a second of messages for an alarm to wait behind.
	firstLimit = 16 << 10
	minLimit   = 4 << 10
	maxLimit   = 16 << 20
	queueLow   = 300 * time.Millisecond
	queueHigh  = time.Second

	// A server's duplicate identifiers are shared with other producers, so what
	// a crash could make a channel send again is kept to this part of them.
	rememberedShare = 5
	// deferredPause is how long a channel rests when its server has no room.
	deferredPause = time.Second
)

// channel is an ordered stream of a link, with its window. That is the whole
// link, unless its protocol gives each route one.
type channel struct {
	flights    ring.Ring[flight]
	oldest     uint64    // the ID of the first flight
	waitedFrom time.Time // since when the first flight has been the one awaited

	limit   int64
	tight   bool          // the limit has held messages back
	fastest time.Duration // of its round trips
	// allowed caps the messages in flight. It starts at 1 where there is a doubt.
	allowed int
	resting time.Time

	// unsaved counts the acknowledgements that the store may not have, and
	// saving those of them that saved covers.
	unsaved, saving int
	saved           *broker.Receipt
}

// flight is a message that has been sent. Its source is nil once it is settled.
type flight struct {
	source *source
	seq    uint64
	size   int64
	sent   time.Time
}

// room returns how many more messages may be in flight, and whether it is the
// link's window that says so.
func (c *channel) room(terms *Terms, now time.Time) (entries int, windowed bool) {
	if !c.resting.IsZero() && (c.flights.Len() > 0 || now.Before(c.resting)) {
		return 0, false
	}
	c.resting = time.Time{}
	most := min(terms.Window, c.allowed)
	if terms.Remembers > 0 {
		if c.saving > 0 && c.saved.Done() {
			c.unsaved, c.saving = c.unsaved-c.saving, 0
		}
		most = min(most, terms.Remembers/rememberedShare-c.unsaved)
	}
	return most - c.flights.Len(), most == terms.Window
}

// accepted adapts the window to a message's round trip.
func (c *channel) accepted(f *flight, now time.Time) {
	trip := now.Sub(f.sent)
	if c.fastest == 0 || trip < c.fastest {
		c.fastest = trip
	}
	switch queued := trip - c.fastest; {
	case queued < queueLow && c.tight:
		c.limit = min(c.limit+2*f.size, maxLimit)
	case queued > queueHigh:
		c.limit = max(c.limit-f.size/2, minLimit)
	}
	if c.unsaved++; c.resting.IsZero() {
		c.allowed = min(c.allowed, 1<<30) + 1
	}
}

// save has the acknowledgements written before they use up the window.
func (c *channel) save(tx *broker.Tx, terms *Terms) {
	if terms.Remembers > 0 && c.saving == 0 && c.unsaved >= terms.Remembers/rememberedShare/4 {
		tx.TrySync()
		c.saving, c.saved = c.unsaved, tx.Receipt()
	}
}

// find returns the unsettled flight with an ID, or nil.
func (c *channel) find(id uint64) *flight {
	if i := id - c.oldest; i < uint64(c.flights.Len()) && c.flights.At(int(i)).source != nil {
		return c.flights.At(int(i))
	}
	return nil
}

// advance forgets the settled flights at the front.
func (c *channel) advance(now time.Time) {
	for ; c.flights.Len() > 0 && c.flights.At(0).source == nil; c.oldest++ {
		c.flights.Pop()
		c.waitedFrom = now
	}
}
