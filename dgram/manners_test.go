package dgram_test

import (
	"errors"
	"net"
	"testing"
	"time"

	"github.com/gopacket/gopacket/layers"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestAnEmptyReadTakesNothing(t *testing.T) {
	likeASocket(t, func(s *subject) {
		read := func(size int) {
			n, err := s.Read(make([]byte, size))
			s.note("%d %s", n, findable(err))
		}
		read(0)
		s.arrive(3)
		read(0)
		read(9)
		s.check(s.SetDeadline(time.Now()))
		read(0)
		s.check(s.Close())
		read(0)
	})
}

func TestICMPErrorsAreNestedAsASockets(t *testing.T) {
	dgramtest.EachPath(t, func(t *testing.T, path dgram.Path) {
		p := nettest.Pair(t, testenv.Options{})
		to := nettest.IPv4.Addr(p.B, 1)
		refusal := func(c net.Conn) error {
			nettest.Check(t, c.SetDeadline(time.Now().Add(nettest.Patience)))
			_, err := c.Write([]byte("x"))
			nettest.Check(t, err)
			_, err = c.Read(make([]byte, 1))
			return err
		}
		e := dgramtest.Dial(t, p.A.Host, dgram.Config{Path: path}, to)
		got, want := refusal(e), refusal(nettest.DialUDP(t, p.A.Host, to))
		if findable(got) != findable(want) || errors.Unwrap(got).Error() != errors.Unwrap(want).Error() || !dgram.IsICMP(got) {
			t.Errorf("got %v, want %v", got, want)
		}
		if _, err := e.Write(make([]byte, 1<<16)); err == nil || dgram.IsICMP(err) {
			t.Errorf("an oversize Write gave %v, as an ICMP error", err)
		}
	})
}

// A router that fragments despite DF needs them to differ.
func TestDatagramsHaveIPv4IDsOfTheirOwn(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	to := nettest.IPv4.Addr(p.B, 9)
	peer, tap := nettest.ListenUDP(t, p.B.Host, to), nettest.NewTap(t, p.B)
	e := dgramtest.Dial(t, p.A.Host, dgram.Config{Path: dgram.PathXDP}, to)
	const count = 300
	for _, c := range []net.Conn{nettest.DialUDP(t, p.A.Host, to), e} {
		for range count {
			_, err := c.Write([]byte("x"))
			nettest.Check(t, err)
			nettest.Read(t, peer)
		}
		ids := map[uint16]bool{}
		for _, packet := range tap.UDP() {
			ids[packet.NetworkLayer().(*layers.IPv4).Id] = true
		}
		if len(ids) != count {
			t.Errorf("%T: %d IDs in %d datagrams", c, len(ids), count)
		}
	}
	if n := e.Stats().KernelSent; n > 0 {
		t.Errorf("the kernel sent %d", n)
	}
}
