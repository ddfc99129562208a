package crowd

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/framed/wire"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// With serverKind in its environment, the test binary is a server. In the clients' process
// it would have to wait its turn behind thousands of their goroutines.
const serverKind = "XDPFAB_TEST_SERVER"

var servers = map[string]dgram.Config{
	"auto":   {},
	"kernel": {Path: dgram.PathKernel},
	"xdp":    {Path: dgram.PathXDP},
}

// serveUntilEOF reads all that its peers send, until its standard input ends.
func serveUntilEOF(c dgram.Config) error {
	ln, err := c.ListenFramed(context.Background(), "udp", "198.18.0.2:5301")
	if err != nil {
		return err
	}
	var received atomic.Int64
	go func() {
		for {
			e, err := ln.AcceptEndpoint(context.Background())
			if err != nil {
				return
			}
			go func() {
				for err == nil {
					_, err = e.Recv(func(dgram.Message) { received.Add(1) })
				}
			}()
		}
	}()
	fmt.Println("listening")
	_, err = io.Copy(io.Discard, os.Stdin)
	fmt.Printf("%d messages; %+v\n", received.Load(), ln.Stats())
	return err
}

// startServer returns once a server in h listens. stop ends it, and returns its account.
func startServer(t testing.TB, h *testenv.Host, kind string) (server *os.Process, stop func() string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe")
	cmd.Env = append(os.Environ(), serverKind+"="+kind, "GORACE=atexit_sleep_ms=0")
	cmd.Stderr = os.Stderr
	in, err := cmd.StdinPipe()
	nettest.Check(t, err)
	out, err := cmd.StdoutPipe()
	nettest.Check(t, err)
	nettest.Check(t, h.Start(cmd))
	lines := bufio.NewScanner(out)
	lines.Scan()
	return cmd.Process, func() string {
		nettest.Check(t, in.Close())
		lines.Scan()
		nettest.Check(t, cmd.Wait())
		return lines.Text()
	}
}

// callAtOnce has clients wait for a server, and send one message each as soon as that is
// there. It returns how many were not delivered.
func callAtOnce(t testing.TB, kind string, clients int, patience time.Duration) (lost int) {
	t.Helper()
	p := nettest.Pair(t, testenv.Options{})
	callers := make([]*dgram.Endpoint, clients)
	for i := range callers {
		callers[i] = dgramtest.Dial(t, p.A.Host, dgram.Config{Path: dgram.PathKernel, Framed: true, ConfirmTimeout: patience}, nettest.IPv4.Addr(p.B, 5301))
	}
	_, stop := startServer(t, p.B.Host, kind)
	start := time.Now()
	for _, e := range callers {
		_, err := e.Send([]byte("first"), dgram.DeliveryComplete)
		nettest.Check(t, err)
	}
	failures := map[string]int{}
	for _, e := range callers {
		c := dgramtest.Completions(t, e, 1)[0]
		for c.Seq == 0 { // the port was closed
			c = dgramtest.Completions(t, e, 1)[0]
		}
		if c.Err != nil {
			failures[fmt.Sprintf("%.27v", c.Err)]++
			lost++
		}
	}
	t.Logf("%d clients took %v; failures: %v; the server: %s", clients, time.Since(start), failures, stop())
	for _, e := range callers {
		nettest.Check(t, e.Abort())
	}
	return lost
}

func TestClientsCallAtOnce(t *testing.T) {
	for kind, clients := range map[string]int{"kernel": 2000, "xdp": 3000} { // which is more than a ring holds
		if lost := callAtOnce(t, kind, clients, nettest.Patience/2); lost > 0 {
			t.Errorf("%s: %d clients lost their first message", kind, lost)
		}
	}
}

func TestListenerThatIsBehindAnswersNoRepeats(t *testing.T) {
	const repeats = 500
	p := nettest.Pair(t, testenv.Options{})
	server, stop := startServer(t, p.B.Host, "kernel")
	defer stop()
	c := nettest.DialUDP(t, p.A.Host, nettest.IPv4.Addr(p.B, 5301))
	hello := func(id uint32) {
		_, err := c.Write(wire.AppendHandshake(nil, wire.Hello, 0, id, 0))
		nettest.Check(t, err)
	}
	answered := func() uint32 {
		data, _ := nettest.Read(t, c)
		cookie, err := wire.Parse(data)
		nettest.Check(t, err)
		return cookie.ID
	}
	hello(1)
	answered()
	nettest.Check(t, server.Signal(syscall.SIGSTOP))
	_, err := syscall.Wait4(server.Pid, nil, syscall.WUNTRACED, nil)
	nettest.Check(t, err)
	for range repeats {
		hello(2)
	}
	hello(3)
	nettest.Check(t, server.Signal(syscall.SIGCONT))
	answers := 0
	for answered() == 2 {
		answers++
	}
	if answers == 0 || answers > repeats/4 {
		t.Errorf("%d copies of a Hello got %d answers", repeats, answers)
	}
}

func BenchmarkClientsCallAtOnce(b *testing.B) {
	for _, kind := range slices.Sorted(maps.Keys(servers)) {
		for _, clients := range []int{400, 4000} {
			b.Run(fmt.Sprintf("%v/clients=%d", kind, clients), func(b *testing.B) {
				lost := 0
				for b.Loop() {
					lost += callAtOnce(b, kind, clients, 0)
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(float64(lost)/float64(b.N), "lost/op")
			})
		}
	}
}
