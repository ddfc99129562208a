//go:build linux

package batch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"

	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/host"
	"github.com/xdpfab/xdpfab/xdp"
)

// OpenRing claims one queue of an interface, in the calling thread's network
// namespace, and returns a Ring that sends on it in copy mode. The Ring has a UMEM
// of its own, with that many frames of 2,048 bytes: a power of two, from 32.
//
// Call the closer after [Queue.Abort] or [Queue.RemoveRing], never while a Queue
// still has the Ring.
func OpenRing(ifindex, queue, frames int) (Ring, io.Closer, error) {
	if frames < window || frames&(frames-1) != 0 {
		return Ring{}, nil, advice.Add(syscall.EINVAL, fmt.Sprintf("a ring of %d frames: use a power of two, from %d", frames, window))
	}
	h, err := host.Open(context.Background())
	if err != nil {
		return Ring{}, nil, err
	}
	umem, err := xdp.NewUMEM(xdp.UMEMConfig{Frames: frames, FrameSize: ownFrameSize, Fill: 1, Completion: frames})
	if err != nil {
		h.Close()
		return Ring{}, nil, err
	}
	d := &umemDevice{host: h, umem: umem, done: make([]bool, frames)}
	if err = umem.Bind(ifindex, queue, xdp.Mode{}); err != nil {
		err = advice.Add(err, fmt.Sprintf("check that interface %d has a queue %d, and that no other AF_XDP socket holds it", ifindex, queue))
	} else {
		err = d.open()
	}
	if err != nil {
		_ = d.Close()
		return Ring{}, nil, err
	}
	return Ring{Device: d, Interface: ifindex, Frames: umem.Mem, FrameSize: ownFrameSize}, d, nil
}

const ownFrameSize = 2048

var errFramesHeld = advice.Add(syscall.ETIMEDOUT, "the device still holds the frames of earlier datagrams: check its link")

// umemDevice is a Device that is the only user of its UMEM.
type umemDevice struct {
	host   *host.Host // for its namespace: a timer may call Reset from any thread
	umem   *xdp.UMEM  // nil after Close
	socket *xdp.Socket
	done   []bool // by frame: completed, and not yet counted by Reclaim
	// owed is the frames that closed sockets gave the device, less all completions.
	// It wraps, and means something only while there is no socket.
	owed uint32
}

func (d *umemDevice) open() (err error) {
	d.socket, err = d.umem.OpenTX(len(d.done))
	return err
}

func (d *umemDevice) TX() *xdp.Ring[xdp.Desc] {
	if d.socket == nil {
		return nil
	}
	return d.socket.Ring
}

func (d *umemDevice) Kick() error {
	if d.socket == nil {
		return syscall.EBADF
	}
	return d.socket.Kick()
}

func (d *umemDevice) Reclaim(first, limit uint32) (n uint32) {
	d.readCompletions()
	for mask := uint32(len(d.done) - 1); n < limit && d.done[(first+n)&mask]; n++ {
		d.done[(first+n)&mask] = false
	}
	return n
}

func (d *umemDevice) readCompletions() {
	ring := d.umem.Completion
	at, end := ring.Consumed(), ring.Produced()
	for d.owed -= end - at; at != end; at++ {
		d.done[*ring.At(at)/ownFrameSize] = true
	}
	ring.Release(end)
}

// Reset fails until the device has completed every frame that it took. It may
// read them in place, and a late completion would pass for that of a new datagram.
func (d *umemDevice) Reset() error {
	if d.umem == nil {
		return net.ErrClosed
	}
	if d.socket != nil {
		d.owed += d.socket.Ring.Consumed()
		_ = d.socket.Close() // nothing is left to do about an error
		d.socket = nil
	}
	d.readCompletions()
	if int32(d.owed) > 0 {
		return errFramesHeld
	}
	d.owed = 0
	clear(d.done)
	return d.host.Do(d.open)
}

func (d *umemDevice) Close() (err error) {
	if d.umem == nil {
		return net.ErrClosed
	}
	if d.socket != nil {
		err = d.socket.Close()
	}
	err = errors.Join(err, d.umem.Close())
	d.host.Close()
	d.socket, d.umem = nil, nil
	return err
}
