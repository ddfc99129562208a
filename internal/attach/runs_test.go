//go:build linux

package attach_test

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"net"
	"net/netip"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/net/ipv4"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/batch"
	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/cmsg"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// flow is an endpoint on the fast path that sends numbered datagrams to a kernel socket.
type flow struct {
	*dgram.Endpoint
	t    *testing.T
	pair *testenv.Pair
	peer *net.UDPConn
	to   netip.AddrPort
	sent [][]byte
	next uint32
}

func openFlow(t *testing.T, f nettest.Family, config dgram.Config) *flow {
	t.Helper()
	p := nettest.Pair(t, testenv.Options{})
	fl := &flow{t: t, pair: p, to: f.Addr(p.B, 9)}
	fl.peer = nettest.ListenUDP(t, p.B.Host, fl.to)
	config.MaxDelay, config.Interface = -1, p.A.Name
	fl.Endpoint = dgramtest.Dial(t, p.A.Host, config, fl.to)
	return fl
}

// newFlow is openFlow that has tried the ring.
func newFlow(t *testing.T, f nettest.Family, config dgram.Config) *flow {
	t.Helper()
	fl := openFlow(t, f, config)
	nettest.Until(t, "the ring to carry a datagram", func() bool { return fl.byKernel(func() { fl.send(0, 64) }) == 0 })
	return fl
}

func (f *flow) make(sizes ...int) (ps [][]byte) {
	for _, size := range sizes {
		f.next++
		p := bytes.Repeat([]byte{byte(f.next)}, size)
		binary.BigEndian.PutUint32(p, f.next)
		ps = append(ps, p)
	}
	f.sent = append(f.sent, ps...)
	return ps
}

// send gives flags to all, and More to all but the last.
func (f *flow) send(flags dgram.Flags, sizes ...int) {
	for i, p := range f.make(sizes...) {
		more := dgram.More
		if i == len(sizes)-1 {
			more = 0
		}
		_, err := f.Send(p, flags|more)
		nettest.Check(f.t, err)
	}
}

func (f *flow) sendBatch(flags dgram.Flags, sizes ...int) {
	_, _, err := f.SendBatch(f.make(sizes...), flags)
	nettest.Check(f.t, err)
}

func (f *flow) writeBatch(_ dgram.Flags, sizes ...int) {
	var ms []ipv4.Message
	for _, p := range f.make(sizes...) {
		ms = append(ms, ipv4.Message{Buffers: [][]byte{p}, Addr: net.UDPAddrFromAddrPort(f.to)})
	}
	_, err := f.WriteBatch(ms, 0)
	nettest.Check(f.t, err)
}

func (f *flow) segments(_ dgram.Flags, sizes ...int) {
	oob := make([]byte, 64)
	m := ipv4.Message{Buffers: [][]byte{slices.Concat(f.make(sizes...)...)}, OOB: oob[:cmsg.PutSegment(oob, sizes[0])]}
	_, err := f.WriteBatch([]ipv4.Message{m}, 0)
	nettest.Check(f.t, err)
}

// arrived checks that all that was sent has, whole and in order.
func (f *flow) arrived() {
	f.t.Helper()
	for _, want := range f.sent {
		if got, _ := nettest.Read(f.t, f.peer); !bytes.Equal(got, want) {
			f.t.Fatalf("got %d bytes, %.4x; want %d, %.4x; %+v", len(got), got, len(want), want, f.Stats())
		}
	}
	f.sent = nil
}

// byKernel returns how many of the datagrams that send sends take the socket.
func (f *flow) byKernel(send func()) int {
	f.t.Helper()
	before := f.Stats().KernelSent
	send()
	f.Flush()
	f.arrived()
	s := dgramtest.Settled(f.t, f.Endpoint)
	if s.Transmitted != uint64(f.next) {
		f.t.Fatalf("sent %d: %+v", f.next, s)
	}
	return int(s.KernelSent - before)
}

func equal(n, size int) []int { return slices.Repeat([]int{size}, n) }

// onOneCore keeps the test there. The kernel may reorder what leaves from several.
func onOneCore(t *testing.T) {
	runtime.LockOSThread() // the thread ends with the test
	var all, one unix.CPUSet
	nettest.Check(t, unix.SchedGetaffinity(0, &all))
	for cpu := 0; one.Count() == 0; cpu++ {
		if all.IsSet(cpu) {
			one.Set(cpu)
		}
	}
	nettest.Check(t, unix.SchedSetaffinity(0, &one))
}

