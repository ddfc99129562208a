package transport

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// spin is the kernel socket at its quickest: bare system calls, and a receiver
// that does not sleep while traffic flows.
type spin struct {
	*udp
	send, recv *call
}

// spinSilence is the silence after which the receiver looks at its deadline.
const spinSilence = 100 * time.Millisecond

func openSpin(o Options) (Conn, error) {
	u, err := newUDP(o)
	if err != nil {
		return nil, err
	}
	return &spin{
		udp:  u,
		send: newCall("sendto", unix.SYS_SENDTO, u.raw.Write, 0),
		recv: newCall("recvfrom", unix.SYS_RECVFROM, u.raw.Read, spinSilence),
	}, nil
}

func (c *spin) Send(messages [][]byte) error {
	for _, p := range messages {
		if _, err := c.send.do(unsafe.Pointer(&p[0]), len(p)); err != nil {
			return err
		}
	}
	return nil
}

func (c *spin) Recv(fn func([]byte)) error {
	n, err := c.recv.do(unsafe.Pointer(&c.buf[0]), len(c.buf))
	if err == nil {
		fn(c.buf[:n])
	}
	return err
}

func (c *spin) Echo() error {
	n, err := c.recv.do(unsafe.Pointer(&c.buf[0]), len(c.buf))
	if err == nil {
		_, err = c.send.do(unsafe.Pointer(&c.buf[0]), n)
	}
	return err
}

func (c *spin) Mode() (string, error) { return c.describe("socket, spinning") }
