package setup

import (
	"errors"
	"net"
	"os"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
)

const (
	streamRate = 50_000 // datagrams a second
	// streamLead lets a busy endpoint take the rings before TCP starts, so that the
	// figure includes the time that it takes to give them back.
	streamLead = 400 * time.Millisecond
	bulkRound  = 2 * time.Second
)

// Bulk TCP goes into a veth on which an endpoint listens, or a socket in its place. Another
// socket there gets a stream meanwhile. The targets are 0.9 times the rate of TCP beside the
// socket, and no more loss for that stream, to within one datagram in a thousand.
func BenchmarkTCPBeside(b *testing.B) {
	const target, lossMargin = 0.9, 0.1
	for _, c := range []struct {
		name      string
		perSecond float64
	}{{"quiet", 0}, {"busy", streamRate}} {
		b.Run(c.name, func(b *testing.B) {
			lost := map[string][]float64{} // percent, by kind
			ratio := besideSocket(b, "Mbit/s", func(k kind) func() float64 {
				return func() float64 {
					mbits, loss := tcpBeside(b, k, c.perSecond)
					lost[k.name] = append(lost[k.name], 100*loss)
					return mbits
				}
			})
			for name, rounds := range lost {
				b.ReportMetric(median(rounds), "%lost-beside-"+name)
			}
			if ratio < target {
				b.Errorf("TCP has %.2f times its rate beside a socket, and the target is %v", ratio, target)
			}
			if ours, theirs := median(lost["endpoint"]), median(lost[socket.name]); ours > theirs+lossMargin {
				b.Errorf("the other socket loses %.2f %% beside the endpoint, and %.2f %% beside a socket", ours, theirs)
			}
		})
	}
}

// tcpBeside returns the rate of TCP, and the other socket's loss. The hosts are new, so
// that no endpoint has learned from an earlier round.
func tcpBeside(b *testing.B, k kind, perSecond float64) (mbits, loss float64) {
	p := nettest.Pair(b, testenv.Options{})
	listener := nettest.In(b, p.B.Host, func() (net.Conn, error) {
		return k.listen(b.Context(), "udp", nettest.IPv4.Addr(p.B, port).String())
	})
	own := startStream(b, p.A.Host, nettest.IPv4.Addr(p.B, port), listener, perSecond)
	defer own.stop()
	// Its buffer is large, so what it misses was lost on the link.
	otherAddr := nettest.IPv4.Addr(p.B, port+1)
	other := startStream(b, p.A.Host, otherAddr, nettest.ListenUDP(b, p.B.Host, otherAddr), streamRate)
	defer func() { loss = other.stop() }()
	time.Sleep(streamLead)
	return bulkTCP(b, p), 0
}

// bulkTCP returns the Mbit/s that B receives from A.
func bulkTCP(b *testing.B, p *testenv.Pair) float64 {
	addr := net.TCPAddrFromAddrPort(nettest.IPv4.Addr(p.B, port))
	ln := nettest.In(b, p.B.Host, func() (*net.TCPListener, error) { return net.ListenTCP("tcp", addr) })
	defer ln.Close()
	sender := nettest.In(b, p.A.Host, func() (*net.TCPConn, error) { return net.DialTCP("tcp", nil, addr) })
	defer sender.Close()
	receiver, err := ln.Accept()
	nettest.Check(b, err)
	defer receiver.Close()

	end := time.Now().Add(bulkRound)
	nettest.Check(b, errors.Join(sender.SetDeadline(end), receiver.SetDeadline(end)))
	sent := make(chan error)
	go func() {
		_, err := pump(sender.Write)
		sent <- err
	}()
	received, err := pump(receiver.Read)
	nettest.Check(b, errors.Join(err, <-sent))
	return float64(received) * 8 / 1e6 / bulkRound.Seconds()
}

// pump repeats a Read or a Write until its deadline, and returns the bytes that it moved.
func pump(call func([]byte) (int, error)) (total int64, err error) {
	buf := make([]byte, 128<<10)
	for err == nil {
		var n int
		n, err = call(buf)
		total += int64(n)
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return total, nil
	}
	return total, err
}
