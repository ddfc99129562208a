package host

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/host/ipsec"
)

// ageing bounds how long a change without a netlink event goes unseen: a
// redirect, a path MTU that expired or that another socket learned, or a link's
// IPv6 MTU.
const ageing = 5 * time.Second

// reader asks the questions that may wait for the RTNL lock.
type reader struct {
	queries *querier
	dumps   map[int]*nl.SocketHandle
	next    *work // guarded by Host.mu; nil if nothing is asked
	wake    chan struct{}
	stop    chan struct{}
	late    atomic.Bool // a caller has timed out on the current round

	loaded  chan struct{} // closed after the first reading
	loadErr error
}

// work is what the reader has been asked for.
type work struct {
	links, neighbours, snapshot, policies, prefixes bool // whole tables

	oneLink map[int]bool
	gone    map[int]*Life
	resolve map[neighbourKey]bool
	done    chan struct{}
}

func (r *reader) open() (err error) {
	r.wake = make(chan struct{}, 1)
	r.stop = make(chan struct{})
	r.loaded = make(chan struct{})
	if r.queries, err = newQuerier(); err != nil {
		return err
	}
	socket, err := nl.Subscribe(unix.NETLINK_ROUTE) // to no group
	if err != nil {
		return err
	}
	// This makes the kernel list only the table that is asked for, and not a router's
	// million routes. Every kernel that has the fast path has the option.
	_ = unix.SetsockoptInt(socket.GetFd(), unix.SOL_NETLINK, unix.NETLINK_GET_STRICT_CHK, 1)
	r.dumps = map[int]*nl.SocketHandle{unix.NETLINK_ROUTE: {Socket: socket}}
	return nil
}

func (r *reader) close() {
	r.queries.close()
	for _, s := range r.dumps {
		s.Close()
	}
}

// ask adds to the reader's next round, and returns a channel that is closed after
// it. It needs h.mu.
func (h *Host) ask(add func(*work)) <-chan struct{} {
	r := &h.reader
	if r.next == nil {
		r.next = &work{oneLink: map[int]bool{}, gone: map[int]*Life{}, resolve: map[neighbourKey]bool{}, done: make(chan struct{})}
		select {
		case r.wake <- struct{}{}:
		default:
		}
	}
	add(r.next)
	return r.next.done
}

// Refresh waits, until ctx ends, for the links to be read again. The kernel
// announces neither a new XDP program, nor a new altname of a link that is down.
func (h *Host) Refresh(ctx context.Context) error {
	return h.await(ctx, func(w *work) { w.links = true })
}

func (h *Host) await(ctx context.Context, add func(*work)) error {
	h.mu.Lock()
	done := h.ask(add)
	h.mu.Unlock()
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// read is the reader's goroutine.
func (h *Host) read() {
	r := &h.reader
	defer h.closeSockets()
	everything := work{links: true, neighbours: true, snapshot: true, policies: true}
	r.loadErr = errors.Join(h.loadLinks(), h.loadNeighbours())
	incomplete := h.do(&work{snapshot: true, policies: true}) != nil
	close(r.loaded)

	tick := time.NewTicker(ageing)
	defer tick.Stop()
	for {
		select {
		case <-r.stop:
			return
		case <-r.wake:
			h.mu.Lock()
			w := r.next
			r.next = nil
			h.mu.Unlock()
			incomplete = h.do(w) != nil || incomplete
			r.late.Store(false)
			close(w.done)
		case <-tick.C:
			// A listing can fail, as for want of a descriptor.
			incomplete = incomplete && h.do(&everything) != nil
			h.mu.Lock()
			used := maps.Clone(h.links.used)
			h.mu.Unlock()
			_ = h.do(&work{oneLink: used})
			h.agePrefixes()
			h.Invalidate()
		}
	}
}

func (h *Host) do(w *work) (err error) {
	for index, life := range w.gone {
		h.replaceLink(index, life)
	}
	for index := range w.oneLink {
		h.loadLink(index)
	}
	for key := range w.resolve {
		h.resolve(key)
	}
	for _, table := range []struct {
		wanted bool
		load   func() error
	}{{w.links, h.loadLinks}, {w.neighbours, h.loadNeighbours}, {w.snapshot, h.loadSnapshot}, {w.policies, h.loadPolicies}} {
		if table.wanted {
			err = errors.Join(err, table.load())
		}
	}
	if w.prefixes {
		h.loadPrefixes()
		h.Invalidate() // so that peers begin to share routes
	}
	return err
}

func (h *Host) loadSnapshot() error {
	_, err := h.Snapshot()
	return err
}

func (h *Host) loadPolicies() error {
	if !h.events.hasPolicies {
		return nil
	}
	var protected []netip.Prefix
	err := h.Do(func() (err error) {
		protected, err = h.IPsec.Peers(netlink.XFRM_DIR_OUT)
		return err
	})
	if err != nil {
		protected = ipsec.Everyone()
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if next := h.reader.next; next == nil || !next.policies {
		h.protected = protected
		h.Invalidate()
	}
	return err
}

// Protected reports whether an IPsec policy may apply to UDP sent to addr.
func (h *Host) Protected(addr netip.Addr) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.ContainsFunc(h.protected, func(p netip.Prefix) bool { return p.Contains(addr) })
}
