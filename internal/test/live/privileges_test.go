package live

import (
	"cmp"
	"net/netip"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
)

const commonMemlock = 8 << 20

var needed = map[string]uintptr{"CAP_NET_RAW": unix.CAP_NET_RAW, "CAP_NET_ADMIN": unix.CAP_NET_ADMIN, "CAP_BPF": unix.CAP_BPF}

func capsWithout(name string) (caps []uintptr) {
	caps = append(caps, unix.CAP_DAC_READ_SEARCH) // for a kernel with legacy iptables built in
	for n, c := range needed {
		if n != name {
			caps = append(caps, c)
		}
	}
	return caps
}

func TestNonRootWithinCommonMemlock(t *testing.T) {
	for name, o := range map[string]testenv.Options{"one queue": {}, "four queues": {Queues: 4}, "jumbo": {MTU: 9000}} {
		t.Run(name, func(t *testing.T) {
			nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
				p := nettest.Pair(t, o)
				server := spawn(t, p.A.Host, job{Path: dgram.PathXDP, Addr: f.Addr(p.A, port), Memlock: commonMemlock}, user(capsWithout("")...))
				server.runsOn(t, dgram.PathXDP)
				client := nettest.DialUDP(t, p.B.Host, f.Addr(p.A, port))
				// The flap has it reopen sockets, with the same privileges and limit.
				for range 2 {
					nettest.Until(t, "an echo that the kernel does not count", func() bool {
						before, probe := nettest.Counters(t, p.A.Host), random(f.MaxPayload(cmp.Or(o.MTU, 1500)))
						_, err := client.Write(probe)
						return err == nil && shows(t, client, probe) && nettest.Counters(t, p.A.Host) == before
					})
					check(t, p.A.Down())
					check(t, p.A.Up())
				}
				server.stop(t)
			})
		})
	}
}

func TestKernelPathNeedsNoPrivilege(t *testing.T) {
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		p := nettest.Pair(t, testenv.Options{})
		server := spawn(t, p.A.Host, job{Path: dgram.PathKernel, Addr: f.Addr(p.A, port), Memlock: 1}, user())
		server.runsOn(t, dgram.PathKernel)
		roundTrip(t, nettest.DialUDP(t, p.B.Host, f.Addr(p.A, port)), 1000)
		if s := server.stop(t); s.KernelReceived != 1 || s.KernelSent != 1 {
			t.Errorf("stats are %+v", s)
		}
	})
}

func TestFallbackForLackOfPrivilege(t *testing.T) {
	type lack struct {
		caps    []uintptr
		memlock uint64
		word    string
	}
	cases := map[string]lack{"all": {nil, commonMemlock, "CAP_"}, "memlock": {capsWithout(""), 16 << 10, "ulimit -l"}}
	for name := range needed {
		cases[name] = lack{capsWithout(name), commonMemlock, name}
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			p := nettest.Pair(t, testenv.Options{})
			j := job{Path: dgram.PathXDP, Addr: at(p.A.IPv4), Memlock: c.memlock}
			mentions(t, spawn(t, p.A.Host, j, user(c.caps...)).opened.Err, c.word)

			j.Path, j.Interface = dgram.PathAuto, p.A.Name
			server := spawn(t, p.A.Host, j, user(c.caps...))
			server.runsOn(t, dgram.PathKernel)
			mentions(t, server.opened.Info.Reason, c.word)
			roundTrip(t, nettest.DialUDP(t, p.B.Host, j.Addr), 32)
			if nettest.Attached(t, p.A) {
				t.Error("the failed attempt left its program attached")
			}
			server.stop(t)
		})
	}
}

// Without privileges the send buffer is small enough for two dead peers to fill.
func TestUnprivilegedServerAmidDeadPeers(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	check(t, p.A.Host.Sysctl("ipv4/neigh/"+p.A.Name+"/retrans_time_ms", "60000"))
	// So that the server does not learn the living peer from its request for the MAC.
	setNeighbour(t, p.B, p.A.IPv4, mac(t, p.A), netlink.NUD_PERMANENT, 0)
	spawn(t, p.A.Host, job{Path: dgram.PathKernel, Addr: at(p.A.IPv4)}, user()).runsOn(t, dgram.PathKernel)
	tap, q := nettest.NewTap(t, p.B), packet{srcMAC: otherMAC, dstMAC: mac(t, p.A), dst: at(p.A.IPv4), data: random(1400)}
	for round := range uint64(30) {
		for n := range byte(40) {
			q.src = at(netip.AddrFrom4([4]byte{198, 18, 0, 100 + n%10}))
			tap.Inject(q.frame())
		}
		nettest.Until(t, "the server to read", func() bool { return nettest.Counters(t, p.A.Host).InDatagrams == 40*(round+1) })
	}
	roundTrip(t, nettest.DialUDP(t, p.B.Host, at(p.A.IPv4)), 32)
}
