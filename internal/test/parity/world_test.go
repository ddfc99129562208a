package parity

import (
	"cmp"
	"flag"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestMain(m *testing.M) {
	if address := os.Getenv(serverVar); address != "" {
		os.Exit(serverMain(address))
	}
	// The cases mostly wait, so more of them than there are cores run at once.
	_ = flag.Set("test.parallel", "10")
	testenv.Main(m)
}

var check = nettest.Check

// names are the shell variables of a set-up's scripts, for IPv4 and for IPv6.
// Addresses in the table use them too, as in "FAR:9000".
var names = map[string][2]string{
	"A":      {"198.18.0.1", "2001:db8::1"}, // the host under test, on veth0
	"B":      {"198.18.0.2", "2001:db8::2"}, // its peer and default gateway
	"A1":     {"198.18.1.1", "2001:db8:1::1"},
	"B1":     {"198.18.1.2", "2001:db8:1::2"}, // the same two on veth1
	"SECOND": {"198.18.0.7", "2001:db8::7"},   // free, in veth0's subnet
	"FAR":    {"198.19.1.1", "2001:db8:f::1"}, // the peer's, behind either link
	"FARNET": {"198.19.1.0/24", "2001:db8:f::/64"},
	"VIP":    {"198.19.0.10", "2001:db8:e::10"}, // nobody's
	"VIPNET": {"198.19.0.0/24", "2001:db8:e::/64"},
	"PEER":   {"198.18.0.2:9000", "[2001:db8::2]:9000"},
	"ANY":    {"0.0.0.0", "::"},
	"LEN":    {"24", "64"},
	"IP":     {"ip -4", "ip -6"},
	"NF":     {"ip", "ip6"},
	"LEGACY": {"iptables-legacy", "ip6tables-legacy"},
	"IPT":    {"iptables-nft", "ip6tables-nft"},
	"NODAD":  {"", "nodad"},
}

// functions serve the scripts: `chain TYPE HOOK PRIORITY POLICY RULES` adds a base
// chain, named as its hook, to the table "inet t"; `net NAME VALUE` sets a sysctl.
const functions = `
chain() { nft "table inet t { chain $2 { type $1 hook $2 priority $3; policy $4; $5
}; }"; }
net() { echo "$2" >"/proc/sys/net/$1"; }
`

// world is the host under test, a, and its peer, b, with two links between them.
// Worlds are alike down to the MACs, so that their frames can be compared.
type world struct {
	t      *testing.T
	family nettest.Family
	a, b   *testenv.Host
	links  [2]testenv.Pair
	taps   [2]*nettest.Tap
}

func newWorld(t *testing.T, f nettest.Family) *world {
	t.Helper()
	w := &world{t: t, family: f, a: nettest.Host(t), b: nettest.Host(t)}
	for i := range w.links {
		w.join(i)
	}
	lo, far := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}}, w.ip("FAR").AsSlice()
	check(t, w.b.Netlink().AddrAdd(lo, &netlink.Addr{IPNet: netlink.NewIPNet(far), Flags: unix.IFA_F_NODAD}))
	nettest.Until(t, "the local route, which IPv6 adds in the background", func() bool {
		routes, err := w.b.Netlink().RouteGet(far)
		return err == nil && routes[0].Type == unix.RTN_LOCAL
	})
	check(t, w.b.Sysctl("ipv4/icmp_ratemask", "0"))
	check(t, w.b.Sysctl("ipv6/icmp/ratelimit", "0"))
	return w
}

