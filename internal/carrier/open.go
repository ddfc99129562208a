package carrier

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"syscall"
	"time"

	"github.com/xdpfab/xdpfab/batch"
	"github.com/xdpfab/xdpfab/connect"
	"github.com/xdpfab/xdpfab/internal/cq"
	"github.com/xdpfab/xdpfab/internal/fastpath"
	"github.com/xdpfab/xdpfab/internal/host"
	"github.com/xdpfab/xdpfab/internal/udp"
)

const (
	defaultMaxDelay = time.Millisecond
	// The socket's receive buffer takes about as many datagrams as an RX ring.
	defaultRxRing, bytesPerDatagram = 2048, 2048
)

// Open binds, and connects if o has a peer, in the calling thread's namespace.
func Open(ctx context.Context, o Options) (*Conn, error) {
	h, err := host.Open()
	if err != nil {
		return nil, plainly(err)
	}
	c := &Conn{opts: o, host: h, cq: cq.New(o.Completions), direct: -1}
	c.outages.epoch = host.NewWatch(&h.Epoch)
	c.addrs.Store(&addrs{})
	c.q = batch.New(batch.Config{Socket: kernelLane{c}, Report: c.report, MaxDelay: cmp.Or(o.MaxDelay, defaultMaxDelay)})
	if err := c.open(ctx); err != nil {
		c.release()
		return nil, plainly(err)
	}
	return c, nil
}

func (c *Conn) open(ctx context.Context) error {
	changes, unsubscribe := c.host.Subscribe()
	c.stops = append(c.stops, unsubscribe)
	c.host.Sync()
	if name := c.opts.Interface; name != "" {
		link, err := c.host.LinkByName(name)
		if err != nil {
			return err
		}
		c.link, c.named = link, link.Index
	}
	if err := c.bind(); err != nil {
		return err
	}
	if c.opts.Peer.IsValid() {
		if err := c.connect(c.opts.Peer); err != nil {
			return err
		}
	}
	if err := c.choosePath(ctx); err != nil {
		return err
	}
	if err := c.in.open(c); err != nil {
		return err
	}
	stop, err := c.socket.WatchErrors(c.zone, c.icmpError)
	if err != nil {
		return err
	}
	c.stops = append(c.stops, stop, c.follow(changes))
	c.awaitNextHop(ctx)
	return nil
}

func (c *Conn) bind() error {
	o := c.opts
	local, dual, err := bindAddress(o)
	if err != nil {
		return err
	}
	scope, err := c.scope(local)
	if err != nil {
		return err
	}
	if linkLocal(local) && scope == 0 {
		return advise(syscall.EINVAL, fmt.Sprintf("%v is link-local: add a zone, as in %[1]v%%eth0, or set Config.Interface", local))
	}
	options := udp.Options{
		Local: netip.AddrPortFrom(local.WithZone(""), o.Local.Port()), Scope: scope, DualStack: dual, Multicast: c.named,
		RecvBuffer: cmp.Or(o.RxRing, defaultRxRing) * bytesPerDatagram,
		Mark:       o.Mark, TOS: o.TOS, TTL: o.TTL, DontFragment: o.DontFragment,
	}
	err = c.host.Do(func() (err error) {
		if c.socket, err = udp.Open(options); dual && errors.Is(err, syscall.EAFNOSUPPORT) {
			options.Local, options.DualStack = netip.AddrPortFrom(netip.IPv4Unspecified(), o.Local.Port()), false
			c.socket, err = udp.Open(options)
		}
		return err
	})
	if err == nil && local.IsMulticast() {
		err = c.SetMembership(local, local.Zone(), true)
	}
	if err != nil {
		return err
	}
	return c.host.Do(func() (err error) {
		c.table, err = connect.Open(c.readAddrs())
		return err
	})
}

// bindAddress chooses the family as package net does.
func bindAddress(o Options) (addr netip.Addr, dualStack bool, err error) {
	addr, peer := o.Local.Addr().Unmap(), o.Peer.Addr()
	only4, only6 := o.Network == "udp4" || peer.Is4(), o.Network == "udp6" || peer.Is6()
	switch {
	case addr.IsValid() && !addr.IsUnspecified():
		if only4 && !addr.Is4() || only6 && !addr.Is6() {
			return addr, false, advise(syscall.EAFNOSUPPORT, "Config.LocalAddr and the peer are of different families: use IPv4 or IPv6 for both")
		}
		return addr, false, nil
	case only4:
		return netip.IPv4Unspecified(), false, nil
	}
	return netip.IPv6Unspecified(), !only6, nil
}

