package dgram_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

func (l *framedLab) serve() *dgram.Listener { return l.serveOn(l.addrB.String()) }

func (l *framedLab) serveOn(address string) *dgram.Listener {
	l.Helper()
	c := l.cb
	c.Framed = false // it is implied
	ln := nettest.In(l, l.lb.Host, func() (*dgram.Listener, error) { return c.ListenFramed(l.Context(), "udp", address) })
	l.Cleanup(func() { _ = ln.Close() }) // the test may have closed it
	return ln
}

// call dials from a port of its own, on the kernel path, which has room for any number.
func (l *framedLab) call() *dgram.Endpoint {
	l.Helper()
	c := l.ca
	c.Path = dgram.PathKernel
	return l.patient(dgramtest.Dial(l, l.la.Host, c, l.addrB))
}

func (l *framedLab) accept(ln *dgram.Listener) *dgram.Endpoint {
	l.Helper()
	ctx, cancel := context.WithTimeout(l.Context(), nettest.Patience)
	defer cancel()
	e, err := ln.AcceptEndpoint(ctx)
	l.ok(err)
	l.Cleanup(func() { _ = e.Abort() }) // the test may have closed it
	return l.patient(e)
}

// converse has each end confirm a message of the other's.
func (l *framedLab) converse(a, b *dgram.Endpoint) {
	l.Helper()
	for _, way := range [][2]*dgram.Endpoint{{a, b}, {b, a}} {
		text := "from " + way[0].LocalAddr().String()
		seq := l.send(way[0], text, dgram.CommitComplete)
		l.expect(way[1], text)
		l.ok(way[1].Commit(seq))
		l.completes(way[0], seq, nil)
	}
}

// readEnds is readFails for a peer that has gone. A repeated acknowledgement may find its
// port closed, and that ICMP error may be read before the peer's notice is.
func (l *framedLab) readEnds(e *dgram.Endpoint, want error) {
	l.Helper()
	_, err := e.Read(make([]byte, 1))
	for errors.Is(err, syscall.ECONNREFUSED) {
		_, err = e.Read(make([]byte, 1))
	}
	l.is("Read", err, want)
}

func TestListenerGivesEachPeerItsOwnEndpoint(t *testing.T) {
	framedOnEachPath(t, func(l *framedLab) {
		ln := l.serve()
		var callers, accepted [4]*dgram.Endpoint
		for i := range callers {
			callers[i] = l.call()
			accepted[i] = l.accept(ln)
			if got, want := fmt.Sprint(accepted[i].RemoteAddr(), accepted[i].LocalAddr()), fmt.Sprint(callers[i].LocalAddr(), ln.Addr()); got != want {
				l.Fatalf("addresses %s, want %s", got, want)
			}
			l.converse(callers[i], accepted[i])
		}
		l.ok(callers[0].Close())
		l.ok(callers[1].Abort())
		l.ok(accepted[2].SetDeadline(time.Now()))
		l.readFails(accepted[0], io.EOF)
		l.readEnds(accepted[1], syscall.ECONNRESET)
		l.readFails(accepted[2], os.ErrDeadlineExceeded)
		l.ok(accepted[2].Close())
		l.readFails(callers[2], io.EOF)
		l.converse(callers[3], accepted[3])
		if st := accepted[3].Stats(); st.Accepted != 2 || st.Transmitted != 2 || st.Received != 2 || st.Stray+st.Dropped+st.Lost != 0 {
			l.Errorf("%+v", st)
		}
		if info, st := accepted[3].Info(), ln.Stats(); info != ln.Info() || info.Path != l.cb.Path || (st.KernelReceived == 0) != (info.Path == dgram.PathXDP) {
			l.Errorf("%+v; the listener has %+v and %+v", info, ln.Info(), st)
		}
	})
}

func TestListenerOnAWildcardAnswersFromTheAddressAsked(t *testing.T) {
	framedOnEachPath(t, func(l *framedLab) {
		l.cb.Interface = l.lb.Name
		for link, addr := range map[*testenv.Link]string{l.la: "fe80::a/64", l.lb: "fe80::b/64"} {
			l.ok(link.AddAddr(netip.MustParsePrefix(addr)))
		}
		l.ok(l.lb.AddAddr(netip.MustParsePrefix("198.18.0.9/24")))
		ln := l.serveOn(":7001")
		for _, addr := range []string{"198.18.0.9:7001", "[2001:db8::2]:7001", "[fe80::b%veth0]:7001"} {
			l.addrB = netip.MustParseAddrPort(addr)
			a, b := l.call(), l.accept(ln)
			if l.converse(a, b); nettest.AddrPort(b.LocalAddr()).Addr().WithZone("") != l.addrB.Addr().WithZone("") {
				l.Errorf("asked at %s, the local address is %v", addr, b.LocalAddr())
			}
		}
	})
}

