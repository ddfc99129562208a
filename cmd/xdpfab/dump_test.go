package main

import (
	"io"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/internal/tool/exit"
	"github.com/xdpfab/xdpfab/testenv"
)

// tcpdump is the judge: it applies each filter to a whole dump of the same traffic.
func TestDumpFiltersAsTcpdumpDoes(t *testing.T) {
	pair := nettest.Pair(t, testenv.Options{})
	h := pair.A.Host
	families := []nettest.Family{nettest.IPv4, nettest.IPv6}
	for _, filters := range [][]string{
		{"", "port 4000", "udp dst port 9000 and host 2001:db8::2", "src 198.18.0.1"},
		{"", "port 4000 or port 4001 and src host 198.18.0.2", "udp && !(dst host 198.18.0.2 || src port 4001)"},
	} {
		c := inspected
		c.Interface = "veth0"
		e := nettest.In(t, h, func() (*dgram.Endpoint, error) { return c.Listen(t.Context(), "udp", ":9000") })
		t.Cleanup(func() { _ = e.Abort() })
		var dumps []*process
		var files []string
		for _, filter := range filters {
			file := filepath.Join(t.TempDir(), "dump.pcap")
			files = append(files, file)
			dumps = append(dumps, xdpfab(t, append([]string{"dump", "-i", "veth0", "-w", file}, strings.Fields(filter)...)...).in(h).awaits("capturing"))
		}
		for i := range 4 {
			f := families[i%2]
			peer := nettest.ListenUDP(t, pair.B.Host, f.Addr(pair.B, uint16(4000+i/2)))
			_, err := peer.WriteToUDPAddrPort([]byte("question"), f.Addr(pair.A, 9000))
			nettest.Check(t, err)
			_, err = e.Recv(func(m dgram.Message) {
				_, err := e.SendMsg(m, 0)
				nettest.Check(t, err)
			})
			nettest.Check(t, err)
			nettest.Check(t, peer.Close())
		}
		nettest.Check(t, e.Close())
		read := func(file, filter string) string {
			return program(t, "sh", "-c", `tcpdump -nqtr - "$1" <"$0"`, file, filter).in(h).exits(0).stdout.String()
		}
		for i, filter := range filters {
			dumps[i].interrupt().exits(exit.OK).printed("")
			if got, want := read(files[i], ""), read(files[0], filter); got != want || want == "" {
				t.Errorf("%q passed\n%swant\n%s", filter, got, want)
			}
		}
	}
}

func TestInspectDropsAClientThatStopsReading(t *testing.T) {
	t.Parallel()
	pair := nettest.Pair(t, testenv.Options{})
	h := pair.A.Host
	peer := nettest.ListenUDP(t, pair.B.Host, nettest.IPv4.Addr(pair.B, 9000))
	e := dgramtest.Dial(t, h, inspected, nettest.AddrPort(peer.LocalAddr()))
	dump := xdpfab(t, "dump", "veth0")
	dump.Stdout = nil
	out, err := dump.StdoutPipe()
	nettest.Check(t, err)
	dump.in(h).awaits("capturing")
	pass(t, e, peer, 50, 60000) // more than the socket and the pipe hold
	nettest.Until(t, "the endpoint to hang up", func() bool {
		time.Sleep(100 * time.Millisecond)
		return strings.Count(program(t, "cat", "/proc/self/net/unix").in(h).exits(0).stdout.String(), "@xdpfab/") == 1
	})
	go io.Copy(io.Discard, out) //nolint:errcheck // it ends with the dump
	dump.interrupt().exits(exit.Shortfall).said("broke off")
}
