//go:build linux

package xdp

import (
	"errors"
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// handle is an AF_XDP descriptor and the rings mapped from it.
type handle struct {
	fd   int
	maps [][]byte
}

func newHandle() (handle, error) {
	fd, err := unix.Socket(unix.AF_XDP, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
	return handle{fd: fd}, os.NewSyscallError("socket AF_XDP", err)
}

// close unmaps too, as a mapped ring keeps the queue bound.
func (h *handle) close() error {
	if h.fd < 0 {
		return os.ErrClosed
	}
	var err error
	for _, m := range h.maps {
		err = errors.Join(err, unix.Munmap(m))
	}
	err = errors.Join(err, unix.Close(h.fd))
	*h = handle{fd: -1}
	return err
}

func getOption[T unix.XDPMmapOffsets | unix.XDPStatistics](h *handle, option uintptr) (T, error) {
	var v T
	size := uint32(unsafe.Sizeof(v))
	_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(h.fd), unix.SOL_XDP, option,
		uintptr(unsafe.Pointer(&v)), uintptr(unsafe.Pointer(&size)), 0)
	if errno != 0 {
		return v, os.NewSyscallError("getsockopt AF_XDP", errno)
	}
	return v, nil
}

func (h *handle) register(mem []byte, frameSize int) error {
	reg := unix.XDPUmemReg{Addr: uint64(uintptr(unsafe.Pointer(&mem[0]))), Len: uint64(len(mem)), Size: uint32(frameSize)}
	_, _, errno := unix.Syscall6(unix.SYS_SETSOCKOPT, uintptr(h.fd), unix.SOL_XDP, unix.XDP_UMEM_REG,
		uintptr(unsafe.Pointer(&reg)), unsafe.Sizeof(reg), 0)
	if errno != 0 {
		return os.NewSyscallError("register UMEM", errno)
	}
	return nil
}

// mapRing creates the ring that the socket option names.
func mapRing[T Desc | uint64](h *handle, option, size int) (*Ring[T], error) {
	if err := checkSize(size); err != nil {
		return nil, err
	}
	if err := unix.SetsockoptInt(h.fd, unix.SOL_XDP, option, size); err != nil {
		return nil, os.NewSyscallError("create ring", err)
	}
	all, err := getOption[unix.XDPMmapOffsets](h, unix.XDP_MMAP_OFFSETS)
	if err != nil {
		return nil, err
	}
	var (
		at   unix.XDPRingOffset
		page int64
	)
	switch option {
	case unix.XDP_RX_RING:
		at, page = all.Rx, unix.XDP_PGOFF_RX_RING
	case unix.XDP_TX_RING:
		at, page = all.Tx, unix.XDP_PGOFF_TX_RING
	case unix.XDP_UMEM_FILL_RING:
		at, page = all.Fr, unix.XDP_UMEM_PGOFF_FILL_RING
	default:
		at, page = all.Cr, unix.XDP_UMEM_PGOFF_COMPLETION_RING
	}
	var entry T
	length := int(at.Desc) + size*int(unsafe.Sizeof(entry))
	mem, err := unix.Mmap(h.fd, page, length, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_POPULATE)
	if err != nil {
		return nil, os.NewSyscallError("map ring", err)
	}
	h.maps = append(h.maps, mem)
	word := func(offset uint64) *atomic.Uint32 { return (*atomic.Uint32)(unsafe.Pointer(&mem[offset])) }
	entries := unsafe.Slice((*T)(unsafe.Pointer(&mem[at.Desc])), size)
	return &Ring[T]{word(at.Producer), word(at.Consumer), word(at.Flags), entries}, nil
}
