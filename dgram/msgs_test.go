package dgram_test

import (
	"bytes"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// batchRig is a wildcard endpoint in A, and a kernel socket in B that has reached
// it at A's second address.
type batchRig struct {
	e      *dgram.Endpoint
	kernel *net.UDPConn
	second netip.AddrPort
	family nettest.Family
	path   dgram.Path
}

func eachBatchRig(t *testing.T, fn func(*testing.T, batchRig)) {
	dgramtest.EachPath(t, func(t *testing.T, path dgram.Path) {
		nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
			p := nettest.Pair(t, testenv.Options{})
			second, wildcard := netip.MustParsePrefix("198.18.0.77/24"), netip.IPv4Unspecified()
			if f == nettest.IPv6 {
				second, wildcard = netip.MustParsePrefix("2001:db8::77/64"), netip.IPv6Unspecified()
			}
			nettest.Check(t, p.A.AddAddr(second))
			r := batchRig{second: netip.AddrPortFrom(second.Addr(), 9000), family: f, path: path}
			r.e = dgramtest.Listen(t, p.A.Host, dgram.Config{Path: path, Interface: p.A.Name}, netip.AddrPortFrom(wildcard, 9000))
			r.kernel = nettest.ListenUDP(t, p.B.Host, f.Addr(p.B, 0))
			r.send(t, "hello", nil)
			nettest.Read(t, r.e)
			nettest.Check(t, r.kernel.SetReadDeadline(time.Now().Add(nettest.Patience)))
			fn(t, r)
		})
	})
}

func (r batchRig) send(t *testing.T, payload string, oob []byte) {
	t.Helper()
	_, _, err := r.kernel.WriteMsgUDPAddrPort([]byte(payload), oob, r.second)
	nettest.Check(t, err)
}

func (r batchRig) class(value byte) []byte {
	if r.family == nettest.IPv4 {
		return nettest.ControlMessage(unix.IPPROTO_IP, unix.IP_TOS, value)
	}
	return nettest.ControlMessage(unix.IPPROTO_IPV6, unix.IPV6_TCLASS, int32(value))
}

// reportClass has the kernel socket read the TOS or traffic class of each datagram.
func (r batchRig) reportClass(t *testing.T) {
	t.Helper()
	raw, err := r.kernel.SyscallConn()
	nettest.Check(t, err)
	level, option := unix.IPPROTO_IP, unix.IP_RECVTOS
	if r.family == nettest.IPv6 {
		level, option = unix.IPPROTO_IPV6, unix.IPV6_RECVTCLASS
	}
	nettest.Check(t, raw.Control(func(fd uintptr) { nettest.Check(t, unix.SetsockoptInt(int(fd), level, option, 1)) }))
}

func (r batchRig) source(a netip.Addr) []byte {
	if r.family == nettest.IPv4 {
		return (&ipv4.ControlMessage{Src: a.AsSlice()}).Marshal()
	}
	return (&ipv6.ControlMessage{Src: a.AsSlice()}).Marshal()
}

// destination is what x/net makes of oob's PKTINFO.
func (r batchRig) destination(t *testing.T, oob []byte) net.IP {
	t.Helper()
	if r.family == nettest.IPv4 {
		var cm ipv4.ControlMessage
		nettest.Check(t, cm.Parse(oob))
		return cm.Dst
	}
	var cm ipv6.ControlMessage
	nettest.Check(t, cm.Parse(oob))
	return cm.Dst
}

func TestReadBatchScattersAndTruncates(t *testing.T) {
	eachBatchRig(t, func(t *testing.T, r batchRig) {
		want := []struct {
			sent, got string
			flags     int
		}{{"", "", 0}, {"ab", "ab", 0}, {"abcdefgh", "abcdefgh", 0}, {"abcdefghi", "abcdefgh", unix.MSG_TRUNC}}
		ms := make([]ipv4.Message, len(want))
		for i, w := range want {
			r.send(t, w.sent, nil)
			ms[i] = ipv4.Message{Buffers: [][]byte{make([]byte, 3), nil, make([]byte, 5)}, N: -1, NN: -1, Flags: -1}
		}
		for n := 0; n < len(ms); {
			more, err := r.e.ReadBatch(ms[n:], 0)
			nettest.Check(t, err)
			n += more
		}
		for i, m := range ms {
			got := string(bytes.Join(m.Buffers, nil)[:m.N])
			if got != want[i].got || m.Flags != want[i].flags || m.NN != 0 || m.Addr.String() != r.kernel.LocalAddr().String() {
				t.Errorf("%+v arrived as %q in %+v", want[i], got, m)
			}
		}

		r.send(t, "0123456789ab", nil)
		if _, err := r.e.ReadBatch(ms[:1], unix.MSG_TRUNC); err != nil || ms[0].N != 12 {
			t.Errorf("with MSG_TRUNC: N = %d, %v; want the whole length, 12", ms[0].N, err)
		}
	})
}

