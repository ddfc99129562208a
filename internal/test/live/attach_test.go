package live

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// attachedTo waits until e is fast on exactly these links.
func attachedTo(t *testing.T, e *dgram.Endpoint, links ...*testenv.Link) {
	t.Helper()
	poll(t, func() error {
		all := e.Attachments()
		lacks := func(l *testenv.Link) bool {
			return !slices.ContainsFunc(all, func(i dgram.Info) bool { return i.Interface == l.Name && i.Path == dgram.PathXDP })
		}
		if len(all) != len(links) || slices.ContainsFunc(links, lacks) {
			return fmt.Errorf("the attachments are %+v, want %d", all, len(links))
		}
		return nil
	})
}

func TestWildcardIsFastOnTwoInterfacesAndSurvivesOne(t *testing.T) {
	nettest.EachFamily(t, func(t *testing.T, family nettest.Family) {
		for lost := range 2 {
			w := newTwoWays(t, family)
			e := dgramtest.Listen(t, w.host, dgram.Config{}, wildcard(family))
			attachedTo(t, e)
			echo(t, e)
			var flows [2]*flow
			for i := range flows {
				client := nettest.DialUDP(t, w.other[i].Host, family.Addr(w.near[i], port))
				flows[i] = startFlow(t, client, client)
			}
			for _, l := range w.near {
				check(t, e.Attach(t.Context(), l.Name))
			}
			check(t, e.Attach(t.Context(), w.near[0].Name)) // again, which changes nothing
			attachedTo(t, e, w.near[:]...)
			for _, f := range flows {
				f.runsBy(t, byXDP, e)
			}

			kept := 1 - lost
			flows[lost].stop(t)
			check(t, w.near[lost].Delete())
			attachedTo(t, e, w.near[kept])
			if info := becomes(t, e, dgram.PathXDP); info.Interface != w.near[kept].Name {
				t.Errorf("info is %+v, want %s", info, w.near[kept].Name)
			}
			flows[kept].runsBy(t, byXDP, e)
			flows[kept].stop(t)
		}
	})
}

func TestAttachRefuses(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	e := dgramtest.Listen(t, p.A.Host, dgram.Config{}, wildcard(v4))
	mentions(t, fmt.Sprint(e.Attach(t.Context(), "missing0")), "missing0")
	attachedTo(t, e)
	check(t, e.Close())
	wantErr(t, e.Attach(t.Context(), p.A.Name), net.ErrClosed)
	if nettest.Attached(t, p.A) {
		t.Error("a closed endpoint attached a program")
	}
}

// A kernel socket keeps what it has received, too.
func TestUnreadDatagramsOutliveTheInterface(t *testing.T) {
	eachMode(t, func(t *testing.T, c dgram.Config, f nettest.Family) {
		p := nettest.Pair(t, testenv.Options{})
		e := dgramtest.Listen(t, p.A.Host, c, f.Addr(p.A, port))
		peer := nettest.DialUDP(t, p.B.Host, f.Addr(p.A, port))
		receivesBy(t, usual(c), e, peer)
		before, unread := e.Stats(), make([][]byte, 100)
		for i := range unread {
			unread[i] = random(32)
			write(t, peer, unread[i])
		}
		time.Sleep(moment) // for the last to cross the link
		check(t, p.A.Delete())
		nettest.Until(t, "the rings to be given up", func() bool { return len(e.Attachments()) == 0 })
		for _, data := range unread {
			expect(t, e, data)
		}
		silent(t, e)
		if s := e.Stats(); s.Received != before.Received+100 || s.Dropped != 0 {
			t.Errorf("stats went from %+v to %+v", before, s)
		}
	})
}

// One reader takes a full batch and leaves the bad datagrams in the ring. The good
// one arrives before it is done, so the other reader is woken only once.
func TestGoodDatagramBehindABadOneWakesTheSleeper(t *testing.T) {
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		p := nettest.Pair(t, testenv.Options{})
		e := dgramtest.Listen(t, p.A.Host, dgram.Config{Path: dgram.PathXDP, Spin: -1}, f.Addr(p.A, port))
		wire := nettest.NewTap(t, p.B)
		good := packet{srcMAC: otherMAC, dstMAC: mac(t, p.A), src: f.Addr(p.B, 5000), dst: f.Addr(p.A, port), data: random(32)}
		bad := good.frame()
		bad[len(bad)-1] ^= 1
		const fullBatch = 64
		for _, damaged := range []int{1, 3, 100} {
			var sleeper <-chan error
			before := e.Stats()
			check(t, e.SetReadDeadline(time.Now().Add(nettest.Patience/2)))
			for range fullBatch {
				wire.Inject(good.frame())
			}
			for range damaged {
				wire.Inject(bad)
			}
			time.Sleep(moment)
			_, err := e.Recv(func(dgram.Message) {
				if sleeper != nil {
					return
				}
				sleeper = background(func() error { return readOne(e) })
				time.Sleep(moment)
				wire.Inject(good.frame())
				time.Sleep(moment)
			})
			check(t, err)
			check(t, await(t, sleeper))
			if s := e.Stats(); s.Invalid != before.Invalid+uint64(damaged) || s.Received != before.Received+fullBatch+1 {
				t.Fatalf("stats went from %+v to %+v", before, s)
			}
		}
	})
}

func TestWildcardListenersOnAHostWithManyAddresses(t *testing.T) {
	const addresses, listeners = 2500, 8
	p := nettest.Pair(t, testenv.Options{})
	var script strings.Builder
	newest := netip.MustParseAddr("198.19.0.0")
	for range addresses {
		newest = newest.Next()
		fmt.Fprintf(&script, "address add %v/32 dev %s\n", newest, p.A.Name)
	}
	command(t, p.A.Host, script.String(), "ip", "-batch", "-")
	defaultRoute(t, v4, p.B, p.A)
	listen := func(n uint16) *dgram.Endpoint {
		return dgramtest.Listen(t, p.A.Host, auto(p.A), netip.AddrPortFrom(netip.IPv4Unspecified(), port+n))
	}
	for n := range uint16(listeners) {
		e := listen(n)
		if info := e.Info(); info.Path != dgram.PathXDP {
			t.Fatalf("listener %d fell back: %.300s", n+1, info.Reason)
		}
		for _, addr := range []netip.Addr{p.A.IPv4, newest} {
			receivesBy(t, byXDP, e, nettest.DialUDP(t, p.B.Host, netip.AddrPortFrom(addr, port+n)))
		}
	}
	ninth := listen(listeners)
	fellBack(t, ninth, "Config.Endpoints")
	if reason := ninth.Info().Reason; len(reason) > 300 {
		t.Errorf("the reason has %d bytes: %.300s", len(reason), reason)
	}
}
