//go:build linux

package attach_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"iter"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/ipv4"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/attach"
	"github.com/xdpfab/xdpfab/internal/cmsg"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// burstSize is three laps of a sender, and fits every receiver.
const burstSize = 1536

// burst returns numbered datagrams whose sizes make no run.
func burst(longest int) (ps [][]byte) {
	for n := range burstSize {
		p := bytes.Repeat([]byte{byte(n)}, longest-n%2)
		binary.BigEndian.PutUint32(p, uint32(n))
		ps = append(ps, p)
	}
	return ps
}

// exchange sends ps while read takes them, which must be whole and in order.
func exchange(t *testing.T, from *dgram.Endpoint, ps [][]byte, read func() []byte) {
	t.Helper()
	sent := make(chan error, 1)
	go func() {
		_, _, err := from.SendBatch(ps, 0)
		sent <- err
	}()
	for _, want := range ps {
		if got := read(); !bytes.Equal(got, want) {
			t.Fatalf("got %d bytes, %.4x; want %d, %.4x; the sender has %+v", len(got), got, len(want), want, from.Stats())
		}
	}
	nettest.Check(t, <-sent)
}

func TestTheDefaultPollsAFastSenderOfOurs(t *testing.T) {
	attach.AwaitPasses(t, nettest.Patience)
	attach.PollSlowStreams(t)
	for _, kind := range []string{"listener", "wildcard", "connected"} {
		t.Run(kind, func(t *testing.T) {
			p := nettest.Pair(t, testenv.Options{Queues: 2})
			addr, config := nettest.IPv4.Addr(p.A, 9), dgram.Config{Interface: p.A.Name}
			sender := dgramtest.Dial(t, p.B.Host, dgram.Config{Interface: p.B.Name}, addr)
			var e *dgram.Endpoint
			switch kind {
			case "listener":
				e = dgramtest.Listen(t, p.A.Host, config, addr)
			case "wildcard":
				e = nettest.In(t, p.A.Host, func() (*dgram.Endpoint, error) { return config.Listen(t.Context(), "udp", ":9") })
				t.Cleanup(func() { nettest.Check(t, e.Close()) })
			default:
				config.LocalAddr = addr
				e = dgramtest.Dial(t, p.A.Host, config, nettest.AddrPort(sender.LocalAddr()))
			}
			read, ps := withTTL(t, e), burst(100)
			defer trickle(sender)()
			var first map[int]bool
			for _, flap := range []bool{true, false} { // a link that comes up again has new queues
				nettest.Until(t, "the receiver to poll", func() bool {
					exchange(t, sender, ps, read)
					ids, _ := pollers(e)
					return len(ids) == 1 && !maps.Equal(ids, first)
				})
				first, _ = pollers(e)
				exchange(t, sender, ps, read)
				if !flap {
					return
				}
				nettest.Check(t, errors.Join(p.A.Down(), p.A.Up()))
				nettest.Until(t, "the rings to be back", func() bool {
					return sender.Info().Path == dgram.PathXDP && e.Info().Path == dgram.PathXDP
				})
			}
		})
	}
}

// trickle sends empty datagrams, for a receiver to learn its queue from.
func trickle(e *dgram.Endpoint) (stop func()) {
	var sender sync.WaitGroup
	var stopped atomic.Bool
	sender.Go(func() {
		for ; !stopped.Load(); time.Sleep(2 * time.Millisecond) {
			_, _ = e.Write(nil) // which fails while the link is down
		}
	})
	return func() {
		stopped.Store(true)
		sender.Wait()
	}
}

// withTTL returns a read that skips empty datagrams, and wants the TTL of each,
// whichever socket or ring it came by.
func withTTL(t *testing.T, e *dgram.Endpoint) func() []byte {
	nettest.Check(t, ipv4.NewPacketConn(e).SetControlMessage(ipv4.FlagTTL, true))
	nettest.Check(t, e.SetReadDeadline(time.Now().Add(3*nettest.Patience)))
	buf, oob := make([]byte, 200), make([]byte, 200)
	return func() []byte {
		for {
			n, oobn, _, _, err := e.ReadMsgUDPAddrPort(buf, oob)
			nettest.Check(t, err)
			var control ipv4.ControlMessage
			if nettest.Check(t, control.Parse(oob[:oobn])); control.TTL != 64 {
				t.Fatalf("datagram %.4x has the TTL %d", buf, control.TTL)
			}
			if n > 0 {
				return buf[:n]
			}
		}
	}
}