// scope returns the interface of addr's zone, or else Options.Interface.
func (c *Conn) scope(addr netip.Addr) (int, error) {
	if addr.Zone() == "" {
		return c.named, nil
	}
	link, err := c.host.LinkByName(addr.Zone())
	if err != nil {
		return 0, err
	}
	return link.Index, nil
}

// choosePath takes the fast path if it may and can, and records why if not.
func (c *Conn) choosePath(ctx context.Context) error {
	why := c.findLink()
	if c.link != nil {
		c.info.Interface = c.link.Name
	}
	if c.opts.KernelOnly {
		c.info.Reason = "Config.Path is PathKernel"
		return nil
	}
	if why == nil {
		why = c.takeLease(ctx)
	}
	if why == nil || c.opts.RequireXDP || ctx.Err() != nil {
		return why
	}
	c.info.Reason = plainly(why).Error()
	return nil
}

var errLocalPeer = advise(syscall.EOPNOTSUPP, "the peer is this host, which AF_XDP cannot reach: use PathAuto or PathKernel")

// findLink sets c.link, and returns why the fast path is of no use on it.
func (c *Conn) findLink() error {
	local, peer := c.Addrs()
	addr := local.Addr()
	if peer.IsValid() {
		path := c.lookUp(peer, netip.Addr{})
		route, err := c.host.Link(path.Interface)
		switch {
		case err != nil:
			return err
		case path.Local:
			c.link = cmp.Or(c.link, route)
			return errLocalPeer
		case c.link == nil:
			c.link = route
		case c.link.Index != route.Index:
			return advise(syscall.ENETUNREACH, fmt.Sprintf("the route to %v leaves through %s, not %s: change Config.Interface or the route", peer.Addr(), route.Name, c.link.Name))
		}
	}
	if c.link == nil && !addr.IsUnspecified() {
		c.link = c.owner(addr)
	}
	switch {
	case addr.IsMulticast():
		return advise(syscall.EOPNOTSUPP, "the kernel carries multicast: use PathAuto or PathKernel")
	case addr.IsLoopback():
		return advise(syscall.EOPNOTSUPP, "AF_XDP does not run on loopback addresses: use PathAuto or PathKernel")
	case c.link == nil && addr.IsUnspecified():
		return advise(syscall.EINVAL, "a wildcard address names no interface to attach to: set Config.Interface, or listen on one address")
	case c.link == nil:
		return advise(syscall.EINVAL, fmt.Sprintf("no interface has the address %v: set Config.Interface", addr))
	}
	return nil
}

// owner returns the interface that has addr, or nil.
func (c *Conn) owner(addr netip.Addr) (link *host.Link) {
	if addr.Zone() != "" {
		link, _ = c.host.LinkByName(addr.Zone())
		return link
	}
	own, _ := c.host.Addrs()
	for _, a := range own {
		if a.IP == addr && link == nil {
			link, _ = c.host.Link(a.Link)
		}
	}
	return link
}

func (c *Conn) takeLease(ctx context.Context) error {
	o := c.opts
	lease, err := fastpath.Acquire(ctx, fastpath.Request{
		Host: c.host, Link: c.link, NoZeroCopy: o.NoZeroCopy, TrustZeroCopy: o.TrustZeroCopy,
		Queues: o.Queues, RxRing: o.RxRing, TxRing: o.TxRing, Endpoints: o.Endpoints,
	})
	if err != nil {
		return err
	}
	c.lease = lease
	if err := c.steer(); err != nil {
		lease.Release()
		c.lease = nil
		return fmt.Errorf("steer the port on %s: %w: see `xdpfab doctor %[1]s`", c.link.Name, err)
	}
	c.q.SetRing(lease.TX)
	c.table.SetFastPath(c.link.Index, lease.MaxFrame)
	c.info = Info{
		XDP: true, Interface: c.link.Name, Reason: lease.Reason,
		Native: lease.Native, ZeroCopy: lease.ZeroCopy, Queues: len(lease.RX),
	}
	return nil
}
