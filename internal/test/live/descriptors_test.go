package live

import (
	"errors"
	"net/netip"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// Each further descriptor moves the failure to a later step of opening.
func TestOpenWithTooFewDescriptors(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	server := nettest.Echo(t, p.B.Host, at(p.B.IPv4))
	c := dgram.Config{Path: dgram.PathXDP, Endpoints: 1, RxRing: 64}
	// What the process keeps from its first endpoint is no leak.
	check(t, dgramtest.Dial(t, p.A.Host, c, server).Close())
	nettest.NoLeaks(t)
	for spare := range 100 {
		var e *dgram.Endpoint
		err := p.A.Host.Do(func() (err error) {
			defer nettest.Starve(t, spare)()
			e, err = c.Dial(t.Context(), "udp", server.String())
			return err
		})
		if err == nil {
			roundTrip(t, e, 32)
			check(t, e.Close())
			return
		}
		if !errors.Is(err, unix.EMFILE) || nettest.Attached(t, p.A) {
			t.Fatalf("with %d descriptors: %v; a program is attached: %v", spare, err, nettest.Attached(t, p.A))
		}
		mentions(t, err.Error(), "ulimit -n")
	}
	t.Error("100 descriptors are not enough")
}

func TestChangesWhileOutOfDescriptors(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	to, added := at(p.B.IPv4), netip.MustParseAddr("198.18.0.7")
	e := dgramtest.Listen(t, p.A.Host, on(fast, p.A), wildcard(v4))
	sink, peer := nettest.ListenUDP(t, p.B.Host, to), nettest.DialUDP(t, p.B.Host, at(added))
	sendsBy(t, byXDP, e, to, sink)
	policies := nettest.In(t, p.A.Host, func() (*netlink.Handle, error) { return netlink.NewHandle(unix.NETLINK_XFRM) })
	defer policies.Close()

	feed := nettest.Starve(t, 0)
	addAddr(t, p.A, added)
	receivesBy(t, byKernel, e, peer)
	// It cannot read the policy, so it must take every peer for protected.
	check(t, policies.XfrmPolicyAdd(ipsec(netlink.XFRM_DIR_OUT, p.A.IPv4, netip.MustParseAddr("198.18.0.9"))))
	sendsBy(t, byKernel, e, to, sink)
	time.Sleep(4 * moment) // so that no event is left to set things right

	feed()
	receivesBy(t, byXDP, e, peer)
	sendsBy(t, byXDP, e, to, sink)
}

func TestConnectNeedsNoDescriptor(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	to := at(p.B.IPv4)
	e, sink := dgramtest.Listen(t, p.A.Host, on(fast, p.A), wildcard(v4)), nettest.ListenUDP(t, p.B.Host, to)
	sendsBy(t, byXDP, e, to, sink)
	feed := nettest.Starve(t, 0)
	check(t, e.Connect(t.Context(), to))
	feed()
	sendsBy(t, byXDP, e, to, sink)
}
