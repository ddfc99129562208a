package conformance

import (
	"errors"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
)

const asking = dgram.More | dgram.TransmitComplete

func longLinger(c *dgram.Config) { c.Linger = time.Hour }

// allTransmitted does not wait: the call before it must have.
func (f *fixture) allTransmitted() {
	f.t.Helper()
	if s := f.Stats(); s.Accepted != f.last || s.Transmitted != f.last {
		f.t.Fatalf("stats are %+v, want all %d transmitted", s, f.last)
	}
}

func closeWrite(t *testing.T, env Env) {
	f := dial(t, env, untilFlushed)
	seqs := f.send(70, small, asking)
	f.must(f.CloseWrite())
	f.allTransmitted()
	f.completed(f.taken(), nil, seqs...)
	f.arrive(seqs...)

	f.refused("Send after CloseWrite", f.try(small, 0), syscall.EPIPE)
	_, err := f.Write(nil)
	f.refused("Write after CloseWrite", err, syscall.EPIPE)
	f.feed(f.peer, payload(1, small))
	f.hear(f.peer, payload(1, small))
	f.must(f.Close())
}

func closeWriteReportsFailure(t *testing.T, env Env) {
	env.Faults.ShrinkPeer(t)
	for name, end := range map[string]func(*fixture) error{"CloseWrite": (*fixture).CloseWrite, "Close": (*fixture).Close} {
		f := dial(t, env, untilFlushed, longLinger)
		f.send(1, large, dgram.More)
		err := end(f)
		got := f.taken()
		if len(got) != 1 || got[0].Err == nil {
			t.Fatalf("completions after %s are %+v, want one failure", name, got)
		}
		f.refused(name, err, got[0].Err)
		_ = f.Abort() // Close has released it
	}

	// A failure from before the call is none that it waited for.
	f := dial(t, env, untilFlushed)
	f.send(1, large, 0)
	f.settled(1)
	f.send(1, small, dgram.More)
	f.must(f.CloseWrite())
}

func closeWriteWaits(t *testing.T, env Env) {
	f := dial(t, env, smallRing)
	seqs, release := f.clog(0)
	f.must(f.SetWriteDeadline(time.Now().Add(quiet)))
	f.ends(f.start("CloseWrite on a clogged link", f.CloseWrite), os.ErrDeadlineExceeded)

	f.clearDeadlines()
	waiting := f.blocked("CloseWrite on a clogged link", f.CloseWrite)
	release()
	f.must(waiting.result())
	f.allTransmitted()
	f.arrive(seqs...)
}

// released requires that every call fails, and that the port is free.
func (f *fixture) released() {
	f.t.Helper()
	f.Flush()
	_, writeErr := f.Write(nil)
	for name, err := range map[string]error{
		"Send": f.try(small, 0), "Write": writeErr, "Read": f.read(), "Recv": f.recv(),
		"WaitCompletions": f.start("WaitCompletions", func() error { return f.wait(f.t.Context()) }).result(),
		"SetDeadline":     f.SetDeadline(time.Time{}), "CloseWrite": f.CloseWrite(), "Close": f.Close(),
	} {
		f.refused(name+" after release", err, net.ErrClosed)
	}
	f.must(f.env.Do(func() error {
		c, err := net.ListenPacket("udp", f.LocalAddr().String())
		if err != nil {
			return err
		}
		return c.Close()
	}))
}

func closeSendsTheRest(t *testing.T, env Env) {
	f := dial(t, env, untilFlushed, longLinger)
	seqs := f.send(70, small, asking)
	f.must(f.start("Close", f.Close).result())
	f.allTransmitted()
	f.arrive(seqs...)
	f.completed(f.taken(), nil, seqs...)
	f.released()
}

func closeLingers(t *testing.T, env Env) {
	t.Run("until the link resumes", func(t *testing.T) {
		f := dial(t, env, smallRing, longLinger)
		seqs, release := f.clog(0)
		waiting := f.blocked("Close on a clogged link", f.Close)
		release()
		f.must(waiting.result())
		f.arrive(seqs...)
	})
	t.Run("no longer than Linger", func(t *testing.T) {
		f := dial(t, env, smallRing, func(c *dgram.Config) { c.Linger = quiet })
		_, release := f.clog(dgram.TransmitComplete)
		if f.start("Close on a clogged link", f.Close).result() == nil {
			t.Fatal("Close gave up on datagrams and returned nil")
		}
		release()
		f.truthfulEnd()
	})
}

func abort(t *testing.T, env Env) {
	f := dial(t, env, untilFlushed, longLinger)
	f.arrive(f.send(1, small, 0)...)
	f.settled(0)
	queued := append(f.send(5, small, dgram.More), f.send(5, small, asking)...)
	f.must(f.Abort())
	f.completed(f.taken(), dgram.ErrAborted, queued...)
	f.settled(len(queued))
	f.released()
	f.silent(f.peer)
}

func abortNeverWaits(t *testing.T, env Env) {
	f := dial(t, env, smallRing, longLinger)
	_, release := f.clog(dgram.TransmitComplete)
	sender := f.blocked("Send without room", func() error { return f.try(large, 0) })
	f.must(f.start("Abort on a clogged link", f.Abort).result())
	f.ends(sender, net.ErrClosed)
	release()
	f.truthfulEnd()
}

// truthfulEnd judges an endpoint that was released with datagrams under way, each
// of which asked for a completion, against what the peer gets.
func (f *fixture) truthfulEnd() {
	f.t.Helper()
	var counted dgram.Stats
	outcome := map[uint64]error{}
	for _, c := range f.taken() {
		switch outcome[c.Seq] = c.Err; {
		case c.Err == nil:
			counted.Transmitted++
		case errors.Is(c.Err, dgram.ErrUnconfirmed):
			counted.Unconfirmed++
		case errors.Is(c.Err, dgram.ErrAborted):
			counted.Failed++
		default:
			f.t.Fatalf("unexpected completion %+v", c)
		}
	}
	s := f.Stats()
	if uint64(len(outcome)) != f.last || s.Transmitted+s.Failed+s.Unconfirmed != f.last ||
		s.Transmitted != counted.Transmitted || s.Failed != counted.Failed || s.Unconfirmed != counted.Unconfirmed {
		f.t.Fatalf("%d sends, completions for %d that add up to %+v, and stats %+v", f.last, len(outcome), counted, s)
	}

	buf := make([]byte, large)
	for missing := s.Transmitted; ; {
		patience := quiet
		if missing > 0 {
			patience = nettest.Patience
		}
		f.must(f.peer.SetReadDeadline(time.Now().Add(patience)))
		n, _, err := f.peer.ReadFrom(buf)
		if missing == 0 && errors.Is(err, os.ErrDeadlineExceeded) {
			return
		}
		f.must(err)
		switch id, intact := idOf(buf[:n]); {
		case !intact || errors.Is(outcome[id], dgram.ErrAborted):
			f.t.Fatalf("the peer got datagram %d, intact %v, whose outcome is %v", id, intact, outcome[id])
		case outcome[id] == nil:
			missing--
		}
	}
}
