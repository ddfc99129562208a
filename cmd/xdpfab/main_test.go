package main

import (
	"bytes"
	"context"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
)

// With asTool in its environment, the test binary is the tool.
const asTool = "XDPFAB_TEST_AS_TOOL"

func TestMain(m *testing.M) {
	if os.Getenv(asTool) != "" {
		main()
	}
	testenv.Main(m)
}

// output is what a process has written so far.
type output struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buf.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buf.String()
}

// A process is killed when its test ends, or when it outlasts all patience.
type process struct {
	*exec.Cmd
	t              *testing.T
	stdout, stderr output
}

func program(t *testing.T, name string, args ...string) *process {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 3*nettest.Patience)
	p := &process{Cmd: exec.CommandContext(ctx, name, args...), t: t}
	p.Stdout, p.Stderr, p.SysProcAttr = &p.stdout, &p.stderr, &syscall.SysProcAttr{}
	t.Cleanup(func() {
		cancel()
		_ = p.Wait()
		if t.Failed() {
			t.Logf("%q: %v\n%.2000s%s", p.Args, p.ProcessState, &p.stdout, &p.stderr)
		}
	})
	return p
}

func xdpfab(t *testing.T, args ...string) *process {
	t.Helper()
	p := program(t, "/proc/self/exe", args...)
	p.Env = append(os.Environ(), asTool+"=1", "GORACE=atexit_sleep_ms=0")
	return p
}

// tool runs xdpfab in h to its end, and requires the exit code.
func tool(t *testing.T, h *testenv.Host, code int, args ...string) *process {
	t.Helper()
	return xdpfab(t, args...).in(h).exits(code)
}

func (p *process) reading(input string) *process {
	p.Stdin = strings.NewReader(input)
	return p
}

func (p *process) pipe() io.WriteCloser {
	p.t.Helper()
	w, err := p.StdinPipe()
	nettest.Check(p.t, err)
	return w
}

// asNobody leaves the process no capabilities but these.
func (p *process) asNobody(caps ...uintptr) *process {
	const nobody = 65534
	p.SysProcAttr.Credential, p.SysProcAttr.AmbientCaps = &syscall.Credential{Uid: nobody, Gid: nobody}, caps
	return p
}

func (p *process) in(h *testenv.Host) *process {
	p.t.Helper()
	nettest.Check(p.t, h.Start(p.Cmd))
	return p
}

func (p *process) exits(code int) *process {
	p.t.Helper()
	_ = p.Wait()
	if p.ProcessState.ExitCode() != code {
		p.t.Fatalf("%q: %v, want exit code %d", p.Args, p.ProcessState, code)
	}
	return p
}

func (p *process) interrupt() *process {
	p.t.Helper()
	nettest.Check(p.t, p.Process.Signal(os.Interrupt))
	return p
}

// awaits waits for text on either output.
func (p *process) awaits(text string) *process {
	p.t.Helper()
	nettest.Until(p.t, "the output to have "+text, func() bool {
		return strings.Contains(p.stdout.String()+p.stderr.String(), text)
	})
	return p
}

// said requires an ended process to have written each text on either output.
func (p *process) said(texts ...string) *process {
	p.t.Helper()
	for _, text := range texts {
		if !strings.Contains(p.stdout.String()+p.stderr.String(), text) {
			p.t.Errorf("%q did not say %q", p.Args, text)
		}
	}
	return p
}

func (p *process) printed(want string) {
	p.t.Helper()
	if got := p.stdout.String(); got != want {
		p.t.Errorf("%q printed %d bytes, %.100q; want %d, %.100q", p.Args, len(got), got, len(want), want)
	}
}
