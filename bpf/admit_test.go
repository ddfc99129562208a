package bpf

import (
	"errors"
	"net/netip"
	"runtime"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
)

func gated(local netip.AddrPort, vlan uint16) Rule {
	r := rule(local, vlan)
	r.Gated = true
	return r
}

func TestGatedRuleTakesAdmittedFlowsAlone(t *testing.T) {
	for local, peer := range bothFamilies {
		p, f := loaded(t, gated(local, 7)), frame(peer, local, 7, 1)
		expect(t, p, "no table", f, false)
		nettest.Check(t, p.Admit(socketAt, 8, local, peer, time.Hour))
		nettest.Check(t, p.Admit(socketAt+1, 7, local, peer, time.Hour))
		expect(t, p, "admitted for another VLAN, and another base", f, false)
		for what, end := range map[string]func() error{
			"revoked":    func() error { return p.Revoke(socketAt) },
			"expired":    func() error { return p.Admit(socketAt, 7, local, peer, 0) },
			"next rule":  func() error { return errors.Join(p.Unsteer(local, 7), p.Steer(gated(local, 7))) },
			"new socket": func() error { return p.Register(socketAt, xdpSocket(t)) },
		} {
			nettest.Check(t, p.Admit(socketAt, 7, local, peer, time.Hour))
			nettest.Check(t, errors.Join(p.Revoke(socketAt+1), p.Steer(gated(local, 7))))
			expect(t, p, "admitted", f, true)
			expect(t, p, "admitted, without its tag", frame(peer, local, 0, 1), true)
			expect(t, p, "other port", frame(netip.AddrPortFrom(peer.Addr(), 1), local, 7, 1), false)
			expect(t, p, "other host", frame(netip.AddrPortFrom(peer.Addr().Next(), peer.Port()), local, 7, 1), false)
			nettest.Check(t, end())
			expect(t, p, what, f, false)
			expect(t, p, what+", again", f, false)
		}
	}
}

// stayOnOneCPU binds the test to a thread that ends with it, and that to one CPU.
func stayOnOneCPU(t *testing.T) {
	t.Helper()
	runtime.LockOSThread()
	var allowed, one unix.CPUSet
	nettest.Check(t, unix.SchedGetaffinity(0, &allowed))
	cpu := 0
	for !allowed.IsSet(cpu) {
		cpu++
	}
	one.Set(cpu)
	nettest.Check(t, unix.SchedSetaffinity(0, &one))
}

func TestTableOfFlowsEvicts(t *testing.T) {
	// An LRU map keeps a CPU's last 128 entries on a list of that CPU, where no other
	// evicts them. The oldest flow would survive there if the test moved on early.
	stayOnOneCPU(t)
	p, peer := loaded(t, gated(local6, 0)), peer6
	for range maxFlows + 2000 {
		peer = netip.AddrPortFrom(peer.Addr().Next(), peer.Port())
		nettest.Check(t, p.Admit(socketAt, 0, local6, peer, time.Hour))
	}
	expect(t, p, "newest", frame(peer, local6, 0, 1), true)
	expect(t, p, "oldest", frame(netip.AddrPortFrom(peer6.Addr().Next(), peer.Port()), local6, 0, 1), false)
}

func TestBadArgumentsAreRefused(t *testing.T) {
	p := loaded(t)
	for what, err := range map[string]error{
		"Admit, base":             p.Admit(4, 0, local4, peer4, 0),
		"Admit, families":         p.Admit(0, 0, local4, peer6, 0),
		"Revoke":                  p.Revoke(-1),
		"PassOne":                 p.PassOne(3, 1),
		"SetGroupSources, group":  p.SetGroupSources(local4, 0, nil),
		"SetGroupSources, family": p.SetGroupSources(netip.MustParseAddrPort("239.1.1.1:1"), 0, []netip.Addr{peer6.Addr()}),
	} {
		if !errors.Is(err, unix.EINVAL) {
			t.Errorf("%s: got %v, want EINVAL", what, err)
		}
	}
}
