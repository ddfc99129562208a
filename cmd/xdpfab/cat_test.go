package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/tool/exit"
	"github.com/xdpfab/xdpfab/testenv"
)

const onXDP = "is on AF_XDP"

func numberedLines(n int) string {
	var b strings.Builder
	for i := range n {
		fmt.Fprintf(&b, "line %07d\n", i)
	}
	return b.String()
}

func TestCatCutsItsInput(t *testing.T) {
	pair := nettest.Pair(t, testenv.Options{})
	peer := nettest.IPv4.Addr(pair.B, 9000)
	conn := nettest.ListenUDP(t, pair.B.Host, peer)
	long := strings.Repeat("x", 1472)
	for flags, want := range map[string][]string{
		"":                 {long, long, "a\nb"},
		"--size 2000":      {long + long[:528], "a\nb"},
		"--lines":          {"a\n", "\n", "bc\n", "d"},
		"--lines --size 2": {"a\n", "bc", "\n", "d"},
	} {
		args := append([]string{"cat", "-w", "1ms", peer.String()}, strings.Fields(flags)...)
		xdpfab(t, args...).reading(strings.Join(want, "")).in(pair.A.Host).exits(exit.OK)
		for _, w := range want {
			if got, _ := nettest.Read(t, conn); string(got) != w {
				t.Fatalf("%q: got %q, want %q", flags, got, w)
			}
		}
	}
}

func TestCatReportsAClosedPort(t *testing.T) {
	pair := nettest.Pair(t, testenv.Options{})
	xdpfab(t, "cat", "-w", "0", "198.18.0.2:9000").reading("x").in(pair.A.Host).exits(exit.Failure).said("connection refused")
}

func TestCatSaysWhichPortItGot(t *testing.T) {
	tool(t, nettest.Pair(t, testenv.Options{}).A.Host, exit.OK, "cat", "-l", "-w", "1ms", "198.18.0.1:0").said("xdpfab: 198.18.0.1:")
}

func TestCatBeginsAsASocketAndSaysSoOnlyIfAsked(t *testing.T) {
	pair := nettest.Pair(t, testenv.Options{})
	peer := nettest.Echo(t, pair.B.Host, nettest.IPv4.Addr(pair.B, 0)).String()
	if text := tool(t, pair.A.Host, exit.OK, "cat", "-w", "1ms", peer).stderr.String(); text != "" {
		t.Errorf("cat said %q", text)
	}
	tool(t, pair.A.Host, exit.OK, "cat", "-v", "-w", "1ms", peer).said("is on the kernel path: ", "set --interface")
}

func TestCatSaysWhenItFallsBack(t *testing.T) {
	pair := nettest.Pair(t, testenv.Options{})
	echo := nettest.Echo(t, pair.B.Host, nettest.IPv4.Addr(pair.B, 0)).String()
	xdpfab(t, "cat", "-w", "0", "-i", "veth0", echo).asNobody().reading("ping").in(pair.A.Host).
		awaits("ping").interrupt().said("is on the kernel path: ", "CAP_")
	xdpfab(t, "cat", "--path", "xdp", echo).asNobody().in(pair.A.Host).exits(exit.Failure).said("CAP_")
	xdpfab(t, "cat", "-v", "-i", "veth0", echo).asNobody(unix.CAP_NET_RAW, unix.CAP_NET_ADMIN, unix.CAP_BPF, unix.CAP_DAC_READ_SEARCH, unix.CAP_IPC_LOCK).
		in(pair.A.Host).exits(exit.OK).said(onXDP, "lost at least 0")
}

func TestFramedCatCopiesBothWaysAndEnds(t *testing.T) {
	for _, path := range []string{"xdp", "kernel"} {
		t.Run(path, func(t *testing.T) {
			pair := nettest.Pair(t, testenv.Options{})
			up, down := numberedLines(500_000), numberedLines(1000) // more than a ring holds
			listener := xdpfab(t, "cat", "-lv", "--framed", "--path", path, "198.18.0.2:9000").reading(down).in(pair.B.Host).awaits(" is on ")
			dialer := xdpfab(t, "cat", "--framed", "--path", "xdp", "198.18.0.2:9000").reading(up).in(pair.A.Host)
			dialer.exits(exit.OK)
			listener.exits(exit.OK).said("lost 0")
			dialer.printed(down)
			listener.printed(up)
		})
	}
}

func TestFramedCatEndsThePeersOutputAndStillListens(t *testing.T) {
	pair := nettest.Pair(t, testenv.Options{})
	r, w, err := os.Pipe()
	nettest.Check(t, err)
	defer r.Close()
	listener := xdpfab(t, "cat", "-lv", "-i", "veth0", "--framed", "198.18.0.2:9000")
	listener.Stdout = w
	reply := listener.pipe()
	listener.in(pair.B.Host).awaits(onXDP)
	nettest.Check(t, w.Close())
	dialer := xdpfab(t, "cat", "--framed", "198.18.0.2:9000").reading("question").in(pair.A.Host)
	if got, err := io.ReadAll(r); err != nil || string(got) != "question" {
		t.Fatalf("got %q, %v", got, err)
	}
	fmt.Fprint(reply, "answer")
	nettest.Check(t, reply.Close())
	listener.exits(exit.OK)
	dialer.exits(exit.OK).printed("answer")
}

func TestCatListenerAnswersItsFirstCaller(t *testing.T) {
	pair := nettest.Pair(t, testenv.Options{})
	addr := nettest.IPv4.Addr(pair.B, 9000)
	listener := xdpfab(t, "cat", "-lv", addr.String())
	input := listener.pipe()
	listener.in(pair.B.Host).awaits(" is on ")
	first := nettest.DialUDP(t, pair.A.Host, addr)
	fmt.Fprint(first, "first")
	listener.awaits("first")
	fmt.Fprint(nettest.DialUDP(t, pair.A.Host, addr), "stranger")
	listener.awaits("stranger")
	fmt.Fprint(input, "secret")
	if got, _ := nettest.Read(t, first); string(got) != "secret" {
		t.Errorf("the first caller got %q", got)
	}
}

func TestFramedCatGivesUpOnAPlainPeer(t *testing.T) {
	pair := nettest.Pair(t, testenv.Options{})
	peer := nettest.IPv4.Addr(pair.B, 9000)
	nettest.ListenUDP(t, pair.B.Host, peer)
	xdpfab(t, "cat", "--framed", peer.String()).reading(numberedLines(500_000)).in(pair.A.Host).exits(exit.Failure).said("ramed")
}