func TestReadBatchGivesTheControlMessagesThatFit(t *testing.T) {
	eachBatchRig(t, func(t *testing.T, r batchRig) {
		const ce = 3
		class, info := r.class(ce), len(r.source(r.second.Addr()))
		for _, c := range []struct {
			room        int
			info, class bool
		}{{64, true, true}, {info, true, false}, {len(class), false, true}, {len(class) - 1, false, false}} {
			r.send(t, "x", class)
			ms := []ipv4.Message{{Buffers: [][]byte{make([]byte, 8)}, OOB: bytes.Repeat([]byte{0xff}, c.room)}}
			_, err := r.e.ReadBatch(ms, 0)
			nettest.Check(t, err)
			oob := ms[0].OOB[:ms[0].NN]
			if r.destination(t, oob).Equal(r.second.Addr().AsSlice()) != c.info || bytes.HasSuffix(oob, class) != c.class {
				t.Errorf("%+v gave %x", c, oob)
			}
		}
	})
}

func TestWriteBatchGathersSegmentsAndMarks(t *testing.T) {
	eachBatchRig(t, func(t *testing.T, r batchRig) {
		r.reportClass(t)
		to, first := r.kernel.LocalAddr(), netip.MustParseAddr("198.18.0.1")
		if r.family == nettest.IPv6 {
			first = netip.MustParseAddr("2001:db8::1")
		}
		segment := nettest.ControlMessage(unix.IPPROTO_UDP, unix.UDP_SEGMENT, uint16(4))
		ms := []ipv4.Message{
			{Addr: to, Buffers: [][]byte{[]byte("gat"), nil, []byte("her")}, OOB: r.source(first)},
			{Addr: to, Buffers: [][]byte{[]byte("aaaabb"), []byte("bbc")}, OOB: slices.Concat(r.source(r.second.Addr()), segment, r.class(2))},
			{Addr: to, OOB: slices.Concat(r.class(1), r.source(first))},
			{Addr: to, Buffers: [][]byte{[]byte("ddddeeee")}, OOB: slices.Concat(segment, r.source(first))},
		}
		if n, err := r.e.WriteBatch(ms, 0); n != len(ms) || err != nil {
			t.Fatalf("WriteBatch = %d, %v", n, err)
		}
		if got := []int{ms[0].N, ms[1].N, ms[2].N, ms[3].N}; !slices.Equal(got, []int{6, 9, 0, 8}) {
			t.Errorf("the Ns are %v", got)
		}
		second := r.second.Addr()
		for _, want := range []struct {
			data string
			from netip.Addr
			ecn  byte
		}{{"gather", first, 0}, {"aaaa", second, 2}, {"bbbb", second, 2}, {"c", second, 2}, {"", first, 1}, {"dddd", first, 0}, {"eeee", first, 0}} {
			buf, oob := make([]byte, 64), make([]byte, 64)
			n, nn, _, from, err := r.kernel.ReadMsgUDPAddrPort(buf, oob)
			nettest.Check(t, err)
			if string(buf[:n]) != want.data || from.Addr() != want.from || !bytes.Equal(oob[:nn], r.class(want.ecn)) {
				t.Errorf("got %q from %v with %x, want %+v", buf[:n], from, oob[:nn], want)
			}
		}
	})
}

