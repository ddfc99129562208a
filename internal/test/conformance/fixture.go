package conformance

import (
	"bytes"
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
)

const (
	// quiet is how long a check watches for what must not happen. A slow machine
	// can make it miss a fault, but never invent one.
	quiet = 40 * time.Millisecond
	// window is the largest burst towards the endpoint: emulated NICs drop more.
	window = 32

	small = 64
	large = 1400 // fits the path, but not Faults.ShrinkPeer
)

// fixture is an endpoint and the kernel socket across the link from it.
type fixture struct {
	*dgram.Endpoint
	t    *testing.T
	env  Env
	peer net.PacketConn
	last uint64 // the latest seq
}

type option func(*dgram.Config)

// untilFlushed keeps the timer from hiding a flush that is missing.
func untilFlushed(c *dgram.Config) { c.MaxDelay = -1 }
func smallRing(c *dgram.Config)    { c.TxRing = 64 }

func dial(t *testing.T, env Env, options ...option) *fixture {
	t.Helper()
	f := &fixture{t: t, env: env, peer: env.Peer(t)}
	f.open(dgram.Config.Dial, f.peerAddr(), options)
	return f
}

func listen(t *testing.T, env Env, options ...option) *fixture {
	t.Helper()
	f := &fixture{t: t, env: env, peer: env.Peer(t)}
	f.open(dgram.Config.Listen, netip.AddrPortFrom(env.Local, 0), options)
	return f
}

// opener is Config.Dial or Config.Listen.
type opener func(dgram.Config, context.Context, string, string) (*dgram.Endpoint, error)

func (f *fixture) open(how opener, addr netip.AddrPort, options []option) {
	f.t.Helper()
	config := f.env.Config
	for _, set := range options {
		set(&config)
	}
	f.must(f.env.Do(func() (err error) {
		f.Endpoint, err = how(config, f.t.Context(), "udp", addr.String())
		return err
	}))
	// This turns a hang into a failure. A deadline would too, but it would keep
	// every send off the shortest way through the code.
	e := f.Endpoint
	watchdog := time.AfterFunc(6*nettest.Patience, func() { _ = e.Abort() })
	f.t.Cleanup(func() {
		watchdog.Stop()
		if f.t.Failed() {
			f.t.Logf("%+v\n%+v", f.Info(), f.Stats())
		}
		_ = f.Abort() // the check may have closed it
	})
	if info := f.Info(); info.Path != config.Path {
		f.t.Fatalf("asked for the path %v and got %+v", config.Path, info)
	}
	if f.env.Check != nil {
		f.env.Check(f.t, f.Endpoint)
	}
}

func (f *fixture) clearDeadlines() { f.must(f.SetDeadline(time.Time{})) }

func (f *fixture) peerAddr() netip.AddrPort { return nettest.AddrPort(f.peer.LocalAddr()) }

func (f *fixture) must(err error) {
	f.t.Helper()
	nettest.Check(f.t, err)
}

// refused requires want, dressed as package net would.
func (f *fixture) refused(call string, err, want error) {
	f.t.Helper()
	if _, dressed := errors.AsType[*net.OpError](err); !dressed || !errors.Is(err, want) {
		f.t.Fatalf("%s gave %v (%T), want a *net.OpError with %q", call, err, err, want)
	}
}

// try sends a datagram whose id is the seq that it must get.
func (f *fixture) try(size int, flags dgram.Flags) error {
	seq, err := f.Send(payload(f.last+1, size), flags)
	return f.count(seq, err)
}

func (f *fixture) count(seq uint64, err error) error {
	want := uint64(0)
	if err == nil {
		f.last++
		want = f.last
	}
	if seq != want {
		f.t.Errorf("a send gave seq %d with error %v, want seq %d", seq, err, want)
	}
	return err
}

// send sends n datagrams and returns their seqs.
func (f *fixture) send(n, size int, flags dgram.Flags) []uint64 {
	f.t.Helper()
	first := f.last + 1
	for range n {
		f.must(f.try(size, flags))
	}
	return span(first, f.last)
}

// sendTo sends one small datagram and returns its seq.
func (f *fixture) sendTo(to netip.AddrPort, flags dgram.Flags) uint64 {
	f.t.Helper()
	f.must(f.count(f.SendTo(payload(f.last+1, small), to, flags)))
	return f.last
}

// write is Write, which takes a seq without telling.
func (f *fixture) write(size int) uint64 {
	f.t.Helper()
	n, err := f.Write(payload(f.last+1, size))
	if n != size || err != nil {
		f.t.Fatalf("Write of %d bytes gave %d, %v", size, n, err)
	}
	f.last++
	return f.last
}

func span(first, last uint64) (ids []uint64) {
	for id := first; id <= last; id++ {
		ids = append(ids, id)
	}
	return ids
}

