package dnssd

import (
	"net"
	"net/netip"
	"syscall"

	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"
)

const (
	port = 5353
	// maxPacket is that of RFC 6762, section 17, and hops that of section 11.
	maxPacket = 9000
	hops      = 255
)

// socket is port 5353 of one IP version, shared with any other responder on the machine.
type socket struct {
	*net.UDPConn
	group netip.AddrPort
	v4    *ipv4.PacketConn // one of these is nil
	v6    *ipv6.PacketConn
}

// packet is what a socket received, on the interface with that index.
type packet struct {
	socket *socket
	data   []byte
	index  int
	from   netip.AddrPort
	direct bool // it was not multicast, so it may come from afar
}

func share(_, _ string, raw syscall.RawConn) (err error) {
	if closed := raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEADDR, 1) }); closed != nil {
		return closed
	}
	return err
}

func newSocket(conn *net.UDPConn, network string) (*socket, error) {
	s := &socket{UDPConn: conn}
	if network == "udp4" {
		s.group, s.v4 = netip.MustParseAddrPort("224.0.0.251:5353"), ipv4.NewPacketConn(conn)
		_, _ = s.v4.SetMulticastTTL(hops), s.v4.SetTTL(hops) // only old peers look
		return s, s.v4.SetControlMessage(ipv4.FlagInterface|ipv4.FlagDst, true)
	}
	s.group, s.v6 = netip.MustParseAddrPort("[ff02::fb]:5353"), ipv6.NewPacketConn(conn)
	_, _ = s.v6.SetMulticastHopLimit(hops), s.v6.SetHopLimit(hops)
	return s, s.v6.SetControlMessage(ipv6.FlagInterface|ipv6.FlagDst, true)
}

func (s *socket) join(on *net.Interface) error {
	if s.v4 != nil {
		return s.v4.JoinGroup(on, net.UDPAddrFromAddrPort(s.group))
	}
	return s.v6.JoinGroup(on, net.UDPAddrFromAddrPort(s.group))
}

// leave gives back a membership, of which a socket has only so many.
func (s *socket) leave(on *net.Interface) {
	if s.v4 != nil {
		_ = s.v4.LeaveGroup(on, net.UDPAddrFromAddrPort(s.group)) // it may never have joined
	} else {
		_ = s.v6.LeaveGroup(on, net.UDPAddrFromAddrPort(s.group))
	}
}

func (s *socket) receive(buffer []byte) (packet, error) {
	var control [128]byte
	n, controlled, _, from, err := s.ReadMsgUDPAddrPort(buffer, control[:])
	if err != nil {
		return packet{}, err
	}
	p := packet{socket: s, data: append([]byte(nil), buffer[:n]...), from: from}
	if v4, v6 := new(ipv4.ControlMessage), new(ipv6.ControlMessage); s.v4 != nil && v4.Parse(control[:controlled]) == nil {
		p.index, p.direct = v4.IfIndex, !v4.Dst.IsLinkLocalMulticast()
	} else if s.v6 != nil && v6.Parse(control[:controlled]) == nil {
		p.index, p.direct = v6.IfIndex, !v6.Dst.IsLinkLocalMulticast()
	}
	return p, nil
}

func (s *socket) send(data []byte, index int, to netip.AddrPort) error {
	control := (&ipv6.ControlMessage{IfIndex: index}).Marshal()
	if s.v4 != nil {
		control = (&ipv4.ControlMessage{IfIndex: index}).Marshal()
	}
	_, _, err := s.WriteMsgUDPAddrPort(data, control, to)
	return err
}
