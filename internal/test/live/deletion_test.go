package live

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// refusalOf returns the error with which a kernel socket's write has to fail.
func refusalOf(t *testing.T, judge *net.UDPConn) (errno unix.Errno) {
	t.Helper()
	if _, err := judge.Write(nil); !errors.As(err, &errno) {
		t.Fatalf("a kernel socket's send ends in %v", err)
	}
	return errno
}

func TestInterfaceDeleted(t *testing.T) {
	eachMode(t, func(t *testing.T, c dgram.Config, f nettest.Family) {
		nettest.NoLeaks(t)
		p := nettest.Pair(t, testenv.Options{Queues: 2})
		c.MaxDelay = -1
		sender, _ := connected(t, c, f, p.A, p.B)
		var blocked []<-chan error
		judge := nettest.DialUDP(t, p.A.Host, f.Addr(p.B, port))
		readers := []*dgram.Endpoint{
			dgramtest.Dial(t, p.A.Host, c, f.Addr(p.B, port)),
			dgramtest.Listen(t, p.A.Host, c, f.Addr(p.A, 0)),
			dgramtest.Listen(t, p.A.Host, on(c, p.A), wildcard(f)),
		}
		for _, e := range readers {
			blocked = append(blocked, background(func() error { return readOne(e) }), background(func() error {
				_, err := e.Recv(func(dgram.Message) {})
				return err
			}))
		}
		seq := send(t, sender, random(32), dgram.More)
		time.Sleep(moment)

		check(t, p.A.Delete())
		if done := dgramtest.Completions(t, sender, 1)[0]; done.Seq != seq || done.Err == nil {
			t.Errorf("the queued datagram %d ends in %+v", seq, done)
		}
		failsWith(t, refusalOf(t, judge), sender, f.Addr(p.B, port))
		silent(t, sender)
		if s := dgramtest.Settled(t, sender); s.Failed == 0 {
			t.Errorf("stats are %+v, want a failure", s)
		}
		for _, e := range readers {
			check(t, e.Close())
		}
		for _, call := range blocked {
			wantErr(t, await(t, call), net.ErrClosed)
		}
	})
}

func TestEndpointOutlivesInterfaceThatItDoesNotNeed(t *testing.T) {
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		w := newTwoWays(t, f)
		c := on(dgram.Config{LocalAddr: f.Addr(w.near[1], port)}, w.near[0])
		e := dgramtest.Dial(t, w.host, c, w.far)
		sendsBy(t, byXDP, e, w.far, w.sink[0])
		check(t, w.near[0].Delete())
		w.route(t, 1, unix.RT_TABLE_MAIN)
		sendsBy(t, byKernel, e, w.far, w.sink[1])
		receivesBy(t, byKernel, e, toward(w.sink[1], e))
		poll(t, func() error {
			if info := e.Info(); info.Path != dgram.PathKernel || info.Reason == "" {
				return fmt.Errorf("info is %+v, want the kernel path and a reason", info)
			}
			return nil
		})
	})
}

// The new interface has the old one's name and index.
func TestInterfaceMadeAgain(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	old := dgramtest.Listen(t, p.A.Host, fast, at(p.A.IPv4))
	check(t, p.A.Delete())
	becomes(t, old, dgram.PathKernel, "deleted")
	a, b, err := testenv.Join(p.A.Host, p.B.Host, 0, testenv.Options{})
	check(t, err)
	e, sink := connected(t, fast, nettest.IPv4, a, b)
	check(t, old.Abort())
	receivesBy(t, byXDP, e, toward(sink, e))
}

