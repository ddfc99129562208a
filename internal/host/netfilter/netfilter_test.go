//go:build linux

package netfilter

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/host"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const (
	filter   = `nft 'add table inet t; add chain inet t in { type filter hook input priority 0; }'` + "\n"
	stateful = filter + "nft add rule inet t in ct state established accept\n"
)

func watch(t *testing.T, in *testenv.Host) *Watcher {
	t.Helper()
	h := nettest.In(t, in, func() (*host.Host, error) { return host.Open(t.Context()) })
	t.Cleanup(h.Close)
	w, err := Open(h)
	nettest.Check(t, err)
	t.Cleanup(w.Hurry())
	t.Cleanup(w.Close)
	return w
}

// signalled waits for cond, and looks at it only when the Host signals.
func signalled(t *testing.T, w *Watcher, what string, cond func() bool) {
	t.Helper()
	for limit := time.After(nettest.Patience); ; {
		next := w.host.Changed.Next()
		if cond() {
			return
		}
		select {
		case <-next:
		case <-limit:
			t.Fatalf("no signal of %s: %+v", what, w.State())
		}
	}
}

func TestState(t *testing.T) {
	const nft = "nftables rules"
	for name, c := range map[string]struct {
		script, want string
		blind        bool
	}{
		"nothing":           {script: "ip rule add fwmark 1 table 7"},
		"no base chain":     {script: "nft 'add table ip t; add chain ip t c'"},
		"arp":               {script: "nft 'add table arp t; add chain arp t c { type filter hook input priority 0; }'"},
		"dormant":           {script: filter + "nft 'add table inet t { flags dormant; }'"},
		"filter":            {script: filter, want: nft},
		"netdev":            {script: "nft 'add table netdev t; add chain netdev t c { type filter hook ingress device lo priority 0; }'", want: nft},
		"iptables-nft":      {script: "iptables-nft -t nat -A POSTROUTING -j MASQUERADE", want: nft},
		"open legacy table": {script: "iptables-legacy -P FORWARD DROP; ip6tables-legacy -t nat -L"},
		"legacy policy":     {"iptables-legacy -P INPUT DROP", "iptables-legacy -t filter", true},
		"legacy policy, v6": {"ip6tables-legacy -t raw -P OUTPUT DROP", "ip6tables-legacy -t raw", true},
		"legacy rule":       {"iptables-legacy -t mangle -A POSTROUTING -p tcp", "iptables-legacy -t mangle", true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			holds := func(s State) bool {
				return strings.Contains(s.Ruleset, c.want) && (s.Ruleset == "") == (c.want == "") && (s.Blind != "") == c.blind &&
					(s.Rules != nil) == (c.want == nft)
			}
			early, late := nettest.Host(t), nettest.Host(t)
			nettest.Shell(t, early, c.script)
			if s := watch(t, early).State(); !holds(s) {
				t.Errorf("got %+v", s)
			}
			w := watch(t, late)
			nettest.Shell(t, late, c.script)
			signalled(t, w, "the same state", func() bool { return holds(w.State()) })
		})
	}
}

func TestEveryAnnouncedChangeCounts(t *testing.T) {
	h := nettest.Host(t)
	w := watch(t, h)
	for _, script := range []string{filter, "nft add set inet t s '{ type inet_service; }'", "nft add element inet t s '{ 7 }'", "nft flush ruleset"} {
		before := w.State().Generation
		nettest.Shell(t, h, script)
		if w.Sync(); w.State().Generation <= before {
			t.Errorf("after %s: %+v", script, w.State())
		}
		signalled(t, w, "the reading", func() bool { return !w.State().Changing })
	}
	signalled(t, w, "the end of the ruleset", func() bool { return w.State().Ruleset == "" })
}

