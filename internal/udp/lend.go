package udp

import (
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/cmsg"
)

// reports are the options that make the kernel tell more than a datagram's payload. The
// endpoint sets some for itself, and keeps those apart from what the program asks for.
var reports = []struct {
	kind        cmsg.Kinds
	level, code int
}{
	{cmsg.Info4, unix.SOL_IP, unix.IP_PKTINFO},
	{cmsg.TTL4, unix.SOL_IP, unix.IP_RECVTTL},
	{cmsg.Class4, unix.SOL_IP, unix.IP_RECVTOS},
	{cmsg.Errors4, unix.SOL_IP, unix.IP_RECVERR},
	{cmsg.Info6, unix.SOL_IPV6, unix.IPV6_RECVPKTINFO},
	{cmsg.TTL6, unix.SOL_IPV6, unix.IPV6_RECVHOPLIMIT},
	{cmsg.Class6, unix.SOL_IPV6, unix.IPV6_RECVTCLASS},
	{cmsg.Errors6, unix.SOL_IPV6, unix.IPV6_RECVERR},
}

const (
	errorReports = cmsg.Errors4 | cmsg.Errors6
	// sendStamps come in the error queue.
	sendStamps = unix.SOF_TIMESTAMPING_TX_HARDWARE | unix.SOF_TIMESTAMPING_TX_SOFTWARE | unix.SOF_TIMESTAMPING_TX_SCHED
	// ownStamps are Trace's flags. SO_TIMESTAMPNS would give the time of reading where it
	// has no other.
	ownStamps = unix.SOF_TIMESTAMPING_RX_SOFTWARE | unix.SOF_TIMESTAMPING_SOFTWARE
)

// program is what the endpoint's user has done to the socket. Socket.state guards it.
type program struct {
	touched   bool       // it may have set any option
	asked     cmsg.Kinds // the reports that it has turned on
	own       cmsg.Kinds // those that the endpoint needs, as far as the program's hide them
	traced    bool       // ownStamps are an endpoint's
	sharing   string     // the options by which it has opened the port to others
	unmerging bool       // it may read the descriptor at any time
}

func (s *Socket) reporting() (on cmsg.Kinds) {
	for _, r := range reports {
		if s.option(r.level, r.code) != 0 {
			on |= r.kind
		}
	}
	return on
}

func (s *Socket) setReports(which cmsg.Kinds, to int) {
	for _, r := range reports {
		if which&r.kind != 0 {
			_ = unix.SetsockoptInt(s.fd, r.level, r.code, to) // which fails only for the other family
		}
	}
}

// Lend is Control for a function that may set any option. The endpoint's own reports are
// off meanwhile, as nothing else shows that fn turns one on. So nobody may read the socket.
func (s *Socket) Lend(fn func(fd uintptr)) error {
	s.lending.Lock()
	defer s.lending.Unlock()
	s.readErrors() // which turning IP_RECVERR off would discard
	return s.Control(func(fd int) error {
		v4, v6 := s.hopLimits()
		watched, sharing := s.hideReports(), s.sharing()
		inherited := s.reporting()&errorReports != 0 && !s.wantsErrors.Load()
		s.merging.Store(true)  // as fn may turn it on
		s.onePeer.Store(false) // or connect anew
		defer func() {
			s.state.Lock()
			defer s.state.Unlock()
			s.program.asked = s.program.asked&^watched | s.reporting()&watched
			s.wantsErrors.Store(s.reporting()&errorReports != 0 && !inherited || s.option(unix.SOL_SOCKET, unix.SO_TIMESTAMPING)&sendStamps != 0)
			if s.wantsErrors.Load() {
				watched &^= errorReports
			}
			s.setReports(s.program.own&watched, 1)
			if now := s.sharing(); now != sharing {
				s.program.sharing = now
			}
			s.noteHopLimits(v4, v6)
			s.noteTOS()
			s.merging.Store(s.option(unix.SOL_UDP, unix.UDP_GRO) != 0)
		}()
		fn(uintptr(fd))
		return nil
	})
}

// hideReports returns the reports that are now as the program has left them.
func (s *Socket) hideReports() (which cmsg.Kinds) {
	s.state.Lock()
	defer s.state.Unlock()
	p := &s.program
	p.touched = true
	which = ^which
	if s.shared.Load() && !s.raw.Load() { // the endpoint has not set them
		which &^= errorReports
	}
	own := s.reporting() &^ p.asked & which
	p.own |= own
	s.setReports(own, 0)
	return which
}

// Trace makes the kernel tell on which interface each datagram arrived, and with stamps when.
func (s *Socket) Trace(stamps bool) error {
	s.lending.Lock()
	defer s.lending.Unlock()
	return s.change(func(int) (err error) {
		if s.raw.Load() {
			return nil
		}
		stamping := unix.SO_TIMESTAMPING_NEW
		if s.option(unix.SOL_SOCKET, unix.SO_TIMESTAMP)|s.option(unix.SOL_SOCKET, unix.SO_TIMESTAMPNS) != 0 {
			stamping = unix.SO_TIMESTAMPING // the other would change the type of the program's stamps
		}
		unset := stamps && s.option(unix.SOL_SOCKET, unix.SO_TIMESTAMPING) == 0
		s.program.traced = s.program.traced || unset
		s.markStamps()
		s.program.own |= cmsg.Info4 | cmsg.Info6
		set := s.setter(&err)
		set(unset, unix.SOL_SOCKET, stamping, ownStamps)
		set(s.v4, unix.SOL_IP, unix.IP_PKTINFO, 1)
		set(s.v6, unix.SOL_IPV6, unix.IPV6_RECVPKTINFO, 1)
		return err
	})
}

// askedForStamps reports whether the program has set SO_TIMESTAMPING. It needs s.state.
func (s *Socket) askedForStamps() bool {
	flags := s.option(unix.SOL_SOCKET, unix.SO_TIMESTAMPING)
	return flags != 0 && (flags != ownStamps || !s.program.traced)
}

// NeverMerge keeps the endpoint from turning UDP_GRO on. It reports whether this is the
// first call, which StopMerging has to follow.
func (s *Socket) NeverMerge() (first bool) {
	_ = s.change(func(int) error {
		first = !s.program.unmerging
		s.program.unmerging = true
		return nil
	})
	return first
}

// MakeRaw leaves the socket with only the reports that the program has asked for, as it is
// going to read or write the descriptor. The error queue is the program's from now on.
func (s *Socket) MakeRaw(keepStamps bool) error {
	s.lending.Lock()
	defer s.lending.Unlock()
	s.readErrors()
	return s.change(func(fd int) error {
		p := &s.program
		own := s.reporting() &^ p.asked
		if s.shared.Load() {
			own &^= errorReports
		}
		s.closeEars()
		s.raw.Store(true)
		s.setReports(own, 0)
		p.own = 0
		if p.traced && !keepStamps && !s.askedForStamps() {
			_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TIMESTAMPING, 0)
			p.traced = false
		}
		return nil
	})
}

// Raw reports whether MakeRaw has been called.
func (s *Socket) Raw() bool { return s.raw.Load() }
