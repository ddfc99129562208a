package nettest

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/xdpfab/xdpfab/testenv"
)

// Shell runs a script inside h, as an operator would set the host up, and returns
// its output. The first command that fails, fails the test.
func Shell(t testing.TB, h *testenv.Host, script string) string {
	t.Helper()
	var out bytes.Buffer
	cmd := exec.Command("sh", "-ec", script)
	cmd.Stdout, cmd.Stderr = &out, &out
	// The lock of iptables-legacy would otherwise be the whole machine's.
	cmd.Env = append(os.Environ(), "XTABLES_LOCKFILE="+filepath.Join(t.TempDir(), "lock"), "PATH="+os.Getenv("PATH")+":/usr/sbin:/sbin")
	Check(t, h.Start(cmd))
	if err := cmd.Wait(); err != nil {
		t.Fatalf("%v: %s\nin the script (which may need iproute2, nftables or iptables):\n%s", err, &out, script)
	}
	return out.String()
}
