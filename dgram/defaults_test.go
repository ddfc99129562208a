package dgram_test

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"testing"
	"time"

	"golang.org/x/net/ipv4"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// eachStart is dgramtest.EachPath with PathAuto too, which stays a quiet socket.
func eachStart(t *testing.T, fn func(*testing.T, dgram.Path)) {
	dgramtest.EachPath(t, fn)
	t.Run("auto", func(t *testing.T) { fn(t, dgram.PathAuto) })
}

// adopt waits for the rings under PathXDP.
func adopt(t *testing.T, h *testenv.Host, c dgram.Config, conn *net.UDPConn) *dgram.Endpoint {
	t.Helper()
	e := nettest.In(t, h, func() (*dgram.Endpoint, error) { return c.Adopt(t.Context(), conn) })
	t.Cleanup(func() { _ = e.Abort() }) // the test may have closed it
	nettest.Until(t, "the rings", func() bool { return c.Path != dgram.PathXDP || e.Info().Path == dgram.PathXDP })
	return e
}

func TestReplyToAMarkedDatagramIsUnmarked(t *testing.T) {
	const ce = 3
	eachBatchRig(t, func(t *testing.T, r batchRig) {
		r.reportClass(t)
		nettest.Check(t, r.e.SetReadDeadline(time.Now().Add(nettest.Patience)))
		r.send(t, "x", r.class(ce))
		_, err := r.e.Recv(func(m dgram.Message) {
			if m.ECN != ce {
				t.Errorf("the datagram arrived with ECN %d", m.ECN)
			}
			_, err1 := r.e.SendMsg(m, 0)
			_, err2 := r.e.SendMsg(dgram.Message{Data: m.Data, Peer: m.Peer, Local: m.Local, ECN: 1}, 0)
			nettest.Check(t, errors.Join(err1, err2))
		})
		nettest.Check(t, err)
		for _, want := range []byte{0, 1} {
			oob := make([]byte, 64)
			_, n, _, _, err := r.kernel.ReadMsgUDPAddrPort(make([]byte, 8), oob)
			nettest.Check(t, err)
			if !slices.Equal(oob[:n], r.class(want)) {
				t.Errorf("a reply has %x, want ECN %d", oob[:n], want)
			}
		}
		if s := r.e.Stats(); r.path == dgram.PathXDP && s.KernelReceived != 0 {
			t.Errorf("the rings did not receive it: %+v", s)
		}
	})
}

func TestFramedReplyToAMarkedMessageIsUnmarked(t *testing.T) {
	framedOnEachPath(t, func(l *framedLab) {
		a, b := l.meet()
		_, err := a.SendMsg(dgram.Message{Data: []byte("x"), ECN: 3}, 0)
		l.ok(err)
		for _, hop := range []struct {
			e   *dgram.Endpoint
			ecn uint8
		}{{b, 3}, {a, 0}} {
			_, err = hop.e.Recv(func(m dgram.Message) {
				if m.ECN != hop.ecn {
					l.Errorf("ECN %d, want %d", m.ECN, hop.ecn)
				}
				_, err := hop.e.SendMsg(m, 0)
				l.ok(err)
			})
			l.ok(err)
		}
	})
}

// A caller tries again after ErrAgain, so that must not hide a refusal for good.
func TestOversizeWriteBatchIsNeverErrAgain(t *testing.T) {
	eachStart(t, func(t *testing.T, path dgram.Path) {
		nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
			p := nettest.Pair(t, testenv.Options{})
			peer := f.Addr(p.B, 9000)
			nettest.ListenUDP(t, p.B.Host, peer)
			e := dgramtest.Dial(t, p.A.Host, dgram.Config{Path: path, DontFragment: true, TxRing: 64}, peer)
			small := ipv4.Message{Buffers: [][]byte{make([]byte, 1000)}}
			big := ipv4.Message{Buffers: [][]byte{make([]byte, f.MaxPayload(1500)+1)}}
			refused := func(when string, ms ...ipv4.Message) {
				t.Helper()
				n, err := e.WriteBatch(ms, unix.MSG_DONTWAIT)
				at := slices.IndexFunc(ms, func(m ipv4.Message) bool { return len(m.Buffers[0]) > 1000 })
				if n < at && errors.Is(err, dgram.ErrAgain) {
					return
				}
				if n != at || !errors.Is(err, syscall.EMSGSIZE) || errors.Is(err, dgram.ErrAgain) {
					t.Fatalf("%s: WriteBatch of %d = %d, %v; want %d, EMSGSIZE", when, len(ms), n, err, at)
				}
			}
			all := func(when string) {
				t.Helper()
				for range 50 {
					refused(when, big)
					refused(when, big, small)
					refused(when, small, small, big, small)
				}
			}
			all("with room")
			if s := dgramtest.Settled(t, e); s.Failed != 0 || (s.KernelSent == 0) != (path == dgram.PathXDP) {
				t.Errorf("the stats are %+v", s)
			}

			nettest.Stall(t, p.B)
			nettest.Check(t, e.SetWriteBuffer(4096))
			nettest.Until(t, "a full queue", func() bool {
				_, err := e.WriteBatch(slices.Repeat([]ipv4.Message{small}, 32), unix.MSG_DONTWAIT)
				return errors.Is(err, dgram.ErrAgain)
			})
			all("without room")
		})
	})
}

func TestFramedAdoptsAConnectedSocket(t *testing.T) {
	eachStart(t, func(t *testing.T, path dgram.Path) {
		p := nettest.Pair(t, testenv.Options{})
		l := newFramedLab(t, p.A, p.B, path, dgram.PathKernel)
		b := l.listen()
		a := l.patient(adopt(t, p.A.Host, l.ca, nettest.DialUDP(t, p.A.Host, l.addrB)))
		if got := nettest.AddrPort(a.RemoteAddr()); got != l.addrB {
			t.Errorf("the peer is %v, want %v", got, l.addrB)
		}
		l.conversesOn(path, a, b)
	})
}

func TestFramedRefusesASocketThatIsConnectedToAGroup(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	nettest.Shell(t, p.A.Host, "ip route add 239.0.0.0/8 dev "+p.A.Name)
	conn := nettest.DialUDP(t, p.A.Host, netip.MustParseAddrPort("239.1.1.1:9000"))
	err := p.A.Host.Do(func() error {
		_, err := dgram.Config{Framed: true}.Adopt(t.Context(), conn)
		return err
	})
	if !errors.Is(err, syscall.EINVAL) {
		t.Errorf("got %v, want EINVAL", err)
	}
	_, err = conn.Write(nil)
	nettest.Check(t, err)
}
