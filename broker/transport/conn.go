package transport

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unicode/utf8"

	"github.com/coder/websocket"
)

// bufferSize is the size of the buffers that borrow lends.
const bufferSize = 256 << 10

// buffer is scratch space for one read or one write.
type buffer = [bufferSize]byte

var buffers = sync.Pool{New: func() any { return new(buffer) }}

// borrow lends a buffer, to give back with giveBack.
func borrow() *buffer { return buffers.Get().(*buffer) }

// giveBack gives back a buffer from borrow.
func giveBack(b *buffer) { buffers.Put(b) }

// Conn is a connection. It may have one reader and one writer at a time.
type Conn struct {
	// Protocol is what an accepted connection speaks.
	Protocol string

	socket *socket
	tls    *tls.Conn
	ws     *websocket.Conn
	frame  io.Reader // the rest of a WebSocket message
	peer   Peer      // in place of all those

	writer pump
	polled *polled // the reader, if the socket is a Loop's

	borrowed   *buffer
	filled     int
	wroteLarge bool // the writer's last turn was over a buffer
	readErr    error
	readOnce   func(fd uintptr) bool // kept, as making it would allocate on each read
}

// socket is a TCP connection whose reads can be told not to wait, so that the
// TLS records that have already arrived can be gathered into one batch.
type socket struct {
	*net.TCPConn
	raw     syscall.RawConn
	noWait  bool
	traffic *atomic.Int64
	own     *descriptor // unless it is nil, it has taken over from TCPConn
	account
}

func newSocket(conn *net.TCPConn) (*socket, error) {
	raw, err := conn.SyscallConn()
	return &socket{TCPConn: conn, raw: raw}, err
}

func (s *socket) Read(p []byte) (n int, err error) {
	if !s.noWait {
		n, err = s.TCPConn.Read(p)
		return s.count(n), err
	}
	_ = s.raw.Read(func(fd uintptr) bool {
		n, _ = syscall.Read(int(fd), p)
		return true
	})
	if n <= 0 {
		// crypto/tls lets a read be tried again after a timeout. A real error, or
		// the end of the stream, will meet the next read that waits.
		return 0, os.ErrDeadlineExceeded
	}
	return s.count(n), nil
}

func (s *socket) Write(p []byte) (int, error) {
	if s.own != nil {
		w := writing{parts: [][]byte{p}}
		return len(p), cmp.Or(s.raw.Write(w.write), w.err)
	}
	n, err := s.TCPConn.Write(p)
	return s.count(n), err
}

// count meters bytes, with an estimate of the TCP and IP headers around them.
func (s *socket) count(n int) int {
	const segment, headers = 1400, 52
	if n > 0 && !s.heard.Load() {
		s.heard.Store(true)
	}
	if s.traffic != nil && n > 0 {
		s.traffic.Add(int64(n + headers*(1+n/segment)))
	}
	return n
}

// Stream returns a connection that is not a WebSocket as a net.Conn, for a
// library that does its own reading and writing.
func (c *Conn) Stream() net.Conn {
	if c.tls != nil {
		return c.tls
	}
	return c.socket
}

// Receive waits for bytes and passes them to use. They are valid only during the call.
func (c *Conn) Receive(use func([]byte)) (err error) {
	switch {
	case c.ws != nil:
		err = c.readWebSocket()
	case c.tls != nil:
		err = c.readTLS()
	default:
		if c.readOnce == nil {
			c.readOnce = c.readSocket
		}
		if err = c.socket.raw.Read(c.readOnce); err == nil {
			err = c.readErr
		}
	}
	if c.borrowed != nil {
		if c.filled > 0 {
			use(c.borrowed[:c.filled])
			err = nil // it will come again
		}
		giveBack(c.borrowed)
		c.borrowed, c.filled = nil, 0
	}
	return err
}

func (c *Conn) readSocket(fd uintptr) bool {
	buf, size := borrow(), c.socket.readSize()
	n, err := syscall.Read(int(fd), buf[:size])
	for errors.Is(err, syscall.EINTR) {
		n, err = syscall.Read(int(fd), buf[:size])
	}
	if n > 0 {
		c.borrowed, c.filled = buf, c.socket.count(n)
		return true
	}
	giveBack(buf)
	if err == syscall.EAGAIN {
		return false
	}
	if c.readErr = os.NewSyscallError("read", err); err == nil {
		c.readErr = io.EOF
	}
	return true
}

