package live

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// fellBack fails unless e is on the kernel path for a reason that has words.
func fellBack(t *testing.T, e *dgram.Endpoint, words ...string) {
	t.Helper()
	info := e.Info()
	if info.Path != dgram.PathKernel || info.Native || info.ZeroCopy || info.Queues != 0 {
		t.Fatalf("info is %+v, want the kernel path", info)
	}
	mentions(t, info.Reason, words...)
}

// listenFallsBack checks both Paths for an interface that cannot have AF_XDP.
func listenFallsBack(t *testing.T, p *testenv.Pair, words ...string) *dgram.Endpoint {
	t.Helper()
	mentions(t, fmt.Sprint(tryListen(t, p.A.Host, fast, at(p.A.IPv4))), words...)
	e := dgramtest.Listen(t, p.A.Host, auto(p.A), at(p.A.IPv4))
	fellBack(t, e, words...)
	echo(t, e)
	roundTrip(t, nettest.DialUDP(t, p.B.Host, at(p.A.IPv4)), 32)
	return e
}

func TestFallbackWhenAnotherProcessHasTheInterface(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	theirs := netip.AddrPortFrom(p.A.IPv4, port+1)
	other := spawn(t, p.A.Host, job{Path: dgram.PathXDP, Addr: theirs}, nil)
	other.runsOn(t, dgram.PathXDP)
	e := listenFallsBack(t, p, "another", p.A.Name)
	refusal := tryListen(t, p.A.Host, fast, v4.Addr(p.A, 0))
	for _, text := range []string{e.Info().Reason, fmt.Sprint(refusal)} {
		if strings.Contains(text, "Pin") { // pins have one owner too
			t.Errorf("the advice %q does not help a second process", text)
		}
	}
	roundTrip(t, nettest.DialUDP(t, p.B.Host, theirs), 32)
	if s := other.stop(t); s.Received != 1 || s.KernelReceived != 0 {
		t.Errorf("the other process lost its fast path: %+v", s)
	}
}

func TestFallbackWhenAnotherProgramIsAttached(t *testing.T) {
	const xdpPass = 2
	for name, mode := range map[string]int{"native": unix.XDP_FLAGS_DRV_MODE, "generic": unix.XDP_FLAGS_SKB_MODE} {
		t.Run(name, func(t *testing.T) {
			p := nettest.Pair(t, testenv.Options{})
			prog, err := ebpf.NewProgram(&ebpf.ProgramSpec{
				Type: ebpf.XDP, License: "MIT", Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, xdpPass), asm.Return()},
			})
			check(t, err)
			defer prog.Close()
			check(t, p.A.Host.Do(func() error { return netlink.LinkSetXdpFdWithFlags(device(p.A), prog.FD(), mode) }))
			before := describe(t, p.A)
			listenFallsBack(t, p, "XDP program", p.A.Name)
			if after := describe(t, p.A); after != before {
				t.Errorf("the interface was\n%s\nand is now\n%s", before, after)
			}
		})
	}
}

func TestQuietWildcardIsASocket(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	mentions(t, fmt.Sprint(tryListen(t, p.A.Host, fast, wildcard(v4))), "Config.Interface")
	e := dgramtest.Listen(t, p.A.Host, dgram.Config{}, wildcard(v4))
	fellBack(t, e, "Config.Interface")
	echo(t, e)
	roundTrip(t, nettest.DialUDP(t, p.B.Host, at(p.A.IPv4)), 32)
	if nettest.Attached(t, p.A) {
		t.Error("Listen guessed an interface")
	}
}

func dialFallsBack(t *testing.T, h *testenv.Host, c dgram.Config, to netip.AddrPort, words ...string) *dgram.Endpoint {
	t.Helper()
	err := h.Do(func() error {
		strict := c
		strict.Path = dgram.PathXDP
		_, err := strict.Dial(t.Context(), "udp", to.String())
		return err
	})
	mentions(t, fmt.Sprint(err), words...)
	e := dgramtest.Dial(t, h, c, to)
	fellBack(t, e, words...)
	return e
}

func TestFallbackForLocalPeer(t *testing.T) {
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		p := nettest.Pair(t, testenv.Options{})
		for _, local := range []netip.AddrPort{f.Addr(p.A, port), at(pick(f, "127.0.0.1", "::1"))} {
			roundTrip(t, dialFallsBack(t, p.A.Host, dgram.Config{}, nettest.Echo(t, p.A.Host, local), "this host"), 32)
		}
		if nettest.Attached(t, p.A) {
			t.Error("a local peer got a program attached")
		}
	})
}

func TestFallbackWhenTheRouteAvoidsTheInterface(t *testing.T) {
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		w := newTwoWays(t, f)
		e := dialFallsBack(t, w.host, auto(w.near[1]), w.far, w.near[0].Name, w.near[1].Name)
		sendsBy(t, byKernel, e, w.far, w.sink[0])
	})
}

// A bridge has only generic XDP, which would merge a GSO sender's datagrams.
func TestBridgeKeepsDatagramsApart(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	nl := p.A.Host.Netlink()
	bridge := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "br0"}}
	check(t, nl.LinkAdd(bridge))
	addr := &netlink.Addr{IPNet: &net.IPNet{IP: p.A.IPv4.AsSlice(), Mask: net.CIDRMask(24, 32)}}
	check(t, errors.Join(nl.AddrDel(device(p.A), addr), nl.LinkSetMaster(device(p.A), bridge), nl.AddrAdd(bridge, addr), nl.LinkSetUp(bridge)))
	e := dgramtest.Listen(t, p.A.Host, dgram.Config{Interface: "br0"}, at(p.A.IPv4))
	fellBack(t, e, "br0")
	peer := nettest.DialUDP(t, p.B.Host, at(p.A.IPv4))
	receivesBy(t, byKernel, e, peer)
	segmented(t, peer, e)
}
