package live

import (
	"errors"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// fill sends p until e has no more room.
func fill(t *testing.T, e *dgram.Endpoint, p []byte) {
	t.Helper()
	nettest.Until(t, "the send queue to fill", func() bool {
		_, _, err := e.SendBatch(slices.Repeat([][]byte{p}, burst), dgram.DontWait)
		return errors.Is(err, dgram.ErrAgain)
	})
}

func TestCloseWriteSaysThatTheDeviceKeepsFrames(t *testing.T) {
	t.Parallel()
	p := nettest.Pair(t, testenv.Options{})
	e, _ := connected(t, fast, v4, p.A, p.B)
	nettest.Stall(t, p.B)
	fill(t, e, random(1400))
	wantErr(t, await(t, background(e.CloseWrite)), unix.ETIMEDOUT)
}

func TestSendingResumesAfterALongStall(t *testing.T) {
	t.Parallel()
	p := nettest.Pair(t, testenv.Options{})
	e, sink := connected(t, fast, v4, p.A, p.B)
	before, release, junk := dgramtest.Settled(t, e), nettest.Stall(t, p.B), random(1400)
	fill(t, e, junk)
	check(t, await(t, background(func() error { _, err := e.Send(junk, 0); return err })))
	s := dgramtest.Settled(t, e)
	release()
	for range s.Transmitted - before.Transmitted {
		expect(t, sink, junk)
	}
	// Twice round the ring, which has had completions from before its renewal.
	for range 600 {
		fresh := random(32)
		send(t, e, fresh, 0)
		expect(t, sink, fresh)
	}
	if after := dgramtest.Settled(t, e); after.Failed != 0 || after.KernelSent != before.KernelSent {
		t.Errorf("stats went from %+v to %+v", before, after)
	}
}