func TestRunsTakeGSO(t *testing.T) {
	nettest.EachFamily(t, func(t *testing.T, family nettest.Family) {
		onOneCore(t)
		f := newFlow(t, family, dgram.Config{})
		for name, send := range map[string]func(dgram.Flags, ...int){"Send": f.send, "SendBatch": f.sendBatch, "WriteBatch": f.writeBatch} {
			for _, c := range []struct {
				sizes  []int
				kernel int
			}{
				{equal(7, 1200), 0},
				{equal(8, 1200), 8},
				{equal(200, 64), 200},
				{equal(120, 1200), 120},
				{append(equal(10, 1200), 300), 11},
				{slices.Concat([]int{70, 80}, equal(9, 100), []int{900, 800}), 9},
				{slices.Repeat([]int{64, 65}, 40), 0},
			} {
				if got := f.byKernel(func() { f.send(0, 1300); send(0, c.sizes...) }); got != c.kernel {
					t.Errorf("%s of %v: the socket took %d, want %d", name, c.sizes, got, c.kernel)
				}
			}
		}
		before := nettest.Counters(t, f.pair.A.Host).OutDatagrams
		f.byKernel(func() { f.send(0, equal(40, 1200)...) })
		if sends := nettest.Counters(t, f.pair.A.Host).OutDatagrams - before; sends != 1 {
			t.Errorf("the kernel counts %d sends for one run", sends)
		}
		if got := f.byKernel(func() { f.send(0, equal(20, 64)...); f.send(dgram.TransmitComplete, equal(20, 64)...) }); got != 20 {
			t.Errorf("the socket took %d, want none of those that asked for a completion", got)
		}
		if got := f.byKernel(func() { f.segments(0, 1200, 1200, 1200, 500) }); got != 4 {
			t.Errorf("the socket took %d of 4 segments", got)
		}
	})
}

func TestRunsStayOnTheRing(t *testing.T) {
	for name, config := range map[string]dgram.Config{"PathXDP": {Path: dgram.PathXDP}, "BusyPoll": {BusyPoll: true}} {
		t.Run(name, func(t *testing.T) {
			onOneCore(t)
			f := newFlow(t, nettest.IPv4, config)
			for _, send := range []func(dgram.Flags, ...int){f.send, f.sendBatch, f.writeBatch, f.segments} {
				if got := f.byKernel(func() { send(0, equal(40, 1200)...) }); got != 0 {
					t.Errorf("the socket took %d", got)
				}
			}
		})
	}
}

// shape has a qdisc pass that many bytes a second.
func (f *flow) shape(rate uint64) {
	attrs := netlink.QdiscAttrs{LinkIndex: f.pair.A.Index, Parent: netlink.HANDLE_ROOT}
	nettest.Check(f.t, f.pair.A.Host.Netlink().QdiscAdd(&netlink.Tbf{QdiscAttrs: attrs, Rate: rate, Buffer: netlink.Xmittime(rate, 3000), Limit: 1 << 24}))
}

func TestLaterRunsDoNotRenewTheWaitForTheRing(t *testing.T) {
	f := newFlow(t, nettest.IPv4, dgram.Config{Firewall: dgram.FirewallBypass})
	f.shape(10_000)
	run := slices.Repeat([][]byte{make([]byte, 1000)}, 8)
	sendRun := func() {
		_, _, err := f.SendBatch(run, 0)
		nettest.Check(t, err)
	}
	sendRun()
	nettest.Check(t, f.SetWriteDeadline(time.Now().Add(nettest.Patience)))
	accepted := make(chan error, 1)
	go func() {
		_, err := f.Send(nil, dgram.TransmitComplete)
		accepted <- err
	}()
	for ; len(accepted) == 0; time.Sleep(100 * time.Millisecond) {
		sendRun()
	}
	nettest.Check(t, <-accepted)
}

// What waits for a next hop keeps the socket from ever being empty, which is the sign
// that a run has left.
func TestASilentNeighbourHoldsUpNoOtherPeer(t *testing.T) {
	for name, silentFirst := range map[string]bool{"before a run": true, "after a run": false} {
		t.Run(name, func(t *testing.T) {
			p := nettest.Pair(t, testenv.Options{})
			to, silent := nettest.IPv4.Addr(p.B, 9), netip.MustParseAddrPort("198.18.0.9:9")
			nettest.ListenUDP(t, p.B.Host, to)
			e := dgramtest.Listen(t, p.A.Host, dgram.Config{MaxDelay: -1, Interface: p.A.Name}, nettest.IPv4.Addr(p.A, 9))
			send := func(to netip.AddrPort, flags dgram.Flags, n int) {
				for range n {
					_, err := e.SendTo(make([]byte, 64), to, flags|dgram.DontWait)
					nettest.Check(t, err)
				}
			}
			nettest.Until(t, "the ring to carry a datagram", func() bool {
				send(to, 0, 1)
				s := e.Stats()
				return s.Transmitted > s.KernelSent
			})
			before := e.Stats().KernelSent
			if silentFirst {
				send(silent, 0, 1)
			}
			send(to, dgram.More, 8)
			if !silentFirst {
				send(silent, 0, 1)
			}
			send(to, dgram.TransmitComplete, 1)
			if n := e.Stats().KernelSent - before; silentFirst && n != 1 {
				t.Errorf("the socket took %d, want only the silent peer's", n)
			}
		})
	}
}

