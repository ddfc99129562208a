package bpf

import (
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/valve"
)

// Register puts the AF_XDP socket fd at index. The kernel drops what finds its ring full,
// and, uncounted, what is steered to a socket that is bound to another queue. A new
// socket at a rule's Base is a new user, and ends that base's admissions.
func (p *Program) Register(index, fd int) error {
	_, err := p.RegisterWithValve(index, fd, 0)
	return err
}

// RegisterWithValve is Register for a socket whose ring has that size, and is to get only
// what its reader gives credit for. The valve is valid until Close.
func (p *Program) RegisterWithValve(index, fd int, size uint32) (v *valve.Valve, err error) {
	err = p.locked("register AF_XDP socket", func() error {
		if v, err = p.valve(index); err != nil {
			return err
		}
		if err := p.revoke(index); err != nil {
			return err
		}
		v.Reset(size)
		return p.objs.Sockets.Put(uint32(index), uint32(fd))
	})
	return v, err
}

// Unregister empties index, if closing its socket has not. The kernel then gets
// what is steered there.
func (p *Program) Unregister(index int) error {
	return p.locked("unregister AF_XDP socket", func() error {
		return remove(p.objs.Sockets, uint32(index))
	})
}

// Forward gives what is steered to index to the socket of its queue at another base,
// until the next Register at index. Like that, it ends the admissions of a Base.
func (p *Program) Forward(index, base int) error {
	return p.locked("forward AF_XDP socket", func() error {
		v, err := p.valve(index)
		if err != nil {
			return err
		}
		v.Forward(base)
		return p.revoke(index)
	})
}

// PassOne leaves to the kernel the next datagram that would go to the socket that is
// registered at base+queue. On veth, that is how a kernel socket learns the queue's NAPI ID.
func (p *Program) PassOne(base, queue int) error {
	return p.under(&p.mu, "pass one datagram", func() error {
		v, err := p.valve(base + queue)
		if err == nil {
			v.PassOne()
		}
		return err
	})
}

// valve needs mu.
func (p *Program) valve(index int) (*valve.Valve, error) {
	const size = int(unsafe.Sizeof(steerValve{}))
	if index < 0 || index >= p.sockets() {
		return nil, fmt.Errorf("index %d lies outside the %d sockets: %w", index, p.sockets(), unix.EINVAL)
	}
	if p.valves == nil {
		memory, err := unix.Mmap(p.objs.Valves.FD(), 0, p.sockets()*size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		if err != nil {
			return nil, os.NewSyscallError("mmap", err)
		}
		p.valves = memory
	}
	return (*valve.Valve)(unsafe.Pointer(&p.valves[index*size])), nil
}

func (p *Program) unmapValves() error {
	if p.valves == nil {
		return nil
	}
	return os.NewSyscallError("munmap", unix.Munmap(p.valves))
}
