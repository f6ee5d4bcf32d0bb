package transport

import (
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"weir/internal/ring"
)

// longestTurn is how long a turn may hold the loop, give or take as much again.
const longestTurn = 20 * time.Millisecond

// Loop takes the light turns of plain TCP connections, one after another, on
// one goroutine. A connection then needs no goroutine of its own, a small
// message crosses no thread on its way through, and what many publishers sent
// in one round reaches a subscriber in one write.
//
// A turn that must wait leaves: it keeps the goroutine, and the loop gets a new one.
// One that takes long unawares, as when the log is blocked, is made to.
type Loop struct {
	current atomic.Pointer[pump] // whose turn it is

	// epoll is itself watched by Go's poller, so that the loop waits as any goroutine does.
	epoll *os.File
	raw   syscall.RawConn

	mu      sync.Mutex
	watched map[int32]*polled
	due     ring.Ring[*pump]
	asleep  bool
	roused  bool // epoll has a deadline
	closed  bool
	// minder runs while minding, and compares turns with what it saw last.
	minder      *time.Timer
	minding     bool
	turns, seen uint64

	// These belong to the goroutine that is the loop.
	round  int // the turns that are left before the next poll
	waited bool
	events []unix.EpollEvent
	poll   func(fd uintptr) bool // kept, as making it would allocate
}

// NewLoop starts one.
func NewLoop() (*Loop, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	_ = unix.SetNonblock(fd, true) // it cannot fail on a new descriptor
	l := &Loop{epoll: os.NewFile(uintptr(fd), "epoll"), watched: map[int32]*polled{}, events: make([]unix.EpollEvent, 1024)}
	l.poll, l.minder = l.collect, time.AfterFunc(time.Hour, l.mind)
	l.minder.Stop()
	l.raw, _ = l.epoll.SyscallConn() // nor this on an open file
	go l.run()
	return l, nil
}

// Close ends the loop. Call it once the readers of its connections have ended.
func (l *Loop) Close() { _ = l.epoll.Close() }

func (l *Loop) watch(p *polled) (err error) {
	closed := p.conn.socket.raw.Control(func(fd uintptr) {
		p.fd, err = int32(fd), os.ErrClosed
		l.mu.Lock()
		l.watched[p.fd] = p
		l.mu.Unlock()
		p.conn.socket.reader.Store(&p.pump)
		_ = l.raw.Control(func(epoll uintptr) { // err stands otherwise
			err = unix.EpollCtl(int(epoll), unix.EPOLL_CTL_ADD, int(fd), &unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLRDHUP | unix.EPOLLET, Fd: p.fd})
		})
	})
	if closed != nil {
		return closed
	} else if err != nil {
		l.forget(p)
	}
	return err
}

// forget drops a reader. The kernel drops its socket when that is closed.
func (l *Loop) forget(p *polled) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.watched[p.fd] == p {
		delete(l.watched, p.fd)
	}
}

func (l *Loop) post(p *pump) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		go p.run()
		return
	}
	if l.due.Push(p); l.asleep {
		l.asleep, l.roused = false, true
		_ = l.epoll.SetReadDeadline(time.Unix(0, 1)) // which wakes it with no system call
	}
}

func (l *Loop) run() {
	for {
		for l.round == 0 {
			l.round = l.await()
		}
		if l.round < 0 {
			return
		}
		l.mu.Lock()
		p := l.due.Pop()
		if l.turns++; !l.minding {
			l.minding = true
			l.minder.Reset(longestTurn)
		}
		l.mu.Unlock()
		l.round--
		l.current.Store(p)
		switch due, left := p.turn(); {
		case left && due:
			p.run()
			return
		case left:
			return
		case due:
			l.post(p)
		}
	}
}

// await returns how many turns are due, or -1 once the loop is closed.
func (l *Loop) await() int {
	if !l.waited { // let the goroutines that the turns have readied run, should there be no other core
		runtime.Gosched()
	}
	l.waited = false
	err := l.raw.Read(l.poll)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.asleep = false; l.roused {
		l.roused = false
		_ = l.epoll.SetReadDeadline(time.Time{}) // or it is closed, which the next poll finds
	} else if err != nil {
		for l.closed = true; l.due.Len() > 0; {
			go l.due.Pop().run()
		}
		return -1
	}
	return l.due.Len()
}

// collect makes the readers of the sockets that have news due, and reports whether anything is.
func (l *Loop) collect(fd uintptr) bool {
	n, _ := unix.EpollWait(int(fd), l.events, 0) // it does not wait, so no signal ends it
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, event := range l.events[:max(n, 0)] {
		if p := l.watched[event.Fd]; p != nil {
			if event.Events != unix.EPOLLIN {
				p.ending.Store(true)
			}
			if p.claim() {
				l.due.Push(&p.pump)
			}
		}
	}
	l.asleep = l.due.Len() == 0 && n < len(l.events)
	l.waited = l.waited || l.asleep
	return !l.asleep
}

// mind takes the loop from a turn that has held it since the last look.
func (l *Loop) mind() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if p := l.current.Load(); p != nil && l.turns == l.seen {
		p.leave()
	}
	if l.seen, l.minding = l.turns, !l.asleep && !l.closed; l.minding {
		l.minder.Reset(longestTurn)
	}
}
