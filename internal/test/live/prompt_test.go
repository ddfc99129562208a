package live

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// These tests set no tight time limits. Each wants a call to take under half as
// long as the slow work that it must not wait for.

// inSomeTry fails if every try does. A call that waits for the slow work does so
// each time, whereas a loaded machine delays it only now and then.
func inSomeTry(t *testing.T, try func() error) {
	t.Helper()
	var errs error
	for range 15 {
		err := try()
		if err == nil {
			return
		}
		errs = errors.Join(errs, err)
	}
	t.Fatal(errs)
}

func timed(fn func()) time.Duration {
	start := time.Now()
	fn()
	return time.Since(start)
}

func outruns(t *testing.T, call string, took time.Duration, work string, lasts time.Duration) error {
	t.Helper()
	t.Logf("%s took %v, and %s %v", call, took, work, lasts)
	if took > lasts/2 {
		return fmt.Errorf("%s waited for %s", call, work)
	}
	return nil
}

// cancelledDial times a Dial whose context ends after a millisecond.
func cancelledDial(t *testing.T, p *testenv.Pair, c dgram.Config) time.Duration {
	t.Helper()
	var e *dgram.Endpoint
	var took time.Duration
	err := p.A.Host.Do(func() (err error) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		took = timed(func() { e, err = c.Dial(ctx, "udp", at(p.B.IPv4).String()) })
		return err
	})
	if err == nil {
		check(t, e.Abort())
	} else {
		wantErr(t, err, context.DeadlineExceeded)
	}
	return took
}

func addGroup(t *testing.T, h *testenv.Host, group, pairs int) {
	var script strings.Builder
	for i := range pairs {
		fmt.Fprintf(&script, "link add a%d group %d type veth peer name b%d\n", i, group, i)
	}
	command(t, h, script.String(), "ip", "-batch", "-")
}

// deleteGroup deletes a group of links in one request, which holds the RTNL lock
// from start to end.
func deleteGroup(h *testenv.Host, group uint32) error {
	return h.Do(func() error {
		req := nl.NewNetlinkRequest(unix.RTM_DELLINK, unix.NLM_F_ACK)
		req.AddData(nl.NewIfInfomsg(unix.AF_UNSPEC))
		req.AddData(nl.NewRtAttr(unix.IFLA_GROUP, nl.Uint32Attr(group)))
		_, err := req.Execute(unix.NETLINK_ROUTE, 0)
		return err
	})
}

func TestSendDoesNotWaitWhileOtherLinksAreDeleted(t *testing.T) {
	const pairs, group = 250, 7
	dgramtest.EachPath(t, func(t *testing.T, path dgram.Path) {
		p := nettest.Pair(t, testenv.Options{})
		e, _ := connected(t, dgram.Config{Path: path}, v4, p.A, p.B)
		inSomeTry(t, func() error {
			addGroup(t, p.A.Host, group, pairs)
			deleted := background(func() error { return deleteGroup(p.A.Host, group) })
			// Reading a link takes the lock, so the longest read shows how long it was held.
			var held, longest time.Duration
			probed := background(func() (err error) {
				for ; len(deleted) == 0 && err == nil; time.Sleep(time.Millisecond) {
					held = max(held, timed(func() { _, err = p.A.MAC() }))
				}
				return err
			})
			for ; len(probed) == 0; time.Sleep(time.Millisecond) {
				longest = max(longest, timed(func() { send(t, e, []byte("not held up"), dgram.DontWait) }))
			}
			check(t, errors.Join(<-probed, <-deleted))
			return outruns(t, "the longest send", longest, "the RTNL lock", held)
		})
	})
}

