package udp

import (
	"fmt"
	"maps"
	"math/bits"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/batch"
)

var errTooManyWaiting = fmt.Errorf("too many datagrams wait for a next hop that has not answered (%w): check the peer or its gateway", unix.ENOBUFS)

const (
	// resolveTime is how long the kernel looks for a next hop's MAC, by default.
	resolveTime = 3 * time.Second
	// maxWaiting bounds the bytes that wait for one next hop. The kernel would keep
	// about 200 KiB and silently drop the oldest beyond that. But it sends them in
	// one burst when the hop answers, and a burst that long overflows veth's ring
	// of 256 frames.
	maxWaiting = 128 << 10
	// roomyBuffer is the send buffer while datagrams wait for a next hop, as they count
	// against it. Otherwise it is a socket's, which makes a sender wait before a qdisc overflows.
	roomyBuffer = 4 << 20
)

// unresolvedHops estimates what waits in the kernel for each next hop whose MAC is
// unknown. The kernel does not tell.
type unresolvedHops struct {
	hops         map[netip.Addr]waiting
	swept        time.Time
	until        time.Time // when the kernel will have given up on the latest, or zero
	usual, roomy uint32    // the send buffer before it grew, or 0, and since
}

type waiting struct {
	bytes uint32
	since time.Time
}

// admit returns the leading datagrams of ds that may go to the kernel now. It
// stops at one for an unresolved next hop that would exceed maxWaiting, or would
// take send buffer that datagrams to healthy peers need.
//
// Waiting datagrams may take half of the send buffer. A further quarter is for the
// first datagram to each next hop, which is what makes the kernel look for it.
func (s *Socket) admit(ds []batch.Datagram) []batch.Datagram {
	// Resolved and unresolved datagrams go in separate calls. A failure among the
	// first kind could otherwise leave datagrams counted here that were never sent.
	for i := range ds {
		if ds[i].Unresolved != ds[0].Unresolved {
			ds = ds[:i]
			break
		}
	}
	if !ds[0].Unresolved {
		if s.unresolved.usual != 0 && !s.AwaitsNextHop() {
			s.shrinkBuffer()
		}
		return ds
	}
	s.growBuffer()
	m, now := s.usage(), time.Now()
	used, quarter := m[unix.SK_MEMINFO_WMEM_ALLOC], m[unix.SK_MEMINFO_SNDBUF]/4
	s.unresolved.sweep(now)
	for i := range ds {
		hop, size := ds[i].NextHop, footprint(len(ds[i].Data))
		w := s.unresolved.hops[hop]
		w.bytes = min(w.bytes, used)
		if w.bytes == 0 || now.Sub(w.since) > resolveTime {
			w = waiting{since: now}
		}
		if used > 3*quarter || w.bytes > 0 && (used > 2*quarter || w.bytes+size > maxWaiting) {
			return ds[:i]
		}
		w.bytes, used = w.bytes+size, used+size
		s.unresolved.hops[hop], s.unresolved.until = w, now.Add(resolveTime)
	}
	return ds
}

func (s *Socket) growBuffer() {
	if u := &s.unresolved; u.usual == 0 {
		u.usual = s.usage()[unix.SK_MEMINFO_SNDBUF]
		u.roomy = s.setSendBuffer(max(u.usual, roomyBuffer))
	}
}

func (s *Socket) shrinkBuffer() {
	u := &s.unresolved
	if s.usage()[unix.SK_MEMINFO_SNDBUF] == u.roomy { // or the program has set its own
		s.setSendBuffer(u.usual)
	}
	u.usual = 0
}

// setSendBuffer returns the size that the socket has got. Without CAP_NET_ADMIN the host's limit applies.
func (s *Socket) setSendBuffer(size uint32) uint32 {
	_ = s.Control(func(fd int) error {
		half := int(size / 2) // the kernel doubles it
		if unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, half) == nil {
			return nil
		}
		return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, half)
	})
	return s.usage()[unix.SK_MEMINFO_SNDBUF]
}

// Seeks reports whether a datagram has lately made the kernel look for hop. It is for
// the user of Send.
func (s *Socket) Seeks(hop netip.Addr) bool {
	return time.Since(s.unresolved.hops[hop].since) <= resolveTime
}

// AwaitsNextHop reports whether what the host is Holding may be waiting for a next hop,
// and so for seconds. It is for the user of Send.
func (s *Socket) AwaitsNextHop() bool {
	u := &s.unresolved
	if !u.until.IsZero() && (time.Now().After(u.until) || !s.Holding()) {
		u.until = time.Time{}
	}
	return !u.until.IsZero()
}

// footprint is about what the kernel charges for a datagram: the payload, headers
// and skb_shared_info, rounded up to a power of two, plus the sk_buff.
func footprint(size int) uint32 { return 1<<bits.Len(uint(size+511)) + 256 }

// sweep forgets the next hops that the kernel has given up on.
func (u *unresolvedHops) sweep(now time.Time) {
	if u.hops == nil {
		u.hops = map[netip.Addr]waiting{}
	}
	if now.Sub(u.swept) > resolveTime {
		u.swept = now
		maps.DeleteFunc(u.hops, func(_ netip.Addr, w waiting) bool { return now.Sub(w.since) > resolveTime })
	}
}
