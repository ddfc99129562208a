package setup

import (
	"bytes"
	"os/exec"
	"strconv"
	"testing"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/release"
	"github.com/xdpfab/xdpfab/testenv"
)

// Packed messages of 16 to 256 bytes on the kernel path, with both ends built from the
// first release, which does not pad, and from today's tree. The target is 3.
func BenchmarkPackedMixedSizes(b *testing.B) {
	const target = 3
	p := nettest.Pair(b, testenv.Options{})
	rate := func(tree release.Tree) func() float64 {
		program, addr := tree.Program(b, "testdata/packed/main.go"), nettest.IPv4.Addr(p.B, port).String()
		return func() float64 {
			var out bytes.Buffer
			receiver := exec.CommandContext(b.Context(), program, "receive", addr)
			sender := exec.CommandContext(b.Context(), program, "send", addr)
			receiver.Stdout, receiver.Stderr, sender.Stderr = &out, b.Output(), b.Output()
			nettest.Check(b, p.B.Host.Start(receiver))
			nettest.Check(b, p.A.Host.Start(sender))
			nettest.Check(b, sender.Wait())
			nettest.Check(b, receiver.Wait())
			perSecond, err := strconv.ParseFloat(out.String(), 64)
			nettest.Check(b, err)
			return perSecond
		}
	}
	old, today := rate(release.Checkout(b, release.First)), rate(release.Current(b))
	if ratio := rivals(b, [2]string{"first", "today"}, [2]func() float64{old, today}); ratio < target {
		b.Errorf("%.2f times the first release's rate, and the target is %v", ratio, target)
	}
}
