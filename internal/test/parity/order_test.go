package parity

import (
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// fragmented is a size that no frame holds.
const fragmented = 3000

type buffered interface {
	conn
	SetReadBuffer(int) error
}

// line is one flow of numbered datagrams from B to a socket or an endpoint at A.
type line struct {
	*testenv.Pair
	t          *testing.T
	at         netip.AddrPort
	reader     buffered
	e          *dgram.Endpoint // the reader, unless that is a socket
	writer     net.Conn
	sent, read atomic.Uint32
}

// lines runs fn for each family, with a socket and with an endpoint on the rings as the reader.
func lines(t *testing.T, o testenv.Options, c dgram.Config, fn func(*line)) {
	t.Parallel()
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		t.Parallel()
		for _, name := range []string{"socket", "endpoint"} {
			t.Run(name, func(t *testing.T) {
				p := nettest.Pair(t, o)
				l := &line{Pair: p, t: t, at: f.Addr(p.A, 7001)}
				if name == "socket" {
					l.reader = nettest.ListenUDP(t, p.A.Host, l.at)
				} else {
					c := c
					c.Interface = p.A.Name
					l.e = dgramtest.Listen(t, p.A.Host, c, l.at)
					l.reader = l.e
				}
				// A veth hands frames to a program through a queue of 256, which this keeps from overflowing.
				nettest.Shell(t, p.B.Host, "tc qdisc add dev "+p.B.Name+" root pfifo limit 20000")
				l.writer = nettest.DialUDP(t, p.B.Host, l.at)
				l.send(1, small) // for the next hop
				l.want(1)
				fn(l)
			})
		}
	})
}

func small(uint32) int { return 64 }

func everyTenth(n uint32) int {
	if n%10 == 0 {
		return fragmented
	}
	return 64
}

func (l *line) next(size func(uint32) int) []byte {
	n := l.sent.Add(1)
	p := make([]byte, size(n))
	binary.BigEndian.PutUint32(p, n)
	return p
}

func (l *line) send(count int, size func(uint32) int) {
	for range count {
		if _, err := l.writer.Write(l.next(size)); err != nil {
			l.t.Error(err)
			return
		}
	}
}

func (l *line) want(count int) {
	l.t.Helper()
	check(l.t, l.reader.SetReadDeadline(time.Now().Add(nettest.Patience)))
	buf := make([]byte, 4)
	for range count {
		_, _, err := l.reader.ReadFromUDPAddrPort(buf)
		if got := binary.BigEndian.Uint32(buf); err != nil || got != l.read.Load()+1 {
			l.t.Fatalf("datagram %d is %d, with the error %v; %+v", l.read.Load()+1, got, err, l.stats())
		}
		l.read.Add(1)
	}
}

// stream reads count datagrams while step sends them, no more than window ahead.
func (l *line) stream(count, window uint32, step func()) {
	l.t.Helper()
	end := l.sent.Load() + count
	var over atomic.Bool
	done := make(chan struct{})
	go func() {
		defer close(done)
		for l.sent.Load() < end && !over.Load() {
			if l.sent.Load() >= l.read.Load()+window {
				time.Sleep(50 * time.Microsecond)
				continue
			}
			step()
		}
	}()
	defer func() {
		over.Store(true)
		<-done
	}()
	l.want(int(count))
	<-done
	l.want(int(l.sent.Load() - l.read.Load()))
}

func (l *line) stats() (s dgram.Stats) {
	if l.e != nil {
		s = l.e.Stats()
	}
	return s
}

// endsOnTheRings shows that the endpoint is not left with the socket.
func (l *line) endsOnTheRings() {
	l.t.Helper()
	nettest.Until(l.t, "a datagram by the rings", func() bool {
		before := l.stats().KernelReceived
		l.send(1, small)
		l.want(1)
		return l.stats().KernelReceived == before
	})
}

// ringFull is the kernel's rx_ring_full of the endpoint, and more: all that it dropped on the rings.
func (l *line) ringFull() uint64 {
	if l.e == nil {
		return 0
	}
	return l.stats().Dropped - nettest.Counters(l.t, l.A.Host).RcvbufErrors
}

func TestOrderAroundFragments(t *testing.T) {
	lines(t, testenv.Options{}, dgram.Config{}, func(l *line) {
		for _, window := range []uint32{1, 7, 100} {
			l.stream(1000, window, func() { l.send(1, everyTenth) })
			l.endsOnTheRings()
		}
		l.send(500, everyTenth)
		l.want(500)
		l.endsOnTheRings()
	})
}

// The socket's other traffic spoils the count of what the program has passed.
func TestOrderBesideALocalSender(t *testing.T) {
	lines(t, testenv.Options{}, dgram.Config{RxRing: 64}, func(l *line) {
		l.reader = &sifted{l.reader, nettest.AddrPort(l.writer.LocalAddr())}
		local := nettest.DialUDP(l.t, l.A.Host, l.at)
		check(l.t, l.reader.SetReadBuffer(4<<20))
		l.stream(3000, 200, func() {
			l.send(5, func(n uint32) int {
				if n%500 == 0 {
					return fragmented
				}
				return 64
			})
			_, _ = local.Write([]byte("local")) // which only disturbs
		})
		l.endsOnTheRings()
	})
}

// sifted reads only what one peer sends.
type sifted struct {
	buffered
	peer netip.AddrPort
}

func (s *sifted) ReadFromUDPAddrPort(p []byte) (int, netip.AddrPort, error) {
	for {
		if n, from, err := s.buffered.ReadFromUDPAddrPort(p); err != nil || from == s.peer {
			return n, from, err
		}
	}
}

