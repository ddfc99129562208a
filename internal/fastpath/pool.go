package fastpath

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/notify"
)

// vacancyWait is how long a freed place is kept from endpoints that fell back, for
// a program that closes one endpoint to open another.
const vacancyWait = time.Second

// pool deals a device's frames to its leases.
type pool struct {
	plan plan // as at opening
	// generic is the driver's refusal of native mode, for requests that take no other.
	generic error
	evicted atomic.Pointer[error] // why this process gave the interface up

	mu         sync.Mutex // never held while the kernel may wait
	queues     []*queue   // only ever appended to
	shortfall  string     // why the interface's later queues are not among them
	tenants    []*tenant  // by slot; nil where it is free
	claimed    int        // the RX quotas together
	ringGrowth int        // of the NIC's RX rings, since opening
	returning  int        // shares that a release is about to give back
	vacated    time.Time
	returned   notify.Signal
}

// share is what one lease has of a pool.
type share struct {
	slot, quota       int
	txQueue           *queue
	txFirst, txFrames int
}

func newPool(sizes plan, queues []*queue) *pool {
	return &pool{plan: sizes, queues: queues, tenants: make([]*tenant, sizes.endpoints)}
}

// take waits for shares that are on their way back before it gives up.
func (p *pool) take(ctx context.Context, r Request, t *tenant) (share, error) {
	if p.generic != nil && !r.Generic {
		return share{}, p.generic
	}
	for {
		returned := p.returned.Next()
		s, ok, later := p.tryTake(r, t)
		if ok {
			return s, nil
		}
		var patience <-chan time.Time
		if !later && p.couldHold(r) && p.displace(t) {
			r.Host.Changed.Notify()
			r.After = nil // the place that is about to be free is this request's
			later, patience = true, time.After(busyWait)
		}
		if !later {
			return s, advice.Add(unix.ENOBUFS, fmt.Sprintf(
				"%s has room for %d endpoints with RxRing %d and TxRing %d, and none left for this one: raise Config.Endpoints on the first that opens (and `ulimit -l`), or use the kernel path",
				r.Link.Name, p.plan.endpoints, p.plan.rx, p.plan.tx))
		}
		select {
		case <-returned:
		case <-patience:
		case <-ctx.Done():
			return s, ctx.Err()
		}
	}
}

func (p *pool) tryTake(r Request, t *tenant) (s share, ok, later bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if r.After != nil && time.Since(p.vacated) < vacancyWait {
		return s, false, false
	}
	s = share{slot: slices.Index(p.tenants, nil), quota: cmp.Or(r.RxRing, p.plan.rx), txFrames: cmp.Or(r.TxRing, p.plan.tx)}
	if s.slot < 0 || p.claimed+s.quota > p.plan.endpoints*p.plan.rx {
		return s, false, p.returning > 0
	}
	// Starting at the slot spreads the leases over the TX queues.
	for i := range p.plan.txQueues {
		s.txQueue = p.queues[(s.slot+i)%p.plan.txQueues]
		s.txFirst = s.txQueue.lendFrames(s.txFrames)
		if s.txFirst >= 0 {
			p.tenants[s.slot], p.claimed = t, p.claimed+s.quota
			p.circulate()
			return s, true, false
		}
	}
	return s, false, p.returning > 0
}

func (p *pool) circulate() {
	for _, q := range p.queues {
		q.circulate(min(p.claimed+p.ringGrowth, p.plan.endpoints*p.plan.rx))
	}
}

// followRing circulates more frames after an operator has enlarged the NIC's RX
// rings, as far as no quota has claimed them.
func (p *pool) followRing(frames int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.plan.zeroCopy {
		p.ringGrowth = max(frames+driverSlack-p.plan.spare, 0)
		p.circulate()
	}
}

// expect announces a giveBack.
func (p *pool) expect(s share) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.returning++
	p.tenants[s.slot].displaced.Store(true) // so that nobody waits for it a second time
}

func (p *pool) giveBack(s share) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.tenants[s.slot], p.vacated = nil, time.Now()
	p.claimed -= s.quota
	p.returning--
	s.txQueue.markLent(s.txFirst, s.txFrames, false)
	p.returned.Notify()
}

// extend adds queues, or says why it could not.
func (p *pool) extend(queues []*queue, shortfall string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.queues, p.shortfall = append(p.queues, queues...), shortfall
	p.circulate()
}

func (p *pool) state() (queues []*queue, shortfall string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.queues, p.shortfall
}

// couldHold reports whether r would fit if the pool were empty.
func (p *pool) couldHold(r Request) bool {
	return r.RxRing <= p.plan.endpoints*p.plan.rx && r.TxRing <= p.plan.txFrames(0)
}
