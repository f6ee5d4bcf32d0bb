package amqp

import (
	"context"
	"errors"
	"net"
	"os"
	"strings"
	"sync"
	"time"

	"weir/broker/transport"
)

// streamBuffer is how much may wait to be written.
const streamBuffer = 64 << 10

// stream gathers the library's writes, one for each frame, into as few as it
// can. Each would otherwise be a TLS record and a packet of its own.
type stream struct {
	net.Conn
	mu      sync.Mutex
	changed sync.Cond
	waiting []byte
	writing bool
	err     error
}

func newStream(ctx context.Context, conn *transport.Conn, timeout time.Duration) *stream {
	s := &stream{Conn: conn.Stream()}
	s.changed.L = &s.mu
	context.AfterFunc(ctx, func() { s.finish(net.ErrClosed) })
	go func() {
		for batch := s.take(nil); batch != nil; batch = s.take(batch) {
			if err := conn.SendMoving(batch, timeout); err != nil {
				s.finish(err)
				conn.Close()
			}
		}
	}()
	return s
}

func (s *stream) finish(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err == nil {
		s.err = err
	}
	s.changed.Broadcast()
}

// take swaps a batch that has been written for the next, which is nil at the end.
func (s *stream) take(written []byte) (batch []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.writing = false
	s.changed.Broadcast()
	for len(s.waiting) == 0 && s.err == nil {
		s.changed.Wait()
	}
	if s.err == nil {
		batch, s.waiting, s.writing = s.waiting, written[:0], true
		s.changed.Broadcast()
	}
	return batch
}

func (s *stream) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.waiting) > streamBuffer && s.err == nil {
		s.changed.Wait()
	}
	s.waiting = append(s.waiting, p...)
	s.changed.Broadcast()
	return len(p), s.err
}

// SetWriteDeadline does nothing: the writer has its own, on progress.
func (s *stream) SetWriteDeadline(time.Time) error { return nil }

// Close lets what is waiting go first.
func (s *stream) Close() error {
	s.mu.Lock()
	for (len(s.waiting) > 0 || s.writing) && s.err == nil {
		s.changed.Wait()
	}
	s.mu.Unlock()
	return s.Conn.Close()
}

func isSilence(err error) bool {
	return errors.Is(err, os.ErrDeadlineExceeded) || strings.Contains(err.Error(), os.ErrDeadlineExceeded.Error())
}