func (c *Conn) readTLS() error {
	// Waiting on the socket instead could strand records that tls has buffered.
	var first [1]byte
	n, err := c.tls.Read(first[:])
	if n == 0 {
		return err
	}
	c.borrowed = borrow()
	c.filled = copy(c.borrowed[:], first[:])
	c.socket.noWait = true
	for size := c.socket.readSize(); err == nil && c.filled < size; {
		n, err = c.tls.Read(c.borrowed[c.filled:size])
		c.filled += n
	}
	c.socket.noWait = false
	return nil
}

// awaitMessage waits for a WebSocket message to begin.
func (c *Conn) awaitMessage() error {
	if c.frame == nil {
		kind, frame, err := c.ws.Reader(context.Background())
		if status := websocket.CloseStatus(err); status != -1 {
			return io.EOF
		} else if err != nil {
			return err
		}
		if c.Protocol == "" { // the client named no subprotocol
			c.Protocol = map[websocket.MessageType]string{websocket.MessageBinary: MQTT, websocket.MessageText: STOMP}[kind]
		}
		if kind != websocket.MessageBinary && c.Protocol != STOMP { // [MQTT-6.0.0-1]
			return errors.New("MQTT over WebSocket must use binary frames")
		}
		c.frame = frame
	}
	return nil
}

func (c *Conn) readWebSocket() error {
	if err := c.awaitMessage(); err != nil {
		return err
	}
	c.borrowed = borrow()
	n, err := c.frame.Read(c.borrowed[:c.socket.readSize()])
	if c.filled = n; errors.Is(err, io.EOF) {
		c.frame, err = nil, nil
	}
	return err
}

// Send writes p.
func (c *Conn) Send(p []byte) (err error) {
	switch {
	case c.ws != nil && c.Protocol == STOMP && utf8.Valid(p): // some browser clients take only text
		err = c.ws.Write(context.Background(), websocket.MessageText, p)
	case c.ws != nil:
		err = c.ws.Write(context.Background(), websocket.MessageBinary, p)
	case c.tls != nil:
		_, err = c.tls.Write(p)
	default:
		_, err = c.socket.Write(p)
	}
	return err
}

// SendMoving is Send, but fails if the write stops moving for so long. 0 is no limit.
func (c *Conn) SendMoving(p []byte, timeout time.Duration) (err error) {
	const piece = 64 << 10
	for n := len(p); len(p) > 0 && err == nil; p = p[n:] {
		if timeout > 0 {
			n = min(len(p), piece)
			c.SetWriteDeadline(time.Now().Add(timeout))
		}
		err = c.Send(p[:n])
	}
	return err
}

// SetReadDeadline limits Receive.
func (c *Conn) SetReadDeadline(t time.Time) { _ = c.socket.SetReadDeadline(t) }

// SetWriteDeadline limits Send.
func (c *Conn) SetWriteDeadline(t time.Time) { _ = c.socket.SetWriteDeadline(t) }

// CloseWrite tells the peer that nothing more will come. Closing at once, with
// input unread, would reset the connection and could discard the last words.
func (c *Conn) CloseWrite() {
	switch {
	case c.ws != nil:
		_ = c.ws.Close(websocket.StatusNormalClosure, "")
		return
	case c.tls != nil:
		_ = c.tls.CloseWrite()
	}
	_ = c.socket.raw.Control(func(fd uintptr) { _ = syscall.Shutdown(int(fd), syscall.SHUT_WR) })
}

// Close ends the connection, and any Receive or Send under way.
func (c *Conn) Close() {
	_ = c.socket.Close()
	if c.ws != nil {
		_ = c.ws.CloseNow()
	}
}

// Remote returns the peer's address.
func (c *Conn) Remote() string {
	if c.peer != nil {
		return c.peer.Remote()
	}
	return c.socket.RemoteAddr().String()
}
