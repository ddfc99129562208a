package main

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
)

// envAskHook makes a child of the tests print why it may not use the rings on that address.
const envAskHook = "XDPFAB_ASK_HOOK"

// testHook needs a kernel with nfnetlink_hook, as a process without CAP_SYS_ADMIN has no
// other way to see the program.
func (b bench) testHook(t *testing.T) {
	drop, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Type: ebpf.Netfilter, AttachType: ebpf.AttachNetfilter, Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, 0), asm.Return()},
	})
	if errors.Is(err, unix.EINVAL) {
		t.Log("this kernel has no BPF programs for netfilter")
		return
	}
	nettest.Check(t, err)
	defer func() { nettest.Check(t, drop.Close()) }()
	for hook, inTheWay := range map[link.NetfilterInetHook]bool{unix.NF_INET_LOCAL_IN: true, unix.NF_INET_FORWARD: false} {
		b.awaitLink(t)
		l := nettest.In(t, b.link.Host, func() (link.Link, error) {
			return link.AttachNetfilter(link.NetfilterOptions{Program: drop, ProtocolFamily: unix.NFPROTO_IPV4, Hook: hook, Priority: 1})
		})
		var said strings.Builder
		child := exec.Command("/init")
		child.Env, child.Stdout = append(os.Environ(), envAskHook+"="+b.local(nettest.IPv4).String()), &said
		nettest.Check(t, b.link.Host.Start(child))
		nettest.Check(t, errors.Join(child.Wait(), l.Close()))
		if got := said.String(); inTheWay && !strings.Contains(got, "netfilter hook") || !inTheWay && got != "" {
			t.Errorf("with a program on hook %d, a user's endpoint says %q", hook, got)
		}
	}
}

// openAsUser opens and closes an endpoint without CAP_SYS_ADMIN.
func openAsUser(config dgram.Config, address string) error {
	header, caps := &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, new([2]unix.CapUserData)
	if err := unix.Capget(header, &caps[0]); err != nil {
		return err
	}
	caps[0].Effective &^= 1 << unix.CAP_SYS_ADMIN
	if _, _, errno := syscall.AllThreadsSyscall(unix.SYS_CAPSET, uintptr(unsafe.Pointer(header)), uintptr(unsafe.Pointer(caps)), 0); errno != 0 {
		return errno
	}
	e, err := config.Listen(context.Background(), "udp", address)
	if err != nil {
		return err
	}
	return e.Close()
}
