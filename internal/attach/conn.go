//go:build linux

package attach

import (
	"context"
	"errors"
	"net/netip"
	"syscall"
	"time"

	"github.com/xdpfab/xdpfab/batch"
	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/companion"
	"github.com/xdpfab/xdpfab/internal/endpoint"
	"github.com/xdpfab/xdpfab/internal/fastpath"
	"github.com/xdpfab/xdpfab/internal/layer"
)

// Conn is the layer.Base of Linux.
type Conn struct {
	endpoint.Conn
	supervisor
}

var _ layer.Base = (*Conn)(nil)

// Open binds, and connects if o has a peer, in the calling thread's namespace.
func Open(ctx context.Context, o layer.Options) (*Conn, error) {
	c := new(Conn)
	c.opts, c.core = o, &c.Conn
	if err := c.open(ctx); err != nil {
		return nil, adviseOnDescriptors(err)
	}
	return c, nil
}

func (c *Conn) open(ctx context.Context) (err error) {
	o := &c.opts
	if !o.KernelOnly && o.RxRing+o.TxRing+o.Endpoints > 0 {
		if err := fastpath.CheckSizes(c.request()); err != nil {
			return err
		}
	}
	if c.socket, err = companion.Open(ctx, o, c); err != nil {
		return err
	}
	c.routes = c.socket.Routes()
	c.Init(o, &c.supervisor, c.socket, c.socket.Reader, &c.routes)
	if err := c.start(ctx); err != nil {
		_ = c.Abort() // it has no error the first time
		return err
	}
	return nil
}

func (c *Conn) start(ctx context.Context) error {
	o := &c.opts
	c.eager = o.Interface != "" || !o.KernelOnly && (o.RequireXDP || o.Pin != "")
	if c.eager {
		if _, err := c.socket.Host(ctx); err != nil {
			return err
		}
		c.RouteWrites(true)
	}
	if o.Peer.IsValid() {
		if err := c.Conn.Connect(context.Background(), o.Peer); err != nil {
			return err
		}
	}
	if !c.eager {
		return nil
	}
	if err := c.startEagerly(ctx); err != nil {
		return err
	}
	c.awaitNextHop(ctx)
	return nil
}

// adviseOnDescriptors overrules the remedy of whichever step ran out of them.
func adviseOnDescriptors(err error) error {
	if errors.Is(err, syscall.EMFILE) {
		return advice.Add(syscall.EMFILE, "close some, or raise `ulimit -n`")
	}
	return err
}

func (c *Conn) Connect(ctx context.Context, peer netip.AddrPort) error {
	if err := c.Conn.Connect(ctx, peer); err != nil {
		return err
	}
	c.readdress()
	c.awaitNextHop(ctx)
	return nil
}

// awaitNextHop lets the first datagram of an endpoint that has rings take them.
func (c *Conn) awaitNextHop(ctx context.Context) {
	const patience, pause = 250 * time.Millisecond, 500 * time.Microsecond // the next hop may be down
	if len(c.held()) == 0 {
		return
	}
	path := c.Route(netip.AddrPort{})
	if path.Unresolved {
		c.socket.OpenHost().Resolve(path.Interface, path.NextHop)
	}
	for end := time.Now().Add(patience); path.Unresolved && time.Now().Before(end) && ctx.Err() == nil; {
		time.Sleep(pause)
		path = c.Route(netip.AddrPort{})
	}
}

func (c *Conn) Control(fn func(fd uintptr)) (err error) {
	c.Flush() // what is queued was sent under the old options
	c.PauseSocket(func() { err = c.socket.Lend(fn) })
	if err == nil {
		c.followOptions()
	}
	return err
}

func (c *Conn) followOptions() {
	c.Rearrange(func(*batch.Queue) {}) // so that the next send looks its path up again
	c.readdress()
}

func (c *Conn) SetMembership(group, source netip.Addr, iface string, member bool) error {
	err := c.socket.SetMembership(group, source, iface, member)
	if err == nil {
		c.regroup(group, source)
	}
	return err
}

func (c *Conn) Stats() layer.Stats {
	s := c.Conn.Stats()
	s.Invalid = c.invalid.Load()
	s.Dropped += s.Invalid + c.ringDrops()
	return s
}

// Drops are the parts of Stats.Dropped, but for Invalid.
type Drops struct {
	Ring   uint64 // found no room in an RX ring during an overload, or no free frame
	Socket uint64 // the kernel discarded them at the socket
	Unread uint64 // were taken in, and never reached the application
}

// Drops tells Stats.Dropped apart by cause.
func (c *Conn) Drops() Drops {
	return Drops{Ring: c.ringDrops(), Socket: c.socket.Dropped(), Unread: c.Unread()}
}
