package live

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/pin"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/internal/tool/attach"
	"github.com/xdpfab/xdpfab/testenv"
)

// moveAway puts l into a new namespace, with its IPv4 address.
func moveAway(t *testing.T, l *testenv.Link) *testenv.Link {
	t.Helper()
	moved := &testenv.Link{Host: nettest.Host(t), Name: l.Name, Index: l.Index, IPv4: l.IPv4}
	ns := nettest.In(t, moved.Host, func() (*os.File, error) { return os.Open("/proc/thread-self/ns/net") })
	defer ns.Close()
	check(t, l.Host.Netlink().LinkSetNsFd(device(l), int(ns.Fd())))
	nettest.Shell(t, moved.Host, fmt.Sprintf("ip address add %v/24 dev %s; ip link set %[2]s up", l.IPv4, l.Name))
	return moved
}

func (p pins) detach(t *testing.T, l *testenv.Link) (found bool) {
	t.Helper()
	return nettest.In(t, l.Host, func() (bool, error) { return attach.Detach(t.Context(), attach.Options{Interface: l.Name, Pin: p.dir}) })
}

func (p pins) areGone(t *testing.T) {
	t.Helper()
	if left, err := os.ReadDir(p.dir); len(left) > 0 || err != nil {
		t.Errorf("%v are left, %v", left, err)
	}
}

func TestPinsFollowTheirInterfaceToAnotherNamespace(t *testing.T) {
	p, pins := nettest.Pair(t, testenv.Options{}), newPins(t)
	pins.attach(t, p.A, attach.Options{NoIPsec: true})
	id, moved := nettest.ProgramID(t, p.A), moveAway(t, p.A)
	e := dgramtest.Listen(t, moved.Host, pins.config(), at(moved.IPv4))
	becomesFast(t, e)
	receivesBy(t, byXDP, e, nettest.DialUDP(t, p.B.Host, at(moved.IPv4)))
	check(t, e.Close())
	if now := nettest.ProgramID(t, moved); now != id {
		t.Errorf("the program was %d, and is %d", id, now)
	}
	_, err := os.Stat(pins.path(t, "no-ipsec")) // which was promised of the old namespace
	wantErr(t, err, os.ErrNotExist)

	again := moveAway(t, moved)
	if !pins.detach(t, again) || nettest.Attached(t, again) {
		t.Error("detach did not find the program")
	}
	pins.areGone(t)
}

func TestAnInterfaceOnAMovedOnesIndexHasItsOwnPins(t *testing.T) {
	p, pins := nettest.Pair(t, testenv.Options{}), newPins(t)
	pins.attach(t, p.A, attach.Options{})
	id, moved := nettest.ProgramID(t, p.A), moveAway(t, p.A)
	nettest.Shell(t, p.A.Host, fmt.Sprintf("ip link add next index %d type veth peer name other", p.A.Index))
	next := &testenv.Link{Host: p.A.Host, Name: "next", Index: p.A.Index}
	if pins.detach(t, next) {
		t.Error("detach found a program on an interface without one")
	}
	if pins.attach(t, next, attach.Options{}); !nettest.Attached(t, next) || !pins.detach(t, next) {
		t.Error("the new interface got no program")
	}
	if now := nettest.ProgramID(t, moved); now != id || !pins.detach(t, moved) {
		t.Errorf("the moved interface had the program %d, and has %d", id, now)
	}
	pins.areGone(t)
}

func TestASlotOfAMovedInterfaceNamesItsFolder(t *testing.T) {
	p, pins := nettest.Pair(t, testenv.Options{}), newPins(t)
	o := attach.Options{Interface: p.A.Name, Pin: pins.dir, Slot: pin.Slot{Array: pins.root + "/programs", Index: nettest.RootSlot}}
	array := nettest.Root(t, p.A, o.Slot.Array, ebpf.ProgramSpec{})
	pins.attach(t, p.A, o)
	old, moved := pins.path(t, ""), moveAway(t, p.A)
	err := moved.Host.Do(func() error { _, err := attach.Attach(t.Context(), o); return err })
	mentions(t, fmt.Sprint(err), "namespace", "rm -r "+old)
	check(t, errors.Join(array.Delete(o.Slot.Index), os.RemoveAll(old)))
	pins.attach(t, moved, o)
}

func TestAttachGivesExistingPinsToTheFoldersOwner(t *testing.T) {
	for _, kind := range []string{"link", "replaced", "slot"} {
		t.Run(kind, func(t *testing.T) {
			p, pins, as := nettest.Pair(t, testenv.Options{}), newPins(t), user(unix.CAP_NET_RAW)
			id, o := int(as.Credential.Uid), attach.Options{NoIPsec: true}
			if kind == "slot" {
				o.Slot = pin.Slot{Array: pins.root + "/programs", Index: nettest.RootSlot}
				nettest.Root(t, p.A, o.Slot.Array, ebpf.ProgramSpec{})
			}
			pins.attach(t, p.A, o)
			check(t, os.Chown(pins.dir, id, id))
			refused := spawn(t, p.A.Host, pins.job(at(p.A.IPv4)), as)
			refused.runsOn(t, dgram.PathKernel)
			if reason := refused.lastInfo(t).Reason; strings.Contains(reason, "chown -R") || !strings.Contains(reason, "xdpfab attach") {
				t.Errorf("the advice is %q", reason)
			}

			switch kind {
			case "replaced":
				check(t, os.Remove(pins.path(t, "rules")))
			case "slot": // the array is not ours under any name
				check(t, os.Link(pins.path(t, fmt.Sprint("slot-", o.Slot.Index)), pins.path(t, "alias")))
			}
			pins.attach(t, p.A, o)
			paths, err := filepath.Glob(pins.path(t, "*"))
			check(t, err)
			for _, path := range paths {
				info, err := os.Stat(path)
				check(t, err)
				stat, _ := info.Sys().(*syscall.Stat_t)
				if theirs := info.Name() == "alias" || strings.HasPrefix(info.Name(), "slot-"); theirs == (int(stat.Uid) == id) {
					t.Errorf("%s belongs to user %d", info.Name(), stat.Uid)
				}
			}
			spawn(t, p.A.Host, pins.job(v4.Addr(p.A, port+1)), as).runsOn(t, dgram.PathXDP)
		})
	}
}
