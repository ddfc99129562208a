package live

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/bpf"
	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/pin"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/internal/tool/attach"
	"github.com/xdpfab/xdpfab/testenv"
)

// pins is a folder for Config.Pin, on a bpffs of its own.
type pins struct {
	mount     *os.File
	root, dir string
}

func newPins(t *testing.T) pins {
	t.Helper()
	mount, root := nettest.BPFFS(t)
	return pins{mount, root, root + "/app"}
}

func (p pins) config() dgram.Config { return dgram.Config{Path: dgram.PathXDP, Pin: p.dir} }

func (p pins) job(addr netip.AddrPort) job {
	return job{Addr: addr, Firewall: dgram.FirewallBypass, Pin: "/proc/self/fd/3/app", Files: []*os.File{p.mount}, Memlock: commonMemlock}
}

func (p pins) attach(t *testing.T, l *testenv.Link, o attach.Options) {
	t.Helper()
	o.Interface, o.Pin = l.Name, p.dir
	nettest.In(t, l.Host, func() (bool, error) { return attach.Attach(t.Context(), o) })
}

// path returns that of a pin of the only interface.
func (p pins) path(t *testing.T, name string) string {
	t.Helper()
	folders, err := filepath.Glob(p.dir + "/net*-if*")
	if err != nil || len(folders) != 1 {
		t.Fatalf("the folders are %q, %v", folders, err)
	}
	return filepath.Join(folders[0], name)
}

// makeUnknown turns the pins into those of a later release, as package pin has them.
func (p pins) makeUnknown(t *testing.T, prog *ebpf.Program) {
	t.Helper()
	info, err := prog.Info()
	check(t, err)
	id, _ := info.ID()
	state, err := ebpf.LoadPinnedMap(p.path(t, "state"), nil)
	check(t, err)
	check(t, errors.Join(state.Put(uint32(0), [4]uint32{99, uint32(id)}), state.Close()))
	check(t, os.Rename(p.path(t, "locals"), p.path(t, "novel")))
	check(t, os.Rename(p.path(t, "counters"), p.path(t, "locals")))
}

func TestSuccessorOfAKilledProcessGetsOnlyItsOwn(t *testing.T) {
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		p, pins := nettest.Pair(t, testenv.Options{}), newPins(t)
		dead, alive := f.Addr(p.A, port), f.Addr(p.A, port+1)
		server := spawn(t, p.A.Host, pins.job(dead), nil)
		toDead, id := nettest.DialUDP(t, p.B.Host, dead), nettest.ProgramID(t, p.A)
		echoesBy(t, byXDP, p.A.Host, toDead)
		rival := pins.job(alive)
		rival.Path = dgram.PathXDP
		mentions(t, spawn(t, p.A.Host, rival, nil).opened.Err, "another process owns")
		echoesBy(t, byXDP, p.A.Host, toDead)

		server.kill()
		if s := nettest.In(t, p.A.Host, func() (bpf.Status, error) { return bpf.Inspect(p.A.Index) }); len(s.Rules) != 1 {
			t.Fatalf("the dead process has left %+v, so this test shows nothing", s)
		}
		successor, other := dgramtest.Listen(t, p.A.Host, pins.config(), alive), nettest.ListenUDP(t, p.A.Host, dead)
		stray := random(32)
		write(t, toDead, stray)
		expect(t, other, stray)
		silent(t, successor)
		receivesBy(t, byXDP, successor, nettest.DialUDP(t, p.B.Host, alive))
		check(t, successor.Close())
		if now := nettest.ProgramID(t, p.A); now != id {
			t.Errorf("the program was %d, and is %d", id, now)
		}
	})
}

func TestUnknownLayoutIsReplacedUnderTraffic(t *testing.T) {
	p, pins := nettest.Pair(t, testenv.Options{}), newPins(t)
	pins.attach(t, p.A, attach.Options{})
	hook, err := link.LoadPinnedLink(pins.path(t, "link"), nil)
	check(t, err)
	defer hook.Close()
	later := nettest.PassAll(t)
	check(t, hook.Update(later))
	pins.makeUnknown(t, later)
	unknown := nettest.ProgramID(t, p.A)

	socket := nettest.ListenUDP(t, p.A.Host, at(p.A.IPv4))
	traffic := startFlow(t, nettest.DialUDP(t, p.B.Host, at(p.A.IPv4)), socket)
	e := dgramtest.Listen(t, p.A.Host, pins.config(), v4.Addr(p.A, port+1))
	receivesBy(t, byXDP, e, nettest.DialUDP(t, p.B.Host, v4.Addr(p.A, port+1)))
	traffic.advance(t)
	traffic.stop(t)

	// A link that was ever detached stays so.
	info, err := hook.Info()
	check(t, err)
	if now := nettest.ProgramID(t, p.A); now == unknown || uint32(info.Program) != now || int(info.XDP().Ifindex) != p.A.Index {
		t.Errorf("the program was %d and is %d, and the link is %+v, %+v", unknown, now, info, info.XDP())
	}
	_, err = os.Stat(pins.path(t, "novel"))
	wantErr(t, err, os.ErrNotExist)
}

