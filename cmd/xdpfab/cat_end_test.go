package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/tool/exit"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestSignalledFramedCatIsNoEndOfStream(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP} {
		t.Run(signal.String(), func(t *testing.T) {
			pair := nettest.Pair(t, testenv.Options{})
			listener := xdpfab(t, "cat", "-lv", "-i", "veth0", "--framed", "198.18.0.2:9000").in(pair.B.Host).awaits(onXDP)
			dialer := xdpfab(t, "cat", "--framed", "198.18.0.2:9000")
			input := dialer.pipe()
			// The test itself may run under nohup.
			dialer.env("--default-signal=HUP").in(pair.A.Host)
			fmt.Fprint(input, "half")
			listener.awaits("half")
			nettest.Check(t, dialer.Process.Signal(signal))
			dialer.exits(exit.Interrupted).said("interrupted: printed 0 of the 0 datagrams")
			listener.exits(exit.Failure).said("connection reset")
		})
	}
}

// env starts the tool through env, with that option.
func (p *process) env(option string) *process {
	self, err := os.Executable()
	nettest.Check(p.t, err)
	p.Path, p.Args = "/usr/bin/env", append([]string{"env", option, self}, p.Args[1:]...)
	return p
}

func TestCatOutlivesAHangUpUnderNohup(t *testing.T) {
	pair := nettest.Pair(t, testenv.Options{})
	listener := xdpfab(t, "cat", "-lv", "-i", "veth0", "198.18.0.2:9000").env("--ignore-signal=HUP").in(pair.B.Host).awaits(onXDP)
	nettest.Check(t, listener.Process.Signal(syscall.SIGHUP))
	xdpfab(t, "cat", "198.18.0.2:9000").reading("still there").in(pair.A.Host).exits(exit.OK)
	listener.awaits("still there")
}

func TestFramedCatTellsItsPeerOfAClosedPipe(t *testing.T) {
	pair := nettest.Pair(t, testenv.Options{})
	r, w, err := os.Pipe()
	nettest.Check(t, err)
	defer w.Close()
	nettest.Check(t, r.Close())
	listener := xdpfab(t, "cat", "-l", "-i", "veth0", "--framed", "198.18.0.2:9000")
	listener.Stdout = w
	listener.pipe()
	listener.in(pair.B.Host)
	dialer := xdpfab(t, "cat", "--framed", "198.18.0.2:9000")
	input := dialer.pipe()
	nettest.Until(t, "the listener", func() bool {
		link, err := pair.B.Host.Netlink().LinkByIndex(pair.B.Index)
		return err == nil && link.Attrs().Xdp.Attached
	})
	dialer.in(pair.A.Host)
	fmt.Fprint(input, "unread")
	if said := listener.exits(exit.ClosedPipe).stderr.String(); said != "" {
		t.Errorf("it said %q", said)
	}
	dialer.exits(exit.Failure).said("connection reset")
}

func TestFramedCatNoticesAKilledPeerWhoseStreamHasEnded(t *testing.T) {
	pair := nettest.Pair(t, testenv.Options{})
	listener := xdpfab(t, "cat", "-lv", "-i", "veth0", "--framed", "198.18.0.2:9000").reading("done").in(pair.B.Host).awaits(onXDP)
	dialer := xdpfab(t, "cat", "--framed", "198.18.0.2:9000")
	input := dialer.pipe()
	dialer.in(pair.A.Host).awaits("done")
	nettest.Check(t, listener.Process.Kill())
	listener.exits(-1)
	go fmt.Fprint(input, numberedLines(1_000_000)) // it ends with the dialer
	dialer.exits(exit.Failure).said("connection refused")
}

func TestCatReplacesACaptureOnlyWithAnother(t *testing.T) {
	h := nettest.Pair(t, testenv.Options{}).A.Host
	pcap, old := filepath.Join(t.TempDir(), "old.pcap"), strings.Repeat("precious", 100)
	nettest.Check(t, os.WriteFile(pcap, []byte(old), 0o600))
	tool(t, h, exit.Failure, "cat", "--pcap", pcap, "-i", "nope0", "198.18.0.2:9000")
	if got, err := os.ReadFile(pcap); string(got) != old {
		t.Errorf("a failed run left %d of %d bytes: %v", len(got), len(old), err)
	}
	tool(t, h, exit.OK, "cat", "--pcap", pcap, "-w", "1ms", "198.18.0.2:9000")
	const pcapHeader = 24
	if got, err := os.ReadFile(pcap); len(got) != pcapHeader {
		t.Errorf("an empty capture has %d bytes: %v", len(got), err)
	}
}
