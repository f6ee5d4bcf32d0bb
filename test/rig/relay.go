package rig

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"
	"sync"
	"time"
)

// Fate is what a Relay does with a datagram.
type Fate int

// The fates. One that is delayed goes after the next in its direction, or after a pause.
const (
	Pass Fate = iota
	Drop
	Repeat
	Delay
)

const relayPause = 30 * time.Millisecond

// Relay carries one client's datagrams to a server and back, as a NAT does.
type Relay struct {
	// Address is where the client sends.
	Address string

	server *net.UDPAddr
	front  *net.UDPConn

	mu     sync.Mutex
	back   *net.UDPConn
	client netip.AddrPort
	judge  func(up bool, datagram []byte) Fate
	held   map[bool][]byte
}

// NewRelay returns a relay that passes everything.
func NewRelay(server string) (*Relay, error) {
	to, err := net.ResolveUDPAddr("udp", server)
	if err != nil {
		return nil, err
	}
	front, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return nil, err
	}
	r := &Relay{Address: front.LocalAddr().String(), server: to, front: front, held: map[bool][]byte{}}
	if err = r.Move("127.0.0.1"); err == nil {
		go r.carry(front, true)
	}
	return r, err
}

// Move has the client's datagrams come from a new port of a loopback host.
func (r *Relay) Move(host string) error {
	back, err := net.DialUDP("udp", &net.UDPAddr{IP: net.ParseIP(host)}, r.server)
	if err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.back != nil {
		_ = r.back.Close()
	}
	r.back = back
	go r.carry(back, false)
	return nil
}

// Judge sets what decides each datagram's fate. Calls to it do not overlap.
func (r *Relay) Judge(judge func(up bool, datagram []byte) Fate) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.judge = judge
}

// Mangle drops a fifth of the datagrams each way, repeats a fifth, and delays a fifth.
func (r *Relay) Mangle(seed uint64) {
	random := rand.New(rand.NewPCG(seed, 0))
	r.Judge(func(bool, []byte) Fate { return [...]Fate{Drop, Repeat, Delay, Pass, Pass}[random.IntN(5)] })
}

// LoseEachFlightOnce drops the first sending of each flight of a server's DTLS
// handshake.
func (r *Relay) LoseEachFlightOnce() {
	const handshake, epoch, messageType = 22, 4, 13
	seen := map[[2]byte]bool{}
	r.Judge(func(up bool, datagram []byte) Fate {
		flight := [2]byte{datagram[0]} // as its first record starts
		if datagram[0] == handshake {
			flight[1] = datagram[messageType]
		}
		if up || datagram[epoch] != 0 || seen[flight] {
			return Pass
		}
		seen[flight] = true
		return Drop
	})
}

// Inject sends the server a datagram as if from the client.
func (r *Relay) Inject(datagram []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.send(true, datagram)
}

// Close stops the relay.
func (r *Relay) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	_, _ = r.front.Close(), r.back.Close()
}

func (r *Relay) send(up bool, datagram []byte) {
	if up && datagram != nil {
		_, _ = r.back.Write(datagram) // a datagram may be lost
	} else if datagram != nil {
		_, _ = r.front.WriteToUDPAddrPort(datagram, r.client)
	}
}

func (r *Relay) release(up bool) {
	r.send(up, r.held[up])
	delete(r.held, up)
}

func (r *Relay) carry(from *net.UDPConn, up bool) {
	for buf := make([]byte, 1<<16); ; {
		n, sender, err := from.ReadFromUDPAddrPort(buf)
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil { // the server is down
			continue
		}
		datagram, fate := bytes.Clone(buf[:n]), Pass
		r.mu.Lock()
		if up {
			r.client = sender
		}
		if r.judge != nil {
			fate = r.judge(up, datagram)
		}
		if fate == Pass || fate == Repeat {
			r.send(up, datagram)
		}
		if r.release(up); fate == Repeat || fate == Delay { // so that a copy comes late too
			r.held[up] = datagram
			time.AfterFunc(relayPause, func() {
				r.mu.Lock()
				defer r.mu.Unlock()
				r.release(up)
			})
		}
		r.mu.Unlock()
	}
}
