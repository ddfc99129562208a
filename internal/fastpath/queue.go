package fastpath

import (
	"math/bits"
	"slices"
	"sync"

	"github.com/xdpfab/xdpfab/xdp"
)

// block is the unit in which TX frames are lent: the smallest ring.
const block = 64

// queue is the UMEM of one hardware queue: TX frames first, then RX frames.
type queue struct {
	id       int
	zeroCopy bool
	umem     queueMemory
	shift    int // of the frame size

	// The fill ring gets only as many frames as there are quotas, which keeps the
	// memory in use small. An endpoint's RX ring has the size of its quota, so
	// one that never reads holds no more.
	fillMu  sync.Mutex
	filled  uint32 // the fill ring's producer index
	fresh   int    // the next RX frame that was never used
	rxStart int
	spare   int

	doneMu sync.Mutex
	reaped uint32 // the completion ring's consumer index
	done   []int8 // by TX frame: 1 if completed, -1 if a closed socket left it with the device
	lent   []bool // by block; guarded by the pool
}

func newQueue(p plan, id int) (*queue, error) {
	txFrames, rxFrames := p.txFrames(id), p.endpoints*p.rx+p.spare
	umem, err := xdp.NewUMEM(xdp.UMEMConfig{
		Frames: txFrames + rxFrames, FrameSize: p.frameSize, Fill: powerOfTwo(rxFrames), Completion: powerOfTwo(2 * txFrames),
		NearNode: p.node >= 0, Node: p.node,
	})
	if err != nil {
		return nil, err
	}
	q := &queue{
		id: id, umem: queueMemory{umem, drivers}, shift: bits.TrailingZeros(uint(p.frameSize)),
		fresh: txFrames, rxStart: txFrames, spare: p.spare,
		done: make([]int8, txFrames), lent: make([]bool, txFrames/block),
	}
	q.circulate(p.rx)
	return q, nil
}

// circulate adds fresh frames until there are enough for quotas of that sum.
func (q *queue) circulate(quotas int) {
	q.fillMu.Lock()
	defer q.fillMu.Unlock()
	for ; q.fresh < q.rxStart+q.spare+quotas; q.fresh++ {
		*q.umem.Fill.At(q.filled) = uint64(q.fresh) << q.shift
		q.filled++
	}
	q.umem.Fill.Publish(q.filled)
}

// refill gives the kernel the frames of an RX ring's entries from one index to another.
func (q *queue) refill(rx *xdp.Ring[xdp.Desc], from, to uint32) {
	fill := q.umem.Fill
	q.fillMu.Lock()
	at := q.filled
	for from != to {
		descs := rx.Span(from, to)
		addrs := fill.Span(at, at+uint32(len(descs)))
		for i, d := range descs[:len(addrs)] {
			addrs[i] = d.Addr // the kernel rounds it down to its frame
		}
		from, at = from+uint32(len(addrs)), at+uint32(len(addrs))
	}
	q.filled = at
	fill.Publish(at)
	q.fillMu.Unlock()
	rx.Release(to)
	if fill.NeedsWakeup() {
		q.umem.Wake()
	}
}

// lendFrames returns the first of n TX frames in a row, or -1.
func (q *queue) lendFrames(n int) int {
	for at := 0; at+n/block <= len(q.lent); at += n / block {
		if !slices.Contains(q.lent[at:at+n/block], true) {
			q.markLent(at*block, n, true)
			return at * block
		}
	}
	return -1
}

func (q *queue) markLent(first, n int, lent bool) {
	for i := first / block; i < (first+n)/block; i++ {
		q.lent[i] = lent
	}
}

// reap empties the completion ring, for all senders on the queue.
func (q *queue) reap() {
	ring := q.umem.Completion
	end := ring.Produced()
	if end == q.reaped {
		return
	}
	for done, shift := q.done, q.shift&63; q.reaped != end; {
		addrs := ring.Span(q.reaped, end)
		for _, addr := range addrs {
			if frame := addr >> shift; frame < uint64(len(done)) {
				done[frame]++
			}
		}
		q.reaped += uint32(len(addrs))
	}
	ring.Release(end)
}
