package transport

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// Connections that have yet to say who they are may take the places that are
	// free, a handshake counting as several, and spareNewcomers in any case. More
	// wait in the kernel, unless one has been silent, or slow, for so long.
	spareNewcomers  = 512
	handshakePlaces = 4
	silentNewcomer  = time.Second
	slowNewcomer    = 3 * time.Second

	// A connection may hold smallHold outside the budget. While that is spent,
	// one that holds more is closed if it moves under leastMoved in a reapInterval.
	smallHold    = 4 << 10
	reapInterval = time.Second
	leastMoved   = 4 << 10

	// With more writers than this under way, they are waiting for slow readers, and take small turns.
	manyWriters = 16
)

// ErrCrowded refuses a client for whom there is no room.
var ErrCrowded = errors.New("the gateway has as many connections as limits.max_connections allows")

// Budget is what the connections of all listeners share: their number, and the
// memory of the packets that are on their way in or out.
type Budget struct {
	log     *slog.Logger
	limit   int64
	spent   atomic.Bool
	writers atomic.Int32

	mu        sync.Mutex
	eased     sync.Cond
	most      int
	settled   int
	newcomers list.List // of sockets, oldest first
	holders   list.List // likewise
	held      int64
	reaping   bool
	warned    time.Time
}

// account is a socket's standing in a budget, whose lock guards it.
type account struct {
	budget           *Budget
	since            time.Time
	newcomer, holder *list.Element
	closed, waiting  bool
	reading, writing int64
	moved            uint64
	heard            atomic.Bool
	// large is the reader's own, and set while reading is not 0.
	large bool
}

// NewBudget returns a budget of so many bytes.
func NewBudget(bytes int64, log *slog.Logger) *Budget {
	b := &Budget{limit: bytes, log: log}
	b.eased.L = &b.mu
	return b
}

// SetMaxConnections limits the connections that come from now on.
func (b *Budget) SetMaxConnections(most int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.most = most
}

// warn logs what the budget has had to do, now and then. Call it with the lock.
func (b *Budget) warn(text string, s *socket) {
	if time.Since(b.warned) > acceptWarning {
		b.warned = time.Now()
		go b.log.Warn(text, "remote", s.RemoteAddr().String())
	}
}

// makeWay waits until there is room for a newcomer that counts as so many.
func (b *Budget) makeWay(ctx context.Context, places int) {
	for ctx.Err() == nil {
		var idler *socket
		b.mu.Lock()
		full := b.newcomers.Len() >= max((b.most-b.settled)/places, min(spareNewcomers, b.most/4+1))
		for e := b.newcomers.Front(); full && e != nil && idler == nil && time.Since(e.Value.(*socket).since) > silentNewcomer; e = e.Next() {
			if s := e.Value.(*socket); s.silent() || time.Since(s.since) > slowNewcomer {
				idler = s
				b.warn("many connections say nothing: closing the oldest to make way", s)
			}
		}
		if b.mu.Unlock(); !full {
			return
		} else if idler != nil {
			_ = idler.Close() // its reader says what there is to say
		} else {
			time.Sleep(time.Millisecond)
		}
	}
}

// silent reports whether the client has sent nothing, read or not.
func (s *socket) silent() bool {
	if s.heard.Load() {
		return false
	}
	_, unread := progress(s.raw)
	return !unread && !s.heard.Load()
}

func (b *Budget) open(s *socket) {
	b.mu.Lock()
	defer b.mu.Unlock()
	s.budget, s.since, s.newcomer = b, time.Now(), b.newcomers.PushBack(s)
}

// Close ends the socket, and gives back what it has of the budget.
func (s *socket) Close() error {
	if b := s.budget; b != nil {
		b.mu.Lock()
		if s.newcomer != nil {
			b.newcomers.Remove(s.newcomer)
		} else if !s.closed {
			b.settled--
		}
		s.closed, s.newcomer = true, nil
		b.set(s, 0, 0)
		b.mu.Unlock()
	}
	if s.own != nil {
		return s.own.close()
	}
	return s.TCPConn.Close()
}

