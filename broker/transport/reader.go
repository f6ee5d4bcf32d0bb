package transport

import (
	"os"
	"time"
)

// Linger is how long a connection that has ended may take over its last words.
const Linger = time.Second

// Reader takes a connection's bytes.
type Reader interface {
	// Feed gets bytes that are valid only during the call.
	Feed(data []byte)
	// Handle follows each Feed, and returns by when more must come, or the zero
	// time. It calls Conn.MayWait ahead of anything that can take long.
	Handle() (deadline time.Time, err error)
	// End gets the error that ends the reading. It may wait.
	End(cause error)
	// Drained follows once the peer has read the last words and closed, or after Linger.
	Drained()
}

// Read gives a Reader all that comes, the first of it by a deadline. It may return before that has ended.
func (c *Conn) Read(r Reader, deadline time.Time) {
	if own := c.socket.own; own != nil {
		p := &polled{conn: c, reader: r, deadline: deadline}
		p.loop, p.worker, c.polled = own.loop, p, p
		p.state.Store(busy)
		own.reader.Store(p)
		p.run()
		return
	}
	var err error
	for err == nil {
		c.SetReadDeadline(deadline)
		if err = c.Receive(r.Feed); err == nil {
			deadline, err = r.Handle()
		}
	}
	r.End(err)
	c.Drain()
	r.Drained()
}

// Drain discards what comes until the peer closes, or for Linger.
func (c *Conn) Drain() {
	c.SetReadDeadline(time.Now().Add(Linger))
	for c.Receive(func([]byte) {}) == nil { //nolint:revive // it only discards
	}
}

// MayWait is for a Reader's Handle to call before it does what can take long.
func (c *Conn) MayWait() {
	if c.polled != nil {
		c.polled.leave()
	}
}

// Queued returns about how soon the connection's writer could run, if a Reader's Handle woke it now.
func (c *Conn) Queued() time.Duration {
	const turn = 4 * time.Microsecond
	if c.polled == nil || !c.polled.onLoop() {
		return 0
	}
	return turn * time.Duration(c.polled.loop.round.Load())
}

// polled is the reader of a socket that a Loop watches.
type polled struct {
	pump
	conn            *Conn
	reader          Reader
	ended           bool // and it only drains
	deadline, armed time.Time
	timer           *time.Timer
}

func (p *polled) Turn() (more, over bool) {
	var size int
	err := p.conn.Receive(func(data []byte) {
		if size = len(data); !p.ended {
			p.reader.Feed(data)
		}
	})
	if size > 0 && !p.ended {
		p.deadline, err = p.reader.Handle()
	} else if err == nil && !p.deadline.IsZero() {
		if p.armed = (time.Time{}); !time.Now().Before(p.deadline) {
			err = os.ErrDeadlineExceeded
		}
	}
	if err != nil {
		return p.end(err)
	}
	// A read that took all there was needs no second one to find nothing: more bytes bring an event.
	if more = size >= smallHold || size > 0 && (p.ended || p.conn.socket.own.ending.Load()); !more {
		p.arm()
	}
	return more, false
}

// arm has the reader woken by its deadline. One that has only moved later costs nothing.
func (p *polled) arm() {
	if p.deadline.IsZero() || !p.armed.IsZero() && !p.deadline.Before(p.armed) && time.Until(p.armed) > 0 {
		return
	}
	if p.armed = p.deadline; p.timer == nil {
		p.timer = time.AfterFunc(time.Until(p.armed), p.wake)
	} else {
		p.timer.Reset(time.Until(p.armed))
	}
}

func (p *polled) end(cause error) (more, over bool) {
	if p.leave(); !p.ended {
		p.reader.End(cause)
		p.ended, p.deadline = true, time.Now().Add(Linger)
		return true, false
	}
	if p.timer != nil {
		p.timer.Stop()
	}
	p.reader.Drained()
	return false, true
}
