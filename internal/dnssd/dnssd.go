// Package dnssd announces services on the local network, by DNS-SD (RFC 6763)
// over multicast DNS (RFC 6762). It only answers: it keeps no cache, and sends
// nothing unasked but when it starts, stops, or an interface changes.
//
// An interface is told only of the services and addresses that are on it.
// Loopback and point-to-point ones, such as a modem or a VPN, are left out.
package dnssd

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"

	dns "golang.org/x/net/dns/dnsmessage"
)

// The steps of claiming names, from RFC 6762, section 8.
const (
	probes, announcements = 3, 2
	probeGap              = 250 * time.Millisecond
	announceGap           = time.Second
	// After manyConflicts, each further try waits for conflictRest.
	manyConflicts = 15
	conflictRest  = 5 * time.Second
)

// Service is a listener to announce.
type Service struct {
	// Type is such as _mqtt._tcp.
	Type string
	// Addr is where it listens: 0.0.0.0 is every IPv4 address, and :: every address.
	Addr netip.Addr
	Port uint16
	Text []string
}

// Responder answers for some services until Close.
type Responder struct {
	name     string
	services []Service
	log      *slog.Logger
	sockets  []*socket
	changes  *os.File
	packets  chan packet
	changed  chan struct{}
	closing  chan struct{}
	runner   sync.WaitGroup
	readers  sync.WaitGroup

	// The rest is run's alone.
	links     map[int]*link
	conflicts int
	step      int // how many probes and announcements have been sent
	timer     *time.Timer
}

// link is an interface, and what is announced on it.
type link struct {
	net.Interface
	prefixes []netip.Prefix
	records  []dns.Resource
	sent     map[sentKey]time.Time // when each was last multicast
}

type sentKey struct {
	socket     *socket
	name, data string
}

// Start announces services under a name, or one like it if that is taken.
func Start(name string, services []Service, log *slog.Logger) (*Responder, error) {
	r := &Responder{
		name: name, services: services, log: log, timer: time.NewTimer(time.Hour),
		packets: make(chan packet), changed: make(chan struct{}, 1), closing: make(chan struct{}),
	}
	if err := r.open(); err != nil {
		r.Close()
		return nil, err
	}
	for _, s := range r.sockets {
		r.readers.Go(func() { r.read(s) })
	}
	r.readers.Go(r.watch)
	r.runner.Go(r.run)
	return r, nil
}

func (r *Responder) open() (err error) {
	if r.changes, err = openChanges(); err != nil {
		return fmt.Errorf("watching the interfaces: %w", err)
	}
	for _, network := range []string{"udp4", "udp6"} {
		conn, failure := (&net.ListenConfig{Control: share}).ListenPacket(context.Background(), network, fmt.Sprint(":", port))
		if failure == nil {
			var s *socket
			s, failure = newSocket(conn.(*net.UDPConn), network)
			r.sockets = append(r.sockets, s)
		}
		if failure != nil && network == "udp4" { // the kernel may have no IPv6
			return failure
		}
	}
	return nil
}

// Close withdraws the announcements.
func (r *Responder) Close() {
	close(r.closing)
	r.runner.Wait()
	for _, s := range r.sockets {
		_ = s.Close() // nothing is buffered
	}
	_ = r.changes.Close() // which a nil file takes too
	r.readers.Wait()
}

func (r *Responder) read(s *socket) {
	buffer := make([]byte, maxPacket)
	for {
		p, err := s.receive(buffer)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		select {
		case r.packets <- p: // an empty one is on no link
		case <-r.closing:
			return
		}
	}
}

func (r *Responder) watch() {
	for {
		// Another error means that changes were missed, which is a change too.
		if _, err := r.changes.Read(make([]byte, 1)); errors.Is(err, os.ErrClosed) {
			return
		}
		select {
		case r.changed <- struct{}{}:
		default:
		}
	}
}

func (r *Responder) run() {
	r.timer.Stop()
	defer r.timer.Stop()
	for r.survey(); ; {
		select {
		case p := <-r.packets:
			r.handle(p)
		case <-r.changed:
			r.survey()
		case <-r.timer.C:
			r.advance()
		case <-r.closing:
			for _, l := range r.links {
				if r.step > probes { // other gateways offer the same types
					r.multicast(l, response(plain(slices.DeleteFunc(l.records, func(r dns.Resource) bool { return r.Header.Name.String() == allTypes }), 0), nil))
				}
			}
			return
		}
	}
}

