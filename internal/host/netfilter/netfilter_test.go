//go:build linux

package netfilter

import (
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
	route    = `nft 'add table inet r; add chain inet r out { type route hook output priority 0; }'` + "\n"
	nft      = "nftables base chains"
	legacy   = "legacy iptables tables"
)

func watch(t *testing.T, in *testenv.Host) *Watcher {
	t.Helper()
	h := nettest.In(t, in, func() (*host.Host, error) { return host.Open(t.Context()) })
	t.Cleanup(h.Close)
	w, err := Open(h)
	nettest.Check(t, err)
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
	for name, c := range map[string]struct {
		script string
		want   State
		nat    bool
	}{
		"nothing":             {script: "ip rule add fwmark 1 table 7"},
		"no base chain":       {script: "nft 'add table ip t; add chain ip t c'"},
		"arp":                 {script: "nft 'add table arp t; add chain arp t c { type filter hook input priority 0; }'"},
		"filter":              {script: filter + "ip rule add fwmark 1 table 7", want: State{Ruleset: nft}},
		"netdev":              {script: "nft 'add table netdev t; add chain netdev t c { type filter hook ingress device lo priority 0; }'", want: State{Ruleset: nft}},
		"iptables-nft":        {script: "iptables-nft -t nat -A POSTROUTING -j MASQUERADE", want: State{Ruleset: nft}, nat: true},
		"route":               {script: route + "ip rule add from 198.18.0.1 table 7", want: State{Ruleset: nft}},
		"route by mark":       {script: route + "ip -6 rule add not fwmark 1 table 7", want: State{Ruleset: nft, Reroutes: true, Rerouter: `the chain "out" of table "r"`}},
		"route by no mark":    {script: route + "ip rule add fwmark 0/0xff table 7", want: State{Ruleset: nft, Reroutes: true, Rerouter: `the chain "out" of table "r"`}},
		"route by TOS":        {script: route + "ip rule add tos 0x10 table 7", want: State{Ruleset: nft, Reroutes: true, Rerouter: `the chain "out" of table "r"`}},
		"legacy":              {script: "ip rule add fwmark 1 table 7; iptables-legacy -P INPUT DROP", want: State{Ruleset: legacy}},
		"legacy NAT for IPv6": {script: "ip6tables-legacy -t nat -L", want: State{Ruleset: legacy}, nat: true},
		"legacy mangle":       {script: "ip rule add fwmark 1 table 7; iptables-legacy -t mangle -L", want: State{Ruleset: legacy, Reroutes: true, Rerouter: "the legacy table mangle"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			early, late := nettest.Host(t), nettest.Host(t)
			nettest.Shell(t, early, c.script)
			if w := watch(t, early); w.State() != c.want || w.NAT() != c.nat {
				t.Errorf("got %+v and NAT %v, want %+v and %v", w.State(), w.NAT(), c.want, c.nat)
			}
			w := watch(t, late)
			nettest.Shell(t, late, c.script)
			signalled(t, w, "the same state", func() bool {
				s := w.State()
				return s.Ruleset == c.want.Ruleset && s.Reroutes == c.want.Reroutes && (s.Generation > 0 || s.Ruleset == "")
			})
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
	}
	signalled(t, w, "the end of the ruleset", func() bool { return w.State().Ruleset == "" })
}

func TestSecondOpenSeesALegacyTable(t *testing.T) {
	h := nettest.Host(t)
	first := watch(t, h)
	nettest.Shell(t, h, "iptables-legacy -P INPUT DROP")
	if w := watch(t, h); w != first || w.State().Ruleset != legacy {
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
	child := cgroup{path: own.path, folder: parent + "/child"}
	t.Cleanup(func() { _, _ = os.Remove(child.folder), os.Remove(parent) })
	nettest.Check(t, os.Mkdir(child.folder, 0o700))
	for point, kind := range map[ebpf.AttachType]ebpf.ProgramType{
		ebpf.AttachCGroupInetIngress: ebpf.CGroupSKB, ebpf.AttachCGroupInetEgress: ebpf.CGroupSKB, ebpf.AttachCGroupUDP6Sendmsg: ebpf.CGroupSockAddr,
	} {
		if found, err := child.programs(); found != (finding{}) || err != nil {
			t.Fatalf("with no program: %+v, %v", found, err)
		}
		l, err := link.AttachCgroup(link.CgroupOptions{Path: parent, Attach: point, Program: program(t, kind, point)})
		nettest.Check(t, err)
		if found, err := child.programs(); found.what == "" || found.redirects != (kind == ebpf.CGroupSockAddr) || err != nil {
			t.Errorf("with %v: %+v, %v", point, found, err)
		}
		nettest.Check(t, l.Detach())
		nettest.Check(t, l.Close())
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

func TestTracked(t *testing.T) {
	for name, c := range map[string]struct {
		script string
		port   uint16
		want   bool
	}{
		"stateless": {filter, 7001, true},
		"stateful":  {stateful, 7001, true},
		"redirect":  {"nft 'add table inet t; add chain inet t c { type nat hook prerouting priority -100; }; add rule inet t c udp dport 53 redirect to :7001'", 53, false},
	} {
		t.Run(name, func(t *testing.T) {
			nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
				p := nettest.Pair(t, testenv.Options{})
				nettest.Shell(t, p.A.Host, c.script)
				w := watch(t, p.A.Host)
				local, peer := exchange(t, p, f, c.port)
				if got := w.Tracked(local, peer, time.Second); got != c.want {
					t.Errorf("got %v", got)
				}
				if got := w.Tracked(local, f.Addr(p.B, 9), time.Second); got != (name == "stateless") {
					t.Errorf("for a flow without an entry, got %v", got)
				}
				if w.readRuleset(); w.State().Blind != "" {
					t.Error(w.State().Blind)
				}
			})
		})
	}
}

func TestTrackedLengthensTheTimeout(t *testing.T) {
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		p := nettest.Pair(t, testenv.Options{})
		nettest.Shell(t, p.A.Host, stateful)
		for _, name := range []string{"udp_timeout", "udp_timeout_stream"} {
			nettest.Check(t, p.A.Host.Sysctl("netfilter/nf_conntrack_"+name, "500"))
		}
		w := watch(t, p.A.Host)
		local, peer := exchange(t, p, f, 7001)
		w.Tracked(local, peer, 100*time.Second)
		entries := nettest.Shell(t, p.A.Host, "cat /proc/net/nf_conntrack")
		if left, _ := strconv.Atoi(regexp.MustCompile(`udp +17 (\d+)`).FindStringSubmatch(entries)[1]); left < 580 || left > 601 {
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
		if w.readRuleset(); w.Tracked(local, peer, time.Second) {
			t.Error("a flow passes that conntrack was not asked about")
		}
	})
	if s := w.State(); !strings.Contains(s.Ruleset, "CAP_NET_ADMIN") || !strings.Contains(s.Blind, "CAP_NET_ADMIN") || s.Reroutes {
		t.Errorf("got %+v", s)
	}
}
