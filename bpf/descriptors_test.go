package bpf

import (
	"errors"
	"os"
	"os/exec"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
)

// The loader keeps what its first probes find, so the test needs a process of its own.
func TestFirstLoadWithTooFewDescriptors(t *testing.T) {
	const insideVar = "XDPFAB_BPFTEST_FIRST_LOAD"
	if os.Getenv(insideVar) == "" {
		cmd := exec.Command("/proc/self/exe", "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), insideVar+"=1")
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, output)
		}
		return
	}
	l := nettest.Pair(t, testenv.Options{}).A
	var p *Program
	for spare := 0; p == nil; spare++ {
		feed := nettest.Starve(t, spare)
		var err error
		p, err = Load(8)
		feed()
		if err != nil && (!errors.Is(err, unix.EMFILE) || spare == 100) {
			t.Fatalf("with %d descriptors: %v", spare, err)
		}
	}
	defer p.Close()
	nettest.Check(t, errors.Join(p.Steer(rule(local4, 0)), attach(l, p, false)))
	if s := nettest.In(t, l.Host, func() (Status, error) { return Inspect(l.Index) }); len(s.Rules) != 1 {
		t.Errorf("Inspect says %+v", s)
	}
}
