package live

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// describe lists the settings of l that attaching could change.
func describe(t *testing.T, l *testenv.Link) string {
	t.Helper()
	dev, err := l.Host.Netlink().LinkByIndex(l.Index)
	check(t, err)
	a := dev.Attrs()
	text := fmt.Sprintf("flags %#x promisc %d allmulti %d mtu %d mac %v txqlen %d gso %d xdp %+v",
		a.RawFlags, a.Promisc, a.Allmulti, a.MTU, a.HardwareAddr, a.TxQLen, a.GSOMaxSize, a.Xdp)
	for _, name := range []string{"rx-gro", "rx-checksum", "tx-checksum-ip-generic", "tx-tcp-segmentation", "tx-udp-segmentation"} {
		active, err := l.Feature(name)
		check(t, err)
		text += fmt.Sprint(" ", name, " ", active)
	}
	return text
}

func TestInterfaceIsAsItWas(t *testing.T) {
	for _, end := range []string{"Close", "SIGKILL"} {
		t.Run(end, func(t *testing.T) {
			p := nettest.Pair(t, testenv.Options{Queues: 2})
			addr := at(p.A.IPv4)
			before := describe(t, p.A) + "\n" + describe(t, p.B)
			server := spawn(t, p.A.Host, job{Path: dgram.PathXDP, Addr: addr}, nil)
			server.runsOn(t, dgram.PathXDP)
			client := nettest.DialUDP(t, p.B.Host, addr)
			roundTrip(t, client, 32)
			if !nettest.Attached(t, p.A) {
				t.Fatal("no program is attached")
			}
			if end == "Close" {
				server.stop(t)
			}
			server.kill()
			if after := describe(t, p.A) + "\n" + describe(t, p.B); after != before {
				t.Errorf("the pair was\n%s\nand is now\n%s", before, after)
			}
			// At once, as a supervisor would restart it.
			e := dgramtest.Listen(t, p.A.Host, fast, addr)
			receivesBy(t, byXDP, e, client)
		})
	}
}

// umems is the KiB of the mappings that a child would not inherit, as only UMEMs are.
func umems(t *testing.T) (total int) {
	t.Helper()
	smaps, err := os.ReadFile("/proc/self/smaps")
	check(t, err)
	size := 0
	for line := range strings.Lines(string(smaps)) {
		switch fields := strings.Fields(line); {
		case fields[0] == "Size:":
			size, err = strconv.Atoi(fields[1])
			check(t, err)
		case fields[0] == "VmFlags:" && slices.Contains(fields, "dc"):
			total += size
		}
	}
	return total
}

// The figures are those of docs/production.md.
func TestLockedMemoryIsAsDocumented(t *testing.T) {
	for queues, mib := range map[int]int{1: 36, 2: 68, 4: 68} {
		p, before := nettest.Pair(t, testenv.Options{Queues: queues}), umems(t)
		e := dgramtest.Listen(t, p.A.Host, fast, at(p.A.IPv4))
		if got := umems(t) - before; got != mib<<10 {
			t.Errorf("%d queues take %d KiB, want %d MiB", queues, got, mib)
		}
		check(t, e.Close())
	}
}

func TestCloseAndReopenAtOnce(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	peer := nettest.ListenUDP(t, p.B.Host, at(p.B.IPv4))
	c := dgram.Config{Path: dgram.PathXDP, LocalAddr: at(p.A.IPv4), Endpoints: 1}
	nettest.NoLeaks(t)
	before := umems(t)
	for i := range 200 {
		e := dgramtest.Dial(t, p.A.Host, c, at(p.B.IPv4))
		sendsBy(t, byXDP, e, at(p.B.IPv4), peer)
		receivesBy(t, byXDP, e, toward(peer, e))
		if i == 0 && umems(t) == before {
			t.Fatal("an open endpoint's UMEM does not show, so a leaked one would not")
		}
		if i%2 == 0 {
			check(t, e.Close())
		} else {
			check(t, e.Abort())
		}
	}
	if left := umems(t) - before; left > 0 || nettest.Attached(t, p.A) {
		t.Errorf("%d KiB of UMEMs are left; a program is attached: %v", left, nettest.Attached(t, p.A))
	}
}

func TestConcurrentOpenAndClose(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	server := nettest.Echo(t, p.B.Host, at(p.B.IPv4))
	nettest.NoLeaks(t)
	var workers sync.WaitGroup
	for i := range 4 {
		workers.Go(func() {
			t.Run(strconv.Itoa(i), func(t *testing.T) {
				for range 10 {
					e := dgramtest.Dial(t, p.A.Host, dgram.Config{Path: dgram.PathXDP, RxRing: 64}, server)
					roundTrip(t, e, 32)
					check(t, e.Close())
				}
			})
		})
	}
	workers.Wait()
}

// The interfaces have the same name and index.
func TestSameInterfaceInTwoNamespaces(t *testing.T) {
	first, second := nettest.Pair(t, testenv.Options{}), nettest.Pair(t, testenv.Options{})
	a, sinkA := connected(t, fast, nettest.IPv4, first.A, first.B)
	b, sinkB := connected(t, fast, nettest.IPv4, second.A, second.B)
	check(t, first.A.Down())
	failsWith(t, unix.ENETDOWN, a, at(first.B.IPv4))
	check(t, outcome(t, b, random(32), at(second.B.IPv4)))
	receivesBy(t, byXDP, b, toward(sinkB, b))
	check(t, first.A.Up())
	sendsBy(t, byXDP, a, at(first.B.IPv4), sinkA)
}
