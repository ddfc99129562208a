package dgram_test

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestFramedBothCloseWriteWithoutReading(t *testing.T) {
	framedAcrossPaths(t, func(t *testing.T, pa, pb dgram.Path) {
		p := nettest.Pair(t, testenv.Options{})
		l := newFramedLab(t, p.A, p.B, pa, pb)
		a, b := l.meet()
		var both sync.WaitGroup
		for _, e := range []*dgram.Endpoint{a, b} {
			// More than the peer keeps unread.
			for range 5000 {
				l.send(e, string(make([]byte, 1400)), dgram.More)
			}
		}
		for _, e := range []*dgram.Endpoint{a, b} {
			both.Go(func() {
				if err := e.CloseWrite(); err != nil {
					t.Error(err)
				}
			})
		}
		both.Wait()
		for _, dir := range [][2]*dgram.Endpoint{{a, b}, {b, a}} {
			from, to := dir[0], dir[1]
			_, err := from.Send(nil, 0)
			l.is("Send", err, syscall.EPIPE)
			_, err = io.Copy(io.Discard, to)
			l.ok(err)
			if st := to.Stats(); st.Lost == 0 || st.Received+st.Lost != from.Stats().Accepted {
				t.Errorf("%+v", st)
			}
		}
	})
}

func TestFramedDeadPeerCostsOneConfirmTimeout(t *testing.T) {
	dgramtest.EachPath(t, func(t *testing.T, path dgram.Path) {
		r := nettest.Routed(t, testenv.Options{})
		l := newFramedLab(t, r.A, r.B, path, path)
		l.cb.ConfirmTimeout = 200 * time.Millisecond
		_, b := l.meet()
		l.ok(r.SetLoss(1))
		start := time.Now()
		seq := l.send(b, "gone?", dgram.CommitComplete)
		l.is("CloseWrite", b.CloseWrite(), dgram.ErrUnconfirmed)
		l.is("Close", b.Close(), dgram.ErrUnconfirmed)
		l.completes(b, seq, dgram.ErrUnconfirmed)
		// The session's tests pin the exact time. This tells it from Linger.
		if took := time.Since(start); took < l.cb.ConfirmTimeout || took > l.cb.Linger/2 {
			t.Errorf("took %v", took)
		}
	})
}

func TestFramedDeadlinesAndLingerCutTheWaitShort(t *testing.T) {
	framedOnEachPath(t, func(l *framedLab) {
		l.ca.ConfirmTimeout, l.ca.Linger, l.ca.MaxDelay = time.Hour, 50*time.Millisecond, -1
		a := l.dial()
		var err error
		for err == nil {
			_, err = a.Send(nil, dgram.More|dgram.DontWait)
		}
		l.is("Send", err, dgram.ErrAgain)
		l.ok(a.SetDeadline(time.Now().Add(20 * time.Millisecond)))
		_, err = a.Send(nil, 0)
		l.is("Send", err, os.ErrDeadlineExceeded)
		l.readFails(a, os.ErrDeadlineExceeded)
		l.is("CloseWrite", a.CloseWrite(), os.ErrDeadlineExceeded)
		l.is("Close", a.Close(), dgram.ErrUnconfirmed)
		l.completes(a, 1, dgram.ErrAborted)
		if st := a.Stats(); st.Failed != st.Accepted {
			l.Errorf("%+v", st)
		}
	})
}

func TestFramedAnswersAfterItsDeadlines(t *testing.T) {
	framedOnEachPath(t, func(l *framedLab) {
		a, b := l.meet()
		l.ok(b.SetDeadline(time.Now().Add(20 * time.Millisecond)))
		l.readFails(b, os.ErrDeadlineExceeded)
		l.ok(a.CloseWrite())
		l.readFails(l.patient(b), io.EOF)
	})
}

func TestFramedPeerSeesClose(t *testing.T) {
	framedOnEachPath(t, func(l *framedLab) {
		a, b := l.meet()
		l.send(a, "last", dgram.More)
		l.ok(a.Close())
		l.expect(b, "last")
		l.readFails(b, io.EOF)
		nettest.Until(l, "EPIPE", func() bool {
			_, err := b.Send(nil, 0)
			return errors.Is(err, syscall.EPIPE)
		})
		l.readFails(b, io.EOF)
		l.ok(b.Close())
		l.is("second Close", b.Close(), net.ErrClosed)
	})
}

