package main

import (
	"encoding/binary"
	"errors"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// testFailover disturbs the cable that an endpoint and a socket both use, while each sends
// and receives. After each disturbance the rings have to carry everything again.
func (b bonded) testFailover(t *testing.T) {
	if b.lacp { // both flows then share a cable in each direction
		for _, end := range []bonded{b, {bench: bench{link: b.farBond}}} {
			end.change(t, func(bond *netlink.Bond) { bond.XmitHashPolicy = netlink.BOND_XMIT_HASH_POLICY_LAYER2 })
		}
	}
	b.config.Completions = 4096
	e, peer := b.dial(t, nettest.IPv4)
	nl := b.link.Host.Netlink()
	step := func(name string, disturb func(), out ...int) {
		b.compareLoss(t, name, e, peer, func() {
			disturb()
			b.awaitMembers(t, out...)
			nettest.Until(t, "the rings", func() bool { return b.attached(t) == len(b.near)-b.released(t) && e.Info().Path == dgram.PathXDP })
			b.awaitMembers(t, out...) // as attaching can reset a member
		})
		b.awaitRings(t, e, peer)
	}
	if !b.lacp {
		standby := b.near[1-b.cableInUse(t, e, peer)]
		step("a new active member", func() { b.change(t, func(bond *netlink.Bond) { bond.ActiveSlave = standby.Index }) })
	}
	n := b.cableInUse(t, e, peer)
	step("a pulled cable", func() { b.plug(t, n, false) }, n)
	step("the cable back", func() { b.plug(t, n, true) })
	n = b.cableInUse(t, e, peer)
	step("a removed member", func() {
		// The far end goes first: igb is slow to close, and QEMU would keep what is sent to it
		// meanwhile, until the far sockets had no buffer left.
		nettest.Check(t, b.peers.Netlink().LinkSetNoMaster(deviceOf(t, b.far[n])))
		nettest.Check(t, nl.LinkSetNoMaster(deviceOf(t, b.near[n])))
	}, n)
	step("an added member", func() {
		nettest.Check(t, nl.LinkSetMasterByIndex(deviceOf(t, b.near[n]), b.link.Index))
		nettest.Check(t, b.peers.Netlink().LinkSetMasterByIndex(deviceOf(t, b.far[n]), b.farBond.Index))
	})
	if !b.lacp {
		step("a failover to it", func() { b.change(t, func(bond *netlink.Bond) { bond.ActiveSlave = b.near[n].Index }) })
	}
	b.checkMode(t, e)
}

func (b bonded) released(t testing.TB) int {
	return len(slices.DeleteFunc(slices.Clone(b.near), func(l *testenv.Link) bool { return deviceOf(t, l).Attrs().MasterIndex != 0 }))
}

func (b bonded) cableInUse(t *testing.T, e *dgram.Endpoint, peer net.PacketConn) (cable int) {
	t.Run("cable", func(t *testing.T) { // which ends the taps
		cableOf := b.watchCables(t)
		send(t, e, []int{1}, 0)
		cable = cableOf(nettest.AddrPort(peer.LocalAddr()))
		expect(t, peer, []int{1}, outbound)
	})
	return cable
}

// stream is numbered datagrams in one direction.
type stream struct {
	from, to net.PacketConn
	last     atomic.Uint32 // the highest number that has arrived
	seen     map[uint32]bool
	twice    int
}

func (s *stream) write(number uint32) {
	_, _ = s.from.WriteTo(binary.BigEndian.AppendUint32(nil, number), s.to.LocalAddr()) // a refusal counts as a loss
}

// read ends with the deadline.
func (s *stream) read(t *testing.T) {
	for buf := make([]byte, 4); ; {
		if _, _, err := s.to.ReadFrom(buf); errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			t.Errorf("%v: %v", s.to.LocalAddr(), err)
			return
		}
		number := binary.BigEndian.Uint32(buf)
		if s.seen[number] {
			s.twice++
		}
		s.seen[number] = true
		s.last.Store(max(number, s.last.Load()))
	}
}

// connected lets an endpoint that has a peer be written to like the others.
type connected struct{ *dgram.Endpoint }

func (c connected) WriteTo(p []byte, _ net.Addr) (int, error) { return c.Write(p) }

// compareLoss runs four streams in step for as long as disturb takes: out of and into both
// the endpoint and a kernel socket.
func (b bonded) compareLoss(t *testing.T, name string, e *dgram.Endpoint, peer net.PacketConn, disturb func()) {
	// The endpoint hears of a change a moment after the kernel has made it.
	const pause, burst, moment = 2 * time.Millisecond, 4, 32
	socket, other := nettest.ListenUDP(t, b.link.Host, b.local(nettest.IPv4)), b.peer(t, nettest.IPv4)
	streams := []*stream{{from: connected{e}, to: peer}, {from: socket, to: other}, {from: peer, to: e}, {from: other, to: socket}}
	before := e.Stats()
	var readers, writer sync.WaitGroup
	for _, s := range streams {
		s.seen = map[uint32]bool{}
		nettest.Check(t, s.to.SetReadDeadline(time.Time{}))
		readers.Go(func() { s.read(t) })
	}
	var sent atomic.Uint32
	var stop atomic.Bool
	defer func() {
		stop.Store(true)
		for i, s := range streams {
			if t.Failed() {
				t.Logf("%s: stream %d is at %d of %d, with %+v", name, i, s.last.Load(), sent.Load(), e.Stats())
			}
		}
	}()
	start := time.Now()
	writer.Go(func() {
		for ; !stop.Load(); time.Sleep(pause) {
			for range burst {
				number := sent.Add(1)
				for _, s := range streams {
					s.write(number)
				}
			}
		}
	})
	reach := func(number uint32) {
		nettest.Until(t, "the streams", func() bool {
			return !slices.ContainsFunc(streams, func(s *stream) bool { return s.last.Load() < number })
		})
	}
	reach(moment)
	disturb()
	reach(sent.Load() + moment)
	stop.Store(true)
	writer.Wait()
	rate := float64(sent.Load()) / time.Since(start).Seconds()
	reach(sent.Load())
	var lost [4]int
	for _, s := range streams {
		nettest.Check(t, s.to.SetReadDeadline(time.Now().Add(20*time.Millisecond)))
	}
	readers.Wait()
	for i, s := range streams {
		lost[i] = int(sent.Load()) - len(s.seen)
	}
	after := dgramtest.Settled(t, e)
	failed := int(after.Failed + after.Unconfirmed - before.Failed - before.Unconfirmed)
	dgramtest.Completions(t, e, failed)
	t.Logf("%s: of %d each at %.0f a second, sending lost %d (%d with a failed completion) against a socket's %d, and receiving %d against %d",
		name, sent.Load(), rate, lost[0], failed, lost[1], lost[2], lost[3])
	if lost[0] > lost[1]+moment || lost[2] > lost[3]+moment || streams[2].twice > streams[3].twice+moment {
		t.Errorf("%s: the endpoint did worse than the socket, and got %d twice against %d", name, streams[2].twice, streams[3].twice)
	}
}
