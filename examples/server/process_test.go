package main

import (
	"bufio"
	"encoding/json"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
)

// With asServer in its environment, the test binary is the server. The value is a
// folder to have bpffs on, in the server's own mount namespace.
const asServer = "XDPFAB_TEST_AS_SERVER"

func TestMain(m *testing.M) {
	folder := os.Getenv(asServer)
	if folder == "" {
		testenv.Main(m)
	}
	var fs unix.Statfs_t
	if err := unix.Statfs(folder, &fs); err != nil || fs.Type != unix.BPF_FS_MAGIC {
		if err := unix.Mount("bpf", folder, "bpf", 0, ""); err != nil {
			log.Fatal(err)
		}
	}
	go func() { // no successor outlives the test
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
	main()
}

// entry is a line of the log.
type entry struct {
	Msg, Path   string
	PID, Worker int
	Stats       dgram.Stats
	text        string
}

// service is a server and its successors.
type service struct {
	t       *testing.T
	pidFile string

	mu  sync.Mutex
	log []entry
}

// start runs the server in h. In args, $BPF stands for a folder on bpffs.
func start(t *testing.T, h *testenv.Host, args ...string) *service {
	// As systemd does, this process inherits each successor.
	nettest.Check(t, unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
	s, bpffs := &service{t: t, pidFile: filepath.Join(t.TempDir(), "pid")}, t.TempDir()
	self, err := os.Executable()
	nettest.Check(t, err)
	cmd := exec.Command(self, "-pid-file", s.pidFile)
	for _, arg := range args {
		cmd.Args = append(cmd.Args, strings.ReplaceAll(arg, "$BPF", bpffs))
	}
	cmd.Env = append(os.Environ(), asServer+"="+bpffs, "GORACE=atexit_sleep_ms=0")
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNS}
	leash, err := cmd.StdinPipe()
	nettest.Check(t, err)
	output, err := cmd.StderrPipe()
	nettest.Check(t, err)
	nettest.Check(t, h.Start(cmd))
	// The mounts, and so the pins, outlast the last server, as a host's would.
	mounts, err := os.Open("/proc/" + strconv.Itoa(cmd.Process.Pid) + "/ns/mnt")
	nettest.Check(t, err)
	var reading sync.WaitGroup
	reading.Go(func() {
		for lines := bufio.NewScanner(output); lines.Scan(); {
			e := entry{text: lines.Text()}
			_ = json.Unmarshal(lines.Bytes(), &e) // a panic is no JSON
			s.mu.Lock()
			s.log = append(s.log, e)
			s.mu.Unlock()
		}
	})
	t.Cleanup(func() {
		_ = leash.Close()
		reading.Wait()
		_ = mounts.Close()
		_ = cmd.Wait() // awaitExit may have done so
		if t.Failed() {
			for _, e := range s.log {
				t.Log(e.text)
			}
		}
	})
	return s
}

// logged returns what a process has logged with that message.
func (s *service) logged(pid int, msg string) []entry {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.log), func(e entry) bool { return e.PID != pid || e.Msg != msg })
}

// awaitSuccessor returns the ID of the next process that is ready.
func (s *service) awaitSuccessor(old int) (pid int) {
	s.t.Helper()
	nettest.Until(s.t, "a new process in the PID file", func() bool {
		text, _ := os.ReadFile(s.pidFile)
		pid, _ = strconv.Atoi(string(text))
		return pid != 0 && pid != old && len(s.logged(pid, "ready")) > 0
	})
	return pid
}

func (s *service) awaitFastPath(pid, workers int) {
	s.t.Helper()
	nettest.Until(s.t, "every worker to be on the fast path", func() bool {
		paths := make([]string, workers)
		for _, e := range s.logged(pid, "path") {
			paths[e.Worker] = e.Path
		}
		return slices.Equal(paths, slices.Repeat([]string{"xdp"}, workers))
	})
}

func (s *service) awaitExit(pid int) {
	s.t.Helper()
	var status unix.WaitStatus
	nettest.Until(s.t, "the process to end", func() bool {
		got, _ := unix.Wait4(pid, &status, unix.WNOHANG, nil)
		return got == pid
	})
	if status != 0 {
		s.t.Fatalf("process %d ended with the status %#x", pid, status)
	}
}
