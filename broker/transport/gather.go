package transport

import (
	"net"
	"sync"
)

// copyLimit is the size from which a body is cheaper to point to than to copy.
const copyLimit = 16 << 10

// Gather collects packets for a connection, to send in as few writes as it can.
type Gather struct {
	// Out is where packets are appended.
	Out []byte

	conn  *Conn
	buf   *buffer
	parts net.Buffers
	taken int // the bytes of Out that parts has
	err   error
}

var gathers = sync.Pool{New: func() any { return new(Gather) }}

// Gather starts a batch of writes, which Finish must end.
func (c *Conn) Gather() *Gather {
	g := gathers.Get().(*Gather)
	g.conn, g.buf = c, borrow()
	g.Out = g.buf[:0]
	return g
}

// Body follows what is in Out with a body that stays unchanged until Finish.
func (g *Gather) Body(body []byte) {
	if len(body) < copyLimit || g.framed() {
		g.Out = append(g.Out, body...)
	} else {
		g.parts, g.taken = append(g.parts, g.Out[g.taken:], body), len(g.Out)
	}
}

// End marks the end of a packet.
func (g *Gather) End() {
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
	if c, parts := g.conn, g.parts; len(parts) > 1 && c.ws == nil && c.tls == nil && g.err == nil {
		_, g.err = g.parts.WriteTo(c.socket.TCPConn)
		g.parts = parts
	} else {
		for i := 0; i < len(parts) && g.err == nil; i++ {
			g.err = c.Send(parts[i])
		}
	}
	clear(g.parts)
	g.Out, g.parts, g.taken = g.buf[:0], g.parts[:0], 0
}

// Finish sends what is left, and returns the first error.
func (g *Gather) Finish() error {
	g.flush()
	err := g.err
	giveBack(g.buf)
	*g = Gather{parts: g.parts}
	gathers.Put(g)
	return err
}
