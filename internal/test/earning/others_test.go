package earning

import (
	"net"
	"strings"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestTheProgramLeavesAVethThatIsBusyWithOtherSockets(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	echo := nettest.Echo(t, p.A.Host, nettest.IPv4.Addr(p.A, 7))
	e := dgramtest.Dial(t, p.B.Host, dgram.Config{Interface: p.B.Name}, echo)
	neighbour := nettest.IPv4.Addr(p.B, 9)
	nettest.ListenUDP(t, p.B.Host, neighbour)
	sender := nettest.DialUDP(t, p.A.Host, neighbour)
	stop := pester(t, sender)
	defer stop()
	nettest.Until(t, "the program to leave for the neighbour", func() bool {
		return strings.Contains(e.Info().Reason, "other sockets") && !nettest.Attached(t, p.B)
	})
	roundTrip(t, e)
	stop()
	nettest.Until(t, "the rings to receive again", func() bool {
		before := byRings(e)
		roundTrip(t, e)
		return byRings(e) > before
	})
}

// pester sends 50,000 datagrams a second.
func pester(t *testing.T, sender net.Conn) (stop func()) {
	return repeat(func(elapsed time.Duration, done uint64) (n uint64) {
		for ; float64(done+n) < elapsed.Seconds()*50e3 && n < 1000; n++ {
			if _, err := sender.Write(nil); err != nil {
				t.Error(err)
			}
		}
		time.Sleep(200 * time.Microsecond)
		return n
	})
}

func TestWhatAnEndpointDropsIsNotTakenForOtherSockets(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	at := nettest.IPv4.Addr(p.B, 9)
	nettest.Shell(t, p.B.Host, `nft 'table inet t { chain in { type filter hook input priority 0; ct state invalid drop; }; }'`) // so the program passes the flow
	e := dgramtest.Listen(t, p.B.Host, dgram.Config{Interface: p.B.Name}, at)
	defer pester(t, nettest.DialUDP(t, p.A.Host, at))()
	nettest.Until(t, "many drops", func() bool {
		if reason := e.Info().Reason; strings.Contains(reason, "other sockets") {
			t.Fatal(reason)
		}
		return e.Stats().Dropped > 25_000
	})
}
