package transport

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"syscall"

	"golang.org/x/net/ipv4"
	"golang.org/x/sys/unix"
)

// socketBuffer holds more than a sender may have in flight, so that no baseline
// loses a datagram or waits for want of room.
const socketBuffer = 128 << 20

// udp is net.UDPConn as programs use it: one call a datagram, and a sleep in
// Go's poller. The other baselines build on its socket.
type udp struct {
	*net.UDPConn
	raw  syscall.RawConn
	size int
	buf  []byte
}

func openUDP(o Options) (Conn, error) {
	c, err := newUDP(o)
	if err != nil || o.Calls == "" {
		return c, err
	}
	return withCalls(c, c.UDPConn, ipv4.NewPacketConn(c.UDPConn), o)
}

func newUDP(o Options) (*udp, error) {
	c := &udp{size: o.Size, buf: make([]byte, o.Size+1)} // one more shows a datagram that is too long
	var err error
	if o.Peer.IsValid() {
		c.UDPConn, err = net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(o.Peer))
	} else {
		c.UDPConn, err = net.ListenUDP("udp", net.UDPAddrFromAddrPort(o.Local))
	}
	if err != nil {
		return nil, err
	}
	if c.raw, err = c.SyscallConn(); err == nil {
		err = cmp.Or(c.grow(unix.SO_RCVBUFFORCE, unix.SO_RCVBUF), c.grow(unix.SO_SNDBUFFORCE, unix.SO_SNDBUF))
	}
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// grow passes the host's limit on a buffer if it may, and else goes up to it.
func (c *udp) grow(forced, limited int) error {
	if c.setOption(unix.SOL_SOCKET, forced, socketBuffer) == nil {
		return nil
	}
	return c.setOption(unix.SOL_SOCKET, limited, socketBuffer)
}

func (c *udp) setOption(level, name, value int) error {
	return c.control("setsockopt", func(fd int) error { return unix.SetsockoptInt(fd, level, name, value) })
}

func (c *udp) control(call string, fn func(fd int) error) error {
	var inner error
	err := c.raw.Control(func(fd uintptr) { inner = fn(int(fd)) })
	return cmp.Or(err, os.NewSyscallError(call, inner))
}

func (c *udp) Connect(peer netip.AddrPort) error {
	addr, port := peer.Addr().Unmap(), int(peer.Port())
	return c.control("connect", func(fd int) error {
		if addr.Is4() {
			return unix.Connect(fd, &unix.SockaddrInet4{Addr: addr.As4(), Port: port})
		}
		// A link-local peer needs no zone: the bound address has fixed the interface.
		return unix.Connect(fd, &unix.SockaddrInet6{Addr: addr.As16(), Port: port})
	})
}

func (c *udp) Send(messages [][]byte) error {
	for _, p := range messages {
		if _, err := c.Write(p); err != nil {
			return err
		}
	}
	return nil
}

func (c *udp) Recv(fn func([]byte)) error {
	n, err := c.Read(c.buf)
	if err == nil {
		fn(c.buf[:n])
	}
	return err
}

func (c *udp) Echo() error {
	n, err := c.Read(c.buf)
	if err == nil {
		_, err = c.Write(c.buf[:n])
	}
	return err
}

func (c *udp) Mode() (string, error) { return c.describe("net.UDPConn") }

// describe owns up to a buffer that the host has kept small.
func (c *udp) describe(mode string) (string, error) {
	var got int
	err := c.control("getsockopt", func(fd int) (err error) {
		got, err = unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF)
		return err
	})
	if got < socketBuffer {
		mode += fmt.Sprintf(", %d KiB buffer", got>>10)
	}
	return mode, err
}
