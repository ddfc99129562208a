package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/internal/tool/exit"
	"github.com/xdpfab/xdpfab/internal/tool/stat"
	"github.com/xdpfab/xdpfab/testenv"
)

var (
	inspected = dgram.Config{Path: dgram.PathXDP, Inspect: true}
	statOnce  = []string{"stat", "veth0", "-c", "1", "--interval", "0.01"}
)

func sample(t *testing.T, h *testenv.Host) (s stat.Sample) {
	t.Helper()
	nettest.Check(t, json.Unmarshal([]byte(tool(t, h, exit.OK, append(statOnce, "--json")...).stdout.String()), &s))
	return s
}

// pass sends n datagrams of that size, and reads each before the next.
func pass(t *testing.T, from, to net.Conn, n, size int) {
	t.Helper()
	buf := make([]byte, size)
	nettest.Check(t, to.SetReadDeadline(time.Now().Add(3*nettest.Patience)))
	for range n {
		_, err := from.Write(buf)
		nettest.Check(t, err)
		_, err = to.Read(buf)
		nettest.Check(t, err)
	}
}

func TestStatShowsDropsByCause(t *testing.T) {
	const sent = 1000
	dgramtest.EachPath(t, func(t *testing.T, path dgram.Path) {
		nettest.NoLeaks(t)
		pair := nettest.Pair(t, testenv.Options{})
		h, addr := pair.A.Host, nettest.IPv4.Addr(pair.A, 9000)
		e := dgramtest.Listen(t, h, dgram.Config{Path: path, Inspect: true, RxRing: 64}, addr)
		sender := nettest.DialUDP(t, pair.B.Host, addr)
		pass(t, sender, e, 1, 1)
		for range sent - 1 {
			_, err := sender.Write(make([]byte, 1400))
			nettest.Check(t, err)
		}
		nettest.Until(t, "each datagram to be read or dropped", func() bool {
			_, err := e.TryRecv(func(dgram.Message) {})
			nettest.Check(t, err)
			return e.Stats().Received+e.Stats().Dropped == sent
		})
		want, cause := e.Stats(), "socket" // which takes what a ring has no room for
		r := sample(t, h).Inspected[0]
		if r.Dropped == 0 || r.Dropped != want.Dropped || r.Received != want.Received || r.Path != path.String() || r.Local != addr ||
			int(r.PID) != os.Getpid() || len(r.Drops) != 1 || r.Drops[0].Name != cause || r.Drops[0].Count != want.Dropped {
			t.Errorf("stat says %+v of %+v", r, want)
		}
		text := tool(t, h, exit.OK, statOnce...).said("path "+path.String(), fmt.Sprintf("dropped     %d\n    %s", want.Dropped, cause))
		if strings.Contains(text.stdout.String(), "unknown") {
			t.Error("stat says that something is unknown")
		}
	})
}

func TestStatShowsFailuresByCause(t *testing.T) {
	pair := nettest.Pair(t, testenv.Options{})
	peer := nettest.ListenUDP(t, pair.B.Host, nettest.IPv4.Addr(pair.B, 9000))
	e := dgramtest.Dial(t, pair.A.Host, inspected, nettest.AddrPort(peer.LocalAddr()))
	pass(t, e, peer, 1, 1)
	fail := func(n, size int) {
		for range n {
			_, err := e.Send(make([]byte, size), 0)
			nettest.Check(t, err)
		}
		dgramtest.Completions(t, e, n)
	}
	nettest.Check(t, pair.B.SetMTU(1280))
	fail(3, 1400)
	nettest.Check(t, pair.B.Down())
	nettest.Until(t, "the endpoint to notice", func() bool { return e.Info().Path == dgram.PathKernel })
	fail(2, 1)
	r := sample(t, pair.A.Host).Inspected[0]
	got := map[string]uint64{}
	for _, c := range r.Failures {
		got[c.Name] = c.Count
	}
	if r.Failed != 5 || got["EBUSY"] != 3 || got["ENETDOWN"] != 2 || r.Path != "kernel" || r.Reason != e.Info().Reason {
		t.Errorf("stat says %+v", r)
	}
}

func TestStatCountsAFramedEndpointsMessages(t *testing.T) {
	pair := nettest.Pair(t, testenv.Options{})
	c, addr := dgram.Config{Framed: true, Inspect: true}, nettest.IPv4.Addr(pair.A, 9000)
	e := dgramtest.Listen(t, pair.A.Host, c, addr)
	pass(t, dgramtest.Dial(t, pair.B.Host, c, addr), e, 7, 10)
	if r := sample(t, pair.A.Host).Inspected; len(r) != 1 || r[0].Received != 7 || r[0].Transmitted != 0 {
		t.Errorf("stat says %+v of %+v", r, e.Stats())
	}
}

