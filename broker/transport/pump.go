package transport

import (
	"os"
	"sync/atomic"
	"time"
)

// lightTurn is the most bytes that a turn moves on the Loop. One with more
// gets a goroutine, so that large transfers use every core.
const lightTurn = 16 << 10

// Worker is one direction of a connection.
type Worker interface {
	// Turn does what there is to do. It reports whether there may be more, and
	// whether that was its last.
	Turn() (more, over bool)
}

// pump runs a Worker only while it has work, so that an idle connection has no
// goroutine. Its turns are on its loop, if it has one, until one of them leaves.
type pump struct {
	state  atomic.Int32
	loop   *Loop
	worker Worker
}

const (
	idle = iota
	busy
	again // busy, and woken since it last looked
	done
)

// claim notes that there is work, and reports whether the caller must see to a turn.
func (p *pump) claim() bool {
	for {
		switch state := p.state.Load(); {
		case state >= again:
			return false
		case p.state.CompareAndSwap(state, state+1):
			return state == idle
		}
	}
}

func (p *pump) wake() {
	switch {
	case !p.claim():
	case p.loop != nil:
		p.loop.post(p)
	default:
		go p.run()
	}
}

// turn takes one, and reports whether another is due, and whether this one left the loop.
func (p *pump) turn() (due, left bool) {
	p.state.Store(busy)
	more, over := p.worker.Turn()
	if left = !p.onLoop() || !p.loop.current.CompareAndSwap(p, nil); over {
		p.state.Store(done)
	}
	return !over && (more || !p.state.CompareAndSwap(busy, idle)), left
}

func (p *pump) run() {
	for due := true; due; {
		due, _ = p.turn()
	}
}

// leave makes the turn's goroutine its own, and gives the loop another.
func (p *pump) leave() {
	if p.onLoop() && p.loop.current.CompareAndSwap(p, nil) {
		go p.loop.run()
	}
}

func (p *pump) onLoop() bool { return p.loop != nil && p.loop.current.Load() == p }

// SetWriter names what WakeWriter runs. It writes through Gather, and waits for nothing else.
func (c *Conn) SetWriter(w Worker) { c.writer.worker = w }

// WakeWriter has the writer take turns until it has nothing to send.
func (c *Conn) WakeWriter() { c.writer.wake() }

// Reader takes a connection's bytes.
type Reader interface {
	// Feed gets bytes that are valid only during the call.
	Feed(data []byte)
	// Handle follows each Feed, and returns by when more must come, or the zero
	// time. It calls Conn.MayWait ahead of anything that can take long.
	Handle() (deadline time.Time, err error)
	// End gets the error that ends the reading. It may wait, and may use Receive.
	End(cause error)
}

// Read gives a Reader all that comes, the first of it by a deadline. It may return before that has ended.
func (c *Conn) Read(r Reader, deadline time.Time) {
	if loop := c.writer.loop; loop != nil {
		p := &polled{conn: c, reader: r, deadline: deadline}
		p.loop, p.worker, c.polled = loop, p, p
		p.state.Store(busy)
		if loop.watch(p) == nil {
			p.run()
			return
		}
		c.polled = nil
	}
	var err error
	for err == nil {
		c.SetReadDeadline(deadline)
		if err = c.Receive(r.Feed); err == nil {
			deadline, err = r.Handle()
		}
	}
	r.End(err)
}

// MayWait is for a Reader's Handle to call before it does what can take long.
func (c *Conn) MayWait() {
	if c.polled != nil {
		c.polled.leave()
	}
}

// polled is the reader of a socket that a Loop watches.
type polled struct {
	pump
	conn   *Conn
	reader Reader
	fd     int32
	// ending is set once the socket has an end or an error behind its bytes, which no later event will tell of.
	ending          atomic.Bool
	deadline, armed time.Time
	timer           *time.Timer
}

func (p *polled) Turn() (more, over bool) {
	var size int
	err := p.conn.Receive(func(data []byte) {
		if size = len(data); size > lightTurn {
			p.leave()
		}
		p.reader.Feed(data)
	})
	if size > 0 {
		p.deadline, err = p.reader.Handle()
	} else if err == nil && !p.deadline.IsZero() {
		if p.armed = (time.Time{}); !time.Now().Before(p.deadline) {
			err = os.ErrDeadlineExceeded
		}
	}
	if err != nil {
		p.end(err)
		return false, true
	}
	// A read that took all there was needs no second one to find nothing: more bytes bring an event.
	if more = size >= smallHold || size > 0 && p.ending.Load(); !more {
		p.arm()
	}
	return more, false
}

// arm has the reader woken by its deadline. One that has only moved later costs nothing.
func (p *polled) arm() {
	if p.deadline.IsZero() || !p.armed.IsZero() && !p.deadline.Before(p.armed) && time.Now().Before(p.armed) {
		return
	}
	if p.armed = p.deadline; p.timer == nil {
		p.timer = time.AfterFunc(time.Until(p.armed), p.wake)
	} else {
		p.timer.Reset(time.Until(p.armed))
	}
}

func (p *polled) end(cause error) {
	p.leave()
	if p.loop.forget(p); p.timer != nil {
		p.timer.Stop()
	}
	p.conn.polled = nil
	p.reader.End(cause)
}
