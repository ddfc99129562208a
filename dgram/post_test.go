package dgram_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// eachStack runs fn for each lane, and for the layers that can be above one.
func eachStack(t *testing.T, fn func(*testing.T, dgram.Config)) {
	for name, c := range map[string]dgram.Config{
		"quiet": {}, "rings": {Path: dgram.PathXDP}, "captured": {Path: dgram.PathXDP, Capture: io.Discard},
	} {
		t.Run(name, func(t *testing.T) { fn(t, c) })
	}
}

func TestPostGathersPartsForManyPeers(t *testing.T) {
	eachStack(t, func(t *testing.T, c dgram.Config) {
		p := nettest.Pair(t, testenv.Options{})
		e := dgramtest.Listen(t, p.A.Host, c, nettest.IPv4.Addr(p.A, 9))
		var peers []*net.UDPConn
		for i := range uint16(3) {
			peers = append(peers, nettest.ListenUDP(t, p.B.Host, nettest.IPv4.Addr(p.B, 100+i)))
		}
		var sent uint64
		nettest.Until(t, "a batch on the lane in question", func() bool {
			var ds []dgram.Datagram
			for i := range 600 { // more than a ring holds
				parts := [][]byte{fmt.Append(nil, i), nil, []byte("-tail")}[:i%4]
				ds = append(ds, dgram.Datagram{Parts: parts, Peer: nettest.AddrPort(peers[i%3].LocalAddr())})
			}
			before := e.Stats().KernelSent
			sent += 600
			if n, last, err := e.Post(ds, 0); n != 600 || last != sent || err != nil {
				t.Fatalf("Post gave %d, %d and %v", n, last, err)
			}
			missing := map[string]int{}
			for i := range ds {
				got, _ := nettest.Read(t, peers[i%3])
				missing[fmt.Sprint(i%3, []string{"", fmt.Sprint(i), fmt.Sprint(i), fmt.Sprint(i, "-tail")}[i%4])]++
				missing[fmt.Sprint(i%3, string(got))]--
			}
			for what, n := range missing {
				if n != 0 {
					t.Fatalf("%q is missing %d times", what, n)
				}
			}
			return c.Path != dgram.PathXDP || dgramtest.Settled(t, e).KernelSent == before
		})
	})
}

// Only every other datagram has a context, and plain sends come between the batches.
func TestContextsComeBackWithTheirCompletions(t *testing.T) {
	check := func(t *testing.T, e *dgram.Endpoint, level dgram.Flags) {
		for range 20 {
			first := e.Stats().Accepted + 1
			ds := make([]dgram.Datagram, 50)
			for i := 0; i < len(ds); i += 2 {
				ds[i].Context = (first + uint64(i)) * 1000
			}
			_, _, err := e.Post(ds, level|dgram.More)
			nettest.Check(t, err)
			_, err = e.Send(nil, level)
			nettest.Check(t, err)
			for _, c := range dgramtest.Completions(t, e, 51) {
				var want uint64
				if i := c.Seq - first; i < 50 {
					want = ds[i].Context
				}
				if c.Context != want || c.Err != nil {
					t.Fatalf("%+v, want the context %d", c, want)
				}
			}
		}
	}
	eachStack(t, func(t *testing.T, c dgram.Config) {
		p := nettest.Pair(t, testenv.Options{})
		nettest.ListenUDP(t, p.B.Host, nettest.IPv4.Addr(p.B, 9))
		check(t, dgramtest.Dial(t, p.A.Host, c, nettest.IPv4.Addr(p.B, 9)), dgram.TransmitComplete)
	})
	t.Run("framed", func(t *testing.T) {
		p, c := nettest.Pair(t, testenv.Options{}), dgram.Config{Framed: true, Pack: true, ConfirmTimeout: nettest.Patience}
		server := dgramtest.Listen(t, p.B.Host, c, nettest.IPv4.Addr(p.B, 9))
		go func() {
			for err := error(nil); err == nil; {
				_, err = server.Recv(func(dgram.Message) {})
			}
		}()
		check(t, dgramtest.Dial(t, p.A.Host, c, nettest.IPv4.Addr(p.B, 9)), dgram.DeliveryComplete)
	})
}

