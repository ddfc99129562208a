package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/internal/test/vm/rig"
)

func (b bench) testReopen(t *testing.T) {
	cycle := func(t *testing.T) {
		e, peer := b.dial(t, nettest.IPv4)
		b.exchangeFast(t, e, peer, span(0, 1400, 200))
		// What is sent before Close goes out, although the detach may reset the NIC.
		last := span(1, window-1, 1)
		send(t, e, last, dgram.More)
		nettest.Check(t, e.Close())
		expect(t, peer, last, outbound)
	}
	t.Run("alone", func(t *testing.T) {
		b.awaitLink(t)
		nettest.NoLeaks(t)
		for range 3 {
			cycle(t)
		}
		if nettest.Attached(t, b.link) {
			t.Error("the program is still attached")
		}
	})
	t.Run("beside another", func(t *testing.T) {
		b.awaitLink(t)
		e, peer := b.dial(t, nettest.IPv6)
		for range 10 {
			cycle(t)
		}
		b.exchangeFast(t, e, peer, span(0, 1400, 10))
	})
	// The next endpoint gets the frames that the device had at the Abort.
	t.Run("after Abort", func(t *testing.T) {
		b.awaitLink(t)
		b.dial(t, nettest.IPv6)
		for range 5 {
			e, peer := b.dial(t, nettest.IPv4)
			b.exchangeFast(t, e, peer, span(0, 1400, 4))
			send(t, e, span(1200, 1400, 1), dgram.More)
			nettest.Check(t, e.Abort())
			b.awaitLink(t)
		}
	})
}

// testSendOnly sends the kernel more frames than a NIC's ring or a fill ring
// holds. In zero-copy mode they all pass through the frames of an endpoint that
// never reads, and whose own ring is full.
func (b bench) testSendOnly(t *testing.T) {
	b.awaitLink(t)
	b.config.RxRing = 64
	e, peer := b.dial(t, nettest.IPv4)
	kernel := nettest.ListenUDP(t, b.link.Host, b.local(nettest.IPv4))
	for sizes := range slices.Chunk(span(0, 1400, 1), window/2) {
		for _, size := range sizes {
			for _, to := range []net.Addr{e.LocalAddr(), kernel.LocalAddr()} {
				_, err := peer.WriteTo(payload(size, inbound), to)
				nettest.Check(t, err)
			}
		}
		expect(t, kernel, sizes, inbound)
	}
}

func (b bench) testLinkDown(t *testing.T) {
	t.Run("by the operator", func(t *testing.T) {
		b.acrossOutage(t, true, func(t *testing.T, up bool) {
			if up {
				nettest.Check(t, b.link.Host.Netlink().LinkSetUp(b.device(t)))
			} else {
				nettest.Check(t, b.link.Down())
			}
		})
	})
	// A zero-copy driver takes frames without a carrier and reports no error, so
	// here the endpoint has to hear of the outage first.
	t.Run("by the cable", func(t *testing.T) { b.acrossOutage(t, false, b.setCable) })
}

// acrossOutage queues datagrams and takes the link away. None may be reported as
// sent, none that failed may appear later, and the fast path has to come back
// unaided.
func (b bench) acrossOutage(t *testing.T, flush bool, setLink func(t *testing.T, up bool)) {
	b.awaitLink(t)
	b.config.MaxDelay = -1
	e, peer := b.dial(t, nettest.IPv4)
	b.exchangeFast(t, e, peer, span(0, 1400, 200))
	queued := span(1001, 1010, 1)
	send(t, e, queued, dgram.More|dgram.TransmitComplete)

	setLink(t, false)
	t.Cleanup(func() { setLink(t, true) })
	if flush {
		e.Flush()
	}
	dgramtest.Settled(t, e)
	for _, c := range dgramtest.Completions(t, e, len(queued)) {
		if !errors.Is(c.Err, unix.ENETDOWN) {
			t.Errorf("datagram %d completed with %v, want ENETDOWN", c.Seq, c.Err)
		}
	}
	setLink(t, true)
	b.awaitLink(t)

	nettest.Until(t, "the fast path resumes", func() bool {
		before := e.Stats()
		if _, err := e.Send(nil, 0); err != nil {
			return false
		}
		after := dgramtest.Settled(t, e)
		if after.Transmitted == before.Transmitted {
			return false
		}
		expect(t, peer, []int{0}, outbound) // and so none of the failed ones
		return after.KernelSent == before.KernelSent
	})
	b.checkMode(t, e)
	b.exchangeFast(t, e, peer, span(0, 1000, 2))
}

// setCable plugs or pulls the emulated cable, and waits until the kernel says so.
func (b bench) setCable(t *testing.T, plugged bool) {
	t.Helper()
	monitor, err := net.Dial("tcp", rig.MonitorAddr.String())
	nettest.Check(t, err)
	defer func() { _ = monitor.Close() }()
	state, want := "off", netlink.LinkOperState(netlink.OperDown)
	if plugged {
		state, want = "on", netlink.OperUp
	}
	_, err = fmt.Fprintln(monitor, "set_link", rig.WireID, state)
	nettest.Check(t, err)
	nettest.Until(t, "the link is "+want.String(), func() bool { return b.device(t).Attrs().OperState == want })
}

// envHold makes the guest's program hold an endpoint until it is killed.
const envHold = "XDPFAB_HOLD"

func hold(config dgram.Config) {
	e, err := config.Listen(context.Background(), "udp", os.Getenv(envHold))
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println("holding")
	for err == nil {
		_, err = e.Read(make([]byte, 1))
	}
}

// holdAndKill lets another process open an endpoint, and kills it.
func (b bench) holdAndKill(t *testing.T, env ...string) {
	t.Helper()
	child := exec.Command("/init")
	child.Env = slices.Concat(os.Environ(), env, []string{envHold + "=" + b.local(nettest.IPv4).String()})
	out, err := child.StdoutPipe()
	nettest.Check(t, err)
	nettest.Check(t, b.link.Host.Start(child))
	line, _ := bufio.NewReader(out).ReadString('\n')
	nettest.Check(t, child.Process.Kill())
	if err := child.Wait(); line != "holding\n" {
		t.Fatalf("the child said %q and ended with %v", line, err)
	}
}

// testKilled leaves the order of closing to the kernel.
func (b bench) testKilled(t *testing.T) {
	b.awaitLink(t)
	b.holdAndKill(t)
	nettest.Until(t, "the program is gone", func() bool { return !nettest.Attached(t, b.link) })
	// No traffic before the next attach: until virtio-net has let go of the dead
	// process's frames, it drops the kernel's packets with a warning.
	peer := b.peer(t, nettest.IPv4)
	e := dgramtest.Dial(t, b.link.Host, b.config, nettest.AddrPort(peer.LocalAddr()))
	b.awaitLink(t) // the other process's detach may have reset it, and Info says so meanwhile
	nettest.Until(t, "the news of the carrier", func() bool { return !strings.Contains(e.Info().Reason, "carrier") })
	b.checkMode(t, e)
	b.exchangeFast(t, e, peer, span(0, 1400, 50))
}
