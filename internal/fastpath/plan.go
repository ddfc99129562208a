package fastpath

import (
	"cmp"
	"errors"
	"fmt"
	"math/bits"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/host"
)

const (
	defaultEndpoints = 8
	defaultTxRing    = 256
	maxDefaultRxRing = 2048
	// minDefaultRxRing is the burst of small datagrams that a socket's default buffer holds.
	minDefaultRxRing = 256
	// defaultRxFrames is what an endpoint gets on all queues together.
	defaultRxFrames = 4096
	// manyEndpointsMemory is what the default rings of more than defaultEndpoints
	// shrink to fit in.
	manyEndpointsMemory = 128 << 20

	copyFrameSize = 2048
	// Some drivers cut frames short in smaller chunks than these.
	zeroCopyFrameSize = 4096
	// zeroCopyTxRing covers completions that interrupt moderation makes 126 µs late,
	// at 15 million datagrams a second.
	zeroCopyTxRing = 2048
	// largestUsualRing stands in for the RX ring of a driver that won't say.
	largestUsualRing = 2048
	// driverSlack is for frames that a driver has taken off its ring and not yet passed on.
	driverSlack = 256
)

// ErrTooLarge is in the error for sizes that the caller chose and that would take
// more than half of the memory.
var ErrTooLarge = fmt.Errorf("%w", unix.ENOMEM)

// plan sizes the UMEMs.
type plan struct {
	queues, txQueues           int
	mostQueues                 int // also after the interface has got more
	driversTX                  int // TX queues that attaching added
	rx, tx, endpoints          int
	fixedRX, fixedTX, fixedEnd bool // the caller chose them
	frameSize                  int
	spare                      int // RX frames beyond all quotas
	zeroCopy                   bool
	node                       int // the NIC's NUMA node, or -1
}

// newPlan is for copy mode, on an interface with that many queues.
func newPlan(r Request, queues, txQueues int) plan {
	most := cmp.Or(r.Queues, maxQueues)
	queues = min(queues, most)
	rx := min(max(defaultRxFrames/powerOfTwo(queues), minDefaultRxRing), maxDefaultRxRing)
	p := plan{
		queues: queues, txQueues: min(queues, txQueues), mostQueues: most, frameSize: copyFrameSize, node: -1,
		rx: cmp.Or(r.RxRing, rx), tx: cmp.Or(r.TxRing, defaultTxRing), endpoints: cmp.Or(r.Endpoints, defaultEndpoints),
		fixedRX: r.RxRing != 0, fixedTX: r.TxRing != 0, fixedEnd: r.Endpoints != 0,
	}
	return p.forMany()
}

// inZeroCopy returns the plan for a NIC whose RX queues each hold ring frames.
//
// The spare frames fill that ring even when every endpoint's own is full. So the
// kernel's traffic goes on, and the driver never polls in vain for frames.
func (p plan) inZeroCopy(ring int) plan {
	p.zeroCopy, p.frameSize, p.spare = true, zeroCopyFrameSize, cmp.Or(ring, largestUsualRing)+driverSlack
	if !p.fixedTX {
		p.tx = zeroCopyTxRing
	}
	return p.forMany()
}

// forMany lowers the default rings of more than defaultEndpoints.
func (p plan) forMany() plan {
	for p.endpoints > defaultEndpoints && p.memory()-p.spareMemory() > p.manyMemory() {
		switch canRX, canTX := !p.fixedRX && p.rx > minDefaultRxRing, !p.fixedTX && p.tx > block; {
		case canRX && (p.rx >= p.tx || !canTX):
			p.rx /= 2
		case canTX:
			p.tx /= 2
		default:
			return p
		}
	}
	return p
}

// manyMemory is what those rings shrink to fit in. In zero-copy mode that leaves an
// endpoint on each queue its whole TX ring.
func (p plan) manyMemory() uint64 {
	if p.zeroCopy {
		return 2*manyEndpointsMemory + uint64(p.sendingQueues())*zeroCopyTxRing*zeroCopyFrameSize
	}
	return manyEndpointsMemory
}