func TestAFailureHasItsContext(t *testing.T) {
	eachStack(t, func(t *testing.T, c dgram.Config) {
		p := nettest.Pair(t, testenv.Options{})
		c.MaxDelay = -1
		e := dgramtest.Dial(t, p.A.Host, c, nettest.IPv4.Addr(p.B, 9))
		// The refused one must leave its context to nobody.
		n, last, err := e.Post([]dgram.Datagram{{Context: 7}, {Context: 8, Parts: [][]byte{make([]byte, 2000)}}}, dgram.TransmitComplete)
		if n != 1 || last != 1 || !errors.Is(err, syscall.EMSGSIZE) {
			t.Fatalf("Post gave %d, %d and %v", n, last, err)
		}
		_, _, err = e.Post([]dgram.Datagram{{}, {Context: 9}}, dgram.More)
		nettest.Check(t, errors.Join(err, e.Abort()))
		got, all := map[uint64]dgram.Completion{}, make([]dgram.Completion, 8)
		for _, c := range all[:e.Completions(all)] {
			got[c.Seq] = c
		}
		if got[1].Context != 7 || got[2].Context != 0 || got[3].Context != 9 || !errors.Is(got[3].Err, dgram.ErrAborted) {
			t.Errorf("the completions are %+v", got)
		}
	})
}

func TestPostStopsAtABadDatagram(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	peer := nettest.ListenUDP(t, p.B.Host, nettest.IPv4.Addr(p.B, 9))
	e := dgramtest.Listen(t, p.A.Host, dgram.Config{MaxDelay: -1}, nettest.IPv4.Addr(p.A, 9))
	good, half := dgram.Datagram{Parts: [][]byte{[]byte("good")}, Peer: nettest.IPv4.Addr(p.B, 9)}, make([]byte, 1<<15)
	for want, bad := range map[error]dgram.Datagram{
		syscall.EINVAL:       {Peer: good.Peer, ECN: 4},
		syscall.EMSGSIZE:     {Peer: good.Peer, Parts: [][]byte{half, half}},
		syscall.EDESTADDRREQ: {},
	} {
		if n, _, err := e.Post([]dgram.Datagram{good, bad, good}, dgram.More); n != 1 || !errors.Is(err, want) {
			t.Errorf("Post gave %d and %v, want 1 and %v", n, err, want)
		}
		if got, _ := nettest.Read(t, peer); string(got) != "good" {
			t.Errorf("the peer got %q", got)
		}
	}
}

// With MaxDelay at never, a reply that was held wrongly would not come.
func TestCoalesceBatchesRepliesAndHoldsNoLoneOne(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	addr := nettest.IPv4.Addr(p.B, 9)
	e := dgramtest.Listen(t, p.B.Host, dgram.Config{Interface: p.B.Name, Coalesce: true, MaxDelay: -1}, addr)
	nettest.Check(t, e.SetDeadline(time.Now().Add(nettest.Patience)))
	client, buf := nettest.DialUDP(t, p.A.Host, addr), make([]byte, 8)
	serve := func(requests int) (kicks, bySocket uint64) {
		before := e.Stats()
		for i := range requests {
			_, err := client.Write([]byte{byte(i)})
			nettest.Check(t, err)
		}
		for range requests {
			n, from, err := e.ReadFromUDPAddrPort(buf)
			nettest.Check(t, err)
			_, err = e.WriteToUDPAddrPort(buf[:n], from)
			nettest.Check(t, err)
		}
		for range requests {
			nettest.Read(t, client)
		}
		after := dgramtest.Settled(t, e)
		return after.Kicks - before.Kicks, after.KernelSent - before.KernelSent
	}
	nettest.Until(t, "a lone reply on the ring", func() bool {
		_, bySocket := serve(1)
		return bySocket == 0
	})
	nettest.Until(t, "30 replies in one kick of the ring", func() bool {
		kicks, bySocket := serve(30)
		return kicks == 1 && bySocket == 0
	})
	serve(1)
}
