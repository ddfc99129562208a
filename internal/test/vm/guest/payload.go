package main

import (
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/fastpath"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/internal/test/vm/rig"
)

// Seeds tell the directions apart.
const (
	outbound byte = iota
	inbound
)

// exchange sends a payload of each size in each direction, and compares every byte.
func exchange(t testing.TB, e *dgram.Endpoint, peer net.PacketConn, sizes []int) {
	t.Helper()
	for sizes := range slices.Chunk(sizes, window) {
		for _, size := range sizes {
			_, err := e.Send(payload(size, outbound), dgram.More)
			nettest.Check(t, err)
		}
		e.Flush()
		expect(t, peer, sizes, outbound)
		receive(t, e, peer, sizes)
	}
}

// exchangeFast is exchange, and fails if the guest's kernel carried any of it.
func (b bench) exchangeFast(t testing.TB, e *dgram.Endpoint, peer net.PacketConn, sizes []int) {
	t.Helper()
	kernel, before := nettest.Counters(t, b.link.Host), e.Stats()
	exchange(t, e, peer, sizes)
	if s := dgramtest.Settled(t, e); s.Transmitted-before.Transmitted != uint64(len(sizes)) {
		t.Errorf("%d datagrams arrived, but Stats went from %+v to %+v", len(sizes), before, s)
	}
	if after := nettest.Counters(t, b.link.Host); after != kernel {
		t.Errorf("the kernel's UDP counters went from %+v to %+v", kernel, after)
	}
}

// awaitRings exchanges datagrams until the guest's kernel carries none of them.
func (b bench) awaitRings(t testing.TB, e *dgram.Endpoint, peer net.PacketConn) {
	t.Helper()
	nettest.Until(t, "the flow is on the rings both ways", func() bool {
		kernel := nettest.Counters(t, b.link.Host)
		exchange(t, e, peer, span(1, 8, 1))
		return nettest.Counters(t, b.link.Host) == kernel
	})
}

// receiveFast fails unless e gets a payload of each size from its rings.
func (b bench) receiveFast(t testing.TB, e *dgram.Endpoint, peer net.PacketConn, sizes []int) {
	t.Helper()
	kernel := nettest.Counters(t, b.link.Host)
	receive(t, e, peer, sizes)
	if after := nettest.Counters(t, b.link.Host); after != kernel {
		t.Errorf("the kernel's UDP counters went from %+v to %+v", kernel, after)
	}
}

func receive(t testing.TB, e *dgram.Endpoint, peer net.PacketConn, sizes []int) {
	t.Helper()
	for sizes := range slices.Chunk(sizes, window) {
		for _, size := range sizes {
			_, err := peer.WriteTo(payload(size, inbound), e.LocalAddr())
			nettest.Check(t, err)
		}
		expect(t, e, sizes, inbound)
	}
}

// testPayloads does not wait for the link after the attach, which takes some
// drivers' carrier: what is sent right after Dial has to arrive.
func (b bench) testPayloads(t *testing.T) {
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		b.awaitLink(t)
		e, peer := b.dial(t, f)
		t.Logf("%+v", e.Info())
		b.exchangeFast(t, e, peer, span(0, f.MaxPayload(rig.MTU), 1))
	})
}

