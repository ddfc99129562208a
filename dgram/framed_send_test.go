package dgram_test

import (
	"errors"
	"net/netip"
	"sync"
	"syscall"
	"testing"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestFramedPackFillsPackets(t *testing.T) {
	dgramtest.EachPath(t, func(t *testing.T, path dgram.Path) {
		r := nettest.Routed(t, testenv.Options{})
		l := newFramedLab(t, r.A, r.B, path, dgram.PathKernel)
		l.ca.Pack, l.ca.MaxDelay = true, -1
		a, b := l.meet()
		tap := nettest.NewTap(t, r.B)
		batch := make([][]byte, 220)
		for i := range batch {
			batch[i] = append(make([]byte, 63), byte(i))
		}
		if n, last, err := a.SendBatch(batch, 0); n != 220 || last != 221 || err != nil {
			t.Fatalf("SendBatch = %d, %d, %v", n, last, err)
		}
		for _, msg := range batch {
			l.expect(b, string(msg))
		}
		full := 0
		for _, p := range tap.UDP() {
			if len(p.TransportLayer().LayerPayload()) == 16+22*66 {
				full++
			}
		}
		if full != 10 || dgramtest.Settled(t, a).Transmitted != 221 {
			t.Errorf("%d full packets, want 10; %+v", full, a.Stats())
		}
	})
}

func TestFramedPackFollowsPathMTU(t *testing.T) {
	dgramtest.EachPath(t, func(t *testing.T, path dgram.Path) {
		r := nettest.Routed(t, testenv.Options{})
		l := newFramedLab(t, r.A, r.B, path, path)
		l.cb.Pack = true
		a, b := l.meet()
		l.ok(r.RouterA.SetMTU(1300))
		nettest.Until(t, "the smaller MTU", func() bool {
			_, _ = b.Send(make([]byte, 1400), 0) // refused once it is known
			return b.Info().MaxPayload == 1300-28-16
		})
		l.sendNumbered(b, 500, func(uint64) dgram.Flags { return dgram.More })
		b.Flush()
		for got := 0; got < 500; {
			n, err := a.Recv(func(dgram.Message) {})
			l.ok(err)
			got += n
		}
	})
}

func TestFramedNothingStrandsAPackedMessage(t *testing.T) {
	for name, flush := range map[string]func(l *framedLab, a *dgram.Endpoint){
		"MaxDelay":        nil,
		"Flush":           func(_ *framedLab, a *dgram.Endpoint) { a.Flush() },
		"a plain send":    func(l *framedLab, a *dgram.Endpoint) { l.send(a, "", 0) },
		"a refused send":  func(_ *framedLab, a *dgram.Endpoint) { _, _ = a.Send(make([]byte, 2000), dgram.More) },
		"a waiting read":  func(_ *framedLab, a *dgram.Endpoint) { go a.Read(make([]byte, 1)) }, //nolint:errcheck // ends with the test
		"Connect":         func(l *framedLab, a *dgram.Endpoint) { _ = a.Connect(l.Context(), netip.AddrPort{}) },
		"CloseWrite":      func(l *framedLab, a *dgram.Endpoint) { l.ok(a.CloseWrite()) },
		"WaitCompletions": func(l *framedLab, a *dgram.Endpoint) { _, _ = a.WaitCompletions(l.Context(), nil) },
		"a full batch": func(l *framedLab, a *dgram.Endpoint) {
			l.sendNumbered(a, 2000, func(uint64) dgram.Flags { return dgram.More })
		},
	} {
		t.Run(name, func(t *testing.T) {
			framedOnEachPath(t, func(l *framedLab) {
				if l.ca.Pack = true; flush != nil {
					l.ca.MaxDelay = -1
				}
				a, b := l.meet()
				l.send(a, "queued", dgram.More)
				if flush != nil {
					if st := a.Stats(); st.Transmitted > 1 {
						l.Errorf("it left unflushed: %+v", st)
					}
					flush(l, a)
				}
				l.expect(b, "queued")
			})
		})
	}
}

func TestFramedKeepsEachMessagesECN(t *testing.T) {
	framedOnEachPath(t, func(l *framedLab) {
		l.ca.Pack = true
		a, b := l.meet()
		for _, ecn := range []uint8{0, 2, 2, 1, 0} {
			_, err := a.SendMsg(dgram.Message{Data: []byte{ecn}, ECN: ecn}, dgram.More)
			l.ok(err)
		}
		for b.Stats().Received < 6 {
			_, err := b.Recv(func(m dgram.Message) {
				if m.ECN != m.Data[0] || m.Peer != l.addrA || m.Local != l.addrB.Addr() {
					l.Errorf("%+v", m)
				}
			})
			l.ok(err)
		}
	})
}

func TestFramedReportsICMPOnceConnected(t *testing.T) {
	dgramtest.EachPath(t, func(t *testing.T, path dgram.Path) {
		r := nettest.Routed(t, testenv.Options{})
		l := newFramedLab(t, r.A, r.B, path, path)
		a, b := l.meet()
		l.ok(errors.Join(r.SetLoss(1), a.Abort(), r.SetLoss(0)))
		l.send(b, "anybody?", 0)
		l.completes(b, 0, syscall.ECONNREFUSED)
		l.readFails(b, syscall.ECONNREFUSED)
	})
}

func TestFramedFullDuplex(t *testing.T) {
	framedOnEachPath(t, func(l *framedLab) {
		const senders, each = 2, 20000
		l.ca.Pack = true
		a, b := l.meet()
		var all sync.WaitGroup
		for _, e := range []*dgram.Endpoint{a, b} {
			all.Go(func() {
				var sending sync.WaitGroup
				for range senders {
					sending.Go(func() { framedBlast(l, e, each) })
				}
				sending.Wait()
				if err := e.CloseWrite(); err != nil {
					l.Error(err)
				}
			})
			for range 2 {
				all.Go(func() {
					for err := error(nil); err == nil; {
						_, err = e.Recv(func(m dgram.Message) {
							if string(m.Data) != "duplex" {
								l.Errorf("got %q", m.Data)
							}
						})
					}
				})
			}
		}
		all.Wait()
		sa, sb := a.Stats(), b.Stats()
		if sa.Received+sa.Lost != senders*each || sb.Received+sb.Lost != senders*each+1 || sa.Received == 0 ||
			sa.Accepted != sa.Transmitted+sa.Failed || sb.Accepted != sb.Transmitted+sb.Failed {
			l.Errorf("caller %+v\nlistener %+v", sa, sb)
		}
	})
}

// framedBlast never waits, and retries when there is no room.
func framedBlast(l *framedLab, e *dgram.Endpoint, n int) {
	for n > 0 {
		if _, err := e.Send([]byte("duplex"), dgram.More|dgram.DontWait); err == nil {
			n--
		} else if !errors.Is(err, dgram.ErrAgain) {
			l.Error(err)
			return
		}
	}
}

func TestFramedAllocatesNothing(t *testing.T) {
	framedOnEachPath(t, func(l *framedLab) {
		l.ca.Pack = true
		a, b := l.meet()
		msg, done := make([]byte, 64), make([]dgram.Completion, 2)
		commit := func(m dgram.Message) { l.check(b.Commit(m.Seq)) }
		round := func() {
			for _, flags := range []dgram.Flags{dgram.More | dgram.DeliveryComplete, dgram.CommitComplete} {
				for range 49 {
					_, err := a.Send(msg, dgram.More)
					l.check(err)
				}
				_, err := a.Send(msg, flags)
				l.check(err)
			}
			for left := 100; left > 0; {
				n, err := b.Recv(commit)
				l.check(err)
				left -= n
			}
			for left := 2; left > 0; {
				n, err := a.WaitCompletions(l.Context(), done)
				l.check(err)
				left -= n
			}
		}
		for range 50 {
			round()
		}
		if n := testing.AllocsPerRun(200, round); n != 0 {
			l.Errorf("%v allocations for 100 messages", n)
		}
	})
}

// check is ok without Helper, which allocates.
func (l *framedLab) check(err error) {
	if err != nil {
		l.Fatal(err)
	}
}