// next returns the id of the next datagram at peer.
func (f *fixture) next(peer net.PacketConn) uint64 {
	f.t.Helper()
	p, from := nettest.Read(f.t, peer)
	id, intact := idOf(p)
	if !intact || from != nettest.AddrPort(f.LocalAddr()) {
		f.t.Fatalf("the peer got %x from %v, which %v never sent", p, from, f.LocalAddr())
	}
	return id
}

// arrive requires that the peer's next datagrams are these, in any order.
func (f *fixture) arrive(ids ...uint64) {
	f.t.Helper()
	got := make([]uint64, len(ids))
	for i := range got {
		got[i] = f.next(f.peer)
	}
	if slices.Sort(got); !slices.Equal(got, ids) {
		f.t.Fatalf("the peer got %v, want %v", got, ids)
	}
}

// silent requires that nothing more reaches c.
func (f *fixture) silent(c net.PacketConn) {
	f.t.Helper()
	f.must(c.SetReadDeadline(time.Now().Add(quiet)))
	buf := make([]byte, 1<<16)
	if n, _, err := c.ReadFrom(buf); !errors.Is(err, os.ErrDeadlineExceeded) {
		id, _ := idOf(buf[:n])
		f.t.Fatalf("%v should hear nothing, and read datagram %d, error %v", c.LocalAddr(), id, err)
	}
}

// feed sends p from peer to the endpoint.
func (f *fixture) feed(peer net.PacketConn, p []byte) {
	f.t.Helper()
	_, err := peer.WriteTo(p, f.LocalAddr())
	f.must(err)
}

// hear requires that the endpoint's next datagram is want, from peer.
func (f *fixture) hear(peer net.PacketConn, want []byte) {
	f.t.Helper()
	got, from := nettest.Read(f.t, f.Endpoint)
	if !bytes.Equal(got, want) || from != nettest.AddrPort(peer.LocalAddr()) {
		f.t.Fatalf("read %x from %v, want %x from %v", got, from, want, peer.LocalAddr())
	}
}

func (f *fixture) read() error {
	_, err := f.Read(make([]byte, small))
	return err
}

func (f *fixture) recv() error {
	_, err := f.Recv(func(dgram.Message) {})
	return err
}

func (f *fixture) wait(ctx context.Context) error {
	_, err := f.WaitCompletions(ctx, make([]dgram.Completion, 1))
	return err
}

// taken empties the completion queue.
func (f *fixture) taken() (all []dgram.Completion) {
	buf := make([]dgram.Completion, 64)
	for n := f.Completions(buf); n > 0; n = f.Completions(buf) {
		all = append(all, buf[:n]...)
	}
	return all
}

// completed requires that got has one completion with want for each seq.
func (f *fixture) completed(got []dgram.Completion, want error, seqs ...uint64) {
	f.t.Helper()
	var have []uint64
	for _, c := range got {
		if !errors.Is(c.Err, want) {
			f.t.Fatalf("completion %+v, want the error %v", c, want)
		}
		have = append(have, c.Seq)
	}
	if slices.Sort(have); !slices.Equal(have, seqs) {
		f.t.Fatalf("completions for %v, want %v", have, seqs)
	}
}

// settled waits for every outcome, and requires that all but failed datagrams
// were transmitted.
func (f *fixture) settled(failed int) {
	f.t.Helper()
	if s := dgramtest.Settled(f.t, f.Endpoint); s.Accepted != f.last || s.Failed != uint64(failed) || s.Unconfirmed != 0 {
		f.t.Fatalf("stats are %+v, want %d accepted, %d failed and none unconfirmed", s, f.last, failed)
	}
}

// clog leaves the queue full of datagrams that have no outcome yet.
func (f *fixture) clog(flags dgram.Flags) (seqs []uint64, release func()) {
	f.t.Helper()
	release = f.env.Faults.Clog(f.t)
	seqs = f.fill(flags)
	if s := f.Stats(); s.Transmitted == s.Accepted || s.Failed+s.Unconfirmed > 0 {
		f.t.Fatalf("stats are %+v on a clogged link, want some datagrams queued and none lost", s)
	}
	return seqs, release
}

// fill sends into a stall until there is no room, and returns the seqs.
func (f *fixture) fill(flags dgram.Flags) []uint64 {
	f.t.Helper()
	const plenty = 50_000
	first := f.last + 1
	// Room can come back for a moment, as the first packets get through.
	for refusals := 0; refusals < 3; {
		err := f.try(large, flags|dgram.DontWait)
		switch {
		case f.last > plenty:
			f.t.Fatalf("a stalled link took %d datagrams", plenty)
		case err == nil:
			refusals = 0
		default:
			f.refused("a DontWait send without room", err, dgram.ErrAgain)
			refusals++
			time.Sleep(quiet / 2)
		}
	}
	return span(first, f.last)
}
