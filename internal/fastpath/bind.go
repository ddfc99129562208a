package fastpath

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/bits"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/host"
	"github.com/xdpfab/xdpfab/xdp"
)

const (
	defaultEndpoints = 8
	defaultTxRing    = 256
	maxDefaultRxRing = 2048
	minDefaultRxRing = 256
	// defaultRxFrames is what an endpoint gets on all queues together.
	defaultRxFrames = 4096

	// headroom is what the kernel keeps free before a received frame.
	headroom = 256
	// overhead is the Ethernet header with a VLAN tag.
	overhead = 18
)

// plan sizes the UMEMs.
type plan struct {
	queues, txQueues  int
	rx, tx, endpoints int
	fixedRX, fixedEnd bool // the caller chose them
	frameSize         int
	spare             int // RX frames beyond all quotas
}

func newPlan(r Request, queues, txQueues int) plan {
	rx := min(max(defaultRxFrames/powerOfTwo(queues), minDefaultRxRing), maxDefaultRxRing)
	return plan{
		queues: queues, txQueues: min(queues, txQueues),
		rx: cmp.Or(r.RxRing, rx), tx: cmp.Or(r.TxRing, defaultTxRing), endpoints: cmp.Or(r.Endpoints, defaultEndpoints),
		fixedRX: r.RxRing != 0, fixedEnd: r.Endpoints != 0,
	}
}

// shrink halves a size that the caller left open, to fit RLIMIT_MEMLOCK.
func (p *plan) shrink() bool {
	switch {
	case !p.fixedRX && p.rx > minDefaultRxRing:
		p.rx /= 2
	case !p.fixedEnd && p.endpoints > 1:
		p.endpoints--
	default:
		return false
	}
	return true
}

func powerOfTwo(atLeast int) int { return 1 << bits.Len(uint(max(atLeast, 1)-1)) }

// shunZeroCopy returns why zero-copy is not to be tried, if there is a reason.
func shunZeroCopy(r Request, d driver) string {
	switch {
	case r.NoZeroCopy:
		return "Config.NoZeroCopy is set"
	case !r.TrustZeroCopy && LosesInZeroCopy(d.name):
		return "as a module, " + d.name + " can lose every datagram in zero-copy: set Config.TrustZeroCopy if your kernel is mended"
	}
	return ""
}

// bind tries zero-copy unless it is shunned, then copy mode.
func (p *port) bind(ctx context.Context, device *host.Link, plan plan, shunned string) error {
	switch {
	case !p.mode.Native:
	case shunned != "":
		p.mode.Reason = "copy mode: " + shunned
	case device.Kind != "":
		p.mode.Reason = fmt.Sprintf("copy mode: %s has no zero-copy", device.Kind)
	default:
		// Some drivers cut frames short in smaller chunks. The spare frames keep
		// the kernel's own traffic going when every endpoint's ring is full.
		zero := plan
		zero.frameSize, zero.spare = 4096, 256
		mode := xdp.Mode{ZeroCopy: true, MultiBuffer: device.MTU+overhead > zero.frameSize-headroom}
		err := p.fit(ctx, zero, mode)
		if err == nil || errors.Is(err, unix.EBUSY) || ctx.Err() != nil {
			return err
		}
		p.mode.Reason = fmt.Sprintf("copy mode: %s refuses zero-copy (%v)", device.Name, errno(err))
	}
	plan.frameSize = 2048
	return p.fit(ctx, plan, xdp.Mode{MultiBuffer: KernelAtLeast(6, 6)})
}

// register comes before any bind, as an unbound UMEM is released sooner.
func (p *port) register(plan plan) error {
	p.plan = plan
	for i := range plan.queues {
		tx := 0
		if i < plan.txQueues {
			tx = (plan.endpoints + plan.txQueues - 1) / plan.txQueues * plan.tx
		}
		q, err := newQueue(plan, tx)
		if err != nil {
			return err
		}
		p.queues = append(p.queues, q)
	}
	return nil
}

func (p *port) bindQueues(ctx context.Context, mode xdp.Mode) error {
	p.mode.ZeroCopy, p.mode.multiBuffer = mode.ZeroCopy, mode.MultiBuffer
	wait := busyWait
	if mode.ZeroCopy {
		wait = releaseWait
	}
	for i, q := range p.queues {
		// Zero-copy takes a pair of queues. And those that attaching added are gone
		// after a detach, too soon for the driver to let go of the frames.
		mode.ZeroCopy = mode.ZeroCopy && i < p.plan.txQueues
		if err := retry(ctx, wait, unix.EBUSY, func() error { return q.umem.Bind(p.index, i, mode) }); err != nil {
			return err
		}
	}
	return nil
}

// closeQueues works in parallel, as each close waits out an RCU grace period.
func (p *port) closeQueues() {
	var all sync.WaitGroup
	for _, q := range p.queues {
		all.Go(func() { _ = q.umem.Close() })
	}
	all.Wait()
	p.queues = nil
}

// awaitDriver waits until the driver has let go of the closed zero-copy UMEMs,
// which it does in the background. Without a program virtio-net turns offloads
// back on, and loses the kernel's packets that arrive in such frames.
func (p *port) awaitDriver() {
	var all sync.WaitGroup
	for queue := range p.plan.txQueues {
		all.Go(func() {
			if p.host.Do(func() error { return awaitFree(p.index, queue) }) != nil {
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
func (p *port) maxFrames() (rx, tx int) {
	parts := 1
	switch {
	case p.mode.multiBuffer && p.mode.ZeroCopy:
		parts = 4 // what every driver with multi-buffer takes
	case p.mode.multiBuffer:
		parts = 16 // within MAX_SKB_FRAGS
	}
	return parts * (p.plan.frameSize - headroom), parts * p.plan.frameSize
}
