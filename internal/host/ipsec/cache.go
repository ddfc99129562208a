package ipsec

import (
	"errors"
	"net/netip"
	"sync/atomic"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/advice"
)

// Cache keeps a namespace's policies until the kernel announces a change. Reading
// them needs CAP_NET_ADMIN, while a subscription outlasts that capability, so a
// process that has dropped it still knows them. It is safe for concurrent use.
//
// The zero value keeps nothing, as nobody tells it of changes.
type Cache struct {
	followed atomic.Bool
	changes  atomic.Uint64
	last     atomic.Pointer[reading]
}

type reading struct {
	changes uint64 // as it began
	in, out []netip.Prefix
}

// Follow promises a call of Forget for every change from now on.
func (c *Cache) Follow() { c.followed.Store(true) }

// Forget tells of a change. It never waits.
func (c *Cache) Forget() { c.changes.Add(1) }

// AssumeNone takes the operator's word, in a process that can learn nothing itself.
func (c *Cache) AssumeNone() { c.last.Store(&reading{changes: c.changes.Load()}) }

// Peers is the function of that name, where the last answer may no longer hold.
// Nobody may change its result.
func (c *Cache) Peers(dir netlink.Dir) ([]netip.Prefix, error) {
	r := c.last.Load()
	if changes := c.changes.Load(); r == nil || r.changes != changes {
		var err error
		r = &reading{changes: changes}
		if r.in, err = Peers(netlink.XFRM_DIR_IN); err == nil {
			r.out, err = Peers(netlink.XFRM_DIR_OUT)
		}
		if err != nil {
			return nil, c.explain(err)
		}
		if c.followed.Load() {
			c.last.Store(r)
		}
	}
	if dir == netlink.XFRM_DIR_OUT {
		return r.out, nil
	}
	return r.in, nil
}

func (c *Cache) explain(err error) error {
	switch {
	case !errors.Is(err, unix.EPERM):
		return err
	case c.followed.Load():
		return advice.Add(unix.EPERM, "the IPsec policies have changed, and reading them needs CAP_NET_ADMIN: keep that capability, or restart the process")
	}
	return advice.Add(unix.EPERM, "AF_XDP would bypass IPsec policies, and reading them needs CAP_NET_ADMIN: grant that, or pin the program with `xdpfab attach --no-ipsec` if the host has none")
}
