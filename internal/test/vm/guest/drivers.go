package main

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/safchain/ethtool"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/fastpath"
	"github.com/xdpfab/xdpfab/internal/host"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/internal/test/vm/rig"
)

// setRing is `ethtool -G rx`.
func (b bench) setRing(t testing.TB, frames int) {
	t.Helper()
	nettest.Check(t, b.link.Host.Do(func() error {
		tool, err := ethtool.NewEthtool()
		if err != nil {
			return err
		}
		defer tool.Close()
		ring, err := tool.GetRing(b.link.Name)
		if ring.RxPending = uint32(frames); err == nil {
			_, err = tool.SetRing(b.link.Name, ring)
		}
		return err
	}))
}

// testLargeRing reads from the fill rings how many frames the driver has taken.
func (b bench) testLargeRing(t *testing.T) {
	const frames = 4096
	before := b.driver(t).RxRing
	b.setRing(t, frames)
	t.Cleanup(func() { b.setRing(t, before) })
	b.awaitLink(t)
	b.config.RxRing = 64
	e, peer := b.dial(t, nettest.IPv4)
	b.exchangeFast(t, e, peer, span(0, 1400, 200)) // after which the kernel publishes its index

	h := nettest.In(t, b.link.Host, func() (*host.Host, error) { return host.Open(t.Context()) })
	defer h.Close()
	link, err := h.Link(b.link.Index)
	nettest.Check(t, err)
	lease, err := fastpath.Acquire(t.Context(), fastpath.Request{Host: h, Link: link})
	nettest.Check(t, err)
	defer lease.Release()
	var taken []uint32
	for _, rx := range lease.RX() {
		taken = append(taken, rx.UMEM().Fill.Consumed())
	}
	if slices.Max(taken) < frames-1 {
		t.Errorf("the queues have taken %v frames, for rings of %d", taken, frames)
	}
}

// testPromotion opens an endpoint behind an obstacle, and removes that.
func (b bench) testPromotion(t *testing.T) {
	b.config.Path, b.config.Interface = dgram.PathAuto, b.link.Name
	promoted := func(t *testing.T, reason string, remove func()) {
		e := dgramtest.Listen(t, b.link.Host, b.config, b.local(nettest.IPv4))
		if info := e.Info(); info.Path != dgram.PathKernel || !strings.Contains(info.Reason, reason) {
			t.Errorf("Info is %+v, want the kernel path and %q", info, reason)
		}
		remove()
		nettest.Until(t, "the endpoint is on the fast path", func() bool { return e.Info().Path == dgram.PathXDP })
		b.awaitLink(t)
		b.checkMode(t, e)
		// The attach resets igb's link, and just after that the kernel still gets some datagrams.
		peer := b.peer(t, nettest.IPv4)
		nettest.Until(t, "the rings to receive", func() bool {
			before := e.Stats().KernelReceived
			receive(t, e, peer, span(1, 8, 1))
			return e.Stats().KernelReceived == before
		})
		b.receiveFast(t, e, peer, span(0, 1400, 50))
	}
	t.Run("with the carrier", func(t *testing.T) {
		b.setCable(t, false)
		t.Cleanup(func() { b.setCable(t, true) })
		promoted(t, "carrier", func() { b.setCable(t, true) })
	})
	if b.driver(t).Name != "igb" {
		return // virtio-net takes XDP at any MTU on newer kernels
	}
	t.Run("by the advice of Reason", func(t *testing.T) {
		nettest.Check(t, b.link.SetMTU(rig.JumboMTU))
		t.Cleanup(func() { nettest.Check(t, b.link.SetMTU(rig.MTU)) })
		b.awaitLink(t)
		promoted(t, "`ip link set nic mtu 3046`", func() { nettest.Check(t, b.link.SetMTU(3046)) })
	})
}

// testUnnamed keeps an endpoint with the zero Config busy. It earns the rings only on
// virtio-net, in copy mode, and nowhere does the link go down.
func (b bench) testUnnamed(t *testing.T) {
	b.awaitLink(t)
	carrierChanges := func() string {
		n, err := os.ReadFile(hostSys + "/class/net/" + b.link.Name + "/carrier_changes")
		nettest.Check(t, err)
		return string(n)
	}
	before, earns := carrierChanges(), b.driver(t).Name == "virtio_net"
	e := dgramtest.Dial(t, b.link.Host, dgram.Config{}, nettest.AddrPort(b.peer(t, nettest.IPv4).LocalAddr()))
	run := slices.Repeat([][]byte{{1}}, 64) // as GSO, since an emulated CPU is slow
	keepBusy(t, e, earns, func() (int, uint64, error) { return e.SendBatch(run, 0) })
	if info := e.Info(); info.ZeroCopy || nettest.Attached(t, b.link) != earns || !earns && !strings.Contains(info.Reason, "Config.Interface") {
		t.Errorf("Info is %+v", info)
	}
	nettest.Check(t, e.Close())
	if after := carrierChanges(); after != before {
		t.Errorf("the carrier had changed %q times, and now %q", before, after)
	}
}

// keepBusy sends until e has the rings, or for a second if it is not to earn them.
func keepBusy(t *testing.T, e *dgram.Endpoint, earns bool, send func() (int, uint64, error)) {
	t.Helper()
	start := time.Now()
	nettest.Until(t, "the rings, where they can be earned", func() bool {
		for range 16 {
			_, _, err := send()
			nettest.Check(t, err)
		}
		return e.Info().Path == dgram.PathXDP || !earns && time.Since(start) > time.Second
	})
}
