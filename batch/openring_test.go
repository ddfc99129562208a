package batch_test

import (
	"errors"
	"io"
	"net"
	"strconv"
	"syscall"
	"testing"

	"github.com/xdpfab/xdpfab/batch"
	"github.com/xdpfab/xdpfab/connect"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
)

// The sends come from outside the ring's namespace, as those of the queue's timers do.
func TestOpenRingWrapsAndOutlivesALinkFailure(t *testing.T) {
	nettest.NoLeaks(t)
	p := nettest.Pair(t, testenv.Options{})
	peer := nettest.IPv4.Addr(p.B, 9000)
	sink := nettest.ListenUDP(t, p.B.Host, peer)
	table := nettest.In(t, p.A.Host, func() (*connect.Table, error) {
		return connect.Open(connect.Config{Local: nettest.IPv4.Addr(p.A, 4000), TTL4: 64})
	})
	defer table.Close()
	table.SetFastPath(p.A.Index, 1514)
	var closer io.Closer
	ring := nettest.In(t, p.A.Host, func() (r batch.Ring, err error) {
		r, closer, err = batch.OpenRing(p.A.Index, 0, 32)
		return r, err
	})
	var failures []error
	q := batch.New(batch.Config{MaxDelay: -1, Report: func(o batch.Outcome) { failures = append(failures, o.Err) }})
	q.Lock()
	defer q.Unlock()
	q.SetRing(ring)

	for round := range 3 {
		path := resolve(table, peer)
		for i := range 100 {
			nettest.Until(t, "room", func() bool {
				seq, err := q.Put(path, []byte(strconv.Itoa(i)), batch.Options{More: true})
				return seq != 0 && err == nil
			})
		}
		nettest.Until(t, "the outcomes", q.Drained)
		for i := range 100 {
			if got, _ := nettest.Read(t, sink); string(got) != strconv.Itoa(i) {
				t.Fatalf("round %d: datagram %d is %q", round, i, got)
			}
		}
		nettest.Check(t, p.A.Down())
		_, err := q.Put(path, []byte("must never arrive"), batch.Options{})
		nettest.Check(t, err)
		if len(failures) != round+1 || !errors.Is(failures[round], syscall.ENETDOWN) {
			t.Fatalf("round %d: the failures are %v, want one ENETDOWN for each round", round, failures)
		}
		nettest.Check(t, p.A.Up())
	}
	q.Abort(net.ErrClosed)
	nettest.Check(t, closer.Close())
	if err := closer.Close(); !errors.Is(err, net.ErrClosed) {
		t.Errorf("a second Close gave %v", err)
	}
}

func TestOpenRingRefusesBadArguments(t *testing.T) {
	nettest.NoLeaks(t)
	p := nettest.Pair(t, testenv.Options{})
	for _, c := range []struct {
		index, queue, frames int
		want                 error
	}{
		{p.A.Index, 0, 0, syscall.EINVAL}, {p.A.Index, 0, 16, syscall.EINVAL}, {p.A.Index, 0, 100, syscall.EINVAL},
		{p.A.Index, 99, 64, syscall.EINVAL}, {999, 0, 64, syscall.ENODEV},
	} {
		err := p.A.Host.Do(func() error {
			_, _, err := batch.OpenRing(c.index, c.queue, c.frames)
			return err
		})
		if !errors.Is(err, c.want) {
			t.Errorf("%+v gave %v", c, err)
		}
	}
}
