//go:build linux

package attach_test

import (
	"encoding/binary"
	"errors"
	"net"
	"reflect"
	"syscall"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/attach"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

func number(n int) []byte { return binary.BigEndian.AppendUint32(nil, uint32(n)) }

func write(t *testing.T, c net.Conn, from, to int) {
	t.Helper()
	for n := from; n < to; n++ {
		_, err := c.Write(number(n))
		nettest.Check(t, err)
	}
}

func read(t *testing.T, e *dgram.Endpoint, from, to int) {
	t.Helper()
	for n := from; n < to; n++ {
		if got, _ := nettest.Read(t, e); int(binary.BigEndian.Uint32(got)) != n {
			t.Fatalf("got %v, want %d; %+v", got, n, e.Stats())
		}
	}
}

func TestOnlyTheFramesThatCannotPassFail(t *testing.T) {
	onOneCore(t)
	f := newFlow(t, nettest.IPv4, dgram.Config{Path: dgram.PathXDP})
	nettest.Check(t, f.pair.B.SetMTU(1280))
	first := f.Stats().Accepted + 1
	f.sendBatch(0, 64, 1400, 64, 1450, 64)
	for i, c := range dgramtest.Completions(t, f.Endpoint, 2) {
		if c.Seq != first+1+2*uint64(i) || !errors.Is(c.Err, syscall.EBUSY) {
			t.Errorf("completion %d is %+v", i, c)
		}
	}
	f.sent = [][]byte{f.sent[0], f.sent[2], f.sent[4]}
	f.arrived()
}

// The peer's MTU stands in for a full ring: veth refuses both alike, and it can be held.
func TestARefusedFrameLeavesLaterAndInOrder(t *testing.T) {
	onOneCore(t)
	f := openFlow(t, nettest.IPv4, dgram.Config{Path: dgram.PathXDP})
	nettest.Check(t, f.pair.B.SetMTU(1280))
	before := nettest.TxDropped(t, f.pair.A)
	attach.BetweenKicks(reflect.ValueOf(f.Endpoint), func(refused bool) {
		if refused {
			nettest.Check(t, f.pair.B.SetMTU(1500))
		}
	})
	kernel := f.byKernel(func() { f.sendBatch(0, 64, 1400, 65, 1400, 66) })
	if refusals := nettest.TxDropped(t, f.pair.A) - before; refusals != 1 || kernel != 0 {
		t.Errorf("veth counts %d refusals, want 1; the socket took %d", refusals, kernel)
	}
}

func TestReadingAheadIsUnseen(t *testing.T) {
	onOneCore(t)
	p := nettest.Pair(t, testenv.Options{})
	addr := nettest.IPv4.Addr(p.A, 9)
	e := dgramtest.Listen(t, p.A.Host, dgram.Config{Path: dgram.PathXDP}, addr)
	c := nettest.DialUDP(t, p.B.Host, addr)
	write(t, c, 0, 100)
	read(t, e, 0, 3)
	if s := e.Stats(); s.Received != 3 {
		t.Errorf("after 3 reads: %+v", s)
	}

	nettest.Check(t, e.SetReadDeadline(time.Unix(1, 0)))
	if _, err := e.Read(make([]byte, 1)); err == nil {
		t.Error("a read went on after its deadline")
	}
	read(t, e, 3, 4)
	next := 4
	_, err := e.Recv(func(m dgram.Message) {
		if int(binary.BigEndian.Uint32(m.Data)) != next {
			t.Errorf("Recv gave %v, want %d", m.Data, next)
		}
		next++
	})
	nettest.Check(t, err)
	read(t, e, next, next+1)

	// What was read ahead outlives its ring.
	nettest.Check(t, e.CloseRead())
	read(t, e, next+1, 100)
	if s := e.Stats(); s.Received != 100 || s.Dropped != 0 {
		t.Errorf("at the end: %+v", s)
	}
}
