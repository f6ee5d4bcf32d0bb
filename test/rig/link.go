package rig

import (
	"bytes"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// Link is a TCP relay that stands for a long or a bad uplink.
type Link struct {
	// Swallow makes it discard traffic, and close nothing.
	Swallow atomic.Bool
	// Rate, unless it is 0, is the bytes a second that it carries each way.
	Rate atomic.Int64
	// Bytes counts what it has carried, both ways.
	Bytes atomic.Int64

	target   string
	delay    time.Duration
	listener net.Listener
	mu       sync.Mutex
	conns    []net.Conn
}

// NewLink relays to a target, with a round trip of rtt.
func NewLink(target string, rtt time.Duration) (*Link, error) {
	listener, err := net.Listen("tcp", FreeAddress())
	if err != nil {
		return nil, err
	}
	l := &Link{target: target, delay: rtt / 2, listener: listener}
	go l.accept()
	return l, nil
}

// Address returns where to connect.
func (l *Link) Address() string { return l.listener.Addr().String() }

// Cut closes the connections that it is carrying.
func (l *Link) Cut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, conn := range l.conns {
		_ = conn.Close()
	}
	l.conns = nil
}

// Close stops the relay.
func (l *Link) Close() {
	_ = l.listener.Close()
	l.Cut()
}

func (l *Link) accept() {
	for {
		near, err := l.listener.Accept()
		if err != nil {
			return
		}
		far, err := net.Dial("tcp", l.target)
		if err != nil {
			_ = near.Close()
			continue
		}
		l.mu.Lock()
		l.conns = append(l.conns, near, far)
		l.mu.Unlock()
		go l.carry(near, far)
		go l.carry(far, near)
	}
}

func (l *Link) carry(from, to net.Conn) {
	type piece struct {
		data []byte
		due  time.Time
	}
	inFlight := make(chan piece, 1<<14)
	go func() {
		for p := range inFlight {
			time.Sleep(time.Until(p.due))
			_, _ = to.Write(p.data) // the other direction's read meets the failure
		}
		if !l.Swallow.Load() {
			_ = to.Close()
		}
	}()
	defer close(inFlight)
	// A stream with a hole in it is of no more use, so it stays swallowed.
	var free time.Time // when it has sent what it has been given, as a modem with a deep buffer
	for buf, holed := make([]byte, 64<<10), false; ; {
		size, rate := len(buf), l.Rate.Load()
		if rate > 0 {
			size = 1400
		}
		n, err := from.Read(buf[:size])
		if err != nil {
			return
		}
		if now := time.Now(); free.Before(now) {
			free = now
		}
		if rate > 0 {
			free = free.Add(time.Duration(n) * time.Second / time.Duration(rate))
		}
		if holed = holed || l.Swallow.Load(); !holed {
			l.Bytes.Add(int64(n))
			inFlight <- piece{bytes.Clone(buf[:n]), free.Add(l.delay)}
		}
	}
}
