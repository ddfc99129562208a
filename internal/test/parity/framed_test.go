package parity

import (
	"context"
	"encoding/binary"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// framedPort is a port at A whose framed listeners come and go, while its clients at B
// have numbers echoed.
type framedPort struct {
	*testenv.Pair
	t       *testing.T
	at      netip.AddrPort
	path    dgram.Path
	echoed  []*atomic.Uint32 // by client
	over    atomic.Bool
	clients sync.WaitGroup
}

func (p *framedPort) listen() *dgram.Listener {
	c := dgram.Config{Path: p.path, Interface: p.A.Name, ReusePort: true}
	l := nettest.In(p.t, p.A.Host, func() (*dgram.Listener, error) { return c.ListenFramed(p.t.Context(), "udp", p.at.String()) })
	p.t.Cleanup(func() { _ = l.Close() }) // most are closed by then
	return l
}

// call starts that many clients, and waits until they are established.
func (p *framedPort) call(n int) {
	for range n {
		e := dgramtest.Dial(p.t, p.B.Host, dgram.Config{Path: dgram.PathKernel, Framed: true, ConfirmTimeout: nettest.Patience}, p.at)
		echoed := new(atomic.Uint32)
		p.echoed = append(p.echoed, echoed)
		p.clients.Go(func() { p.converse(e, echoed) })
		nettest.Until(p.t, "a handshake", func() bool { return e.Stats().Transmitted > 0 })
	}
}

// converse never repeats a number, so one lost message ends it.
func (p *framedPort) converse(e *dgram.Endpoint, echoed *atomic.Uint32) {
	buf := make([]byte, 4)
	for n := uint32(1); !p.over.Load(); n++ {
		_, err := e.Write(binary.BigEndian.AppendUint32(buf[:0], n))
		if err == nil {
			_ = e.SetReadDeadline(time.Now().Add(nettest.Patience)) // it is open
			_, err = e.Read(buf)
		}
		if got := binary.BigEndian.Uint32(buf); err != nil || got != n {
			p.t.Errorf("the echo of %d is %d, with the error %v", n, got, err)
			return
		}
		echoed.Store(n)
		time.Sleep(time.Millisecond)
	}
}

// accept has l give that many peers, and echoes for them.
func (p *framedPort) accept(l *dgram.Listener, n int) {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.t.Context(), nettest.Patience)
	defer cancel()
	for range n {
		e, err := l.AcceptEndpoint(ctx)
		check(p.t, err)
		p.t.Cleanup(func() { check(p.t, e.Abort()) })
		go func() {
			for err := error(nil); err == nil; {
				_, err = e.Recv(func(m dgram.Message) { _, _ = e.Write(m.Data) }) // a failure shows as silence
			}
		}()
	}
}

func (p *framedPort) allGoOn(when string) {
	p.t.Helper()
	for _, echoed := range p.echoed {
		before := echoed.Load()
		nettest.Until(p.t, "echoes "+when, func() bool { return echoed.Load() >= before+2 })
	}
}

func TestFramedListenersOpenAndCloseOneAtATime(t *testing.T) {
	t.Parallel()
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		t.Parallel()
		dgramtest.EachPath(t, func(t *testing.T, path dgram.Path) {
			const clients = 8
			p := &framedPort{Pair: nettest.Pair(t, testenv.Options{Queues: 4}), t: t, path: path}
			p.at = f.Addr(p.A, 7001)
			defer p.clients.Wait()
			defer p.over.Store(true)

			first := p.listen()
			p.call(clients)
			p.accept(first, clients)
			for range 3 {
				passing := p.listen()
				p.allGoOn("beside a new listener")
				check(t, passing.Close()) // which has no peer, and so closes its socket
				p.allGoOn("after its closing")
			}

			second := p.listen()
			p.call(clients) // for both backlogs
			check(t, first.Close())
			p.call(clients) // some by the closed one's socket
			p.accept(second, 2*clients)
			p.allGoOn("after the closing of the listener that had accepted")
			if s := second.Stats(); s.Received == 0 || (s.Received > s.KernelReceived) != (path == dgram.PathXDP) {
				t.Errorf("the second listener has the stats %+v", s)
			}
		})
	})
}
