package main

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/internal/test/vm/rig"
	"github.com/xdpfab/xdpfab/internal/tool/attach"
	"github.com/xdpfab/xdpfab/internal/tool/doctor"
	"github.com/xdpfab/xdpfab/internal/tool/stat"
	"github.com/xdpfab/xdpfab/testenv"
)

// testPin runs `xdpfab attach`, endpoints with Config.Pin, and `xdpfab detach`.
func (b bonded) testPin(t *testing.T) {
	_, b.config.Pin = nettest.BPFFS(t)
	options := attach.Options{Interface: b.link.Name, Pin: b.config.Pin}
	programs := func() []uint32 { return []uint32{nettest.ProgramID(t, b.near[0]), nettest.ProgramID(t, b.near[1])} }
	report := nettest.In(t, b.link.Host, func() (doctor.Report, error) { return doctor.Examine(b.link.Name, 0) })
	if !report.Fast() {
		t.Errorf("the doctor expects the kernel path: %+v", report)
	}
	native := nettest.In(t, b.link.Host, func() (bool, error) { return attach.Attach(t.Context(), options) })
	first := programs()
	if !native || slices.Contains(first, 0) {
		t.Fatalf("the members have the programs %v, and native is %v", first, native)
	}
	b.awaitMembers(t)
	e, peer := b.dial(t, nettest.IPv4)
	b.awaitMembers(t)
	b.exchangeFast(t, e, peer, span(0, 1400, 200))
	nettest.Check(t, e.Close())
	if now := programs(); !slices.Equal(now, first) {
		t.Errorf("the programs went from %v to %v", first, now)
	}
	if !nettest.In(t, b.link.Host, func() (bool, error) { return attach.Detach(t.Context(), options) }) {
		t.Error("there was nothing to detach")
	}
	nettest.Until(t, "the programs to go", func() bool { return b.attached(t) == 0 })
	b.awaitMembers(t)
}

// testTools asks what `xdpfab info`, `doctor` and `stat` do.
func (b bonded) testTools(t *testing.T) {
	domains := nettest.In(t, b.link.Host, func() ([]dgram.Domain, error) { return dgram.Discover(dgram.Filter{Path: dgram.PathXDP}) })
	if len(domains) != 1 || domains[0].Interface != b.link.Name || domains[0].Driver != (bench{link: b.near[0]}).driver(t).Name {
		t.Errorf("the domains with AF_XDP are %+v", domains)
	}
	report := nettest.In(t, b.link.Host, func() (doctor.Report, error) { return doctor.Examine(b.link.Name, 0) })
	for _, m := range b.near {
		for check, detail := range map[string]string{"bond": m.Name + " (active)", "driver": m.Name + ": "} {
			if !slices.ContainsFunc(report.Interfaces[0].Findings, func(f doctor.Finding) bool { return f.Check == check && strings.Contains(f.Detail, detail) }) {
				t.Errorf("the doctor's %s lacks %q: %+v", check, detail, report)
			}
		}
	}

	const flows = 16
	e := dgramtest.Listen(t, b.link.Host, b.config, b.local(nettest.IPv4))
	for range flows {
		b.receiveFast(t, e, b.peer(t, nettest.IPv4), []int{1})
	}
	sample := nettest.In(t, b.link.Host, func() (stat.Sample, error) {
		for sample, err := range stat.Watch(t.Context(), b.link.Name, time.Millisecond) {
			return sample, err
		}
		return stat.Sample{}, context.Canceled
	})
	if !slices.ContainsFunc(sample.Endpoints, func(s stat.Endpoint) bool {
		return s.Local[0] == nettest.AddrPort(e.LocalAddr()) && s.Redirected == flows
	}) {
		t.Errorf("%d datagrams came to %v, and the sample is %+v", flows, e.LocalAddr(), sample)
	}
}