func TestSetReadBufferGivesItsDepth(t *testing.T) {
	lines(t, testenv.Options{}, dgram.Config{}, func(l *line) {
		check(l.t, l.reader.SetReadBuffer(4<<20))
		if l.e == nil {
			raw, err := l.reader.(*net.UDPConn).SyscallConn()
			check(l.t, err)
			check(l.t, raw.Control(func(fd uintptr) { // as an endpoint may exceed rmem_max
				check(l.t, unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 4<<20))
			}))
		}
		l.send(8000, small)
		l.want(4000)
		l.send(1000, small)
		l.want(5000)
		l.endsOnTheRings()
		if s := l.stats(); l.e != nil && s.Received-s.KernelReceived < 2048 {
			l.t.Errorf("the ring was not filled first: %+v", s)
		}
	})
}

func TestTheRingIsNeverFoundFull(t *testing.T) {
	for name, size := range map[string]int{"small": 64, "of several entries": 8000} {
		t.Run(name, func(t *testing.T) {
			lines(t, testenv.Options{MTU: 9000}, dgram.Config{RxRing: 64}, func(l *line) {
				sized := func(uint32) int { return size }
				if l.e != nil {
					check(l.t, l.e.SetReadBuffer(8<<20))
				}
				l.stream(2000, 300, func() { l.send(1, sized) })
				l.endsOnTheRings()
				check(l.t, l.reader.SetReadBuffer(32<<10))
				l.send(1000, sized)
				l.want(1)
				if l.e != nil {
					nettest.Until(l.t, "drops, all at the socket", func() bool { return l.stats().Dropped > 0 && l.ringFull() == 0 })
				}
			})
		})
	}
}

func TestWhatAnOverloadLeavesIsInOrder(t *testing.T) {
	lines(t, testenv.Options{}, dgram.Config{RxRing: 64}, func(l *line) {
		check(l.t, l.reader.SetReadBuffer(64<<10))
		buf, last := make([]byte, 4), l.read.Load()
		next := func() bool {
			check(l.t, l.reader.SetReadDeadline(time.Now().Add(100*time.Millisecond)))
			if _, _, err := l.reader.ReadFromUDPAddrPort(buf); err != nil {
				return false
			}
			if n := binary.BigEndian.Uint32(buf); n <= last {
				l.t.Fatalf("datagram %d follows %d; %+v", n, last, l.stats())
			}
			last = binary.BigEndian.Uint32(buf)
			return true
		}
		for range 30 {
			l.send(200, small)
			for i := 0; i < 100 && next(); i++ { //nolint:revive // next reads
			}
		}
		for next() {
		}
		l.read.Store(l.sent.Load())
		l.endsOnTheRings()
	})
}

// The socket's runs and fragments take the queue of their hash, and the ring its own.
func TestOrderOnFourQueues(t *testing.T) {
	lines(t, testenv.Options{Queues: 4}, dgram.Config{Path: dgram.PathXDP}, func(l *line) {
		nettest.Shell(l.t, l.B.Host, "tc qdisc del dev "+l.B.Name+" root")
		for range 4 {
			e := dgramtest.Dial(l.t, l.B.Host, dgram.Config{Interface: l.B.Name}, l.at)
			l.writer = e
			l.stream(1000, 100, func() {
				var run [][]byte
				for range 16 {
					run = append(run, l.next(small))
				}
				if _, _, err := e.SendBatch(run, 0); err != nil {
					l.t.Error(err)
				}
				l.send(11, func(n uint32) int { return everyTenth(n) + int(n%7) })
			})
			if s := e.Stats(); s.KernelSent == 0 || s.KernelSent == s.Transmitted {
				l.t.Errorf("the sender did not use both lanes: %+v", s)
			}
			l.endsOnTheRings()
		}
	})
}

func TestOrderThroughChangesOfTheFirewall(t *testing.T) {
	lines(t, testenv.Options{}, dgram.Config{}, func(l *line) {
		for _, rules := range []string{
			`ct state established accept`, // the flow is admitted
			`limit rate 10000000/second accept`,
			`ct state new accept`,
			`udp dport 9 drop`,
		} {
			l.send(100, small)
			nettest.Shell(l.t, l.A.Host, fmt.Sprintf(`nft 'flush ruleset; table inet t { chain in { type filter hook input priority 0; %s; }; }'`, rules))
			l.send(100, small) // with a reader that has stopped
			l.stream(500, 250, func() { l.send(1, small) })
			if rules[0] != 'l' {
				l.endsOnTheRings()
			}
		}
	})
}

func TestReusePortKeepsAFlowWithOneMember(t *testing.T) {
	t.Parallel()
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		t.Parallel()
		const flows, rounds = 8, 20
		p := nettest.Pair(t, testenv.Options{Queues: 4})
		at := f.Addr(p.A, 7001)
		var members []*dgram.Endpoint
		for range 3 {
			members = append(members, dgramtest.Listen(t, p.A.Host, dgram.Config{Path: dgram.PathXDP, Interface: p.A.Name, ReusePort: true, RxRing: 64}, at))
			check(t, members[len(members)-1].SetReadBuffer(4<<20))
		}
		for range flows {
			l := &line{t: t, writer: dgramtest.Dial(t, p.B.Host, dgram.Config{Interface: p.B.Name}, at)}
			l.send(1, small)
			nettest.Until(t, "a member to get the flow", func() bool {
				for _, e := range members {
					_, err := e.TryRecv(func(dgram.Message) { l.reader, l.e = e, e })
					check(t, err)
				}
				return l.e != nil
			})
			l.read.Store(1)
			l.send(100, small) // more than the ring holds
			l.want(100)
			l.stream(10*rounds, 30, func() { l.send(1, everyTenth) })
			l.endsOnTheRings()
		}
	})
}
