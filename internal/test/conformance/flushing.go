package conformance

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
)

// flushers are the calls that must flush and leave the endpoint as it was. The
// checks of rules 11 and 12 cover CloseWrite and Close.
var flushers = []struct {
	name string
	do   func(*fixture)
}{
	{"Send", func(f *fixture) { f.send(1, small, 0) }},
	{"SendTo", func(f *fixture) { f.sendTo(f.peerAddr(), 0) }},
	{"Write", func(f *fixture) { f.write(small) }},
	{"Flush", func(f *fixture) { f.Flush() }},
	{"oversize send", func(f *fixture) {
		f.refused("Send", f.try(f.env.maxPayload()+1, dgram.More), syscall.EMSGSIZE)
	}},
	{"send with bad flags", func(f *fixture) { f.refused("Send", f.try(small, dgram.More|1<<40), syscall.EINVAL) }},
	{"send to another peer", func(f *fixture) {
		other := netip.AddrPortFrom(f.peerAddr().Addr(), f.peerAddr().Port()-1)
		f.refused("SendTo", f.count(f.SendTo(nil, other, dgram.More)), syscall.EISCONN)
	}},
	{"send past the deadline", func(f *fixture) {
		f.must(f.SetWriteDeadline(time.Now().Add(-time.Second)))
		f.refused("Send", f.try(small, dgram.More), os.ErrDeadlineExceeded)
	}},
	{"send without a completion slot", func(f *fixture) {
		f.send(1, small, dgram.More|dgram.TransmitComplete)
		f.refused("Send", f.try(small, dgram.More|dgram.TransmitComplete), dgram.ErrCompletionsFull)
	}},
	{"Read", func(f *fixture) { f.whileWaiting(f.read) }},
	{"Recv", func(f *fixture) { f.whileWaiting(f.recv) }},
	{"WaitCompletions", func(f *fixture) {
		ctx, cancel := context.WithTimeout(f.t.Context(), quiet)
		defer cancel()
		f.refused("WaitCompletions", f.wait(ctx), context.DeadlineExceeded)
	}},
}

// whileWaiting leaves a read blocked until the subtest ends.
func (f *fixture) whileWaiting(read func() error) {
	c := f.start("a read", read)
	f.t.Cleanup(func() {
		f.feed(f.peer, nil)
		f.must(c.result())
	})
}

func whatFlushes(t *testing.T, env Env) {
	f := dial(t, env, untilFlushed, smallRing, func(c *dgram.Config) { c.Completions = 1 })
	for _, flusher := range flushers {
		ok := t.Run(flusher.name, func(t *testing.T) {
			f.t = t
			first := f.send(3, small, dgram.More)[0]
			f.silent(f.peer)
			flusher.do(f)
			f.arrive(span(first, f.last)...)
		})
		if f.t = t; !ok {
			return
		}
		f.settled(0)
		f.taken()
		f.clearDeadlines()
	}

	const leastBatch = 32
	held := f.send(leastBatch-1, small, dgram.More)
	f.silent(f.peer)
	// A batch is no larger than the ring, so this completes one.
	f.send(64-len(held), small, dgram.More)
	f.arrive(span(held[0], held[0]+leastBatch-1)...)
}

func connectFlushes(t *testing.T, env Env) {
	f := listen(t, env, untilFlushed)
	f.arrive(f.sendTo(f.peerAddr(), 0))
	seq := f.sendTo(f.peerAddr(), dgram.More)
	f.silent(f.peer)
	// The datagram keeps the address that it was accepted for.
	f.must(f.Connect(t.Context(), nettest.AddrPort(env.Peer(t).LocalAddr())))
	f.arrive(seq)
}

func maxDelayFlushes(t *testing.T, env Env) {
	f := dial(t, env)
	for range 3 {
		f.arrive(f.send(2, small, dgram.More)...)
	}
	f.must(f.Close())

	// Later sends must not put the timer off. Too few follow to fill a batch.
	const delay = 100 * time.Millisecond
	f = dial(t, env, func(c *dgram.Config) { c.MaxDelay = delay })
	for start := time.Now(); f.Stats().Kicks == 0; time.Sleep(delay / 3) {
		if f.last == 30 {
			t.Fatalf("nothing was flushed in %v, with a MaxDelay of %v", time.Since(start), delay)
		}
		f.send(1, small, dgram.More)
	}
	f.arrive(span(1, f.last)...)
}

// retry sends n datagrams with More and DontWait alone.
func (f *fixture) retry(n uint64) error {
	for end := f.last + n; f.last < end; {
		if err := f.try(large, dgram.More|dgram.DontWait); errors.Is(err, dgram.ErrAgain) {
			runtime.Gosched()
		} else if err != nil {
			return err
		}
	}
	f.Flush()
	return nil
}

func retryLoopAdvances(t *testing.T, env Env) {
	const n = 500
	f := dial(t, env, untilFlushed, smallRing)
	f.must(f.start("the retry loop", func() error { return f.retry(n) }).result())
	f.arrive(span(1, n)...)
	f.settled(0)
}

func retryLoopOutlastsStall(t *testing.T, env Env) {
	f := dial(t, env, untilFlushed, smallRing)
	release := env.Faults.Stall(t)
	f.fill(dgram.More)
	loop := f.blocked("the retry loop", func() error { return f.retry(500) })
	release()
	f.must(loop.result())
	f.arrive(span(1, f.last)...)
	f.settled(0)
}