func TestListenerClosesAsInTCP(t *testing.T) {
	dgramtest.EachPath(t, func(t *testing.T, path dgram.Path) {
		nettest.NoLeaks(t)
		p := nettest.Pair(t, testenv.Options{})
		l := newFramedLab(t, p.A, p.B, path, path)
		ln := l.serve()
		a := l.call()
		conn, err := ln.Accept()
		l.ok(err)
		b, unaccepted := l.patient(conn.(*dgram.Endpoint)), l.call()
		l.completes(unaccepted, l.send(unaccepted, "", dgram.TransmitComplete), nil)

		l.ok(ln.Close())
		l.is("a second Close", ln.Close(), net.ErrClosed)
		if conn, err = ln.Accept(); conn != nil {
			t.Errorf("Accept returned %v", conn)
		}
		l.is("Accept", err, net.ErrClosed)
		l.readFails(unaccepted, syscall.ECONNRESET)
		l.converse(a, b)
		l.wantBusy()

		l.ok(b.Close())
		l.readFails(a, io.EOF)
		if nettest.Attached(t, p.B) {
			t.Error("the program is still attached")
		}
		nettest.ListenUDP(t, p.B.Host, l.addrB)
	})
}

// wantBusy returns a caller that has been turned away.
func (l *framedLab) wantBusy() *dgram.Endpoint {
	l.Helper()
	e := l.call()
	nettest.Until(l, "Busy", func() bool {
		l.ok(e.SetReadDeadline(time.Now()))
		_, err := e.Read(make([]byte, 1))
		return containsText(err, "full or closed")
	})
	return l.patient(e)
}

func TestListenerEndsAWaitingAccept(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	l := newFramedLab(t, p.A, p.B, dgram.PathXDP, dgram.PathXDP)
	ln, errs := l.serve(), make(chan error)
	l.call()
	l.accept(ln)
	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	_, err := ln.AcceptEndpoint(ctx)
	cancel()
	l.is("AcceptEndpoint", err, context.DeadlineExceeded)
	go func() { _, err := ln.Accept(); errs <- err }()
	l.ok(ln.Close())
	l.is("Accept", <-errs, net.ErrClosed)
}

func TestListenerOutlivesItsInterface(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	l := newFramedLab(t, p.A, p.B, dgram.PathKernel, dgram.PathXDP)
	ln := l.serve()
	a, b := l.call(), l.accept(ln)
	l.converse(a, b)
	l.ok(l.lb.Delete())
	l.rejoin(a, b)
	l.conversesOn(dgram.PathXDP, b, a)
	l.converse(l.call(), l.accept(ln))
}

func TestListenerWithAFullBacklogIsBusy(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	l := newFramedLab(t, p.A, p.B, dgram.PathXDP, dgram.PathXDP)
	ln := l.serve()
	for range 128 {
		e := l.call()
		l.completes(e, l.send(e, "early", dgram.TransmitComplete), nil)
	}
	late := l.wantBusy()
	l.send(late, "late", 0)
	for range 128 {
		l.expect(l.accept(ln), "early")
	}
	l.expect(l.accept(ln), "late")
}

func TestListenerTakesAnAddressAgain(t *testing.T) {
	framedOnEachPath(t, func(l *framedLab) {
		ln := l.serve()
		for _, want := range []error{io.EOF, syscall.ECONNRESET, io.EOF} {
			a, b := l.dial(), l.accept(ln)
			if l.converse(a, b); want == io.EOF { //nolint:errorlint // it is from the list
				l.ok(a.Close())
			} else {
				l.ok(a.Abort())
			}
			l.readEnds(b, want) // and b stays open
		}
	})
}

