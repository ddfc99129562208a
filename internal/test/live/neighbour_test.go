package live

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// Nobody announces the change, and no kernel traffic keeps the entry under watch.
func TestGatewayMACChanges(t *testing.T) {
	t.Parallel()
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		r := nettest.Routed(t, testenv.Options{})
		impatient(t, f, r.A)
		to := f.Addr(r.B, port)
		sink := nettest.ListenUDP(t, r.B.Host, to)
		for i, open := range []func() *dgram.Endpoint{
			func() *dgram.Endpoint { return dgramtest.Dial(t, r.A.Host, fast, to) },
			func() *dgram.Endpoint { return dgramtest.Listen(t, r.A.Host, fast, f.Addr(r.A, 0)) },
		} {
			e := open()
			sendsBy(t, byXDP, e, to, sink)
			check(t, r.RouterA.SetMAC(net.HardwareAddr{2, 0, 0, 0, 1, byte(i)}))
			sendsBy(t, byXDP, e, to, sink)
			check(t, e.Close())
		}
	})
}

func TestNeighbourEntryIsFollowed(t *testing.T) {
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		p := nettest.Pair(t, testenv.Options{})
		e, sink := connected(t, fast, f, p.A, p.B)
		to := f.Addr(p.B, port)
		setNeighbour(t, p.A, to.Addr(), otherMAC, netlink.NUD_PERMANENT, 0)
		framesGoTo(t, otherMAC, e, nettest.NewTap(t, p.B))
		check(t, p.A.Host.Netlink().NeighDel(&netlink.Neigh{LinkIndex: p.A.Index, IP: to.Addr().AsSlice()}))
		sendsBy(t, byXDP, e, to, sink)
	})
}

func TestFirstDatagramsWaitForTheNextHop(t *testing.T) {
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		p := nettest.Pair(t, testenv.Options{})
		to := f.Addr(p.B, port)
		sink := nettest.ListenUDP(t, p.B.Host, to)
		e := dgramtest.Listen(t, p.A.Host, fast, f.Addr(p.A, 0))
		first := random(32)
		sendTo(t, e, first, to)
		expect(t, sink, first)
		sendsBy(t, byXDP, e, to, sink)
	})
}

func TestOperatorsNeighbourEntriesStay(t *testing.T) {
	t.Parallel()
	for name, entry := range map[string]struct{ state, flags int }{
		"permanent":    {netlink.NUD_PERMANENT, 0},
		"noarp":        {netlink.NUD_NOARP, 0},
		"extern_learn": {netlink.NUD_STALE, netlink.NTF_EXT_LEARNED},
	} {
		t.Run(name, func(t *testing.T) {
			nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
				p := nettest.Pair(t, testenv.Options{})
				impatient(t, f, p.A)
				to, hw := f.Addr(p.B, port), mac(t, p.B)
				setNeighbour(t, p.A, to.Addr(), hw, entry.state, entry.flags)
				e, sink := connected(t, fast, f, p.A, p.B)
				listener := dgramtest.Listen(t, p.A.Host, fast, f.Addr(p.A, 0))
				// Long enough for an ordinary entry to be revalidated.
				for range 10 {
					sendsBy(t, byXDP, e, to, sink)
					sendsBy(t, byXDP, listener, to, sink)
					time.Sleep(moment)
				}
				check(t, errors.Join(e.Close(), listener.Close()))
				got := neighbour(t, p.A, to.Addr())
				fixed := entry.state != netlink.NUD_STALE
				if fixed && got.State != entry.state || got.Flags != entry.flags || !bytes.Equal(got.HardwareAddr, hw) {
					t.Errorf("the entry is now %+v, want %+v and %v", got, entry, hw)
				}
			})
		})
	}
}

// reported repeats a send to to until a completion without a seq names that peer.
func reported(t *testing.T, want error, e *dgram.Endpoint, to netip.AddrPort) {
	t.Helper()
	poll(t, func() error {
		sendTo(t, e, random(32), to)
		time.Sleep(moment)
		buf := make([]dgram.Completion, 256)
		got := buf[:e.Completions(buf)]
		for _, c := range got {
			if c.Seq != 0 || c.Peer != to || !errors.Is(c.Err, want) {
				t.Fatalf("got %+v, want seq 0, %v and %v", c, to, want)
			}
		}
		if len(got) == 0 {
			return fmt.Errorf("no word of %w; %+v", want, e.Stats())
		}
		return nil
	})
}

