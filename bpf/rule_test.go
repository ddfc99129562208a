package bpf

import (
	"errors"
	"fmt"
	"net/netip"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
)

func TestOnlyPlainDatagramsAreRedirected(t *testing.T) {
	type edit struct {
		what     string
		at       int // from the IP header
		to       []byte
		redirect bool
	}
	const size = 10
	edits := map[netip.AddrPort][]edit{
		local4: {
			{"unchanged", 0, nil, true},
			{"no UDP checksum", 26, []byte{0, 0}, true},
			{"no DF", 6, []byte{0}, true},
			{"reserved flag", 6, []byte{0x80}, true},
			{"padding", 2, []byte{0, 28}, true},
			{"ARP", -2, []byte{8, 6}, false},
			{"second tag", -2, []byte{0x81, 0}, false},
			{"options", 0, []byte{0x46}, false},
			{"version 5", 0, []byte{0x55}, false},
			{"length under the headers", 2, []byte{0, 27}, false},
			{"length over the frame", 2, []byte{0, 28 + size + 1}, false},
			{"first fragment", 6, []byte{0x20}, false},
			{"last fragment", 6, []byte{0, 1}, false},
			{"TCP", 9, []byte{6}, false},
			{"other address", 19, []byte{9}, false},
			{"broadcast", 16, []byte{255, 255, 255, 255}, false},
			{"other port", 23, []byte{0}, false},
		},
		local6: {
			{"unchanged", 0, nil, true},
			{"padding", 4, []byte{0, 8}, true},
			{"version 4", 0, []byte{0x40}, false},
			{"length under the header", 4, []byte{0, 7}, false},
			{"length over the frame", 4, []byte{0, 8 + size + 1}, false},
			{"hop-by-hop header", 6, []byte{0}, false},
			{"fragment header", 6, []byte{44}, false},
			{"multicast", 24, []byte{0xff, 2}, false},
			{"other address", 39, []byte{9}, false},
			{"other port", 43, []byte{0}, false},
			{"zero UDP length", 44, []byte{0, 0}, false},
			{"no UDP checksum", 46, []byte{0, 0}, false},
		},
	}
	for vlan, ip := range map[uint16]int{0: 14, 7: 18} {
		for local, peer := range bothFamilies {
			t.Run(fmt.Sprint(local, "/", vlan), func(t *testing.T) {
				p := loaded(t, rule(local, vlan))
				for _, e := range edits[local] {
					f := frame(peer, local, vlan, size)
					copy(f[ip+e.at:], e.to)
					if local == local4 {
						mendChecksum(f[ip:])
					}
					expect(t, p, e.what, f, e.redirect)
				}
				whole := frame(peer, local, vlan, size)
				for n := 14; n < len(whole); n++ {
					expect(t, p, fmt.Sprint("cut to ", n), whole[:n], false)
				}
				for i := range 6 {
					f := frame(peer, local, vlan, size)
					f[i] ^= 1
					expect(t, p, "other MAC", f, false)
				}
				if local == local4 {
					whole[ip+8]++
					expect(t, p, "bad header checksum", whole, false)
				}
			})
		}
	}
}

func TestConnectedRuleTakesItsPeerAlone(t *testing.T) {
	for local, peer := range bothFamilies {
		r := rule(local, 0)
		r.Peer = peer
		p := loaded(t, rule(local, 0), r)
		expect(t, p, "peer", frame(peer, local, 0, 1), true)
		expect(t, p, "other port", frame(netip.AddrPortFrom(peer.Addr(), 1), local, 0, 1), false)
		for i := range peer.Addr().BitLen() / 8 {
			b := peer.Addr().AsSlice()
			b[i] ^= 1
			other, _ := netip.AddrFromSlice(b)
			expect(t, p, other.String(), frame(netip.AddrPortFrom(other, peer.Port()), local, 0, 1), false)
		}
		nettest.Check(t, p.Unsteer(local, 0))
		expect(t, p, "unsteered", frame(peer, local, 0, 1), false)
	}
}

