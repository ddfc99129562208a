package live

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"testing"
	"time"

	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// tryListen returns the error that dgramtest.Listen would fail on.
func tryListen(t *testing.T, h *testenv.Host, c dgram.Config, addr netip.AddrPort) error {
	t.Helper()
	return h.Do(func() error {
		e, err := c.Listen(t.Context(), "udp", addr.String())
		if err == nil {
			check(t, e.Close())
		}
		return err
	})
}

func TestManyEndpointsOnOneInterface(t *testing.T) {
	t.Parallel()
	for _, room := range []int{0, 40} {
		t.Run(fmt.Sprint("Endpoints=", room), func(t *testing.T) {
			p := nettest.Pair(t, testenv.Options{Queues: 2})
			c := dgram.Config{Path: dgram.PathXDP, Endpoints: room}
			if room > 0 {
				c.RxRing = 256
			}
			var es []*dgram.Endpoint
			for range cmp.Or(room, 8) {
				es = append(es, dgramtest.Listen(t, p.A.Host, c, netip.AddrPortFrom(p.A.IPv4, 0)))
			}
			works := func(e *dgram.Endpoint) {
				t.Helper()
				peer := nettest.DialUDP(t, p.B.Host, nettest.AddrPort(e.LocalAddr()))
				receivesBy(t, byXDP, e, peer)
				sendsBy(t, byXDP, e, nettest.AddrPort(peer.LocalAddr()), peer)
			}
			for _, e := range es {
				works(e)
			}

			mentions(t, fmt.Sprint(tryListen(t, p.A.Host, c, at(p.A.IPv4))), "Config.Endpoints")
			lenient := on(c, p.A)
			lenient.Path = dgram.PathAuto
			extra := dgramtest.Listen(t, p.A.Host, lenient, netip.AddrPortFrom(p.A.IPv4, 0))
			fellBack(t, extra, "Config.Endpoints")
			receivesBy(t, byKernel, extra, nettest.DialUDP(t, p.B.Host, nettest.AddrPort(extra.LocalAddr())))

			// The first one made what all share. Its place passes to a new one.
			check(t, es[0].Close())
			es[0] = dgramtest.Listen(t, p.A.Host, c, at(p.A.IPv4))
			for _, e := range es {
				works(e)
			}
			var closing []<-chan error
			for _, e := range es {
				closing = append(closing, background(e.Close))
			}
			for _, done := range closing {
				check(t, await(t, done))
			}
			if nettest.Attached(t, p.A) {
				t.Error("the program outlives the last endpoint")
			}
		})
	}
}

func TestRoomForManyEndpointsLeavesEachASocketsBurst(t *testing.T) {
	const held = 256 // small datagrams, by a socket's default buffer
	p := nettest.Pair(t, testenv.Options{})
	e := dgramtest.Listen(t, p.A.Host, dgram.Config{Path: dgram.PathXDP, Endpoints: 300}, at(p.A.IPv4))
	peer := nettest.DialUDP(t, p.B.Host, at(p.A.IPv4))
	receivesBy(t, byXDP, e, peer)
	before := e.Stats()
	for range held {
		write(t, peer, random(32))
	}
	receive(t, e, held)
	if s := e.Stats(); s.Dropped != 0 || s.KernelReceived != before.KernelReceived {
		t.Errorf("stats went from %+v to %+v", before, s)
	}
}

func TestEndpointThatNeverReadsStarvesNoOther(t *testing.T) {
	const idlers, flood = 7, 5000
	p := nettest.Pair(t, testenv.Options{})
	active := dgramtest.Listen(t, p.A.Host, fast, at(p.A.IPv4))
	echo(t, active)
	client := nettest.DialUDP(t, p.B.Host, at(p.A.IPv4))
	roundTrip(t, client, 32)
	// The second round needs the frames that the first one's endpoints left unread.
	for range 2 {
		var idle []*dgram.Endpoint
		for range idlers {
			e := dgramtest.Listen(t, p.A.Host, fast, netip.AddrPortFrom(p.A.IPv4, 0))
			check(t, e.SetReadBuffer(64<<10))
			idle = append(idle, e)
			source, junk := nettest.DialUDP(t, p.B.Host, nettest.AddrPort(e.LocalAddr())), random(32)
			for n := range flood {
				write(t, source, junk)
				if n%burst == 0 {
					roundTrip(t, client, 32)
				}
			}
		}
		for range flood {
			roundTrip(t, client, 32)
		}
		if s := active.Stats(); s.Dropped != 0 || s.KernelReceived != 0 {
			t.Fatalf("the reader's stats are %+v", s)
		}
		// What an idle one could not keep, it has counted.
		dropped := idle[0].Stats().Dropped
		if kept := len(receive(t, idle[0], flood-int(dropped))); dropped == 0 || kept+int(dropped) != flood {
			t.Errorf("of %d datagrams, %d were kept and %d counted as dropped", flood, kept, dropped)
		}
		silent(t, idle[0])
		for _, e := range idle {
			check(t, e.Close())
		}
	}
}

