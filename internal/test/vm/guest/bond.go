package main

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/bpf"
	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/internal/test/vm/rig"
	"github.com/xdpfab/xdpfab/testenv"
)

// bonded is a bench whose link is a bond, with another bond at the far end of its cables.
type bonded struct {
	bench
	cables
	lacp    bool
	farBond *testenv.Link
}

func (b bench) testBond(t *testing.T) {
	c, err := setUpCables()
	nettest.Check(t, err)
	b.config.RxRing, b.config.TxRing = 256, 256 // each member has memory of its own
	t.Run("default qdisc", c.testDefaultQdisc)
	t.Run("other modes", func(t *testing.T) {
		b.bond(t, c, 1, netlink.BOND_MODE_BALANCE_RR, netlink.BOND_MODE_BALANCE_RR).testRefusal(t)
	})
	t.Run("active-backup", func(t *testing.T) {
		// Like a switch that floods, the far end sends each frame to the standby member too.
		b := b.bond(t, c, 2, netlink.BOND_MODE_ACTIVE_BACKUP, netlink.BOND_MODE_BROADCAST)
		t.Run("unnamed", b.testUnnamed)
		t.Run("pin", b.testPin)
		t.Run("a taken member", b.testTakenMember)
		b.hold(t)
		t.Run("traffic", b.testTraffic)
		t.Run("firewall", b.testFirewall)
		t.Run("failover", b.testFailover)
	})
	t.Run("deleted", func(t *testing.T) { b.testDeletedBond(t, c) })
	t.Run("802.3ad", func(t *testing.T) {
		// With three members, every bit of the hash counts.
		b := b.bond(t, c, 3, netlink.BOND_MODE_802_3AD, netlink.BOND_MODE_802_3AD)
		b.hold(t)
		t.Run("traffic", b.testTraffic)
		t.Run("tools", b.testTools)
		t.Run("failover", b.testFailover)
		t.Run("hash", b.testHash) // in the order that the failover has left
	})
}

// bond joins both ends of the first n cables, for the length of the test.
func (b bench) bond(t *testing.T, c cables, n int, near, far netlink.BondMode) bonded {
	t.Helper()
	c = cables{c.near[:n], c.far[:n]}
	b.link, b.peers = addBond(t, c.near, near, b.net.Guest), c.far[0].Host
	made := bonded{b, c, near == netlink.BOND_MODE_802_3AD, addBond(t, c.far, far, b.net.Host)}
	made.awaitMembers(t)
	return made
}

func addBond(t *testing.T, members []*testenv.Link, mode netlink.BondMode, end rig.End) *testenv.Link {
	t.Helper()
	h, bond := members[0].Host, netlink.NewLinkBond(named("bond", 0))
	bond.Mode, bond.Miimon = mode, 100
	if mode == netlink.BOND_MODE_802_3AD {
		bond.LacpRate, bond.XmitHashPolicy = netlink.BOND_LACP_RATE_FAST, netlink.BOND_XMIT_HASH_POLICY_LAYER3_4
	}
	nettest.Check(t, h.Netlink().LinkAdd(bond))
	t.Cleanup(func() { nettest.Check(t, h.Netlink().LinkDel(bond)) })
	nettest.Check(t, h.Do(func() error { return rig.Up(bond, end) }))
	for _, m := range slices.Backward(members) { // so that the bond's order is not that of the indexes
		nettest.Check(t, h.Netlink().LinkSetMaster(deviceOf(t, m), bond))
	}
	return &testenv.Link{Host: h, Name: bond.Name, Index: bond.Index}
}

func membership(t testing.TB, l *testenv.Link) (healthy, active bool) {
	t.Helper()
	m, ok := deviceOf(t, l).Attrs().Slave.(*netlink.BondSlave)
	healthy = ok && m.MiiStatus == netlink.BondLinkUp && hasCarrier(t, l)
	return healthy, healthy && m.State == netlink.BondStateActive
}

