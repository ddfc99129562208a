package conformance

import (
	"bytes"
	"context"
	"errors"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
)

func socketManners(t *testing.T, env Env) {
	f := dial(t, env)
	if local, remote := nettest.AddrPort(f.LocalAddr()), nettest.AddrPort(f.RemoteAddr()); local.Addr() != env.Local || remote != f.peerAddr() {
		t.Fatalf("connected from %v to %v, want from %v to %v", local, remote, env.Local, f.peerAddr())
	}
	f.refused("a second Connect", f.Connect(t.Context(), f.peerAddr()), syscall.EISCONN)
	f.refused("Commit on a plain endpoint", f.Commit(1), syscall.EINVAL)

	// A short buffer takes the start, and the rest is gone.
	f.feed(f.peer, payload(1, large))
	short := make([]byte, 10)
	if n, err := f.Read(short); n != len(short) || err != nil || !bytes.Equal(short, payload(1, len(short))) {
		t.Fatalf("Read gave %d, %v and %x", n, err, short)
	}
	f.feed(env.Peer(t), payload(2, small)) // from a stranger
	f.feed(f.peer, payload(3, small))
	f.hear(f.peer, payload(3, small))
	f.silent(f.Endpoint)
	if got := f.Stats().Received; got != 2 {
		t.Fatalf("Received is %d, want 2", got)
	}
}

func listenThenConnect(t *testing.T, env Env) {
	f := listen(t, env)
	if remote := f.RemoteAddr(); remote != nil {
		t.Fatalf("RemoteAddr is %v before Connect", remote)
	}
	f.refused("Send without a peer", f.try(small, 0), syscall.EDESTADDRREQ)
	other := env.Peer(t)
	for _, peer := range []net.PacketConn{f.peer, other} {
		f.feed(peer, payload(1, small))
		f.hear(peer, payload(1, small))
	}

	f.must(f.Connect(t.Context(), f.peerAddr()))
	f.arrive(f.send(1, small, 0)...)
	f.feed(other, payload(2, small))
	f.feed(f.peer, payload(3, small))
	f.hear(f.peer, payload(3, small))
	f.silent(f.Endpoint)
}

func deadlines(t *testing.T, env Env) {
	f := dial(t, env)
	for name, read := range map[string]func() error{"Read": f.read, "Recv": f.recv} {
		deadline := time.Now().Add(quiet)
		f.must(f.SetReadDeadline(deadline))
		err := f.start(name, read).result()
		f.refused(name, err, os.ErrDeadlineExceeded)
		if netErr, _ := errors.AsType[net.Error](err); !netErr.Timeout() || time.Now().Before(deadline) {
			t.Fatalf("%s gave %v, with Timeout %v, %v before the deadline", name, err, netErr.Timeout(), time.Until(deadline))
		}
		f.arrive(f.write(small)) // the write deadline is another

		// As on a socket, a deadline that has passed wins over waiting data.
		f.feed(f.peer, nil)
		f.refused(name+" past the deadline", read(), os.ErrDeadlineExceeded)
		f.must(f.SetReadDeadline(time.Time{}))
		f.must(f.start(name, read).result())

		// A deadline that is lifted stays so, and a new one reaches every waiter.
		f.must(f.SetReadDeadline(time.Now().Add(quiet / 2)))
		f.must(f.SetReadDeadline(time.Time{}))
		first, second := f.blocked(name, read), f.blocked(name, read)
		f.must(f.SetReadDeadline(time.Now()))
		f.ends(first, os.ErrDeadlineExceeded)
		f.ends(second, os.ErrDeadlineExceeded)
	}

	f.must(f.SetWriteDeadline(time.Now().Add(-time.Second)))
	_, err := f.Write(nil)
	f.refused("Write past the deadline", err, os.ErrDeadlineExceeded)
	f.must(f.SetWriteDeadline(time.Time{}))
	f.arrive(f.write(small))
}

func closeInterrupts(t *testing.T, env Env) {
	for _, end := range []func(*fixture) error{(*fixture).Close, (*fixture).Abort} {
		f := dial(t, env)
		wait := func() error { return f.wait(context.Background()) }
		waiting := []call{
			f.start("Read", f.read), f.start("Recv", f.recv), f.start("WaitCompletions", wait), f.blocked("WaitCompletions", wait),
		}
		f.must(f.start("release", func() error { return end(f) }).result())
		for _, c := range waiting {
			f.ends(c, net.ErrClosed)
		}
	}
}

func recvMaySendAndClose(t *testing.T, env Env) {
	f := listen(t, env, longLinger)
	want := payload(1, large)
	f.feed(f.peer, want)
	f.must(f.start("Recv whose fn sends and closes", func() error {
		var sendErr, closeErr error
		n, err := f.Recv(func(m dgram.Message) {
			_, sendErr = f.SendMsg(m, dgram.More)
			closeErr = f.Close()
			// The loan outlives the endpoint.
			if !bytes.Equal(m.Data, want) || m.Peer != f.peerAddr() || m.Local != env.Local {
				t.Errorf("message is %+v", m)
			}
		})
		if n != 1 {
			t.Errorf("Recv counted %d messages, want 1", n)
		}
		return errors.Join(err, sendErr, closeErr)
	}).result())
	f.arrive(1)
}

func recvAccountsForPanic(t *testing.T, env Env) {
	const sent = 8
	f := listen(t, env)
	for id := range uint64(sent) {
		f.feed(f.peer, payload(id, small))
	}
	time.Sleep(quiet) // so that a batch has several
	var given uint64
	for s := f.Stats(); s.Received+s.Dropped < sent; s = f.Stats() {
		func() {
			defer func() { _ = recover() }()
			_, err := f.Recv(func(dgram.Message) { given++; panic("in the handler") })
			t.Fatalf("Recv returned %v", err)
		}()
	}
	if s := f.Stats(); s.Received != given || s.Dropped != sent-given {
		t.Fatalf("stats are %+v, and fn got %d of %d", s, given, sent)
	}
}
