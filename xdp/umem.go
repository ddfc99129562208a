//go:build linux

package xdp

import (
	"errors"
	"fmt"
	"math/bits"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// UMEMConfig sizes a UMEM. All but Frames are powers of two.
type UMEMConfig struct {
	Frames           int
	FrameSize        int // 2048 or 4096; a received frame has 256 bytes less
	Fill, Completion int // ring sizes
	// NearNode asks for memory of the NUMA node Node, as far as that has any.
	NearNode bool
	Node     int
}

// Mode says how a UMEM is bound.
type Mode struct {
	// ZeroCopy lets the device use the frames itself. It needs a program
	// attached in native mode: in generic mode the bind breaks some devices.
	ZeroCopy bool
	// MultiBuffer lets a frame span descriptors. It needs Linux 6.6.
	MultiBuffer bool
	// NoWakeup binds without XDP_USE_NEED_WAKEUP. With that flag, Intel's zero-copy
	// drivers stop at a full RX ring, which holds up all traffic of the queue.
	// Without it they drop the frame and go on, but poll without pause while the
	// fill ring has too few frames for their own ring.
	NoWakeup bool
}

// UMEM is the frame memory of one queue of an interface. It counts against
// RLIMIT_MEMLOCK.
type UMEM struct {
	Mem        []byte        // the frames; addresses are offsets in it
	Fill       *Ring[uint64] // frames that the kernel may receive into
	Completion *Ring[uint64] // frames that it has sent or dropped, in any order

	owner          handle
	ifindex, queue int // ifindex is 0 until Bind succeeds
}

// NewUMEM maps and registers the memory. Past RLIMIT_MEMLOCK it fails with
// ENOBUFS.
func NewUMEM(c UMEMConfig) (*UMEM, error) {
	if c.Frames < 1 || c.Frames > 1<<30 || c.FrameSize != 2048 && c.FrameSize != 4096 {
		return nil, fmt.Errorf("a UMEM of %d frames of %d bytes: %w: use 1 to 2³⁰ frames of 2048 or 4096 bytes", c.Frames, c.FrameSize, unix.EINVAL)
	}
	owner, err := newHandle()
	if err != nil {
		return nil, err
	}
	u := &UMEM{owner: owner}
	if err := u.setUp(c); err != nil {
		_ = u.Close()
		return nil, err
	}
	return u, nil
}

func (u *UMEM) setUp(c UMEMConfig) (err error) {
	u.Mem, err = unix.Mmap(-1, 0, c.Frames*c.FrameSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return os.NewSyscallError("map UMEM", err)
	}
	// A fork would copy every pinned page.
	_ = unix.Madvise(u.Mem, unix.MADV_DONTFORK)
	// Both are wishes, and come before registering, which allocates the pages.
	_ = unix.Madvise(u.Mem, unix.MADV_HUGEPAGE)
	if c.NearNode {
		preferNode(u.Mem, c.Node)
	}
	if err = u.owner.register(u.Mem, c.FrameSize); err != nil {
		return err
	}
	if u.Fill, err = mapRing[uint64](&u.owner, unix.XDP_UMEM_FILL_RING, c.Fill); err != nil {
		return err
	}
	if u.Completion, err = mapRing[uint64](&u.owner, unix.XDP_UMEM_COMPLETION_RING, c.Completion); err != nil {
		return err
	}
	// Only a socket with a ring of its own can bind. Nothing is steered to this one.
	return os.NewSyscallError("create ring", unix.SetsockoptInt(u.owner.fd, unix.SOL_XDP, unix.XDP_RX_RING, 1))
}

func preferNode(mem []byte, node int) {
	const preferred, maxNodes = 1, 1024 // MPOL_PREFERRED, and the kernel's most
	if node < 0 || node >= maxNodes {
		return
	}
	var mask [maxNodes / bits.UintSize]uint
	mask[node/bits.UintSize] = 1 << (node % bits.UintSize)
	_, _, _ = unix.Syscall6(unix.SYS_MBIND, uintptr(unsafe.Pointer(&mem[0])), uintptr(len(mem)), preferred,
		uintptr(unsafe.Pointer(&mask)), maxNodes+1, 0)
}

// Bind claims a queue of an interface in the network namespace where NewUMEM
// ran. Fill the fill ring first: in zero-copy mode an empty one stalls the
// kernel's own traffic. After an error Bind may be called again; EBUSY lasts
// for some tens of milliseconds after the queue's last user closed.
func (u *UMEM) Bind(ifindex, queue int, m Mode) error {
	flags := uint16(unix.XDP_COPY)
	if m.ZeroCopy {
		flags = unix.XDP_ZEROCOPY
	}
	if !m.NoWakeup {
		flags |= unix.XDP_USE_NEED_WAKEUP
	}
	if m.MultiBuffer {
		flags |= unix.XDP_USE_SG
	}
	err := unix.Bind(u.owner.fd, &unix.SockaddrXDP{Flags: flags, Ifindex: uint32(ifindex), QueueID: uint32(queue)})
	if err == nil {
		u.ifindex, u.queue = ifindex, queue
	}
	return os.NewSyscallError("bind AF_XDP", err)
}

// Wake tells the driver that the fill ring has frames again. Call it when
// Fill.NeedsWakeup.
func (u *UMEM) Wake() {
	_, _, _ = unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(u.owner.fd), 0, 0, unix.MSG_DONTWAIT, 0, 0)
}

// Close unmaps the memory and its rings. The queue is free once its sockets are
// closed too.
func (u *UMEM) Close() error {
	err := u.owner.close()
	if u.Mem != nil {
		err = errors.Join(err, unix.Munmap(u.Mem))
	}
	u.Mem, u.Fill, u.Completion = nil, nil, nil
	return err
}
