package live

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestLinkDownFailsWhatIsQueued(t *testing.T) {
	eachMode(t, func(t *testing.T, c dgram.Config, f nettest.Family) {
		p := nettest.Pair(t, testenv.Options{})
		c.MaxDelay = -1
		e, sink := connected(t, c, f, p.A, p.B)
		tap := nettest.NewTap(t, p.B)
		const queued, flaps = 20, 3
		for range flaps {
			doomed := map[uint64]bool{}
			for range queued {
				doomed[send(t, e, []byte("doomed"), dgram.More)] = true
			}
			check(t, p.A.Down())
			for _, done := range dgramtest.Completions(t, e, queued) {
				if !doomed[done.Seq] || !errors.Is(done.Err, unix.ENETDOWN) || done.Peer != f.Addr(p.B, port) {
					t.Fatalf("got %+v, want ENETDOWN for one of %v", done, doomed)
				}
				delete(doomed, done.Seq)
			}
			check(t, p.A.Up())
			sendsBy(t, usual(c), e, f.Addr(p.B, port), sink)
		}
		receivesBy(t, usual(c), e, toward(sink, e))
		check(t, e.Close())
		for _, frame := range tap.Frames() {
			if bytes.Contains(frame, []byte("doomed")) {
				t.Fatal("a datagram that was reported as failed reached the peer")
			}
		}
	})
}

// replier is a listening socket that writes to one address.
type replier struct {
	*net.UDPConn
	to net.Addr
}

func (r replier) Write(p []byte) (int, error) { return r.WriteTo(p, r.to) }

func toward(c *net.UDPConn, e *dgram.Endpoint) net.Conn { return replier{c, e.LocalAddr()} }

func TestSendOnDeadLinkFails(t *testing.T) {
	t.Parallel()
	for _, fault := range []string{"down", "no carrier"} {
		t.Run(fault, func(t *testing.T) {
			eachMode(t, func(t *testing.T, c dgram.Config, f nettest.Family) {
				p := nettest.Pair(t, testenv.Options{})
				e, sink := connected(t, c, f, p.A, p.B)
				end, to := p.A, f.Addr(p.B, port)
				if fault == "no carrier" {
					end = p.B
				}
				check(t, end.Down())
				failsWith(t, unix.ENETDOWN, e, to)
				// More than the TX ring holds: failed frames must come back.
				for range 1000 {
					wantErr(t, outcome(t, e, random(32), to), unix.ENETDOWN)
				}
				check(t, end.Up())
				sendsBy(t, usual(c), e, to, sink)
			})
		})
	}
}

func TestLinkDownAtListen(t *testing.T) {
	for name, c := range map[string]struct {
		f    nettest.Family
		bind string
	}{"address": {nettest.IPv4, "198.18.0.1"}, "wildcard4": {nettest.IPv4, "0.0.0.0"}, "wildcard6": {nettest.IPv6, "::"}} {
		t.Run(name, func(t *testing.T) {
			p := nettest.Pair(t, testenv.Options{})
			check(t, p.A.Down())
			e := dgramtest.Listen(t, p.A.Host, on(fast, p.A), at(netip.MustParseAddr(c.bind)))
			check(t, p.A.Up())
			peer := nettest.DialUDP(t, p.B.Host, c.f.Addr(p.A, port))
			receivesBy(t, byXDP, e, peer)
			sendsBy(t, byXDP, e, nettest.AddrPort(peer.LocalAddr()), peer)
		})
	}
}

func TestBlockedReadSurvivesFlap(t *testing.T) {
	eachMode(t, func(t *testing.T, c dgram.Config, f nettest.Family) {
		p := nettest.Pair(t, testenv.Options{})
		e := dgramtest.Listen(t, p.A.Host, c, f.Addr(p.A, port))
		read := background(func() error { return readOne(e) })
		time.Sleep(moment)
		check(t, p.A.Down())
		check(t, p.A.Up())
		write(t, nettest.DialUDP(t, p.B.Host, f.Addr(p.A, port)), random(32))
		check(t, await(t, read))
	})
}

func readOne(e *dgram.Endpoint) error {
	_, err := e.Read(make([]byte, 64))
	return err
}

func TestOwnMACChanges(t *testing.T) {
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		p := nettest.Pair(t, testenv.Options{})
		e, sink := connected(t, fast, f, p.A, p.B)
		check(t, p.A.SetMAC(otherMAC))
		setNeighbour(t, p.B, f.Addr(p.A, 0).Addr(), otherMAC, netlink.NUD_PERMANENT, 0)
		receivesBy(t, byXDP, e, toward(sink, e))
		tap := nettest.NewTap(t, p.B)
		poll(t, func() error {
			sendsBy(t, byXDP, e, f.Addr(p.B, port), sink)
			if got := last(t, tap).srcMAC; !bytes.Equal(got, otherMAC) {
				return fmt.Errorf("frames come from %v, want %v", got, otherMAC)
			}
			return nil
		})
	})
}

func TestInterfaceRenamed(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	e, sink := connected(t, on(fast, p.A), nettest.IPv4, p.A, p.B)
	check(t, p.A.Down())
	check(t, p.A.Host.Netlink().LinkSetName(device(p.A), "uplink"))
	check(t, p.A.Up())
	sendsBy(t, byXDP, e, at(p.B.IPv4), sink)
	receivesBy(t, byXDP, e, toward(sink, e))
	nettest.Until(t, "Info to have the new name", func() bool { return e.Info().Interface == "uplink" })
}
