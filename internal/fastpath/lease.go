package fastpath

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/batch"
	"github.com/xdpfab/xdpfab/internal/host/sources"
	"github.com/xdpfab/xdpfab/internal/valve"
	"github.com/xdpfab/xdpfab/xdp"
)

// Lease is one endpoint's share of an interface's fast path. It is safe for
// concurrent use, and a method waits for the kernel only where it says so.
type Lease struct {
	Mode
	TX       batch.Ring
	MaxFrame int // the longest that TX takes
	// InRuns counts the datagrams of its RX rings that look like the pieces of GSO sends.
	InRuns atomic.Uint64

	device *device
	pool   *pool
	filter *filter
	share  share
	sender *reopener
	tenant *tenant

	busyPoll bool
	// overruled names the settings that the interface's first endpoint has fixed otherwise.
	overruled string

	// With a SharedSocket, another lease's base can stand for this one's too.
	steeredAt, queues atomic.Int32
	dealing           bool // its base has other leases' sockets; guarded by sharedPorts

	sockets sync.Mutex // held while they are opened or closed
	quiet   bool       // guarded by sockets: Quiesce has run

	mu       sync.Mutex
	rx       []*Receiver // one for each queue
	steering steering
	dropped  uint64 // as last read
	released bool
}

// Receiver is a lease's RX socket on one queue. It has one user at a time.
type Receiver struct {
	Ring   *xdp.Ring[xdp.Desc]
	Valve  *valve.Valve
	Mem    []byte // what the descriptors point into
	FD     int
	socket *xdp.Socket
	queue  *queue
	lease  *Lease
}

// Refill releases the ring's entries from one index to another, with their frames.
func (r *Receiver) Refill(from, to uint32) {
	cost := valve.Cost(r.Ring, from, to)
	r.queue.refill(r.Ring, from, to)
	r.Valve.Credit(cost)
}

// lend runs in the device's namespace.
func (d *device) lend(ctx context.Context, r Request) (*Lease, error) {
	if !r.Yields {
		if err := d.guard.insist(ctx); err != nil {
			return nil, err
		}
	}
	l := &Lease{Mode: d.mode, device: d, pool: d.pool, busyPoll: r.BusyPoll}
	l.tenant = &tenant{yields: r.Yields, inRuns: &l.InRuns, merged: cmp.Or(r.Merged, new(atomic.Uint64)), bySocket: r.BySocket}
	l.tenant.earned.Store(r.Earned)
	l.SetRate(r.Rate)
	s, err := d.pool.take(ctx, r, l.tenant)
	if err != nil {
		if !r.Yields {
			d.guard.relent()
		}
		return nil, err
	}
	tx := &reopener{link: cmp.Or(r.Member, r.Link), zeroCopy: d.mode.ZeroCopy, sender: &sender{
		host: d.host, queue: s.txQueue, first: s.txFirst, done: s.txQueue.done[s.txFirst:][:s.txFrames], inPlace: d.mode.ZeroCopy || d.mode.inPlace,
		polls: d.kicksPoll(r),
	}}
	l.share, l.sender = s, tx
	l.overruled = d.overruled(r)
	l.filter = d.filters.join(r.Link)
	size := d.pool.plan.frameSize
	_, l.MaxFrame = d.mode.maxFrames(size)
	l.TX = batch.Ring{
		Device: tx, Interface: r.Link.Index, Frames: s.txQueue.umem.Mem[s.txFirst*size:][:s.txFrames*size], Addr: uint64(s.txFirst * size),
		FrameSize: size, ZeroCopy: d.mode.ZeroCopy, Exact: KernelAtLeast(6, 18),
		BackPressure: l.Veth(), SeveralQueues: d.pool.plan.queues > 1, Member: r.memberIndex(),
	}
	if err = tx.open(); err == nil {
		err = l.openReceivers()
	}
	if err == nil {
		err = d.catchUp(l.filter)
	}
	if err != nil {
		l.release()
		return nil, err
	}
	return l, nil
}

func (d *device) overruled(r Request) string {
	var names []string
	if r.Queues != 0 && r.Queues != d.pool.plan.mostQueues {
		names = append(names, "Config.Queues")
	}
	if r.Endpoints > d.pool.plan.endpoints {
		names = append(names, "Config.Endpoints")
	}
	if r.NoZeroCopy && d.mode.ZeroCopy {
		names = append(names, "Config.NoZeroCopy")
	}
	if names == nil {
		return ""
	}
	return "an earlier endpoint on the interface overrules " + strings.Join(names, " and ")
}

