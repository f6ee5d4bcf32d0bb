// Package front is what the protocol front ends share: who is admitted, how a
// connection's writer runs, how replies wait for the disk, and how a
// subscription finds its queue.
package front

import (
	"sync/atomic"

	"weir/broker/transport"
)

// One turn of a Writer sends about this much, unless its transport.Gather is Small.
const (
	TurnMessages      = 1024
	TurnBytes         = 1 << 20
	SmallTurnMessages = 48
)

// Writer sends a connection's output.
type Writer interface {
	// Turn sends what there is. It reports whether there may be more, and
	// whether the connection has said its last.
	Turn() (more, over bool)
}

// Pump runs a Writer only while it has something to send, so that an idle
// connection has no goroutine for it.
type Pump struct{ state atomic.Int32 }

const (
	idle = iota
	busy
	again // busy, and woken since it last looked
	done
)

// Wake reports whether the caller must start Run on a goroutine.
func (p *Pump) Wake() bool {
	for {
		switch state := p.state.Load(); {
		case state != idle && state != busy:
			return false
		case p.state.CompareAndSwap(state, state+1):
			return state == idle
		}
	}
}

// Run takes turns until there is nothing to send.
func (p *Pump) Run(w Writer, link *transport.Conn) {
	for {
		p.state.Store(busy)
		switch more, over := w.Turn(); {
		case over:
			p.state.Store(done)
			link.CloseWrite()
			return
		case !more && p.state.CompareAndSwap(busy, idle):
			return
		}
	}
}
