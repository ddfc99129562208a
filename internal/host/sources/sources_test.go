package sources_test

import (
	"net/netip"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/xdpfab/xdpfab/internal/host"
	"github.com/xdpfab/xdpfab/internal/host/sources"
	"github.com/xdpfab/xdpfab/internal/packet"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// An outcome is what the kernel does with a source, and what For says.
type outcome int

const (
	fast    outcome = iota // both accept
	refused                // both refuse
	slow                   // left to the kernel, which accepts
)

var scenarios = map[string]struct {
	all, iface string // rp_filter
	ip         []string
	want       map[string]outcome
}{
	"no filter": {"0", "0", nil, map[string]outcome{
		"198.18.0.9": fast, "198.19.0.1": fast, "198.18.1.9": fast, "2001:db8:9::1": fast, "fe80::9": fast,
		"198.18.0.1": refused, "198.18.1.1": refused, "198.18.0.255": slow, "2001:db8::1": slow,
		"0.0.0.0": refused, "127.0.0.2": refused, "224.0.0.9": refused, "255.255.255.255": refused,
		"::1": refused, "ff02::1": refused, "::": slow,
	}},
	"local routes": {"0", "0", []string{
		"route add local 198.19.7.0/24 dev lo", "route add local 198.19.8.0/24 dev lo table main", "route add 198.19.9.0/24 dev veth0",
	}, map[string]outcome{"198.19.7.1": refused, "198.19.8.1": refused, "198.19.9.1": fast}},
	"strict": {"0", "1", []string{
		"route add 198.19.0.0/16 via 198.18.0.2",
		"route add 198.19.1.0/24 via 198.18.1.2",
		"route add 198.19.2.0/24 via 198.18.1.2 metric 1", "route add 198.19.2.0/24 via 198.18.0.2 metric 2",
		"route add 198.19.3.0/24 via 198.18.1.2 metric 2", "route add 198.19.3.0/24 via 198.18.0.2 metric 1",
		"route add 198.19.4.0/24 nexthop via 198.18.1.2 nexthop via 198.18.0.2",
		"route add blackhole 198.19.5.0/24",
		"route add 198.18.9.0/24 via 198.18.0.2 table 7",
		"route add 224.0.0.0/24 dev veth0",
	}, map[string]outcome{
		"198.18.0.9": fast, "198.19.0.1": fast, "198.19.3.1": fast, "198.19.4.1": fast, "2001:db8:1::9": fast,
		"198.18.1.9": refused, "198.19.1.1": refused, "198.19.2.1": refused, "198.19.5.1": refused,
		"198.18.9.1": refused, "198.18.0.1": refused, "224.0.0.9": refused,
	}},
	"strict with a default route": {"1", "0", []string{"route add default via 198.18.0.2"}, map[string]outcome{
		"198.19.0.1": fast, "198.18.1.9": refused,
	}},
	"loose beats strict": {"2", "1", []string{"route add unreachable 198.18.1.128/25"}, map[string]outcome{
		"198.18.0.9": fast, "198.18.1.9": fast, "198.18.1.129": refused, "198.19.0.1": refused,
	}},
	"routing rules": {"1", "1", []string{"rule add to 198.18.0.9 prohibit"}, map[string]outcome{
		"198.18.0.9": refused, "198.18.0.10": slow, "2001:db8::9": fast,
	}},
	"IPsec": {"1", "1", []string{
		"route add 198.19.0.0/24 via 198.18.0.2",
		"xfrm policy add src 198.19.0.0/16 dst 0.0.0.0/0 dir in tmpl proto esp mode transport",
		"xfrm policy add src 2001:db8::/64 dst ::/0 dir in action block",
		"xfrm policy add src 198.18.0.9 dst 0.0.0.0/0 proto tcp dir in action block",
		"xfrm policy add src 198.18.0.10 dst 0.0.0.0/0 dir out action block",
	}, map[string]outcome{
		"198.19.0.1": refused, "2001:db8::9": refused, "198.18.0.9": fast, "198.18.0.10": fast, "2001:db8:9::1": fast,
	}},
	"IPsec blocks by default": {"0", "0", []string{"xfrm policy setdefault in block"}, map[string]outcome{
		"198.18.0.9": refused, "2001:db8::9": refused,
	}},
}

func TestVerdictsAgreeWithTheKernel(t *testing.T) {
	for name, s := range scenarios {
		t.Run(name, func(t *testing.T) {
			pair := nettest.Pair(t, testenv.Options{})
			host := pair.A.Host
			_, _, err := testenv.Join(host, nettest.Host(t), 1, testenv.Options{})
			nettest.Check(t, err)
			nettest.Check(t, host.Sysctl("ipv4/conf/all/rp_filter", s.all))
			nettest.Check(t, host.Sysctl("ipv4/conf/veth0/rp_filter", s.iface))
			for _, line := range s.ip {
				cmd := exec.CommandContext(t.Context(), "ip", strings.Fields(line)...)
				cmd.Stderr = t.Output()
				nettest.Check(t, host.Start(cmd))
				nettest.Check(t, cmd.Wait())
			}
			verdicts := nettest.In(t, host, func() (*sources.Verdicts, error) { return sources.For(pair.A.Index) })
			delivered := deliver(t, pair, s.want)
			for source, want := range s.want {
				allowed := lookup(verdicts.Prefixes, netip.MustParseAddr(source))
				if allowed != (want == fast) || delivered[source] != (want != refused) {
					t.Errorf("%s: For allows it: %v, the kernel delivers it: %v, want outcome %d", source, allowed, delivered[source], want)
				}
			}
		})
	}
}

func lookup(verdicts map[netip.Prefix]bool, a netip.Addr) bool {
	for bits := a.BitLen(); bits >= 0; bits-- {
		if v, ok := verdicts[netip.PrefixFrom(a, bits).Masked()]; ok {
			return v
		}
	}
	return true
}

// deliver sends a datagram from each source, and reports which reach a socket.
func deliver(t *testing.T, pair *testenv.Pair, from map[string]outcome) map[string]bool {
	t.Helper()
	const port = 9000
	conn := nettest.ListenUDP(t, pair.A.Host, netip.AddrPortFrom(netip.IPv6Unspecified(), port))
	mac, err := pair.A.MAC()
	nettest.Check(t, err)
	tap := nettest.NewTap(t, pair.B)
	expected := 0
	for source, want := range from {
		src, family := netip.MustParseAddr(source), nettest.IPv6
		if src.Is4() {
			family = nettest.IPv4
		}
		h := packet.NewHeader(packet.Flow{DstMAC: [6]byte(mac), Src: netip.AddrPortFrom(src, 1), Dst: family.Addr(pair.A, port), TTL: 64})
		frame := make([]byte, 256)
		tap.Inject(frame[:h.Put(frame, []byte(source), 0)])
		if want != refused {
			expected++
		}
	}
	delivered := map[string]bool{}
	for buf := make([]byte, 64); ; {
		patience := nettest.Patience
		if len(delivered) >= expected {
			patience = 50 * time.Millisecond // for those that should not come
		}
		nettest.Check(t, conn.SetReadDeadline(time.Now().Add(patience)))
		n, err := conn.Read(buf)
		if err != nil {
			return delivered
		}
		delivered[string(buf[:n])] = true
	}
}

func TestAllocationsDoNotGrowWithTheRoutingTable(t *testing.T) {
	const routes = 2000
	p := nettest.Pair(t, testenv.Options{})
	allocations := func() float64 {
		return testing.AllocsPerRun(3, func() {
			nettest.In(t, p.A.Host, func() (*sources.Verdicts, error) { return sources.For(p.A.Index) })
		})
	}
	few := allocations()
	for _, first := range []string{"198.19.0.0", "2001:db8:f::"} {
		dst := netip.MustParseAddr(first)
		for range routes {
			dst = dst.Next()
			nettest.Check(t, p.A.Host.Netlink().RouteAdd(&netlink.Route{LinkIndex: p.A.Index, Dst: netlink.NewIPNet(dst.AsSlice())}))
		}
	}
	if many := allocations(); many > few+routes/2 {
		t.Errorf("%v allocations became %v", few, many)
	}
}

func TestChangedRoutesOfALargeTableAreLeftToTheKernel(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	nettest.Shell(t, p.A.Host, `for i in $(seq 0 29999); do echo route add 198.19.$((i/250)).$((i%250+1)) dev veth0; done | ip -batch -`)
	nettest.Check(t, p.A.Host.Sysctl("ipv4/conf/all/rp_filter", "1"))
	h := nettest.In(t, p.A.Host, func() (*host.Host, error) { return host.Open(t.Context()) })
	defer h.Close()
	judge := sources.NewJudge(h, p.A.Index)
	allows := func(source string) bool {
		h.Sync()
		version := h.Version.Load()
		snapshot, err := h.Snapshot()
		nettest.Check(t, err)
		verdicts, err := judge.Verdicts(snapshot, version)
		nettest.Check(t, err)
		return lookup(verdicts.Prefixes, netip.MustParseAddr(source))
	}
	// IPv6 is still setting up the new link, and those events put every route in doubt.
	nettest.Until(t, "a listing that stands", func() bool {
		judge.Expire()
		return allows("198.19.0.1")
	})
	if !judge.Slow() {
		t.Fatal("the table is too small for this test")
	}

	nettest.Shell(t, p.A.Host, "ip route del 198.19.0.1; ip route add 198.19.200.1 dev veth0")
	if allows("198.19.0.1") || allows("198.19.200.1") {
		t.Error("a source is allowed before its changed route has been listed")
	}
	nettest.Until(t, "the next listing", func() bool {
		judge.Expire()
		return allows("198.19.200.1")
	})
	if allows("198.19.0.1") {
		t.Error("the source without a route is allowed")
	}
}
