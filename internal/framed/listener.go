package framed

import (
	"cmp"
	"context"
	"net"
	"sync/atomic"
	"time"

	"github.com/xdpfab/xdpfab/internal/cq"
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
	base    layer.Base // under inner
	options layer.Options
	framing Options
	port    *port
	joined  atomic.Bool   // port is set
	waiting chan *Conn    // for Accept
	ended   chan struct{} // closed by Close
	done    chan struct{} // closed when dispatch has returned
	callers callers
	line    line
	stray   atomic.Uint64
	users   atomic.Int64 // of inner: the Listener until Close, and each Conn until its release
}

// Listen calls open to get the inner layer and its base, and serves on it.
func Listen(o layer.Options, f Options, open func(layer.Options) (layer.Layer, layer.Base, error)) (*Listener, error) {
	err := unicast(o.Local)
	var where uint64
	if err == nil && o.ReusePort {
		where, err = namespace()
	}
	if err != nil {
		return nil, err
	}
	f.KeepAlive = cmp.Or(f.KeepAlive, defaultKeepAlive)
	l := &Listener{
		options: o, framing: f,
		waiting: make(chan *Conn, backlog), ended: make(chan struct{}), done: make(chan struct{}),
	}
	l.users.Store(1)
	// A session ends each of its batches with a flush.
	o.MaxDelay, o.Report = -1, l.report
	if l.inner, l.base, err = open(o); err != nil {
		return nil, err
	}
	l.joinPort(where)
	go l.dispatch()
	return l, nil
}

// report passes one of inner's outcomes or ICMP errors to the Conn that it is about. A seq
// means nothing to a Conn that sends through another Listener.
func (l *Listener) report(e cq.Entry, kernel bool) {
	if !l.joined.Load() {
		return
	}
	if c := l.port.peer(e.Peer); c != nil && (e.Seq == 0 || c.listener == l) {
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
	select {
	case <-l.ended:
		return net.ErrClosed
	default:
		return nil
	}
}

func (l *Listener) hasRoom() bool { return l.ending() == nil && len(l.waiting) < backlog }

// Close aborts the connections that wait for Accept, unless another Listener of the port
// takes them, and leaves the others working.
func (l *Listener) Close() error {
	unwanted, err := l.end()
	if err != nil {
		return err
	}
	for _, c := range unwanted {
		_ = c.Abort() // it has no error while the Listener holds inner
	}
	return captureError(l.letGo(false))
}

// end lets no more peers in, and returns those of the backlog that find no other.
func (l *Listener) end() (unwanted []*Conn, err error) {
	l.port.doorMu.Lock()
	defer l.port.doorMu.Unlock()
	if err := l.ending(); err != nil {
		return nil, err
	}
	close(l.ended)
	for {
		select {
		case c := <-l.waiting:
			if other := l.port.withRoom(l); other != nil {
				other.waiting <- c
			} else {
				unwanted = append(unwanted, c)
			}
		default:
			return unwanted, nil
		}
	}
}

// portLeaver is a base that can leave its SO_REUSEPORT group. It then is as after CloseRead.
type portLeaver interface{ LeavePort() }

// letGo ends one use of inner, and closes that after the last.
func (l *Listener) letGo(abort bool) error {
	if l.users.Add(-1) > 0 {
		return nil
	}
	others := l.port.leave(l)
	if leaver, ok := l.base.(portLeaver); ok && others {
		// What has arrived may be for their peers, and dispatch reads it to its end.
		sendNotices(l.inner)
		leaver.LeavePort()
	} else {
		_ = l.inner.SetReadDeadline(longAgo) // inner is open
	}
	<-l.done // with a batch on loan, inner would keep its interface past its Close
	return closeAfterNotices(l.inner, abort)
}

// Stats counts the packets of all peers together.
func (l *Listener) Stats() layer.Stats {
	st := l.inner.Stats()
	st.Stray = l.stray.Load()
	return st
}