func TestStatShowsAFramedListenerOnce(t *testing.T) {
	pair := nettest.Pair(t, testenv.Options{})
	addr := nettest.IPv4.Addr(pair.A, 9000)
	l := nettest.In(t, pair.A.Host, func() (*dgram.Listener, error) { return inspected.ListenFramed(t.Context(), "udp", addr.String()) })
	defer l.Close()
	for range 2 {
		_, err := dgramtest.Dial(t, pair.B.Host, dgram.Config{Framed: true}, addr).Write([]byte("hello"))
		nettest.Check(t, err)
		e, err := l.AcceptEndpoint(t.Context())
		nettest.Check(t, err)
		t.Cleanup(func() { _ = e.Abort() })
		nettest.Read(t, e)
	}
	if r := sample(t, pair.A.Host).Inspected; len(r) != 1 || r[0].Local != addr || r[0].Received <= 2 {
		t.Errorf("stat says %+v", r)
	}
}

func TestStatSaysWhoseDropsAreUnknown(t *testing.T) {
	pair := nettest.Pair(t, testenv.Options{})
	h := pair.A.Host
	other, _, err := testenv.Join(h, pair.B.Host, 1, testenv.Options{})
	nettest.Check(t, err)
	dgramtest.Listen(t, h, dgram.Config{Path: dgram.PathXDP}, nettest.IPv4.Addr(pair.A, 9000))
	dgramtest.Listen(t, h, inspected, nettest.IPv4.Addr(pair.A, 9001))
	dgramtest.Listen(t, h, inspected, nettest.IPv4.Addr(other, 9000))
	tool(t, h, exit.OK, statOnce...).said("198.18.0.1:9000: drops are unknown")
	if s := sample(t, h); len(s.Inspected) != 1 || len(s.Endpoints) != 2 || s.Endpoints[0].DropsKnown || !s.Endpoints[1].DropsKnown {
		t.Errorf("stat says %+v", s)
	}
}

func TestInspectAnswersRootAndItsOwnUserOnly(t *testing.T) {
	h := nettest.Pair(t, testenv.Options{}).A.Host
	as := func(uid uint32, p *process) *process {
		p.SysProcAttr.Credential = &syscall.Credential{Uid: uid, Gid: uid}
		return p.in(h)
	}
	const owner, stranger = 60001, 60002
	server := as(owner, xdpfab(t, "cat", "-lv", "--inspect", "198.18.0.1:9000")).awaits(" is on ")
	for _, uid := range []uint32{0, owner} {
		as(uid, xdpfab(t, statOnce...)).exits(exit.OK).said(fmt.Sprintf("(pid %d, uid %d): path kernel", server.Process.Pid, owner))
		as(uid, xdpfab(t, "dump", "veth0")).awaits("capturing").interrupt().exits(exit.OK)
	}
	as(stranger, xdpfab(t, statOnce...)).exits(exit.Failure).printed("")
	as(stranger, xdpfab(t, "dump", "veth0")).exits(exit.Failure).said("Config.Inspect").printed("")

	// It is the endpoint that refuses, and not the tool.
	table := program(t, "cat", "/proc/self/net/unix").in(h).exits(0).stdout.String()
	socket := regexp.MustCompile(`@(xdpfab/\S+)`).FindStringSubmatch(table)[1]
	for _, request := range []string{"r", "c", "?"} {
		for uid, answered := range map[uint32]bool{owner: request != "?", stranger: false} {
			p := as(uid, program(t, "socat", "-t", "20", "-", "ABSTRACT-CONNECT:"+socket).reading(request))
			if _ = p.Wait(); answered != (p.stdout.String() != "") {
				t.Errorf("for %q, user %d got %q", request, uid, &p.stdout)
			}
		}
	}
}

