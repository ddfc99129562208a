package live

import (
	"bytes"
	"slices"
	"testing"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestJumboFrames(t *testing.T) {
	const mtu = 9000
	eachMode(t, func(t *testing.T, c dgram.Config, f nettest.Family) {
		p := nettest.Pair(t, testenv.Options{MTU: mtu})
		e, sink := connected(t, c, f, p.A, p.B)
		limit := f.MaxPayload(mtu)
		limitIs(t, limit, e, sink)
		// Every size near the end of a 2048- or 4096-byte chunk, and a spread of the rest.
		var sizes []int
		for size := range limit + 1 {
			end := size + ethSize + mtu - limit
			if size%97 == 0 || size == limit || slices.ContainsFunc([]int{1792, 2048, 3840, 4096}, func(chunk int) bool { return (end+2)%chunk < 5 }) {
				sizes = append(sizes, size)
			}
		}
		before := dgramtest.Settled(t, e)
		for batch := range slices.Chunk(sizes, 8) {
			var ps [][]byte
			for _, size := range batch {
				ps = append(ps, random(size))
				send(t, e, ps[len(ps)-1], dgram.More)
			}
			e.Flush()
			for _, p := range ps {
				expect(t, sink, p)
				write(t, toward(sink, e), p)
			}
			for i, m := range receive(t, e, len(ps)) {
				if !bytes.Equal(m.Data, ps[i]) {
					t.Fatalf("%d bytes came back as %d others", len(ps[i]), len(m.Data))
				}
			}
		}
		if s := dgramtest.Settled(t, e); usual(c) == byXDP && (s.KernelSent != before.KernelSent || s.KernelReceived != 0) {
			t.Errorf("the kernel carried jumbo frames: %+v", s)
		}
	})
}

// A frame of several buffers has one outcome, and a failed one leaks none of them.
func TestJumboFrameDroppedByPeer(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{MTU: 9000})
	e, sink := connected(t, fast, nettest.IPv4, p.A, p.B)
	check(t, p.B.SetMTU(5000))
	small, large := random(4500), random(8000)
	for range 300 {
		send(t, e, small, dgram.More)
		seq := send(t, e, large, dgram.More)
		send(t, e, small, 0)
		if c := dgramtest.Completions(t, e, 1)[0]; c.Seq != seq || c.Err == nil {
			t.Fatalf("got %+v, want the failure of %d", c, seq)
		}
		expect(t, sink, small)
		expect(t, sink, small)
	}
	if s := dgramtest.Settled(t, e); s.Failed != 300 {
		t.Errorf("stats are %+v, want 300 failures", s)
	}
}

func TestDamagedJumboFramesHideNoDatagram(t *testing.T) {
	const damaged = 100
	p := nettest.Pair(t, testenv.Options{MTU: 9000})
	e := dgramtest.Listen(t, p.A.Host, dgram.Config{Path: dgram.PathXDP, Spin: -1}, at(p.A.IPv4))
	good := packet{srcMAC: otherMAC, dstMAC: mac(t, p.A), src: at(p.B.IPv4), dst: at(p.A.IPv4), data: random(8900)}
	bad, tap := good.frame(), nettest.NewTap(t, p.B)
	bad[len(bad)-1] ^= 1
	for range damaged {
		tap.Inject(bad)
	}
	tap.Inject(good.frame())
	expect(t, e, good.data)
	if s := e.Stats(); s.Invalid != damaged {
		t.Errorf("stats are %+v, want %d invalid", s, damaged)
	}
}