// awaitMembers waits until both bonds have taken up each cable but for those named.
func (b bonded) awaitMembers(t testing.TB, but ...int) {
	t.Helper()
	const distributing = 0x3c // LACP's aggregation, synchronization, collecting and distributing
	ready := func(l *testenv.Link) bool {
		m, _ := deviceOf(t, l).Attrs().Slave.(*netlink.BondSlave)
		healthy, active := membership(t, l)
		return healthy && (!b.lacp || active && m.AdPartnerOperPortState&distributing == distributing)
	}
	nettest.Until(t, "the members", func() bool {
		time.Sleep(20 * time.Millisecond) // asking takes the RTNL lock, for which a bond's work only tries
		for n := range b.near {
			if !slices.Contains(but, n) && (!ready(b.near[n]) || !ready(b.far[n])) {
				return false
			}
		}
		return true
	})
	b.awaitLink(t)
}

// hold keeps the members attached, as each attach and detach can reset them. An endpoint that
// names the bond is on the rings at once.
func (b bonded) hold(t *testing.T) {
	t.Helper()
	b.config.Path, b.config.Interface = dgram.PathAuto, b.link.Name
	e := dgramtest.Listen(t, b.link.Host, b.config, b.local(nettest.IPv4))
	if all := e.Attachments(); len(all) != 1 || all[0].Interface != b.link.Name || e.Info().Path != dgram.PathXDP || b.attached(t) != len(b.near) {
		t.Fatalf("%d members are attached, with %+v", b.attached(t), all)
	}
	b.awaitMembers(t)
	b.checkMode(t, e)
}

func (b bonded) attached(t testing.TB) (n int) {
	t.Helper()
	for _, m := range b.near {
		if nettest.Attached(t, m) {
			n++
		}
	}
	return n
}

// overVLAN returns the bench of a VLAN on both bonds.
func (b bonded) overVLAN(t *testing.T) bench {
	t.Helper()
	far := bench{link: b.farBond}.add(t, &netlink.Vlan{LinkAttrs: named("vlan", b.farBond.Index), VlanId: rig.VLANID})
	nettest.Check(t, b.peers.Do(func() error { return rig.Up(far, rig.VLAN.Host) }))
	return b.join(t, b.add(t, &netlink.Vlan{LinkAttrs: named("vlan", b.link.Index), VlanId: rig.VLANID}), rig.VLAN)
}

func (b bonded) refused(t *testing.T, reason string) {
	t.Helper()
	err := b.link.Host.Do(func() error {
		e, err := b.config.Listen(context.Background(), "udp", b.local(nettest.IPv4).String())
		if err == nil {
			return e.Abort()
		}
		return err
	})
	if err == nil || !strings.Contains(err.Error(), reason) {
		t.Errorf("PathXDP gave %v, want a refusal with %q", err, reason)
	}
}

func (b bonded) testRefusal(t *testing.T) {
	peer := b.peer(t, nettest.IPv4)
	e := dgramtest.Dial(t, b.link.Host, dgram.Config{Interface: b.link.Name}, nettest.AddrPort(peer.LocalAddr()))
	if info := e.Info(); info.Path != dgram.PathKernel || !strings.Contains(info.Reason, "balance-rr") {
		t.Errorf("Info is %+v, want the kernel path because of the mode", info)
	}
	exchange(t, e, peer, span(0, 1400, 100))
	b.refused(t, "balance-rr")
	b.config.Interface = b.near[0].Name
	b.refused(t, "member of the bond")
}

