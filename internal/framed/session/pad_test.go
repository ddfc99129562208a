package session

import (
	"slices"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/internal/framed/wire"
	"github.com/xdpfab/xdpfab/internal/layer"
)

// batchOf sends a batch of messages that each need a packet, and returns the packets' sizes.
func (n *node) batchOf(sizes ...int) []int {
	n.sizes = nil
	for _, size := range sizes {
		if _, err := n.send(make([]byte, size), layer.More); err != nil {
			n.w.failf("%v", err)
		}
	}
	n.Flush()
	n.w.run(time.Millisecond)
	return n.sizes
}

func TestPadding(t *testing.T) {
	messages := []int{169, 170, 140, 100, 150}
	plain, padded := []int{187, 188, 158, 118, 168}, []int{188, 188, 188, 118, 168}
	for name, c := range map[string]struct {
		kernel, tryRuns, oldPeer bool
		want                     int // padded batches
	}{
		"kernel path":            {kernel: true, tryRuns: true, want: 2 * padTrial},
		"rings that take no run": {tryRuns: true, want: 2},
		"rings alone":            {},
		"detached rings":         {kernel: true, want: 2*padTrial - 1},
		"peer without padding":   {kernel: true, tryRuns: true, oldPeer: true},
	} {
		a, b := newWorld(t, 1).pair(true)
		if a.kernel, a.cfg.TryRuns = c.kernel, c.tryRuns; c.oldPeer {
			a.features = 0
		}
		got := 0
		for range 2 * padTrial {
			if sizes := a.batchOf(messages...); slices.Equal(sizes, padded) {
				got++
			} else if !slices.Equal(sizes, plain) {
				t.Fatalf("%s: packets of %v bytes", name, sizes)
			}
		}
		if got != c.want || b.in.unread != 2*padTrial*len(messages) {
			t.Errorf("%s: %d batches were padded, want %d; %d messages arrived", name, got, c.want, b.in.unread)
		}
	}
}

// A long SendBatch makes many batches before it hears of the first.
func TestPaddingGoesOnWhileNoOutcomeComes(t *testing.T) {
	a, _ := newWorld(t, 1).pair(true)
	a.kernel = true
	a.batchOf(169, 170, 140)
	for i := range 3 {
		batch := []packet{{kind: wire.Packed, buf: make([]byte, 160, 200)}, {kind: wire.Packed, buf: make([]byte, 170)}, {}}
		if a.pad(batch); len(batch[0].buf) != 170 {
			t.Fatalf("batch %d was not padded", i)
		}
	}
}
