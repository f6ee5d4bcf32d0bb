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

// Add lists a connection until Remove. After Close it only returns false.
func (r *Roster[C]) Add(c C) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.closed {
		r.conns[c] = struct{}{}
		r.serving.Add(1)
	}
	return !r.closed
}

// Remove says that a connection has been served.
func (r *Roster[C]) Remove(c C) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.conns, c)
	r.serving.Done()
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
