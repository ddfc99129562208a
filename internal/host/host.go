// Package host follows one network namespace through netlink: its links,
// addresses, routes, neighbours and IPsec policies.
//
// Most questions to the kernel wait for the RTNL lock, which any change of any
// interface can hold for seconds. So a Host keeps a copy that events update, and
// one goroutine, the reader, asks those questions. A method waits for the kernel
// only where its comment says so.
//
// Links and neighbours are updated entry by entry. Addresses, local routes, routing
// rules and rp_filter are listed again after a change, into one [Snapshot].
package host

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/host/ipsec"
	"github.com/xdpfab/xdpfab/internal/notify"
)

// Host is shared by all that a process has open in a namespace. It is safe for
// concurrent use.
type Host struct {
	ns   netns.NsHandle
	id   string
	refs int // guarded by hosts

	// Epoch grows whenever a route lookup might give another answer, and
	// Invalidated tells of that.
	Epoch       atomic.Uint64
	Invalidated notify.Signal
	changes     changeLog
	// Version grows with each change that the kernel announces, but for those of
	// neighbours. Changed tells of that, once for a burst.
	Version atomic.Uint64
	Changed notify.Signal
	// IPsec has the policies, also once the process may no longer read them.
	IPsec ipsec.Cache

	routes    *querier // whose questions need no RTNL lock
	events    events
	reader    reader
	snapshots snapshots
	sysctls   sysctls

	mu         sync.Mutex // guards the copy, and is never held while the kernel may wait
	links      linkTable
	neighbours neighbourTable
	announced  prefixLog // by Version
	prefixes   prefixTable
	protected  []netip.Prefix
}

var hosts = struct {
	sync.Mutex
	open map[string]*Host
}{open: map[string]*Host{}}

// Open returns the Host of the calling thread's namespace. The first in a
// namespace waits for the kernel's tables, until ctx ends.
func Open(ctx context.Context) (*Host, error) {
	h, err := find()
	if err != nil {
		return nil, err
	}
	if err := h.Wait(ctx); err != nil {
		h.Close()
		return nil, err
	}
	return h, nil
}

// Wait returns once the kernel's tables have been read, or ctx has ended.
func (h *Host) Wait(ctx context.Context) error {
	select {
	case <-h.reader.loaded:
	case <-ctx.Done():
		if !h.Loaded() {
			return ctx.Err()
		}
	}
	if h.reader.loadErr != nil {
		return errNoNetlink(h.reader.loadErr)
	}
	return nil
}

// Loaded reports that Wait would return at once.
func (h *Host) Loaded() bool {
	select {
	case <-h.reader.loaded:
		return true
	default:
		return false
	}
}

func errNoNetlink(cause error) error {
	return unreadable(fmt.Errorf("cannot follow the host's routes: %w: allow this process AF_NETLINK sockets", cause))
}

// ErrUnreadable is in Open's error where the process lacks netlink or /proc, as in a sandbox.
var ErrUnreadable = errors.New("the host cannot be read")

func unreadable(err error) error {
	for _, shortage := range []error{unix.EMFILE, unix.ENFILE, unix.ENOMEM, unix.ENOBUFS} {
		if errors.Is(err, shortage) {
			return err
		}
	}
	return advice.New(err.Error(), err, ErrUnreadable)
}

func find() (*Host, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	ns, err := current()
	if err != nil {
		return nil, unreadable(fmt.Errorf("%w: mount /proc", err))
	}
	id := ns.UniqueId()
	hosts.Lock()
	defer hosts.Unlock()
	if h := hosts.open[id]; h != nil {
		h.refs++
		return h, ns.Close()
	}
	h := &Host{ns: ns, id: id, refs: 1, links: newLinkTable(), neighbours: newNeighbourTable(), sysctls: openSysctls()}
	h.snapshots.latest.Store(new(Snapshot))
	h.prefixes.exceptions = map[netip.Addr]time.Time{}
	if err := h.openSockets(); err != nil {
		h.closeSockets()
		return nil, errNoNetlink(err)
	}
	h.start()
	hosts.open[id] = h
	return h, nil
}

func (h *Host) openSockets() (err error) {
	if h.routes, err = newQuerier(); err != nil {
		return err
	}
	if err := h.reader.open(); err != nil {
		return err
	}
	return h.events.open()
}

func (h *Host) closeSockets() {
	h.events.close()
	h.reader.close()
	h.routes.close()
	h.sysctls.close()
	_ = h.ns.Close()
}

// Retain adds a user, who calls Close in turn.
func (h *Host) Retain() {
	hosts.Lock()
	defer hosts.Unlock()
	h.refs++
}

// Close releases the Host when its last user calls it.
func (h *Host) Close() {
	hosts.Lock()
	defer hosts.Unlock()
	h.refs--
	if h.refs == 0 {
		delete(hosts.open, h.id)
		close(h.reader.stop) // the reader closes the sockets once the kernel has answered it
	}
}

func toAddr(ip []byte) netip.Addr {
	addr, _ := netip.AddrFromSlice(ip)
	return addr.Unmap()
}