// testUnnamed is bench.testUnnamed for the members.
func (b bonded) testUnnamed(t *testing.T) {
	failures := func() (n uint32) {
		for _, m := range b.near {
			n += deviceOf(t, m).Attrs().Slave.(*netlink.BondSlave).LinkFailureCount
		}
		return n
	}
	before, earns := failures(), bench{link: b.near[0]}.driver(t).Name == "virtio_net"
	// All the traffic of a bound endpoint counts for the interface of its address. Only what stays
	// within the guest is cheap enough, as these cables take no GSO.
	e := dgramtest.Listen(t, b.link.Host, dgram.Config{}, b.local(nettest.IPv4))
	sink := nettest.AddrPort(nettest.ListenUDP(t, b.link.Host, b.local(nettest.IPv4)).LocalAddr())
	run := slices.Repeat([]dgram.Datagram{{Parts: [][]byte{{1}}, Peer: sink}}, 64)
	keepBusy(t, e, earns, func() (int, uint64, error) { return e.Post(run, 0) })
	if earns {
		nettest.Until(t, "both members", func() bool { return b.attached(t) == len(b.near) })
	} else if info := e.Info(); b.attached(t) > 0 || !strings.Contains(info.Reason, "Config.Interface") {
		t.Errorf("Info is %+v", info)
	}
	nettest.Check(t, e.Close())
	if after := failures(); after != before {
		t.Errorf("the members' links had failed %d times, and now %d", before, after)
	}
}

// testTakenMember leaves the member with another program to the kernel.
func (b bonded) testTakenMember(t *testing.T) {
	taken, free := b.near[0], b.near[1]
	other := nettest.In(t, b.link.Host, func() (link.Link, error) {
		return link.AttachXDP(link.XDPOptions{Program: nettest.PassAll(t), Interface: taken.Index, Flags: link.XDPGenericMode})
	})
	defer func() { nettest.Check(t, other.Close()) }()
	b.config.Path, b.config.Interface = dgram.PathAuto, b.link.Name
	peer := b.peer(t, nettest.IPv4)
	e := dgramtest.Dial(t, b.link.Host, b.config, nettest.AddrPort(peer.LocalAddr()))
	b.awaitMembers(t)
	b.change(t, func(bond *netlink.Bond) { bond.ActiveSlave = taken.Index })
	nettest.Until(t, "Reason to name the member", func() bool { return strings.Contains(e.Info().Reason, taken.Name+" has another XDP program") })
	nettest.Until(t, "the standby member to be left alone", func() bool {
		return len(nettest.In(t, b.link.Host, func() (bpf.Status, error) { return bpf.Inspect(free.Index) }).Rules) == 0
	})
	exchange(t, e, peer, span(0, 1400, 200))
	b.change(t, func(bond *netlink.Bond) { bond.ActiveSlave = free.Index })
	b.awaitRings(t, e, peer)
	b.checkMode(t, e)
}

// testDeletedBond has an endpoint outlive its bond, and find the next of that name.
func (b bench) testDeletedBond(t *testing.T, c cables) {
	b.config.Path, b.config.Interface = dgram.PathAuto, "bond"
	var e *dgram.Endpoint
	var peer net.PacketConn
	for _, name := range []string{"first", "second"} {
		t.Run(name, func(inner *testing.T) {
			b := b.bond(inner, c, 1, netlink.BOND_MODE_ACTIVE_BACKUP, netlink.BOND_MODE_ACTIVE_BACKUP)
			if e == nil {
				peer = b.peer(t, nettest.IPv4)
				e = dgramtest.Dial(t, b.link.Host, b.config, nettest.AddrPort(peer.LocalAddr()))
			}
			nettest.Until(inner, "the rings", func() bool { return e.Info().Path == dgram.PathXDP })
			b.awaitMembers(inner)
			b.awaitRings(inner, e, peer)
		})
		nettest.Until(t, "the program to go", func() bool { return !nettest.Attached(t, c.near[0]) })
	}
}

// testTraffic has enough flows for the far bond to use every member.
func (b bonded) testTraffic(t *testing.T) {
	for _, on := range []bench{b.bench, b.overVLAN(t)} {
		for _, f := range []nettest.Family{nettest.IPv4, nettest.IPv6} {
			e := dgramtest.Listen(t, b.link.Host, b.config, on.local(f))
			for range 8 {
				on.receiveFast(t, e, on.peer(t, f), span(0, 1400, 700))
			}
			nettest.Check(t, e.SetReadDeadline(time.Now().Add(50*time.Millisecond)))
			if _, _, err := e.ReadFrom(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
				t.Errorf("a read after the last datagram gave %v", err)
			}
			nettest.Check(t, e.Close())
			e, peer := on.dial(t, f)
			on.exchangeFast(t, e, peer, span(0, f.MaxPayload(rig.MTU), 97))
			nettest.Check(t, e.Close())
		}
	}
}

