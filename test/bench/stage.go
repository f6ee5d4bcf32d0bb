package main

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"

	"weir/broker/mqtt/client"
	"weir/internal/load"
	"weir/test/rig"
)

// weirPatience is longer than a peer's, as Weir's failure spoils the whole run.
// Time that a broker stands still counts against its rate either way.
const weirPatience = 30 * time.Second

// keepAlive is every client's. rumqttd refuses one that has none.
const keepAlive = 5 * time.Minute

// stage starts brokers, under the conditions of the run, and ends them.
type stage struct {
	dir                 string
	cpus                string
	patience, syncDelay time.Duration
	// onDisk runs work on the disk of the run, which the processes that it starts share.
	onDisk func(work func() error) error
	// standing is the brokers that stay up to the end of the table.
	standing map[string]*rig.Process

	mu      sync.Mutex
	running map[*rig.Process]bool
}

// broker is a peer that is running, and how to reach it.
type broker struct {
	*rig.Process
	target   load.Target
	patience time.Duration
	peer     peer
}

func (s *stage) open(parent string) (err error) {
	s.standing, s.running = map[string]*rig.Process{}, map[*rig.Process]bool{}
	if s.onDisk = func(work func() error) error { return work() }; s.syncDelay > 0 {
		if s.onDisk, err = slowDisk(s.syncDelay); err != nil {
			return fmt.Errorf("-sync needs seccomp's notifications, of Linux 5.19 or later: %w", err)
		}
	}
	s.dir, err = os.MkdirTemp(parent, "weir-bench")
	s.dir = located(s.dir)
	return err
}

// close ends every broker, and lets no other start.
func (s *stage) close() {
	s.mu.Lock()
	for process := range s.running {
		process.Kill()
	}
	os.RemoveAll(s.dir)
}

// start runs a fresh instance of a peer.
func (s *stage) start(p peer, upstream string) (*rig.Process, error) {
	dir, err := os.MkdirTemp(s.dir, "")
	if err != nil {
		return nil, err
	}
	process, err := p.prepare(dir, upstream)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running[process] = true; !p.measured {
		return process, process.Start()
	}
	if s.cpus != "" {
		process.Args = append([]string{"taskset", "-c", s.cpus}, process.Args...)
	}
	return process, s.onDisk(process.Start)
}

func (s *stage) remove(process *rig.Process) {
	s.mu.Lock()
	defer s.mu.Unlock()
	process.Kill()
	os.RemoveAll(process.Dir)
	delete(s.running, process)
}

// dismiss ends the brokers that stayed up.
func (s *stage) dismiss() {
	for _, process := range s.standing {
		s.remove(process)
	}
	clear(s.standing)
}

// limited runs use on a peer, which it kills if that takes too long.
func (s *stage) limited(p peer, process *rig.Process, use func(broker) ([]float64, error)) ([]float64, error) {
	on := broker{process, load.Target{URL: process.URL(), Client: client.Options{KeepAlive: keepAlive}}, weirPatience, p}
	if p.limit == 0 {
		return use(on)
	}
	on.patience = s.patience
	timer := time.AfterFunc(p.limit, process.Kill)
	figures, err := use(on)
	if !timer.Stop() {
		err = errors.Join(fmt.Errorf("it was not done in %v", p.limit), err)
	}
	return figures, err
}

// with runs use on a fresh instance of a peer, and then removes it.
func (s *stage) with(p peer, upstream string, use func(broker) ([]float64, error)) ([]float64, error) {
	process, err := s.start(p, upstream)
	if err != nil {
		return nil, err
	}
	defer s.remove(process)
	return s.limited(p, process, use)
}

// warm measures on a broker that stays up, after one run that does not count, so
// that a compiler has warmed to the work. Each run has a name for its queue or topics.
func (b *bench) warm(use func(on broker, name string) ([]float64, error)) measure {
	warmed := map[string]bool{}
	return func(p peer) (figures []float64, err error) {
		if b.standing[p.name] == nil || !b.standing[p.name].Running() {
			process, err := b.start(p, "")
			if err != nil {
				return nil, err
			}
			b.standing[p.name] = process
		}
		// Between its turns it is stopped, so that its housekeeping does not slow the others.
		_ = syscall.Kill(b.standing[p.name].Pid(), syscall.SIGCONT) // the run meets any failure
		for counts := false; err == nil && !counts; warmed[p.name] = true {
			counts = warmed[p.name]
			b.rounds++
			figures, err = b.limited(p, b.standing[p.name], func(on broker) ([]float64, error) { return use(on, fmt.Sprint("q", b.rounds)) })
		}
		if err != nil { // what it still holds would slow the next row
			b.remove(b.standing[p.name])
			delete(b.standing, p.name)
		} else if b.standing[p.name].Running() {
			err = syscall.Kill(b.standing[p.name].Pid(), syscall.SIGSTOP)
		}
		return figures, err
	}
}

// mqtt measures on a fresh broker, unless the peer is one that has to warm up.
func (b *bench) mqtt(use func(broker) ([]float64, error)) measure {
	warm := b.warm(func(on broker, name string) ([]float64, error) {
		on.target.Root, on.target.Prefix = name, name+"-"
		return use(on)
	})
	return func(p peer) ([]float64, error) {
		if p.java {
			return warm(p)
		}
		return b.with(p, "", use)
	}
}
