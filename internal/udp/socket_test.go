package udp

import (
	"math"
	"testing"
)

func TestDropCountOutgrowsTheKernels(t *testing.T) {
	const start, step = math.MaxUint32 - 5, 3 << 30
	c := dropCount{last: start}
	for want := uint64(0); want < 5*step; want += step {
		c.note(uint32(start + want))
		if c.total != want {
			t.Fatalf("the count is %d, want %d", c.total, want)
		}
	}
}
