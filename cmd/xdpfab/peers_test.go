package main

import (
	"fmt"
	"net/netip"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/internal/tool/exit"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestSocatCallsAndTsharkReadsTheCapture(t *testing.T) {
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		pair := nettest.Pair(t, testenv.Options{})
		addr, pcap := f.Addr(pair.A, 9000), filepath.Join(t.TempDir(), "cat.pcap")
		cat := xdpfab(t, "cat", "-lv", "-i", "veth0", "--pcap", pcap, addr.String()).reading("answer").in(pair.A.Host).awaits(onXDP)
		program(t, "socat", "-t", "60", "-", "UDP:"+addr.String()+",sourceport=4000").reading("odd question?").in(pair.B.Host).awaits("answer")
		cat.awaits("question").interrupt().exits(exit.OK).printed("odd question?")
		if n := nettest.Counters(t, pair.A.Host).InDatagrams; n != 0 {
			t.Errorf("the kernel received %d datagrams", n)
		}

		ip, headerChecksum := "ip", "1" // a status of 1 is good
		if f == nettest.IPv6 {
			ip, headerChecksum = "ipv6", ""
		}
		args := "-n -o ip.check_checksum:TRUE -o udp.check_checksum:TRUE -T fields -E separator=, " +
			"-e IP.src -e udp.srcport -e IP.dst -e udp.dstport -e ip.checksum.status -e udp.checksum.status -e udp.payload"
		us, them := addr.Addr(), f.Addr(pair.B, 0).Addr()
		program(t, "tshark", append(strings.Fields(strings.ReplaceAll(args, "IP", ip)), "-r", pcap)...).in(pair.B.Host).exits(0).
			printed(fmt.Sprintf("%v,4000,%v,9000,%s,1,%x\n%[2]v,9000,%[1]v,4000,%[3]s,1,%[5]x\n", them, us, headerChecksum, "odd question?", "answer"))
	})
}

func TestCatCallsSocat(t *testing.T) {
	pair := nettest.Pair(t, testenv.Options{})
	program(t, "socat", "-d", "-d", "UDP4-LISTEN:9000", "PIPE").in(pair.B.Host).awaits("listening on")
	xdpfab(t, "cat", "--path", "xdp", "-w", "0", "198.18.0.2:9000").reading("echo this").in(pair.A.Host).awaits("echo this")
}

func TestCaptureThatCannotBeWrittenFailsTheRun(t *testing.T) {
	pair := nettest.Pair(t, testenv.Options{})
	tool(t, pair.A.Host, exit.Failure, "cat", "-w", "1ms", "--pcap", "/dev/full", "198.18.0.2:9000").said("capture", "no space")
}

func TestSockperfPlaysPingPongWithAnEndpoint(t *testing.T) {
	pair := nettest.Pair(t, testenv.Options{})
	e := dgramtest.Listen(t, pair.A.Host, dgram.Config{Path: dgram.PathXDP}, netip.MustParseAddrPort("198.18.0.1:9000"))
	go func() {
		// sockperf's server returns a message with its client flag cleared.
		const flagsAt, fromClient = 9, 1
		for err := error(nil); err == nil; {
			_, err = e.Recv(func(m dgram.Message) {
				m.Data[flagsAt] &^= fromClient
				_, _ = e.SendMsg(m, 0) // sockperf counts what is missing
			})
		}
	}()
	p := program(t, "sockperf", "ping-pong", "-i", "198.18.0.1", "-p", "9000", "-t", "1", "-m", "1000", "--mps", "1000").in(pair.B.Host).exits(0)
	p.said("# dropped messages = 0; # duplicated messages = 0; # out-of-order messages = 0")
	if !regexp.MustCompile(`\[Total Run\].*ReceivedMessages=[1-9]`).MatchString(p.stdout.String()) {
		t.Error("sockperf got no replies")
	}
	if n := nettest.Counters(t, pair.A.Host).InDatagrams; n != 0 {
		t.Errorf("the kernel received %d datagrams", n)
	}
}
