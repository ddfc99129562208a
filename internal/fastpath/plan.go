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
	minDefaultRxRing = 256
	// defaultRxFrames is what an endpoint gets on all queues together.
	defaultRxFrames = 4096
	// manyEndpointsMemory is what the default rings of more than defaultEndpoints
	// shrink to fit in.
	manyEndpointsMemory = 128 << 20

	copyFrameSize = 2048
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
}

// newPlan is for copy mode, on an interface with that many queues.
func newPlan(r Request, queues, txQueues int) plan {
	most := cmp.Or(r.Queues, maxQueues)
	queues = min(queues, most)
	rx := min(max(defaultRxFrames/powerOfTwo(queues), minDefaultRxRing), maxDefaultRxRing)
	p := plan{
		queues: queues, txQueues: min(queues, txQueues), mostQueues: most, frameSize: copyFrameSize,
		rx: cmp.Or(r.RxRing, rx), tx: cmp.Or(r.TxRing, defaultTxRing), endpoints: cmp.Or(r.Endpoints, defaultEndpoints),
		fixedRX: r.RxRing != 0, fixedTX: r.TxRing != 0, fixedEnd: r.Endpoints != 0,
	}
	for p.endpoints > defaultEndpoints && p.memory() > manyEndpointsMemory {
		switch canRX, canTX := !p.fixedRX && p.rx > block, !p.fixedTX && p.tx > block; {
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

// txFrames is how many the UMEM of a queue has.
func (p plan) txFrames(queue int) int {
	if queue >= p.txQueues {
		return 0
	}
	return (p.endpoints + p.txQueues - 1) / p.txQueues * p.tx
}

func (p plan) memory() uint64 {
	return (uint64(p.txQueues)*uint64(p.txFrames(0)) + uint64(p.queues)*uint64(p.endpoints*p.rx+p.spare)) * uint64(p.frameSize)
}

// shrink lowers a size that the caller left open, if there is one.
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
