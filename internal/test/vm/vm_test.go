package vm

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/xdpfab/xdpfab/internal/test/vm/rig"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestVerdict(t *testing.T) {
	const (
		boot = "<4>[    1.028206] mtrr: your CPUs had inconsistent fixed MTRR settings\n"
		up   = boot + "<12>[    2.546790] " + rig.MarkInit + "\n"
		pass = "--- PASS: Payloads (4.46s)\n" + rig.MarkPass + "\n<0>[    8.356733] reboot: Restarting system\n"
		warn = "<4>[    5.000000] WARNING: CPU: 1 PID: 7 at net/core/xdp.c:1\n"
	)
	for name, c := range map[string]struct{ transcript, want string }{
		"pass":               {up + pass, "<nil>"},
		"slow host":          {up + "<4>[    3.1] hrtimer: interrupt took 9 ns\n" + pass, "<nil>"},
		"refused program":    {up + "<4>[    4.0] virtio_net virtio0 nic: XDP requires MTU less than 4064\n" + pass, "<nil>"},
		"panic before init":  {boot + "<0>[    1.5] Kernel panic - not syncing\n", errNoInit.Error()},
		"panic after init":   {up + "<0>[    3.5] Kernel panic - not syncing\n", "the kernel warned"},
		"splat before init":  {warn + up + pass, "the kernel warned"},
		"splat after a pass": {up + pass + warn, "the kernel warned"},
		"a driver's error":   {up + "<3>[    4.0] igb 0000:00:01.0: Detected Tx Unit Hang\n" + pass, "the kernel warned"},
		"no marker":          {up + "PASS\n", "did not report a pass"},
		"failed test":        {up + "--- FAIL: VLAN (1.00s)\n    --- FAIL: VLAN/tagged (1.00s)\n", "tests failed: VLAN, VLAN/tagged"},
	} {
		if got := fmt.Sprint(verdict(c.transcript)); !strings.Contains(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestOnlyABootWithoutInitIsRetried(t *testing.T) {
	failed := errors.New("tests failed")
	for _, outcomes := range [][]error{{nil}, {failed}, {errNoInit, nil}, {errNoInit, failed}, {errNoInit, errNoInit, errNoInit}} {
		boots := 0
		err := untilInit(func() error { boots++; return outcomes[boots-1] })
		if boots != len(outcomes) || !errors.Is(err, outcomes[boots-1]) {
			t.Errorf("%v: got %v after %d boots", outcomes, err, boots)
		}
	}
}

func TestSelect(t *testing.T) {
	for patterns, want := range map[string]string{
		"zero-copy":                     "[newest/virtio-net/zero-copy newest/igb/zero-copy]",
		"6.1/copy":                      "[6.1/virtio-net/copy 6.1/igb/copy]",
		"newest/generic 6.12/igb/copy":  "[6.12/igb/copy newest/e1000e/generic]",
		"6.1/igb/copy 6.1/igb/zerocopy": `no run matches "6.1/igb/zerocopy": -list shows them`,
	} {
		runs, err := Select(strings.Fields(patterns))
		got := fmt.Sprint(runs)
		if err != nil {
			got = err.Error()
		}
		if got != want {
			t.Errorf("%s: got %s, want %s", patterns, got, want)
		}
	}
}
