package conformance

import (
	"errors"
	"net"
	"slices"
	"syscall"
	"testing"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
)

func successOnlyOnRequest(t *testing.T, env Env) {
	f := dial(t, env)
	var asked []uint64
	for range 20 {
		f.send(2, small, dgram.More)
		asked = append(asked, f.send(1, small, dgram.More|dgram.TransmitComplete)...)
	}
	got := dgramtest.Completions(t, f.Endpoint, len(asked))
	f.arrive(span(1, f.last)...)
	f.settled(0)
	f.completed(append(got, f.taken()...), nil, asked...)
	for _, c := range got {
		if c.Peer != f.peerAddr() {
			t.Fatalf("completion %+v, want the peer %v", c, f.peerAddr())
		}
	}
}

// outcomes sorts the datagrams by their completions. It requires that none has
// two, and that each of asked has one.
func (f *fixture) outcomes(asked []uint64) (sent, failed []uint64) {
	f.t.Helper()
	got := map[uint64]error{}
	for _, c := range f.taken() {
		_, twice := got[c.Seq]
		unasked := c.Err == nil && !slices.Contains(asked, c.Seq)
		if twice || unasked || c.Seq == 0 || c.Seq > f.last || errors.Is(c.Err, dgram.ErrUnconfirmed) {
			f.t.Fatalf("unexpected completion %+v", c)
		}
		got[c.Seq] = c.Err
	}
	for _, seq := range span(1, f.last) {
		switch err, ok := got[seq]; {
		case !ok && slices.Contains(asked, seq):
			f.t.Fatalf("no completion for %d, which asked for one", seq)
		case err == nil:
			sent = append(sent, seq)
		default:
			failed = append(failed, seq)
		}
	}
	return sent, failed
}

// A reader that polled the sending socket would transmit for us and swallow the
// drops, so one waits throughout, and is woken again and again.
func completionsNameTheDropped(t *testing.T, env Env) {
	f := dial(t, env, untilFlushed)
	env.Faults.ShrinkPeer(t)
	reader := f.blocked("Read", func() (err error) {
		for err == nil {
			err = f.read()
		}
		return err
	})
	oversize := f.send(1, large, 0)
	var asked []uint64
	for i := range 600 {
		size, flags := small, dgram.More
		if i%7 == 0 || i%11 == 0 || i/40 == 5 {
			size, oversize = large, append(oversize, f.last+1)
		}
		if i%3 == 0 {
			flags, asked = flags|dgram.TransmitComplete, append(asked, f.last+1)
		}
		f.send(1, size, flags)
		if i%50 == 0 {
			f.feed(f.peer, nil)
		}
	}
	f.Flush()
	dgramtest.Settled(t, f.Endpoint)

	sent, failed := f.outcomes(asked)
	f.arrive(sent...)
	f.silent(f.peer)
	f.settled(len(failed))
	// Inside a GSO batch an oversize datagram gets past veth, and then rightly
	// counts as sent. The first one went alone.
	if env.Config.Path == dgram.PathKernel {
		oversize = slices.DeleteFunc(oversize, func(seq uint64) bool { return seq > 1 && slices.Contains(sent, seq) })
	}
	if !slices.Equal(failed, oversize) {
		t.Fatalf("failed: %v\nwant:   %v", failed, oversize)
	}
	f.must(f.Abort())
	f.ends(reader, net.ErrClosed)
}

// The kernel keeps what a dead link refused, and sends it after link-up.
func failedNeverLeaves(t *testing.T, env Env) {
	f := dial(t, env, untilFlushed)
	f.arrive(f.send(1, small, 0)...)
	queued := f.send(10, small, dgram.More)
	up := env.Faults.LinkDown(t)

	got := dgramtest.Completions(t, f.Endpoint, len(queued))
	for i, c := range got {
		if !errors.Is(c.Err, syscall.ENETDOWN) && !errors.Is(c.Err, syscall.ENETUNREACH) {
			t.Fatalf("completion %+v does not name the cause", c)
		}
		got[i].Err = nil
	}
	f.completed(got, nil, queued...)
	f.settled(len(queued))

	up()
	f.arrive(f.resume())
	f.arrive(f.send(2*len(queued), small, 0)...)
	f.silent(f.peer)
}

