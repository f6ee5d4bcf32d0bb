package transport

import (
	"net"
	"sync"
	"sync/atomic"
	"syscall"
)

// descriptor is a socket that a Loop watches in place of Go's poller, which
// would wake an idle thread for each packet that the loop is about to find.
// It is a syscall.RawConn whose Read does not wait.
type descriptor struct {
	loop *Loop
	mu   sync.RWMutex // held for reading while fd is in use, which is never for long
	fd   int          // -1 once it is closed

	reader atomic.Pointer[polled]
	// ending is set once it has an end, an error or an urgent mark among its bytes, which no later event will tell of.
	ending atomic.Bool
	// writable is made when a write first has to wait.
	writable atomic.Pointer[chan struct{}]
}

func (d *descriptor) once(use func(fd uintptr) bool) (done bool, err error) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	if d.fd < 0 {
		return true, net.ErrClosed
	}
	return use(uintptr(d.fd)), nil
}

func (d *descriptor) Control(use func(fd uintptr)) error {
	return d.Read(func(fd uintptr) bool { use(fd); return true })
}

func (d *descriptor) Read(read func(fd uintptr) bool) error {
	_, err := d.once(read)
	return err
}

func (d *descriptor) Write(write func(fd uintptr) bool) error {
	for {
		writable := d.writable.Load()
		if done, err := d.once(write); done {
			return err
		} else if writable == nil {
			d.writable.Store(new(make(chan struct{}, 1)))
		} else {
			<-*writable
		}
	}
}

func (d *descriptor) wakeWrite() {
	if writable := d.writable.Load(); writable != nil {
		select {
		case *writable <- struct{}{}:
		default:
		}
	}
}

func (d *descriptor) close() (err error) {
	d.mu.Lock()
	fd := d.fd
	d.fd = -1
	if d.mu.Unlock(); fd < 0 {
		return net.ErrClosed
	}
	d.loop.forget(fd)
	err = syscall.Close(fd)
	d.wakeWrite()
	if reader := d.reader.Load(); reader != nil {
		reader.wake()
	}
	return err
}
