package live

import (
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestInterfaceDeleted(t *testing.T) {
	eachMode(t, func(t *testing.T, c dgram.Config, f nettest.Family) {
		nettest.NoLeaks(t)
		p := nettest.Pair(t, testenv.Options{Queues: 2})
		c.MaxDelay = -1
		sender, _ := connected(t, c, f, p.A, p.B)
		var blocked []<-chan error
		for _, e := range []*dgram.Endpoint{
			dgramtest.Dial(t, p.A.Host, c, f.Addr(p.B, port)),
			dgramtest.Listen(t, p.A.Host, c, f.Addr(p.A, 0)),
			dgramtest.Listen(t, p.A.Host, on(c, p.A), wildcard(f)),
		} {
			blocked = append(blocked, background(func() error { return readOne(e) }), background(func() error {
				_, err := e.Recv(func(dgram.Message) {})
				return err
			}))
		}
		seq := send(t, sender, random(32), dgram.More)
		time.Sleep(moment)

		check(t, p.A.Delete())
		for _, call := range blocked {
			wantErr(t, await(t, call), unix.ENODEV)
		}
		if done := dgramtest.Completions(t, sender, 1)[0]; done.Seq != seq || done.Err == nil {
			t.Errorf("the queued datagram %d ends in %+v", seq, done)
		}
		failsWith(t, unix.ENODEV, sender, f.Addr(p.B, port))
		wantErr(t, await(t, background(func() error { return readOne(sender) })), unix.ENODEV)
		if s := dgramtest.Settled(t, sender); s.Failed == 0 {
			t.Errorf("stats are %+v, want a failure", s)
		}
	})
}

func TestEndpointOutlivesInterfaceThatItDoesNotNeed(t *testing.T) {
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		w := newTwoWays(t, f)
		c := dgram.Config{LocalAddr: f.Addr(w.near[1], port)}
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
	wantErr(t, await(t, background(func() error { return readOne(old) })), unix.ENODEV)
	a, b, err := testenv.Join(p.A.Host, p.B.Host, 0, testenv.Options{})
	check(t, err)
	e, sink := connected(t, fast, nettest.IPv4, a, b)
	check(t, old.Abort())
	receivesBy(t, byXDP, e, toward(sink, e))
}

func TestWaitForCompletionsEndsWithTheInterface(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	e, _ := connected(t, fast, v4, p.A, p.B)
	wait := background(func() error {
		_, err := e.WaitCompletions(t.Context(), make([]dgram.Completion, 1))
		return err
	})
	check(t, p.A.Delete())
	wantErr(t, await(t, wait), unix.ENODEV)
}

func TestBlockedSendEndsWhenTheInterfaceIsMoved(t *testing.T) {
	dgramtest.EachPath(t, func(t *testing.T, path dgram.Path) {
		p := nettest.Pair(t, testenv.Options{})
		e, _ := connected(t, dgram.Config{Path: path}, v4, p.A, p.B)
		// Before the stall, whose cleanup needs the pair that ends with this host.
		elsewhere := nettest.In(t, nettest.Host(t), func() (*os.File, error) { return os.Open("/proc/thread-self/ns/net") })
		t.Cleanup(func() { check(t, elsewhere.Close()) })
		nettest.Stall(t, p.B)
		junk := random(1400)
		fill(t, e, junk)
		sender := background(func() (err error) {
			// The link goes down first.
			for err == nil || errors.Is(err, unix.ENETDOWN) || errors.Is(err, unix.ENETUNREACH) {
				_, err = e.Send(junk, 0)
			}
			return err
		})
		time.Sleep(moment)
		check(t, p.A.Host.Netlink().LinkSetNsFd(device(p.A), int(elsewhere.Fd())))
		wantErr(t, await(t, sender), unix.ENODEV)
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
