package testenv_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
)

const roleVar = "TESTENV_TEST_ROLE"

func TestMain(m *testing.M) {
	if role := os.Getenv(roleVar); role != "" {
		testenv.Main(child(role))
	}
	testenv.Main(m)
}

// child is a copy of the test binary that prints one line and waits to be killed.
type child string

func (c child) command() *exec.Cmd {
	cmd := exec.Command("/proc/self/exe")
	cmd.Env = append(os.Environ(), roleVar+"="+string(c))
	return cmd
}

func (c child) Run() int {
	line, err := interfaces()
	if c == "owner" {
		err = ownHost()
	}
	if err != nil {
		fmt.Println(err)
		return 1
	}
	fmt.Println(line)
	time.Sleep(time.Minute)
	return 0
}

var owned *testenv.Host

// ownHost moves veth0 to a new host, which a child holds too.
func ownHost() (err error) {
	if owned, err = testenv.NewHost(); err != nil {
		return err
	}
	grandchild := child("idle").command()
	if err := owned.Start(grandchild); err != nil {
		return err
	}
	bait, err := netlink.LinkByName("veth0")
	if err != nil {
		return err
	}
	return netlink.LinkSetNsPid(bait, grandchild.Process.Pid)
}

func interfaces() (string, error) {
	all, err := net.Interfaces()
	var up []string
	for _, i := range all {
		if i.Flags&net.FlagUp != 0 {
			up = append(up, i.Name)
		}
	}
	return strings.Join(up, " "), err
}

// firstLine starts cmd in h and returns what it says.
func firstLine(t *testing.T, h *testenv.Host, cmd *exec.Cmd) string {
	t.Helper()
	out, err := cmd.StdoutPipe()
	nettest.Check(t, err)
	nettest.Check(t, h.Start(cmd))
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	line, err := bufio.NewReader(out).ReadString('\n')
	if !errors.Is(err, io.EOF) {
		nettest.Check(t, err)
	}
	return strings.TrimSpace(line)
}

func withoutMarker(cmd *exec.Cmd) *exec.Cmd {
	cmd.Env = slices.DeleteFunc(cmd.Env, func(v string) bool { return strings.HasPrefix(v, "XDPFAB_TESTENV") })
	return cmd
}

func TestMainIsolatesOnce(t *testing.T) {
	nettest.NoLeaks(t)
	p := nettest.Pair(t, testenv.Options{})
	if got := firstLine(t, p.A.Host, withoutMarker(child("idle").command())); got != "lo" {
		t.Errorf("a new test binary sees %q, want lo alone", got)
	}
	if got := firstLine(t, p.A.Host, child("idle").command()); got != "lo veth0" {
		t.Errorf("a test's child sees %q, want its host's interfaces", got)
	}
}

func TestMainWithoutPrivileges(t *testing.T) {
	cmd := withoutMarker(child("idle").command())
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	out, err := cmd.CombinedOutput()
	if err == nil || strings.Count(string(out), "\n") != 1 || !strings.Contains(string(out), "go test -exec sudo") {
		t.Errorf("got %v and %q, want a failure with the remedy in one line", err, out)
	}
}

// A veth dies with the namespace of either end, so the end that is left shows
// when the killed process's host, and the child in it, have gone.
func TestNothingOutlivesSIGKILL(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	exists := func() bool {
		_, err := p.B.MAC()
		return err == nil
	}
	owner := child("owner").command()
	if got := firstLine(t, p.A.Host, owner); got != "lo veth0" || !exists() {
		t.Fatalf("the owner says %q, and the pair exists: %v", got, exists())
	}
	nettest.Check(t, owner.Process.Kill())
	nettest.Until(t, "the killed process's host to go", func() bool { return !exists() })
}

func TestDoLeavesTheHostAgain(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if got := nettest.In(t, p.A.Host, interfaces); got != "lo veth0" {
		t.Errorf("inside: %q", got)
	}
	func() {
		defer func() { _ = recover() }()
		_ = p.A.Host.Do(func() error { panic("inside") })
	}()
	if got, err := interfaces(); got != "lo" || err != nil {
		t.Errorf("after a panic inside: %q, %v", got, err)
	}
	nettest.Check(t, p.Close())
	if err := p.A.Host.Do(func() error { return nil }); !errors.Is(err, os.ErrClosed) {
		t.Errorf("Do on a closed host gave %v", err)
	}
}