// testFirewall drops by the bond's name and on a member, and shapes on both.
func (b bonded) testFirewall(t *testing.T) {
	wall := firewall{bench: b.bench}
	table := &nftables.Table{Name: "bond"}
	dropFrom := func(name string) []expr.Any {
		return []expr.Any{
			&expr.Meta{Key: expr.MetaKeyIIFNAME, Register: 1},
			&expr.Cmp{Register: 1, Data: []byte(name + "\x00")},
			&expr.Verdict{Kind: expr.VerdictDrop},
		}
	}
	e, peer := b.dial(t, nettest.IPv4)
	active := b.near[b.cableInUse(t, e, peer)]
	for _, c := range []struct {
		device, iif string // the first for a netdev chain
		passes      bool
	}{{"", active.Name, true}, {"", b.link.Name, false}, {b.link.Name, b.link.Name, false}, {active.Name, active.Name, false}} {
		chain := &nftables.Chain{Name: "in", Table: table, Type: nftables.ChainTypeFilter, Priority: nftables.ChainPriorityFilter, Device: c.device}
		table.Family, chain.Hooknum = nftables.TableFamilyINet, nftables.ChainHookInput
		if c.device != "" {
			table.Family, chain.Hooknum = nftables.TableFamilyNetdev, nftables.ChainHookIngress
		}
		wall.change(t, func(conn *nftables.Conn) {
			conn.AddTable(table)
			conn.AddRule(&nftables.Rule{Table: table, Chain: conn.AddChain(chain), Exprs: dropFrom(c.iif)})
		})
		nettest.Until(t, "the rule to be known", func() bool {
			info := e.Info()
			return strings.Contains(info.Reason, "proven") && c.passes || strings.Contains(info.Reason, "nft -a") && !c.passes
		})
		if c.passes {
			b.awaitRings(t, e, peer)
		} else if hears(t, e, peer) {
			t.Errorf("%+v: the endpoint got what the firewall drops", c)
		}
		wall.change(t, func(conn *nftables.Conn) { conn.DelTable(table) })
		nettest.Until(t, "the rule to be gone", func() bool {
			info := e.Info()
			return info.Path == dgram.PathXDP && !strings.Contains(info.Reason, "proven")
		})
	}
	for _, l := range []*testenv.Link{b.link, active} {
		ingress := &netlink.Ingress{QdiscAttrs: netlink.QdiscAttrs{LinkIndex: l.Index, Parent: netlink.HANDLE_INGRESS}}
		nettest.Check(t, l.Host.Netlink().QdiscAdd(ingress))
		addFilter(t, l, netlink.MakeHandle(0xffff, 0))
		nettest.Until(t, "the filter to be known", func() bool { return strings.Contains(e.Info().Reason, l.Name+" has tc filters") })
		nettest.Check(t, l.Host.Netlink().QdiscDel(ingress))
		nettest.Until(t, "the rings", func() bool { return e.Info().Path == dgram.PathXDP })
	}
}

func addFilter(t testing.TB, l *testenv.Link, parent uint32) netlink.Filter {
	t.Helper()
	filter := &netlink.U32{FilterAttrs: netlink.FilterAttrs{LinkIndex: l.Index, Parent: parent, Priority: 1, Protocol: unix.ETH_P_ALL}, ClassId: 1}
	nettest.Check(t, l.Host.Netlink().FilterAdd(filter))
	return filter
}

// testDefaultQdisc needs a NIC with one queue, and a kernel whose default qdisc takes filters.
func (c cables) testDefaultQdisc(t *testing.T) {
	l, b := c.far[0], bench{link: c.far[0], net: rig.Wire, config: dgram.Config{Path: dgram.PathXDP}}
	device := deviceOf(t, l)
	nettest.Check(t, l.Host.Do(func() error { return rig.Up(device, b.net.Guest) }))
	t.Cleanup(func() { nettest.Check(t, l.Host.Do(func() error { return rig.Leave(device, b.net.Guest) })) })
	t.Cleanup(func() { nettest.Check(t, l.Down()) })
	qdiscs, err := l.Host.Netlink().QdiscList(device)
	nettest.Check(t, err)
	if len(qdiscs) != 1 || qdiscs[0].Attrs().Handle != 0 {
		t.Fatalf("the qdiscs are %v, want the default", qdiscs)
	}
	filter := addFilter(t, l, 0)
	t.Cleanup(func() { nettest.Check(t, l.Host.Netlink().FilterDel(filter)) })
	bonded{bench: b}.refused(t, "tc filters")
}
