package udp

import (
	"encoding/binary"
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"
)

var native = binary.NativeEndian

// mmsghdr is the kernel's struct of that name.
type mmsghdr struct {
	unix.Msghdr
	n uint32
}

// sockaddr has room for that of either family.
type sockaddr [unix.SizeofSockaddrInet6]byte

// parts is the memory that one mmsghdr points at.
type parts struct {
	iov     unix.Iovec
	control [256]byte // with room for what options set through Control may add
	name    sockaddr
}

// point makes h refer to data, and to that many bytes of p's name and control.
func (p *parts) point(h *mmsghdr, data []byte, name, control int) {
	p.iov.Base = unsafe.SliceData(data)
	p.iov.SetLen(len(data))
	h.Msghdr = unix.Msghdr{Iov: &p.iov, Iovlen: 1, Control: &p.control[0], Namelen: uint32(name)}
	if name > 0 {
		h.Name = &p.name[0]
	}
	h.SetControllen(control)
}

// mmsg calls sendmmsg or recvmmsg. The call never blocks, whatever another process
// makes of a shared socket's mode, so the scheduler need not be told of it.
func (s *Socket) mmsg(call uintptr, hs []mmsghdr, flags int) (int, unix.Errno) {
	s.mu.RLock()
	n, _, errno := unix.RawSyscall6(call, uintptr(s.fd), uintptr(unsafe.Pointer(&hs[0])), uintptr(len(hs)), uintptr(flags|unix.MSG_DONTWAIT), 0, 0)
	s.mu.RUnlock()
	if errno != 0 {
		return 0, errno
	}
	return int(n), 0
}

// received returns the control messages that the kernel wrote.
func (p *parts) received(h *mmsghdr) []byte { return p.control[:h.Controllen] }

// put writes a as a sockaddr and returns its length. A dual-stack socket takes
// the sockaddr of either family.
func (name *sockaddr) put(a netip.AddrPort, scope int) int {
	*name = sockaddr{}
	binary.BigEndian.PutUint16(name[2:], a.Port())
	if a.Addr().Is4() {
		native.PutUint16(name[:], unix.AF_INET)
		*(*[4]byte)(name[4:]) = a.Addr().As4()
		return unix.SizeofSockaddrInet4
	}
	native.PutUint16(name[:], unix.AF_INET6)
	*(*[16]byte)(name[8:]) = a.Addr().As16()
	native.PutUint32(name[24:], uint32(scope))
	return unix.SizeofSockaddrInet6
}

// parse returns the address without a zone, and the index of its interface or 0.
func (name *sockaddr) parse() (a netip.AddrPort, scope int) {
	port := binary.BigEndian.Uint16(name[2:])
	if native.Uint16(name[:]) == unix.AF_INET {
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte(name[4:])), port), 0
	}
	return netip.AddrPortFrom(netip.AddrFrom16([16]byte(name[8:])).Unmap(), port), int(native.Uint32(name[24:]))
}

// addr is parse with the zone.
func (name *sockaddr) addr(u User) netip.AddrPort {
	a, scope := name.parse()
	if scope != 0 {
		return netip.AddrPortFrom(u.Zone(a.Addr(), scope), a.Port())
	}
	return a
}