// testHash sends each flow through the rings and through the endpoint's own socket, and
// looks which cable each datagram takes.
func (b bonded) testHash(t *testing.T) {
	benches := []bench{b.bench, b.overVLAN(t)}
	b.config.Interface = b.link.Name
	e := dgramtest.Listen(t, b.link.Host, b.config, netip.AddrPortFrom(netip.IPv6Unspecified(), 0))
	nettest.Check(t, b.link.Host.Do(func() error { return e.Attach(t.Context(), "vlan") }))
	var peers []netip.AddrPort
	for _, on := range benches {
		for range 3 {
			peers = append(peers, nettest.AddrPort(on.peer(t, nettest.IPv4).LocalAddr()), nettest.AddrPort(on.peer(t, nettest.IPv6).LocalAddr()))
		}
	}
	slices.SortFunc(peers, netip.AddrPort.Compare) // so that one path serves several in a row
	cableOf := b.watchCables(t)
	for _, policy := range []netlink.BondXmitHashPolicy{
		netlink.BOND_XMIT_HASH_POLICY_LAYER2, netlink.BOND_XMIT_HASH_POLICY_LAYER2_3, netlink.BOND_XMIT_HASH_POLICY_VLAN_SRCMAC,
		netlink.BOND_XMIT_HASH_POLICY_ENCAP3_4, netlink.BOND_XMIT_HASH_POLICY_LAYER3_4,
	} {
		b.change(t, func(bond *netlink.Bond) { bond.XmitHashPolicy = policy })
		known := policy != netlink.BOND_XMIT_HASH_POLICY_ENCAP3_4
		nettest.Until(t, "Info to follow the policy "+policy.String(), func() bool { return strings.Contains(e.Info().Reason, "hash policy") != known })
		var byKernel, byEndpoint []int
		for _, peer := range peers {
			nettest.Check(t, e.Control(func(fd uintptr) {
				nettest.Check(t, unix.Sendto(int(fd), nil, 0, &unix.SockaddrInet6{Addr: peer.Addr().As16(), Port: int(peer.Port())}))
			}))
			byKernel = append(byKernel, cableOf(peer))
		}
		before := nettest.Counters(t, b.link.Host).OutDatagrams
		for _, peer := range peers {
			_, err := e.WriteToUDPAddrPort(nil, peer)
			nettest.Check(t, err)
			byEndpoint = append(byEndpoint, cableOf(peer))
		}
		if sent := nettest.Counters(t, b.link.Host).OutDatagrams - before; (sent == 0) != known || known && !slices.Equal(byEndpoint, byKernel) {
			t.Errorf("%v: the flows took the cables %v, %d of them through the kernel, which chooses %v", policy, byEndpoint, sent, byKernel)
		}
	}
}

// watchCables returns a function that waits for a datagram to a peer, and returns its cable.
func (b bonded) watchCables(t *testing.T) func(peer netip.AddrPort) int {
	var taps []*nettest.Tap
	for _, l := range b.far {
		taps = append(taps, nettest.NewTap(t, l))
	}
	return func(peer netip.AddrPort) (cable int) {
		nettest.Until(t, "the datagram to "+peer.String(), func() bool {
			cable = slices.IndexFunc(taps, func(tap *nettest.Tap) bool { return len(tap.UDP()) > 0 })
			return cable >= 0
		})
		return cable
	}
}

// change is `ip link set bond type bond`.
func (b bonded) change(t testing.TB, set func(*netlink.Bond)) {
	t.Helper()
	bond := netlink.NewLinkBond(named(b.link.Name, 0))
	set(bond)
	nettest.Check(t, b.link.Host.Netlink().LinkModify(bond))
}