// The last endpoint on an interface detaches the program, which takes the RTNL lock.
func TestFramedAbortDoesNotWaitWhileOtherLinksAreDeleted(t *testing.T) {
	const pairs, group = 5000, 7
	for _, who := range []string{"caller", "accepted"} {
		t.Run(who, func(t *testing.T) {
			inSomeTry(t, func() error {
				p, c := nettest.Pair(t, testenv.Options{}), dgram.Config{Path: dgram.PathXDP, Framed: true}
				ln := nettest.In(t, p.B.Host, func() (*dgram.Listener, error) { return c.ListenFramed(t.Context(), "udp", at(p.B.IPv4).String()) })
				caller := dgramtest.Dial(t, p.A.Host, c, at(p.B.IPv4))
				accepted, err := ln.AcceptEndpoint(t.Context())
				check(t, errors.Join(err, ln.Close()))
				defer func() { _ = accepted.Abort() }()
				send(t, caller, nil, dgram.TransmitComplete)
				dgramtest.Completions(t, caller, 1)

				other := nettest.Pair(t, testenv.Options{}).A
				addGroup(t, other.Host, group, pairs)
				start := time.Now()
				deleted := background(func() error { return deleteGroup(other.Host, group) })
				time.Sleep(20 * time.Millisecond)
				took := timed(func() { check(t, map[string]*dgram.Endpoint{"caller": caller, "accepted": accepted}[who].Abort()) })
				check(t, <-deleted)
				return outruns(t, "Abort", took, "the deletion", time.Since(start))
			})
		})
	}
}

// The kernel waits out a grace period for each AF_XDP socket that it closes, so
// closing these endpoints one after the other takes well over inTurn.
func TestDialAndAbortDoNotWaitForOtherAborts(t *testing.T) {
	const endpoints, inTurn, work = 300, 4 * time.Second, "300 closes in turn"
	p := nettest.Pair(t, testenv.Options{})
	c := dgram.Config{Path: dgram.PathXDP, Endpoints: endpoints + 2, RxRing: 64, TxRing: 64}
	es := make([]*dgram.Endpoint, endpoints+1) // the last keeps the program attached
	for i := range es {
		es[i] = dgramtest.Dial(t, p.A.Host, c, at(p.B.IPv4))
	}
	var started sync.WaitGroup
	started.Add(endpoints)
	took, aborts := make([]time.Duration, endpoints), make([]<-chan error, endpoints)
	for i := range endpoints {
		aborts[i] = background(func() (err error) {
			started.Done()
			took[i] = timed(func() { err = es[i].Abort() })
			return err
		})
	}
	started.Wait()
	dialled := cancelledDial(t, p, c)
	for _, done := range aborts {
		check(t, await(t, done))
	}
	check(t, errors.Join(outruns(t, "Dial", dialled, work, inTurn), outruns(t, "the longest Abort", slices.Max(took), work, inTurn)))
}

func TestDialAndAbortDoNotWaitForTheRoutes(t *testing.T) {
	const routes = 100_000
	p := nettest.Pair(t, testenv.Options{})
	var script strings.Builder
	dst := netip.MustParseAddr("198.18.2.0")
	for range routes {
		dst = dst.Next()
		fmt.Fprintf(&script, "route add %v dev %s\n", dst, p.A.Name)
	}
	command(t, p.A.Host, script.String(), "ip", "-batch", "-")
	check(t, p.A.Host.Sysctl("ipv4/conf/all/rp_filter", "1"))
	dump := timed(func() {
		check(t, p.A.Host.Netlink().RouteListFilteredIter(netlink.FAMILY_V4, &netlink.Route{}, 0, func(netlink.Route) bool { return true }))
	})
	const work = "a dump of the routes"
	inSomeTry(t, func() error { return outruns(t, "the first Dial", cancelledDial(t, p, fast), work, dump) })

	dgramtest.Dial(t, p.A.Host, fast, at(p.B.IPv4)) // keeps the program attached
	inSomeTry(t, func() error {
		e := dgramtest.Dial(t, p.A.Host, fast, at(p.B.IPv4))
		// The host is read again after a change.
		dst = dst.Next()
		check(t, p.A.Host.Netlink().RouteAdd(via(p.A, dst, p.B.IPv4)))
		time.Sleep(dump / 10)
		aborted := timed(func() { check(t, e.Abort()) })
		return errors.Join(outruns(t, "Abort", aborted, work, dump), outruns(t, "Dial", cancelledDial(t, p, fast), work, dump))
	})
}
