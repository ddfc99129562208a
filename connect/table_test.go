package connect

import (
	"errors"
	"net/netip"
	"os"
	"syscall"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func open(t *testing.T, family nettest.Family) (*Table, *testenv.Pair) {
	p := nettest.Pair(t, testenv.Options{})
	table := nettest.In(t, p.A.Host, func() (*Table, error) {
		return Open(Config{Local: family.Addr(p.A, 7), TTL4: 64, TTL6: 64})
	})
	t.Cleanup(table.Close)
	table.SetFastPath(p.A.Index, 1514)
	return table, p
}

func TestAPeersPortsShareOneEntry(t *testing.T) {
	nettest.EachFamily(t, func(t *testing.T, family nettest.Family) {
		table, p := open(t, family)
		lookUp := func(port uint16) *Path { return table.Lookup(family.Addr(p.B, port), netip.Addr{}) }
		table.Resolve(lookUp(1))
		nettest.Until(t, "the next hop is known", func() bool { return lookUp(1).Direct > 0 })
		frame := make([]byte, 128)
		for port := uint16(1); port < 100; port++ {
			n := lookUp(port).Put(frame, []byte("hello"), 0)
			packet := gopacket.NewPacket(frame[:n], layers.LayerTypeEthernet, gopacket.Default)
			if udp, _ := packet.TransportLayer().(*layers.UDP); udp == nil || udp.SrcPort != 7 || uint16(udp.DstPort) != port {
				t.Fatalf("the frame for port %d is %v", port, packet)
			}
		}
		if len(table.cache.clock) != 1 {
			t.Fatalf("one address takes %d entries", len(table.cache.clock))
		}
	})
}

func TestAFloodOfPeersEvictsNoBusyOne(t *testing.T) {
	table, p := open(t, nettest.IPv6)
	busy := nettest.IPv6.Addr(p.B, 9)
	entry := table.Lookup(busy, netip.Addr{})
	addr := busy.Addr()
	for i := range 3 * capacity {
		addr = addr.Next()
		table.Lookup(netip.AddrPortFrom(addr, 9), netip.Addr{})
		if i%1000 == 0 && (entry.Peer != busy || table.Lookup(busy, netip.Addr{}) != entry) {
			t.Fatalf("the busy peer was evicted after %d others", i)
		}
	}
	if len(table.cache.clock) != capacity {
		t.Fatalf("the table has %d entries, want %d", len(table.cache.clock), capacity)
	}
}

func TestRenewingAPathAllocatesNothing(t *testing.T) {
	table, p := open(t, nettest.IPv4)
	peer := nettest.IPv4.Addr(p.B, 9)
	renew := func() {
		table.host.Invalidate()
		nettest.Check(t, table.Lookup(peer, netip.Addr{}).Err)
	}
	if n := testing.AllocsPerRun(100, renew); n > 0 {
		t.Fatalf("%v allocations for each lookup", n)
	}
}

func TestSecondCloseLeavesOtherTablesAlone(t *testing.T) {
	table, p := open(t, nettest.IPv4)
	peer := nettest.IPv4.Addr(p.B, 9)
	other := nettest.In(t, p.A.Host, func() (*Table, error) { return Open(Config{Local: nettest.IPv4.Addr(p.A, 8)}) })
	nettest.Check(t, other.Lookup(peer, netip.Addr{}).Err)
	other.Close()
	other.Close()
	if err := other.Lookup(peer, netip.Addr{}).Err; !errors.Is(err, os.ErrClosed) {
		t.Errorf("a closed table gives %v", err)
	}
	table.Resolve(table.Lookup(peer, netip.Addr{}))
	nettest.Until(t, "the next hop is known", func() bool { return table.Lookup(peer, netip.Addr{}).Direct > 0 })
}

func TestLookingUpNobodyDoesNotPanic(t *testing.T) {
	table, _ := open(t, nettest.IPv4)
	if path := table.Lookup(netip.AddrPort{}, netip.Addr{}); !errors.Is(path.Err, syscall.EINVAL) {
		t.Fatalf("got %v, want EINVAL", path.Err)
	}
}