func TestFamiliesDoNotMix(t *testing.T) {
	sameBytes := netip.AddrPortFrom(netip.AddrFrom16([16]byte{198, 18, 0, 1}), local4.Port())
	expect(t, loaded(t, rule(local4, 0)), "IPv6", frame(peer6, sameBytes, 0, 1), false)
}

func TestLimitsOfARule(t *testing.T) {
	p := loaded(t)
	for _, maxFrame := range []int{1514, 9014} { // the second spans buffers
		r := rule(local4, 0)
		r.MaxFrame = maxFrame
		nettest.Check(t, p.Steer(r))
		expect(t, p, "largest frame", frame(peer4, local4, 0, maxFrame-42), true)
		expect(t, p, "a byte more", frame(peer4, local4, 0, maxFrame-41), false)
	}
	r := rule(local4, 0)
	r.Queues = 0
	nettest.Check(t, p.Steer(r))
	expect(t, p, "queue beyond Queues", frame(peer4, local4, 0, 1), false)

	nettest.Check(t, p.Steer(rule(local4, 0)))
	nettest.Check(t, p.Unregister(socketAt))
	nettest.Check(t, p.Unregister(socketAt))
	expect(t, p, "no socket", frame(peer4, local4, 0, 1), false)
}

func TestStrippedTagsMatchOnlyWithoutDoubt(t *testing.T) {
	untagged := frame(peer4, local4, 0, 1)
	p := loaded(t, rule(local4, 7))
	expect(t, p, "sole VLAN rule", untagged, true)
	expect(t, p, "other VLAN", frame(peer4, local4, 8, 1), false)
	expect(t, p, "tag with a priority", frame(peer4, local4, 0xe000|7, 1), true)

	nettest.Check(t, p.SetSources(7, passAll))
	expect(t, p, "the VLAN's sources apply", untagged, false)
	nettest.Check(t, p.SetSources(7, nil))

	nettest.Check(t, p.Steer(rule(local4, 8)))
	expect(t, p, "two VLAN rules", untagged, false)
	nettest.Check(t, p.Unsteer(local4, 8))
	expect(t, p, "sole again", untagged, true)

	own := rule(local4, 0)
	own.Base = 0 // no socket there
	nettest.Check(t, p.Steer(own))
	nettest.Check(t, p.Steer(rule(local4, 7)))
	expect(t, p, "an untagged rule comes first", untagged, false)
	nettest.Check(t, p.Unsteer(local4, 0))
	expect(t, p, "untagged rule gone", untagged, true)
	nettest.Check(t, p.Unsteer(local4, 7))
	expect(t, p, "no rule", untagged, false)

	linkLocal := netip.MustParseAddrPort("[fe80::1%veth0.7]:9000")
	nettest.Check(t, p.Steer(rule(linkLocal, 7)))
	expect(t, p, "link-local, tagged", frame(peer6, linkLocal, 7, 1), true)
	expect(t, p, "link-local, untagged", frame(peer6, linkLocal, 0, 1), false)
}

func TestBadRulesAreRefused(t *testing.T) {
	p := loaded(t)
	for what, spoil := range map[string]func(*Rule){
		"no address":   func(r *Rule) { r.Local = netip.AddrPort{} },
		"wildcard":     func(r *Rule) { r.Local = netip.MustParseAddrPort("0.0.0.0:1") },
		"sources":      func(r *Rule) { r.Sources = true },
		"broadcast":    func(r *Rule) { r.Local = netip.MustParseAddrPort("255.255.255.255:1") },
		"two families": func(r *Rule) { r.Peer = peer6 },
		"group MAC":    func(r *Rule) { r.MAC[0] = 1 },
		"VLAN":         func(r *Rule) { r.VLAN = 4095 },
		"base":         func(r *Rule) { r.Base = -1 },
		"queues":       func(r *Rule) { r.Queues = 3 },
		"frame":        func(r *Rule) { r.MaxFrame = 0 },
	} {
		r := rule(local4, 0)
		spoil(&r)
		if err := p.Steer(r); !errors.Is(err, unix.EINVAL) {
			t.Errorf("%s: got %v, want EINVAL", what, err)
		}
	}
}
