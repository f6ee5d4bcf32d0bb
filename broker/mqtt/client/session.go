package client

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"weir/broker/mqtt/wire"
)

const (
	flushSize = 64 << 10
	// messageIDs is how many packet identifiers messages cycle through; the
	// last is for SUBSCRIBE.
	messageIDs = 1<<16 - 2
)

// ErrLeave is for SessionOptions.Message to leave a message unacknowledged, and go on.
var ErrLeave = errors.New("the message is left with the server")

// SessionOptions configures a Session. Its functions run on the session's reader.
type SessionOptions struct {
	// Window limits the unanswered messages; the server may limit them further.
	Window    int
	KeepAlive time.Duration
	// Message takes a delivery, which is valid during the call, and acknowledged unless it returns an error.
	Message func(*wire.Message) error
	// Idle is called after each batch of deliveries, before they are acknowledged.
	Idle func() error
	// Answered is told the server's answer to the n-th QoS 1 or 2 message, from 0.
	Answered func(n uint64, reason wire.Reason)
}

// Session publishes in a pipeline and acknowledges deliveries, for as long as
// one connection lasts. Publish, Flush and Drain must share one goroutine.
type Session struct {
	conn *Conn
	opts SessionOptions
	out  []byte
	done chan struct{}
	// credit is how many messages Publish may send before it looks again.
	credit   int
	suback   chan *wire.Packet
	delivery wire.Message
	received map[uint16]bool // QoS 2 deliveries that are not yet released

	// batch is held while a read is handled, so that Close comes after its replies.
	batch  sync.Mutex
	closed bool

	mu       sync.Mutex
	changed  sync.Cond
	sent     uint64 // written by Publish alone
	answered uint64
	err      error
}

// NewSession starts reading from conn.
func NewSession(conn *Conn, opts SessionOptions) *Session {
	opts.Window = conn.Window(min(cmp.Or(opts.Window, 1), messageIDs/2))
	s := &Session{conn: conn, opts: opts, done: make(chan struct{}), suback: make(chan *wire.Packet, 1), received: map[uint16]bool{}}
	s.changed.L = &s.mu
	go s.read()
	if every := conn.KeepAlive(opts.KeepAlive); every > 0 {
		go s.keepAlive(every)
	}
	return s
}

func (s *Session) keepAlive(every time.Duration) {
	ticker := time.NewTicker(every)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			_ = s.conn.Ping() // the reader meets the failure too
		case <-s.done:
			return
		}
	}
}

// Done is closed when the session has ended.
func (s *Session) Done() <-chan struct{} { return s.done }

// Err returns why the session ended, or nil if it has not.
func (s *Session) Err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

// Close disconnects, after the server has taken what was flushed, or a second.
func (s *Session) Close() {
	defer time.AfterFunc(time.Second, s.conn.Close).Stop()
	s.batch.Lock()
	_ = s.conn.Disconnect() // it is closing either way
	s.closed = true
	s.batch.Unlock()
	<-s.done
	s.conn.Close()
}

// Subscribe adds filters, and waits until they are granted.
func (s *Session) Subscribe(filters ...wire.Filter) error {
	if err := s.conn.Subscribe(messageIDs+1, filters...); err != nil {
		return err
	}
	select {
	case ack := <-s.suback:
		for i, code := range ack.ReasonCodes[:min(len(filters), len(ack.ReasonCodes))] {
			if reason := wire.Reason(code); reason.Failed() {
				return fmt.Errorf("subscribing to %q: %w", filters[i].Filter, &wire.Error{Reason: reason, Detail: ack.Properties.ReasonString})
			}
		}
		return nil
	case <-s.done:
		return s.Err()
	}
}

// Publish queues a message, first waiting for room in the window. It sets m.ID.
func (s *Session) Publish(m *wire.Message) error {
	if limit := s.conn.Ack.Properties.MaximumPacketSize; limit > 0 && int64(m.Size(s.conn.Version)) > int64(limit) {
		return fmt.Errorf("a packet of %d bytes is over the server's limit of %d", m.Size(s.conn.Version), limit)
	}
	if m.QoS > 0 {
		if s.credit == 0 {
			if err := s.await(s.opts.Window - 1); err != nil {
				return err
			}
		}
		m.ID = uint16(s.sent%messageIDs) + 1
		s.sent++
		s.credit--
	}
	if s.out = m.Append(s.out, s.conn.Version); len(s.out) >= flushSize || m.QoS > 0 && s.credit == 0 {
		return s.Flush()
	}
	return nil
}

