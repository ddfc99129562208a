package live

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/vishvananda/netlink"
	"kernel.org/pub/linux/libs/security/libcap/cap"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
)

// dropPrivileges is the recipe of docs/pinning.md.
func dropPrivileges(id int) error {
	netRaw, err := cap.FromText("cap_net_raw=ep")
	if err != nil {
		return err
	}
	return errors.Join(cap.SetGroups(id), cap.SetUID(id), netRaw.SetProc())
}

// hasOnlyNetRaw fails unless every thread of the child is that user's, with CAP_NET_RAW alone.
func (c *child) hasOnlyNetRaw(t *testing.T, id int) {
	t.Helper()
	threads, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", c.cmd.Process.Pid))
	if err != nil || len(threads) == 0 {
		t.Fatalf("no threads: %v", err)
	}
	for _, path := range threads {
		if status, err := os.ReadFile(path); err == nil { // it may have ended
			mentions(t, fmt.Sprintf("%q", status), fmt.Sprintf(`Uid:\t%[1]d\t%[1]d\t%[1]d`, id), `CapPrm:\t0000000000002000`)
		}
	}
}

// lastInfo has the child close its endpoint, and returns what Info said before.
func (c *child) lastInfo(t *testing.T) dgram.Info {
	t.Helper()
	check(t, c.in.Close())
	r := c.next(t)
	if r.Err != "" {
		t.Fatal(r.Err)
	}
	return r.Info
}

// echoesBy waits for an echo that the server's kernel counts both ways, or not at all.
func echoesBy(t *testing.T, want carrier, server *testenv.Host, client *net.UDPConn) {
	t.Helper()
	nettest.Until(t, fmt.Sprint("an echo by ", want), func() bool {
		before, probe := nettest.Counters(t, server), random(32)
		if _, err := client.Write(probe); err != nil || !shows(t, client, probe) {
			return false
		}
		after := nettest.Counters(t, server)
		if want == byXDP {
			return after == before
		}
		return after.InDatagrams > before.InDatagrams && after.OutDatagrams > before.OutDatagrams
	})
}

// staysFast takes the server in r.A through changes of its host.
func staysFast(t *testing.T, f nettest.Family, r *testenv.Routed, server *child) {
	t.Helper()
	client, peer := nettest.DialUDP(t, r.B.Host, f.Addr(r.A, port)), f.Addr(r.B, 0).Addr()
	echoesBy(t, byXDP, r.A.Host, client)

	// The program goes on redirecting only if the sources can be read again.
	gateway := pick(f, "198.18.0.77", "2001:db8::77")
	addAddr(t, r.RouterA, gateway)
	check(t, r.A.Host.Netlink().RouteAdd(via(r.A, peer, gateway)))
	nettest.Until(t, "the new gateway to be resolved", func() bool {
		echoesBy(t, byXDP, r.A.Host, client)
		return neighbour(t, r.A, gateway).HardwareAddr != nil
	})
	echoesBy(t, byXDP, r.A.Host, client)

	// The router says nothing, so only a probe of the stale entry finds its new MAC.
	check(t, r.RouterA.SetMAC(otherMAC))
	setNeighbour(t, r.RouterA, f.Addr(r.A, 0).Addr(), mac(t, r.A), netlink.NUD_PERMANENT, 0)
	echoesBy(t, byXDP, r.A.Host, client)

	check(t, r.A.Down())
	check(t, r.A.Up())
	echoesBy(t, byXDP, r.A.Host, client)
	if info := server.lastInfo(t); info.Path != dgram.PathXDP {
		t.Errorf("Info is %+v", info)
	}
}

func dropping(l *testenv.Link, addr netip.AddrPort) job {
	return job{Interface: l.Name, Addr: addr, Firewall: dgram.FirewallBypass, Become: int(user().Credential.Uid), Memlock: commonMemlock}
}

func TestStaysFastAfterSetuid(t *testing.T) {
	t.Parallel()
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		r := nettest.Routed(t, testenv.Options{})
		impatient(t, f, r.A)
		j := dropping(r.A, f.Addr(r.A, port))
		server := spawn(t, r.A.Host, j, nil)
		server.runsOn(t, dgram.PathXDP)
		server.hasOnlyNetRaw(t, j.Become)
		staysFast(t, f, r, server)
	})
}

func TestNewIPsecPolicyAfterSetuid(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	server := spawn(t, p.A.Host, dropping(p.A, at(p.A.IPv4)), nil)
	client := nettest.DialUDP(t, p.B.Host, at(p.A.IPv4))
	echoesBy(t, byXDP, p.A.Host, client)
	check(t, xfrm(p.A.Host, netlink.XfrmPolicyAdd, ipsec(netlink.XFRM_DIR_IN, netip.MustParseAddr("198.18.0.9"), p.A.IPv4)))
	echoesBy(t, byKernel, p.A.Host, client)
	info := server.lastInfo(t)
	if mentions(t, info.Reason, "IPsec", "CAP_NET_ADMIN"); info.Path != dgram.PathKernel {
		t.Errorf("Info is %+v", info)
	}
}
