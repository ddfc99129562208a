package connect

import (
	"bytes"
	"fmt"
	"net"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
)

// twin is a Table beside the kernel socket that it describes. Their host has three
// gateways, GW1 to GW3, that differ in their MACs and answer nothing.
type twin struct {
	testing.TB
	*Table
	family nettest.Family
	pair   *testenv.Pair
	socket *net.UDPConn
	tap    *nettest.Tap
}

func newTwin(t testing.TB, family nettest.Family, cfg Config, setUp string, sysctls ...string) *twin {
	w := &twin{TB: t, family: family, pair: nettest.Pair(t, testenv.Options{})}
	for _, s := range sysctls {
		w.sysctl(s)
	}
	w.ip(`neigh add GW1 lladdr 2:0:0:0:0:1 dev veth0; neigh add GW2 lladdr 2:0:0:0:0:2 dev veth0
		neigh add GW3 lladdr 2:0:0:0:0:3 dev veth0; ` + setUp)
	w.socket = nettest.In(t, w.pair.A.Host, func() (*net.UDPConn, error) { return net.ListenUDP(fmt.Sprint("udp", int(family)), nil) })
	t.Cleanup(func() { nettest.Check(t, w.socket.Close()) })
	cfg.Local, cfg.Interface = w.socket.LocalAddr().(*net.UDPAddr).AddrPort(), w.pair.A.Index
	w.Table = nettest.In(t, w.pair.A.Host, func() (*Table, error) { return Open(cfg) })
	t.Cleanup(w.Close)
	w.SetFastPath(w.pair.A.Index, 1514)
	w.tap = nettest.NewTap(t, w.pair.B)
	return w
}

func (w *twin) sysctl(setting string) {
	name, value, _ := strings.Cut(setting, "=")
	nettest.Check(w, w.pair.A.Host.Sysctl(strings.Replace(name, "IP", w.family.String(), 1), value))
}

// far returns the nth address that is not on the link. IPv4 has 65,536 of them.
func (w *twin) far(n int) netip.Addr {
	if w.family == nettest.IPv4 {
		return netip.AddrFrom4([4]byte{198, 19, byte(n >> 8), byte(n)})
	}
	return netip.AddrFrom16([16]byte{0x20, 0x01, 0x0d, 0xb8, 0xff, 0xff, 13: byte(n >> 16), 14: byte(n >> 8), 15: byte(n)})
}

// block returns the prefix of the 2^free addresses from far(n).
func (w *twin) block(n, free int) string {
	return netip.PrefixFrom(w.far(n), w.far(n).BitLen()-free).String()
}

// ip runs commands of ip(8).
func (w *twin) ip(commands string) {
	w.Helper()
	gateway := map[nettest.Family]string{nettest.IPv4: "198.18.0.1", nettest.IPv6: "2001:db8::1"}[w.family] + "0"
	cmd, out := exec.Command("ip", fmt.Sprint("-", int(w.family)), "-batch", "-"), new(bytes.Buffer)
	if strings.Contains(commands, "group") { // a nexthop group has no family
		cmd.Args = slices.Delete(cmd.Args, 1, 2)
	}
	cmd.Stdin, cmd.Stderr = strings.NewReader(strings.NewReplacer("GW", gateway, "ALL", w.block(0, 16), ";", "\n").Replace(commands)+"\n"), out
	nettest.Check(w, w.pair.A.Host.Start(cmd))
	if err := cmd.Wait(); err != nil {
		w.Fatalf("ip: %v: %s", err, out)
	}
	if w.Table != nil {
		w.host.Sync()
	}
}

func (w *twin) lookUp(n int) *Path { return w.Lookup(netip.AddrPortFrom(w.far(n), 9), netip.Addr{}) }

// share makes the table busy enough for peers to share paths.
func (w *twin) share() {
	for n := range crowd {
		w.Lookup(netip.AddrPortFrom(w.far(1<<16-1-n), 9), netip.Addr{})
	}
	nettest.Until(w, "the host has listed its routes", func() bool { return !w.host.Block(w.far(1<<16 - 100)).IsSingleIP() })
}

func (w *twin) frame(peer netip.AddrPort) gopacket.Packet {
	w.Helper()
	p, frame := w.Lookup(peer, netip.Addr{}), make([]byte, 128)
	if p.Err != nil || p.Direct == 0 {
		w.Fatalf("no direct path to %v: %v", peer, p.Err)
	}
	return gopacket.NewPacket(frame[:p.Put(frame, []byte("a payload that needs no padding"), 0)], layers.LayerTypeEthernet, gopacket.Default)
}

// headers leaves out what may differ: the IPv4 ID, the label's value, and checksums.
func headers(p gopacket.Packet) string {
	text := fmt.Sprint(p.LinkLayer().LinkFlow(), p.NetworkLayer().NetworkFlow(), p.TransportLayer().TransportFlow())
	if ip, ok := p.NetworkLayer().(*layers.IPv6); ok {
		return fmt.Sprint(text, " hops ", ip.HopLimit, " labelled ", ip.FlowLabel != 0)
	}
	return fmt.Sprint(text, " ttl ", p.NetworkLayer().(*layers.IPv4).TTL)
}