// join makes the link vethN. Its neighbours are permanent, as many rulesets here
// would drop neighbour discovery.
func (w *world) join(n int) {
	w.t.Helper()
	a, b, err := testenv.Join(w.a, w.b, uint8(n), testenv.Options{})
	check(w.t, err)
	for i, end := range [][2]*testenv.Link{{a, b}, {b, a}} {
		near, far := end[0], end[1]
		gateway := w.family.Addr(far, 0).Addr().AsSlice()
		check(w.t, near.SetMAC(net.HardwareAddr{2, 0, 0, 0, byte(n), byte(i)}))
		check(w.t, near.Host.Netlink().NeighSet(&netlink.Neigh{
			LinkIndex: near.Index, IP: gateway, HardwareAddr: net.HardwareAddr{2, 0, 0, 0, byte(n), byte(1 - i)}, State: netlink.NUD_PERMANENT,
		}))
		if n == 0 {
			check(w.t, near.Host.Netlink().RouteReplace(&netlink.Route{LinkIndex: near.Index, Gw: gateway}))
		}
	}
	check(w.t, a.SetFeature("tx-checksum-ip-generic", false)) // so that a socket's checksums are on the wire
	w.links[n], w.taps[n] = testenv.Pair{A: a, B: b}, nettest.NewTap(w.t, b)
}

func (w *world) value(name string) string {
	if w.family == nettest.IPv4 {
		return names[name][0]
	}
	return names[name][1]
}

func (w *world) ip(name string) netip.Addr { return netip.MustParseAddr(w.value(name)) }

// address resolves "NAME:PORT".
func (w *world) address(text string) netip.AddrPort {
	name, digits, _ := strings.Cut(text, ":")
	port, err := strconv.ParseUint(digits, 10, 16)
	check(w.t, err)
	return netip.AddrPortFrom(w.ip(name), uint16(port))
}

func (w *world) run(h *testenv.Host, script string) string {
	w.t.Helper()
	if script == "" {
		return ""
	}
	var prelude strings.Builder
	for name := range names {
		fmt.Fprintf(&prelude, "%s='%s'; ", name, w.value(name))
	}
	return nettest.Shell(w.t, h, prelude.String()+functions+script)
}

// conn is what *net.UDPConn and *dgram.Endpoint share.
type conn interface {
	io.WriteCloser
	ReadFromUDPAddrPort([]byte) (int, netip.AddrPort, error)
	WriteToUDPAddrPort([]byte, netip.AddrPort) (int, error)
	SetReadDeadline(time.Time) error
}

// opener opens a conn in the host under test. It connects if to is valid.
type opener func(w *world, local, to netip.AddrPort) conn

func openSocket(w *world, local, to netip.AddrPort) conn {
	w.t.Helper()
	c := nettest.In(w.t, w.a, func() (*net.UDPConn, error) {
		if to.IsValid() {
			return net.DialUDP("udp", net.UDPAddrFromAddrPort(local), net.UDPAddrFromAddrPort(to))
		}
		return net.ListenUDP("udp", net.UDPAddrFromAddrPort(local))
	})
	w.t.Cleanup(func() { _ = c.Close() })
	return c
}

func endpoint(c dgram.Config) opener {
	return func(w *world, local, to netip.AddrPort) conn {
		w.t.Helper()
		c := c
		c.Interface = cmp.Or(c.Interface, w.home(local, to))
		if to.IsValid() {
			c.LocalAddr = local
			return dgramtest.Dial(w.t, w.a, c, to)
		}
		return dgramtest.Listen(w.t, w.a, c, local)
	}
}

// home is the interface on which an endpoint would earn the rings. The tests name it,
// as their few datagrams earn nothing.
func (w *world) home(local, to netip.AddrPort) string {
	if !to.IsValid() {
		return "veth0"
	}
	query := netlink.RouteGetOptions{}
	if !local.Addr().IsUnspecified() {
		query.SrcAddr = local.Addr().AsSlice()
	}
	routes, err := w.a.Netlink().RouteGetWithOptions(to.Addr().AsSlice(), &query)
	if err == nil && routes[0].LinkIndex == w.links[1].A.Index {
		return "veth1"
	}
	return "veth0"
}

// both runs fn for each family, on a socket and on an endpoint.
func both(t *testing.T, c dgram.Config, fn func(w *world, open opener, fast bool)) {
	t.Parallel()
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		t.Parallel()
		t.Run("socket", func(t *testing.T) { fn(newWorld(t, f), openSocket, false) })
		t.Run("endpoint", func(t *testing.T) { fn(newWorld(t, f), endpoint(c), true) })
	})
}
