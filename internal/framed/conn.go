// Package framed wraps a layer, called inner throughout, in the framed
// protocol. Package session is the protocol's state machine. This package gives
// it a lock, a timer and the network, and blocks the calls that have to wait.
//
// A Conn has inner to itself, and its readers or its pump receive from it. Or a
// Listener has accepted it: then all share one inner, and the Listener's goroutine
// receives for them, as do those of the port's other Listeners.
//
// Locks are taken in the order sharedPorts, port.doorMu, Conn.mu, inner's locks,
// port.mu, reports.mu.
//
// The peer is answered in the background once the application has not read for 5 to 10 ms.
// A quiet endpoint keeps no goroutine for that, and frees its idle buffers within a
// second.
//
// On a loaded machine with two cores, an acknowledgement of 40 ranges that completes
// nothing took 1.0 µs with 4,000 messages open, and 1.1 µs with 40,000. After Hellos from
// 400 and 4,000 addresses that nobody has, a new client's first message took at most 11
// and 93 ms. Packages session and test/crowd measure those.
package framed

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/cq"
	"github.com/xdpfab/xdpfab/internal/deadline"
	"github.com/xdpfab/xdpfab/internal/framed/session"
	"github.com/xdpfab/xdpfab/internal/framed/wire"
	"github.com/xdpfab/xdpfab/internal/layer"
	"github.com/xdpfab/xdpfab/internal/notify"
)

const (
	defaultConfirmTimeout = time.Second
	defaultMaxDelay       = time.Millisecond
	// frameSize turns Options.RxRing into bytes of backlog.
	frameSize = 2048
)

// Options are the fields of dgram.Config that only framed endpoints have.
type Options struct {
	Pack           bool
	ConfirmTimeout time.Duration
	KeepAlive      time.Duration
}

// Conn is a framed layer.
type Conn struct {
	inner       layer.Layer
	listener    *Listener // whose inner it sends through, if it was accepted
	completions *cq.Queue
	reports     reports
	epoch       time.Time
	pump        pump
	gone        notify.Signal // at the release

	mu       sync.Mutex // guards the rest, and is never held during a wait
	s        *session.Session
	link     link
	line     *line // of the link
	inLine   bool
	readable sync.Cond // for readers that cannot receive from inner themselves
	progress sync.Cond // for everything else that waits
	timer    *time.Timer
	timerAt  time.Duration

	// The deadlines are kept here and not in inner, which must go on carrying
	// control packets after they have passed.
	readBy, writeBy deadline.Deadline

	turn       turn
	connecting bool
	closed     bool // Close or Abort was called: the application's calls fail
	released   bool // inner is closed or closing: no more packets are handled
}

var _ layer.Layer = (*Conn)(nil)

// Open calls open to get the inner layer, and wraps it. It does not wait for the peer.
func Open(o layer.Options, f Options, open func(layer.Options) (layer.Layer, error)) (layer.Layer, error) {
	if err := cmp.Or(unicast(o.Peer), unicast(o.Local)); err != nil {
		return nil, err
	}
	c, cfg := newConn(&o, f, new(line))
	_, _ = rand.Read(cfg.Seed[:]) // never fails
	c.s = session.New(cfg)

	// The session ends each of its batches with a flush.
	o.MaxDelay, o.Report = -1, c.reports.add
	inner, err := open(o)
	if err != nil {
		return nil, err
	}
	c.lock()
	defer c.unlock()
	c.inner, c.link.inner = inner, inner
	if _, peer := inner.Addrs(); peer.IsValid() { // also that of an adopted socket
		if err := unicast(peer); err != nil {
			return nil, errors.Join(err, inner.Abort())
		}
		c.startHandshake()
	}
	c.startPump()
	return c, nil
}