// A socket cannot pause for a poll loop, nor send again what the link refuses.
func TestTheDefaultDoesNotPollASocket(t *testing.T) {
	attach.PollSlowStreams(t)
	p := nettest.Pair(t, testenv.Options{})
	addr := nettest.IPv4.Addr(p.A, 9)
	e, c := dgramtest.Listen(t, p.A.Host, dgram.Config{Path: dgram.PathXDP}, addr), nettest.DialUDP(t, p.B.Host, addr)
	nettest.Until(t, "the ring", func() bool {
		before := e.Stats().KernelReceived
		write(t, c, 0, 1)
		read(t, e, 0, 1)
		return e.Stats().KernelReceived == before
	})
	before := e.Stats().KernelReceived // learning a queue would add to it
	for range 3 {
		write(t, c, 0, burstSize)
		read(t, e, 0, burstSize)
	}
	if ids, streaming := pollers(e); len(ids) != 0 || streaming != 0 || e.Stats().KernelReceived != before {
		t.Errorf("NAPI IDs %v, %d streams; %+v", ids, streaming, e.Stats())
	}
}

// GRO holds a flow's last datagram, and one that it cannot merge, as for a trailer, overtakes that.
func TestAFastStreamStaysInOrderThroughGRO(t *testing.T) {
	nettest.EachFamily(t, func(t *testing.T, family nettest.Family) {
		p := nettest.Pair(t, testenv.Options{})
		nettest.KeepPolling(t, p.A)
		nettest.Check(t, p.A.SetFeature("rx-udp-gro-forwarding", true))
		nettest.Check(t, p.B.SetFeature("tx-scatter-gather", false)) // and so TSO, with which veth skips GRO
		nettest.Shell(t, p.A.Host, "unshare -m sh -c 'mount -t sysfs none /sys && echo 1 >/sys/class/net/"+p.A.Name+"/threaded'")
		addr := family.Addr(p.A, 9)
		c, sender := nettest.ListenUDP(t, p.A.Host, addr), dgramtest.Dial(t, p.B.Host, dgram.Config{Path: dgram.PathXDP}, addr)
		nettest.Check(t, c.SetReadDeadline(time.Now().Add(nettest.Patience)))
		buf := make([]byte, 200)
		read := func() []byte {
			n, err := c.Read(buf)
			nettest.Check(t, err)
			return buf[:n]
		}
		exchange(t, sender, burst(100)[:1], read) // for the next hop
		for range 4 {
			exchange(t, sender, burst(100), read)
		}
		if s := sender.Stats(); s.KernelSent > burstSize {
			t.Errorf("the ring did not carry them: %+v", s)
		}
	})
}

func TestBusyPollTakesWholeBurstsOfGSORuns(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	addr := nettest.IPv4.Addr(p.A, 9)
	e := dgramtest.Listen(t, p.A.Host, dgram.Config{Path: dgram.PathXDP, BusyPoll: true}, addr)
	c := nettest.DialUDP(t, p.B.Host, addr)
	write(t, c, 0, 1)
	read(t, e, 0, 1)
	nettest.Check(t, e.SetReadDeadline(time.Now().Add(nettest.Patience)))
	const bursts, runs, run = 40, 16, 64
	oob := make([]byte, 64)
	oob = oob[:cmsg.PutSegment(oob, len(number(0)))]
	var all []byte
	for n := range runs * run {
		all = append(all, number(n)...)
	}
	for range bursts {
		sent := make(chan error, 1)
		go func() { sent <- sendRuns(c, slices.Chunk(all, len(all)/runs), oob) }()
		for next := uint32(0); next < runs*run; {
			_, err := e.Recv(func(m dgram.Message) {
				if got := binary.BigEndian.Uint32(m.Data); got != next {
					t.Fatalf("got %d, want %d; %+v", got, next, e.Stats())
				}
				next++
			})
			nettest.Check(t, err)
		}
		nettest.Check(t, <-sent)
	}
	if s := e.Stats(); s.KernelReceived > s.Received/2 {
		t.Errorf("the rings did not carry them: %+v", s)
	}
}

func sendRuns(c *net.UDPConn, runs iter.Seq[[]byte], oob []byte) error {
	for run := range runs {
		if _, _, err := c.WriteMsgUDP(run, oob, nil); err != nil {
			return err
		}
	}
	return nil
}
