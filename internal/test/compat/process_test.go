package compat

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// A process writes to files, which the test can read while it runs. It is killed
// when its test ends, or when it hangs.
type process struct {
	*exec.Cmd
	t   *testing.T
	dir string
}

func start(t *testing.T, h *testenv.Host, program, args string) *process {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 3*nettest.Patience)
	p := &process{exec.CommandContext(ctx, program, strings.Fields(args)...), t, t.TempDir()}
	t.Cleanup(func() {
		cancel()
		_ = p.Wait() // the test may have waited
		if t.Failed() {
			t.Logf("%s: %v\n%.1000s%s", args, p.ProcessState, p.read("stdout"), p.read("stderr"))
		}
	})
	p.Stdout, p.Stderr = p.create("stdout"), p.create("stderr")
	nettest.Check(t, h.Start(p.Cmd))
	return p
}

func (p *process) create(name string) *os.File {
	f, err := os.Create(filepath.Join(p.dir, name))
	nettest.Check(p.t, err)
	p.t.Cleanup(func() { nettest.Check(p.t, f.Close()) })
	return f
}

func (p *process) read(name string) []byte {
	b, err := os.ReadFile(filepath.Join(p.dir, name))
	nettest.Check(p.t, err)
	return b
}

// await waits for text on either output.
func (p *process) await(text string) *process {
	p.t.Helper()
	nettest.Until(p.t, "the output to have "+text, func() bool {
		return bytes.Contains(append(p.read("stdout"), p.read("stderr")...), []byte(text))
	})
	return p
}

// output waits for the process to succeed, and returns its standard output.
func (p *process) output() []byte {
	p.t.Helper()
	nettest.Check(p.t, p.Wait())
	return p.read("stdout")
}
