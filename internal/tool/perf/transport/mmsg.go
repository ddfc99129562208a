package transport

import (
	"cmp"
	"errors"
	"fmt"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	maxSegments = 128                    // in one GSO buffer, since Linux 6.9
	oldSegments = 64                     // before that
	maxBuffer   = 65507                  // the payload of the largest IPv4 datagram
	refusedFor  = 100 * time.Millisecond // how long a polling sender repeats a refused datagram
	groBuffers  = 16                     // in one recvmmsg
)

// segments is how many messages of size go in one GSO buffer.
func segments(size, limit int) int { return max(1, min(limit, maxBuffer/size)) }

type mmsghdr struct {
	unix.Msghdr
	n uint32
}

// vector is the argument of sendmmsg or recvmmsg, with one buffer a header.
type vector struct {
	hdrs []mmsghdr
	iovs []unix.Iovec
}

func newVector(n int) vector {
	v := vector{make([]mmsghdr, n), make([]unix.Iovec, n)}
	for i := range n {
		v.hdrs[i].Iov = &v.iovs[i]
		v.hdrs[i].SetIovlen(1)
	}
	return v
}

func (v vector) set(i int, p []byte) {
	v.iovs[i].Base = unsafe.SliceData(p)
	v.iovs[i].SetLen(len(p))
}

// mmsg is sendmmsg and recvmmsg on a connected socket, with or without GSO and
// GRO. It asks for no addresses and no control messages: both ends know the
// size of a message.
type mmsg struct {
	*udp
	send, recv   *call
	out, in      vector
	bufs         [][]byte // behind in
	gso, gathers bool
	polls        bool
	segments     int // messages in a buffer that is sent
}

func openMmsg(o Options) (Conn, error) { return newMmsg(o, o.Batch, o.Size+1) }

// openMmsgPolling has both of Config.BusyPoll's levers: the receiver runs the
// driver's poll loop, and the sender repeats what a full link has refused.
func openMmsgPolling(o Options) (Conn, error) {
	c, err := newMmsg(o, o.Batch, o.Size+1)
	if err != nil {
		return nil, err
	}
	// A pause would hand the poll loop back to the sender's core.
	c.polls, c.gathers = true, false
	level, reportErrors := unix.SOL_IP, unix.IP_RECVERR // without it, a refused datagram counts as sent
	if cmp.Or(o.Peer, o.Local).Addr().Is6() {
		level, reportErrors = unix.SOL_IPV6, unix.IPV6_RECVERR
	}
	err = cmp.Or(
		c.setOption(unix.SOL_SOCKET, unix.SO_BUSY_POLL, int(spinFor.Microseconds())),
		c.setOption(unix.SOL_SOCKET, unix.SO_BUSY_POLL_BUDGET, callBatch),
		c.setOption(level, reportErrors, 1))
	if err != nil {
		_ = c.Close()
		return nil, fmt.Errorf("turn on busy polling: %w: run it with sudo, or leave out the mmsg-poll transport", err)
	}
	return c, nil
}

func openGSO(o Options) (Conn, error) {
	c, err := newMmsg(o, min(o.Batch, groBuffers), 1<<16)
	if err != nil {
		return nil, err
	}
	c.gso, c.segments = true, segments(o.Size, maxSegments)
	err = errors.Join(c.setOption(unix.SOL_UDP, unix.UDP_SEGMENT, o.Size), c.setOption(unix.SOL_UDP, unix.UDP_GRO, 1))
	if err != nil {
		_ = c.Close()
		return nil, errors.New("this kernel has no UDP GSO and GRO: leave out the gso transport")
	}
	return c, nil
}

func newMmsg(o Options, buffers, length int) (*mmsg, error) {
	u, err := newUDP(o)
	if err != nil {
		return nil, err
	}
	spin := spinFor
	if o.Sleep {
		spin = 0
	}
	c := &mmsg{
		udp: u, out: newVector(o.Batch), in: newVector(buffers), segments: 1, gathers: o.gathers(),
		send: newCall("sendmmsg", unix.SYS_SENDMMSG, u.raw.Write, 0),
		recv: newCall("recvmmsg", unix.SYS_RECVMMSG, u.raw.Read, spin),
	}
	for i := range buffers {
		c.bufs = append(c.bufs, make([]byte, length))
		c.in.set(i, c.bufs[i])
	}
	return c, nil
}

func (c *mmsg) Send(messages [][]byte) error {
	n := 0
	for rest := messages; len(rest) > 0; n++ {
		k := min(len(rest), c.segments)
		c.out.set(n, rest[0][:k*len(rest[0])])
		rest = rest[k:]
	}
	sent, err := c.flush(n)
	if sent == 0 && c.segments > oldSegments && errors.Is(err, unix.EINVAL) {
		c.segments = oldSegments
		return c.Send(messages)
	}
	return err
}

// flush sends the first n buffers of c.out.
func (c *mmsg) flush(n int) (sent int, err error) {
	var refused time.Time // since when nothing has left
	for sent < n && err == nil {
		var k int
		k, err = c.send.do(unsafe.Pointer(&c.out.hdrs[sent]), n-sent)
		sent += k
		switch {
		case !c.polls || !errors.Is(err, unix.ENOBUFS):
			refused = time.Time{}
		case refused.IsZero():
			refused, err = time.Now(), nil
		case time.Since(refused) < refusedFor:
			err = nil
		}
	}
	return sent, err
}

func (c *mmsg) fill() (int, error) { return c.recv.do(unsafe.Pointer(&c.in.hdrs[0]), len(c.bufs)) }

func (c *mmsg) Recv(fn func([]byte)) error {
	n, err := c.fill()
	for i := range n {
		p := c.bufs[i][:c.in.hdrs[i].n]
		for ; c.gso && len(p) > c.size; p = p[c.size:] {
			fn(p[:c.size])
		}
		fn(p)
	}
	if c.gathers && n < len(c.bufs) {
		gather()
	}
	return err
}

func (c *mmsg) Echo() error {
	n, err := c.fill()
	if err != nil {
		return err
	}
	for i := range n {
		c.out.set(i, c.bufs[i][:c.in.hdrs[i].n])
	}
	_, err = c.flush(n)
	return err
}

func (c *mmsg) Mode() (string, error) {
	if c.gso {
		return c.describe(fmt.Sprintf("GSO and GRO, up to %d segments", c.segments))
	}
	if c.polls {
		return c.describe("sendmmsg and recvmmsg, busy polling")
	}
	return c.describe("sendmmsg and recvmmsg")
}