func (l *Lease) openReceivers() error {
	queues, _ := l.pool.state()
	for _, q := range queues[len(l.RX()):] {
		socket, err := q.umem.OpenRX(l.share.quota)
		if err != nil {
			return err
		}
		v, err := l.device.program.RegisterWithValve(l.base()+q.id, socket.FD(), socket.Ring.Size())
		if err != nil {
			return errors.Join(err, socket.Close())
		}
		l.mu.Lock()
		l.rx = append(l.rx, &Receiver{Ring: socket.Ring, Valve: v, Mem: q.umem.Mem, FD: socket.FD(), socket: socket, queue: q, lease: l})
		l.mu.Unlock()
	}
	return nil
}

func (l *Lease) base() int { return l.share.slot * l.device.stride }

// RX returns a receiver for each queue. The list only ever grows.
func (l *Lease) RX() []*Receiver {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.rx
}

// TakeUpQueues opens receivers on the queues that the interface has gained. If
// there are any, it waits for the kernel.
func (l *Lease) TakeUpQueues() error {
	if queues, _ := l.pool.state(); len(queues) == len(l.RX()) {
		return nil
	}
	l.sockets.Lock()
	defer l.sockets.Unlock()
	if l.quiet {
		return os.ErrClosed
	}
	return l.device.host.Do(l.openReceivers)
}

// Shortcoming says why the lease has less than the best mode, or returns "".
func (l *Lease) Shortcoming() string {
	_, shortfall := l.pool.state()
	if shortfall == "" && l.share.quota < minDefaultRxRing && !l.pool.plan.fixedRX && l.share.quota == l.pool.plan.rx {
		shortfall = fmt.Sprintf("for want of memory an RX ring holds only %d datagrams: lower Config.Endpoints or Queues", l.share.quota)
	}
	reasons := []string{cmp.Or(shortfall, l.Reason), l.overruled}
	if l.pollsNothing() {
		reasons = append(reasons, "Config.BusyPoll does nothing, as the driver gives AF_XDP sockets no NAPI ID on this kernel")
	}
	return strings.Join(slices.DeleteFunc(reasons, func(text string) bool { return text == "" }), "; ")
}

// Sources says which sources the program leaves to the kernel.
func (l *Lease) Sources() *sources.Verdicts { return l.filter.verdicts.Load() }

// Detached reports that somebody has taken the program off the interface. That is
// seen within a second, and host.Changed tells of it.
func (l *Lease) Detached() bool { return l.device.detached.Load() }

// CheckAttached makes Detached true to this moment. It waits for the kernel.
func (l *Lease) CheckAttached() {
	l.sockets.Lock()
	defer l.sockets.Unlock()
	if !l.quiet {
		l.device.stillAttached()
	}
}

// Dropped counts the frames that found no room.
func (l *Lease) Dropped() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.released {
		var sum uint64
		for _, r := range l.rx {
			n, _ := r.socket.Dropped()
			sum += n + r.Valve.Dropped()
		}
		l.dropped = max(l.dropped, sum) // a socket that cannot be asked says 0
	}
	return l.dropped
}

// closers bounds the threads that wait in the closing of a socket.
var closers = make(chan struct{}, 128)

func slowly(closeSocket func()) {
	closers <- struct{}{}
	closeSocket()
	<-closers
}

// AwaitFrames returns once every frame that a program has steered so far is in its
// ring. That takes an RCU grace period.
func AwaitFrames() {
	const global = 1 // MEMBARRIER_CMD_GLOBAL
	if _, _, errno := unix.Syscall(unix.SYS_MEMBARRIER, global, 0, 0); errno != 0 {
		time.Sleep(unchargeWait) // kernels with nohz_full refuse it
	}
}

// Quiesce follows the last use of TX and a Steer for nothing. It waits for the
// kernel, and then no frame arrives any more.
func (l *Lease) Quiesce() {
	l.sockets.Lock()
	defer l.sockets.Unlock()
	l.sender.await()
	switch {
	case l.quiet:
	case l.sender.socket == nil:
		AwaitFrames()
	default:
		slowly(l.sender.close) // which waits out an RCU grace period
	}
	l.quiet = true
}

// Release ends the lease, and leaves the slow part to the background. Call it once,
// after the last use of RX and TX. For the interface's last lease it returns a
// channel that is closed once the program is detached, and for the others nil.
func (l *Lease) Release() <-chan struct{} {
	_ = l.Steer(Target{})
	l.Dropped()
	l.release()
	return l.device.leave()
}

func (l *Lease) release() {
	l.mu.Lock()
	l.released = true
	l.mu.Unlock()
	l.pool.expect(l.share)
	l.device.filters.leave(l.filter)
	l.device.background.Go(func() {
		if !l.tenant.yields {
			l.device.guard.relent()
		}
		l.Quiesce()
		// The other leases get back every frame that was left unread.
		for _, r := range l.RX() {
			r.Refill(r.Ring.Consumed(), r.Ring.Produced())
		}
		l.pool.giveBack(l.share)
		for _, r := range l.RX() {
			l.device.closing.Go(func() { slowly(func() { _ = r.socket.Close() }) })
		}
	})
}
