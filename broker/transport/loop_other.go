//go:build !linux

package transport

import "errors"

// Loop needs epoll. Here each connection has a goroutine instead.
type Loop struct{}

// NewLoop returns nil.
func NewLoop() (*Loop, error) { return nil, nil }

// Close does nothing.
func (*Loop) Close() {}

func (*Loop) watch(*polled) error                 { return errors.ErrUnsupported }
func (*Loop) forget(*polled)                      {}
func (*Loop) post(p *pump)                        { go p.run() }
func (*Loop) run()                                {}
func (*Loop) tryWrite(_ *socket, p []byte) []byte { return p }
