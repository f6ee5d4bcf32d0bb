package transport

import (
	"cmp"
	"net"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"weir/internal/ring"
)

const (
	// longestTurn is how long a turn may hold the loop, give or take as much again.
	longestTurn = 20 * time.Millisecond
	// busyRound is the turns from which muting the bell saves more than it costs.
	busyRound = 4
)

// Loop takes the light turns of plain TCP connections, one after another, on
// one goroutine. A connection then needs no goroutine of its own, a small
// message crosses no thread on its way through, and what many publishers sent
// in one round reaches a subscriber in one write.
//
// A turn that must wait leaves: it keeps the goroutine, and the loop gets a new one.
// One that takes long unawares, as when the log is blocked, is made to.
type Loop struct {
	current atomic.Pointer[pump] // whose turn it is
	round   atomic.Int32         // the turns that are left before the next poll

	// The loop waits as any goroutine does, for bell: an epoll that holds the
	// sockets' one, and that is muted while the loop is busy.
	sockets int
	bell    *os.File
	raw     syscall.RawConn

	mu      sync.Mutex
	watched map[int32]*descriptor
	due     ring.Ring[*pump]
	asleep  bool
	roused  bool // bell has a deadline
	closed  bool
	// minder runs while minding, and compares turns with what it saw last.
	minder      *time.Timer
	minding     bool
	turns, seen uint64

	// These belong to the goroutine that is the loop.
	waited, muted bool
	events        []unix.EpollEvent
	poll          func(fd uintptr) bool // kept, as making it would allocate
}

// NewLoop starts one.
func NewLoop() (*Loop, error) {
	sockets, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	bell, bellErr := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err = cmp.Or(err, bellErr, unix.SetNonblock(bell, true), unix.EpollCtl(bell, unix.EPOLL_CTL_ADD, sockets, &unix.EpollEvent{Events: unix.EPOLLIN})); err != nil {
		_, _ = unix.Close(sockets), unix.Close(bell)
		return nil, os.NewSyscallError("epoll", err)
	}
	l := &Loop{sockets: sockets, bell: os.NewFile(uintptr(bell), "epoll"), watched: map[int32]*descriptor{}, events: make([]unix.EpollEvent, 256)}
	l.poll, l.minder = l.collect, time.AfterFunc(time.Hour, l.mind)
	l.minder.Stop()
	l.raw, _ = l.bell.SyscallConn() // it cannot fail on an open file
	go l.run()
	return l, nil
}

// Close ends the loop. Call it once its listeners, and the readers of its connections, have ended.
func (l *Loop) Close() {
	_ = l.bell.Close() // which waits for any poll under way
	_ = unix.Close(l.sockets)
}

// adopt takes a new socket from Go's poller, unless that fails.
func (l *Loop) adopt(s *socket) {
	d, err := &descriptor{loop: l}, net.ErrClosed
	if _ = s.raw.Control(func(fd uintptr) { d.fd, err = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) }); err != nil {
		return
	}
	l.mu.Lock()
	l.watched[int32(d.fd)] = d
	l.mu.Unlock()
	event := unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLOUT | unix.EPOLLRDHUP | unix.EPOLLPRI | unix.EPOLLET, Fd: int32(d.fd)}
	if unix.EpollCtl(l.sockets, unix.EPOLL_CTL_ADD, d.fd, &event) != nil {
		_ = d.close()
		return
	}
	_ = s.TCPConn.Close()
	s.own, s.raw = d, d
}

// forget drops a socket that is about to be closed, at which the kernel drops it too.
func (l *Loop) forget(fd int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.watched, int32(fd))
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
		_ = l.bell.SetReadDeadline(time.Unix(0, 1)) // which wakes it with no system call
	}
}

func (l *Loop) run() {
	for {
		for l.round.Load() == 0 {
			l.round.Store(int32(l.await()))
		}
		if l.round.Add(-1) < 0 {
			return
		}
		l.mu.Lock()
		p := l.due.Pop()
		if l.turns++; !l.minding {
			l.minding = true
			l.minder.Reset(longestTurn)
		}
		l.mu.Unlock()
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
		_ = l.bell.SetReadDeadline(time.Time{}) // or it is closed, which the next poll finds
	} else if err != nil {
		for l.closed = true; l.due.Len() > 0; {
			go l.due.Pop().run()
		}
		return -1
	}
	return l.due.Len()
}

// collect makes the readers of the sockets that have news due, and reports whether anything is.
func (l *Loop) collect(bell uintptr) bool {
	n, _ := unix.EpollWait(l.sockets, l.events, 0) // it does not wait, so no signal ends it
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, event := range l.events[:max(n, 0)] {
		if d := l.watched[event.Fd]; d != nil {
			l.notify(d, event.Events)
		}
	}
	quiet := l.due.Len() == 0 && n < len(l.events)
	// The bell may not ring for what came while it was muted, so one more poll comes before sleep.
	l.asleep = quiet && !l.muted
	l.waited = l.waited || l.asleep
	if mute := !quiet && (l.muted || l.due.Len() >= busyRound); mute != l.muted {
		rings := unix.EpollEvent{Events: unix.EPOLLIN}
		if l.muted = mute; mute {
			rings.Events = 0
		}
		_ = unix.EpollCtl(int(bell), unix.EPOLL_CTL_MOD, l.sockets, &rings) // it needs no memory, so it cannot fail
	}
	return !l.asleep
}

func (l *Loop) notify(d *descriptor, events uint32) {
	if events != unix.EPOLLIN {
		d.wakeWrite()
	}
	if events&^(unix.EPOLLIN|unix.EPOLLOUT) != 0 {
		d.ending.Store(true)
	}
	if p := d.reader.Load(); p != nil && events != unix.EPOLLOUT && p.claim() {
		l.due.Push(&p.pump)
	}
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
