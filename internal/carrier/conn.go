package carrier

import (
	"cmp"
	"errors"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/xdpfab/xdpfab/batch"
	"github.com/xdpfab/xdpfab/connect"
	"github.com/xdpfab/xdpfab/internal/cq"
	"github.com/xdpfab/xdpfab/internal/fastpath"
	"github.com/xdpfab/xdpfab/internal/host"
	"github.com/xdpfab/xdpfab/internal/udp"
)

// Conn is the carrier that touches the network. It always has a kernel socket.
// On the fast path it also has a lease of AF_XDP rings, and the socket carries
// only what they cannot.
type Conn struct {
	opts   Options
	host   *host.Host
	socket *udp.Socket
	lease  *fastpath.Lease // nil on the kernel path
	named  int             // the index of Options.Interface, or 0
	link   *host.Link      // the endpoint's interface as it was when opened, or nil
	cq     *cq.Queue
	addrs  atomic.Pointer[addrs]

	// The queue's lock guards this group.
	q       *batch.Queue
	table   *connect.Table // nil once released
	peer    netip.AddrPort
	path    *connect.Path // to peer, as last looked up
	direct  int           // the most that path takes on the ring, or -1
	refusal error         // why sends fail for good
	outages outages
	info    Info

	writeBy deadline
	in      receiver
	icmp    atomic.Pointer[error] // what the next Read or Write returns
	icmps   atomic.Uint64

	steerMu    sync.Mutex
	leaseEnded bool // guarded by steerMu

	closing  atomic.Bool
	released sync.Once
	stops    []func() // of the background work
}

type addrs struct{ local, peer netip.AddrPort }

var _ Carrier = (*Conn)(nil)

func (c *Conn) Addrs() (local, peer netip.AddrPort) {
	a := c.addrs.Load()
	return a.local, a.peer
}

func (c *Conn) Completions() *cq.Queue { return c.cq }

var errNotFramed = advise(syscall.EINVAL, "Commit needs Config.Framed at both ends")

func (c *Conn) Commit(uint64) error { return errNotFramed }

func (c *Conn) Info() Info {
	c.q.Lock()
	defer c.q.Unlock()
	c.info.MaxPayload = c.limit(c.peer)
	return c.info
}

func (c *Conn) PayloadLimit(to netip.AddrPort) int {
	c.q.Lock()
	defer c.q.Unlock()
	if to, err := c.destination(to); err == nil {
		return c.limit(to)
	}
	return c.limit(netip.AddrPort{})
}

// limit falls back to the interface's where there is no route to ask.
func (c *Conn) limit(to netip.AddrPort) int {
	if c.table == nil {
		return c.info.MaxPayload
	}
	if to.IsValid() {
		if path := c.lookUp(to, netip.Addr{}); path.Err == nil {
			return path.MaxPayload
		}
	}
	mtu4, mtu6 := 65535, 65535
	if c.link != nil {
		now, _ := c.host.Link(c.link.Index)
		now = cmp.Or(now, c.link)
		mtu4, mtu6 = min(now.MTU, mtu4), min(now.MTU6, mtu6)
	}
	if local, _ := c.Addrs(); local.Addr().Is4() {
		return mtu4 - 28
	}
	return mtu6 - 48
}

func (c *Conn) Stats() Stats {
	c.q.Lock()
	out := c.q.Stats()
	c.q.Unlock()
	s := Stats{
		Accepted: out.Accepted, Transmitted: out.Transmitted, Failed: out.Failed, Unconfirmed: out.Unconfirmed,
		KernelSent: out.KernelSent, Kicks: out.Kicks,
		KernelReceived: c.in.socket.received.Load(), Invalid: c.in.invalid.Load(),
		ICMPErrors: c.icmps.Load(), Overruns: c.cq.Overruns(),
	}
	s.Received, s.Dropped = s.KernelReceived, s.Invalid+c.in.forfeited.Load()+c.socket.Dropped()
	for _, ring := range c.in.rings {
		s.Received += ring.received.Load()
	}
	if c.lease != nil {
		s.Dropped += c.lease.Dropped()
	}
	return s
}

// SyscallConn returns the kernel socket, for its options only.
func (c *Conn) SyscallConn() (syscall.RawConn, error) { return rawConn{c}, nil }

type rawConn struct{ c *Conn }

func (r rawConn) Control(fn func(fd uintptr)) error {
	return r.c.socket.Control(func(fd int) error { fn(uintptr(fd)); return nil })
}

func (rawConn) Read(func(uintptr) bool) error  { return errors.ErrUnsupported }
func (rawConn) Write(func(uintptr) bool) error { return errors.ErrUnsupported }
