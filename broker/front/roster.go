package front

import (
	"iter"
	"maps"
	"sync"
)

// Roster holds a server's connections while they are served. Its lock is the
// server's own, so that the server can guard more with it.
type Roster[C comparable] struct {
	mu      *sync.Mutex
	conns   map[C]struct{}
	closed  bool
	serving sync.WaitGroup
}

// NewRoster returns a roster that mu guards.
func NewRoster[C comparable](mu *sync.Mutex) *Roster[C] {
	return &Roster[C]{mu: mu, conns: map[C]struct{}{}}
}

// Serve lists a connection for as long as run takes. After Close it only returns false.
func (r *Roster[C]) Serve(c C, run func()) bool {
	r.mu.Lock()
	if r.closed {
		r.mu.Unlock()
		return false
	}
	r.conns[c] = struct{}{}
	r.serving.Add(1)
	r.mu.Unlock()
	run()
	r.mu.Lock()
	delete(r.conns, c)
	r.mu.Unlock()
	r.serving.Done()
	return true
}

// Close calls end, with the lock, for each connection, and waits until none is served.
func (r *Roster[C]) Close(end func(C)) {
	r.mu.Lock()
	r.closed = true
	for c := range r.conns {
		end(c)
	}
	r.mu.Unlock()
	r.serving.Wait()
}

// Closed reports whether Close has been called. Call it with the lock.
func (r *Roster[C]) Closed() bool { return r.closed }

// All returns the connections. Use it with the lock.
func (r *Roster[C]) All() iter.Seq[C] { return maps.Keys(r.conns) }
