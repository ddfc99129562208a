package main

import (
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/internal/tool/exit"
	"github.com/xdpfab/xdpfab/testenv"
)

// withBPFFS returns a bpffs, and a way to run the tool with $BPF standing for it.
func withBPFFS(t *testing.T, h *testenv.Host) (dir string, run func(code int, line string) *process) {
	t.Helper()
	mount, dir := nettest.BPFFS(t)
	return dir, func(code int, line string) *process {
		t.Helper()
		p := xdpfab(t, strings.Fields(strings.ReplaceAll(line, "$BPF", "/proc/self/fd/3"))...)
		p.ExtraFiles = []*os.File{mount}
		return p.in(h).exits(code)
	}
}

func holds(t *testing.T, dir string, want ...string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	nettest.Check(t, err)
	var names []string
	for _, e := range entries {
		names = append(names, e.Name())
	}
	if !slices.Equal(names, want) {
		t.Errorf("%s holds %q, want %q", dir, names, want)
	}
}

func TestAttachAndDetach(t *testing.T) {
	l := nettest.Pair(t, testenv.Options{}).A
	dir, run := withBPFFS(t, l.Host)
	nettest.Check(t, os.MkdirAll(dir+"/app/theirs", 0o700))
	run(exit.OK, "attach veth0 --pin $BPF/app").printed("veth0: attached in native mode\n")
	id := nettest.ProgramID(t, l)
	run(exit.OK, "attach veth0 --pin $BPF/app")
	run(exit.Failure, "attach veth0 --pin $BPF/other").said("another XDP program")
	run(exit.OK, "detach veth0 --pin $BPF/other").said("nothing to detach")

	e := dgramtest.Listen(t, l.Host, dgram.Config{Path: dgram.PathXDP, Pin: dir + "/app"}, nettest.IPv4.Addr(l, 9000))
	run(exit.Failure, "detach veth0 --pin $BPF/app").said("another process")
	nettest.Check(t, e.Close())
	if now := nettest.ProgramID(t, l); now != id || id == 0 {
		t.Errorf("the program was %d, and is %d", id, now)
	}
	run(exit.OK, "detach veth0 --pin $BPF/app").printed("veth0: detached\n")
	if nettest.Attached(t, l) {
		t.Error("still attached")
	}
	holds(t, dir+"/app", "theirs")
}

func TestAttachAndDetachTouchOnlyTheirSlot(t *testing.T) {
	l := nettest.Pair(t, testenv.Options{}).A
	dir, run := withBPFFS(t, l.Host)
	array, root := nettest.Root(t, l, dir+"/progs", ebpf.ProgramSpec{AttachType: ebpf.AttachXDP}), nettest.ProgramID(t, l)
	occupant := func(slot uint32) (id uint32) {
		if err := array.Lookup(slot, &id); !errors.Is(err, ebpf.ErrKeyNotExist) {
			nettest.Check(t, err)
		}
		return id
	}
	nettest.Check(t, array.Put(uint32(0), nettest.PassAll(t)))
	theirs := occupant(0)
	run(exit.Failure, "attach veth0 --pin $BPF/app --slot $BPF/progs:0").said(fmt.Sprint("another program, with ID ", theirs))
	run(exit.Failure, "attach veth0 --pin $BPF/app --slot $BPF/progs:4").said("slots 0 to 3")
	holds(t, dir+"/app")

	const ours = "veth0 --pin $BPF/app --slot $BPF/progs:3"
	run(exit.OK, "attach "+ours)
	run(exit.OK, "attach "+ours)
	run(exit.Failure, "detach veth0 --pin $BPF/app --slot $BPF/progs:0").said("not in that slot")
	if occupant(3) == 0 {
		t.Error("the slot is empty")
	}
	if run(exit.OK, "detach "+ours); occupant(3) != 0 {
		t.Error("the slot is still taken")
	}

	run(exit.OK, "attach "+ours)
	nettest.Check(t, array.Put(uint32(3), nettest.PassAll(t)))
	successor := occupant(3)
	run(exit.Failure, "attach "+ours).said("another program")
	run(exit.OK, "detach veth0 --pin $BPF/app")
	if occupant(0) != theirs || occupant(3) != successor || nettest.ProgramID(t, l) != root {
		t.Error("somebody else's program is gone")
	}
	holds(t, dir+"/app")
	_, err := os.Stat(dir + "/progs")
	nettest.Check(t, err)
}

func TestMistakesOfAttach(t *testing.T) {
	l := nettest.Pair(t, testenv.Options{}).A
	_, run := withBPFFS(t, l.Host)
	run(exit.Usage, "attach veth0").said("--pin")
	run(exit.Usage, "detach veth0 --pin $BPF/app --slot 3").said("programs:3")
	run(exit.Failure, "attach nope0 --pin $BPF/app").said("ip link")
	run(exit.Failure, "attach lo --pin $BPF/app").said("no Ethernet")
	run(exit.Failure, "attach veth0 --pin $BPF/app --slot $BPF/none:0").said("no such file")
	all := &net.IPNet{IP: net.IPv4zero, Mask: net.CIDRMask(0, 32)}
	nettest.Check(t, l.Host.Do(func() error {
		return netlink.XfrmPolicyAdd(&netlink.XfrmPolicy{Dir: netlink.XFRM_DIR_OUT, Src: all, Dst: all, Action: netlink.XFRM_POLICY_BLOCK})
	}))
	run(exit.Failure, "attach veth0 --pin $BPF/app --no-ipsec").said("ip xfrm policy")
	if nettest.Attached(t, l) {
		t.Error("a failed command has attached")
	}
}