func TestFramedPeerSeesAbort(t *testing.T) {
	framedOnEachPath(t, func(l *framedLab) {
		l.ca.MaxDelay = -1
		a, b := l.meet()
		unread := l.send(b, "unread", dgram.DeliveryComplete)
		queued := l.send(a, "queued", dgram.More)
		l.ok(a.Abort())
		l.completes(a, queued, dgram.ErrAborted)
		l.readFails(b, syscall.ECONNRESET)
		l.completes(b, unread, dgram.ErrUnconfirmed)
		_, err := b.Send(nil, 0)
		for _, err := range []error{err, b.Commit(1), b.CloseWrite()} {
			l.is("a call after the reset", err, syscall.ECONNRESET)
		}
	})
}

func TestFramedPeerSeesRestart(t *testing.T) {
	for _, who := range []string{"caller", "listener"} {
		t.Run(who, func(t *testing.T) {
			dgramtest.EachPath(t, func(t *testing.T, path dgram.Path) {
				r := nettest.Routed(t, testenv.Options{})
				l := newFramedLab(t, r.A, r.B, path, path)
				survivor, victim := l.meet()
				reopen := l.listen
				if who == "caller" {
					survivor, victim, reopen = victim, survivor, l.dial
				}
				l.ok(r.SetLoss(1)) // as in a crash, no notice gets out
				l.ok(victim.Abort())
				reborn := reopen()
				l.ok(r.SetLoss(0))
				if who == "listener" {
					l.send(survivor, "for the old one", 0)
				}
				l.readFails(survivor, syscall.ECONNRESET)
				if st := reborn.Stats(); st.Stray == 0 || st.Received != 0 {
					t.Errorf("%+v", st)
				}
			})
		})
	}
}

func TestFramedCloseInsideRecv(t *testing.T) {
	framedOnEachPath(t, func(l *framedLab) {
		a, b := l.meet()
		l.send(a, "bye", 0)
		_, err := b.Recv(func(m dgram.Message) {
			l.ok(b.Close()) // needs the peer's answer while this batch is on loan
			if string(m.Data) != "bye" {
				l.Errorf("the message became %q", m.Data)
			}
		})
		l.ok(err)
		l.readFails(a, io.EOF)
	})
}

func TestFramedCloseWakesAllAndLeavesNothing(t *testing.T) {
	nettest.NoLeaks(t)
	framedOnEachPath(t, func(l *framedLab) {
		a, b := l.meet()
		errs := make(chan error)
		for range 3 {
			go func() { _, err := b.Read(make([]byte, 1)); errs <- err }()
		}
		go func() { _, err := b.WaitCompletions(l.Context(), make([]dgram.Completion, 1)); errs <- err }()
		l.send(a, "for one of them", 0)
		l.ok(<-errs)
		l.ok(b.Close())
		for range 3 {
			l.is("a blocked call", <-errs, net.ErrClosed)
		}
		l.ok(a.Close())
	})
}

func TestFramedCloseWithNobodyThere(t *testing.T) {
	framedOnEachPath(t, func(l *framedLab) {
		l.ok(l.listen().Close())
		l.ok(l.dial().Close())
	})
}

func TestFramedOutlivesItsInterface(t *testing.T) {
	framedOnEachPath(t, func(l *framedLab) {
		a, b := l.meet()
		l.completes(a, l.send(a, "sent", dgram.TransmitComplete), nil)
		unread := l.send(a, "unread", dgram.DeliveryComplete)
		dgramtest.Settled(l, a)
		l.ok(l.la.Delete())
		l.rejoin(a, b)
		l.expect(b, "sent")
		l.expect(b, "unread")
		l.completes(a, unread, nil)
		l.conversesOn(l.ca.Path, a, b)
		l.ok(a.Close())
	})
}

func TestFramedCloseReportsAFailedCapture(t *testing.T) {
	framedOnEachPath(t, func(l *framedLab) {
		r, w := io.Pipe()
		go func() {
			_, _ = r.Read(make([]byte, 24)) // the file header
			r.CloseWithError(syscall.ENOSPC)
		}()
		l.ca.Capture = w
		a, _ := l.meet()
		l.is("Close", a.Close(), syscall.ENOSPC)
	})
}
