package main

import (
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/vm/rig"
)

// polledPackets is the kernel's count of the packets that sockets have polled for.
func (b bench) polledPackets(t testing.TB) string {
	t.Helper()
	text := nettest.In(t, b.link.Host, func() ([]byte, error) { return os.ReadFile("/proc/thread-self/net/netstat") })
	lines := strings.Split(string(text), "\n")
	return strings.Fields(lines[1])[slices.Index(strings.Fields(lines[0]), "BusyPollRxPackets")]
}

// hasNAPIID reports whether an AF_XDP socket of this process knows a queue to poll.
func hasNAPIID() bool {
	for fd := range 1024 {
		family, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DOMAIN)
		if id, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_INCOMING_NAPI_ID); family == unix.AF_XDP && id > 0 {
			return true
		}
	}
	return false
}

func (b bench) testBusyPoll(t *testing.T) {
	b.config.BusyPoll = true
	t.Run("with interrupts", func(t *testing.T) {
		b.awaitLink(t)
		e, peer := b.dial(t, nettest.IPv4)
		b.exchangeFast(t, e, peer, span(0, 1400, 5))
	})
	// The long timeout leaves datagrams in the NIC's ring for a poll to find, however
	// slow the emulator is.
	t.Run("with deferral", func(t *testing.T) {
		nettest.Check(t, unix.Mount(hostSys, "/sys", "", unix.MS_BIND, "")) // where the library looks
		t.Cleanup(func() { nettest.Check(t, unix.Unmount("/sys", 0)) })
		for file, value := range map[string]string{"napi_defer_hard_irqs": "2", "gro_flush_timeout": "20000000"} {
			path := hostSys + "/class/net/" + b.link.Name + "/" + file
			nettest.Check(t, os.WriteFile(path, []byte(value), 0))
			t.Cleanup(func() { nettest.Check(t, os.WriteFile(path, []byte("0"), 0)) })
		}
		b.awaitLink(t)
		e, peer := b.dial(t, nettest.IPv4)
		b.exchangeFast(t, e, peer, span(0, 1400, 20))
		if b.mode == rig.Copy && b.driver(t).Name == "igb" && !hasNAPIID() {
			t.Log("this kernel's igb gives AF_XDP sockets no NAPI ID, so the interrupts did the work")
			return
		}
		before := b.polledPackets(t)
		nettest.Until(t, "the receiver has polled the driver", func() bool {
			b.exchangeFast(t, e, peer, span(0, 1400, 20))
			return b.polledPackets(t) != before
		})
	})
}
