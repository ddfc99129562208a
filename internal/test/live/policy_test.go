package live

import (
	"net"
	"net/netip"
	"testing"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// secondLink gives A another interface, whose subnet is 198.18.1.0/24.
func secondLink(t *testing.T, p *testenv.Pair) {
	t.Helper()
	_, _, err := testenv.Join(p.A.Host, p.B.Host, 1, testenv.Options{})
	check(t, err)
}

func TestReversePathFilter(t *testing.T) {
	filter := func(scope, mode string) func(*testenv.Pair) error {
		return func(p *testenv.Pair) error { return p.A.Host.Sysctl("ipv4/conf/"+scope+"/rp_filter", mode) }
	}
	w := newTwins(t, v4, func(p *testenv.Pair) {
		secondLink(t, p)
		check(t, filter("veth0", "1")(p))
	})
	elsewhere, nowhere := from("198.18.1.9")(w.ordinary())[0], from("198.19.0.9")(w.ordinary())[0]
	w.agree(t, 0, elsewhere, nowhere)
	receivesBy(t, byXDP, w.e, nettest.DialUDP(t, w.endpoint.B.Host, at(w.endpoint.A.IPv4)))

	route := via(w.kernel.A, netip.MustParseAddr("198.19.0.9"), w.kernel.B.IPv4)
	w.change(t, 1, nowhere, func(p *testenv.Pair) error { return p.A.Host.Netlink().RouteAdd(route) })
	w.change(t, 0, nowhere, func(p *testenv.Pair) error { return p.A.Host.Netlink().RouteDel(route) })

	w.change(t, 1, elsewhere, filter("all", "2"))
	w.agree(t, 0, nowhere)
	w.change(t, 0, elsewhere, filter("all", "0"))
	w.change(t, 1, nowhere, filter("veth0", "0"))
	w.change(t, 0, nowhere, filter("all", "1"))
}

func TestOwnAddressAsSource(t *testing.T) {
	w := newTwins(t, v4, func(p *testenv.Pair) { secondLink(t, p) })
	w.agree(t, 0, from("198.18.1.1")(w.ordinary())...)
	later := from("198.18.0.7")(w.ordinary())[0]
	w.agree(t, 1, later)
	w.change(t, 0, later, func(p *testenv.Pair) error { return p.A.AddAddr(netip.MustParsePrefix("198.18.0.7/32")) })
	w.change(t, 1, later, func(p *testenv.Pair) error { return p.A.Host.Sysctl("ipv4/conf/veth0/accept_local", "1") })
}

// ipsec demands ESP, for which there is no key, between two addresses.
func ipsec(dir netlink.Dir, src, dst netip.Addr) *netlink.XfrmPolicy {
	return &netlink.XfrmPolicy{Dir: dir, Src: only(src), Dst: only(dst), Tmpls: []netlink.XfrmPolicyTmpl{
		{Src: src.AsSlice(), Dst: dst.AsSlice(), Proto: netlink.XFRM_PROTO_ESP, Mode: netlink.XFRM_MODE_TRANSPORT},
	}}
}

func xfrm(h *testenv.Host, do func(*netlink.XfrmPolicy) error, policy *netlink.XfrmPolicy) error {
	return h.Do(func() error { return do(policy) })
}

func TestIPsecPolicyRefusesCleartext(t *testing.T) {
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		guarded := pick(f, "198.18.0.9", "2001:db8::9")
		policy := ipsec(netlink.XFRM_DIR_IN, guarded, pick(f, "198.18.0.1", "2001:db8::1"))
		add := func(p *testenv.Pair) error { return xfrm(p.A.Host, netlink.XfrmPolicyAdd, policy) }
		w := newTwins(t, f, func(p *testenv.Pair) { check(t, add(p)) })
		frame := from(guarded.String())(w.ordinary())[0]
		w.agree(t, 0, frame)
		w.change(t, 1, frame, func(p *testenv.Pair) error { return xfrm(p.A.Host, netlink.XfrmPolicyDel, policy) })
		w.change(t, 0, frame, add)
	})
}

// setDefault is "ip xfrm policy setdefault out", with 1 to block and 2 to accept.
func setDefault(verdict byte) func(*netlink.XfrmPolicy) error {
	return func(*netlink.XfrmPolicy) error {
		const xfrmMsgSetDefault = 0x27
		req := nl.NewNetlinkRequest(xfrmMsgSetDefault, unix.NLM_F_ACK)
		req.AddRawData([]byte{0, 0, verdict, 0})
		_, err := req.Execute(unix.NETLINK_XFRM, 0)
		return err
	}
}

func TestIPsecPolicyKeepsCleartextOffTheWire(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		f        nettest.Family
		dst      string
		add, del func(*netlink.XfrmPolicy) error
	}{
		"ipv4 host":   {v4, "198.18.0.2/32", netlink.XfrmPolicyAdd, netlink.XfrmPolicyDel},
		"ipv4 subnet": {v4, "198.18.0.0/15", netlink.XfrmPolicyAdd, netlink.XfrmPolicyDel},
		"ipv6 host":   {v6, "2001:db8::2/128", netlink.XfrmPolicyAdd, netlink.XfrmPolicyDel},
		// Twelve zero bytes make it look like an IPv4 address.
		"ipv6 subnet":   {v6, "2001:db8::/64", netlink.XfrmPolicyAdd, netlink.XfrmPolicyDel},
		"default block": {v4, "0.0.0.0/0", setDefault(1), setDefault(2)},
	} {
		t.Run(name, func(t *testing.T) {
			p := nettest.Pair(t, testenv.Options{})
			to := c.f.Addr(p.B, port)
			// The policy may stop neighbour discovery, which would hide a leak.
			setNeighbour(t, p.A, to.Addr(), mac(t, p.B), netlink.NUD_PERMANENT, 0)
			early, sink := connected(t, fast, c.f, p.A, p.B)
			policy := ipsec(netlink.XFRM_DIR_OUT, c.f.Addr(p.A, 0).Addr(), to.Addr())
			var err error
			_, policy.Dst, err = net.ParseCIDR(c.dst)
			check(t, err)
			leaks := func(e net.PacketConn) bool {
				secret := random(32)
				_, err := e.WriteTo(secret, net.UDPAddrFromAddrPort(to))
				return err == nil && shows(t, sink, secret)
			}
			check(t, xfrm(p.A.Host, c.add, policy))
			if leaks(nettest.ListenUDP(t, p.A.Host, c.f.Addr(p.A, 0))) {
				t.Fatal("the policy does not stop a kernel socket")
			}
			nettest.Until(t, "the policy to take effect", func() bool { return !leaks(early) })
			late := dgramtest.Listen(t, p.A.Host, auto(p.A), c.f.Addr(p.A, 0))
			if leaks(late) || leaks(early) {
				t.Fatal("a datagram left in the clear")
			}
			check(t, xfrm(p.A.Host, c.del, policy))
			sendsBy(t, byXDP, early, to, sink)
			sendsBy(t, byXDP, late, to, sink)
		})
	}
}
