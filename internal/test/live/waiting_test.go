package live

import (
	"encoding/binary"
	"errors"
	"fmt"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// leastWaiting datagrams of 1,400 bytes, charged 2,304 each, fill the 128 KiB that
// may wait for one next hop.
const leastWaiting = 56

// A kernel socket would lose all but the last of them, and say nothing.
func TestBurstBeforeTheNextHopAnswers(t *testing.T) {
	const total = 500
	eachMode(t, func(t *testing.T, c dgram.Config, f nettest.Family) {
		for _, size := range []int{2, 500, 1400} {
			p := nettest.Pair(t, testenv.Options{})
			check(t, p.A.Host.Sysctl(fmt.Sprintf("%v/neigh/%s/retrans_time_ms", f, p.A.Name), "60000"))
			to := at(pick(f, "198.18.0.3", "2001:db8::3"))
			e, data := dgramtest.Listen(t, p.A.Host, c, f.Addr(p.A, port)), random(size)
			for seq := range uint16(total) {
				binary.BigEndian.PutUint16(data, seq+1)
				_, err := e.SendTo(data, to, dgram.More|dgram.TransmitComplete)
				check(t, err)
			}
			outcomes := dgramtest.Completions(t, e, total)
			addAddr(t, p.B, to.Addr())
			sink := nettest.ListenUDP(t, p.B.Host, to)
			setNeighbour(t, p.A, to.Addr(), mac(t, p.B), netlink.NUD_REACHABLE, 0)
			for _, o := range outcomes {
				if o.Err != nil {
					wantErr(t, o.Err, unix.ENOBUFS)
					continue
				}
				binary.BigEndian.PutUint16(data, uint16(o.Seq))
				expect(t, sink, data)
			}
			if s := e.Stats(); s.Transmitted < leastWaiting {
				t.Errorf("few datagrams of %d bytes could wait: %+v", size, s)
			}
			silent(t, sink)
		}
	})
}

// They all wait in the gateway's queue.
func TestManyPeersBeforeTheGatewayAnswers(t *testing.T) {
	const total = 200
	eachMode(t, func(t *testing.T, c dgram.Config, f nettest.Family) {
		p := nettest.Pair(t, testenv.Options{})
		check(t, p.A.Host.Sysctl(fmt.Sprintf("%v/neigh/%s/retrans_time_ms", f, p.A.Name), "60000"))
		gateway, peer := pick(f, "198.18.0.3", "2001:db8::3"), pick(f, "198.19.0.0", "2001:db8:9::")
		check(t, p.A.Host.Netlink().RouteAdd(&netlink.Route{LinkIndex: p.A.Index, Gw: gateway.AsSlice()}))
		e := dgramtest.Listen(t, p.A.Host, c, f.Addr(p.A, port))
		for range total {
			peer = peer.Next()
			addAddr(t, p.B, peer)
			sendTo(t, e, random(1400), at(peer))
		}
		s := dgramtest.Settled(t, e)
		sink := nettest.ListenUDP(t, p.B.Host, wildcard(f))
		setNeighbour(t, p.A, gateway, mac(t, p.B), netlink.NUD_REACHABLE, 0)
		for range s.Transmitted {
			nettest.Read(t, sink)
		}
		if silent(t, sink); s.Transmitted < leastWaiting || s.Transmitted+s.Failed != total {
			t.Errorf("stats are %+v", s)
		}
	})
}

// This is the kernel's way with every socket, and docs/semantics.md warns of it.
func TestFlapDiscardsWhatWaitsForTheNextHop(t *testing.T) {
	eachMode(t, func(t *testing.T, c dgram.Config, f nettest.Family) {
		p := nettest.Pair(t, testenv.Options{})
		check(t, p.A.Host.Sysctl(fmt.Sprintf("%v/neigh/%s/retrans_time_ms", f, p.A.Name), "60000"))
		to := at(pick(f, "198.18.0.3", "2001:db8::3"))
		e := dgramtest.Listen(t, p.A.Host, c, f.Addr(p.A, port))
		check(t, outcome(t, e, random(32), to))
		write(t, nettest.DialUDP(t, p.A.Host, to), random(32))
		check(t, errors.Join(p.A.Down(), p.A.Up()))

		addAddr(t, p.B, to.Addr())
		sink := nettest.ListenUDP(t, p.B.Host, to)
		setNeighbour(t, p.A, to.Addr(), mac(t, p.B), netlink.NUD_REACHABLE, 0)
		silent(t, sink)
		if s := e.Stats(); s.Transmitted != 1 || s.KernelSent != 1 || s.ICMPErrors != 0 {
			t.Errorf("stats are %+v, want one datagram that the kernel took, and no word of it", s)
		}
		sendsBy(t, usual(c), e, to, sink)
	})
}
