package live

import (
	"errors"
	"net/netip"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// retryTime is longer than an endpoint takes to try the fast path again after a failure,
// and well short of the 10 s for which it spares an interface that another has had.
const retryTime = 6 * time.Second

// echoed returns an echo server at A, and a flow that a kernel socket at B sends
// through it.
func echoed(t *testing.T, p *testenv.Pair, c dgram.Config, addr netip.Addr) (*dgram.Endpoint, *flow) {
	t.Helper()
	e := dgramtest.Listen(t, p.A.Host, c, at(addr))
	echo(t, e)
	client := nettest.DialUDP(t, p.B.Host, at(addr))
	return e, startFlow(t, client, client)
}

// waitsForAttach fails if e takes the free interface within retryTime, or does not
// take it on request. A flow runs through the move.
func waitsForAttach(t *testing.T, e *dgram.Endpoint, p *testenv.Pair, f *flow, addr netip.Addr) {
	t.Helper()
	f.runsBy(t, byKernel, e)
	f.stop(t) // the wait should cost no CPU
	time.Sleep(retryTime)
	if info := e.Info(); info.Path != dgram.PathKernel || nettest.Attached(t, p.A) {
		t.Fatalf("the endpoint did not wait for Attach: %+v", info)
	}
	client := nettest.DialUDP(t, p.B.Host, at(addr))
	f = startFlow(t, client, client)
	check(t, e.Attach(t.Context(), p.A.Name))
	if info := e.Info(); info.Path != dgram.PathXDP {
		t.Fatalf("after Attach, info is %+v", info)
	}
	f.runsBy(t, byXDP, e)
	f.stop(t)
}

// command runs a program in h.
func command(t *testing.T, h *testenv.Host, input, name string, args ...string) {
	t.Helper()
	var output strings.Builder
	cmd := exec.Command(name, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(input), &output, &output
	check(t, h.Start(cmd))
	if err := cmd.Wait(); err != nil {
		t.Fatalf("%v: %v: %s", cmd, err, &output)
	}
}

func TestDetachedEndpointSaysSoAndWaitsForAttach(t *testing.T) {
	t.Parallel()
	eachFastPath(t, func(t *testing.T, c dgram.Config) {
		t.Parallel()
		p := nettest.Pair(t, testenv.Options{})
		nettest.KeepPolling(t, p.A)
		e, f := echoed(t, p, on(c, p.A), p.A.IPv4)
		f.runsBy(t, byXDP, e)
		nettest.Detach(t, p.A)
		becomes(t, e, dgram.PathKernel, "detached", "Attach")
		waitsForAttach(t, e, p, f, p.A.IPv4)
	})
}

func TestEndpointThatLostToAProgramLeavesItTimeToReturn(t *testing.T) {
	t.Parallel()
	const xdpPass = 2
	p := nettest.Pair(t, testenv.Options{})
	nettest.KeepPolling(t, p.A)
	prog, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Type: ebpf.XDP, License: "MIT", Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, xdpPass), asm.Return()},
	})
	check(t, err)
	defer prog.Close()
	setProgram := func(fd int) {
		check(t, p.A.Host.Do(func() error { return netlink.LinkSetXdpFd(device(p.A), fd) }))
	}
	setProgram(prog.FD())
	e, f := echoed(t, p, auto(p.A), p.A.IPv6)
	fellBack(t, e, "XDP program")
	if err := e.Attach(t.Context(), p.A.Name); err == nil {
		t.Fatal("Attach succeeded beside another program")
	}
	setProgram(-1)
	waitsForAttach(t, e, p, f, p.A.IPv6)
}

func TestEndpointThatLostToAProcessLeavesItTimeToRestart(t *testing.T) {
	t.Parallel()
	p := nettest.Pair(t, testenv.Options{})
	nettest.KeepPolling(t, p.A)
	other := spawn(t, p.A.Host, job{Path: dgram.PathXDP, Addr: v4.Addr(p.A, port+1)}, nil)
	other.runsOn(t, dgram.PathXDP)
	e, f := echoed(t, p, auto(p.A), p.A.IPv4)
	fellBack(t, e, "another")
	other.stop(t)
	waitsForAttach(t, e, p, f, p.A.IPv4)
}

func TestPromotionWhenAnotherProcessStaysAway(t *testing.T) {
	t.Parallel()
	p := nettest.Pair(t, testenv.Options{})
	other := spawn(t, p.A.Host, job{Path: dgram.PathXDP, Addr: v4.Addr(p.A, port+1)}, nil)
	other.runsOn(t, dgram.PathXDP)
	e := dgramtest.Listen(t, p.A.Host, auto(p.A), at(p.A.IPv4))
	fellBack(t, e, "another")
	other.stop(t)
	time.Sleep(retryTime)
	becomes(t, e, dgram.PathXDP)
	receivesBy(t, byXDP, e, nettest.DialUDP(t, p.B.Host, at(p.A.IPv4)))
}