// Settle counts a connection whose client is about to say who it is, or refuses it.
func (c *Conn) Settle() error {
	s := c.socket
	if s == nil || s.budget == nil {
		return nil
	}
	b := s.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case s.newcomer == nil:
	case b.settled >= b.most:
		b.warn("refusing connections, as there are as many as limits.max_connections allows", s)
		return fmt.Errorf("%w, which is %d", ErrCrowded, b.most)
	default:
		b.newcomers.Remove(s.newcomer)
		s.newcomer, b.settled = nil, b.settled+1
	}
	return nil
}

// set changes what a socket holds. Call it with the lock.
func (b *Budget) set(s *socket, reading, writing int64) {
	if s.closed {
		reading, writing = 0, 0
	}
	change := reading + writing - s.reading - s.writing
	if s.reading, s.writing, b.held = reading, writing, b.held+change; reading+writing > 0 && s.holder == nil {
		s.holder, s.moved = b.holders.PushBack(s), 0
	} else if reading+writing == 0 && s.holder != nil {
		b.holders.Remove(s.holder)
		s.holder = nil
	}
	if b.spent.Store(b.held > b.limit); change < 0 {
		b.eased.Broadcast()
	}
	if b.held > b.limit && !b.reaping {
		b.reaping = true
		go b.reap()
	}
}

// Hold says how much memory the reader keeps of what has yet to arrive whole.
// While the budget is spent it waits, unless this is the oldest such reader, so
// that large packets come in one after another.
func (c *Conn) Hold(bytes int) {
	s := c.socket
	if bytes <= smallHold {
		bytes = 0
	}
	if s.budget == nil || bytes == 0 && !s.large {
		return
	}
	b := s.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	s.large = bytes > 0
	for b.set(s, int64(bytes), s.writing); b.held > b.limit && s.reading > 0 && b.oldestReader() != s; b.eased.Wait() {
		c.MayWait()
		s.waiting = true
	}
	if s.waiting {
		s.waiting, s.moved = false, 0
	}
}

func (b *Budget) oldestReader() *socket {
	e := b.holders.Front()
	for e.Value.(*socket).reading == 0 {
		e = e.Next()
	}
	return e.Value.(*socket)
}

// reap closes, for as long as the budget is spent, the connections that hold a part of it and are getting nowhere.
func (b *Budget) reap() {
	for {
		var stuck []*socket
		b.mu.Lock()
		for e := b.holders.Front(); e != nil && b.held > b.limit; e = e.Next() {
			// One that waits is stuck too if it has nothing more for when its turn comes.
			s := e.Value.(*socket)
			moved, unread := progress(s.raw)
			if s.moved != 0 && moved-s.moved < leastMoved && (!s.waiting || !unread) {
				stuck = append(stuck, s)
				b.warn("memory is short: closing connections that are stuck in the middle of a large packet", s)
			}
			s.moved = moved
		}
		b.reaping = b.held > b.limit
		more := b.reaping
		if b.mu.Unlock(); !more {
			return
		}
		for _, s := range stuck {
			_ = s.Close() // its reader says what there is to say
		}
		time.Sleep(reapInterval)
	}
}

// readSize returns how much one read may bring.
func (s *socket) readSize() int {
	if s.budget != nil && s.budget.spent.Load() && !s.large {
		return smallHold
	}
	return bufferSize
}

// holdWrite says how much memory a write that is about to begin keeps alive, or 0 after it.
func (s *socket) holdWrite(bytes int) {
	if b := s.budget; b != nil {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.set(s, s.reading, int64(bytes))
	}
}

// ReadAll reads a request's body, within the budget.
func (c *Conn) ReadAll(body io.Reader) (all []byte, err error) {
	defer c.Hold(0)
	for all = make([]byte, 0, 512); ; c.Hold(cap(all)) {
		if len(all) == cap(all) {
			all = append(all, 0)[:len(all)]
		}
		n, err := body.Read(all[len(all):cap(all)])
		if all = all[:len(all)+n]; errors.Is(err, io.EOF) {
			return all, nil
		} else if err != nil {
			return nil, err
		}
	}
}