// sendingQueues is how many queues have TX frames. Zero-copy's large rings are only
// on those that an endpoint will send on.
func (p plan) sendingQueues() int {
	if p.zeroCopy {
		return min(p.txQueues, p.endpoints)
	}
	return p.txQueues
}

// txFrames is how many the UMEM of a queue has.
func (p plan) txFrames(queue int) int {
	if queue >= p.sendingQueues() {
		return 0
	}
	return (p.endpoints + p.txQueues - 1) / p.txQueues * p.tx
}

func (p plan) memory() uint64 {
	frames := uint64(p.sendingQueues())*uint64(p.txFrames(0)) + uint64(p.queues)*uint64(p.endpoints*p.rx)
	return frames*uint64(p.frameSize) + p.spareMemory()
}

func (p plan) spareMemory() uint64 { return uint64(p.queues) * uint64(p.spare) * uint64(p.frameSize) }

// least returns the plan after all shrinking.
func (p plan) least() plan {
	for {
		if !p.shrink() {
			return p
		}
	}
}

// shrink lowers a size that the caller left open, if there is one.
func (p *plan) shrink() bool {
	switch canRX, canTX := !p.fixedRX && p.rx > minDefaultRxRing, !p.fixedTX && p.tx > defaultTxRing; {
	case canRX && (p.rx >= p.tx || !canTX):
		p.rx /= 2
	case canTX:
		p.tx /= 2
	case !p.fixedEnd && p.endpoints > 1:
		p.endpoints--
	case !p.fixedRX && p.endpoints > defaultEndpoints && p.rx > block:
		p.rx /= 2
	default:
		return false
	}
	return true
}

// fit shrinks the plan until it passes check, if it can.
func (p *plan) fit() error {
	limits := memoryLimits()
	err := p.check(limits)
	for err != nil && p.shrink() {
		err = p.check(limits)
	}
	return err
}

// limits bound the memory of one interface's UMEMs.
type limits struct{ lockable, share uint64 }

// memoryLimits allows half of what the host or the cgroup has. A UMEM cannot be
// swapped, and registering one that does not fit calls the OOM killer.
func memoryLimits() limits {
	total := uint64(unix.RLIM_INFINITY)
	for _, provider := range []memlimit.Provider{memlimit.FromSystem, memlimit.FromCgroup} {
		if n, err := provider(); err == nil {
			total = min(total, n)
		}
	}
	return limits{Lockable(), total / 2}
}

func (p plan) check(l limits) error {
	need := p.memory()
	switch {
	case need > l.lockable:
		return unix.ENOBUFS
	case need <= l.share:
		return nil
	}
	cause := errors.Unwrap(ErrTooLarge)
	if p.fixedRX || p.fixedTX || p.fixedEnd {
		cause = ErrTooLarge
	}
	return advice.Add(cause, fmt.Sprintf(
		"the rings would lock %d MiB, and half of the host's or the cgroup's memory is %d MiB: lower Config.Endpoints, RxRing, TxRing or Queues", need>>20, l.share>>20))
}

// Lockable is the most memory that the calling thread may lock.
func Lockable() uint64 {
	var limit unix.Rlimit
	if host.Capable(unix.CAP_IPC_LOCK) || unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) != nil {
		return unix.RLIM_INFINITY
	}
	return limit.Cur
}

func powerOfTwo(atLeast int) int { return 1 << bits.Len(uint(max(atLeast, 1)-1)) }

// CheckSizes refuses sizes that would be too large on any interface.
func CheckSizes(r Request) error {
	p := newPlan(r, 1, 1).least()
	if p.memory() <= manyEndpointsMemory { // which spares most callers the reading of the limits
		return nil
	}
	return p.check(limits{unix.RLIM_INFINITY, memoryLimits().share})
}
