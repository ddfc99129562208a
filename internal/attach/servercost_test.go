//go:build linux

package attach_test

import (
	"net/netip"
	"reflect"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/xdpfab/xdpfab/batch"
	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/attach"
	"github.com/xdpfab/xdpfab/internal/fastpath"
	"github.com/xdpfab/xdpfab/internal/packet"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
	"github.com/xdpfab/xdpfab/xdp"
)

// server is a listener whose rings are in memory, with requests on one of them.
type server struct {
	*dgram.Endpoint
	rx       *fastpath.Receiver
	local    netip.AddrPort
	peers    []netip.AddrPort // behind one gateway
	produced uint32
}

const serverPeers = 1000

// gateway routes the peers of a server on p.A through p.B.
func gateway(b *testing.B, p *testenv.Pair) {
	mac, err := p.B.MAC()
	nettest.Check(b, err)
	h := p.A.Host.Netlink()
	for _, via := range []netip.Addr{p.B.IPv4, p.B.IPv6} {
		nettest.Check(b, h.RouteAdd(&netlink.Route{LinkIndex: p.A.Index, Gw: via.AsSlice()}))
		nettest.Check(b, h.NeighSet(&netlink.Neigh{LinkIndex: p.A.Index, IP: via.AsSlice(), HardwareAddr: mac, State: netlink.NUD_PERMANENT}))
	}
}

func newServer(b *testing.B, f nettest.Family) *server {
	p := nettest.Pair(b, testenv.Options{})
	gateway(b, p)
	return serve(b, p, f, dgram.Config{}, 0)
}

func serve(b *testing.B, p *testenv.Pair, f nettest.Family, config dgram.Config, queue int) *server {
	s := &server{local: f.Addr(p.A, 9)}
	config.Path, config.RxRing, config.TxRing = dgram.PathXDP, serverFrames, frames
	s.Endpoint = dgramtest.Listen(b, p.A.Host, config, s.local)
	s.rx = attach.Intercept(reflect.ValueOf(s.Endpoint), func(l *fastpath.Lease) batch.Device {
		return instant{l.TX.Device, l.RX()[queue].UMEM().Completion}
	}).RX()[queue]
	addr := netip.MustParseAddr(map[nettest.Family]string{nettest.IPv4: "198.19.0.0", nettest.IPv6: "2001:db8:ffff::"}[f])
	for i := range serverPeers {
		addr = addr.Next()
		s.peers = append(s.peers, netip.AddrPortFrom(addr, uint16(1024+i)))
	}
	// The requests cycle through as many frames as the other benchmarks' do.
	umem := s.rx.UMEM()
	for i := range uint32(serverFrames) {
		at := *umem.Fill.At(i % frames) + 256
		header := packet.NewHeader(packet.Flow{Src: s.peers[i%frames], Dst: s.local, TTL: 64})
		*s.rx.Ring.At(i) = xdp.Desc{Addr: at, Len: uint32(header.Put(umem.Mem[at:], make([]byte, payloadSize), 0))}
	}
	return s
}

// serverFrames is the default RxRing, on which the reading ahead depends.
const serverFrames = 2048

// arrive publishes the next requests, of which left are still to come.
func (s *server) arrive(left int) (n int) {
	n = min(64, left)
	s.produced += uint32(n)
	s.rx.Ring.Publish(s.produced)
	return n
}

// recv passes n requests to fn.
func (s *server) recv(b *testing.B, n int, fn func(dgram.Message)) {
	for n > 0 {
		want := s.arrive(n)
		if got, err := s.Recv(fn); got != want || err != nil {
			b.Errorf("received %d of %d: %v", got, want, err)
			return
		}
		n -= want
	}
}

func (s *server) echo(b *testing.B, n int) {
	s.recv(b, n, func(m dgram.Message) {
		if _, err := s.SendMsg(m, dgram.More); err != nil {
			b.Error(err)
		}
	})
}

func BenchmarkCostSendDeadline(b *testing.B) {
	e, _ := onMemory(b)
	nettest.Check(b, e.SetWriteDeadline(time.Now().Add(time.Hour)))
	timeSends(b, e)
}

func BenchmarkCostSendTo(b *testing.B) {
	s, payload := newServer(b, nettest.IPv4), make([]byte, payloadSize)
	b.ResetTimer()
	for i := range b.N {
		if _, err := s.SendTo(payload, s.peers[i%serverPeers], dgram.More); err != nil {
			b.Fatal(err)
		}
	}
	b.StopTimer()
	sentOnRing(b, s.Endpoint, b.N)
}

func BenchmarkCostSendMsg(b *testing.B) {
	s := newServer(b, nettest.IPv4)
	m := dgram.Message{Data: make([]byte, payloadSize), Local: s.local.Addr()}
	b.ResetTimer()
	for i := range b.N {
		m.Peer = s.peers[i%serverPeers]
		if _, err := s.SendMsg(m, dgram.More); err != nil {
			b.Fatal(err)
		}
	}
	b.StopTimer()
	sentOnRing(b, s.Endpoint, b.N)
}

