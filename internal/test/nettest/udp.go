package nettest

import (
	"errors"
	"net"
	"net/netip"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/testenv"
)

// roomy holds a test's whole burst, so that a slow reader loses nothing.
const roomy = 32 << 20

// ListenUDP returns a kernel socket in h, with a large receive buffer. Port 0
// picks a free one.
func ListenUDP(t testing.TB, h *testenv.Host, addr netip.AddrPort) *net.UDPConn {
	t.Helper()
	return own(t, In(t, h, func() (*net.UDPConn, error) { return net.ListenUDP("udp", net.UDPAddrFromAddrPort(addr)) }))
}

// DialUDP returns a connected kernel socket in h, with a large receive buffer.
func DialUDP(t testing.TB, h *testenv.Host, peer netip.AddrPort) *net.UDPConn {
	t.Helper()
	return own(t, In(t, h, func() (*net.UDPConn, error) { return net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(peer)) }))
}

func own(t testing.TB, c *net.UDPConn) *net.UDPConn {
	t.Helper()
	t.Cleanup(func() { _ = c.Close() }) // the test may have closed it
	raw, err := c.SyscallConn()
	Check(t, err)
	Check(t, raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, roomy) }))
	Check(t, err)
	return c
}

// Echo serves a kernel socket in h that returns each datagram to its sender, and
// returns its address.
func Echo(t testing.TB, h *testenv.Host, addr netip.AddrPort) netip.AddrPort {
	t.Helper()
	c := ListenUDP(t, h, addr)
	done := make(chan struct{})
	go func() {
		defer close(done)
		buf := make([]byte, 1<<16)
		for {
			n, from, err := c.ReadFromUDPAddrPort(buf)
			if errors.Is(err, net.ErrClosed) {
				return
			}
			if err == nil {
				_, _ = c.WriteToUDPAddrPort(buf[:n], from) // under a fault, a lost echo is the point
			}
		}
	}()
	t.Cleanup(func() {
		_ = c.Close()
		<-done
	})
	return AddrPort(c.LocalAddr())
}

// AddrPort converts a *net.UDPAddr. The result is never IPv4-mapped.
func AddrPort(a net.Addr) netip.AddrPort {
	u, _ := a.(*net.UDPAddr)
	ap := u.AddrPort()
	return netip.AddrPortFrom(ap.Addr().Unmap(), ap.Port())
}

// Read returns c's next datagram and its source, within Patience. It replaces
// c's read deadline.
func Read(t testing.TB, c net.PacketConn) ([]byte, netip.AddrPort) {
	t.Helper()
	Check(t, c.SetReadDeadline(time.Now().Add(Patience)))
	buf := make([]byte, 1<<16)
	n, from, err := c.ReadFrom(buf)
	Check(t, err)
	return append([]byte{}, buf[:n]...), AddrPort(from)
}

// ControlMessage returns one that holds value.
func ControlMessage[T byte | uint16 | int32](level, typ int32, value T) []byte {
	size := int(unsafe.Sizeof(value))
	b := make([]byte, unix.CmsgSpace(size))
	h := (*unix.Cmsghdr)(unsafe.Pointer(&b[0]))
	h.Level, h.Type = level, typ
	h.SetLen(unix.CmsgLen(size))
	*(*T)(unsafe.Pointer(&b[unix.CmsgLen(0)])) = value
	return b
}
