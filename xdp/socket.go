//go:build linux

package xdp

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// Socket has one ring on a bound UMEM. Receiving and sending take a socket
// each, because polling a socket also transmits and swallows the error. Open it
// in the network namespace of the UMEM.
type Socket struct {
	Ring *Ring[Desc] // the kernel produces on an RX ring, and consumes on a TX ring
	h    handle
}

// OpenRX returns a socket with an RX ring, whose size is a power of two.
func (u *UMEM) OpenRX(size int) (*Socket, error) { return u.open(unix.XDP_RX_RING, size) }

// OpenTX returns a socket with a TX ring, whose size is a power of two.
//
// In zero-copy mode, the first that is opened on a UMEM has to be as large as all that
// will ever be open together, though it may be closed at once. The kernel sizes an
// array by it, which drivers such as i40e and ice otherwise overrun.
func (u *UMEM) OpenTX(size int) (*Socket, error) {
	s, err := u.open(unix.XDP_TX_RING, size)
	if err == nil {
		// In copy mode frames in flight count against the send buffer, and the
		// ring should be the limit. Without CAP_NET_ADMIN the default stays.
		_ = unix.SetsockoptInt(s.h.fd, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, size*4096)
	}
	return s, err
}

func (u *UMEM) open(ring, size int) (*Socket, error) {
	if u.ifindex == 0 {
		return nil, fmt.Errorf("open a socket on a UMEM without a queue: %w: call Bind first", unix.ENXIO)
	}
	h, err := newHandle()
	if err != nil {
		return nil, err
	}
	s := &Socket{h: h}
	if s.Ring, err = mapRing[Desc](&s.h, ring, size); err == nil {
		err = os.NewSyscallError("bind AF_XDP", unix.Bind(s.h.fd, &unix.SockaddrXDP{
			Flags: unix.XDP_SHARED_UMEM, Ifindex: uint32(u.ifindex), QueueID: uint32(u.queue), SharedUmemFD: uint32(u.owner.fd),
		}))
	}
	if err != nil {
		_ = s.Close()
		return nil, err
	}
	return s, nil
}

// FD returns the descriptor: for options, and an RX socket's for an XSKMAP and for polling.
func (s *Socket) FD() int { return s.h.fd }

// Kick makes the kernel take published TX descriptors, at most 32 in copy mode.
// It never blocks, and its error is a bare errno: EAGAIN if some are left, EBUSY
// if the last one taken was dropped, ENETDOWN, or ENXIO if the interface is gone.
func (s *Socket) Kick() error {
	// Raw, so that the scheduler does not hand this thread's work to another.
	if _, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, uintptr(s.h.fd), 0, 0, unix.MSG_DONTWAIT, 0, 0); errno != 0 {
		return errno
	}
	return nil
}

// Dropped counts the frames that were steered here and found no room.
func (s *Socket) Dropped() (uint64, error) {
	stats, err := getOption[unix.XDPStatistics](&s.h, unix.XDP_STATISTICS)
	return stats.Rx_dropped + stats.Rx_ring_full, err
}

// Close unmaps the ring, which takes about 10 ms. It is the only way to withdraw
// published descriptors. Those that the kernel has consumed still complete; the
// others never do.
func (s *Socket) Close() error {
	s.Ring = nil
	return s.h.close()
}
