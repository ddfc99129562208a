package framed

import (
	"cmp"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"runtime"
	"time"

	"github.com/xdpfab/xdpfab/internal/framed/session"
	"github.com/xdpfab/xdpfab/internal/framed/wire"
	"github.com/xdpfab/xdpfab/internal/layer"
)

// dispatch is the Listener's goroutine. It copies each packet to its peer's session
// and never waits for an application, so no peer holds up another.
func (l *Listener) dispatch() {
	defer close(l.done)
	for {
		receive := layer.Layer.Receive
		if l.callers.waiting() {
			receive = layer.Layer.TryReceive
		}
		batch, err := receive(l.inner, pullBatch)
		switch {
		case err == nil:
			if batch == nil {
				l.answerCalls(callsInTurn)
			} else {
				l.deliverAll(batch)
				l.answerCalls(1) // so that no stream of messages keeps callers out
			}
			// The readers that have been woken wait for this thread, on which Receive
			// would now spin.
			runtime.Gosched()
		case errors.Is(err, io.EOF): // see letGo
			l.answerCalls(maxCallers)
			return
		case errors.Is(err, os.ErrDeadlineExceeded), errors.Is(err, net.ErrClosed):
			return
		default:
			time.Sleep(readerPause) // it may pass, as a lack of descriptors does
		}
	}
}

func (l *Listener) deliverAll(batch layer.Loan) {
	defer batch.Return()
	for ms := batch.Messages(); len(ms) > 0; {
		ms = ms[l.deliver(ms, batch.Kernel()):]
	}
}

// deliver handles the first of ms, and those that follow it to the same session. It
// returns their number.
func (l *Listener) deliver(ms []layer.Message, kernel bool) int {
	m := &ms[0]
	if l.callers.waiting() {
		if l.callers.repeats(m) {
			return 1
		}
		if call, found := l.callers.take(m.Peer); found { // which m must not overtake
			l.knock(call, kernel)
		}
	}
	if c := l.port.peer(m.Peer); c != nil {
		if n := c.input(ms, kernel); n > 0 {
			return n
		}
	}
	if wire.IsCall(m.Data) {
		l.callers.add(m)
	} else {
		l.knock(*m, kernel)
	}
	return 1
}

func (l *Listener) answerCalls(most int) {
	for range most {
		call, found := l.callers.next()
		if !found {
			return
		}
		l.knock(call, false)
	}
}

// knock gives the door a packet that no session takes.
func (l *Listener) knock(m layer.Message, kernel bool) {
	p := l.port
	p.doorMu.Lock()
	defer p.doorMu.Unlock()
	old := p.peer(m.Peer)
	if old != nil && old.input([]layer.Message{m}, kernel) > 0 {
		return // another Listener has let the caller in meanwhile
	}
	taker := p.withRoom(l)
	p.link.inner = cmp.Or(taker, l).inner
	stray := p.door.Stray()
	caller, ok := p.door.Input(&m, taker != nil)
	l.stray.Add(p.door.Stray() - stray)
	if !ok {
		return
	}
	taker.admit(caller, &m)
	if old != nil {
		old.lock()
		old.sync()
		old.s.NoMoreReports() // they go by the address, which has a new owner
		old.unlock()
	}
}

// input gives an accepted Conn the first of ms that are for it, and returns their number.
func (c *Conn) input(ms []layer.Message, kernel bool) (n int) {
	c.lock()
	defer c.unlock()
	if c.released {
		return 1 // until the door has its farewell, that would answer with Reset
	}
	for ; n < len(ms) && ms[n].Peer == ms[0].Peer && c.s.Takes(&ms[n]); n++ {
		c.s.Input(&ms[n], kernel)
	}
	return n
}

// admit makes the Conn of the caller that sent m. It needs doorMu, and room.
func (l *Listener) admit(caller session.Caller, m *layer.Message) {
	c, cfg := newConn(&l.options, l.framing, &l.line)
	cfg.Trim = c.reports.trim
	bound, _ := l.inner.Addrs()
	if m.Local.IsValid() {
		bound = netip.AddrPortFrom(m.Local, bound.Port())
	}
	c.inner = &share{Layer: l.inner, c: c, local: bound, peer: m.Peer}
	c.link.inner, c.turn.holder = l.inner, theListener
	c.listener = l
	l.users.Add(1)

	c.mu.Lock() // which keeps its users out until it has the session
	defer c.mu.Unlock()
	l.port.add(m.Peer, c)
	l.waiting <- c
	c.s = session.Accept(cfg, caller)
	c.sync()
}

// share is the Listener's inner layer as one accepted Conn sees it. The Conn does
// not receive from it.
type share struct {
	layer.Layer
	c           *Conn
	local, peer netip.AddrPort
}

func (s *share) Addrs() (local, peer netip.AddrPort) { return s.local, s.peer }

// Stats is empty, since nobody knows whose packets inner dropped.
func (s *share) Stats() layer.Stats { return layer.Stats{} }

// These two would affect the other peers.
func (s *share) SetWriteDeadline(time.Time) error { return nil }
func (s *share) CloseWrite() error                { return nil }

func (s *share) Close(time.Duration) error { return s.leave(false) }
func (s *share) Abort() error              { return s.leave(true) }

func (s *share) leave(abort bool) error {
	s.c.mu.Lock()
	farewell := s.c.s.Farewell()
	s.c.mu.Unlock()
	s.c.listener.port.remove(s.peer, s.c, farewell)
	return s.c.listener.letGo(abort)
}
