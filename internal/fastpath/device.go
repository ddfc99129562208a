// Package fastpath holds what the endpoints of a process share on one interface:
// the XDP program, a UMEM for each queue, and the quotas of their frames. An
// endpoint's share is a Lease.
//
// # Drivers
//
// Only veth, virtio-net, igb and e1000e have run. The tests simulate what was read in the
// source of other drivers:
//
//   - ixgbe: a stop at a full RX ring, late completions, and the advice on the MTU.
//   - i40e and ice: a poll that ends at a full ring, late completions, and the TX batch;
//     on ice also the carrier's loss, and kicks that poll.
//   - mlx5: its RX ring's size.
//   - ENA and gve: the advice, and ENA's refusal.
//   - hv_netvsc: a virtual function, and the advice on LRO.
//
// Link resets, missing NAPI IDs, the other limits on the MTU, mlx5's offloads, gve's queue
// formats and zero-copy, and the loss of a virtual function's frames were only read.
//
// After SIGKILL in zero-copy, virtio-net may drop a few packets and log "bad gso".
package fastpath

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/bpf"
	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/host"
)

const (
	// busyWait outlasts the kernel's release of what a closed socket or a dead
	// process held.
	busyWait = time.Second
	// releaseWait outlasts a driver's reset of a zero-copy queue.
	releaseWait = 5 * time.Second
)

// Request is what an endpoint asks for. Zero sizes mean the defaults. The first
// request on an interface fixes the room for the others.
type Request struct {
	Host                              *host.Host
	Link                              *host.Link
	Member                            *host.Link // one of MembersOf Link, or nil without a bond
	Queues, RxRing, TxRing, Endpoints int
	NoZeroCopy, TrustZeroCopy         bool
	// BusyPoll says that the endpoint runs the driver's poll loop.
	BusyPoll bool
	// Generic allows generic mode, where the driver refuses native XDP.
	Generic bool
	// Pin is a folder on bpffs in which the program outlives the process, or "".
	Pin string
	// Yields lets the program leave a veth while it does harm there.
	Yields bool
	// Earned is for an endpoint that has not named the interface. It attaches only where
	// that resets no link, and gives its place to one that names it or is busier. Rate is
	// its traffic, in datagrams a second.
	Earned bool
	Rate   float64
	// Merged counts the datagrams that the endpoint's socket got in GSO runs. It may be nil.
	Merged *atomic.Uint64
	// BySocket, unless nil, counts what the endpoint has read from its socket, and what that has dropped.
	BySocket func() (read, dropped uint64)
	// After is the error of the last try, if nobody has asked for this one. Then
	// Acquire attaches only if what caused that error may have changed.
	After error
}

// Mode says how the fast path runs on an interface.
type Mode struct {
	Native, ZeroCopy bool
	Reason           string // why not better
	Virtual          bool   // checksums may arrive unfinished
	multiBuffer      bool
	inPlace          bool // the device reads TX frames from the UMEM in copy mode too
}

type deviceKey struct {
	host *host.Host
	life *host.Life // a later interface can have the same index
}

// device is the fast path of one interface, from attaching to detaching.
type device struct {
	deviceKey
	link *host.Link

	users  int  // guarded by devices, as is ending
	ending bool // it takes no new users
	// Each is closed when that step is over. stopped ends the watcher.
	opened, stopped, closed chan struct{}
	background              sync.WaitGroup // the watcher, and leases that are being released
	closing                 sync.WaitGroup // the RX sockets of released leases

	// These are fixed once it is open.
	program    *bpf.Program
	pin        string // its folder, or ""
	mode       Mode
	stride     int // XSKMAP entries per lease
	pool       *pool
	conditions conditions

	guard    *guard
	filters  filters
	detached atomic.Bool // by somebody else
}

var devices = struct {
	sync.Mutex
	open map[deviceKey]*device
}{open: map[deviceKey]*device{}}

// Acquire returns a share of the fast path on r.Link, and attaches if it is the
// first. It waits for the kernel, which ctx cannot always interrupt. Its error is
// one line, with the cause and the remedy.
func Acquire(ctx context.Context, r Request) (lease *Lease, err error) {
	link, err := DeviceOf(r.Host, r.Link, r.Member)
	if err != nil {
		return nil, err
	}
	d, err := join(ctx, r, link)
	if err != nil {
		return nil, explain(err, link.Name)
	}
	err = r.Host.Do(func() (err error) {
		if err = d.checkPin(r); err == nil {
			lease, err = d.lend(ctx, r)
		}
		return err
	})
	if err != nil {
		err = explain(err, link.Name)
		if closed := d.leave(); closed != nil {
			<-closed
			if !errors.Is(err, unix.ENOBUFS) { // which is no room beside others that have just left
				err = d.conditions.blame(err)
			}
		}
		return nil, err
	}
	return lease, nil
}

// join returns link's device, open and with one more user.
func join(ctx context.Context, r Request, link *host.Link) (*device, error) {
	for {
		d, first, joined := find(deviceKey{r.Host, link.Life}, link)
		switch {
		case first:
			return d, d.start(ctx, r)
		case joined:
			<-d.opened
			if d.pool != nil && d.stillAttached() {
				return d, nil
			}
			d.leave()
		}
		select {
		case <-d.closed:
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(4 * releaseWait):
			return nil, advice.Add(unix.ETIMEDOUT, fmt.Sprintf("the earlier rings on %s are still in use: return from Recv's function, and try again", link.Name))
		}
	}
}

func find(key deviceKey, link *host.Link) (d *device, first, joined bool) {
	devices.Lock()
	defer devices.Unlock()
	d = devices.open[key]
	first = d == nil
	if first {
		d = &device{deviceKey: key, link: link, opened: make(chan struct{}), stopped: make(chan struct{}), closed: make(chan struct{})}
		d.guard = newGuard(d)
		devices.open[key] = d
		key.host.Retain()
	}
	if !d.ending {
		d.users++
	}
	return d, first, !d.ending
}

// start opens the device for its first user, or leaves nothing attached.
func (d *device) start(ctx context.Context, r Request) error {
	err := r.Host.Do(func() error { return d.open(ctx, r) })
	if err == nil {
		d.background.Go(d.watch)
		if d.guarded() {
			d.background.Go(d.guard.run)
		}
		close(d.opened)
		return nil
	}
	d.end()
	d.detach()
	close(d.opened)
	d.leave()
	return err
}

// end turns new users away. They wait for the device to close, and open another.
func (d *device) end() {
	devices.Lock()
	defer devices.Unlock()
	d.ending = true
}

// leave never waits. For the last user it returns a channel that is closed once
// the program is detached, and for the others nil.
func (d *device) leave() <-chan struct{} {
	devices.Lock()
	defer devices.Unlock()
	if d.users--; d.users > 0 {
		return nil
	}
	d.ending = true
	close(d.stopped)
	go func() {
		d.background.Wait()
		d.detach()
		devices.Lock()
		delete(devices.open, d.deviceKey)
		devices.Unlock()
		d.host.Close()
		close(d.closed)
	}()
	return d.closed
}

func (d *device) name() string { return d.host.Current(d.link).Name }
