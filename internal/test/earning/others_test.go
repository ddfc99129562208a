package earning

import (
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
	stop := repeat(func(elapsed time.Duration, done uint64) (n uint64) {
		for ; float64(done+n) < elapsed.Seconds()*50e3 && n < 1000; n++ {
			if _, err := sender.Write(nil); err != nil {
				t.Error(err)
			}
		}
		time.Sleep(200 * time.Microsecond)
		return n
	})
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