func BenchmarkCostEcho(b *testing.B) {
	s := newServer(b, nettest.IPv4)
	b.ResetTimer()
	s.echo(b, b.N)
	b.StopTimer()
	sentOnRing(b, s.Endpoint, b.N)
}

// The replies need copies, as what Recv lends is gone by the time of the Post.
func BenchmarkCostEchoPost(b *testing.B) {
	s, n := newServer(b, nettest.IPv4), 0
	replies := make([]dgram.Datagram, 64)
	for i := range replies {
		replies[i].Parts = [][]byte{make([]byte, payloadSize)}
	}
	answer := func(m dgram.Message) {
		d := &replies[n]
		copy(d.Parts[0], m.Data)
		d.Peer, d.Local = m.Peer, m.Local
		n++
	}
	b.ResetTimer()
	for left := b.N; left > 0; left -= n {
		n = 0
		s.recv(b, min(left, len(replies)), answer)
		if _, _, err := s.Post(replies[:n], dgram.More); err != nil {
			b.Fatal(err)
		}
	}
	b.StopTimer()
	sentOnRing(b, s.Endpoint, b.N)
}

func BenchmarkCostRecv6(b *testing.B) {
	s, bytes := newServer(b, nettest.IPv6), 0
	b.ResetTimer()
	s.recv(b, b.N, func(m dgram.Message) { bytes += len(m.Data) })
	if b.StopTimer(); bytes != b.N*payloadSize {
		b.Fatalf("received %d bytes in %d datagrams", bytes, b.N)
	}
}

func BenchmarkCostRead(b *testing.B) {
	s, buf := newServer(b, nettest.IPv4), make([]byte, 1500)
	b.ResetTimer()
	for left := b.N; left > 0; {
		for range s.arrive(left) {
			if n, _, err := s.ReadFromUDPAddrPort(buf); n != payloadSize || err != nil {
				b.Fatal(n, err)
			}
			left--
		}
	}
}

func BenchmarkCostReusePort1(b *testing.B) { reusePort(b, 1) }
func BenchmarkCostReusePort2(b *testing.B) { reusePort(b, 2) }

// reusePort divides b.N echoes among endpoints of one port, each with a queue and a goroutine.
func reusePort(b *testing.B, endpoints int) {
	p := nettest.Pair(b, testenv.Options{Queues: 2})
	gateway(b, p)
	var servers []*server
	for queue := range endpoints {
		servers = append(servers, serve(b, p, nettest.IPv4, dgram.Config{ReusePort: true}, queue))
	}
	each := (b.N + endpoints - 1) / endpoints
	var all sync.WaitGroup
	b.ResetTimer()
	for _, s := range servers {
		all.Go(func() { s.echo(b, each) })
	}
	all.Wait()
	b.StopTimer()
	for _, s := range servers {
		sentOnRing(b, s.Endpoint, each)
	}
}

func BenchmarkCostIdle4(b *testing.B)  { idle(b, 4) }
func BenchmarkCostIdle64(b *testing.B) { idle(b, 64) }

func idle(b *testing.B, queues int) {
	p := nettest.Pair(b, testenv.Options{Queues: queues})
	e := dgramtest.Listen(b, p.A.Host, dgram.Config{Path: dgram.PathXDP, RxRing: 64, TxRing: 64, Endpoints: 1}, nettest.IPv4.Addr(p.A, 9))
	if info := e.Info(); info.Queues != queues {
		b.Fatalf("%+v, want %d queues", info, queues)
	}
	for b.Loop() {
		if n, err := e.TryRecv(func(dgram.Message) {}); n != 0 || err != nil {
			b.Fatal(n, err)
		}
	}
}

// BenchmarkCostMaxDelay reports the median wait of a lone datagram with More, until
// the peer's kernel stamps its arrival.
func BenchmarkCostMaxDelay(b *testing.B) {
	p := nettest.Pair(b, testenv.Options{})
	to := nettest.IPv4.Addr(p.B, 9)
	peer := dgramtest.Listen(b, p.B.Host, dgram.Config{Path: dgram.PathKernel, Timestamps: true, Spin: -1}, to)
	e := dgramtest.Dial(b, p.A.Host, dgram.Config{Path: dgram.PathXDP, MaxDelay: 100 * time.Microsecond}, to)
	var waits []time.Duration
	for b.Loop() {
		time.Sleep(2 * time.Millisecond)
		start := time.Now()
		_, err := e.Send(nil, dgram.More)
		nettest.Check(b, err)
		_, err = peer.Recv(func(m dgram.Message) { waits = append(waits, m.Time().Sub(start)) })
		nettest.Check(b, err)
	}
	slices.Sort(waits)
	b.ReportMetric(float64(waits[len(waits)/2]), "ns/op")
}
