package systemd

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/activation"
	"golang.org/x/sys/unix"

	"weir/broker/transport"
)

const (
	// storedPrefix starts the name of a socket that Weir gave to the service manager.
	storedPrefix = "weir-listener-"
	// barrierTimeout is how long the service manager has to let go of one.
	barrierTimeout = 2 * time.Second
)

// Sockets is a transport.Sockets that prefers what the service manager passed: a
// socket unit's sockets, and those that the last process left in its descriptor
// store. It leaves its own there too. A listener gets only a socket that is bound
// to its own address, so one on loopback is never opened to the network.
type Sockets struct {
	log   *slog.Logger
	store bool

	mu      sync.Mutex
	passed  []*passed
	stored  map[io.Closer]string // the names of those in use
	serving bool
}

// passed is a socket from the service manager.
type passed struct {
	file    *os.File
	network string // tcp or udp, or empty for another kind
	address netip.AddrPort
	used    bool
}

func (p *passed) fromStore() bool { return strings.HasPrefix(p.file.Name(), storedPrefix) }

// InheritSockets takes the sockets that were passed to the process. Unless store is
// set it leaves none with the service manager, where they would keep their ports
// from a standby.
func InheritSockets(log *slog.Logger, store bool) *Sockets {
	s := &Sockets{log: log, store: store && managed(), stored: map[io.Closer]string{}}
	for _, file := range activation.Files(true) {
		p := &passed{file: file}
		if raw, err := file.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { p.network, p.address = describe(int(fd)) }) // or it is of no known kind
		}
		s.passed = append(s.passed, p)
	}
	if !s.store {
		s.discard(func(*passed) bool { return true })
	}
	return s
}

func describe(fd int) (network string, address netip.AddrPort) {
	switch name, _ := unix.Getsockname(fd); name := name.(type) { // nil if it is no socket
	case *unix.SockaddrInet4:
		address = netip.AddrPortFrom(netip.AddrFrom4(name.Addr), uint16(name.Port))
	case *unix.SockaddrInet6:
		address = netip.AddrPortFrom(netip.AddrFrom16(name.Addr).Unmap(), uint16(name.Port))
	default:
		return "", address
	}
	if kind, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE); kind == unix.SOCK_DGRAM {
		return "udp", address
	} else if listening, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ACCEPTCONN); kind == unix.SOCK_STREAM && listening != 0 {
		return "tcp", address
	}
	return "", address
}

// ListenTCP implements transport.Sockets.
func (s *Sockets) ListenTCP(address string) (*net.TCPListener, error) {
	return listen(s, "tcp", address, transport.OwnSockets{}.ListenTCP, net.FileListener)
}

// ListenUDP implements transport.Sockets.
func (s *Sockets) ListenUDP(address string) (*net.UDPConn, error) {
	return listen(s, "udp", address, transport.OwnSockets{}.ListenUDP, net.FilePacketConn)
}

type socket interface {
	io.Closer
	syscall.Conn
}

func listen[S socket, Adopted io.Closer](s *Sockets, network, address string, bind func(string) (S, error), adopt func(*os.File) (Adopted, error)) (none S, _ error) {
	resolved, err := net.ResolveTCPAddr("tcp", address) // UDP's addresses are the same
	if err != nil || resolved.Port == 0 {
		return bind(address)
	}
	want, name := resolved.AddrPort().Addr().Unmap().WithZone(""), storedPrefix+network+"-"+strings.ReplaceAll(address, ":", "_")
	samePort := func(p *passed) bool { return p.network == network && int(p.address.Port()) == resolved.Port }
	overlaps := func(p *passed) bool {
		return samePort(p) && (p.address.Addr() == want || p.address.Addr().IsUnspecified() || want.IsUnspecified())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, p := range s.passed {
		if !overlaps(p) || p.address.Addr().IsUnspecified() != want.IsUnspecified() || p.fromStore() && p.file.Name() != name {
			continue
		}
		adopted, err := adopt(p.file)
		if err != nil {
			return none, fmt.Errorf("the socket that systemd passed for %s: %w", address, err)
		}
		// A socket unit's is kept, for a listener that a reload removes and a later one adds.
		if p.used = true; p.fromStore() {
			s.stored[adopted], s.passed = name, slices.Delete(s.passed, i, i+1)
			_ = p.file.Close() // adopted is a copy
		}
		return io.Closer(adopted).(S), nil
	}
	s.discard(overlaps)
	bound, err := bind(address)
	if i := slices.IndexFunc(s.passed, overlaps); i >= 0 && err != nil {
		return none, fmt.Errorf("a listener is on %s, but systemd's %s holds %s: give both the same address", address, s.passed[i].file.Name(), s.passed[i].address)
	}
	if err == nil && s.store {
		if err := notifyWith(bound, "FDSTORE=1\nFDNAME="+name); err != nil {
			s.log.Warn("connections will not wait through a restart", "address", address, "error", err)
		}
		s.stored[bound] = name
	}
	return bound, err
}

// Release implements transport.Sockets. Between Serving and Leaving it is for a
// listener that is gone for good, and frees the port.
func (s *Sockets) Release(socket io.Closer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	_ = socket.Close() // nothing is buffered
	if name, ok := s.stored[socket]; ok && s.serving {
		s.unstore(name)
	}
	delete(s.stored, socket)
}

// Serving says that every listener has its socket, and lets go of those left over.
func (s *Sockets) Serving() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.serving = true
	s.discard(func(*passed) bool { return true })
	for _, p := range s.passed {
		if !p.used {
			s.log.Warn("systemd passed a socket that no listener is on: nothing will answer there", "socket", p.file.Name(), "network", p.network, "address", p.address)
		}
	}
}

// Leaving says that the sockets released from now on are for the next process.
func (s *Sockets) Leaving() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.serving = false
}

// discard closes some of the unused sockets from the store, there too.
func (s *Sockets) discard(which func(*passed) bool) {
	s.passed = slices.DeleteFunc(s.passed, func(p *passed) bool {
		if !p.fromStore() || !which(p) {
			return false
		}
		_ = p.file.Close() // it was never used
		s.unstore(p.file.Name())
		return true
	})
}

// unstore has the service manager close a socket, and waits until it has.
func (s *Sockets) unstore(name string) {
	if err := errors.Join(notifyWith(nil, "FDSTOREREMOVE=1\nFDNAME="+name), barrier()); err != nil {
		s.log.Warn("systemd may still hold a port that is no longer served", "socket", name, "error", err)
	}
}

// barrier returns once the service manager has dealt with every earlier
// notification, which it shows by closing a pipe.
func barrier() error {
	r, w, err := os.Pipe()
	if err != nil {
		return err
	}
	defer r.Close()
	if err := errors.Join(notifyWith(w, "BARRIER=1"), w.Close(), r.SetReadDeadline(time.Now().Add(barrierTimeout))); err != nil {
		return err
	}
	_, err = io.ReadAll(r)
	return err
}

// notifyWith sends a notification with a descriptor, which go-systemd cannot, or with none.
func notifyWith(attached syscall.Conn, state string) error {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd) //nolint:errcheck // nothing is buffered
	to := &unix.SockaddrUnix{Name: os.Getenv("NOTIFY_SOCKET")}
	if attached == nil {
		return unix.Sendmsg(fd, []byte(state), nil, to, 0)
	}
	raw, err := attached.SyscallConn()
	if err != nil {
		return err
	}
	closed := raw.Control(func(sent uintptr) { err = unix.Sendmsg(fd, []byte(state), unix.UnixRights(int(sent)), to, 0) })
	return errors.Join(closed, err)
}
