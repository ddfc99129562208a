package interop_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime/pprof"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/interop/internal/rig"
	"github.com/xdpfab/xdpfab/testenv"
)

// A benchmark's server and client are copies of the test binary, each in a host.
const (
	roleVar    = "INTEROP_ROLE"    // "role socket"
	profileVar = "INTEROP_PROFILE" // a folder for each role's CPU profile
	warmUp     = 200 * time.Millisecond
	measured   = time.Second

	serverAddr = "198.18.0.1:4000"
	clientAddr = "198.18.0.2:4000"
)

// The sockets that a role can run on.
const (
	udp     = "udp"     // *net.UDPConn
	bare    = "bare"    // *dgram.Endpoint at its defaults
	adapter = "adapter" // one with PathXDP that does not spin, wrapped for the stack
	auto    = "auto"    // the same with PathAuto and Interface, which gives GSO runs to its socket
)

func listen(socket, addr string, wrap func(*dgram.Endpoint) net.PacketConn) (net.PacketConn, error) {
	switch socket {
	case udp:
		return net.ListenPacket("udp", addr)
	case bare:
		return fast.Listen(context.Background(), "udp", addr)
	}
	config := dgram.Config{Path: dgram.PathXDP, Spin: -1}
	if socket == auto {
		config.Path, config.Interface = dgram.PathAuto, "veth0"
	}
	e, err := config.Listen(context.Background(), "udp", addr)
	if err != nil {
		return nil, err
	}
	if info := e.Info(); info.Path != dgram.PathXDP {
		return nil, errors.Join(fmt.Errorf("no fast path: %s", info.Reason), e.Abort())
	}
	return wrap(e), nil
}

type child struct{}

// Run plays a role. A server prints a line when it is ready, and ends with its
// input. A client prints its rate.
func (child) Run() int {
	role, socket, _ := strings.Cut(os.Getenv(roleVar), " ")
	play := map[string]func(socket string) error{
		"dns-server": dnsServer, "dns-client": dnsClient, "quic-server": quicServer, "quic-client": quicClient,
	}[role]
	var err error
	if dir := os.Getenv(profileVar); dir != "" {
		var f *os.File
		if f, err = os.Create(fmt.Sprintf("%s/%s-%s.pprof", dir, role, socket)); err == nil {
			err = pprof.StartCPUProfile(f)
			defer pprof.StopCPUProfile()
		}
	}
	if err = errors.Join(err, play(socket)); err != nil {
		fmt.Fprintln(os.Stderr, role, socket, err)
		return 1
	}
	return 0
}

func serveUntilEndOfInput() error {
	fmt.Println("ready")
	_, err := io.Copy(io.Discard, os.Stdin)
	return err
}

// printRate calls step until the time is up, and prints the sum of its results
// for each second after the warm-up.
func printRate(step func() (int, error)) error {
	var rate float64
	for _, length := range []time.Duration{warmUp, measured} {
		total, start := 0, time.Now()
		for time.Since(start) < length {
			n, err := step()
			if err != nil {
				return err
			}
			total += n
		}
		rate = float64(total) / time.Since(start).Seconds()
	}
	fmt.Println(rate)
	return nil
}

// start runs a role in h, and returns its first line and a function that ends it.
func start(b *testing.B, h *testenv.Host, role, socket string) (line string, stop func()) {
	self, err := os.Executable()
	rig.Check(b, err)
	cmd := exec.CommandContext(b.Context(), self)
	cmd.Env = append(os.Environ(), roleVar+"="+role+" "+socket, "QUIC_GO_DISABLE_RECEIVE_BUFFER_WARNING=true")
	cmd.Stderr = os.Stderr
	in, err := cmd.StdinPipe()
	rig.Check(b, err)
	out, err := cmd.StdoutPipe()
	rig.Check(b, err)
	rig.Check(b, h.Start(cmd))
	line, err = bufio.NewReader(out).ReadString('\n')
	rig.Check(b, err)
	return line, func() { rig.Check(b, errors.Join(in.Close(), cmd.Wait())) }
}

// ends names the sockets of a server and its client.
type ends struct{ server, client string }

// compare runs each of the contenders once a round, in a rotating order. It
// reports the median rate of each, and the median of its ratios to the first's
// rate in the same round.
func compare(b *testing.B, p *testenv.Pair, stack, unit string, scale float64, contenders ...ends) {
	rates := make([][]float64, len(contenders))
	for round := 0; b.Loop(); round++ {
		for turn := range contenders {
			i := (round + turn) % len(contenders)
			rates[i] = append(rates[i], scale*runOnce(b, p, stack, contenders[i]))
		}
	}
	b.ReportMetric(0, "ns/op")
	for i, c := range contenders {
		ratios := make([]float64, len(rates[i]))
		for round, rate := range rates[i] {
			ratios[round] = rate / rates[0][round]
		}
		name := c.server + "-" + c.client
		b.ReportMetric(median(ratios), name+"-ratio")
		b.Logf("server %-7s client %-7s %7.1f %s, ratio %.2f (%.2f to %.2f)",
			c.server, c.client, median(rates[i]), unit, median(ratios), slices.Min(ratios), slices.Max(ratios))
	}
}

func runOnce(b *testing.B, p *testenv.Pair, stack string, c ends) (rate float64) {
	carried := func(l *testenv.Link) uint64 {
		n := rig.Counters(b, l.Host)
		return n.InDatagrams + n.OutDatagrams
	}
	serverBefore, clientBefore := carried(p.A), carried(p.B)
	_, stopServer := start(b, p.A.Host, stack+"-server", c.server)
	line, stopClient := start(b, p.B.Host, stack+"-client", c.client)
	stopClient()
	stopServer()
	// A few datagrams take the kernel while a neighbour is being resolved.
	const few = 200
	astray := func(socket string, n uint64) bool { return socket != auto && (n > few) != (socket == udp) }
	if s, k := carried(p.A)-serverBefore, carried(p.B)-clientBefore; astray(c.server, s) || astray(c.client, k) {
		b.Fatalf("%+v: the server's kernel carried %d datagrams, and the client's %d", c, s, k)
	}
	_, err := fmt.Sscan(line, &rate)
	rig.Check(b, err)
	return rate
}

func median(v []float64) float64 {
	v = slices.Sorted(slices.Values(v))
	return (v[(len(v)-1)/2] + v[len(v)/2]) / 2
}
