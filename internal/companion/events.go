//go:build linux

package companion

import (
	"cmp"
	"net/netip"
	"syscall"
	"time"

	"github.com/xdpfab/xdpfab/internal/bpfclock"
	"github.com/xdpfab/xdpfab/internal/packet"
	"github.com/xdpfab/xdpfab/internal/udp"
)

// Events is the part of udp.User that the endpoint plays.
type Events interface {
	ICMP(peer netip.AddrPort, errno syscall.Errno, hard bool)
	Interrupted() bool
	TakeICMP() error
	Traffic(datagrams int)
}

// user is a udp.User.
type user struct {
	Events
	s *Socket
}

func (u *user) Zone(addr netip.Addr, index int) netip.Addr { return u.s.Zone(addr, index) }

func (u *user) Veth(index int) bool {
	h := u.s.OpenHost()
	if h == nil {
		return false
	}
	link, err := h.Link(index)
	return err == nil && link.Kind == "veth"
}

func (u *user) ICMP(e udp.ICMPError) {
	if h := u.s.OpenHost(); h != nil && e.Errno == syscall.EMSGSIZE {
		h.NewPathMTU(e.Peer.Addr())
	}
	u.Events.ICMP(e.Peer, e.Errno, e.Hard)
}

// Trace has arrived called for each run of datagrams that the socket receives, or with
// nil ends that. It also sees to Options.Timestamps, and to the groups that the socket
// must not hear.
func (s *Socket) Trace(arrived func(*packet.Message, udp.Arrival)) error {
	keepTime, since := s.opts.Timestamps, time.Now().UnixNano()
	if arrived == nil && !keepTime && !s.groups.exclusive {
		s.Sieve.Store(nil)
		return nil
	}
	s.Sieve.Store(new(func(m *packet.Message, a udp.Arrival) bool {
		if a.Link != 0 && !s.groups.hears(m.Local, a.Link) {
			return false
		}
		if arrived != nil && a.Link != 0 {
			arrived(m, a)
		}
		if keepTime {
			m.Stamp = packet.StampOf(cmp.Or(a.Time, since)) // the kernel starts stamping a moment after it is asked to
		}
		return true
	}))
	if keepTime {
		if _, err := bpfclock.Now(); err != nil { // the rings' stamps need it, and once it has worked it cannot fail
			return err
		}
	}
	return s.Socket.Trace(keepTime)
}
