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

// parts is the memory that one mmsghdr points at.
type parts struct {
	iov     unix.Iovec
	control [256]byte // with room for what options set through Control may add
	name    [unix.SizeofSockaddrInet6]byte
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
func mmsg(call uintptr, fd int, hs []mmsghdr, flags int) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall6(call, uintptr(fd), uintptr(unsafe.Pointer(&hs[0])), uintptr(len(hs)), uintptr(flags|unix.MSG_DONTWAIT), 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), 0
}

// putName writes a as a sockaddr and returns its length. A dual-stack socket takes
// the sockaddr of either family.
func (p *parts) putName(a netip.AddrPort, scope int) int {
	p.name = [unix.SizeofSockaddrInet6]byte{}
	binary.BigEndian.PutUint16(p.name[2:], a.Port())
	if a.Addr().Is4() {
		native.PutUint16(p.name[:], unix.AF_INET)
		*(*[4]byte)(p.name[4:]) = a.Addr().As4()
		return unix.SizeofSockaddrInet4
	}
	native.PutUint16(p.name[:], unix.AF_INET6)
	*(*[16]byte)(p.name[8:]) = a.Addr().As16()
	native.PutUint32(p.name[24:], uint32(scope))
	return unix.SizeofSockaddrInet6
}

// Zoner gives a link-local address the zone of an interface index.
type Zoner func(addr netip.Addr, index int) netip.Addr

func (p *parts) addr(zone Zoner) netip.AddrPort {
	port := binary.BigEndian.Uint16(p.name[2:])
	if native.Uint16(p.name[:]) == unix.AF_INET {
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte(p.name[4:])), port)
	}
	addr := netip.AddrFrom16([16]byte(p.name[8:])).Unmap()
	if scope := native.Uint32(p.name[24:]); scope != 0 {
		addr = zone(addr, int(scope))
	}
	return netip.AddrPortFrom(addr, port)
}

// received returns the control messages that the kernel wrote.
func (p *parts) received(h *mmsghdr) []byte { return p.control[:h.Controllen] }