// newConn returns a Conn that has no session or inner yet, and the session's Config.
func newConn(o *layer.Options, f Options, l *line) (*Conn, session.Config) {
	c := &Conn{completions: cq.New(o.Completions), line: l, epoch: time.Now(), timerAt: session.Never}
	c.readable.L, c.progress.L = &c.mu, &c.mu
	c.timer, c.reports.alarm = stoppedTimer(c.tick), stoppedTimer(c.syncNow)
	c.readBy.OnPass, c.writeBy.OnPass = c.syncNow, c.syncNow
	cfg := session.Config{
		Link: &c.link, Completions: c.completions, Now: c.now,
		ConfirmTimeout: cmp.Or(f.ConfirmTimeout, defaultConfirmTimeout), MaxDelay: cmp.Or(o.MaxDelay, defaultMaxDelay),
		Pack: f.Pack, DontFragment: o.DontFragment, Backlog: o.RxRing * frameSize,
		KeepAlive: f.KeepAlive, TryRuns: !o.RequireXDP,
	}
	if cfg.TryRuns {
		cfg.SendRun = c.sendRun
	}
	return c, cfg
}

func unicast(a netip.AddrPort) error {
	if ip := a.Addr().Unmap(); ip.IsMulticast() || ip == netip.AddrFrom4([4]byte{255, 255, 255, 255}) {
		return advice.New("a framed endpoint has one peer, so it cannot use "+ip.String()+": use a unicast address",
			syscall.EINVAL)
	}
	return nil
}

// startHandshake starts the handshake with the peer that inner is connected to.
func (c *Conn) startHandshake() {
	_, peer := c.inner.Addrs()
	c.link.connected = true
	c.s.Connect(peer)
}

// Connect starts a handshake from a listener that has no peer yet.
func (c *Conn) Connect(ctx context.Context, peer netip.AddrPort) error {
	c.lock()
	defer c.unlock()
	return c.connect(ctx, peer)
}

var errHasPeer = advice.New("a framed endpoint has one peer, and this one has its own: open another endpoint",
	syscall.EISCONN)

func (c *Conn) connect(ctx context.Context, peer netip.AddrPort) error {
	c.s.Flush()
	switch {
	case c.closed:
		return net.ErrClosed
	case c.connecting || c.s.Peer().IsValid():
		return errHasPeer
	}
	if err := unicast(peer); err != nil {
		return err
	}
	c.connecting = true
	c.unlock()
	err := c.inner.Connect(ctx, peer)
	c.lock()
	c.connecting = false
	if c.closed {
		return net.ErrClosed
	}
	if err == nil {
		c.startHandshake()
	}
	return err
}

// connectNow is connect without inner's wait for the next hop, which the handshake
// makes up for: no message leaves before the peer has answered.
func (c *Conn) connectNow(peer netip.AddrPort) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	return c.connect(untilConnected{ctx, cancel, c.inner}, peer)
}

// untilConnected is a context that ends once inner has its peer. Ending sooner
// would fail the Connect.
type untilConnected struct {
	context.Context
	cancel func()
	inner  layer.Layer
}

func (u untilConnected) Err() error {
	if _, peer := u.inner.Addrs(); peer.IsValid() {
		u.cancel()
	}
	return u.Context.Err()
}

func (c *Conn) Completions() *cq.Queue { return c.completions }

func (c *Conn) Addrs() (local, peer netip.AddrPort) {
	local, _ = c.inner.Addrs()
	c.mu.Lock()
	defer c.mu.Unlock()
	return local, c.s.Peer()
}

func (c *Conn) PayloadLimit(to netip.AddrPort) int {
	if !to.IsValid() {
		_, to = c.Addrs()
	}
	return max(0, c.inner.PayloadLimit(to)-wire.HeaderSize)
}

func (c *Conn) Info() layer.Info {
	info := c.inner.Info()
	if _, peer := c.Addrs(); peer.IsValid() {
		info.MaxPayload = c.inner.PayloadLimit(peer)
	}
	info.MaxPayload = max(0, info.MaxPayload-wire.HeaderSize)
	return info
}

// Stats counts messages. A packet that inner dropped counts as one, since nobody
// knows how many messages it held.
func (c *Conn) Stats() layer.Stats {
	below := c.inner.Stats()
	c.lock()
	defer c.unlock()
	c.sync()
	st := c.s.Stats()
	st.Dropped += below.Dropped
	st.Invalid, st.Kicks = below.Invalid, below.Kicks
	return st
}