// One endpoint keeps the shared memory alive while others come and go under fire.
func TestClosingUnderTrafficLosesNoFrames(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	c := dgram.Config{Path: dgram.PathXDP, Endpoints: 2, RxRing: 64, TxRing: 64, MaxDelay: -1}
	stays, sink := connected(t, c, nettest.IPv4, p.A, p.B)
	source := nettest.ListenUDP(t, p.B.Host, netip.AddrPortFrom(p.B.IPv4, 0))
	for range 30 {
		e := dgramtest.Listen(t, p.A.Host, c, at(p.A.IPv4))
		fire := background(func() (err error) {
			for n := 0; n < 1000 && err == nil; n++ {
				_, err = source.WriteToUDPAddrPort([]byte("unread"), at(p.A.IPv4))
			}
			return err
		})
		receive(t, e, 1)
		for range 20 {
			_, err := e.SendTo([]byte("aborted"), at(p.B.IPv4), dgram.More)
			check(t, err)
		}
		check(t, e.Abort())
		check(t, await(t, fire))
	}
	for range 10 {
		for range c.RxRing {
			write(t, toward(sink, stays), random(32))
		}
		receive(t, stays, c.RxRing)
	}
	if s := stays.Stats(); s.Dropped != 0 || s.KernelReceived != 0 {
		t.Errorf("stats are %+v", s)
	}
	sendsBy(t, byXDP, stays, at(p.B.IPv4), sink)
}

func TestOtherTrafficIsUntouched(t *testing.T) {
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		p := nettest.Pair(t, testenv.Options{Queues: 2})
		e := dgramtest.Listen(t, p.A.Host, fast, f.Addr(p.A, port))
		second := pick(f, "198.18.0.7", "2001:db8::7")
		addAddr(t, p.A, second)

		ping(t, f, p.B, p.A)
		ping(t, f, p.A, p.B)
		for _, other := range []netip.AddrPort{f.Addr(p.A, port+1), at(second)} {
			roundTrip(t, nettest.DialUDP(t, p.B.Host, nettest.Echo(t, p.A.Host, other)), 1000)
		}

		// TCP has the endpoint's own address and port.
		addr := f.Addr(p.A, port).String()
		server := nettest.In(t, p.A.Host, func() (net.Listener, error) { return net.Listen("tcp", addr) })
		defer server.Close()
		client := nettest.In(t, p.B.Host, func() (net.Conn, error) { return net.DialTimeout("tcp", addr, nettest.Patience) })
		defer client.Close()
		accepted, err := server.Accept()
		check(t, err)
		defer accepted.Close()
		sent, got := random(1<<20), make([]byte, 1<<20)
		background(func() error { _, err := client.Write(sent); return err })
		background(func() error { _, err := io.Copy(accepted, io.LimitReader(accepted, 1<<20)); return err })
		check(t, client.SetDeadline(time.Now().Add(nettest.Patience)))
		if _, err := io.ReadFull(client, got); err != nil || !bytes.Equal(got, sent) {
			t.Errorf("the TCP stream came back damaged: %v", err)
		}

		silent(t, e)
		if s := e.Stats(); s != (dgram.Stats{}) {
			t.Errorf("the endpoint took notice: %+v", s)
		}
	})
}

func ping(t *testing.T, f nettest.Family, from, to *testenv.Link) {
	t.Helper()
	network, kind := "udp4", icmp.Type(ipv4.ICMPTypeEcho)
	if f == nettest.IPv6 {
		network, kind = "udp6", ipv6.ICMPTypeEchoRequest
	}
	check(t, from.Host.Sysctl("ipv4/ping_group_range", fmt.Sprint(os.Getgid(), os.Getgid())))
	c := nettest.In(t, from.Host, func() (*icmp.PacketConn, error) { return icmp.ListenPacket(network, f.Addr(from, 0).Addr().String()) })
	defer c.Close()
	data := random(56)
	request, err := (&icmp.Message{Type: kind, Body: &icmp.Echo{Data: data}}).Marshal(nil)
	check(t, err)
	_, err = c.WriteTo(request, net.UDPAddrFromAddrPort(f.Addr(to, 0)))
	check(t, err)
	if reply, _ := nettest.Read(t, c); !bytes.HasSuffix(reply, data) {
		t.Errorf("the reply to a ping is %x", reply)
	}
}
