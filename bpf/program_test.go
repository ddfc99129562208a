package bpf

import (
	"errors"
	"os"
	"reflect"
	"runtime"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
)

func attach(l *testenv.Link, p *Program, generic bool) error {
	return l.Host.Do(func() error { return p.Attach(l.Index, generic) })
}

func TestAttachNeverReplaces(t *testing.T) {
	nettest.NoLeaks(t)
	l := nettest.Pair(t, testenv.Options{}).A
	for _, generic := range []bool{false, true} {
		first, second := loaded(t), loaded(t)
		nettest.Check(t, attach(l, first, generic))
		for _, mode := range []bool{false, true} {
			if err := attach(l, second, mode); !errors.Is(err, unix.EBUSY) && !errors.Is(err, unix.EEXIST) {
				t.Fatalf("second attach: %v", err)
			}
		}
		nettest.Check(t, first.Close())
		nettest.Check(t, attach(l, second, generic))
		nettest.Check(t, second.Close())
		if nettest.Attached(t, l) {
			t.Fatal("still attached after Close")
		}
		if err := second.Steer(rule(local4, 0)); !errors.Is(err, os.ErrClosed) {
			t.Fatalf("Steer after Close: %v", err)
		}
	}
}

func TestAttachAgainAfterTheDriverRefused(t *testing.T) {
	lo := &testenv.Link{Host: nettest.Host(t), Index: 1}
	p := loaded(t)
	if err := attach(lo, p, false); !errors.Is(err, unix.EOPNOTSUPP) {
		t.Fatalf("native on lo: %v", err)
	}
	nettest.Check(t, attach(lo, p, true))
}

func TestCloseAfterTheInterfaceIsGone(t *testing.T) {
	l := nettest.Pair(t, testenv.Options{}).A
	p := loaded(t)
	nettest.Check(t, attach(l, p, false))
	nettest.Check(t, l.Delete())
	nettest.Check(t, p.Close())
}

func TestProgramWithoutFragsSharesTheMaps(t *testing.T) {
	l := nettest.Pair(t, testenv.Options{}).A
	p := loaded(t, rule(local4, 0))
	nettest.Check(t, p.inSomeForm(func(prog *ebpf.Program) error {
		if prog == p.objs.Xdpfab {
			return unix.EOPNOTSUPP // as such a driver does
		}
		p.link = nettest.In(t, l.Host, func() (link.Link, error) {
			return link.AttachXDP(link.XDPOptions{Program: prog, Interface: l.Index})
		})
		return nil
	}, withoutFrags))
	if s := nettest.In(t, l.Host, func() (Status, error) { return Inspect(l.Index) }); len(s.Rules) != 1 {
		t.Fatalf("%+v", s)
	}
}

// withCapabilities runs fn on a thread that has no others, and ends with it.
func withCapabilities(fn func() error, caps ...uint) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		var data [2]unix.CapUserData
		for _, c := range caps {
			data[c/32].Effective |= 1 << (c % 32)
			data[c/32].Permitted |= 1 << (c % 32)
		}
		err := unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &data[0])
		if err == nil {
			err = fn()
		}
		result <- err
	}()
	return <-result
}

func TestLeastCapabilities(t *testing.T) {
	use := func() error {
		p, err := Load(1)
		if err != nil {
			return err
		}
		r := rule(local4, 0)
		r.Base = 0
		return errors.Join(p.Attach(1, true), p.Steer(r), p.SetSources(0, passAll), p.Unsteer(local4, 0), p.Close())
	}
	nettest.Check(t, withCapabilities(use, unix.CAP_BPF, unix.CAP_NET_ADMIN))
	if err := withCapabilities(use); !errors.Is(err, unix.EPERM) {
		t.Fatalf("without capabilities: %v", err)
	}
}

func TestInspect(t *testing.T) {
	l := nettest.Pair(t, testenv.Options{}).A
	if err := l.Host.Do(func() error { _, err := Inspect(l.Index); return err }); !errors.Is(err, ErrNotAttached) {
		t.Fatalf("before Attach: %v", err)
	}
	connected := rule(local6, 7)
	connected.Peer = peer6
	rules := []Rule{rule(local4, 0), connected}
	p := loaded(t, rules...)
	nettest.Check(t, l.Down()) // so that only test runs count
	nettest.Check(t, attach(l, p, false))
	for range 3 {
		redirects(t, p, frame(peer4, local4, 0, 1))
	}
	redirects(t, p, frame(local4, peer4, 0, 1))
	status := func() Status { return nettest.In(t, l.Host, func() (Status, error) { return Inspect(l.Index) }) }
	got := status()
	if want := (Status{ID: got.ID, Rules: rules, Redirected: map[int]uint64{socketAt: 3}, Passed: 1}); !reflect.DeepEqual(got, want) {
		t.Fatalf("got  %+v\nwant %+v", got, want)
	}
	nettest.Check(t, errors.Join(p.Unsteer(local4, 0), p.Unsteer(local6, 7), p.Steer(rules[0])))
	if n := status().Redirected[socketAt]; n != 0 {
		t.Fatalf("a new endpoint starts at %d", n)
	}
}
