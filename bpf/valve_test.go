package bpf

import (
	"testing"
	"time"
	"unsafe"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/valve"
)

func withValve(t *testing.T, size uint32, r Rule) (*Program, *valve.Valve) {
	t.Helper()
	p := loaded(t, r)
	v, err := p.RegisterWithValve(socketAt, xdpSocket(t), size)
	nettest.Check(t, err)
	v.Open()
	return p, v
}

func TestAValveStaysClosedOnceTheCreditWasUsedUp(t *testing.T) {
	if got, want := unsafe.Sizeof(valve.Valve{}), unsafe.Sizeof(steerValve{}); got != want {
		t.Fatalf("a Valve has %d bytes, and the program's %d", got, want)
	}
	p, v := withValve(t, 2, rule(local4, 0))
	f := frame(peer4, local4, 0, 1)
	for _, want := range []bool{true, true, false} {
		expect(t, p, "credit for two", f, want)
	}
	v.Credit(2)
	expect(t, p, "closed, with credit", f, false)
	if passed, err := p.Passed(); err != nil || passed != 0 || v.State().Passed() != 2 {
		t.Errorf("the program has passed %d and the valve %d; %v", passed, v.State().Passed(), err)
	}
	v.Shed(true)
	const drop = 1
	if verdict, _, err := p.objs.Xdpfab.Test(f); err != nil || verdict != drop || v.Dropped() != 1 {
		t.Errorf("shedding gives the verdict %d, %d drops and %v", verdict, v.Dropped(), err)
	}
	v.Open()
	expect(t, p, "opened", f, true)
}

func TestAFlowThatWasTheKernelsClosesTheValveWhenItIsAdmitted(t *testing.T) {
	p, v := withValve(t, 64, gated(local6, 0))
	f, stranger := frame(peer6, local6, 0, 1), frame(local6, local6, 0, 1)
	admit := func() { nettest.Check(t, p.Admit(socketAt, 0, local6, peer6, time.Hour)) }
	expect(t, p, "not admitted", f, false)
	admit()
	expect(t, p, "behind its datagram in the socket", f, false)
	v.Open()
	expect(t, p, "another flow", stranger, false)
	admit()
	expect(t, p, "renewed, beside that flow", f, true)
	nettest.Check(t, p.Steer(rule(local6, 0)))
	expect(t, p, "that flow, after a change of the rule", stranger, false)
}

func TestSheddingHidesNoClosingFromTheReader(t *testing.T) {
	p, v := withValve(t, 64, gated(local6, 0))
	f := frame(peer6, local6, 0, 1)
	expect(t, p, "not admitted", f, false)
	v.Shed(true)
	nettest.Check(t, p.Steer(rule(local6, 0)))
	expect(t, p, "after a change of the rule", f, false)
	if v.State()&valve.Closed == 0 || v.Dropped() != 0 {
		t.Errorf("the state is %#x, after %d drops", v.State(), v.Dropped())
	}
}
