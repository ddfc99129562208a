package main

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
)

const (
	restarts, workers = 20, 2
	// A restart counts only if this many requests were sent from the signal until the
	// successor had the fast path, and the kernel sockets carried some of them.
	leastInHandover = 500
	mostRestarts    = 3 * restarts
)

func TestRestartsLoseNothing(t *testing.T) { restartUnderLoad(t, func(*testenv.Link) {}) }

// restartUnderLoad calls check while each process serves, and after the last has ended.
func restartUnderLoad(t *testing.T, check func(*testenv.Link), args ...string) {
	pair := nettest.Pair(t, testenv.Options{Queues: workers})
	addr := nettest.IPv4.Addr(pair.A, 9000)
	// An unresolved neighbour has a short queue, which the first burst would overrun.
	probe := nettest.DialUDP(t, pair.A.Host, nettest.Echo(t, pair.B.Host, nettest.IPv4.Addr(pair.B, 7)))
	_, err := probe.Write([]byte("hello"))
	nettest.Check(t, err)
	nettest.Read(t, probe)

	s := start(t, pair.A.Host, append(args, "-listen", addr.String(), "-interface", pair.A.Name, "-workers", strconv.Itoa(workers))...)
	pids := []int{s.awaitSuccessor(0)}
	load := startLoad(t, pair.B.Host, addr)
	s.awaitFastPath(pids[0], workers)
	var during []int64
	for loaded := 0; ; {
		old := pids[len(pids)-1]
		check(pair.A)
		load.advance(t, rate/10)
		awaitRings(t, pair.A.Host)
		if loaded == restarts {
			break
		}
		if len(during) == mostRestarts {
			t.Fatalf("only %d restarts were under load; their requests were %v", loaded, during)
		}
		before, bySockets := load.sent.Load(), nettest.Counters(t, pair.A.Host).InDatagrams
		nettest.Check(t, syscall.Kill(old, syscall.SIGHUP))
		next := s.awaitSuccessor(old)
		s.awaitFastPath(next, workers)
		sent := load.sent.Load() - before
		s.awaitExit(old)
		if pids, during = append(pids, next), append(during, sent); sent >= leastInHandover && nettest.Counters(t, pair.A.Host).InDatagrams > bySockets {
			loaded++
		}
	}
	t.Logf("requests during each restart: %v", during)
	load.verify(t)
	metrics := scrape(t, pair.A.Host)
	for i := range workers {
		if want := fmt.Sprintf("xdpfab_fast_path{endpoint=\"%d\"} 1\n", i); !strings.Contains(metrics, want) {
			t.Errorf("no %q in %s", want, metrics)
		}
	}
	last := pids[len(pids)-1]
	nettest.Check(t, syscall.Kill(last, syscall.SIGTERM))
	s.awaitExit(last)
	check(pair.A)

	for _, pid := range pids {
		nettest.Until(t, "the last words", func() bool { return len(s.logged(pid, "closed")) == workers })
		var in, out uint64
		for _, e := range s.logged(pid, "closed") {
			in, out = in+e.Stats.Received-e.Stats.KernelReceived, out+e.Stats.Transmitted-e.Stats.KernelSent
		}
		if in < rate/10 || out == 0 {
			t.Errorf("the rings of process %d received %d and sent %d", pid, in, out)
		}
	}
}

// awaitRings waits until the rings of the serving process have carried their share. The
// fast path alone does not say so: requests queue behind the socket's until it is empty.
func awaitRings(t *testing.T, h *testenv.Host) {
	t.Helper()
	nettest.Until(t, "the rings carry requests and answers", func() bool {
		metrics := scrape(t, h)
		in := total(t, metrics, "received") - total(t, metrics, "kernel_received")
		out := total(t, metrics, "transmitted") - total(t, metrics, "kernel_sent")
		return in >= rate/10 && out > 0
	})
}

// total sums a counter over the workers.
func total(t *testing.T, metrics, counter string) (sum float64) {
	t.Helper()
	for i := range workers {
		_, rest, _ := strings.Cut(metrics, fmt.Sprintf("xdpfab_%s_total{endpoint=\"%d\"} ", counter, i))
		text, _, _ := strings.Cut(rest, "\n")
		n, err := strconv.ParseFloat(text, 64)
		nettest.Check(t, err)
		sum += n
	}
	return sum
}

func scrape(t *testing.T, h *testenv.Host) string {
	t.Helper()
	conn := nettest.In(t, h, func() (net.Conn, error) { return net.Dial("tcp", "127.0.0.1:9090") })
	defer conn.Close()
	client := http.Client{Timeout: nettest.Patience, Transport: &http.Transport{Dial: func(_, _ string) (net.Conn, error) { return conn, nil }}}
	response, err := client.Get("http://127.0.0.1:9090/metrics")
	nettest.Check(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	nettest.Check(t, err)
	return string(text)
}

func TestSystemdAcceptsTheUnit(t *testing.T) {
	unit, err := os.ReadFile("server.service")
	nettest.Check(t, err)
	name := filepath.Join(t.TempDir(), "server.service")
	nettest.Check(t, os.WriteFile(name, []byte(strings.ReplaceAll(string(unit), "/usr/local/bin/server", "/bin/true")), 0o644))
	if out, err := exec.CommandContext(t.Context(), "systemd-analyze", "verify", name).CombinedOutput(); err != nil || strings.Contains(string(out), "server.service") {
		t.Errorf("%v: %s", err, out)
	}
}
