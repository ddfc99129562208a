package live

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"sync/atomic"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/testenv"
)

// childVar makes the test binary an echo server. It holds a job as JSON.
const childVar = "XDPFAB_LIVETEST_CHILD"

type job struct {
	Path      dgram.Path
	Interface string
	Addr      netip.AddrPort
	Memlock   uint64 // 0 leaves the limit as it is
	Pin       string
	Firewall  dgram.Firewall
	Become    int        // once open, it takes this user ID and keeps only CAP_NET_RAW
	Files     []*os.File `json:"-"` // its descriptors from 3 on
}

// A child prints one report when it has opened, and one when its input ends.
type report struct {
	Err   string
	Info  dgram.Info
	Stats dgram.Stats
}

func childMain(text string) int {
	var j job
	must(json.Unmarshal([]byte(text), &j))
	if j.Memlock > 0 {
		must(unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: j.Memlock, Max: j.Memlock}))
	}
	out := json.NewEncoder(os.Stdout)
	e, err := dgram.Config{Path: j.Path, Interface: j.Interface, Pin: j.Pin, Firewall: j.Firewall}.Listen(context.Background(), "udp", j.Addr.String())
	if err != nil {
		must(out.Encode(report{Err: err.Error()}))
		return 1
	}
	if j.Become != 0 {
		must(dropPrivileges(j.Become))
	}
	must(out.Encode(report{Info: e.Info()}))
	served := background(func() error { return serve(e) })
	_, err = io.Copy(io.Discard, os.Stdin)
	r := report{Info: e.Info()}
	err = errors.Join(err, e.Close())
	if end := <-served; err != nil || !errors.Is(end, net.ErrClosed) {
		r.Err = errors.Join(err, end).Error()
	}
	r.Stats = e.Stats()
	must(out.Encode(r))
	return 0
}

type child struct {
	cmd    *exec.Cmd
	in     io.Closer
	out    *json.Decoder
	opened report
}

var users atomic.Uint32

// user is someone without privileges but caps. Each is a new one, because
// locked memory is counted by user and given back late.
func user(caps ...uintptr) *syscall.SysProcAttr {
	id := 50000 + (uint32(os.Getpid())*32+users.Add(1))%10000
	return &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: id, Gid: id}, AmbientCaps: caps}
}

// spawn starts an echo server in another process, as root if as is nil.
func spawn(t *testing.T, h *testenv.Host, j job, as *syscall.SysProcAttr) *child {
	t.Helper()
	text, err := json.Marshal(j)
	check(t, err)
	// By this name, because the binary's directory may be closed to other users.
	cmd := exec.Command("/proc/self/exe")
	cmd.Env, cmd.Stderr, cmd.SysProcAttr = append(os.Environ(), childVar+"="+string(text)), os.Stderr, as
	cmd.ExtraFiles = j.Files
	in, err := cmd.StdinPipe()
	check(t, err)
	out, err := cmd.StdoutPipe()
	check(t, err)
	check(t, h.Start(cmd))
	c := &child{cmd: cmd, in: in, out: json.NewDecoder(out)}
	t.Cleanup(c.kill)
	c.opened = c.next(t)
	return c
}

func (c *child) next(t *testing.T) (r report) {
	t.Helper()
	check(t, await(t, background(func() error { return c.out.Decode(&r) })))
	return r
}

// runsOn fails unless the child opened on path.
func (c *child) runsOn(t *testing.T, path dgram.Path) {
	t.Helper()
	if c.opened.Err != "" || c.opened.Info.Path != path {
		t.Fatalf("the child reports %+v, want the path %v", c.opened, path)
	}
}

// stop has the child close its endpoint, and returns the counters.
func (c *child) stop(t *testing.T) dgram.Stats {
	t.Helper()
	check(t, c.in.Close())
	r := c.next(t)
	if r.Err != "" {
		t.Fatal(r.Err)
	}
	return r.Stats
}

func (c *child) kill() {
	_ = c.cmd.Process.Kill() // it may have ended
	_ = c.cmd.Wait()
}
