package transport

import (
	"cmp"
	"errors"
	"net/netip"
	"os"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/packet"
	"github.com/xdpfab/xdpfab/xdp"
)

// raw is the limit of the rings: the library's program, headers and checksums,
// and none of its locks, outcomes, deadlines, companion or care for routes.
type raw struct {
	*rings
	sleep, gathers bool

	flow   packet.Flow
	header packet.Header

	in       packet.Message
	frame    []byte // that in came from
	reply    func([]byte)
	replyErr error

	received, filled  uint32 // ring indices
	queued, completed uint32
	deadline          atomic.Int64 // Unix nanoseconds, or 0
}

func (c *raw) SetDeadline(t time.Time) error {
	var at int64
	if !t.IsZero() {
		at = t.UnixNano()
	}
	c.deadline.Store(at)
	return nil
}

func (c *raw) late() error {
	if at := c.deadline.Load(); at != 0 && time.Now().UnixNano() >= at {
		return os.ErrDeadlineExceeded
	}
	return nil
}

func (c *raw) ReadFromUDPAddrPort(p []byte) (n int, from netip.AddrPort, err error) {
	for err == nil && !from.IsValid() {
		err = c.recv(1, func(data []byte) {
			n, from = copy(p, data), c.in.Peer
			c.flow.DstMAC = [6]byte(c.frame[6:])
		})
	}
	return n, from, err
}

// Connect takes the peer's hardware address from the last frame read.
func (c *raw) Connect(peer netip.AddrPort) error {
	c.flow.Dst = peer
	c.header = packet.NewHeader(c.flow)
	return nil
}

func (c *raw) Send(messages [][]byte) error {
	for _, p := range messages {
		if err := c.put(p); err != nil {
			return err
		}
	}
	return c.flush()
}

// put queues p. Frames are used in turn, since veth completes them in order.
func (c *raw) put(p []byte) error {
	for c.queued-c.completed == txFrames {
		if err := cmp.Or(c.flush(), c.late()); err != nil {
			return err
		}
	}
	addr := uint64(c.queued%txFrames) * frameSize
	n := c.header.Put(c.umem.Mem[addr:addr+frameSize], p, 0)
	*c.tx.Ring.At(c.queued) = xdp.Desc{Addr: addr, Len: uint32(n)}
	c.queued++
	return nil
}

func (c *raw) flush() error {
	c.tx.Ring.Publish(c.queued)
	for c.tx.Ring.Consumed() != c.queued {
		// EBUSY is a dropped frame, which the receiver's count will show.
		if err := c.tx.Kick(); err != nil && !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EBUSY) {
			return os.NewSyscallError("sendto", err)
		}
	}
	c.completed = c.umem.Completion.Produced()
	c.umem.Completion.Release(c.completed)
	return nil
}

func (c *raw) Recv(fn func([]byte)) error {
	if c.gathers && c.rx.Ring.Produced()-c.received < callBatch/2 {
		gather()
	}
	return c.recv(callBatch, fn)
}

func (c *raw) recv(limit uint32, fn func([]byte)) error {
	if err := c.wait(); err != nil {
		return err
	}
	for range min(limit, c.rx.Ring.Produced()-c.received) {
		d := *c.rx.Ring.At(c.received)
		c.frame = c.umem.Mem[d.Addr : d.Addr+uint64(d.Len)]
		if packet.Parse(&c.in, c.frame, true) { // a kernel socket on veth leaves its checksum unfinished
			fn(c.in.Data)
		}
		*c.umem.Fill.At(c.filled) = d.Addr
		c.received++
		c.filled++
	}
	c.rx.Ring.Release(c.received)
	c.umem.Fill.Publish(c.filled)
	return nil
}

func (c *raw) wait() error {
	const spinsBetweenClocks, spinsInSilence, sleepMillis = 1 << 12, 1 << 18, 10
	for spins := 1; c.rx.Ring.Produced() == c.received; spins++ {
		if !c.sleep && spins%spinsBetweenClocks != 0 {
			continue
		}
		if err := c.late(); err != nil {
			return err
		}
		if c.sleep {
			// Whatever ends the sleep, the ring says what to do next.
			_, _ = unix.Poll([]unix.PollFd{{Fd: int32(c.rx.FD()), Events: unix.POLLIN}}, sleepMillis)
		} else if spins > spinsInSilence {
			runtime.Gosched() // or the end of the run would wait, and count as CPU time
		}
	}
	return nil
}

func (c *raw) Echo() error {
	if err := c.recv(callBatch, c.reply); err != nil {
		return err
	}
	return cmp.Or(c.replyErr, c.flush())
}

func (*raw) Mode() (string, error) { return "bare rings, " + xdpMode(true, false), nil }