func TestSecondOpenSeesALegacyTable(t *testing.T) {
	h := nettest.Host(t)
	first := watch(t, h)
	nettest.Shell(t, h, "iptables-legacy -P INPUT DROP")
	if w := watch(t, h); w != first || w.State().Blind == "" {
		t.Errorf("got %+v, shared: %v", w.State(), w == first)
	}
}

func program(t *testing.T, kind ebpf.ProgramType, point ebpf.AttachType) *ebpf.Program {
	t.Helper()
	p, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: kind, AttachType: point, Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, 1), asm.Return()}})
	nettest.Check(t, err)
	t.Cleanup(func() { _ = p.Close() })
	return p
}

// The cgroups are new and empty, so the programs judge nobody's traffic.
func TestCgroupPrograms(t *testing.T) {
	var own cgroup
	folder, err := own.find()
	nettest.Check(t, err)
	if folder == "" {
		t.Fatal("this test needs cgroup2 mounted")
	}
	parent, err := os.MkdirTemp(folder, "xdpfab-test")
	nettest.Check(t, err)
	child := programs{cgroup: cgroup{path: own.path, folder: parent + "/child"}}
	t.Cleanup(func() { _, _ = os.Remove(child.cgroup.folder), os.Remove(parent) })
	nettest.Check(t, os.Mkdir(child.cgroup.folder, 0o700))
	child.open()
	defer child.close()
	for point, kind := range map[ebpf.AttachType]ebpf.ProgramType{
		ebpf.AttachCGroupInetIngress: ebpf.CGroupSKB, ebpf.AttachCGroupInetEgress: ebpf.CGroupSKB,
		ebpf.AttachCGroupUDP6Sendmsg: ebpf.CGroupSockAddr, ebpf.AttachCGroupInet4Connect: ebpf.CGroupSockAddr,
	} {
		if found := child.read(); found != "" {
			t.Fatalf("with no program: %s", found)
		}
		l, err := link.AttachCgroup(link.CgroupOptions{Path: parent, Attach: point, Program: program(t, kind, point)})
		nettest.Check(t, err)
		if found := child.read(); !strings.Contains(found, "cgroup's BPF program judges") {
			t.Errorf("with %v: %q", point, found)
		}
		nettest.Check(t, l.Detach())
		nettest.Check(t, l.Close())
	}
}

// On another hook than forward's, the program would keep the endpoints of every test with the kernel.
func TestProgramOnANetfilterHook(t *testing.T) {
	var links hookLinks
	links.read()
	l := nettest.In(t, nettest.Host(t), func() (link.Link, error) {
		return link.AttachNetfilter(link.NetfilterOptions{
			Program: program(t, ebpf.Netfilter, ebpf.AttachNetfilter), ProtocolFamily: unix.NFPROTO_IPV4, Hook: unix.NF_INET_FORWARD, Priority: 1,
		})
	})
	info, err := l.Info()
	nettest.Check(t, err)
	if hook, found := links.read()[info.ID]; !found || hook != unix.NF_INET_FORWARD {
		t.Errorf("got %v", links.read())
	}
	nettest.Check(t, l.Close())
	nettest.Until(t, "the link's end", func() bool {
		_, found := links.read()[info.ID]
		return !found
	})
}

func BenchmarkGlance(b *testing.B) {
	h := nettest.In(b, nettest.Host(b), func() (*host.Host, error) { return host.Open(b.Context()) })
	defer h.Close()
	w, err := Open(h)
	nettest.Check(b, err)
	defer w.Close()
	for b.Loop() {
		w.glance()
	}
}

