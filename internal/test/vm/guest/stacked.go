package main

import (
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/vm/rig"
)

func (b bench) device(t testing.TB) netlink.Link {
	t.Helper()
	return deviceOf(t, b.link)
}

// add makes an interface for the length of the test.
func (b bench) add(t testing.TB, link netlink.Link) netlink.Link {
	t.Helper()
	nettest.Check(t, b.link.Host.Netlink().LinkAdd(link))
	t.Cleanup(func() { nettest.Check(t, b.link.Host.Netlink().LinkDel(link)) })
	return link
}

// join puts link on a network, and returns the bench for that network once it works.
func (b bench) join(t testing.TB, link netlink.Link, n rig.Network) bench {
	t.Helper()
	nettest.Check(t, b.link.Host.Do(func() error { return rig.Up(link, n.Guest) }))
	t.Cleanup(func() { nettest.Check(t, b.link.Host.Do(func() error { return rig.Leave(link, n.Guest) })) })
	b.net = n
	b.awaitLink(t)
	return b
}

func named(name string, parent int) netlink.LinkAttrs {
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.ParentIndex = name, parent
	return attrs
}

func (b bench) testVLAN(t *testing.T) {
	const stripping = "rx-vlan-hw-parse"
	strips, err := b.link.Feature(stripping)
	nettest.Check(t, err)
	// The Intel drivers strip by default. virtio-net cannot.
	if strips {
		t.Run("stripped", b.overVLAN)
		nettest.Check(t, b.link.SetFeature(stripping, false))
		t.Cleanup(func() { nettest.Check(t, b.link.SetFeature(stripping, true)) })
	}
	t.Run("tagged", b.overVLAN)
}

func (b bench) overVLAN(t *testing.T) {
	b.awaitLink(t)
	vlan := b.join(t, b.add(t, &netlink.Vlan{LinkAttrs: named("vlan", b.link.Index), VlanId: rig.VLANID}), rig.VLAN)
	// The parent's own network shares the fast path.
	plain, plainPeer := b.dial(t, nettest.IPv4)
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		e, peer := vlan.dial(t, f)
		largest := f.MaxPayload(rig.MTU)
		vlan.exchangeFast(t, e, peer, append(span(0, 24, 1), append(span(25, largest-8, 53), span(largest-7, largest, 1)...)...))
	})
	b.exchangeFast(t, plain, plainPeer, span(0, 1400, 100))
}
