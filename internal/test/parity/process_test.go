package parity

import (
	"bufio"
	"context"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
)

const (
	// serverVar makes the test binary an echo server at the address that it holds.
	serverVar = "XDPFAB_PARITY_SERVER"
	// dropVar has that server give up root once it is open.
	dropVar = "XDPFAB_PARITY_DROP"
)

func serverMain(address string) int {
	e, err := dgram.Config{Interface: "veth0"}.Listen(context.Background(), "udp", address)
	if err == nil && os.Getenv(dropVar) != "" {
		err = syscall.Setuid(65534)
	}
	if err == nil {
		fmt.Printf("open: %+v\n", e.Info())
	}
	for buf := make([]byte, 2048); err == nil; {
		n, from, failure := e.ReadFromUDPAddrPort(buf)
		if err = failure; err == nil {
			_, _ = e.WriteToUDPAddrPort(buf[:n], from) // a rule may forbid it
		}
	}
	fmt.Println(err)
	return 1
}

var users atomic.Uint32

// capableUser has the documented capabilities. Each is a new user, because locked
// memory is counted by user and given back late.
func capableUser() *syscall.SysProcAttr {
	id := 40000 + (uint32(os.Getpid())*32+users.Add(1))%10000
	return &syscall.SysProcAttr{
		Credential:  &syscall.Credential{Uid: id, Gid: id},
		AmbientCaps: []uintptr{unix.CAP_NET_RAW, unix.CAP_NET_ADMIN, unix.CAP_BPF, unix.CAP_DAC_READ_SEARCH},
	}
}

// asker asks an echo server.
type asker struct {
	*world
	peer conn
	to   netip.AddrPort
}

func (w *world) asker(from, to string) asker {
	return asker{w, nettest.ListenUDP(w.t, w.b, w.address(from)), w.address(to)}
}

// spawn starts an echo server at A:7001 in another process.
func (w *world) spawn(as *syscall.SysProcAttr, env ...string) asker {
	w.t.Helper()
	a := w.asker("B:9000", "A:7001")
	cmd := exec.Command("/proc/self/exe") // as the binary's folder may be closed to other users
	cmd.Env, cmd.Stderr, cmd.SysProcAttr = append(append(os.Environ(), env...), serverVar+"="+a.to.String()), os.Stderr, as
	out, err := cmd.StdoutPipe()
	check(w.t, err)
	check(w.t, w.a.Start(cmd))
	w.t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	line, _ := bufio.NewReader(out).ReadString('\n')
	if w.t.Log(line); !strings.HasPrefix(line, "open") {
		w.t.FailNow()
	}
	return a
}

// echoes asks n times, and counts the answers.
func (a asker) echoes(n int, wait time.Duration) (answers int) {
	a.t.Helper()
	buf := make([]byte, 64)
	for range n {
		_, err := a.peer.WriteToUDPAddrPort(buf, a.to)
		check(a.t, err)
		check(a.t, a.peer.SetReadDeadline(time.Now().Add(wait)))
		if _, _, err := a.peer.ReadFromUDPAddrPort(buf); err == nil {
			answers++
		} else if wait == nettest.Patience {
			a.t.Fatalf("no answer: %v", err)
		}
	}
	return answers
}

func (a asker) reachesTheRings() {
	a.t.Helper()
	nettest.Until(a.t, "echoes that the kernel does not count", func() bool {
		before := nettest.Counters(a.t, a.a)
		a.echoes(rounds, nettest.Patience)
		return nettest.Counters(a.t, a.a) == before
	})
}

func (a asker) isBlocked() {
	a.t.Helper()
	if n := a.echoes(rounds, brief) + a.echoes(1, 5*quiet); n > 0 {
		a.t.Fatalf("%d answers came through the firewall", n)
	}
}

func (a asker) getsBlocked() {
	a.t.Helper()
	nettest.Until(a.t, "the answers to stop", func() bool {
		time.Sleep(quiet)
		return a.echoes(3, 5*quiet) == 0
	})
	a.isBlocked()
}

func eachWorld(t *testing.T, fn func(*world)) {
	t.Parallel()
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		t.Parallel()
		fn(newWorld(t, f))
	})
}

func TestNonRoot(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ host, ban string }{
		"no rules": {"", `chain filter input 0 drop`},
		"stateful": {stateful, `nft insert rule inet t input drop`},
		"legacy":   {`$LEGACY -L -n`, `$LEGACY -P INPUT DROP`},
	} {
		t.Run(name, func(t *testing.T) {
			eachWorld(t, func(w *world) {
				w.run(w.a, c.host)
				a := w.spawn(capableUser())
				a.reachesTheRings()
				w.run(w.a, c.ban)
				a.getsBlocked()
			})
		})
	}
	t.Run("legacy drop from the start", func(t *testing.T) {
		eachWorld(t, func(w *world) {
			w.run(w.a, `$LEGACY -P INPUT DROP`)
			user := capableUser()
			user.AmbientCaps = user.AmbientCaps[:3] // so that it cannot list the tables
			w.spawn(user).isBlocked()
		})
	})
}

func TestProcessThatGaveUpRoot(t *testing.T) {
	t.Parallel()
	for name, ban := range map[string]string{"nftables": `chain filter input 0 drop`, "legacy": `$LEGACY -P INPUT DROP`} {
		t.Run(name, func(t *testing.T) {
			eachWorld(t, func(w *world) {
				a := w.spawn(nil, dropVar+"=1")
				a.reachesTheRings()
				w.run(w.a, ban)
				a.getsBlocked()
			})
		})
	}
}

// This is what systemd's IPAddressDeny does. The cgroup is new, and holds only the server.
func TestCgroupProgramDrops(t *testing.T) {
	eachWorld(t, func(w *world) {
		mount := w.run(w.a, `awk '$3 == "cgroup2" { print $2; exit }' /proc/mounts`)
		if mount == "" {
			w.t.Fatal("this test needs cgroup2 mounted")
		}
		folder, err := os.MkdirTemp(strings.TrimSpace(mount), "xdpfab-test")
		check(w.t, err)
		w.t.Cleanup(func() { check(w.t, os.Remove(folder)) })
		cgroup, err := os.Open(folder)
		check(w.t, err)
		defer cgroup.Close()
		deny, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.CGroupSKB, Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, 0), asm.Return()}})
		check(w.t, err)
		defer deny.Close()
		attachment, err := link.AttachCgroup(link.CgroupOptions{Path: folder, Attach: ebpf.AttachCGroupInetIngress, Program: deny})
		check(w.t, err)
		defer attachment.Close()

		a := w.spawn(&syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: int(cgroup.Fd())})
		a.isBlocked()
		check(w.t, attachment.Detach())
		a.reachesTheRings()
	})
}
