package live

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"github.com/xdpfab/xdpfab/bpf"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// A join amends the rules, and Control makes them all anew. Both have to give the same.
func TestJoinsAndLeavesAmendOnlyTheirGroup(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	e := dgramtest.Listen(t, p.A.Host, sole(p.A), wildcard(nettest.IPv4))
	rules := func() []bpf.Rule {
		return nettest.In(t, p.A.Host, func() (bpf.Status, error) { return bpf.Inspect(p.A.Index) }).Rules
	}
	choice := rand.New(rand.NewPCG(1, 0))
	most := 0
	for step := range 300 {
		g := netip.AddrFrom4([4]byte{232, 1, 1, byte(1 + choice.IntN(3))})
		source := netip.AddrFrom4([4]byte{198, 18, 0, byte(2 + choice.IntN(2))})
		_ = []func() error{ // the kernel refuses those that make no sense
			func() error { return e.JoinGroup(g, "") },
			func() error { return e.LeaveGroup(g, "") },
			func() error { return e.JoinSourceGroup(g, source, "") },
			func() error { return e.LeaveSourceGroup(g, source, "") },
		}[choice.IntN(4)]()
		amended := rules()
		joined := slices.ContainsFunc(amended, func(r bpf.Rule) bool { return r.Local.Addr() == g })
		if joined != inGroup(t, p.A, g) {
			t.Fatalf("step %d: the kernel disagrees about %v: %+v", step, g, amended)
		}
		check(t, e.Control(func(uintptr) {}))
		if anew := rules(); !slices.Equal(amended, anew) {
			t.Fatalf("step %d: amended to %+v, and made anew %+v", step, amended, anew)
		}
		most = max(most, len(amended))
	}
	if most < 4 {
		t.Errorf("there were never more than %d rules", most)
	}
}