// survey looks at the interfaces, and claims the names again if they have changed.
func (r *Responder) survey() {
	interfaces, err := net.Interfaces()
	if err != nil {
		r.log.Warn("DNS-SD cannot list the interfaces", "error", err)
		return
	}
	const wanted, unwanted = net.FlagUp | net.FlagRunning | net.FlagMulticast, net.FlagLoopback | net.FlagPointToPoint
	links, changed := map[int]*link{}, false
	for _, in := range interfaces {
		l := &link{Interface: in}
		addrs, _ := in.Addrs() // it has just gone, and that is another change
		for _, addr := range addrs {
			if prefix, err := netip.ParsePrefix(addr.String()); err == nil {
				l.prefixes = append(l.prefixes, prefix)
			}
		}
		if in.Flags&(wanted|unwanted) == wanted && recordsFor(r.services, "any", "any.", l.prefixes) != nil {
			old := r.links[in.Index]
			links[in.Index], changed = l, changed || old == nil || !slices.Equal(old.prefixes, l.prefixes)
		}
	}
	if !changed && len(links) == len(r.links) {
		return
	}
	for _, s := range r.sockets {
		for _, l := range r.links {
			s.leave(&l.Interface)
		}
		for _, l := range links {
			if err := s.join(&l.Interface); err != nil && s.v4 != nil { // an interface may have no IPv6
				r.log.Warn("DNS-SD cannot listen on an interface", "interface", l.Name, "error", err)
			}
		}
	}
	r.links = links
	r.claim(rand.N(probeGap))
}

// claim starts to probe for the names, after a wait.
func (r *Responder) claim(wait time.Duration) {
	instance, host := names(r.name, r.conflicts)
	for _, l := range r.links {
		l.records, l.sent = recordsFor(r.services, instance, host, l.prefixes), map[sentKey]time.Time{}
	}
	if r.step = 0; r.conflicts >= manyConflicts {
		wait = conflictRest
	}
	r.timer.Reset(wait)
}

// advance sends the next probe or announcement.
func (r *Responder) advance() {
	r.step++
	for _, l := range r.links {
		if r.step > probes {
			r.multicast(l, response(l.records, nil))
			continue
		}
		// The answer is asked for by multicast, as another responder here may get the unicasts.
		probe := dns.Message{Authorities: plain(slices.DeleteFunc(slices.Clone(l.records), func(r dns.Resource) bool { return !unique(r) }), otherTTL)}
		for _, record := range probe.Authorities {
			if q := (dns.Question{Name: record.Header.Name, Type: dns.TypeALL, Class: dns.ClassINET}); !slices.Contains(probe.Questions, q) {
				probe.Questions = append(probe.Questions, q)
			}
		}
		r.multicast(l, probe)
	}
	if r.step <= probes {
		r.timer.Reset(probeGap)
	} else if r.step < probes+announcements && len(r.links) > 0 {
		instance, host := names(r.name, r.conflicts)
		r.log.Info("announced by DNS-SD", "name", instance, "host", host, "interfaces", len(r.links))
		r.timer.Reset(announceGap)
	}
}

func response(answers, additions []dns.Resource) dns.Message {
	return dns.Message{Header: dns.Header{Response: true, Authoritative: true}, Answers: answers, Additionals: additions}
}

func (r *Responder) multicast(l *link, m dns.Message) {
	for _, s := range r.sockets {
		r.send(s, l, m, s.group, 0)
	}
}

func (r *Responder) send(s *socket, l *link, m dns.Message, to netip.AddrPort, after time.Duration) {
	data, err := m.Pack()
	if err != nil {
		r.log.Warn("DNS-SD cannot encode its records", "error", err)
	} else if after > 0 {
		time.AfterFunc(after, func() { _ = s.send(data, l.Index, to) }) // the asker asks again
	} else if err := s.send(data, l.Index, to); err != nil {
		r.log.Debug("DNS-SD cannot send", "interface", l.Name, "to", to, "error", err)
	}
}
