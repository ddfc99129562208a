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

func (env Env) maxPayload() int {
	if env.Local.Is4() {
		return nettest.IPv4.MaxPayload(env.MTU)
	}
	return nettest.IPv6.MaxPayload(env.MTU)
}

// Cached headers must not leak from one destination or one size to the next.
func headersPerDestination(t *testing.T, env Env) {
	f := listen(t, env)
	peers := []net.PacketConn{f.peer, env.Peer(t), env.Peer(t)}
	for _, size := range []int{large, 9, small, 333} {
		first := f.last + 1
		for _, peer := range peers {
			f.must(f.count(f.SendTo(payload(f.last+1, size), nettest.AddrPort(peer.LocalAddr()), dgram.More)))
		}
		f.Flush()
		for i, peer := range peers {
			if got, want := f.next(peer), first+uint64(i); got != want {
				t.Fatalf("peer %d got datagram %d, want %d", i, got, want)
			}
		}
	}
	f.settled(0)
}

func sendCopiesAndNumbers(t *testing.T, env Env) {
	f := dial(t, env, untilFlushed)
	p := make([]byte, small)
	for range 8 {
		copy(p, payload(f.last+1, small))
		f.must(f.count(f.Send(p, dgram.More|dgram.TransmitComplete)))
		clear(p)
	}
	// A refusal takes no seq, has no outcome and puts nothing on the wire.
	f.refused("an oversize Send", f.try(env.maxPayload()+1, dgram.TransmitComplete), syscall.EMSGSIZE)
	for _, flags := range []dgram.Flags{
		1 << 40, 1 << 63, dgram.DeliveryComplete, dgram.CommitComplete, dgram.TransmitComplete | dgram.DeliveryComplete,
	} {
		f.refused("Send with bad flags", f.try(small, flags), syscall.EINVAL)
	}
	f.send(1, small, dgram.TransmitComplete)

	f.arrive(span(1, 9)...)
	f.silent(f.peer)
	f.settled(0)
	f.completed(f.taken(), nil, span(1, 9)...)
}

// Sends that ask for nothing take a shorter way.
func batchesNumberOn(t *testing.T, env Env) {
	f := dial(t, env, untilFlushed)
	for _, size := range []int{1, 5, 70} {
		f.send(3, small, dgram.More)
		var ps [][]byte
		for _, seq := range span(f.last+1, f.last+uint64(size)) {
			ps = append(ps, payload(seq, small))
		}
		f.last += uint64(size)
		if n, last, err := f.SendBatch(ps, dgram.More); n != size || last != f.last || err != nil {
			t.Fatalf("SendBatch of %d gave %d, %d, %v, want seq %d", size, n, last, err, f.last)
		}
	}
	// It stops at the first refusal, and flushes what came before.
	f.last++
	n, last, err := f.SendBatch([][]byte{payload(f.last, small), make([]byte, env.maxPayload()+1), nil}, dgram.More)
	if f.refused("an oversize datagram in a batch", err, syscall.EMSGSIZE); n != 1 || last != f.last {
		t.Fatalf("SendBatch accepted %d up to seq %d, want 1 up to %d", n, last, f.last)
	}
	f.arrive(span(1, f.last)...)
	f.silent(f.peer)
	f.settled(0)
}

func flushKicksOnlyForWork(t *testing.T, env Env) {
	f := dial(t, env, untilFlushed)
	for range 100 {
		f.Flush()
	}
	seqs := f.send(3, small, dgram.More)
	if kicks := f.Stats().Kicks; kicks != 0 {
		t.Fatalf("%d kicks before there was anything to flush", kicks)
	}
	f.Flush()
	f.arrive(seqs...)
	if f.Stats().Kicks == 0 {
		t.Fatal("datagrams left, and no kick was counted")
	}

	// More than the kernel takes in one call, and nobody flushes twice.
	seqs = f.send(200, small, dgram.More)
	f.Flush()
	f.arrive(seqs...)
}

func flushNeverWaits(t *testing.T, env Env) {
	f := dial(t, env, untilFlushed, smallRing)
	seqs, release := f.clog(dgram.More)
	f.must(f.start("Flush on a clogged link", func() error { f.Flush(); return nil }).result())
	release()
	// From here on nothing calls the endpoint.
	f.arrive(seqs...)
}

func noRoom(t *testing.T, env Env) {
	f := dial(t, env, smallRing)
	release := env.Faults.Stall(t)
	f.fill(0)
	send := func() error { return f.try(large, 0) }

	waiting := f.blocked("Send without room", send)
	f.must(f.SetWriteDeadline(time.Now()))
	f.ends(waiting, os.ErrDeadlineExceeded)

	f.must(f.SetWriteDeadline(time.Now().Add(quiet)))
	f.ends(f.start("Write without room", func() error {
		_, err := f.Write(payload(0, large))
		return err
	}), os.ErrDeadlineExceeded)

	f.clearDeadlines()
	waiting = f.blocked("Send without room", send)
	release()
	f.must(waiting.result())
	f.arrive(span(1, f.last)...)
	f.settled(0)
}

func sizeLimit(t *testing.T, env Env) {
	f := dial(t, env, untilFlushed)
	limit := env.maxPayload()
	if got := f.Info().MaxPayload; got != limit {
		t.Fatalf("MaxPayload is %d, want %d", got, limit)
	}
	f.arrive(f.send(1, limit, 0)...)
	f.refused("Send of one byte too many", f.try(limit+1, 0), syscall.EMSGSIZE)
	f.refused("SendTo of one byte too many", f.count(f.SendTo(make([]byte, limit+1), f.peerAddr(), 0)), syscall.EMSGSIZE)

	// No timer and no read would flush for these.
	for _, size := range []int{small, limit + 1, 3 * env.MTU} {
		f.arrive(f.write(size))
		f.last++
		_, err := f.WriteTo(payload(f.last, size), f.peer.LocalAddr())
		f.must(err)
		f.arrive(f.last)
	}
	if _, err := f.Write(make([]byte, 1<<16)); !errors.Is(err, syscall.EMSGSIZE) {
		t.Fatalf("Write of more than UDP can carry gave %v", err)
	}
	f.settled(0)

	fragmented := payload(1, 3*env.MTU)
	f.feed(f.peer, fragmented)
	f.hear(f.peer, fragmented)
}