func TestTcpdumpReadsADumpOfBothDirections(t *testing.T) {
	pair := nettest.Pair(t, testenv.Options{})
	h := pair.A.Host
	first := dgramtest.Listen(t, h, inspected, nettest.IPv4.Addr(pair.A, 9000))
	r, w, err := os.Pipe()
	nettest.Check(t, err)
	dump, tcpdump := xdpfab(t, "dump", "veth0"), program(t, "tcpdump", "-lnqtr", "-")
	dump.Stdout, tcpdump.Stdin = w, r
	dump.in(h).awaits("capturing 198.18.0.1:9000")
	tcpdump.in(h)
	nettest.Check(t, errors.Join(r.Close(), w.Close()))
	converse := func(e *dgram.Endpoint, f nettest.Family) {
		peer := nettest.ListenUDP(t, pair.B.Host, f.Addr(pair.B, 4000))
		_, err := peer.WriteTo([]byte("question"), e.LocalAddr())
		nettest.Check(t, err)
		_, from := nettest.Read(t, e)
		_, err = e.SendTo([]byte("yes"), from, 0)
		nettest.Check(t, err)
		nettest.Check(t, e.Close())
	}
	converse(first, nettest.IPv4)
	tcpdump.awaits("length 3")
	later := dgramtest.Listen(t, h, inspected, nettest.IPv6.Addr(pair.A, 9001))
	dump.awaits("capturing [2001:db8::1]:9001")
	converse(later, nettest.IPv6)
	dump.interrupt().exits(exit.OK)
	tcpdump.exits(0).printed(`IP 198.18.0.2.4000 > 198.18.0.1.9000: UDP, length 8
IP 198.18.0.1.9000 > 198.18.0.2.4000: UDP, length 3
IP6 2001:db8::2.4000 > 2001:db8::1.9001: UDP, length 8
IP6 2001:db8::1.9001 > 2001:db8::2.4000: UDP, length 3
`)
}

// Without a dump, reads are served from a batch that was taken earlier.
func TestADumpHasEveryReadSinceItsStart(t *testing.T) {
	const n, size, overhead = 20, 10, 16 + 20 + 8
	pair := nettest.Pair(t, testenv.Options{})
	addr := nettest.IPv4.Addr(pair.A, 9000)
	e, sender := dgramtest.Listen(t, pair.A.Host, inspected, addr), nettest.DialUDP(t, pair.B.Host, addr)
	for range 2 * n {
		_, err := sender.Write(make([]byte, size))
		nettest.Check(t, err)
	}
	read := func() {
		for range n {
			nettest.Read(t, e)
		}
	}
	read()
	dump := xdpfab(t, "dump", "veth0").in(pair.A.Host).awaits("capturing")
	read()
	if got := len(dump.interrupt().exits(exit.OK).stdout.String()); got != 24+n*(size+overhead) {
		t.Errorf("%d datagrams make %d bytes", n, got)
	}
}

func TestNoReaderOfADumpHoldsUpTraffic(t *testing.T) {
	nettest.NoLeaks(t)
	// Together these are more than a backlog and the buffers behind it hold.
	const n, size, overhead = 700, 60000, 16 + 20 + 8
	pair := nettest.Pair(t, testenv.Options{})
	h := pair.A.Host
	peer := nettest.ListenUDP(t, pair.B.Host, nettest.IPv4.Addr(pair.B, 9000))
	e := dgramtest.Dial(t, h, inspected, nettest.AddrPort(peer.LocalAddr()))
	unread := func() (*process, io.Reader) {
		p := xdpfab(t, "dump", "veth0")
		p.Stdout = nil
		out, err := p.StdoutPipe()
		nettest.Check(t, err)
		return p.in(h).awaits("capturing"), out
	}
	slow, out := unread()
	vanished, _ := unread()
	unread() // and this one is still stuck when the endpoint closes
	counted := xdpfab(t, "dump", "veth0", "-c", "2").in(h).awaits("capturing")
	tool(t, h, exit.Failure, "dump", "veth0").said("4 captures")

	pass(t, e, peer, n/2, size)
	nettest.Check(t, vanished.Process.Kill())
	pass(t, e, peer, n/2, size)
	if got := len(counted.exits(exit.OK).stdout.String()); got != 24+2*(size+overhead) {
		t.Errorf("two datagrams make %d bytes", got)
	}

	// Whatever is not in the output is owned up to.
	bytes, err := io.CopyN(io.Discard, out, 16<<20)
	nettest.Check(t, err)
	slow.interrupt()
	rest, err := io.Copy(io.Discard, out)
	nettest.Check(t, err)
	written := int(bytes+rest) / (size + overhead)
	slow.exits(exit.Shortfall).said("wrote " + strconv.Itoa(written) + " datagrams and left out " + strconv.Itoa(n-written))
	nettest.Check(t, e.Close())
}

func TestWithoutInspectThereIsNoSocket(t *testing.T) {
	h := nettest.Host(t)
	e := nettest.In(t, h, func() (*dgram.Endpoint, error) { return dgram.Listen("udp", "127.0.0.1:0") })
	defer e.Close()
	if table := program(t, "cat", "/proc/self/net/unix").in(h).exits(0).stdout.String(); strings.Contains(table, "xdpfab") {
		t.Error(table)
	}
}
