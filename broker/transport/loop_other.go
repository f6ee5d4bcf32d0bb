//go:build !linux

package transport

import (
	"errors"
	"sync/atomic"
)

// Loop needs epoll. Here each connection has a goroutine instead.
type Loop struct{ current atomic.Pointer[pump] }

// NewLoop returns nil.
func NewLoop() (*Loop, error) { return nil, nil }

// Close does nothing.
func (*Loop) Close() {}

func (*Loop) watch(*polled) error { return errors.ErrUnsupported }
func (*Loop) forget(*polled)      {}
func (*Loop) post(p *pump)        { go p.run() }
func (*Loop) run()                {}
