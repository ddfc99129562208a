package main

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
)

// envPin is Config.Pin for the process that holds an endpoint.
const envPin = "XDPFAB_PIN"

// testPin follows the program's ID through a kill and two orderly restarts.
func (b bench) testPin(t *testing.T) {
	const bpffs = "/tmp/bpf"
	nettest.Check(t, os.MkdirAll(bpffs, 0o700))
	nettest.Check(t, unix.Mount("bpf", bpffs, "bpf", 0, ""))
	t.Cleanup(func() {
		nettest.Check(t, unix.Unmount(bpffs, unix.MNT_DETACH))
		nettest.Until(t, "the program has gone with its pins", func() bool { return !nettest.Attached(t, b.link) })
	})
	b.config.Pin = bpffs + "/xdpfab"
	b.awaitLink(t)
	b.holdAndKill(t, envPin+"="+b.config.Pin)
	program := func() uint32 { return b.device(t).Attrs().Xdp.ProgId }
	first := program()
	if first == 0 {
		t.Fatal("the program went with its process")
	}
	for range 2 {
		e, peer := b.dial(t, nettest.IPv4)
		b.awaitLink(t)
		b.exchangeFast(t, e, peer, span(0, 1400, 50))
		if nettest.Check(t, e.Close()); program() != first {
			t.Fatalf("the program's ID went from %d to %d", first, program())
		}
		b.awaitLink(t) // the kernel's traffic passes a program that has no owner
	}
}
