//go:build linux

package attach

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"

	"github.com/xdpfab/xdpfab/batch"
	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/endpoint"
	"github.com/xdpfab/xdpfab/internal/fastpath"
	"github.com/xdpfab/xdpfab/internal/host"
	"github.com/xdpfab/xdpfab/internal/rxring"
)

// attachment is an endpoint's share of the fast path on one interface: its rings and
// its steering rules. The supervisor's lock guards it.
type attachment struct {
	s      *supervisor
	shift  *shift
	link   *host.Link
	device *host.Link // a bond's member, or else link
	lease  *fastpath.Lease
	rx     []ring // one for each queue

	sending, receiving bool
	steering           atomic.Pointer[error] // the program's failure to take the rules
	rivalled           atomic.Bool           // the kernel serves another socket on the port
	endWatch           func()                // ends the looks for one; may be nil
	counted            uint64                // what the rings had lent at the last look
	refs               atomic.Int32          // one until release, and one for each ring in use
}

type ring struct {
	fd     int
	feed   *rxring.Feed
	source *endpoint.Source
}

func (s *supervisor) newAttachment(sh *shift, sl *slot, lease *fastpath.Lease) *attachment {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.leases = append(s.leases, lease)
	a := &attachment{s: s, shift: sh, link: sh.host.Current(sl.link), device: sl.device(), lease: lease}
	a.refs.Store(1)
	return a
}

func (a *attachment) facts(link *host.Link) *leaseFacts {
	l, device := a.lease, a.shift.host.Current(a.device)
	f := &leaseFacts{harm: l.Harm(), displaced: l.Displaced(), rivalled: a.rivalled.Load(), sources: l.Sources()}
	if l.Detached() {
		f.lost = cmp.Or(l.Eviction(), fmt.Errorf("the XDP program was detached from %s: call Attach to get the fast path back", device.Name))
	}
	if err := a.steering.Load(); err != nil {
		f.steering = *err
	}
	if link.Carrier && device.Carrier {
		a.s.core.Rearrange(func(q *batch.Queue) { f.canSend = q.RingOpen(link.Index, l.TX.Member) })
	}
	return f
}

func (a *attachment) troubled() bool { return a.steering.Load() != nil }

// addTX gives the queue the TX ring, which no path leads to before setSending.
func (a *attachment) addTX() error {
	err := net.ErrClosed
	a.s.core.RouteWrites(true)
	a.s.core.Rearrange(func(q *batch.Queue) {
		if err = a.s.routes.SetFastPath(a.link.Index, a.lease.TX.Member, 0); err == nil {
			q.AddRing(a.lease.TX)
		}
	})
	return err
}

func (a *attachment) setSending(on bool) {
	if on == a.sending {
		return
	}
	a.sending = on
	maxFrame := 0
	if on {
		maxFrame = a.lease.MaxFrame
	}
	a.s.core.Rearrange(func(q *batch.Queue) {
		q.ChangeLanes()
		_ = a.s.routes.SetFastPath(a.link.Index, a.lease.TX.Member, maxFrame) // addTX has had its error
	})
}

// removeTX follows setSending(false). It waits until the datagrams on the ring have
// left, unless the link is gone: then they fail with cause.
func (a *attachment) removeTX(cause error) {
	a.s.core.AwaitRing(a.link.Index, a.lease.TX.Member, func() bool { return a.link.Life.Ended.Load() || a.device.Life.Ended.Load() })
	a.s.core.Rearrange(func(q *batch.Queue) { q.RemoveRing(a.link.Index, a.lease.TX.Member, cause) })
}

// readRings makes the endpoint read the lease's RX rings that it does not read yet.
func (a *attachment) readRings() error {
	s := a.s
	for _, rx := range a.lease.RX()[len(a.rx):] {
		if err := a.shift.sleeper.Add(rx.FD); err != nil {
			return err
		}
		feed := rxring.New(rxring.Config{
			Options: &s.opts, Core: s.core, Socket: s.socket, FD: a.shift.fd, Host: a.shift.host, Link: a.link,
			Invalid: &s.invalid, InRuns: &a.lease.InRuns,
		}, rx)
		a.rx = append(a.rx, ring{rx.FD, feed, s.core.AddRing(&heardFeed{Feed: feed, wall: &s.wall}, feed.Lookout)})
		a.refs.Add(1)
	}
	return nil
}

// newlyReceived counts what the rings have lent since the last call.
func (a *attachment) newlyReceived() uint64 {
	before := a.counted
	a.counted = 0
	for _, r := range a.rx {
		a.counted += r.source.Received()
	}
	return max(a.counted, before) - before
}

// steer gives the XDP program the addresses that the socket would receive on. It
// reports whether the rings were not receiving before.
func (a *attachment) steer(f *facts) (began bool) {
	target := fastpath.Target{
		MAC: f.link.MAC, Queues: len(a.rx), Stamp: f.opts.Timestamps, Shared: a.s.socket.Port, Peer: f.addrs.Peer,
		Yields: !f.addrs.Peer.IsValid() && a.s.socket.Shareable(),
	}
	if p := f.wall.port; p != nil {
		target.Gated4, target.Gated6 = !p.in.Open4, !p.in.Open6
		target.Except = p.in.Except
	}
	locals := []netip.Addr{f.addrs.Local.Addr().WithZone("")}
	if locals[0].IsUnspecified() {
		locals = f.families
	}
	for _, addr := range locals {
		if !addr.IsMulticast() {
			target.Locals = append(target.Locals, netip.AddrPortFrom(addr, f.addrs.Local.Port()))
		}
	}
	a.s.socket.AddGroups(&target, f.link.Index)
	began, a.receiving = !a.receiving, true
	if began {
		defer a.beginMove().Steered()
	}
	a.steering.Store(nil)
	if err := a.lease.Steer(target); err != nil {
		a.steering.Store(new(fmt.Errorf("steer the port on %s: %w: see `xdpfab doctor %s`", f.link.Name, err, advice.Quote(f.link.Name))))
	}
	return began
}

func (a *attachment) unsteer() {
	if !a.receiving {
		return
	}
	a.receiving = false
	defer a.beginMove().Steered()
	_ = a.lease.Steer(fastpath.Target{}) // Release tries again
}

func (a *attachment) beginMove() endpoint.Move {
	var rings []*endpoint.Source
	for _, r := range a.rx {
		rings = append(rings, r.source)
	}
	return a.s.core.BeginMove(rings)
}

// retireRings ends their reading. With keep, what they hold is read later all the same.
func (a *attachment) retireRings(keep bool) {
	for _, r := range a.rx {
		a.shift.sleeper.Forget(r.fd)
		r.source.Retire(keep, func() {
			r.feed.Close()
			a.unref()
		})
	}
}

// release frees the rings once no loan has one. If that is now, it returns what
// Lease.Release does.
func (a *attachment) release(keep bool) <-chan struct{} {
	if a.endWatch != nil {
		a.endWatch()
	}
	a.retireRings(keep)
	return a.unref()
}

func (a *attachment) unref() <-chan struct{} {
	if a.refs.Add(-1) > 0 {
		return nil
	}
	detached := a.lease.Release()
	s := a.s
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pastDrops += a.lease.Dropped()
	s.leases = slices.DeleteFunc(s.leases, func(l *fastpath.Lease) bool { return l == a.lease })
	return detached
}
