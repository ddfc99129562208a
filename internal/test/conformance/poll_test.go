package conformance

import (
	"fmt"
	"testing"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestFindingNothingMakesNoSystemCall(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{Queues: 2})
	e := dgramtest.Listen(t, p.A.Host, dgram.Config{Path: dgram.PathXDP}, nettest.IPv4.Addr(p.A, 9))
	poll := func() error {
		for range 1000 {
			if n, err := e.TryRecv(func(dgram.Message) {}); n != 0 || err != nil {
				return fmt.Errorf("TryRecv gave %d and %w", n, err)
			}
		}
		return nil
	}
	nettest.Check(t, poll()) // the first call looks at the kernel socket
	nettest.Check(t, withoutSockets(poll))
}
