//go:build !linux

package transport

import "sync/atomic"

// Loop needs epoll. Here each connection has a goroutine instead.
type Loop struct {
	current atomic.Pointer[pump]
	round   atomic.Int32
}

// NewLoop returns nil.
func NewLoop() (*Loop, error) { return nil, nil }

// Close does nothing.
func (*Loop) Close() {}

func (*Loop) adopt(*socket) {}
func (*Loop) forget(int)    {}
func (*Loop) post(p *pump)  { go p.run() }
func (*Loop) run()          {}
