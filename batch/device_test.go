package batch_test

import (
	"bytes"
	"encoding/binary"
	"slices"
	"syscall"

	"pgregory.net/rapid"

	"github.com/xdpfab/xdpfab/xdp"
)

const frames, frameSize, headerLen = 64, 256, 42

// generation is when a kernel publishes its TX consumer index.
type generation int

const (
	whenDry  generation = iota // 6.1 and 6.12
	whenSent                   // 6.18
	always                     // 7.3
	zeroCopy
)

// device plays the kernel, with fates drawn by rapid. The real ones are tested on
// veth and under QEMU; this reaches the orders of events that those rarely show.
type device struct {
	t          *rapid.T
	generation generation
	mem        []byte
	tx         *xdp.Ring[xdp.Desc]
	next       uint32 // the kernel's own consumer index
	down, calm bool
	holding    bool // nothing completes
	refuses    func(frame []byte) bool
	held       []heldFrame
	done       [frames]bool
	wire       map[uint64]int // by the number in the payload
	last       uint64         // the latest of those
	kicks      int
}

type heldFrame struct {
	desc xdp.Desc
	was  []byte
}

func (d *device) TX() *xdp.Ring[xdp.Desc] { return d.tx }

func (d *device) Reset() error {
	d.tx, d.next, d.held, d.done = xdp.NewRing[xdp.Desc](frames), 0, nil, [frames]bool{}
	return nil
}

func (d *device) chance(what string) bool {
	return !d.calm && rapid.IntRange(0, 7).Draw(d.t, what) == 7
}

func (d *device) Kick() error {
	d.kicks++
	if d.down {
		return syscall.ENETDOWN
	}
	sent, err := d.transmit()
	if d.generation >= always || d.generation == whenSent && sent || err == nil {
		d.tx.Release(d.next)
	}
	return err
}

func (d *device) transmit() (sent bool, err error) {
	for start := d.next; d.next != d.tx.Produced(); sent = true {
		if d.chance("busy") || d.next-start >= 32 {
			return sent, syscall.EAGAIN
		}
		var frame []byte
		for more := true; more; d.next++ {
			desc := *d.tx.At(d.next)
			part := d.mem[desc.Addr:][:desc.Len]
			frame, more = append(frame, part...), desc.Options&xdp.Continued != 0
			d.held = append(d.held, heldFrame{desc, bytes.Clone(part)})
		}
		if d.generation != zeroCopy && (d.chance("drop") || d.refuses != nil && d.refuses(frame)) {
			return sent, syscall.EBUSY
		}
		number := binary.BigEndian.Uint64(frame[headerLen:])
		if !bytes.Equal(frame[headerLen:], payload(number, len(frame)-headerLen)) {
			d.t.Fatalf("datagram %d is damaged", number)
		}
		if number <= d.last {
			d.t.Fatalf("datagram %d left after %d", number, d.last)
		}
		d.last = number
		d.wire[number]++
	}
	return sent, nil
}

// Reclaim completes frames late and out of order.
func (d *device) Reclaim(first, limit uint32) (n uint32) {
	d.held = slices.DeleteFunc(d.held, func(h heldFrame) bool {
		if d.holding || d.chance("late") {
			return false
		}
		if !bytes.Equal(h.was, d.mem[h.desc.Addr:][:h.desc.Len]) {
			d.t.Fatalf("the frame at %d was written before it completed", h.desc.Addr)
		}
		d.done[h.desc.Addr/frameSize] = true
		return true
	})
	for ; n < limit && d.done[(first+n)%frames]; n++ {
		d.done[(first+n)%frames] = false
	}
	return n
}

func payload(number uint64, size int) []byte {
	p := bytes.Repeat([]byte{byte(number)}, size)
	binary.BigEndian.PutUint64(p, number)
	return p
}
