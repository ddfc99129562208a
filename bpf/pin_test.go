package bpf

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
)

// pinned returns the owner of an attached program in dir.
func pinned(t *testing.T, l *testenv.Link, dir string, sockets int) *Program {
	t.Helper()
	p := nettest.In(t, l.Host, func() (*Program, error) { return LoadPinned(dir, l.Index, sockets) })
	t.Cleanup(func() { nettest.Check(t, p.Close()) })
	if !nettest.In(t, l.Host, p.Attached) {
		nettest.Check(t, attach(l, p, false))
	}
	return p
}

func pins(t *testing.T, dir, name string) []string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(dir, "net*-if*", name))
	nettest.Check(t, err)
	return paths
}

func TestNextOwnerInheritsNothing(t *testing.T) {
	_, dir := nettest.BPFFS(t)
	l := nettest.Pair(t, testenv.Options{}).A
	first, connected := pinned(t, l, dir, 4), rule(local6, 0)
	connected.Shared, connected.Peer = true, peer6
	nettest.Check(t, errors.Join(
		first.Register(socketAt, xdpSocket(t)), first.Steer(gated(local4, 0)), first.Steer(connected),
		first.Admit(socketAt, 0, local4, peer4, 0), first.Revoke(socketAt), first.Admit(socketAt, 0, local4, peer4, time.Hour),
		first.SetSources(7, passAll), first.SetLocals(0, only(local4.Addr())),
		first.SetGroupSources(netip.MustParseAddrPort("239.1.1.1:1"), 0, []netip.Addr{peer4.Addr()}),
	))
	f4, f6 := frame(peer4, local4, 0, 1), frame(peer6, local6, 0, 1)
	expect(t, first, "admitted", f4, true)
	expect(t, first, "connected", f6, true)
	if err := l.Host.Do(func() error { _, err := LoadPinned(dir, l.Index, 4); return err }); !errors.Is(err, unix.EBUSY) {
		t.Fatalf("a second owner: %v", err)
	}

	id := nettest.ProgramID(t, l)
	nettest.Check(t, first.folder.Close()) // as its death would
	first.folder = nil
	next := pinned(t, l, dir, 4)
	if nettest.ProgramID(t, l) != id {
		t.Error("the program was replaced")
	}
	expect(t, first, "the dead owner's flow", f4, false)
	expect(t, first, "the dead owner's peer", f6, false)
	for _, m := range []*ebpf.Map{next.objs.Rules, next.objs.Peers, next.objs.Sources, next.objs.Locals, next.objs.GroupSources} {
		if key, err := m.NextKeyBytes(nil); key != nil || err != nil {
			t.Errorf("%v still has %x, %v", m, key, err)
		}
	}
	nettest.Check(t, next.Steer(gated(local4, 0)))
	expect(t, first, "not admitted by this owner", f4, false)
	nettest.Check(t, next.Admit(socketAt, 0, local4, peer4, time.Hour))
	expect(t, first, "admitted by this owner", f4, true)
	nettest.Check(t, next.Close())
	expect(t, first, "closed", f4, false)
	if nettest.ProgramID(t, l) != id {
		t.Error("Close has detached the program")
	}
}

func TestUnfitPinsAreMended(t *testing.T) {
	for what, spoil := range map[string]func(t *testing.T, dir string) (sockets int){
		"too small": func(*testing.T, string) int { return 5 },
		"map missing": func(t *testing.T, dir string) int {
			nettest.Check(t, os.Remove(pins(t, dir, "rules")[0]))
			return 4
		},
		"detached": func(t *testing.T, dir string) int {
			l, err := link.LoadPinnedLink(pins(t, dir, "link")[0], nil)
			nettest.Check(t, err)
			nettest.Check(t, errors.Join(l.Detach(), l.Close()))
			return 4
		},
	} {
		t.Run(what, func(t *testing.T) {
			_, dir := nettest.BPFFS(t)
			l := nettest.Pair(t, testenv.Options{}).A
			nettest.Check(t, pinned(t, l, dir, 4).Close())
			sockets := spoil(t, dir)
			p := pinned(t, l, dir, sockets)
			nettest.Check(t, p.Steer(rule(local4, 0)))
			if s := nettest.In(t, l.Host, func() (Status, error) { return Inspect(l.Index) }); len(s.Rules) != 1 || p.sockets() != sockets {
				t.Errorf("%d sockets, %+v", p.sockets(), s)
			}
		})
	}
}

func TestPinnedProgramNeedsNoCapability(t *testing.T) {
	_, dir := nettest.BPFFS(t)
	const lo = 1
	p, err := LoadPinned(dir, lo, 4)
	nettest.Check(t, err)
	nettest.Check(t, errors.Join(p.Attach(lo, true), p.Close()))
	t.Cleanup(func() { // the namespace is the whole test binary's
		l, err := link.LoadPinnedLink(pins(t, dir, "link")[0], nil)
		nettest.Check(t, err)
		nettest.Check(t, errors.Join(l.Detach(), l.Close()))
	})
	socket := xdpSocket(t)
	nettest.Check(t, withCapabilities(func() error {
		p, err := LoadPinned(dir, lo, 4)
		if err != nil {
			return err
		}
		return errors.Join(p.Register(socketAt, socket), p.Steer(rule(local4, 0)), p.SetSources(0, passAll), p.Close())
	}))
}

func TestTheFoldersOwnerGetsEveryPinButAProgramArray(t *testing.T) {
	const owner = 65534
	_, dir := nettest.BPFFS(t)
	p := pinned(t, nettest.Pair(t, testenv.Options{}).A, dir, 1)
	array, err := ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.ProgramArray, KeySize: 4, ValueSize: 4, MaxEntries: 1})
	nettest.Check(t, err)
	defer array.Close()
	nettest.Check(t, array.Pin(filepath.Join(pins(t, dir, "")[0], "renamed")))
	nettest.Check(t, os.Chown(dir, owner, owner))
	p.folder.Give()
	for _, path := range pins(t, dir, "*") {
		var stat unix.Stat_t
		nettest.Check(t, unix.Stat(path, &stat))
		if given := stat.Uid == owner; given == (filepath.Base(path) == "renamed") {
			t.Errorf("%s belongs to %d", path, stat.Uid)
		}
	}
}
