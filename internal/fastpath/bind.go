package fastpath

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/host"
	"github.com/xdpfab/xdpfab/internal/host/nic"
	"github.com/xdpfab/xdpfab/xdp"
)

const (
	// headroom is what the kernel keeps free before a received frame.
	headroom = 256
	// overhead is the Ethernet header with a VLAN tag.
	overhead = 18

	// A closed UMEM stays charged to its user for about unchargeWait. That goes for
	// those of a failed try too, so tries in quick succession spoil each other.
	unchargeWait = 40 * time.Millisecond
	patientTries = 3 // before a plan within the limit is given up
)

// shunZeroCopy returns why zero-copy is not to be tried, if there is a reason.
func shunZeroCopy(r Request, t nic.Traits, device *host.Link) string {
	switch {
	case r.NoZeroCopy:
		return "Config.NoZeroCopy is set"
	case r.Earned && device.Kind == "":
		return "zero-copy would reset the queues of " + device.Name + ": set Config.Interface to accept that"
	case t.ZeroCopy == nic.No, t.ZeroCopy == nic.Unknown && device.Kind != "":
		return cmp.Or(device.Kind, t.Name, device.Name) + " has no zero-copy"
	case !r.TrustZeroCopy && LosesInZeroCopy(t):
		return "as a module, " + t.Name + " can lose every datagram in zero-copy: set Config.TrustZeroCopy if your kernel is mended"
	}
	return ""
}

// bind tries zero-copy unless it is shunned, then copy mode. sizes is for copy mode.
func (d *device) bind(ctx context.Context, r Request, t nic.Traits, sizes plan, held *reservation) error {
	switch shunned := shunZeroCopy(r, t, d.link); {
	case !d.mode.Native:
	case shunned != "":
		d.mode.Reason = "copy mode: " + shunned
	default:
		zero := sizes.inZeroCopy(t.RxRing)
		err := d.bindLargest(ctx, zero, d.link.MTU+overhead > zero.frameSize-headroom, held)
		switch {
		case err == nil || errors.Is(err, unix.EBUSY) || ctx.Err() != nil:
			return err
		case errors.Is(err, unix.ENOBUFS), errors.Is(err, unix.ENOMEM):
			d.mode.Reason = fmt.Sprintf("copy mode: zero-copy on %s needs %d MiB of lockable memory: raise `ulimit -l`, or lower Config.Queues",
				d.link.Name, (zero.least().memory()+1<<20-1)>>20)
		default:
			d.mode.Reason = fmt.Sprintf("copy mode: %s refuses zero-copy (%v)", d.link.Name, errno(err))
		}
	}
	return d.bindLargest(ctx, sizes, hasMultiBuffer(), held)
}

// bindLargest binds every queue with the largest plan that can be locked in memory.
func (d *device) bindLargest(ctx context.Context, wish plan, multiBuffer bool, held *reservation) error {
	sizes, queues, err := held.claim(ctx, wish)
	if err != nil {
		return err
	}
	d.mode.ZeroCopy, d.mode.multiBuffer = sizes.zeroCopy, multiBuffer
	if err := d.bindQueues(ctx, queues, sizes.txQueues); err != nil {
		return err
	}
	d.pool = newPool(sizes, queues)
	return nil
}

// openQueues returns the plan's queues from first on, all of them or none.
func (d *device) openQueues(ctx context.Context, sizes plan, first, paired int) ([]*queue, error) {
	queues, err := register(sizes, first)
	if err == nil {
		err = d.bindQueues(ctx, queues, paired)
	}
	if err != nil {
		return nil, err
	}
	return queues, nil
}

// bindQueues closes the queues unless it can bind them all.
//
// Zero-copy takes an RX and a TX queue, so it is for the first paired queues
// only. Those that attaching added don't count: they are gone after a detach, too
// soon for the driver to let go of the frames.
func (d *device) bindQueues(ctx context.Context, queues []*queue, paired int) error {
	wait := busyWait
	if d.mode.ZeroCopy {
		wait = releaseWait
	}
	for _, q := range queues {
		// With NoWakeup one endpoint's full ring does not stop the driver, and the plan
		// has the frames that keep it from spinning.
		zero := d.mode.ZeroCopy && q.id < paired
		mode := xdp.Mode{ZeroCopy: zero, NoWakeup: zero, MultiBuffer: d.mode.multiBuffer}
		if err := retry(ctx, wait, unix.EBUSY, func() error { return q.umem.Bind(d.link.Index, q.id, mode) }); err != nil {
			d.closeQueues(queues, new(sync.WaitGroup))
			return err
		}
		q.zeroCopy = zero
	}
	if err := sizeBatches(queues); err != nil {
		d.closeQueues(queues, new(sync.WaitGroup))
		return err
	}
	return nil
}

// sizeBatches opens and closes a TX socket with room for all frames of each zero-copy
// queue. The kernel sizes the array in which a driver takes a batch by the queue's
// first TX ring, and later fills it from all its rings without checking the length.
func sizeBatches(queues []*queue) error {
	var closing sync.WaitGroup
	defer closing.Wait()
	for _, q := range queues {
		if !q.zeroCopy || len(q.done) == 0 {
			continue
		}
		first, err := q.umem.OpenTX(powerOfTwo(len(q.done)))
		if err != nil {
			return err
		}
		closing.Go(func() { _ = first.Close() })
	}
	return nil
}

// closeQueues works in parallel, as each close waits out an RCU grace period. The
// sockets on the queues are gone once closed is done.
//
// It also waits until the driver has let go of the zero-copy UMEMs, which it does
// in the background. Without a program virtio-net turns offloads back on, and
// loses the kernel's packets that arrive in such frames.
func (d *device) closeQueues(queues []*queue, closed *sync.WaitGroup) {
	var all sync.WaitGroup
	for _, q := range queues {
		all.Go(func() {
			_ = q.umem.Close()
			closed.Wait()
			if q.zeroCopy && d.host.Do(func() error { return awaitFree(d.link.Index, q.id) }) != nil {
				time.Sleep(busyWait / 10) // it cannot be asked, as privileges were dropped
			}
		})
	}
	all.Wait()
}

// awaitFree asks in the only way there is: by binding the queue.
func awaitFree(index, queue int) error {
	probe, err := xdp.NewUMEM(xdp.UMEMConfig{Frames: 1, FrameSize: 4096, Fill: 1, Completion: 1})
	if err != nil {
		return err
	}
	_ = retry(context.Background(), releaseWait, unix.EBUSY, func() error { return probe.Bind(index, queue, xdp.Mode{}) })
	return probe.Close()
}

// maxFrames returns the longest frames that can be received and sent.
func (m Mode) maxFrames(frameSize int) (rx, tx int) {
	parts := 1
	switch {
	case m.multiBuffer && m.ZeroCopy:
		parts = 4 // what every driver with multi-buffer takes
	case m.multiBuffer:
		parts = 16 // within MAX_SKB_FRAGS
	}
	return parts * (frameSize - headroom), parts * frameSize
}
