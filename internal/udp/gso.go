package udp

import (
	"time"
	"unsafe"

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

func mayRefuseGSO(errno unix.Errno) bool {
	return errno == unix.EINVAL || errno == unix.EIO || errno == unix.EMSGSIZE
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

// TakesGSO reports whether segments of this size may go as one send to the interface
// with this index. It is for the user of Send.
func (s *Socket) TakesGSO(link, size int) bool {
	return !s.out.refusesGSO(link, size) && !s.crowds(link, size)
}

func (s *sender) refusesGSO(link, size int) bool {
	if len(s.refusals) == 0 {
		return false
	}
	r, refused := s.refusals[link]
	if refused && time.Since(r.at) > refusalTime {
		delete(s.refusals, link)
		return false
	}
	return refused && size >= r.size
}

// A veth with a poll loop queues 256 frames. It drops the further segments of a GSO send
// without a word, whereas a single datagram gets ENOBUFS. So a GSO send needs room there.
const (
	// crowd is how many of the socket's datagrams may wait before the longest run.
	crowd = 96
	// frameCost is less than the kernel charges a socket for a frame, beside its data.
	frameCost = 512
)

// crowds reports whether the host may hold too many of the socket's datagrams for a run.
func (s *Socket) crowds(link, size int) bool {
	o := &s.out
	if o.mayWait <= crowd {
		return false
	}
	if o.link != link {
		o.link, o.veth = link, s.user.Veth(link)
	}
	if !o.veth {
		return false
	}
	o.mayWait = s.held() / (size + frameCost)
	return o.mayWait > crowd
}

// sent counts datagrams that the kernel has taken.
func (s *Socket) sent(n int) {
	s.out.mayWait = min(s.out.mayWait+n, crowd+1)
	s.out.tally.add(s, n)
}

// Holding reports whether the host still has a datagram that was sent: in a qdisc, in
// the device, or waiting for a next hop. It is for the user of Send.
func (s *Socket) Holding() bool { return s.held() > 0 }

func (s *Socket) held() int {
	var bytes int32
	s.mu.RLock()
	defer s.mu.RUnlock()
	_, _, _ = unix.RawSyscall(unix.SYS_IOCTL, uintptr(s.fd), unix.SIOCOUTQ, uintptr(unsafe.Pointer(&bytes))) // a closed socket holds nothing
	return int(bytes)
}
