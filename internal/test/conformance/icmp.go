package conformance

import (
	"context"
	"errors"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
)

// provoke sends to a closed port until the ICMP error completes. Hosts limit
// such errors to about one a second, so the first try may go unanswered.
func (f *fixture) provoke(closed netip.AddrPort) {
	f.t.Helper()
	got := make([]dgram.Completion, 1)
	nettest.Until(f.t, "an ICMP error to complete", func() bool {
		f.sendTo(closed, 0)
		ctx, cancel := context.WithTimeout(f.t.Context(), 3*time.Second)
		defer cancel()
		n, _ := f.WaitCompletions(ctx, got)
		return n > 0
	})
	if c := got[0]; c.Seq != 0 || c.Peer != closed || !errors.Is(c.Err, syscall.ECONNREFUSED) {
		f.t.Fatalf("completion %+v, want ECONNREFUSED with Seq 0 and the peer %v", c, closed)
	}
}

func icmpConnected(t *testing.T, env Env) {
	f := dial(t, env)
	closed := f.peerAddr()
	f.must(f.peer.Close())
	write := func() error {
		_, err := f.Write(nil)
		return err
	}
	for name, next := range map[string]func() error{"Read": f.read, "Recv": f.recv, "Write": write} {
		f.provoke(closed)
		f.ends(f.start(name+" after an ICMP error", next), syscall.ECONNREFUSED)
	}

	// Each error was returned once, so this waits, and the next one wakes it.
	reader := f.blocked("Read", f.read)
	f.provoke(closed)
	f.ends(reader, syscall.ECONNREFUSED)

	// Send is not Write: a pending error neither refuses nor fails its datagram.
	f.provoke(closed)
	f.send(1, small, 0)
	f.settled(0)
	if got := f.Stats().ICMPErrors; got < 5 {
		t.Fatalf("ICMPErrors is %d after five of them", got)
	}
}

func icmpUnconnected(t *testing.T, env Env) {
	f := listen(t, env)
	gone := env.Peer(t)
	closed := nettest.AddrPort(gone.LocalAddr())
	f.must(gone.Close())

	reader := f.blocked("Read", f.read)
	f.provoke(closed)
	f.feed(f.peer, nil)
	f.must(reader.result())

	// The kernel would fail the send after each error, whatever its destination.
	for range 20 {
		f.sendTo(closed, 0)
		f.arrive(f.sendTo(f.peerAddr(), 0))
		f.sendTo(closed, dgram.More)
		f.last++
		_, err := f.WriteTo(payload(f.last, small), f.peer.LocalAddr())
		f.must(err)
		f.arrive(f.last)
	}
	f.feed(f.peer, payload(1, small))
	f.hear(f.peer, payload(1, small))
	f.settled(0)
}
