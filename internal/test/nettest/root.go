package nettest

import (
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"

	"github.com/xdpfab/xdpfab/testenv"
)

// The program of Root drops frames that are longer than RootLimit, and hands the
// others to the program at RootSlot.
const (
	RootLimit = 1000
	RootSlot  = 3
)

const xdpDrop, xdpPass = 1, 2

// Root attaches somebody else's XDP program to l, loaded with spec's Flags and
// AttachType. It returns its tail-call array, which it pins at path.
func Root(t testing.TB, l *testenv.Link, path string, spec ebpf.ProgramSpec) *ebpf.Map {
	t.Helper()
	array, err := ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.ProgramArray, KeySize: 4, ValueSize: 4, MaxEntries: RootSlot + 1})
	Check(t, err)
	t.Cleanup(func() { Check(t, array.Close()) })
	Check(t, array.Pin(path))
	spec.Instructions = asm.Instructions{
		asm.Mov.Reg(asm.R6, asm.R1),
		asm.FnXdpGetBuffLen.Call(),
		asm.JGT.Imm(asm.R0, RootLimit, "drop"),
		asm.Mov.Reg(asm.R1, asm.R6),
		asm.LoadMapPtr(asm.R2, array.FD()),
		asm.Mov.Imm(asm.R3, RootSlot),
		asm.FnTailCall.Call(),
		asm.Mov.Imm(asm.R0, xdpPass),
		asm.Return(),
		asm.Mov.Imm(asm.R0, xdpDrop).WithSymbol("drop"),
		asm.Return(),
	}
	prog := loadXDP(t, spec)
	attachment := In(t, l.Host, func() (link.Link, error) {
		return link.AttachXDP(link.XDPOptions{Program: prog, Interface: l.Index, Flags: link.XDPDriverMode})
	})
	t.Cleanup(func() { Check(t, attachment.Close()) })
	return array
}

// PassAll returns an XDP program that leaves every frame to the kernel.
func PassAll(t testing.TB) *ebpf.Program {
	t.Helper()
	return loadXDP(t, ebpf.ProgramSpec{AttachType: ebpf.AttachXDP, Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, xdpPass), asm.Return()}})
}

func loadXDP(t testing.TB, spec ebpf.ProgramSpec) *ebpf.Program {
	t.Helper()
	spec.Name, spec.Type, spec.License = "neighbour", ebpf.XDP, "MIT"
	prog, err := ebpf.NewProgram(&spec)
	Check(t, err)
	t.Cleanup(func() { Check(t, prog.Close()) })
	return prog
}

// ProgramID returns the ID of l's XDP program, or 0.
func ProgramID(t testing.TB, l *testenv.Link) uint32 {
	t.Helper()
	dev, err := l.Host.Netlink().LinkByIndex(l.Index)
	Check(t, err)
	if xdp := dev.Attrs().Xdp; xdp != nil {
		return xdp.ProgId
	}
	return 0
}