// One peer floods an endpoint that nobody reads, one has left the network, and
// the function that a third's messages are lent to never returns.
func TestListenerLetsNoPeerHoldUpAnother(t *testing.T) {
	framedOnEachPath(t, func(l *framedLab) {
		ln := l.serve()
		flooder, unread := l.call(), l.accept(ln)
		stuck, lender := l.call(), l.accept(ln)
		gone := netip.MustParsePrefix("198.18.0.9/24")
		l.ok(l.la.AddAddr(gone))
		l.ca.LocalAddr = netip.AddrPortFrom(gone.Addr(), 0)
		l.call()
		toGone := l.accept(ln)
		l.unplug(gone)
		l.ca.LocalAddr = netip.AddrPort{}

		l.send(stuck, "", 0)
		go func() { _, _ = lender.Recv(func(dgram.Message) { <-l.Context().Done() }) }()
		nettest.Until(l, "the unread endpoint to be full", func() bool {
			for range 100 {
				l.send(flooder, string(make([]byte, 1400)), dgram.More)
				_, _ = toGone.Send(make([]byte, 1400), dgram.DontWait) // it may have no room
			}
			return unread.Stats().Dropped > 0
		})
		l.converse(l.call(), l.accept(ln))
	})
}

func TestAcceptedEndpointLeavesTheSocketAlone(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	l := newFramedLab(t, p.A, p.B, dgram.PathXDP, dgram.PathXDP)
	ln := l.serve()
	a, b := l.call(), l.accept(ln)
	_, fileErr := b.File()
	for what, err := range map[string]error{
		"File": fileErr, "SetReadBuffer": b.SetReadBuffer(1 << 20), "CloseRead": b.CloseRead(), "Control": b.Control(func(uintptr) { t.Error("Control ran") }),
		"Attach": b.Attach(t.Context(), p.B.Name), "JoinGroup": b.JoinGroup(netip.MustParseAddr("239.1.1.1"), ""),
	} {
		l.is(what, err, syscall.EINVAL)
	}
	_, err := b.SendTo(nil, l.addrA, 0)
	l.is("SendTo", err, syscall.EISCONN)
	l.is("Connect", b.Connect(t.Context(), l.addrA), syscall.EISCONN)
	l.converse(a, b)

	before := b.Info()
	if list := b.Attachments(); len(list) != 1 || list[0] != before {
		t.Errorf("attachments %+v", list)
	}
	l.ok(p.B.SetMTU(1400))
	after, err := b.WaitInfo(t.Context(), before)
	if err != nil || after.MaxPayload != before.MaxPayload-100 {
		t.Errorf("WaitInfo: %+v, %v", after, err)
	}
	time.AfterFunc(10*time.Millisecond, func() { _ = b.Abort() })
	_, err = b.WaitInfo(t.Context(), after)
	l.is("WaitInfo", err, net.ErrClosed)
}

func TestAcceptedEndpointsEndInTheMidstOfAllCalls(t *testing.T) {
	endings := []func(*dgram.Endpoint) error{(*dgram.Endpoint).Close, (*dgram.Endpoint).Abort, (*dgram.Endpoint).CloseWrite}
	framedOnEachPath(t, func(l *framedLab) {
		l.cb.Pack, l.ca.ConfirmTimeout, l.cb.ConfirmTimeout = true, 100*time.Millisecond, 100*time.Millisecond
		ln, done := l.serve(), make(chan struct{})
		var ends []*dgram.Endpoint
		for range 9 {
			ends = append(ends, l.call(), l.accept(ln))
		}
		for i, e := range ends {
			go func() {
				l.meddleAndEnd(e, uint64(i), endings[[]int{i / 2 % 3, i / 6}[i%2]])
				done <- struct{}{}
			}()
		}
		l.ok(ln.Close())
		for range ends {
			<-done
		}
		nettest.ListenUDP(l, l.lb.Host, l.addrB)
	})
}

// While the batch is being sent, its peer's packets must not keep the listener from others.
func TestALongBatchHoldsUpNoOtherPeer(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	l := newFramedLab(t, p.A, p.B, dgram.PathKernel, dgram.PathKernel)
	ln := l.serve()
	flooded, flooder := l.call(), l.accept(ln)
	other, answerer := l.call(), l.accept(ln)
	batch := make([][]byte, 200_000)
	for i := range batch {
		batch[i] = []byte("ab")[:1+i%2] // which makes no runs
	}
	sent := make(chan error, 1)
	go func() {
		_, _, err := flooder.SendBatch(batch, 0)
		sent <- err
	}()
	_, err := flooded.Read(make([]byte, 1))
	l.ok(err)
	l.send(flooded, "", 0)
	l.converse(other, answerer)
	if flooder.Stats().Accepted == uint64(len(batch)) {
		t.Error("the other peer was served only after the batch")
	}
	l.ok(flooder.Abort())
	<-sent
}
