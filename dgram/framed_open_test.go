package dgram_test

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/framed/wire"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestFramedPathsInteroperate(t *testing.T) {
	framedAcrossPaths(t, func(t *testing.T, pa, pb dgram.Path) {
		p := nettest.Pair(t, testenv.Options{})
		nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
			l := newFramedLab(t, p.A, p.B, pa, pb)
			l.addrA, l.addrB = f.Addr(p.A, 7000), f.Addr(p.B, 7001)
			a, b := l.meet()
			most := f.MaxPayload(1500) - 16
			for _, dir := range [][2]*dgram.Endpoint{{a, b}, {b, a}} {
				from, to := dir[0], dir[1]
				if got := from.Info().MaxPayload; got != most {
					t.Errorf("MaxPayload is %d, want %d", got, most)
				}
				for _, size := range []int{0, 1, most} {
					seq := l.send(from, strings.Repeat("x", size), dgram.DeliveryComplete)
					l.expect(to, strings.Repeat("x", size))
					l.completes(from, seq, nil)
				}
				_, err := from.Send(make([]byte, most+1), 0)
				l.is("oversize Send", err, syscall.EMSGSIZE)
				_, err = from.Write([]byte(strings.Repeat("y", 9000)))
				l.ok(err)
				l.expect(to, strings.Repeat("y", 9000))
				_, err = from.Write(make([]byte, 65535))
				l.is("impossible Write", err, syscall.EMSGSIZE)
			}
			if got := nettest.AddrPort(b.RemoteAddr()); got != l.addrA {
				t.Errorf("the listener's peer is %v", got)
			}
			// On the fast path the kernel carries the fragments, and perhaps "first".
			sent, got := dgramtest.Settled(t, a), b.Stats()
			if sent.Transmitted != 5 || got.Received != 5 || sent.KernelSent == 0 || got.KernelReceived == 0 ||
				(sent.KernelSent == 5) != (pa == dgram.PathKernel) || (got.KernelReceived == 5) != (pb == dgram.PathKernel) {
				t.Errorf("sender %+v\nreceiver %+v", sent, got)
			}
		})
	})
}

func TestFramedCallerOpensFirst(t *testing.T) {
	framedOnEachPath(t, func(l *framedLab) {
		a := l.dial()
		_, err := a.Write([]byte("early"))
		l.ok(err)
		reply := make(chan error, 1)
		go func() { _, err := a.Read(make([]byte, 1)); reply <- err }()
		nettest.Until(l, "port-unreachable", func() bool { return nettest.Counters(l, l.lb.Host).NoPorts >= 3 })
		b := l.listen()
		l.expect(b, "early")
		l.send(b, "reply", 0)
		l.ok(<-reply)
		if n := a.Completions(make([]dgram.Completion, 1)); n != 0 || a.Stats().ICMPErrors != 0 {
			l.Errorf("%d completions, %+v", n, a.Stats())
		}
	})
}

func TestFramedBurstRightAfterDial(t *testing.T) {
	framedOnEachPath(t, func(l *framedLab) {
		b, a := l.listen(), l.dial()
		l.sendNumbered(a, 600, func(uint64) dgram.Flags { return dgram.More })
		l.ok(a.Close())
		if got := l.readNumbered(b, func(uint64) {}); len(got) != 600 {
			l.Errorf("got %d of 600: %+v", len(got), b.Stats())
		}
	})
}

func TestFramedBothEndsCall(t *testing.T) {
	framedOnEachPath(t, func(l *framedLab) {
		a, b := l.patient(dgramtest.Listen(l, l.la.Host, l.ca, l.addrA)), l.listen()
		_, err := a.Send(nil, 0)
		l.is("Send without a peer", err, syscall.EDESTADDRREQ)
		l.ok(a.Connect(l.Context(), l.addrB))
		_, err = b.WriteToUDPAddrPort([]byte("from b"), l.addrA)
		l.ok(err)
		l.send(a, "from a", 0)
		l.expect(a, "from b")
		l.expect(b, "from a")
		l.is("second Connect", a.Connect(l.Context(), l.addrB), syscall.EISCONN)
		_, err = b.SendTo(nil, netip.AddrPortFrom(l.addrA.Addr(), 9), 0)
		l.is("SendTo another", err, syscall.EISCONN)
	})
}

func TestFramedListenerAnswersFromTheAddressAsked(t *testing.T) {
	framedOnEachPath(t, func(l *framedLab) {
		second := netip.MustParsePrefix("198.18.0.77/24")
		l.ok(l.lb.AddAddr(second))
		l.cb.Interface, l.addrB = l.lb.Name, netip.AddrPortFrom(netip.IPv4Unspecified(), 7001)
		b := l.listen()
		l.addrB = netip.AddrPortFrom(second.Addr(), 7001)
		a := l.dial()
		l.send(a, "ping", 0)
		_, err := b.Recv(func(m dgram.Message) {
			_, err := b.SendMsg(m, 0)
			l.ok(err)
		})
		l.ok(err)
		l.expect(a, "ping")
	})
}

