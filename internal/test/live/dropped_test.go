package live

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// Nobody reads, while the rings go and come. So every datagram ends as dropped, or
// stays unread.
func TestDroppedNeverFalls(t *testing.T) {
	const flood, rounds = 500, 3
	p := nettest.Pair(t, testenv.Options{})
	nettest.KeepPolling(t, p.A)
	e := dgramtest.Listen(t, p.A.Host, dgram.Config{Path: dgram.PathXDP, RxRing: 64}, at(p.A.IPv4))
	peer := nettest.DialUDP(t, p.B.Host, at(p.A.IPv4))
	var over atomic.Bool
	defer over.Store(true)
	watcher := background(func() error {
		for before, last := uint64(0), false; !last; time.Sleep(50 * time.Microsecond) {
			last = over.Load()
			now := e.Stats().Dropped
			if now < before || now > 2*rounds*flood {
				return fmt.Errorf("Dropped went from %d to %d", before, now)
			}
			before = now
		}
		return nil
	})
	overflow := func() {
		t.Helper()
		before := e.Stats().Dropped
		for range flood {
			write(t, peer, random(1000))
		}
		nettest.Until(t, "drops", func() bool { return e.Stats().Dropped > before })
	}
	for range rounds {
		check(t, e.Attach(t.Context(), p.A.Name))
		overflow()
		nettest.Detach(t, p.A)
		becomes(t, e, dgram.PathKernel, "detached")
		overflow()
	}
	check(t, p.A.Delete())
	check(t, e.Close())
	over.Store(true)
	check(t, await(t, watcher))
}

func TestDroppedStartsAtAdopt(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	conn, peer := nettest.ListenUDP(t, p.A.Host, at(p.A.IPv4)), nettest.DialUDP(t, p.B.Host, at(p.A.IPv4))
	onSocket(t, conn, func(fd int) error { return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, 1) })
	nettest.Until(t, "the socket to overflow", func() bool {
		write(t, peer, random(1000))
		return nettest.Counters(t, p.A.Host).RcvbufErrors > 0
	})
	e := takeOver(t, p.A.Host, kernelOnly, conn)
	open := e.Stats().Dropped
	check(t, e.Close())
	if closed := e.Stats().Dropped; open != 0 || closed != 0 {
		t.Errorf("Dropped is %d, and %d after Close", open, closed)
	}
}
