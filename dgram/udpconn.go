package dgram

import (
	"cmp"
	"net"
	"net/netip"
	"os"
	"syscall"

	"github.com/xdpfab/xdpfab/internal/cmsg"
	"github.com/xdpfab/xdpfab/internal/layer"
)

// ReadFromUDP is ReadFrom with a typed address.
func (e *Endpoint) ReadFromUDP(p []byte) (int, *net.UDPAddr, error) {
	n, from, err := e.ReadFromUDPAddrPort(p)
	if err != nil {
		return 0, nil, err
	}
	return n, newUDPAddr(from), nil
}

// ReadMsgUDP is ReadFromUDP that also fills oob with the control messages that the
// socket's options ask for. flags has MSG_TRUNC or MSG_CTRUNC where p or oob was too short.
func (e *Endpoint) ReadMsgUDP(p, oob []byte) (n, oobn, flags int, addr *net.UDPAddr, err error) {
	n, oobn, flags, from, err := e.ReadMsgUDPAddrPort(p, oob)
	if err != nil {
		return 0, 0, 0, nil, err
	}
	return n, oobn, flags, newUDPAddr(from), nil
}

// ReadMsgUDPAddrPort is ReadMsgUDP without allocation.
func (e *Endpoint) ReadMsgUDPAddrPort(p, oob []byte) (n, oobn, flags int, addr netip.AddrPort, err error) {
	loan, err := e.c.Receive(1)
	if err != nil {
		return 0, 0, 0, netip.AddrPort{}, e.fail("read", err)
	}
	defer loan.Return()
	m := &loan.Messages()[0]
	if len(m.Data) > len(p) {
		flags = cmsg.Trunc
	}
	oobn, cut := e.describe(oob, loan, 0)
	return copy(p, m.Data), oobn, flags | cut, m.Peer, nil
}

// WriteToUDP is WriteTo with a typed address.
func (e *Endpoint) WriteToUDP(p []byte, addr *net.UDPAddr) (int, error) { return e.WriteTo(p, addr) }

// WriteMsgUDP is WriteToUDP with the control messages that WriteBatch takes. A nil
// addr means the peer.
func (e *Endpoint) WriteMsgUDP(p, oob []byte, addr *net.UDPAddr) (n, oobn int, err error) {
	var to netip.AddrPort
	if addr != nil {
		if to, err = addrPort(addr); err != nil {
			return 0, 0, e.refuse(err)
		}
	}
	return e.WriteMsgUDPAddrPort(p, oob, to)
}

// WriteMsgUDPAddrPort is WriteMsgUDP with a netip.AddrPort. The zero one means the peer.
func (e *Endpoint) WriteMsgUDPAddrPort(p, oob []byte, addr netip.AddrPort) (n, oobn int, err error) {
	n, oobn, err = e.writeControlled(p, oob, addr, layer.AsSocket|layer.More, true)
	e.c.Flush()
	return n, oobn, err
}

// SetReadBuffer sizes the kernel socket's receive buffer. The fast path's is
// Config.RxRing. With CAP_NET_ADMIN it may exceed the host's limit, as it does at opening.
func (e *Endpoint) SetReadBuffer(bytes int) error { return e.setBuffer(syscall.SO_RCVBUF, bytes) }

// SetWriteBuffer is SetReadBuffer for the send buffer. The fast path's is Config.TxRing.
//
// The socket starts with the host's default, and has 4 MiB while datagrams wait for a next
// hop.
func (e *Endpoint) SetWriteBuffer(bytes int) error { return e.setBuffer(syscall.SO_SNDBUF, bytes) }

func (e *Endpoint) setBuffer(name, bytes int) error {
	var refused error
	err := e.base.Control(func(fd uintptr) {
		if !forceBuffer(fd, name, bytes) {
			refused = setOption(syscall.SetsockoptInt, fd, name, bytes)
		}
	})
	return e.fail("set", cmp.Or(err, refused))
}

// setOption hides that the type of a descriptor differs between systems.
func setOption[FD ~int | ~uintptr](set func(FD, int, int, int) error, fd uintptr, name, value int) error {
	return os.NewSyscallError("setsockopt", set(FD(fd), syscall.SOL_SOCKET, name, value))
}