func TestNextHopNeverAnswers(t *testing.T) {
	t.Parallel()
	eachMode(t, func(t *testing.T, c dgram.Config, f nettest.Family) {
		p := nettest.Pair(t, testenv.Options{})
		impatient(t, f, p.A)
		to := at(pick(f, "198.18.0.3", "2001:db8::3"))
		e := dgramtest.Dial(t, p.A.Host, c, to)
		reported(t, unix.EHOSTUNREACH, e, to)
		silent(t, e) // as a socket would be

		addAddr(t, p.B, to.Addr())
		sendsBy(t, usual(c), e, to, nettest.ListenUDP(t, p.B.Host, to))
	})
}

func TestNextHopStopsAnswering(t *testing.T) {
	t.Parallel()
	eachMode(t, func(t *testing.T, c dgram.Config, f nettest.Family) {
		p := nettest.Pair(t, testenv.Options{})
		impatient(t, f, p.A)
		e, _ := connected(t, c, f, p.A, p.B)
		// Frames to the old MAC vanish in silence, and so do requests for the new one.
		check(t, p.B.Host.Netlink().LinkSetARPOff(device(p.B)))
		check(t, p.B.SetMAC(otherMAC))
		reported(t, unix.EHOSTUNREACH, e, f.Addr(p.B, port))
	})
}

func TestPeersPortIsClosed(t *testing.T) {
	eachMode(t, func(t *testing.T, c dgram.Config, f nettest.Family) {
		r := nettest.Routed(t, testenv.Options{})
		e, sink := connected(t, c, f, r.A, r.B)
		to := f.Addr(r.B, port)
		check(t, sink.Close())
		read := background(func() error { return readOne(e) })
		reported(t, unix.ECONNREFUSED, e, to)
		wantErr(t, await(t, read), unix.ECONNREFUSED)
		if s := e.Stats(); s.ICMPErrors == 0 || s.Failed != 0 {
			t.Errorf("stats are %+v, want ICMP errors and no failure", s)
		}
		sendsBy(t, usual(c), e, to, nettest.ListenUDP(t, r.B.Host, to))
	})
}

// The kernel charges what waits for a next hop to the sending socket, so a few
// dead peers could use up the send buffer that the living ones need.
func TestDeadPeersDisturbNoOther(t *testing.T) {
	eachMode(t, func(t *testing.T, c dgram.Config, f nettest.Family) {
		p := nettest.Pair(t, testenv.Options{})
		e := dgramtest.Listen(t, p.A.Host, c, f.Addr(p.A, port))
		living := nettest.ListenUDP(t, p.B.Host, f.Addr(p.B, port))
		sendsBy(t, usual(c), e, f.Addr(p.B, port), living)
		read := background(func() error { return readOne(e) })
		dead := []netip.AddrPort{f.Addr(p.B, port+1)}
		for a := f.Addr(p.B, 0).Addr().Next(); len(dead) < 4; a = a.Next() {
			dead = append(dead, at(a))
		}
		// Resolution outlasts the test, so a send that waits for it fails the test.
		check(t, p.A.Host.Sysctl(fmt.Sprintf("%v/neigh/%s/retrans_time_ms", f, p.A.Name), "60000"))
		check(t, e.SetWriteDeadline(time.Now().Add(nettest.Patience)))
		junk := random(1200)
		for range 400 {
			for _, to := range dead {
				if _, err := e.SendTo(junk, to, dgram.More); errors.Is(err, os.ErrDeadlineExceeded) {
					t.Fatalf("a send to a dead peer stalls the listener: %+v", e.Stats())
				}
			}
			good := random(32)
			sendTo(t, e, good, f.Addr(p.B, port))
			expect(t, living, good)
		}
		write(t, toward(living, e), random(32))
		check(t, await(t, read))
		buf := make([]dgram.Completion, 4096)
		for _, done := range buf[:e.Completions(buf)] {
			if !slices.Contains(dead, done.Peer) {
				t.Errorf("%+v names no dead peer", done)
			}
		}
		if s := e.Stats(); s.ICMPErrors == 0 {
			t.Errorf("stats are %+v, want word of the closed port", s)
		}
	})
}

// Dead next hops can fill the room for unresolved datagrams. A new peer that is
// there must still be found.
func TestNewPeerAmidManyDeadOnes(t *testing.T) {
	dgramtest.EachPath(t, func(t *testing.T, path dgram.Path) {
		c, p := dgram.Config{Path: path}, nettest.Pair(t, testenv.Options{})
		check(t, p.A.Host.Sysctl("ipv4/neigh/"+p.A.Name+"/retrans_time_ms", "60000"))
		e := dgramtest.Listen(t, p.A.Host, c, at(p.A.IPv4))
		junk := random(1400)
		for host := range byte(30) {
			for range burst {
				sendTo(t, e, junk, at(netip.AddrFrom4([4]byte{198, 18, 0, 100 + host})))
			}
		}
		sendsBy(t, usual(c), e, at(p.B.IPv4), nettest.ListenUDP(t, p.B.Host, at(p.B.IPv4)))
	})
}
