//go:build linux

package admission

import (
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// A flow is asked about with its worthwhile datagram, and in a crowded gate with its brisk
	// one. A slower flow would save less than admitting and renewing it costs.
	worthwhile, brisk = 3, 16
	// forgetAfter is how long datagrams count towards those.
	forgetAfter = 2 * time.Second
	// askInterval separates questions about one flow, which under NAT are all in vain.
	askInterval = time.Second
)

// gatedFlow is what the tally counts, in each direction.
type gatedFlow struct {
	flow Flow
	gate uint64
}

type direction int

const inward, outward direction = 0, 1

// The tally counts the datagrams of all flows of the process in 1 MiB, so that a
// flood of them grows nothing. Each direction of a flow has one of four entries.
// Losing it, or a race for it, only delays an admission. Both directions use the same
// four, so that a reply finds them in the CPU's cache.
const buckets = 1 << 15

var (
	tally = sync.OnceValue(func() *[buckets][4]atomic.Uint64 { return new([buckets][4]atomic.Uint64) })
	seed  = maphash.MakeSeed()
	start = time.Now()
)

// entry is 27 bits of a flow's hash, its count in 5, and in 32 the millisecond of
// its first datagram or of the last question about it.
type entry uint64

// asked is the count of a flow from a question on.
const tagShift, asked = 37, 31

func (e entry) tag() uint64 { return uint64(e >> tagShift) }

// count is 0 once the entry is forgotten.
func (e entry) count(now uint32) int {
	if e.age(now) > forgetAfter {
		return 0
	}
	return int(e >> 32 & asked)
}

func (e entry) age(now uint32) time.Duration { return time.Duration(now-uint32(e)) * time.Millisecond }

// worth is the count, but 0 once the pause after a question is over, as the flow is most likely admitted.
func (e entry) worth(now uint32) int {
	if e.count(now) == asked && e.age(now) >= askInterval {
		return 0
	}
	return e.count(now)
}

// yieldsBefore orders entries for eviction: the lower worth first, then the older.
func (e entry) yieldsBefore(other entry, now uint32) bool {
	return e.worth(now) < other.worth(now) || e.worth(now) == other.worth(now) && e.age(now) > other.age(now)
}

// worthAsking counts datagrams, and reports whether it is time to ask about their flow.
func worthAsking(f gatedFlow, d direction, datagrams int, crowded bool) bool {
	hash, now := maphash.Comparable(seed, f), uint32(time.Since(start).Milliseconds())
	bucket, tag := &tally()[hash%buckets], hash>>tagShift^uint64(d)
	slot, e := &bucket[0], entry(bucket[0].Load())
	for i := 1; i < len(bucket) && e.tag() != tag; i++ {
		if other := entry(bucket[i].Load()); other.tag() == tag || other.yieldsBefore(e, now) {
			slot, e = &bucket[i], other
		}
	}
	count, at := e.count(now), uint32(e)
	switch {
	case e.tag() == tag && count == asked && e.age(now) < askInterval:
		return false
	case e.tag() != tag, count == 0, count == asked && crowded:
		count, at = 0, now
	}
	count += datagrams
	if count >= brisk || count >= worthwhile && !crowded {
		count, at = asked, now
	}
	slot.Store(tag<<tagShift | uint64(count)<<32 | uint64(at))
	return count == asked
}
