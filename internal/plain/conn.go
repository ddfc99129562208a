// Package plain is the lane on a net.UDPConn. It serves on other systems than Linux,
// and on a Linux whose host cannot be read.
package plain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"github.com/xdpfab/xdpfab/internal/endpoint"
	"github.com/xdpfab/xdpfab/internal/layer"
)

// Conn is a layer.Base without a fast path.
type Conn struct {
	endpoint.Conn
	lane lane
	why  error // there is no fast path
	done chan struct{}
}

// lane is an endpoint.Socket.
type lane struct {
	*socket
	writer
	reader
}

func (*lane) Alert(func()) bool { return false }

// ReadErrors has nothing to do: the reader's goroutine meets them.
func (*lane) ReadErrors(bool) {}

// Package net does the waiting for room.
func (*lane) Full() bool                   { return false }
func (*lane) AwaitRoom(time.Duration) bool { return false }

func (*lane) Dropped() uint64 { return 0 }

// Open returns an endpoint for a host that has no fast path, for the reason why.
func Open(o layer.Options, why error) (layer.Base, error) {
	if o.RequireXDP && o.Adopt == nil {
		return nil, fmt.Errorf("%w, or use PathAuto", why)
	}
	s, err := openSocket(&o)
	if err != nil {
		return nil, err
	}
	c := &Conn{why: why, done: make(chan struct{})}
	c.lane = lane{socket: s, writer: writer{s: s, c: c}}
	c.Init(&o, owner{c}, &c.lane, &c.lane, s)
	c.RouteWrites(true)
	c.lane.reader.start(s, c.icmpError)
	if o.Peer.IsValid() {
		if err := c.Connect(context.Background(), o.Peer); err != nil {
			_ = c.Abort() // it has no error the first time
			return nil, err
		}
	}
	return c, nil
}

// icmpError takes the failure of a read or a write. A plain socket hears of ICMP errors
// only that way. Windows can tell one that is not connected too, but not about whom.
func (c *Conn) icmpError(errno syscall.Errno) {
	_, peer := c.Addrs()
	if !peer.IsValid() {
		return
	}
	if errno == syscall.EMSGSIZE {
		c.lane.readAddrs()
	}
	c.ICMP(peer, errno, true)
}

// isICMP reports whether a socket gets errno for some ICMP error.
func isICMP(errno syscall.Errno) bool {
	switch errno {
	case syscall.ECONNREFUSED, syscall.EHOSTUNREACH, syscall.ENETUNREACH, syscall.EHOSTDOWN, syscall.EMSGSIZE,
		syscall.EACCES, syscall.EPROTO, syscall.ENOPROTOOPT:
		return true
	}
	return false
}

// owner is an endpoint.Owner.
type owner struct{ c *Conn }

func (o owner) Stop() { o.c.lane.stop() }

func (o owner) Free() []<-chan struct{} {
	_ = o.c.lane.conn.Close()
	close(o.c.done)
	return nil
}

func (c *Conn) Info() layer.Info {
	info := layer.Info{Reason: c.why.Error(), Interface: c.lane.addrs.Load().link, MaxPayload: c.PayloadLimit(netip.AddrPort{})}
	if c.lane.opts.KernelOnly {
		info.Reason = "Config.Path is PathKernel"
	}
	if ignoresTOS && c.lane.opts.TOS != 0 {
		info.Reason += "; this system ignores Config.TOS: mark the traffic with a QoS policy"
	}
	return info
}

func (c *Conn) PayloadLimit(to netip.AddrPort) int {
	a := c.lane.addrs.Load()
	to = cmp.Or(to, a.peer, a.local)
	return endpoint.GuessPath(netip.AddrPortFrom(to.Addr().Unmap(), to.Port()), netip.Addr{}, a.mtu).MaxPayload
}

// AwaitChange looks at intervals, as only a Connect or a path MTU changes Info.
func (c *Conn) AwaitChange(ctx context.Context, differs func() bool) error {
	tick := time.NewTicker(100 * time.Millisecond)
	defer tick.Stop()
	for !differs() {
		select {
		case <-tick.C:
		case <-c.done:
			return net.ErrClosed
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (c *Conn) Attach(context.Context, string) error { return c.why }

func (c *Conn) Attachments() []layer.Info { return nil }

func (c *Conn) Control(fn func(fd uintptr)) error { return c.lane.Control(fn) }

func (c *Conn) SetMembership(group, source netip.Addr, iface string, member bool) error {
	return c.lane.SetMembership(group, source, iface, member)
}

func (c *Conn) File() (*os.File, error) {
	file, err := c.lane.conn.File()
	return file, bare(err)
}

func (c *Conn) CloseRead() error {
	if c.Closing() {
		return net.ErrClosed
	}
	c.lane.stop()
	c.EndReceiving()
	return nil
}

// bare takes off the *net.OpError, which package dgram adds. Every error of the socket
// passes through it.
func bare(err error) error {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		err = op.Err
	}
	return withErrno(err)
}