func TestListenerAnswersOnAnInterfaceMadeAgain(t *testing.T) {
	const name = "veth0"
	bound := at(netip.MustParseAddr("198.18.0.1"))
	for kind, c := range map[string]struct {
		config dgram.Config
		bind   netip.AddrPort
		way    carrier
	}{
		"quiet":          {dgram.Config{}, bound, byKernel},
		"quiet wildcard": {dgram.Config{}, wildcard(v4), byKernel},
		"kernel":         {dgram.Config{Path: dgram.PathKernel, Interface: name}, bound, byKernel},
		"named":          {dgram.Config{Interface: name}, bound, byXDP},
		"named wildcard": {dgram.Config{Interface: name}, wildcard(v4), byXDP},
		"xdp":            {fast, bound, byXDP},
		"xdp wildcard":   {dgram.Config{Path: dgram.PathXDP, Interface: name}, wildcard(v4), byXDP},
	} {
		t.Run(kind, func(t *testing.T) {
			p := nettest.Pair(t, testenv.Options{})
			e := dgramtest.Listen(t, p.A.Host, c.config, c.bind)
			echo(t, e)
			echoesBy(t, c.way, p.A.Host, nettest.DialUDP(t, p.B.Host, bound))
			check(t, p.A.Delete())
			if c.way == byXDP {
				becomes(t, e, dgram.PathKernel, "deleted")
			}
			_, _, err := testenv.Join(p.A.Host, p.B.Host, 0, testenv.Options{})
			check(t, err)
			client := nettest.DialUDP(t, p.B.Host, bound)
			roundTrip(t, client, 32)
			echoesBy(t, c.way, p.A.Host, client)
		})
	}
}

func TestBusyListenerEarnsAnInterfaceMadeAgain(t *testing.T) {
	for _, bind := range []netip.AddrPort{at(netip.MustParseAddr("198.18.0.1")), wildcard(v4)} {
		p := nettest.Pair(t, testenv.Options{})
		e := dgramtest.Listen(t, p.A.Host, dgram.Config{}, bind)
		echoAll(e) // one at a time, as the kernel would send runs
		earns := func() {
			client := nettest.DialUDP(t, p.B.Host, at(p.A.IPv4))
			f := startBusyFlow(t, client, client)
			f.runsBy(t, byXDP, e)
			f.stop(t)
		}
		earns()
		check(t, p.A.Delete())
		_, _, err := testenv.Join(p.A.Host, p.B.Host, 0, testenv.Options{})
		check(t, err)
		earns()
	}
}

func TestWaitForCompletionsOutlivesTheInterface(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	e, _ := connected(t, fast, v4, p.A, p.B)
	wait := background(func() error {
		_, err := e.WaitCompletions(t.Context(), make([]dgram.Completion, 1))
		return err
	})
	check(t, p.A.Delete())
	becomes(t, e, dgram.PathKernel, "deleted")
	check(t, e.Close())
	wantErr(t, await(t, wait), net.ErrClosed)
}

func TestBlockedSendEndsWhenTheInterfaceIsMoved(t *testing.T) {
	dgramtest.EachPath(t, func(t *testing.T, path dgram.Path) {
		p := nettest.Pair(t, testenv.Options{})
		e, _ := connected(t, dgram.Config{Path: path}, v4, p.A, p.B)
		// Before the stall, whose cleanup needs the pair that ends with this host.
		elsewhere := nettest.In(t, nettest.Host(t), func() (*os.File, error) { return os.Open("/proc/thread-self/ns/net") })
		t.Cleanup(func() { check(t, elsewhere.Close()) })
		judge := nettest.DialUDP(t, p.A.Host, at(p.B.IPv4))
		nettest.Stall(t, p.B)
		junk := random(1400)
		fill(t, e, junk)
		sender := background(func() (err error) {
			for err == nil || errors.Is(err, unix.ENETDOWN) { // the link goes down first
				_, err = e.Send(junk, 0)
			}
			return err
		})
		time.Sleep(moment)
		check(t, p.A.Host.Netlink().LinkSetNsFd(device(p.A), int(elsewhere.Fd())))
		wantErr(t, await(t, sender), refusalOf(t, judge))
		dgramtest.Settled(t, e)
	})
}

// A callback that has not returned keeps the old interface's memory alive.
func TestInterfaceMadeAgainDuringCallback(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	old := dgramtest.Listen(t, p.A.Host, fast, at(p.A.IPv4))
	write(t, nettest.DialUDP(t, p.B.Host, at(p.A.IPv4)), random(32))
	_, err := old.Recv(func(dgram.Message) {
		check(t, errors.Join(p.A.Delete(), old.Abort()))
		a, b, err := testenv.Join(p.A.Host, p.B.Host, 0, testenv.Options{})
		check(t, err)
		e, sink := connected(t, fast, v4, a, b)
		receivesBy(t, byXDP, e, toward(sink, e))
	})
	check(t, err)
}
