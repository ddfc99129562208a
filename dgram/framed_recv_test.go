package dgram_test

import (
	"errors"
	"io"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// eachKind runs fn with a caller and a listening endpoint, and with a caller and an accepted one.
func (l *framedLab) eachKind(fn func(a, b *dgram.Endpoint)) {
	b, a := l.listen(), l.dial()
	l.converse(a, b)
	fn(a, b)
	_, _ = a.Abort(), b.Abort() // fn may have closed them
	ln := l.serve()
	a, b = l.dial(), l.accept(ln)
	l.converse(a, b)
	fn(a, b)
}

func TestFramedTryRecv(t *testing.T) {
	framedOnEachPath(t, func(l *framedLab) {
		l.ca.MaxDelay, l.cb.MaxDelay = -1, -1
		l.eachKind(func(a, b *dgram.Endpoint) {
			// One loop serves both ends, and only finding nothing flushes.
			const rounds = 100
			got := 0
			l.send(a, "ball", dgram.More)
			for end := time.Now().Add(nettest.Patience); got < rounds; {
				for _, e := range []*dgram.Endpoint{a, b} {
					_, err := e.TryRecv(func(m dgram.Message) {
						if got++; got < rounds {
							l.send(e, string(m.Data), dgram.More)
						}
					})
					if l.ok(err); time.Now().After(end) {
						l.Fatalf("stuck after %d messages", got)
					}
				}
			}
			l.ok(a.CloseWrite()) // which b answers though nobody polls it now
			_, err := b.TryRecv(func(dgram.Message) { l.Error("a message after the last") })
			l.is("TryRecv", err, io.EOF)
		})
	})
}

func TestFramedMessagesKeepTheirArrivalTime(t *testing.T) {
	framedOnEachPath(t, func(l *framedLab) {
		l.ca.Pack, l.cb.Timestamps = true, true
		l.eachKind(func(a, b *dgram.Endpoint) {
			before := time.Now()
			_, _, err := a.SendBatch([][]byte{[]byte("one"), []byte("three")}, 0)
			l.ok(err)
			l.ok(a.CloseWrite()) // so b has them
			after, text := time.Now(), ""
			time.Sleep(300 * time.Millisecond)
			for err == nil {
				_, err = b.Recv(func(m dgram.Message) {
					const slack = 20 * time.Millisecond // between the clocks
					if text += string(m.Data); m.Time().Before(before.Add(-slack)) || m.Time().After(after.Add(slack)) {
						l.Errorf("arrived at %v, not from %v to %v", m.Time(), before, after)
					}
				})
			}
			if l.is("Recv", err, io.EOF); text != "onethree" {
				l.Errorf("read %q", text)
			}
		})
	})
}

// The sender's kernel counts a GSO send once.
func TestFramedPackedMessagesOfMixedSizesShareASend(t *testing.T) {
	framedOnEachPath(t, func(l *framedLab) {
		const batches, each = 10, 250
		l.ca.Pack, l.ca.Path, l.ca.MaxDelay = true, dgram.PathKernel, -1
		a, b := l.meet()
		l.converse(a, b)
		before := nettest.Counters(l, l.la.Host).OutDatagrams
		for range batches {
			l.sendNumbered(a, each, func(uint64) dgram.Flags { return dgram.More })
			a.Flush()
		}
		sends := nettest.Counters(l, l.la.Host).OutDatagrams - before
		l.ok(a.CloseWrite())
		const acks = 4 // of converse
		if got := l.readNumbered(b, func(uint64) {}); len(got) != batches*each || sends > batches+acks {
			l.Errorf("%d messages arrived, from %d sends", len(got), sends)
		}
	})
}

// A sender does not ask for the path's limit before each small message.
func TestFramedSmallMessagesFollowATinyMTU(t *testing.T) {
	framedOnEachPath(t, func(l *framedLab) {
		a, b := l.meet()
		text := string(make([]byte, 400))
		for _, mtu := range []int{1500, 300, 1500, 300} {
			l.ok(l.la.SetMTU(mtu))
			nettest.Until(l, "the new MTU", func() bool { return a.Info().MaxPayload == nettest.IPv4.MaxPayload(mtu)-16 })
			_, err := a.Write([]byte(text)) // which fragments it if need be
			l.ok(err)
			l.expect(b, text)
		}
		_, err := a.Send([]byte(text), dgram.More)
		l.is("Send", err, syscall.EMSGSIZE)
	})
}

func TestFramedPackedRunsLeaveTheRingsUnderPathAuto(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	l := newFramedLab(t, p.A, p.B, dgram.PathAuto, dgram.PathKernel)
	l.ca.Pack, l.ca.MaxDelay = true, -1
	l.ca.Interface = p.A.Name
	a, b := l.meet()
	l.converse(a, b)
	const each = 800
	for _, c := range []struct {
		flags  dgram.Flags
		kernel bool
	}{{0, true}, {0, true}, {dgram.TransmitComplete, false}} {
		before := a.Stats().KernelSent
		l.sendNumbered(a, each, func(uint64) dgram.Flags { return dgram.More | c.flags })
		a.Flush()
		if sent := dgramtest.Settled(t, a).KernelSent - before; (sent > each/2) != c.kernel || a.Info().Path != dgram.PathXDP {
			t.Errorf("with flags %v the kernel carried %d of %d messages; %+v", c.flags, sent, each, a.Info())
		}
	}
	l.ok(a.CloseWrite())
	if got := l.readNumbered(b, func(uint64) {}); len(got) != 3*each {
		t.Errorf("%d messages arrived", len(got))
	}
}

func TestFramedRunThatIsDroppedConfirmsNothing(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	l := newFramedLab(t, p.A, p.B, dgram.PathKernel, dgram.PathKernel)
	a, b := l.meet()
	l.converse(a, b)
	before := dgramtest.Settled(t, a)
	nettest.Shell(t, p.A.Host, "tc qdisc add dev "+p.A.Name+" root pfifo limit 0")
	const count = 20
	_, last, err := a.SendBatch(slices.Repeat([][]byte{make([]byte, 100)}, count), 0)
	l.ok(err)
	for i, c := range dgramtest.Completions(t, a, count) {
		if c.Seq != last-count+1+uint64(i) || !errors.Is(c.Err, dgram.ErrUnconfirmed) {
			t.Errorf("completion %d is %+v", i, c)
		}
	}
	if st := dgramtest.Settled(t, a); st.Transmitted != before.Transmitted || st.Unconfirmed != count {
		t.Errorf("%+v", st)
	}
}