func TestWriteBatchFlushesOnceAndStopsAtAnError(t *testing.T) {
	dgramtest.EachPath(t, func(t *testing.T, path dgram.Path) {
		p := nettest.Pair(t, testenv.Options{})
		kernel := nettest.ListenUDP(t, p.B.Host, nettest.IPv4.Addr(p.B, 0))
		e := dgramtest.Dial(t, p.A.Host, dgram.Config{Path: path, MaxDelay: -1}, nettest.AddrPort(kernel.LocalAddr()))
		good := ipv4.Message{Buffers: [][]byte{[]byte("good")}}

		if n, err := e.WriteBatch(slices.Repeat([]ipv4.Message{good}, 10), unix.MSG_DONTWAIT); n != 10 || err != nil {
			t.Fatalf("WriteBatch = %d, %v", n, err)
		}
		for range 10 {
			nettest.Read(t, kernel)
		}
		if kicks := e.Stats().Kicks; kicks != 1 {
			t.Errorf("%d kicks for one batch", kicks)
		}

		for name, bad := range map[string]ipv4.Message{
			"TCP address":   {Addr: &net.TCPAddr{}},
			"cut header":    {OOB: []byte{1, 2, 3}},
			"cut body":      {OOB: nettest.ControlMessage(unix.IPPROTO_IPV6, unix.IPV6_TCLASS, int32(1))[:unix.CmsgLen(2)]},
			"short PKTINFO": {OOB: nettest.ControlMessage(unix.IPPROTO_IP, unix.IP_PKTINFO, int32(1))},
			"TTL of 0":      {OOB: nettest.ControlMessage(unix.IPPROTO_IP, unix.IP_TTL, int32(0))},
			"unknown type":  {OOB: nettest.ControlMessage(unix.IPPROTO_IP, 200, byte(0))},
		} {
			if n, err := e.WriteBatch([]ipv4.Message{good, bad, good}, 0); n != 1 || !errors.Is(err, syscall.EINVAL) {
				t.Fatalf("%s: WriteBatch = %d, %v; want 1, EINVAL", name, n, err)
			}
			nettest.Read(t, kernel) // the error flushed the first
		}
		if accepted := e.Stats().Accepted; accepted != 16 {
			t.Errorf("accepted %d, want 16", accepted)
		}
	})
}

func TestBatchCallsFollowTheSocketsManners(t *testing.T) {
	eachBatchRig(t, func(t *testing.T, r batchRig) {
		big := bytes.Repeat([]byte("fragment"), 500)
		ms := []ipv4.Message{{Addr: r.kernel.LocalAddr(), Buffers: [][]byte{big}}, {Addr: r.kernel.LocalAddr(), Buffers: [][]byte{big}}}
		_, err := r.e.WriteBatch(ms, 0)
		nettest.Check(t, err)
		for range ms {
			if got, _ := nettest.Read(t, r.kernel); !bytes.Equal(got, big) {
				t.Errorf("an oversize datagram arrived with %d bytes", len(got))
			}
		}

		expect := func(want error) func(int, error) {
			return func(n int, err error) {
				t.Helper()
				if n != 0 || !errors.Is(err, want) {
					t.Errorf("got %d, %v; want 0, %v", n, err, want)
				}
			}
		}
		expect(nil)(r.e.ReadBatch(nil, 0))
		expect(nil)(r.e.WriteBatch(nil, 0))
		expect(syscall.EINVAL)(r.e.ReadBatch(ms, unix.MSG_PEEK))
		expect(syscall.EINVAL)(r.e.WriteBatch(ms, unix.MSG_DONTROUTE))
		expect(syscall.EDESTADDRREQ)(r.e.WriteBatch(make([]ipv4.Message, 1), 0))
		nettest.Check(t, r.e.SetReadDeadline(time.Now()))
		expect(os.ErrDeadlineExceeded)(r.e.ReadBatch(ms, 0))
		nettest.Check(t, r.e.Close())
		expect(net.ErrClosed)(r.e.ReadBatch(ms, 0))
		expect(net.ErrClosed)(r.e.WriteBatch(ms, 0))
	})
}

func TestAddrPortCallsAllocateNothing(t *testing.T) {
	eachBatchRig(t, func(t *testing.T, r batchRig) {
		buf, peer := make([]byte, 64), nettest.AddrPort(r.kernel.LocalAddr())
		allocs := testing.AllocsPerRun(200, func() {
			_, err1 := r.e.WriteToUDPAddrPort(buf, peer)
			_, from, err2 := r.kernel.ReadFromUDPAddrPort(buf)
			_, err3 := r.kernel.WriteToUDPAddrPort(buf, from)
			_, _, err4 := r.e.ReadFromUDPAddrPort(buf)
			nettest.Check(t, errors.Join(err1, err2, err3, err4))
		})
		if allocs != 0 {
			t.Errorf("%v allocations in a round trip", allocs)
		}
	})
}