func TestShaping(t *testing.T) {
	const match = " u32 match u32 0 0"
	for script, want := range map[string]string{
		"tc qdisc add dev veth0 root pfifo; tc qdisc add dev veth0 clsact":                       "",
		"tc qdisc add dev lo root tbf rate 1mbit burst 9k limit 9k":                              "",
		"tc qdisc add dev veth0 root tbf rate 1mbit burst 9k limit 9k":                           "qdisc tbf",
		"tc qdisc add dev veth0 root handle 1: mq; tc qdisc add dev veth0 parent 1:2 htb":        "qdisc htb",
		"tc qdisc add dev veth0 ingress; tc filter add dev veth0 ingress" + match:                "tc filters",
		"tc qdisc add dev veth0 clsact; tc filter add dev veth0 ingress" + match:                 "tc filters",
		"tc qdisc add dev veth0 clsact; tc filter add dev veth0 egress" + match:                  "tc filters",
		"tc qdisc add dev veth0 ingress_block 7 clsact; sleep .1; tc filter add block 7" + match: "tc filters",
	} {
		t.Run(script, func(t *testing.T) {
			p := nettest.Pair(t, testenv.Options{Queues: 2})
			w := watch(t, p.A.Host)
			l, err := w.host.Link(p.A.Index)
			nettest.Check(t, err)
			if why := w.Shaping(l); why != "" {
				t.Fatal(why)
			}
			nettest.Shell(t, p.A.Host, script)
			if why := w.Shaping(l); !strings.Contains(why, want) || (why == "") != (want == "") {
				t.Errorf("got %q, want %q", why, want)
			}
			// This kernel may have no 8021q.
			vlan := &host.Link{Index: 9999, Life: new(host.Life), Kind: "vlan", Parent: l.Index}
			if why := w.Shaping(vlan); why != w.Shaping(l) {
				t.Errorf("a VLAN on it got %q", why)
			}
		})
	}
}

func TestTCXProgramIsPolled(t *testing.T) {
	t.Parallel()
	p := nettest.Pair(t, testenv.Options{})
	w := watch(t, p.A.Host)
	l, err := w.host.Link(p.A.Index)
	nettest.Check(t, err)
	if why := w.Shaping(l); why != "" {
		t.Fatal(why)
	}
	tcx := nettest.In(t, p.A.Host, func() (link.Link, error) {
		return link.AttachTCX(link.TCXOptions{Interface: l.Index, Attach: ebpf.AttachTCXEgress, Program: program(t, ebpf.SchedCLS, 0)})
	})
	signalled(t, w, "the program", func() bool { return strings.Contains(w.Shaping(l), "tc program") })
	nettest.Check(t, tcx.Close())
	signalled(t, w, "its end", func() bool { return w.Shaping(l) == "" })
}

// exchange has B ask port 53 of A, or 7001, and A answer from 7001.
func exchange(t *testing.T, p *testenv.Pair, f nettest.Family, port uint16) (local, peer netip.AddrPort) {
	t.Helper()
	local = nettest.Echo(t, p.A.Host, f.Addr(p.A, 7001))
	c := nettest.DialUDP(t, p.B.Host, f.Addr(p.A, port))
	_, err := c.Write([]byte("?"))
	nettest.Check(t, err)
	nettest.Read(t, c)
	return local, nettest.AddrPort(c.LocalAddr())
}

func TestEntry(t *testing.T) {
	const prerouting = "nft 'add table inet t; add chain inet t c { type %s hook prerouting priority -100; }; %s'"
	for name, c := range map[string]struct {
		script string
		port   uint16
		want   error
	}{
		"stateful": {stateful, 7001, nil},
		"redirect": {fmt.Sprintf(prerouting, "nat", "add rule inet t c udp dport 53 redirect to :7001"), 53, errTranslated},
		"helper": {
			stateful + fmt.Sprintf(prerouting, "filter", `add ct helper inet t h { type "tftp" protocol udp; }; add rule inet t c ct helper set "h"`), 7001, errHelped,
		},
	} {
		t.Run(name, func(t *testing.T) {
			nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
				p := nettest.Pair(t, testenv.Options{})
				nettest.Shell(t, p.A.Host, c.script)
				w := watch(t, p.A.Host)
				local, peer := exchange(t, p, f, c.port)
				if e, _, err := w.Entry(local, peer); !errors.Is(err, c.want) || err == nil && (!e.Inbound || !e.Replied()) {
					t.Errorf("got %+v, %v", e, err)
				}
				if e, _, err := w.Entry(local, f.Addr(p.B, 9)); e.Exists || err != nil {
					t.Errorf("for a flow without an entry, got %+v, %v", e, err)
				}
			})
		})
	}
}

