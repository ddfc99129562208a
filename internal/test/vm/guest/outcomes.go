package main

import (
	"errors"
	"net"
	"slices"
	"testing"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/fastpath"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// send sends a payload of each size, and returns the sizes by seq.
func send(t testing.TB, e *dgram.Endpoint, sizes []int, flags dgram.Flags) map[uint64]int {
	t.Helper()
	sent := map[uint64]int{}
	for _, size := range sizes {
		seq, err := e.Send(payload(size, outbound), flags)
		nettest.Check(t, err)
		sent[seq] = size
	}
	return sent
}

// testDrops runs on a veth pair inside the guest, since only there does a sender
// learn of a drop. Older kernels say less about which datagram it was.
func testDrops(t *testing.T) {
	const peerMTU = 1280
	p := nettest.Pair(t, testenv.Options{})
	peer := nettest.ListenUDP(t, p.B.Host, nettest.IPv4.Addr(p.B, 0))
	e := dgramtest.Dial(t, p.A.Host, dgram.Config{Path: dgram.PathXDP, MaxDelay: -1}, nettest.AddrPort(peer.LocalAddr()))
	nettest.Check(t, p.B.SetMTU(peerMTU))

	for _, dropped := range [][]int{{0}, {7}, {19}, {3, 4, 5}, {0, 9, 19}, span(0, 19, 1)} {
		first, second := dropSome(t, e, peer, dropped), dropSome(t, e, peer, dropped)
		t.Logf("dropping %v of 20 leaves %d unconfirmed", dropped, first)
		if first > 0 && fastpath.KernelAtLeast(6, 18) || second > 0 {
			t.Errorf("%d are unconfirmed, and %d in the next batch", first, second)
		}
		// The link is healthy again, and the drops have cost no batching.
		checkBatching(t, e, func(sizes []int) { expect(t, peer, sizes, outbound) })
	}
}

// dropSome sends a batch in which those datagrams are too long for the peer, and
// returns how many are unconfirmed. All other outcomes have to be true.
func dropSome(t *testing.T, e *dgram.Endpoint, peer net.PacketConn, dropped []int) (unconfirmed int) {
	t.Helper()
	const oversize = 1300
	sizes := span(100, 119, 1)
	for _, i := range dropped {
		sizes[i] = oversize + i
	}
	sent := send(t, e, sizes, dgram.More|dgram.TransmitComplete)
	for _, c := range dgramtest.Completions(t, e, len(sizes)) {
		switch lost := sent[c.Seq] >= oversize; {
		case errors.Is(c.Err, dgram.ErrUnconfirmed):
			unconfirmed++
		case lost != (c.Err != nil):
			t.Errorf("dropping %v: the datagram of %d bytes completed with %v", dropped, sent[c.Seq], c.Err)
		}
	}
	expect(t, peer, slices.DeleteFunc(sizes, func(size int) bool { return size >= oversize }), outbound)
	return unconfirmed
}

func (b bench) testBatching(t *testing.T) {
	b.awaitLink(t)
	b.config.MaxDelay = -1
	e, peer := b.dial(t, nettest.IPv4)
	checkBatching(t, e, func(sizes []int) { expect(t, peer, sizes, outbound) })
}

// checkBatching allows a batch a few kicks, for completions that come late. It
// goes by the median, as they come later when the emulator is held up.
func checkBatching(t *testing.T, e *dgram.Endpoint, receive func(sizes []int)) {
	t.Helper()
	const batches, kicksEach = 20, 4
	before, sizes := e.Stats(), span(1, window, 1)
	var kicks []uint64
	after := before
	for range batches {
		send(t, e, sizes, dgram.More)
		e.Flush()
		kicks = append(kicks, e.Stats().Kicks-after.Kicks)
		receive(sizes)
		after = dgramtest.Settled(t, e)
	}
	slices.Sort(kicks)
	if kicks[batches/2] > kicksEach || after.Transmitted-before.Transmitted != batches*window || after.KernelSent != before.KernelSent {
		t.Errorf("the batches took %v kicks, and Stats went from %+v to %+v", kicks, before, after)
	}
}