// agree compares the table's frame for peer with the socket's, and returns its next hop.
func (w *twin) agree(peer netip.AddrPort) string {
	w.Helper()
	if _, err := w.socket.WriteToUDPAddrPort([]byte("x"), peer); err != nil {
		if w.Lookup(peer, netip.Addr{}).Err == nil {
			w.Fatalf("there is a path to %v, but the socket says: %v", peer, err)
		}
		return ""
	}
	var sent []gopacket.Packet
	nettest.Until(w, "the socket's frame", func() bool { sent = w.tap.UDP(); return len(sent) > 0 })
	if got, want := headers(w.frame(peer)), headers(sent[0]); got != want {
		w.Fatalf("\n table: %s\nsocket: %s", got, want)
	}
	return sent[0].LinkLayer().LinkFlow().Dst().String()
}

var labelled = Config{FlowLabels: true}

func TestFlowsSplitAsTheKernelsDo(t *testing.T) {
	const group = "nexthop add id 1 via GW1 dev veth0; nexthop add id 2 via GW2 dev veth0; nexthop add id 3 group 1/2,3"
	for name, c := range map[string]struct{ setUp, compat string }{
		"next hops":       {"route add default nexthop via GW1 nexthop via GW2 weight 3", "1"},
		"group":           {group + "; route add ALL nhid 3", "1"},
		"group by ID":     {group + "; route add ALL nhid 3", "0"},
		"resilient group": {group + " type resilient buckets 32; route add ALL nhid 3", "1"},
	} {
		t.Run(name, func(t *testing.T) {
			nettest.EachFamily(t, func(t *testing.T, family nettest.Family) {
				w := newTwin(t, family, labelled, c.setUp, "ipv4/nexthop_compat_mode="+c.compat, "IP/fib_multipath_hash_fields=0x22")
				w.share()
				for policy := range 4 {
					w.sysctl(fmt.Sprint("IP/fib_multipath_hash_policy=", policy))
					w.host.Invalidate() // as it does every few seconds
					hops := map[string]int{}
					if family == nettest.IPv4 && policy == 3 {
						if p := w.lookUp(1); p.Err != nil || p.Direct > 0 {
							t.Fatalf("only the kernel knows the next hop, and the path is %+v", p)
						}
						continue
					}
					for n := range 400 {
						hops[w.agree(netip.AddrPortFrom(w.far(n%100), uint16(1000+n/100%3)))]++
					}
					if len(hops) != 2 {
						t.Fatalf("policy %d splits the flows %v", policy, hops)
					}
				}
			})
		})
	}
}

func TestHopLimitsFollowTheHost(t *testing.T) {
	t.Parallel()
	nettest.EachFamily(t, func(t *testing.T, family nettest.Family) {
		t.Parallel()
		w := newTwin(t, family, labelled, "route add default via GW1")
		w.ip("route add " + w.block(256, 8) + " via GW1 hoplimit 5")
		agree := func() {
			w.agree(netip.AddrPortFrom(w.far(1), 9))
			w.agree(netip.AddrPortFrom(w.far(257), 9))
		}
		agree()
		before := headers(w.frame(netip.AddrPortFrom(w.far(1), 9)))
		w.sysctl("ipv4/ip_default_ttl=33")
		w.sysctl("ipv6/conf/veth0/hop_limit=34")
		nettest.Until(t, "the new hop limit", func() bool { return headers(w.frame(netip.AddrPortFrom(w.far(1), 9))) != before })
		agree()

		raw, err := w.socket.SyscallConn()
		nettest.Check(t, err)
		nettest.Check(t, raw.Control(func(fd uintptr) {
			_ = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_TTL, 200)
			_ = unix.SetsockoptInt(int(fd), unix.SOL_IPV6, unix.IPV6_UNICAST_HOPS, 201)
		}))
		cfg := w.cfg
		cfg.TTL4, cfg.TTL6, cfg.FixedTTL = 200, 201, true
		w.Reset(cfg)
		agree()
	})
}

func TestEachFlowKeepsALabelOfItsOwn(t *testing.T) {
	for ranges, wantStateful := range []bool{true, false} {
		w := newTwin(t, nettest.IPv6, labelled, "route add default via GW1", fmt.Sprint("ipv6/flowlabel_state_ranges=", ranges))
		label := func(n int) uint32 {
			return w.frame(netip.AddrPortFrom(w.far(n%10), uint16(1+n/10))).NetworkLayer().(*layers.IPv6).FlowLabel
		}
		labels, stateful := map[uint32]int{}, false
		for n := range 100 {
			labels[label(n)], stateful = n, stateful || label(n) < 1<<19
		}
		if len(labels) < 95 || stateful != wantStateful {
			t.Fatalf("with flowlabel_state_ranges=%d, 100 flows have the labels %x", ranges, labels)
		}
		w.share()
		w.host.Invalidate()
		for want, n := range labels {
			if got := label(n); got != want {
				t.Fatalf("flow %d had the label %x, and has %x", n, want, got)
			}
		}
	}
}

func TestGroups(t *testing.T) {
	nettest.EachFamily(t, func(t *testing.T, family nettest.Family) {
		w := newTwin(t, family, Config{FlowLabels: true, Groups: true, GroupTTL4: 1, GroupTTL6: 1}, "route add default via GW1")
		group := netip.MustParseAddrPort(map[nettest.Family]string{nettest.IPv4: "239.129.2.3:9", nettest.IPv6: "[ff15::1:8203:405]:9"}[family])
		w.agree(group)
		if w.Lookup(netip.MustParseAddrPort("[ff11::1]:9"), netip.Addr{}).Direct != 0 {
			t.Error("an interface-local group would leave the host")
		}
		cfg := w.cfg
		cfg.Groups = false
		if w.Reset(cfg); w.Lookup(group, netip.Addr{}).Direct != 0 {
			t.Error("a group is Direct without Config.Groups")
		}
	})
}