func TestProlong(t *testing.T) {
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		p := nettest.Pair(t, testenv.Options{})
		nettest.Shell(t, p.A.Host, stateful)
		for _, name := range []string{"udp_timeout", "udp_timeout_stream"} {
			nettest.Check(t, p.A.Host.Sysctl("netfilter/nf_conntrack_"+name, "500"))
		}
		w := watch(t, p.A.Host)
		local, peer := exchange(t, p, f, 7001)
		e, _, err := w.Entry(local, peer)
		nettest.Check(t, err)
		w.Prolong(local, peer, e, 100*time.Second)
		entries := nettest.Shell(t, p.A.Host, "cat /proc/net/nf_conntrack")
		if left, _ := strconv.Atoi(regexp.MustCompile(`udp +17 (\d+)`).FindStringSubmatch(entries)[1]); left < 580 || left > 601 || !strings.Contains(entries, "ASSURED") {
			t.Errorf("want 500 + 100 s left: %s", entries)
		}
	})
}

// withoutNetAdmin runs fn in h, on a thread that lacks the capability.
func withoutNetAdmin(t *testing.T, h *testenv.Host, fn func()) {
	t.Helper()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	nettest.Check(t, h.Do(func() error {
		header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
		var all [2]unix.CapUserData
		nettest.Check(t, unix.Capget(&header, &all[0]))
		fewer := all
		fewer[0].Effective &^= 1 << unix.CAP_NET_ADMIN
		nettest.Check(t, unix.Capset(&header, &fewer[0]))
		fn()
		return unix.Capset(&header, &all[0])
	}))
}

// The Watcher's goroutines are left out, as they would have the capability.
func TestAfterDroppingNetAdmin(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	h := nettest.In(t, p.A.Host, func() (*host.Host, error) { return host.Open(t.Context()) })
	defer h.Close()
	w, _ := find(h)
	defer func() { w.Close(); h.Retain(); w.run() }()
	w.readRuleset()
	withoutNetAdmin(t, p.A.Host, w.readRuleset)
	if w.State() != (State{}) {
		t.Errorf("what was known does not stand: %+v", w.State())
	}
	nettest.Shell(t, p.A.Host, stateful)
	if w.Sync(); w.State().Ruleset == "" {
		t.Error("an announced change does not count before it is read")
	}
	local, peer := exchange(t, p, nettest.IPv4, 7001)
	withoutNetAdmin(t, p.A.Host, func() {
		w.readRuleset()
		if _, _, err := w.Entry(local, peer); err == nil {
			t.Error("a flow passes that conntrack was not asked about")
		}
	})
	if s := w.State(); !strings.Contains(s.Blind, "CAP_NET_ADMIN") {
		t.Errorf("got %+v", s)
	}
}

// The kernel may lack IPVS, so a file stands for its list.
func TestIPVSWithAService(t *testing.T) {
	const headings = "IP Virtual Server version 1.2.1 (size=4096)\nProt LocalAddress:Port Scheduler Flags\n" +
		"  -> RemoteAddress:Port Forward Weight ActiveConn InActConn\n"
	for services, want := range map[string]bool{"": false, "UDP  [2001:0db8:0000:0000:0000:0000:0000:0001]:0035 rr \n": true} {
		name := t.TempDir() + "/ip_vs"
		nettest.Check(t, os.WriteFile(name, []byte(headings+services), 0o600))
		list, err := os.Open(name)
		nettest.Check(t, err)
		p := programs{ipvs: list}
		p.open()
		if found := p.read(); strings.Contains(found, "IPVS") != want {
			t.Errorf("with %q: %q", services, found)
		}
		p.close()
	}
}
