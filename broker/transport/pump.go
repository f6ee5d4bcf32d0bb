package transport

import "sync/atomic"

// A turn with more packets or bytes than these leaves the Loop, so that floods use every core.
const (
	LightPackets = 128
	lightBytes   = 512 << 10
)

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
