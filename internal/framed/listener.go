package framed

import (
	"cmp"
	"context"
	"crypto/rand"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/xdpfab/xdpfab/internal/cq"
	"github.com/xdpfab/xdpfab/internal/framed/session"
	"github.com/xdpfab/xdpfab/internal/layer"
)

const (
	// backlog is how many connections may wait for Accept.
	backlog          = 128
	defaultKeepAlive = 15 * time.Second
)

// Listener serves many peers through one inner layer. That stays open until the
// Listener and all that it has accepted are closed.
type Listener struct {
	inner   layer.Layer
	options layer.Options
	framing Options
	waiting chan *Conn    // for Accept; sent to under mu
	ended   chan struct{} // closed when cause is set
	done    chan struct{} // closed when dispatch has returned
	callers callers
	line    line

	doorMu sync.Mutex
	door   *session.Door

	mu     sync.RWMutex
	peers  map[netip.AddrPort]*Conn
	users  int   // of inner: the Listener until Close, and each Conn until its release
	cause  error // why no more peers are let in
	closed bool
}

// Listen calls open to get the inner layer, and serves on it.
func Listen(o layer.Options, f Options, open func(layer.Options) (layer.Layer, error)) (*Listener, error) {
	if err := unicast(o.Local); err != nil {
		return nil, err
	}
	f.KeepAlive = cmp.Or(f.KeepAlive, defaultKeepAlive)
	l := &Listener{
		options: o, framing: f, peers: map[netip.AddrPort]*Conn{}, users: 1,
		waiting: make(chan *Conn, backlog), ended: make(chan struct{}), done: make(chan struct{}),
	}
	// A session ends each of its batches with a flush.
	o.MaxDelay, o.Report = -1, l.report
	o.Framed = true
	var err error
	if l.inner, err = open(o); err != nil {
		return nil, err
	}
	var seed [32]byte
	_, _ = rand.Read(seed[:]) // never fails
	epoch := time.Now()
	l.door = session.NewDoor(&link{inner: l.inner}, func() time.Duration { return time.Since(epoch) }, seed)
	go l.dispatch()
	return l, nil
}

func (l *Listener) peer(addr netip.AddrPort) *Conn {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.peers[addr]
}

// report passes one of inner's outcomes or ICMP errors to the Conn that it is about.
func (l *Listener) report(e cq.Entry, kernel bool) {
	if c := l.peer(e.Peer); c != nil {
		c.reports.add(e, kernel)
	}
}

// Accept waits for a peer that has completed its handshake.
func (l *Listener) Accept(ctx context.Context) (*Conn, error) {
	if err := cmp.Or(l.ending(), ctx.Err()); err != nil {
		return nil, err
	}
	select {
	case c := <-l.waiting:
		return c, nil
	case <-l.ended:
		return nil, l.ending()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (l *Listener) ending() error {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.cause
}

// end lets no more peers in. mu is held.
func (l *Listener) end(cause error) {
	if l.cause == nil {
		close(l.ended)
	}
	l.cause = cause
}

// Close aborts the connections that wait for Accept, and leaves the others working.
func (l *Listener) Close() error {
	l.mu.Lock()
	again := l.closed
	l.closed = true
	l.end(net.ErrClosed)
	l.mu.Unlock()
	if again {
		return net.ErrClosed
	}
	for {
		select {
		case c := <-l.waiting:
			_ = c.Abort() // it has no error while the Listener holds inner
		default:
			return captureError(l.letGo(false))
		}
	}
}

// letGo ends one use of inner, and closes that after the last.
func (l *Listener) letGo(abort bool) error {
	l.mu.Lock()
	l.users--
	last := l.users == 0
	l.mu.Unlock()
	if !last {
		return nil
	}
	// With a batch on loan, inner would keep its interface past its Close.
	_ = l.inner.SetReadDeadline(longAgo) // inner is open
	<-l.done
	return closeAfterNotices(l.inner, abort)
}

// Stats counts the packets of all peers together.
func (l *Listener) Stats() layer.Stats {
	st := l.inner.Stats()
	l.doorMu.Lock()
	defer l.doorMu.Unlock()
	st.Stray = l.door.Stray()
	return st
}
