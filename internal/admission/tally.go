package admission

import (
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// worthwhile is the datagram with which a flow earns the cost of admitting it.
	worthwhile = 3
	// askInterval separates questions about one flow, which under NAT are all in vain.
	askInterval = time.Second
	// forgetAfter outlasts an admission, so that one datagram renews it.
	forgetAfter = 2 * lifetime
)

// direction is what the tally counts.
type direction struct {
	flow    Flow
	gate    uint64
	inbound bool
}

// The tally counts the datagrams of all flows of the process in 1 MiB, so that a
// flood of them grows nothing. A flow has one of two entries. Losing it, or a
// race for it, only delays an admission.
var (
	tally = sync.OnceValue(func() *[1 << 16][2]atomic.Uint64 { return new([1 << 16][2]atomic.Uint64) })
	seed  = maphash.MakeSeed()
	start = time.Now()
)

// entry is 30 bits of a flow's hash, its count in 2, and in 32 the millisecond of
// its first datagram or of the last question about it.
type entry uint64

func (e entry) tag() uint64 { return uint64(e >> 34) }

// count is 0 once the entry is forgotten.
func (e entry) count(now uint32) int {
	if e.age(now) > forgetAfter {
		return 0
	}
	return int(e >> 32 & 3)
}

func (e entry) age(now uint32) time.Duration { return time.Duration(now-uint32(e)) * time.Millisecond }

// worthAsking counts datagrams, and reports whether it is time to ask about their flow.
func worthAsking(d direction, datagrams int) bool {
	hash, now := maphash.Comparable(seed, d), uint32(time.Since(start).Milliseconds())
	pair, tag := &tally()[uint16(hash)], hash>>34
	slot, e := &pair[0], entry(pair[0].Load())
	if other := entry(pair[1].Load()); e.tag() != tag && (other.tag() == tag || other.count(now) < e.count(now)) {
		slot, e = &pair[1], other
	}
	count, at := e.count(now), uint32(e)
	if e.tag() != tag || count == 0 {
		count, at = 0, now
	}
	if count == worthwhile && e.age(now) < askInterval {
		return false
	}
	if count = min(count+datagrams, worthwhile); count == worthwhile {
		at = now
	}
	slot.Store(tag<<34 | uint64(count)<<32 | uint64(at))
	return count == worthwhile
}
