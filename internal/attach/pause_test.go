//go:build linux

package attach

import (
	"errors"
	"io"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/internal/layer"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
)

// withBacklog returns an endpoint on the rings, whose socket has n datagrams.
func withBacklog(t *testing.T, n int) *Conn {
	t.Helper()
	p := nettest.Pair(t, testenv.Options{})
	o := layer.Options{Network: "udp", Local: nettest.IPv4.Addr(p.A, 7), Interface: p.A.Name, RequireXDP: true, Completions: 1}
	c := nettest.In(t, p.A.Host, func() (*Conn, error) { return Open(t.Context(), o) })
	t.Cleanup(func() { nettest.Check(t, c.Abort()) })
	local := nettest.DialUDP(t, p.A.Host, o.Local)
	for range n {
		_, err := local.Write([]byte("local"))
		nettest.Check(t, err)
	}
	return c
}

func TestAPauseBringsNoEarlyEOF(t *testing.T) {
	const backlog = 10
	c, read := withBacklog(t, backlog), 0
	readAll := func(receive func(int) (layer.Loan, error)) error {
		for ; ; read++ {
			loan, err := receive(1)
			if loan == nil {
				return err
			}
			loan.Return()
		}
	}
	nettest.Check(t, c.CloseRead())
	c.PauseSocket(func() {
		tryErr := readAll(c.TryReceive)
		nettest.Check(t, c.SetReadDeadline(time.Now().Add(10*time.Millisecond)))
		if err := readAll(c.Receive); tryErr != nil || errors.Is(err, io.EOF) {
			t.Errorf("TryReceive gave %v, and Receive %v", tryErr, err)
		}
	})
	nettest.Check(t, c.SetReadDeadline(time.Time{}))
	if err := readAll(c.Receive); !errors.Is(err, io.EOF) || read != backlog {
		t.Errorf("%v follows %d datagrams", err, read)
	}
}

func TestTryReceiveFindsWhatAPauseHasSalvaged(t *testing.T) {
	c := withBacklog(t, 1)
	c.PauseSocket(func() {
		c.salvage()
		_, err := c.TryReceive(1)
		nettest.Check(t, err)
	})
	loan, err := c.TryReceive(1)
	if loan == nil {
		t.Fatalf("there is no datagram; %v", err)
	}
	loan.Return()
}
