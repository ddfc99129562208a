package earning

import (
	"encoding/binary"
	"net"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// numbered sends and reads from one goroutine, and wants every datagram in its turn.
type numbered struct {
	t          *testing.T
	sender     net.Conn
	e          *dgram.Endpoint
	sent, read uint32
}

func (n *numbered) send(count int) {
	for range count {
		n.sent++
		_, err := n.sender.Write(binary.BigEndian.AppendUint32(nil, n.sent))
		nettest.Check(n.t, err)
	}
}

func (n *numbered) want(count int) {
	n.t.Helper()
	buf := make([]byte, 4)
	for range count {
		n.read++
		if _, err := n.e.Read(buf); err != nil || binary.BigEndian.Uint32(buf) != n.read {
			n.t.Fatalf("datagram %d is %d, with the error %v; %+v", n.read, binary.BigEndian.Uint32(buf), err, n.e.Stats())
		}
	}
}

func newNumbered(t *testing.T, p *testenv.Pair, c dgram.Config) *numbered {
	addr := nettest.IPv4.Addr(p.B, 9)
	n := &numbered{t: t, e: dgramtest.Listen(t, p.B.Host, c, addr), sender: nettest.DialUDP(t, p.A.Host, addr)}
	nettest.Check(t, n.e.SetReadBuffer(8<<20))
	nettest.Check(t, n.e.SetReadDeadline(time.Now().Add(nettest.Patience)))
	n.send(1) // for the next hop
	n.want(1)
	return n
}

func TestTheRingsFollowTheSocketsBacklog(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	n := newNumbered(t, p, dgram.Config{RxRing: 256})
	const backlog = 3000
	n.send(backlog)
	nettest.Check(t, n.e.Attach(t.Context(), p.B.Name))
	for range backlog { // the reader gains slowly
		n.send(2)
		n.want(3)
	}
	nettest.Until(t, "a datagram by the rings", func() bool {
		before := byRings(n.e)
		n.send(1)
		n.want(1)
		return byRings(n.e) > before
	})
}

// File has to take from the socket what may be merged, while older datagrams are read ahead.
func TestFileKeepsTheOrderOfWhatIsUnread(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	n := newNumbered(t, p, dgram.Config{Path: dgram.PathKernel, Interface: p.B.Name})
	n.send(100)
	n.want(1)
	file, err := n.e.File()
	nettest.Check(t, err)
	nettest.Check(t, file.Close())
	n.send(10)
	n.want(109)
}

// The qdisc is as long as is usual, and holds more than a socket's send buffer.
func TestAWriterWaitsBeforeTheQdiscOverflows(t *testing.T) {
	const rate, count = 50e6 / 8, 4000
	p := nettest.Pair(t, testenv.Options{})
	attrs := netlink.QdiscAttrs{LinkIndex: p.A.Index, Parent: netlink.HANDLE_ROOT}
	nettest.Check(t, p.A.Host.Netlink().QdiscAdd(&netlink.Tbf{QdiscAttrs: attrs, Rate: rate, Buffer: netlink.Xmittime(rate, 30_000), Limit: 1000 * 1242}))
	to := nettest.IPv4.Addr(p.B, 9)
	sink := nettest.ListenUDP(t, p.B.Host, to)
	for _, c := range []net.Conn{nettest.DialUDP(t, p.A.Host, to), dgramtest.Dial(t, p.A.Host, dgram.Config{}, to)} {
		done := make(chan error, 1)
		go func() {
			var err error
			for i := 0; i < count && err == nil; i++ {
				_, err = c.Write(make([]byte, 1200))
			}
			done <- err
		}()
		for range count {
			nettest.Read(t, sink)
		}
		nettest.Check(t, <-done)
	}
}
