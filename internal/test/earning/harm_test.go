package earning

import (
	"io"
	"net"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// bulkTCP sends from A to B until stop. It pauses a little, to leave the others a core.
func bulkTCP(t *testing.T, p *testenv.Pair) (stop func()) {
	addr := net.TCPAddrFromAddrPort(nettest.IPv4.Addr(p.B, 80))
	ln := nettest.In(t, p.B.Host, func() (*net.TCPListener, error) { return net.ListenTCP("tcp", addr) })
	defer ln.Close()
	sender := nettest.In(t, p.A.Host, func() (*net.TCPConn, error) { return net.DialTCP("tcp", nil, addr) })
	receiver, err := ln.Accept()
	nettest.Check(t, err)
	go func() { _, _ = io.Copy(io.Discard, receiver) }()
	buf := make([]byte, 256<<10)
	stop = repeat(func(time.Duration, uint64) uint64 {
		if _, err := sender.Write(buf); err != nil {
			t.Error(err)
		}
		time.Sleep(100 * time.Microsecond)
		return 0
	})
	t.Cleanup(func() {
		stop()
		sender.Close()
		receiver.Close()
	})
	return stop
}

func TestTheProgramLeavesAVethWhileBulkTCPComes(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	echo := nettest.Echo(t, p.A.Host, nettest.IPv4.Addr(p.A, 7))
	e := dgramtest.Dial(t, p.B.Host, dgram.Config{Interface: p.B.Name}, echo)
	if !nettest.Attached(t, p.B) {
		t.Fatalf("no program: %+v", e.Info())
	}
	stop := bulkTCP(t, p)
	nettest.Until(t, "the program to go", func() bool { return !nettest.Attached(t, p.B) })
	wantReason(t, e, "bulk traffic")
	before := e.Stats()
	roundTrip(t, e)
	if s := e.Stats(); s.KernelSent != before.KernelSent || s.KernelReceived != before.KernelReceived+1 {
		t.Errorf("want the ring to send and the socket to receive: from %+v to %+v", before, s)
	}
	stop()
	nettest.Until(t, "the rings to receive again", func() bool {
		roundTrip(t, e)
		return byRings(e) > 0
	})
}

func TestNoProgramIsAttachedAmidBulkTCP(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	s := listen(t, p, dgram.Config{}, p.B.IPv4, nettest.IPv4.Addr(p.B, 9))
	stop := bulkTCP(t, p)
	s.start(busy)
	wantReason(t, s.e, "bulk traffic")
	s.awaitSocket()
	if nettest.Attached(t, p.B) {
		t.Error("the program is attached")
	}
	stop()
	s.awaitRings()
	s.finish()
}

func TestPathXDPKeepsItsProgramAmidBulkTCP(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	e := dgramtest.Listen(t, p.B.Host, dgram.Config{Path: dgram.PathXDP}, nettest.IPv4.Addr(p.B, 9))
	bulkTCP(t, p)
	for range 50 {
		if !nettest.Attached(t, p.B) || e.Info().Path != dgram.PathXDP {
			t.Fatalf("the program has gone: %+v", e.Info())
		}
		time.Sleep(10 * time.Millisecond)
	}
}

// Each run is awaited whole, so one that the detach cut short would fail the read.
func TestTheKernelDeliversGSORuns(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	addr := nettest.IPv4.Addr(p.B, 9)
	e := dgramtest.Listen(t, p.B.Host, dgram.Config{Interface: p.B.Name}, addr)
	sender := nettest.DialUDP(t, p.A.Host, addr)
	raw, err := sender.SyscallConn()
	nettest.Check(t, err)
	nettest.Check(t, raw.Control(func(fd uintptr) { nettest.Check(t, unix.SetsockoptInt(int(fd), unix.SOL_UDP, unix.UDP_SEGMENT, 100)) }))
	nettest.Check(t, e.SetReadDeadline(time.Now().Add(2*nettest.Patience)))
	const segments = 60
	run := make([]byte, 100*segments)
	exchange := func() {
		for range 200 {
			_, err := sender.Write(run)
			nettest.Check(t, err)
			for left := segments; left > 0; {
				n, err := e.Recv(func(dgram.Message) {})
				nettest.Check(t, err)
				left -= n
			}
		}
	}
	nettest.Until(t, "the program to go", func() bool {
		exchange()
		return !nettest.Attached(t, p.B)
	})
	if byRings(e) == 0 {
		t.Error("the rings never had the runs")
	}
	wantReason(t, e, "GSO runs")
	exchange()
	nettest.Check(t, e.Close())
	if on, err := p.B.Feature("rx-gro"); on || err != nil {
		t.Errorf("GRO was left on, or cannot be read: %v", err)
	}
}