func (b bench) testQueues(t *testing.T) {
	const flows = 64
	// The NIC picks the queue by the flow's hash.
	spread := func(t *testing.T, limit int) (info dgram.Info, byKernel uint64, queues int) {
		b.awaitLink(t)
		config := b.config
		config.Queues = limit
		e := dgramtest.Listen(t, b.link.Host, config, b.local(nettest.IPv4))
		b.checkMode(t, e)
		for sizes := range slices.Chunk(span(1, flows, 1), window) {
			for _, size := range sizes {
				from := rig.Crowd.Addr().As4()
				copy(from[2:], payload(2, byte(size)))
				_, err := peerAt(t, netip.AddrFrom4(from)).WriteTo(payload(size, inbound), e.LocalAddr())
				nettest.Check(t, err)
			}
			expect(t, e, sizes, inbound)
		}
		inSysfs, err := filepath.Glob(hostSys + "/class/net/" + b.link.Name + "/queues/rx-*")
		nettest.Check(t, err)
		return e.Info(), e.Stats().KernelReceived, len(inSysfs)
	}
	t.Run("all", func(t *testing.T) {
		if info, byKernel, queues := spread(t, 0); info.Queues != queues || byKernel != 0 {
			t.Errorf("%d of %d queues are on the fast path, and the kernel got %d flows", info.Queues, queues, byKernel)
		}
	})
	// This also shows that the flows above did spread.
	t.Run("first", func(t *testing.T) {
		if info, byKernel, queues := spread(t, 1); info.Queues != 1 || byKernel == flows || (byKernel > 0) != (queues > 1) {
			t.Errorf("%d of %d queues are on the fast path, and the kernel got %d of %d flows", info.Queues, queues, byKernel, flows)
		}
	})
	// Endpoints spread their sends over the TX queues, and share the RX queues.
	t.Run("shared", func(t *testing.T) {
		b.awaitLink(t)
		for range 6 {
			e, peer := b.dial(t, nettest.IPv4)
			b.exchangeFast(t, e, peer, span(0, 1400, 25))
		}
	})
}

// testJumbo accepts any mode that has its reason: few drivers run XDP at this MTU.
func (b bench) testJumbo(t *testing.T) {
	for _, mtu := range []int{3000, rig.JumboMTU} {
		t.Run(strconv.Itoa(mtu), func(t *testing.T) {
			nettest.Check(t, b.link.SetMTU(mtu))
			t.Cleanup(func() { nettest.Check(t, b.link.SetMTU(rig.MTU)) })
			b := b.join(t, b.device(t), rig.Jumbo)
			// Only PathXDP takes generic mode, and virtio-net has none to fall back on.
			if b.driver(t).Name == "virtio_net" {
				b.config.Path = dgram.PathAuto
			}
			peer := b.peer(t, nettest.IPv4)
			e := dgramtest.Dial(t, b.link.Host, b.config, nettest.AddrPort(peer.LocalAddr()))
			info := e.Info()
			t.Logf("%+v", info)
			if !info.ZeroCopy && info.Reason == "" {
				t.Error("Info gives no reason")
			}
			for sizes := range slices.Chunk(span(0, nettest.IPv4.MaxPayload(mtu), 61), window/4) {
				if info.Path == dgram.PathXDP && fastpath.KernelAtLeast(6, 6) {
					b.exchangeFast(t, e, peer, sizes)
				} else {
					exchange(t, e, peer, sizes) // without multi-buffer the kernel carries the long ones
				}
			}
		})
	}
}

// testDefaults requires copy mode where zero-copy takes trust and has none.
func (b bench) testDefaults(t *testing.T) {
	b.awaitLink(t)
	if b.config.TrustZeroCopy {
		b.mode = rig.Copy
	}
	b.config = dgram.Config{Interface: b.link.Name, NoZeroCopy: b.config.NoZeroCopy}
	if b.mode == rig.Generic {
		b.declinesGeneric(t)
		return
	}
	e, peer := b.dial(t, nettest.IPv4)
	_, err := e.Write(payload(100, 1))
	nettest.Check(t, err)
	expect(t, peer, []int{100}, 1)
}

func (b bench) declinesGeneric(t *testing.T) {
	peer := b.peer(t, nettest.IPv4)
	e := dgramtest.Dial(t, b.link.Host, b.config, nettest.AddrPort(peer.LocalAddr()))
	if info := e.Info(); info.Path != dgram.PathKernel || !strings.Contains(info.Reason, "refuses native XDP") || nettest.Attached(t, b.link) {
		t.Errorf("Info is %+v, want the kernel path in place of generic mode, and no program", info)
	}
	exchange(t, e, peer, span(0, 1400, 200))
}