func TestBehindARootProgram(t *testing.T) {
	for _, spec := range []ebpf.ProgramSpec{
		{}, {AttachType: ebpf.AttachXDP}, {Flags: unix.BPF_F_XDP_HAS_FRAGS}, {AttachType: ebpf.AttachXDP, Flags: unix.BPF_F_XDP_HAS_FRAGS},
	} {
		t.Run(fmt.Sprint(spec.AttachType, ",", spec.Flags), func(t *testing.T) {
			t.Parallel()
			p, pins := nettest.Pair(t, testenv.Options{}), newPins(t)
			slot := pin.Slot{Array: pins.root + "/programs", Index: nettest.RootSlot}
			array, root := nettest.Root(t, p.A, slot.Array, spec), nettest.ProgramID(t, p.A)
			pins.attach(t, p.A, attach.Options{Slot: slot})
			var first *ebpf.Program
			check(t, array.Lookup(slot.Index, &first))
			defer first.Close()
			pins.makeUnknown(t, first)

			e := dgramtest.Listen(t, p.A.Host, pins.config(), at(p.A.IPv4))
			client := nettest.DialUDP(t, p.B.Host, at(p.A.IPv4))
			receivesBy(t, byXDP, e, client)
			write(t, client, random(nettest.RootLimit))
			silent(t, e)
			s := nettest.In(t, p.A.Host, func() (bpf.Status, error) { return bpf.Inspect(p.A.Index) })
			if len(s.Rules) != 1 || nettest.ProgramID(t, p.A) != root {
				t.Errorf("Inspect says %+v, and the root program was %d", s, root)
			}

			check(t, array.Delete(slot.Index))
			nettest.Until(t, "Info to tell of the empty slot", func() bool { return e.Info().Path == dgram.PathKernel })
			receivesBy(t, byKernel, e, client)
		})
	}
}

func TestOpensWithOnlyNetRawOnAPinnedProgram(t *testing.T) {
	t.Parallel()
	for name, f := range map[string]nettest.Family{"link": nettest.IPv4, "slot": nettest.IPv6} {
		t.Run(name, func(t *testing.T) {
			r, pins, as := nettest.Routed(t, testenv.Options{}), newPins(t), user(unix.CAP_NET_RAW)
			impatient(t, f, r.A)
			id, j := int(as.Credential.Uid), pins.job(f.Addr(r.A, port))
			check(t, errors.Join(os.Mkdir(pins.dir, 0o700), os.Chown(pins.dir, id, id)))
			refused := func(words ...string) {
				t.Helper()
				server := spawn(t, r.A.Host, j, as)
				server.runsOn(t, dgram.PathKernel)
				mentions(t, server.lastInfo(t).Reason, words...)
			}
			refused("CAP_BPF", "xdpfab attach")

			var o attach.Options
			if name == "slot" {
				o.Slot = pin.Slot{Array: pins.root + "/programs", Index: nettest.RootSlot}
				nettest.Root(t, r.A, o.Slot.Array, ebpf.ProgramSpec{})
			}
			pins.attach(t, r.A, o)
			refused("IPsec", "--no-ipsec")

			o.NoIPsec = true
			pins.attach(t, r.A, o)
			server := spawn(t, r.A.Host, j, as)
			server.runsOn(t, dgram.PathXDP)
			server.hasOnlyNetRaw(t, id)
			staysFast(t, f, r, server)
		})
	}
}

func TestBadPinsAreRefused(t *testing.T) {
	p, pins := nettest.Pair(t, testenv.Options{}), newPins(t)
	refused := func(dir string, word string) {
		t.Helper()
		c := dgram.Config{Path: dgram.PathXDP, Pin: dir}
		err := p.A.Host.Do(func() error { _, err := c.Listen(t.Context(), "udp", at(p.A.IPv4).String()); return err })
		mentions(t, fmt.Sprint(err), word)
	}
	elsewhere := t.TempDir() + "/app"
	refused(elsewhere, "not on bpffs")
	_, err := os.Stat(elsewhere)
	wantErr(t, err, os.ErrNotExist)
	refused(pins.root+"/app.v2", "no dot")
	dgramtest.Listen(t, p.A.Host, fast, v4.Addr(p.A, 0))
	refused(pins.dir, "another Config.Pin")
}
