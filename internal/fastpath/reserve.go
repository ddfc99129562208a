package fastpath

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/host/nic"
)

// reservation is memory that was locked before attaching. All processes of a user
// share the memlock limit, and only registering a UMEM shows what they have left.
type reservation struct {
	wish, sizes plan // before and after shrinking
	queues      []*queue
}

// reserve fails if the rings would not fit in any mode, so that the NIC is not
// reset for nothing.
func (d *device) reserve(ctx context.Context, r Request, t nic.Traits) (*reservation, error) {
	wish := newPlan(r, t.RX, t.TX)
	wish.node = t.Node
	if err := wish.least().check(memoryLimits()); err != nil {
		return nil, err
	}
	held := new(reservation)
	if Lockable() == unix.RLIM_INFINITY {
		return held, nil
	}
	// Where there is a program already, attaching resets nothing. Its owner may also
	// hold the memory, and the error should name the program.
	if now, err := d.host.ReadLink(ctx, d.link.Index); err == nil && now.XDP {
		return held, nil
	}
	if shunZeroCopy(r, t, d.link) == "" && held.take(ctx, wish.inZeroCopy(t.RxRing)) == nil {
		return held, nil
	}
	return held, held.take(ctx, wish)
}

// take registers the largest plan that can be locked.
func (h *reservation) take(ctx context.Context, wish plan) (err error) {
	h.wish, h.sizes = wish, wish
	if err := h.sizes.fit(); err != nil {
		return err
	}
	for try := 0; ; try++ {
		h.queues, err = register(h.sizes, 0)
		if !errors.Is(err, unix.ENOBUFS) || try >= patientTries && !h.sizes.shrink() {
			return err
		}
		time.Sleep(unchargeWait)
		if ctx.Err() != nil {
			return ctx.Err()
		}
	}
}

// claim hands over the memory for wish: what is held, or else new memory.
func (h *reservation) claim(ctx context.Context, wish plan) (plan, []*queue, error) {
	if h.queues != nil && wish.zeroCopy && !h.wish.zeroCopy {
		return wish, nil, unix.ENOBUFS // as reserve found
	}
	if h.queues == nil || h.wish != wish {
		h.release()
		if err := h.take(ctx, wish); err != nil {
			return wish, nil, err
		}
	}
	queues := h.queues
	h.queues = nil
	return h.sizes, queues, nil
}

func (h *reservation) release() {
	unregister(h.queues)
	h.queues = nil
}

// register returns the plan's queues from first on, unbound: all of them or none.
func register(sizes plan, first int) (queues []*queue, err error) {
	for id := first; id < sizes.queues; id++ {
		q, err := newQueue(sizes, id)
		if err != nil {
			unregister(queues)
			return nil, err
		}
		queues = append(queues, q)
	}
	return queues, nil
}

func unregister(queues []*queue) {
	for _, q := range queues {
		_ = q.umem.Close()
	}
}
