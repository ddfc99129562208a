package udp

import "golang.org/x/sys/unix"

// stampsMark in SO_RCVLOWAT, which all sharers see and UDP does not use, tells a successor
// that SO_TIMESTAMPING is an endpoint's. It is more than any program sets.
const stampsMark = 1 << 30

// Shared reports whether the socket was adopted or offered.
func (s *Socket) Shared() bool { return s.shared.Load() }

// Offer precedes the passing on of a duplicate. It turns the endpoint's error queue off for
// good: with that, each ICMP error would fail a plain sharer's next call, and fill its buffer.
func (s *Socket) Offer() {
	s.lending.Lock()
	defer s.lending.Unlock()
	s.readErrors()
	_ = s.change(func(int) error {
		if s.shared.Swap(true) {
			return nil
		}
		s.markStamps()
		if own := errorReports &^ s.program.asked; own != 0 && !s.raw.Load() {
			s.setReports(own, 0)
			s.option(unix.SOL_SOCKET, unix.SO_ERROR) // which clears it
		}
		return nil
	})
}

// markStamps needs s.state.
func (s *Socket) markStamps() {
	if s.program.traced && s.shared.Load() && !s.stampsMarked() {
		_ = unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_RCVLOWAT, stampsMark)
	}
}

func (s *Socket) stampsMarked() bool {
	return s.option(unix.SOL_SOCKET, unix.SO_RCVLOWAT) >= stampsMark
}

// LeaveToSuccessor gives up the errors of a socket that is shared, now or later.
func (s *Socket) LeaveToSuccessor() { s.leaving.Store(true) }

// ownsErrors reports whether the endpoint may take the errors that the socket holds.
func (s *Socket) ownsErrors() bool {
	return !s.raw.Load() && !s.wantsErrors.Load() && (!s.shared.Load() || !s.leaving.Load())
}

// queuesErrors reports whether the endpoint finds ICMP errors in the socket's error queue.
func (s *Socket) queuesErrors() (queues bool) {
	if !s.shared.Load() || !s.ownsErrors() {
		return s.ownsErrors()
	}
	_ = s.Control(func(int) error {
		queues = s.option(unix.SOL_IP, unix.IP_RECVERR)|s.option(unix.SOL_IPV6, unix.IPV6_RECVERR) != 0
		return nil
	})
	return queues
}
