package dgram_test

import (
	"net/netip"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

func containsText(err error, text string) bool {
	return err != nil && strings.Contains(err.Error(), text)
}

// unplug takes an address from host A, and makes host B ask for it again.
func (l *framedLab) unplug(p netip.Prefix) {
	l.Helper()
	addr, err := netlink.ParseAddr(p.String())
	l.ok(err)
	l.ok(l.la.Host.Netlink().AddrDel(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: l.la.Index}}, addr))
	l.ok(l.lb.Host.Netlink().NeighDel(&netlink.Neigh{LinkIndex: l.lb.Index, IP: addr.IP}))
}

func TestFramedKeepAlive(t *testing.T) {
	const keepAlive = 300 * time.Millisecond
	dgramtest.EachPath(t, func(t *testing.T, path dgram.Path) {
		t.Parallel()
		r := nettest.Routed(t, testenv.Options{})
		l := newFramedLab(t, r.A, r.B, path, path)
		l.ca.KeepAlive, l.cb.KeepAlive = keepAlive, keepAlive
		ln := l.serve()
		a, b := l.dial(), l.accept(ln)
		l.ok(b.SetReadDeadline(time.Now().Add(5 * keepAlive)))
		l.readFails(b, os.ErrDeadlineExceeded)
		l.converse(a, l.patient(b))

		l.ok(r.SetLoss(1))
		for _, e := range []*dgram.Endpoint{a, b} {
			l.readFails(e, syscall.ETIMEDOUT)
			_, err := e.Send(nil, 0)
			l.is("Send", err, syscall.ETIMEDOUT)
		}
	})
}

func TestFramedSendToASilentHostDoesNotWait(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	l := newFramedLab(t, p.A, p.B, dgram.PathXDP, dgram.PathXDP)
	silent := netip.MustParseAddrPort("198.18.0.99:9")
	// The wait for the next hop would take 250 ms every time, and a busy machine only at times.
	nettest.Until(t, "a prompt SendTo", func() bool {
		e := l.listen()
		defer e.Abort() //nolint:errcheck // it is open
		start := time.Now()
		_, err := e.SendTo(nil, silent, dgram.DontWait)
		l.ok(err)
		return time.Since(start) < 50*time.Millisecond
	})
	e := l.listen()
	l.ok(e.SetWriteDeadline(time.Now()))
	_, err := e.SendTo(nil, silent, 0)
	if l.is("SendTo", err, os.ErrDeadlineExceeded); e.RemoteAddr() != nil {
		t.Errorf("a send that came too late has fixed the peer %v", e.RemoteAddr())
	}
}

func TestFramedSurvivesAnUnreachableHost(t *testing.T) {
	t.Parallel() // the kernel looks for the host for 3 s
	p := nettest.Pair(t, testenv.Options{})
	l := newFramedLab(t, p.A, p.B, dgram.PathKernel, dgram.PathKernel)
	gone := netip.MustParsePrefix("198.18.0.9/24")
	l.ok(l.la.AddAddr(gone))
	l.ca.LocalAddr = netip.AddrPortFrom(gone.Addr(), 0)
	ln := l.serve()
	caller, e := l.call(), l.accept(ln)
	l.converse(caller, e)
	l.unplug(gone)
	l.send(e, "", 0)
	l.completes(e, 0, syscall.EHOSTUNREACH)
	_, err := e.TryRecv(func(dgram.Message) {})
	l.ok(err)
}