// Behind a clog the kernel has seen the descriptors, and would send them after
// the next link-up.
func cloggedNeverLeaves(t *testing.T, env Env) {
	f := dial(t, env, smallRing)
	_, release := f.clog(0)
	up := env.Faults.LinkDown(t)
	dgramtest.Settled(t, f.Endpoint)
	failed := map[uint64]bool{}
	for _, c := range f.taken() {
		failed[c.Seq] = !errors.Is(c.Err, dgram.ErrUnconfirmed)
	}
	if len(failed) == 0 {
		t.Fatal("nothing failed with the link")
	}

	release()
	up()
	// The first ones wait in the kernel for the next hop, and leave the ring alone.
	nettest.Until(t, "the endpoint's own path to carry a datagram", func() bool {
		before := f.Stats().KernelSent
		for id, last := uint64(0), f.resume(); id != last; {
			if id = f.next(f.peer); failed[id] {
				t.Fatalf("datagram %d was reported as failed, and arrived", id)
			}
		}
		return env.Config.Path == dgram.PathKernel || f.Stats().KernelSent == before
	})
}

func requestsReserveSlots(t *testing.T, env Env) {
	const slots = 8
	f := dial(t, env, untilFlushed, func(c *dgram.Config) { c.Completions = slots })
	// A refusal must give its slot back.
	for range 2 * slots {
		f.refused("an oversize Send", f.try(env.maxPayload()+1, asking), syscall.EMSGSIZE)
	}
	asked := f.send(slots, small, asking)
	f.refused("Send with every slot promised", f.try(small, asking), dgram.ErrCompletionsFull)
	f.settled(0)
	f.refused("Send with every slot unread", f.try(small, asking), dgram.ErrCompletionsFull)
	f.send(3*slots, small, 0)

	got := dgramtest.Completions(t, f.Endpoint, 1)
	asked = append(asked, f.send(1, small, asking)...)
	f.refused("Send with the free slot taken", f.try(small, asking), dgram.ErrCompletionsFull)
	f.arrive(span(1, f.last)...)
	f.settled(0)
	f.completed(append(got, f.taken()...), nil, asked...)
}

func overrun(t *testing.T, env Env) {
	const slots, failures = 8, 300
	f := dial(t, env, func(c *dgram.Config) { c.Completions = slots })
	env.Faults.ShrinkPeer(t)
	lost := f.send(failures, large, 0)
	asked := f.send(1, small, dgram.TransmitComplete)
	f.arrive(asked...)
	f.settled(failures)

	got := f.taken()
	if len(got) != slots+2 {
		t.Fatalf("%d completions, want %d failures, one overrun and one success: %+v", len(got), slots, got)
	}
	for i, c := range got[:slots] {
		if c.Seq != lost[i] || c.Err == nil {
			t.Fatalf("completion %+v, want the failure of %d", c, lost[i])
		}
	}
	f.completed(got[slots:slots+1], dgram.ErrOverrun, 0)
	f.completed(got[slots+1:], nil, asked...)
	if missed, counted := got[slots].Missed, f.Stats().Overruns; missed != failures-slots || counted != missed {
		t.Fatalf("Missed is %d and Overruns %d, want %d", missed, counted, failures-slots)
	}

	// Once read, the queue takes failures again.
	seq := f.send(1, large, 0)[0]
	if c := dgramtest.Completions(t, f.Endpoint, 1)[0]; c.Seq != seq || c.Err == nil {
		t.Fatalf("completion %+v, want the failure of %d", c, seq)
	}
}

// resume sends until a datagram is transmitted, and returns its seq. An endpoint
// learns of link-up a moment after the kernel.
func (f *fixture) resume() uint64 {
	f.t.Helper()
	nettest.Until(f.t, "sending to work again", func() bool {
		return f.try(small, dgram.TransmitComplete) == nil && dgramtest.Completions(f.t, f.Endpoint, 1)[0].Err == nil
	})
	return f.last
}
