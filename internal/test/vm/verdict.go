package vm

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/xdpfab/xdpfab/internal/test/vm/rig"
)

// errNoInit is the only failure that is retried: no code of ours has run.
var errNoInit = errors.New("the boot never reached init")

var (
	// The kernel prefixes its lines with their level, and 4 is a warning.
	warning = regexp.MustCompile(`^<[0-4]>`)
	// While booting, a kernel warns of things like CPU flaws. Only these count there.
	splat = regexp.MustCompile(`WARNING: |BUG: |Oops|Call Trace:`)
	// The guest's own end, and what an emulator on shared cores does to its clocks.
	harmless = regexp.MustCompile(`reboot: |hrtimer: interrupt took|clocksource: |tsc: |TSC found unstable|sched: DL replenish lagged|increased min_delta_ns|NOHZ tick-stop error|hogged CPU for`)
	// How drivers turn down a program at a jumbo MTU, which only trying can find out.
	refusal = regexp.MustCompile(`XDP requires MTU less than|XDP RX buffer size \d+ is too small for the frame size`)
	// What the bonds' tests cause: virtio-net with one queue, members that come and go, and igb's
	// reset when it loses its carrier with frames to send.
	bonding = regexp.MustCompile(`will operate in a slower locked tx mode|is still in use by bond|speed changed to 0 on port|Found an uninitialized port|near\d: Reset adapter|No 802\.3ad response from the link partner`)
)

// verdict judges a boot by its transcript. QEMU's exit status says nothing: it
// is 0 after a panic too.
func verdict(transcript string) error {
	if !strings.Contains(transcript, rig.MarkInit) {
		return errNoInit
	}
	var started, passed bool
	var failed []string
	for line := range strings.Lines(transcript) {
		line = strings.TrimSpace(line)
		switch {
		case strings.HasSuffix(line, rig.MarkInit):
			started = true
		case line == rig.MarkPass:
			passed = true
		case strings.HasPrefix(line, "--- FAIL: "):
			failed = append(failed, strings.Fields(line)[2])
		case warning.MatchString(line) && (splat.MatchString(line) || started && !harmless.MatchString(line) && !refusal.MatchString(line) && !bonding.MatchString(line)):
			return fmt.Errorf("the kernel warned: %s", line)
		}
	}
	switch {
	case len(failed) > 0:
		return fmt.Errorf("tests failed: %s", strings.Join(failed, ", "))
	case !passed:
		return errors.New("the guest did not report a pass")
	}
	return nil
}