func TestPromotionWhenAPlaceIsFree(t *testing.T) {
	t.Parallel()
	nettest.EachFamily(t, func(t *testing.T, family nettest.Family) {
		t.Parallel()
		p := nettest.Pair(t, testenv.Options{})
		c := on(dgram.Config{Endpoints: 2}, p.A)
		dgramtest.Listen(t, p.A.Host, c, family.Addr(p.A, 0))
		leaving := dgramtest.Listen(t, p.A.Host, c, family.Addr(p.A, 0))
		e, f := echoed(t, p, c, family.Addr(p.A, 0).Addr())
		fellBack(t, e, "Config.Endpoints")
		f.runsBy(t, byKernel, e)
		check(t, leaving.Close())
		becomes(t, e, dgram.PathXDP)
		f.runsBy(t, byXDP, e)
		f.stop(t)
	})
}

func TestNoLossWhileSourcesMoveToTheKernelAndBack(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	undo := nettest.FilterSources(t, p.A.Host)
	e, f := echoed(t, p, auto(p.A), p.A.IPv4)
	for range 3 {
		becomes(t, e, dgram.PathKernel, "rp_filter")
		f.advance(t)
		undo()
		becomes(t, e, dgram.PathXDP)
		f.runsBy(t, byXDP, e)
		undo = nettest.FilterSources(t, p.A.Host)
	}
	f.stop(t)
}

func TestPromotionWhenTheRouteComesToTheInterface(t *testing.T) {
	nettest.EachFamily(t, func(t *testing.T, family nettest.Family) {
		w := newTwoWays(t, family)
		e := dgramtest.Dial(t, w.host, auto(w.near[1]), w.far)
		fellBack(t, e, w.near[0].Name)
		f := startFlow(t, e, w.sink[0], w.sink[1])
		f.runsBy(t, byKernel, e)
		w.route(t, 1, unix.RT_TABLE_MAIN)
		becomes(t, e, dgram.PathXDP)
		f.runsBy(t, byXDP, e)
		f.stop(t)
	})
}

func TestFastPathFollowsTheRoute(t *testing.T) {
	nettest.EachFamily(t, func(t *testing.T, family nettest.Family) {
		w := newTwoWays(t, family)
		e := dgramtest.Dial(t, w.host, dgram.Config{}, w.far)
		f := startBusyFlow(t, e, w.sink[0], w.sink[1])
		for _, way := range []int{1, 0, 1} {
			w.route(t, way, unix.RT_TABLE_MAIN)
			nettest.Until(t, "the fast path on "+w.near[way].Name, func() bool {
				info := e.Info()
				return info.Path == dgram.PathXDP && info.Interface == w.near[way].Name
			})
			f.runsBy(t, byXDP, e)
		}
		f.stop(t)
	})
}

// A port's traffic goes to its bridge, so none can run until the port is free.
func TestPromotionWhenTheInterfaceLeavesItsBridge(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	nl, bridge := p.A.Host.Netlink(), &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "br0"}}
	check(t, nl.LinkAdd(bridge))
	check(t, errors.Join(nl.LinkSetMaster(device(p.A), bridge), nl.LinkSetUp(bridge)))
	e := dgramtest.Listen(t, p.A.Host, auto(p.A), at(p.A.IPv4))
	fellBack(t, e, p.A.Name)
	check(t, nl.LinkSetNoMaster(device(p.A)))
	becomes(t, e, dgram.PathXDP)
	receivesBy(t, byXDP, e, nettest.DialUDP(t, p.B.Host, at(p.A.IPv4)))
}

// setQueues is ethtool -L. It takes veth's carrier away for a moment, so no flow
// can run through it without loss.
func setQueues(t *testing.T, l *testenv.Link, rx, tx string) {
	t.Helper()
	command(t, l.Host, "", "ethtool", "-L", l.Name, "rx", rx, "tx", tx)
	check(t, l.Up())
}

// Native XDP on veth needs an RX queue for each TX queue of the other end.
func TestPromotionWhenTheQueuesSuffice(t *testing.T) {
	t.Parallel()
	p := nettest.Pair(t, testenv.Options{Queues: 2})
	setQueues(t, p.A, "1", "2")
	e := dgramtest.Listen(t, p.A.Host, auto(p.A), at(p.A.IPv4))
	fellBack(t, e, "queue")
	setQueues(t, p.A, "2", "2")
	becomes(t, e, dgram.PathXDP)
	receivesBy(t, byXDP, e, nettest.DialUDP(t, p.B.Host, at(p.A.IPv4)))
}

func TestAddedQueuesAreTakenUp(t *testing.T) {
	t.Parallel()
	p := nettest.Pair(t, testenv.Options{Queues: queues})
	setQueues(t, p.B, "1", "1")
	setQueues(t, p.A, "1", "1")
	e := dgramtest.Listen(t, p.A.Host, fast, at(p.A.IPv4))
	if info := e.Info(); info.Queues != 1 {
		t.Fatalf("info is %+v, want one queue", info)
	}
	setQueues(t, p.A, "4", "1")
	setQueues(t, p.B, "1", "4")
	nettest.Until(t, "four queues", func() bool { return e.Info().Queues == queues })
	clients := flows(t, p)
	for _, c := range clients { // a new ring may open only at the read of its first datagram
		receivesBy(t, byXDP, e, c)
	}
	before := e.Stats()
	for _, c := range clients {
		data := random(32)
		write(t, c, data)
		expect(t, e, data)
	}
	if after := e.Stats(); after.KernelReceived != before.KernelReceived {
		t.Errorf("the kernel still carries some queues: stats went from %+v to %+v", before, after)
	}
}