func TestFramedSecondCallerIsTurnedAway(t *testing.T) {
	framedOnEachPath(t, func(l *framedLab) {
		a, b := l.meet()
		l.addrA, l.ca.ConfirmTimeout = nettest.IPv4.Addr(l.la, 7002), 100*time.Millisecond
		late := l.dial()
		nettest.Until(l, "a refusal", func() bool {
			err := l.completionError(late, l.send(late, "me too", 0), syscall.ETIMEDOUT)
			return errors.Is(err, syscall.ECONNREFUSED) && strings.Contains(err.Error(), "already has a peer")
		})
		l.send(a, "still mine", 0)
		l.expect(b, "still mine")
	})
}

func TestFramedFacingSilentPlainSocket(t *testing.T) {
	framedOnEachPath(t, func(l *framedLab) {
		nettest.ListenUDP(l, l.lb.Host, l.addrB)
		l.ca.ConfirmTimeout = 100 * time.Millisecond
		a := l.dial()
		seq := l.send(a, "anybody?", 0)
		for _, err := range []error{l.readError(a, syscall.ETIMEDOUT), l.completionError(a, seq, syscall.ETIMEDOUT), a.Close()} {
			if !errors.Is(err, syscall.ETIMEDOUT) || !strings.Contains(err.Error(), "Framed") {
				l.Errorf("unclear: %v", err)
			}
		}
		if st := a.Stats(); st.Failed != 1 || st.Transmitted != 0 {
			l.Errorf("%+v", st)
		}
	})
}

func TestFramedFacingAnotherProtocol(t *testing.T) {
	for name, c := range map[string]struct {
		answer func(hello []byte) []byte
		want   error
		text   string
	}{
		"echo":    {func(b []byte) []byte { return b }, syscall.EPROTO, "set Framed at both ends"},
		"plain":   {func([]byte) []byte { return []byte("what?") }, syscall.EPROTO, "set Framed at both ends"},
		"version": {func(b []byte) []byte { b[2] = 7; return b }, syscall.EPROTONOSUPPORT, "version 7"},
		"notice":  {func(b []byte) []byte { b[2], b[3], b[4] = 0, 1, 7; return b }, syscall.EPROTONOSUPPORT, "version 7"},
	} {
		t.Run(name, func(t *testing.T) {
			framedOnEachPath(t, func(l *framedLab) {
				plain := nettest.ListenUDP(l, l.lb.Host, l.addrB)
				a := l.dial()
				seq := l.send(a, "hello", 0)
				hello, from := nettest.Read(l, plain)
				_, err := plain.WriteToUDPAddrPort(c.answer(hello), from)
				l.ok(err)
				if err := l.readError(a, c.want); !strings.Contains(err.Error(), c.text) {
					l.Errorf("%q does not say %q", err, c.text)
				}
				l.completes(a, seq, c.want)
				_, err = a.Send(nil, 0)
				l.is("Send", err, c.want)
				l.is("Close", a.Close(), c.want)
			})
		})
	}
}

func TestFramedListenerSurvivesStrangers(t *testing.T) {
	framedOnEachPath(t, func(l *framedLab) {
		b := l.listen()
		stranger := nettest.DialUDP(l, l.la.Host, l.addrB)
		strays := uint64(0)
		stray := func(packet []byte) {
			_, err := stranger.Write(packet)
			l.ok(err)
			strays++
			nettest.Until(l, "the stray's count", func() bool { return b.Stats().Stray == strays })
		}
		future := wire.AppendHandshake(nil, wire.Hello, 0, 5, 0)
		future[2] = 7
		for hint, packet := range map[string][]byte{"plain UDP": []byte("hi"), "version 7": future} {
			stray(packet)
			l.ok(b.SetReadDeadline(time.Now()))
			err := l.readError(b, os.ErrDeadlineExceeded)
			if timeout, ok := errors.AsType[net.Error](err); !ok || !timeout.Timeout() || !strings.Contains(err.Error(), hint) {
				l.Errorf("%q is no timeout that says %q", err, hint)
			}
		}
		if notice, _ := nettest.Read(l, stranger); string(notice[:5]) != "\xf8\xab\x00\x07\x01" {
			l.Errorf("the answer to version 7 is %x", notice)
		}
		a := l.dial()
		l.send(a, "before", 0)
		l.expect(l.patient(b), "before")
		for _, t := range []wire.Type{wire.Data, wire.End, wire.Close, wire.Reset} {
			stray(wire.Header{Type: t, ID: 5, Word: 2}.Append(nil))
		}
		l.send(a, "after", 0)
		l.expect(b, "after")
		l.send(b, "back", 0)
		l.expect(a, "back")
	})
}

func TestFramedRefusesGroups(t *testing.T) {
	_, err := dgram.Config{Framed: true}.Dial(t.Context(), "udp", "239.1.1.1:7000")
	if !errors.Is(err, syscall.EINVAL) || !strings.Contains(err.Error(), "unicast") {
		t.Errorf("got %v", err)
	}
}
