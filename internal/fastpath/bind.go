package fastpath

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sys/unix"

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
func shunZeroCopy(r Request, d nic.Driver) string {
	switch {
	case r.NoZeroCopy:
		return "Config.NoZeroCopy is set"
	case !r.TrustZeroCopy && LosesInZeroCopy(d.Name):
		return "as a module, " + d.Name + " can lose every datagram in zero-copy: set Config.TrustZeroCopy if your kernel is mended"
	}
	return ""
}

// bind tries zero-copy unless it is shunned, then copy mode.
func (d *device) bind(ctx context.Context, sizes plan, shunned string) error {
	switch {
	case !d.mode.Native:
	case shunned != "":
		d.mode.Reason = "copy mode: " + shunned
	case d.link.Kind != "":
		d.mode.Reason = fmt.Sprintf("copy mode: %s has no zero-copy", d.link.Kind)
	default:
		// Some drivers cut frames short in smaller chunks. The spare frames keep
		// the kernel's own traffic going when every endpoint's ring is full.
		zero := sizes
		zero.frameSize, zero.spare = 4096, 256
		mode := xdp.Mode{ZeroCopy: true, MultiBuffer: d.link.MTU+overhead > zero.frameSize-headroom}
		err := d.bindLargest(ctx, zero, mode)
		if err == nil || errors.Is(err, unix.EBUSY) || ctx.Err() != nil {
			return err
		}
		d.mode.Reason = fmt.Sprintf("copy mode: %s refuses zero-copy (%v)", d.link.Name, errno(err))
	}
	return d.bindLargest(ctx, sizes, xdp.Mode{MultiBuffer: KernelAtLeast(6, 6)})
}

// bindLargest binds every queue with the largest plan that can be locked in memory.
func (d *device) bindLargest(ctx context.Context, sizes plan, mode xdp.Mode) error {
	if err := sizes.fit(); err != nil {
		return err
	}
	d.mode.ZeroCopy, d.mode.multiBuffer = mode.ZeroCopy, mode.MultiBuffer
	// The user's other UMEMs count against the same limit.
	for try := 0; ; try++ {
		queues, err := d.openQueues(ctx, sizes, 0, sizes.txQueues)
		if err == nil {
			d.pool = newPool(sizes, queues)
		}
		if !errors.Is(err, unix.ENOBUFS) || try >= patientTries && !sizes.shrink() {
			return err
		}
		if time.Sleep(unchargeWait); ctx.Err() != nil {
			return ctx.Err()
		}
	}
}

// openQueues returns the plan's queues from first on, all of them or none.
//
// Zero-copy takes an RX and a TX queue, so it is for the first paired queues
// only. Those that attaching added don't count: they are gone after a detach, too
// soon for the driver to let go of the frames.
func (d *device) openQueues(ctx context.Context, sizes plan, first, paired int) (queues []*queue, err error) {
	defer func() {
		if err != nil {
			d.closeQueues(queues, new(sync.WaitGroup))
		}
	}()
	// All are registered before any is bound, as an unbound UMEM is released sooner.
	for id := first; id < sizes.queues; id++ {
		q, err := newQueue(sizes, id)
		if err != nil {
			return queues, err
		}
		queues = append(queues, q)
	}
	wait := busyWait
	if d.mode.ZeroCopy {
		wait = releaseWait
	}
	for _, q := range queues {
		mode := xdp.Mode{ZeroCopy: d.mode.ZeroCopy && q.id < paired, MultiBuffer: d.mode.multiBuffer}
		if err := retry(ctx, wait, unix.EBUSY, func() error { return q.umem.Bind(d.link.Index, q.id, mode) }); err != nil {
			return queues, err
		}
		q.zeroCopy = mode.ZeroCopy
	}
	return queues, nil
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