func TestRunsKeepTheirPlace(t *testing.T) {
	for name, shaped := range map[string]bool{"bare": false, "behind a qdisc": true} {
		t.Run(name, func(t *testing.T) {
			onOneCore(t)
			// An endpoint that obeys would leave the fast path for the qdisc.
			f := newFlow(t, nettest.IPv4, dgram.Config{Firewall: dgram.FirewallBypass})
			if shaped {
				f.shape(4 << 20)
			}
			rng := rand.New(rand.NewPCG(3, 4))
			kernel := f.byKernel(func() {
				for range 150 {
					send := []func(dgram.Flags, ...int){f.send, f.sendBatch, f.writeBatch, f.segments}[rng.IntN(4)]
					flags := []dgram.Flags{0, 0, dgram.More, dgram.More, dgram.TransmitComplete}[rng.IntN(5)]
					send(flags, equal([]int{1, 2, 7, 8, 9, 33, 70}[rng.IntN(7)], []int{4, 64, 500}[rng.IntN(3)])...)
				}
			})
			if kernel == 0 || kernel > int(f.next)-100 {
				t.Errorf("the socket took %d of %d, want both lanes in use", kernel, f.next)
			}
		})
	}
}

func TestRunsReturnToTheRingWithoutGSO(t *testing.T) {
	onOneCore(t)
	f := newFlow(t, nettest.IPv4, dgram.Config{Firewall: dgram.FirewallBypass})
	// The kernel refuses GSO without checksums. The endpoint must not see the option,
	// for which it would leave the rings.
	var socket int
	nettest.Check(t, f.Control(func(fd uintptr) { socket = int(fd) }))
	nettest.Check(t, unix.SetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_NO_CHECK, 1))
	for _, send := range []func(dgram.Flags, ...int){f.sendBatch, f.send} {
		f.byKernel(func() { send(0, equal(20, 1200)...) })
		if got := f.byKernel(func() { send(0, equal(20, 1200)...) }); got != 0 {
			t.Errorf("after a refusal the socket took %d", got)
		}
	}
}

func TestRunsAreToOnePeer(t *testing.T) {
	onOneCore(t)
	p := nettest.Pair(t, testenv.Options{})
	e := dgramtest.Listen(t, p.A.Host, dgram.Config{MaxDelay: -1, Interface: p.A.Name}, nettest.IPv4.Addr(p.A, 9))
	var peers [2]*net.UDPConn
	for i := range peers {
		peers[i] = nettest.ListenUDP(t, p.B.Host, nettest.IPv4.Addr(p.B, uint16(9+i)))
	}
	byKernel := func(order ...int) uint64 {
		before := e.Stats().KernelSent
		for n, i := range order {
			_, err := e.SendTo([]byte{byte(n)}, nettest.AddrPort(peers[i].LocalAddr()), dgram.More)
			nettest.Check(t, err)
		}
		e.Flush()
		for n, i := range order {
			if got, _ := nettest.Read(t, peers[i]); !bytes.Equal(got, []byte{byte(n)}) {
				t.Fatalf("peer %d got %v, want %d", i, got, n)
			}
		}
		return e.Stats().KernelSent - before
	}
	nettest.Until(t, "the ring to carry datagrams", func() bool { return byKernel(0, 1) == 0 })
	if got := byKernel(slices.Repeat([]int{0, 0, 0, 1}, 6)...); got != 0 {
		t.Errorf("the socket took %d for alternating peers", got)
	}
	if got := byKernel(slices.Concat(equal(10, 0), equal(10, 1), equal(2, 0))...); got != 20 {
		t.Errorf("the socket took %d of two runs of 10", got)
	}
}

// A poll loop in a thread is slower than a GSO sender, so veth's queue of 256 fills up.
func TestRunsAreNotCutOnTheLinkWithoutAWord(t *testing.T) {
	for name, config := range map[string]dgram.Config{"with a ring": {}, "kernel path": {Path: dgram.PathKernel}} {
		t.Run(name, func(t *testing.T) {
			f := openFlow(t, nettest.IPv4, config)
			nettest.Check(t, f.SetWriteBuffer(4<<20))
			dgramtest.Listen(t, f.pair.B.Host, dgram.Config{Path: dgram.PathXDP}, nettest.IPv4.Addr(f.pair.B, 10)) // for its poll loop
			nettest.Shell(t, f.pair.B.Host, "unshare -m sh -c 'mount -t sysfs none /sys && echo 1 >/sys/class/net/"+f.pair.B.Name+"/threaded'")
			f.send(0, 64)
			f.arrived() // so the next hop is known
			run, got := slices.Repeat([][]byte{make([]byte, 64)}, 1024), uint64(1)
			for range 5 {
				_, _, err := f.SendBatch(run, 0)
				nettest.Check(t, err)
				nettest.Until(t, "every outcome", func() bool {
					s := f.Stats()
					return s.Transmitted+s.Failed+s.Unconfirmed == s.Accepted
				})
				for ; got < f.Stats().Transmitted; got++ {
					nettest.Read(t, f.peer)
				}
			}
			if s := f.Stats(); s.Unconfirmed != 0 || s.KernelSent < batch.MaxRun {
				t.Errorf("%+v", s)
			}
		})
	}
}