// Flush writes what Publish has queued.
func (s *Session) Flush() error {
	err := s.conn.Write(s.out)
	if s.out = s.out[:0]; err != nil {
		select { // the server's last words may say why
		case <-s.done:
		case <-time.After(time.Second):
		}
		return cmp.Or(s.Err(), err)
	}
	return nil
}

// Drain flushes, and waits until every message has been answered.
func (s *Session) Drain() error {
	if err := s.Flush(); err != nil {
		return err
	}
	return s.await(0)
}

// await waits until at most so many messages are unanswered.
func (s *Session) await(unanswered int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.sent-s.answered > uint64(unanswered) {
		if s.err != nil {
			return s.err
		}
		s.changed.Wait()
	}
	s.credit = s.opts.Window - int(s.sent-s.answered)
	return nil
}

func (s *Session) read() {
	var replies []byte
	var err error
	var answered uint64
	var locked bool
	use := func(whole []byte) {
		if !locked {
			s.batch.Lock()
		}
		for locked = true; len(whole) > 0 && err == nil && !s.closed; {
			var f wire.Frame
			f, whole = wire.Next(whole)
			replies, err = s.handle(f, replies, &answered)
		}
	}
	for ; err == nil; replies, locked = replies[:0], false {
		readErr := s.conn.lend(use)
		use(nil)
		var idleErr error
		if s.opts.Idle != nil {
			idleErr = s.opts.Idle()
		}
		if len(replies) > 0 && idleErr == nil {
			_ = s.conn.Write(replies) // the next read meets the failure too
		}
		s.batch.Unlock()
		err = cmp.Or(idleErr, err, readErr)
		s.mu.Lock()
		s.answered, s.err = answered, err
		s.mu.Unlock()
		s.changed.Signal()
	}
	close(s.done)
}

// handle acts on a packet, and appends any reply to it.
func (s *Session) handle(f wire.Frame, replies []byte, answered *uint64) ([]byte, error) {
	v := s.conn.Version
	switch f.Type() {
	case wire.Publish:
		return s.deliver(f, replies)
	case wire.Puback, wire.Pubrec, wire.Pubrel, wire.Pubcomp:
		ack, err := wire.DecodeAck(f, v)
		switch {
		case err != nil:
		case ack.Type == wire.Pubrel:
			delete(s.received, ack.ID)
			replies = wire.Ack{Type: wire.Pubcomp, ID: ack.ID}.Append(replies, v)
		case ack.Type == wire.Pubrec && !ack.Reason.Failed():
			replies = wire.Ack{Type: wire.Pubrel, ID: ack.ID}.Append(replies, v)
		default:
			if s.opts.Answered != nil {
				// It is within half a cycle of the count of answers.
				ahead := (uint64(ack.ID) - 1 + messageIDs + messageIDs/2 - *answered%messageIDs) % messageIDs
				s.opts.Answered(*answered+ahead-messageIDs/2, ack.Reason)
			}
			*answered++
		}
		return replies, err
	}
	f.Body = slices.Clone(f.Body)
	p, err := wire.Decode(f, v)
	switch {
	case err != nil:
	case f.Type() == wire.Disconnect:
		err = Farewell(p)
	case f.Type() == wire.Suback && len(s.suback) == 0:
		s.suback <- p
	}
	return replies, err
}

func (s *Session) deliver(f wire.Frame, replies []byte) ([]byte, error) {
	m, v := &s.delivery, s.conn.Version
	if err := m.Decode(f, v); err != nil {
		return replies, err
	}
	if s.opts.Message != nil && (m.QoS < 2 || !s.received[m.ID]) {
		if err := s.opts.Message(m); errors.Is(err, ErrLeave) {
			return replies, nil
		} else if err != nil {
			return replies, err
		}
	}
	switch m.QoS {
	case 1:
		replies = wire.Ack{Type: wire.Puback, ID: m.ID}.Append(replies, v)
	case 2:
		s.received[m.ID] = true
		replies = wire.Ack{Type: wire.Pubrec, ID: m.ID}.Append(replies, v)
	}
	return replies, nil
}
