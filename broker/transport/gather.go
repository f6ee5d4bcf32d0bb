package transport

import (
	"cmp"
	"errors"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// copyLimit is the size from which a body is cheaper to point to than to copy.
const copyLimit = 16 << 10

// SmallTurn is the size of a turn that is Small.
const SmallTurn = 8 << 10

// Gather collects packets for a connection, to send in as few writes as it can.
type Gather struct {
	// Out is where packets are appended.
	Out []byte

	// Small is set if the turn should take no more than SmallTurn, as many writers are waiting for their readers.
	Small bool

	packets int
	conn    *Conn
	bodies  int // the bytes that parts points to
	buf     *buffer
	small   *smallBuffer
	parts   [][]byte
	taken   int // the bytes of Out that parts has
	err     error
	writing writing
	write   func(fd uintptr) bool // its method: kept, as making it would allocate
}

type smallBuffer = [SmallTurn * 5 / 4]byte

var smallBuffers = sync.Pool{New: func() any { return new(smallBuffer) }}

var gathers = sync.Pool{New: func() any {
	g := new(Gather)
	g.write = g.writing.write
	return g
}}

// Gather starts a batch of writes, which Finish must end.
func (c *Conn) Gather() *Gather {
	g := gathers.Get().(*Gather)
	if b := c.socket.budget; b != nil {
		for began := time.Now(); c.wroteLarge && b.spent.Load() && time.Since(began) < 2*reapInterval; {
			c.writer.leave()
			time.Sleep(reapInterval / 20)
		}
		g.Small = b.writers.Add(1) > manyWriters
	}
	if g.conn, c.wroteLarge = c, false; !g.Small {
		g.buf = borrow()
		g.Out = g.buf[:0]
	} else {
		g.small = smallBuffers.Get().(*smallBuffer)
		g.Out = g.small[:0]
	}
	return g
}

// Body follows what is in Out with a body that stays unchanged until Finish.
func (g *Gather) Body(body []byte) {
	if len(body) < copyLimit || g.framed() {
		g.Out = append(g.Out, body...)
	} else {
		g.parts, g.taken, g.bodies = append(g.parts, g.Out[g.taken:], body), len(g.Out), g.bodies+len(body)
	}
}

// End marks the end of a packet.
func (g *Gather) End() {
	if g.packets++; g.packets == LightPackets {
		g.conn.writer.leave()
	}
	if len(g.Out) > bufferSize-2*copyLimit || g.framed() {
		g.flush()
	}
}

// framed reports whether clients expect each packet in a WebSocket message of its own.
func (g *Gather) framed() bool { return g.conn.ws != nil && g.conn.Protocol == STOMP }

func (g *Gather) flush() {
	if len(g.Out) > g.taken {
		g.parts = append(g.parts, g.Out[g.taken:])
	}
	if g.bodies > lightBytes {
		g.conn.writer.leave()
	}
	if g.bodies > bufferSize {
		g.conn.wroteLarge = true
		g.conn.socket.holdWrite(g.bodies)
		defer g.conn.socket.holdWrite(0)
	}
	if c, parts := g.conn, g.parts; len(parts) > 0 && c.ws == nil && c.tls == nil && g.err == nil {
		g.writing = writing{parts: parts, on: &c.writer}
		g.err = cmp.Or(c.socket.raw.Write(g.write), g.writing.err)
	} else {
		for i := 0; i < len(parts) && g.err == nil; i++ {
			g.err = c.Send(parts[i])
		}
	}
	clear(g.parts)
	g.Out, g.parts, g.taken, g.bodies = g.Out[:0], g.parts[:0], 0, 0
}

// writing is a write under way on a plain socket.
type writing struct {
	parts [][]byte
	on    *pump // or nil
	err   error
}

// write writes what the socket takes, and reports whether that is the end.
func (w *writing) write(fd uintptr) bool {
	for len(w.parts) > 0 {
		var n int
		var err error
		if len(w.parts) == 1 {
			n, err = unix.Write(int(fd), w.parts[0])
		} else {
			n, err = unix.Writev(int(fd), w.parts)
		}
		switch {
		case errors.Is(err, unix.EAGAIN):
			if w.on != nil {
				w.on.leave()
			}
			return false
		case err != nil && !errors.Is(err, unix.EINTR):
			w.err = os.NewSyscallError("write", err)
			return true
		}
		for n = max(n, 0); len(w.parts) > 0 && n >= len(w.parts[0]); w.parts = w.parts[1:] {
			n -= len(w.parts[0])
		}
		if n > 0 {
			w.parts[0] = w.parts[0][n:]
		}
	}
	return true
}

// Finish sends what is left, and returns the first error.
func (g *Gather) Finish() error {
	g.flush()
	err := g.err
	if g.buf != nil {
		giveBack(g.buf)
	} else {
		smallBuffers.Put(g.small)
	}
	if b := g.conn.socket.budget; b != nil {
		b.writers.Add(-1)
	}
	*g = Gather{parts: g.parts, write: g.write}
	gathers.Put(g)
	return err
}
