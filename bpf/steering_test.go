package bpf

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"slices"
	"testing"

	"github.com/cilium/ebpf"

	"github.com/xdpfab/xdpfab/internal/test/nettest"

	"github.com/xdpfab/xdpfab/internal/bpfclock"
)

func TestOnlyRedirectedFramesAreStamped(t *testing.T) {
	p, f := loaded(t, rule(local4, 0)), frame(peer4, local4, 0, 1)
	run := func() []byte {
		opts := ebpf.RunOptions{Data: f, DataOut: make([]byte, len(f))}
		_, err := p.objs.Xdpfab.Run(&opts)
		nettest.Check(t, err)
		return opts.DataOut
	}
	untouched := func(what string) {
		if !bytes.Equal(run(), f) {
			t.Errorf("%s: the frame has changed", what)
		}
	}
	untouched("without Stamp")
	r := rule(local4, 0)
	r.Stamp = true
	nettest.Check(t, p.Steer(r))
	before, _ := bpfclock.Now()
	out := run()
	after, _ := bpfclock.Now()
	if at := binary.NativeEndian.Uint64(out); at < before || at > after || !bytes.Equal(out[8:], f[8:]) {
		t.Errorf("stamped %d between %d and %d: %x", at, before, after, out)
	}
	nettest.Check(t, p.PassOne(socketAt, 0))
	untouched("passed once")
	nettest.Check(t, p.Unregister(socketAt))
	untouched("no socket")
}

func TestPassOne(t *testing.T) {
	p, f := loaded(t, rule(local4, 7)), frame(peer4, local4, 0, 1)
	expect(t, p, "before", f, true)
	nettest.Check(t, p.PassOne(socketAt, 1))
	expect(t, p, "asked for another queue", f, true)
	for range 2 {
		nettest.Check(t, p.PassOne(socketAt, 0))
		expect(t, p, "not the base's", frame(local4, peer4, 0, 1), false)
		expect(t, p, "first", f, false)
		expect(t, p, "second", f, true)
	}
}

func TestGroups(t *testing.T) {
	for _, c := range []struct {
		group, mac string
		peer       netip.AddrPort
	}{
		{"239.129.2.3:9000", "\x01\x00\x5e\x01\x02\x03", peer4},
		{"[ff3e::8001:203]:9000", "\x33\x33\x80\x01\x02\x03", peer6},
	} {
		group, other := netip.MustParseAddrPort(c.group), netip.AddrPortFrom(c.peer.Addr().Next(), 1)
		sentBy := func(peer netip.AddrPort, vlan uint16) []byte {
			f := frame(peer, group, vlan, 1)
			copy(f, c.mac)
			return f
		}
		r := rule(group, 7)
		p := loaded(t, r)
		expect(t, p, "any source", sentBy(other, 7), true)
		expect(t, p, "the rule's MAC", frame(other, group, 7, 1), false)
		expect(t, p, "untagged", sentBy(other, 0), false)
		r.Sources = true
		nettest.Check(t, p.Steer(r))
		expect(t, p, "no source yet", sentBy(other, 7), false)
		for _, listed := range []netip.AddrPort{other, c.peer} {
			nettest.Check(t, p.SetGroupSources(group, 7, []netip.Addr{listed.Addr()}))
			expect(t, p, "first source", sentBy(other, 7), listed == other)
			expect(t, p, "second source", sentBy(c.peer, 7), listed == c.peer)
		}
		nettest.Check(t, p.SetSources(7, passAll))
		expect(t, p, "listed, and refused by SetSources", sentBy(c.peer, 7), false)
	}
}

// taker returns the base that gets a frame, or -1 for the kernel.
func taker(t *testing.T, p *Program, frame []byte) int {
	t.Helper()
	counts := func() (n [4]uint64) {
		for base := range n {
			var err error
			n[base], err = readCounter(p.objs.Counters, 1+base)
			nettest.Check(t, err)
		}
		return n
	}
	before := counts()
	redirects(t, p, frame)
	for base, n := range counts() {
		if n != before[base] {
			return base
		}
	}
	return -1
}

func TestSharedRulesComeBeforeTheListener(t *testing.T) {
	for _, c := range []struct{ listen, local, peer netip.AddrPort }{
		{local4, local4, peer4},
		{local6, local6, peer6},
		{netip.AddrPortFrom(netip.IPv4Unspecified(), local4.Port()), local4, peer4},
	} {
		p := loaded(t)
		nettest.Check(t, p.SetLocals(7, only(c.local.Addr())))
		rules := []Rule{rule(c.local, 7), rule(c.local, 7), rule(c.listen, 7)}
		peers := []netip.AddrPort{c.peer, netip.AddrPortFrom(c.peer.Addr(), 1), netip.AddrPortFrom(c.peer.Addr().Next(), 1)}
		rules[0].Peer, rules[1].Peer = peers[0], peers[1]
		for base := range rules {
			rules[base].Base, rules[base].Shared = base, true
			nettest.Check(t, p.Register(base, xdpSocket(t)))
			nettest.Check(t, p.Steer(rules[base]))
		}
		want := func(what string, bases ...int) {
			t.Helper()
			for _, tag := range []uint16{7, 0} {
				for i, peer := range peers {
					if got := taker(t, p, frame(peer, c.local, tag, 1)); got != bases[i] {
						t.Errorf("%v, %s: %v with tag %d went to %d, want %d", c.listen, what, peer, tag, got, bases[i])
					}
				}
			}
		}
		want("all", 0, 1, 2)
		if got, err := readRules(p.objs.Rules, p.objs.Peers); err != nil || !slices.Equal(got, rules) {
			t.Errorf("Inspect would show %+v, %v", got, err)
		}
		similar := rules[0]
		similar.Base = 3
		nettest.Check(t, p.Remove(similar))
		want("another's rule removed", 0, 1, 2)
		nettest.Check(t, p.Remove(rules[0]))
		want("first removed", 2, 1, 2)
		nettest.Check(t, p.Remove(rules[2]))
		want("listener removed", -1, 1, -1)
		nettest.Check(t, p.Remove(rules[1]))
		want("none", -1, -1, -1)
		if p.objs.Rules.NextKey(nil, new(steerRuleKey)) == nil {
			t.Error("an entry was left behind")
		}
	}
}
