package udp

import (
	"time"

	"golang.org/x/sys/unix"
)

// refusalTime is how long a refusal of GSO is believed. The device's features and
// its MTU can change.
const refusalTime = 10 * time.Second

// gsoRefusals spares each batch a system call that is bound to fail.
type gsoRefusals map[int]gsoRefusal // by interface

type gsoRefusal struct {
	size int // of the shortest segments that it holds for
	at   time.Time
}

// refuseGSO notes that the kernel took one by one what it refused as a GSO send. EIO
// says that the device lacks a feature; the other errors may be about the size.
func (s *sender) refuseGSO(link, size int, errno unix.Errno) {
	if errno == unix.EIO {
		size = 0
	}
	if s.refusals == nil {
		s.refusals = gsoRefusals{}
	}
	s.refusals[link] = gsoRefusal{size, time.Now()}
}

// TakesGSO is false for a while after the kernel has refused segments of this size
// for the interface with this index. It is for the user of Send.
func (s *Socket) TakesGSO(link, size int) bool {
	if len(s.out.refusals) == 0 {
		return true
	}
	r, refused := s.out.refusals[link]
	if refused && time.Since(r.at) > refusalTime {
		delete(s.out.refusals, link)
		return true
	}
	return !refused || size < r.size
}

// Holding reports whether the host still has a datagram that was sent: in a qdisc, in
// the device, or waiting for a next hop. It is for the user of Send.
func (s *Socket) Holding() bool { return s.usage()[unix.SK_MEMINFO_WMEM_ALLOC] > 0 }
