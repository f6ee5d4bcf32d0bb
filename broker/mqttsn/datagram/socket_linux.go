package datagram

import (
	"cmp"
	"net"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"
)

// askForDestinations has the kernel say which of our addresses each datagram was
// for. An answer from any other would not pass a NAT or a connected socket.
func askForDestinations(socket *net.UDPConn) {
	_ = control(socket, func(fd int) error { // a socket has one family, or both
		_ = unix.SetsockoptInt(fd, unix.IPPROTO_IP, unix.IP_PKTINFO, 1)
		return unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_RECVPKTINFO, 1)
	})
}

func control(socket *net.UDPConn, act func(fd int) error) (failure error) {
	raw, err := socket.SyscallConn()
	if err == nil {
		err = raw.Control(func(fd uintptr) { failure = os.NewSyscallError("setsockopt", act(int(fd))) })
	}
	return cmp.Or(err, failure)
}

// destination returns the address to answer from, if control messages give one.
func destination(messages []byte) netip.Addr {
	for len(messages) >= unix.SizeofCmsghdr {
		header, data, rest, err := unix.ParseOneSocketControlMessage(messages)
		switch messages = rest; {
		case err != nil:
			return netip.Addr{}
		case header.Level == unix.IPPROTO_IP && header.Type == unix.IP_PKTINFO && len(data) >= unix.SizeofInet4Pktinfo:
			return netip.AddrFrom4([4]byte(data[4:])) // ipi_spec_dst, which is ours even for a broadcast
		case header.Level == unix.IPPROTO_IPV6 && header.Type == unix.IPV6_PKTINFO && len(data) >= unix.SizeofInet6Pktinfo:
			if ip := netip.AddrFrom16([16]byte(data)); !ip.Is4In6() && !ip.IsMulticast() {
				return ip
			}
		}
	}
	return netip.Addr{}
}

// source returns the control message that sends from an address.
func source(ip netip.Addr) []byte {
	switch {
	case ip.Is4():
		return unix.PktInfo4(&unix.Inet4Pktinfo{Spec_dst: ip.As4()})
	case ip.Is6():
		return unix.PktInfo6(&unix.Inet6Pktinfo{Addr: ip.As16()})
	}
	return nil
}

// SetMember joins or leaves a multicast group, on the interface that routes it.
func (l *Listener) SetMember(group netip.Addr, member bool) error {
	option4, option6 := unix.IP_DROP_MEMBERSHIP, unix.IPV6_LEAVE_GROUP
	if member {
		option4, option6 = unix.IP_ADD_MEMBERSHIP, unix.IPV6_JOIN_GROUP
	}
	return control(l.socket, func(fd int) error {
		if group.Is4() {
			return unix.SetsockoptIPMreq(fd, unix.IPPROTO_IP, option4, &unix.IPMreq{Multiaddr: group.As4()})
		}
		request := &unix.IPv6Mreq{Multiaddr: group.As16()}
		if named, err := net.InterfaceByName(group.Zone()); err == nil {
			request.Interface = uint32(named.Index)
		}
		return unix.SetsockoptIPv6Mreq(fd, unix.IPPROTO_IPV6, option6, request)
	})
}
