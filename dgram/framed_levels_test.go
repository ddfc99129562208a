package dgram_test

import (
	"errors"
	"syscall"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestFramedLevelsWaitForTheApplication(t *testing.T) {
	framedOnEachPath(t, func(l *framedLab) {
		l.ca.Pack = true
		a, b := l.meet()
		delivery := l.send(a, "d", dgram.More|dgram.DeliveryComplete)
		skipped := l.send(a, "c1", dgram.More|dgram.CommitComplete)
		commit := l.send(a, "c2", dgram.More|dgram.CommitComplete)
		l.completes(a, l.send(a, "t", dgram.TransmitComplete), nil)
		// Whatever the peer's library has said arrives before the fence.
		quiet := func() {
			l.send(b, "fence", 0)
			l.expect(a, "fence")
			if n := a.Completions(make([]dgram.Completion, 1)); n != 0 {
				l.Fatal("a completion came early")
			}
		}
		time.Sleep(50 * time.Millisecond) // the pump's turn
		quiet()
		l.is("Commit of an unread message", b.Commit(commit), syscall.EINVAL)
		l.expect(b, "d")
		l.completes(a, delivery, nil)
		l.expect(b, "c1")
		l.expect(b, "c2")
		l.expect(b, "t")
		quiet()
		l.ok(b.Commit(commit))
		l.completes(a, commit, nil)
		l.ok(errors.Join(b.Commit(commit), b.Commit(delivery)))
		l.is("Commit(0)", b.Commit(0), syscall.EINVAL)
		quiet()
		l.ok(a.Abort())
		l.completes(a, skipped, dgram.ErrUnconfirmed)
	})
}

func TestFramedPanicConfirmsOnlyWhatWasGiven(t *testing.T) {
	framedOnEachPath(t, func(l *framedLab) {
		l.ca.Pack = true // so that the two are in one batch
		a, b := l.meet()
		l.send(a, "given", dgram.More)
		unseen := l.send(a, "unseen", dgram.DeliveryComplete)
		func() {
			defer func() { _ = recover() }()
			_, err := b.Recv(func(dgram.Message) { panic("in the handler") })
			l.Errorf("Recv returned %v", err)
		}()
		l.send(b, "fence", 0)
		l.expect(a, "fence")
		if st := b.Stats(); st.Received != 2 || st.Lost != 1 {
			l.Errorf("%+v, want 2 received and 1 lost", st)
		}
		l.ok(a.Abort())
		l.completes(a, unseen, dgram.ErrUnconfirmed)
	})
}

func TestFramedDeliveryWaitsForNoLaterMessage(t *testing.T) {
	framedOnEachPath(t, func(l *framedLab) {
		l.ca.Pack = true
		a, b := l.meet()
		first := l.send(a, "1", dgram.More|dgram.DeliveryComplete)
		l.send(a, "2", dgram.More|dgram.DeliveryComplete)
		a.Flush()
		for done := false; !done; {
			_, err := b.Recv(func(m dgram.Message) {
				if done = m.Seq != first; done {
					l.completes(a, first, nil)
				}
			})
			l.ok(err)
		}
	})
}

func TestFramedUnconfirmedCountsAsTransmitted(t *testing.T) {
	framedOnEachPath(t, func(l *framedLab) {
		l.cb.ConfirmTimeout = 100 * time.Millisecond
		_, b := l.meet()
		l.completes(b, l.send(b, "unread", dgram.DeliveryComplete), dgram.ErrUnconfirmed)
		if st := b.Stats(); st.Accepted != 1 || st.Transmitted != 1 || st.Unconfirmed != 0 {
			l.Errorf("%+v", st)
		}
	})
}

func TestFramedLevelsReserveTheirSlot(t *testing.T) {
	framedOnEachPath(t, func(l *framedLab) {
		l.ca.Completions, l.ca.Pack, l.ca.MaxDelay = 1, true, -1
		a, b := l.meet()
		seq := l.send(a, "one", dgram.More|dgram.DeliveryComplete)
		_, err := a.Send(nil, dgram.More|dgram.CommitComplete)
		l.is("Send", err, dgram.ErrCompletionsFull)
		l.expect(b, "one") // the refusal flushed
		l.completes(a, seq, nil)
		l.send(a, "two", dgram.CommitComplete)
	})
}

func TestFramedThroughLossyRouter(t *testing.T) {
	framedAcrossPaths(t, func(t *testing.T, pa, pb dgram.Path) {
		const n = 3000
		r := nettest.Routed(t, testenv.Options{})
		nettest.Check(t, r.SetLoss(0.2))
		l := newFramedLab(t, r.A, r.B, pa, pb)
		l.ca.Pack, l.ca.ConfirmTimeout = pa == pb, 2*time.Second
		t.Parallel()
		b, a := l.listen(), l.dial()
		committed, done := map[uint64]bool{}, make(chan map[uint64]bool)
		go func() {
			done <- l.readNumbered(b, func(seq uint64) {
				if seq%2 == 0 {
					committed[seq] = b.Commit(seq) == nil
				}
			})
		}()
		levels := []dgram.Flags{dgram.TransmitComplete, dgram.DeliveryComplete, dgram.CommitComplete}
		l.sendNumbered(a, n, func(seq uint64) dgram.Flags { return levels[seq%3] | dgram.More })
		l.ok(a.CloseWrite())
		got := <-done
		if st := b.Stats(); st.Received != uint64(len(got)) || st.Received+st.Lost != n || st.Lost < n/50 || st.Lost > n/2 {
			t.Errorf("the application got %d of %d: %+v", len(got), n, st)
		}

		all, seen := make([]dgram.Completion, n+1), map[uint64]bool{}
		earned, confirmed := 0, 0
		for _, c := range all[:a.Completions(all)] {
			seen[c.Seq] = true
			deserved := []bool{true, got[c.Seq], committed[c.Seq]}[c.Seq%3]
			if c.Err == nil && !deserved || c.Err != nil && !errors.Is(c.Err, dgram.ErrUnconfirmed) {
				t.Fatalf("%+v; received %v, committed %v", c, got[c.Seq], committed[c.Seq])
			}
			if deserved && c.Seq%3 != 0 {
				earned++
				if c.Err == nil {
					confirmed++
				}
			}
		}
		if st := a.Stats(); len(seen) != n || st.Transmitted != n || confirmed < earned/2 {
			t.Errorf("%d completions, %d of %d confirmed, %+v", len(seen), confirmed, earned, st)
		}

		l.sendNumbered(b, 100, func(uint64) dgram.Flags { return 0 })
		l.ok(b.CloseWrite())
		if replies := l.readNumbered(a, func(uint64) {}); len(replies) == 0 || uint64(len(replies))+a.Stats().Lost != 100 {
			t.Errorf("%d replies, %+v", len(replies), a.Stats())
		}
	})
}

func TestFramedPackedMessagesFailOneByOne(t *testing.T) {
	framedOnEachPath(t, func(l *framedLab) {
		l.ca.Pack, l.ca.MaxDelay = true, -1
		a, _ := l.meet()
		dgramtest.Settled(l, a)
		l.sendNumbered(a, 10, func(seq uint64) dgram.Flags { return dgram.More | dgram.Flags(seq%2)*dgram.DeliveryComplete })
		l.ok(l.la.Down())
		for i, c := range dgramtest.Completions(l, a, 10) {
			if c.Seq != uint64(i+2) || c.Err == nil || errors.Is(c.Err, dgram.ErrUnconfirmed) || c.Peer != l.addrB {
				l.Errorf("completion %d is %+v", i, c)
			}
		}
		if st := a.Stats(); st.Accepted != 11 || st.Transmitted != 1 || st.Failed != 10 {
			l.Errorf("%+v", st)
		}
	})
}
