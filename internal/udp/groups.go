package udp

import (
	"net/netip"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Membership is a group on one interface, from one source or from any.
type Membership struct {
	Group, Source netip.Addr // without zones; a zero Source means any
	Interface     int        // 0 leaves the choice to the route
}

// groupRequest is struct group_source_req, which begins like struct group_req.
type groupRequest struct {
	index         uint32
	_             [0]uintptr // the alignment of struct sockaddr_storage
	group, source [128]byte
}

// SetMembership joins or leaves a group.
func (s *Socket) SetMembership(m Membership, member bool) error {
	level, join, leave := unix.SOL_IP, unix.MCAST_JOIN_GROUP, unix.MCAST_LEAVE_GROUP
	if m.Group.Is6() {
		level = unix.SOL_IPV6
	}
	request := groupRequest{index: uint32(m.Interface)}
	size := unsafe.Offsetof(request.source)
	var name sockaddr
	copy(request.group[:], name[:name.put(netip.AddrPortFrom(m.Group, 0), 0)])
	if m.Source.IsValid() {
		copy(request.source[:], name[:name.put(netip.AddrPortFrom(m.Source, 0), 0)])
		join, leave, size = unix.MCAST_JOIN_SOURCE_GROUP, unix.MCAST_LEAVE_SOURCE_GROUP, unsafe.Sizeof(request)
	}
	option := leave
	if member {
		option = join
	}
	return s.Control(func(fd int) error {
		return unix.SetsockoptString(fd, level, option, string(unsafe.Slice((*byte)(unsafe.Pointer(&request)), size)))
	})
}

// MoveTo has the socket send to groups on another interface, and with only hear
// nothing but that one. Changing the interface of such a socket needs CAP_NET_RAW.
func (s *Socket) MoveTo(index int, only bool) error {
	return s.Control(func(fd int) error {
		if only {
			if err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_BINDTOIFINDEX, index); err != nil {
				return err
			}
		}
		return s.sendGroupsOn(index)
	})
}

func (s *Socket) sendGroupsOn(index int) (err error) {
	if s.v6 {
		err = unix.SetsockoptInt(s.fd, unix.SOL_IPV6, unix.IPV6_MULTICAST_IF, index)
	}
	if s.v4 && err == nil {
		err = unix.SetsockoptIPMreqn(s.fd, unix.SOL_IP, unix.IP_MULTICAST_IF, &unix.IPMreqn{Ifindex: int32(index)})
	}
	return os.NewSyscallError("setsockopt", err)
}
