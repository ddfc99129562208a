package udp

import (
	"net/netip"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/epoll"
)

// ear is a raw socket that gets a copy of one family's ICMP errors about a port.
type ear struct {
	fd    int
	is4   bool
	local netip.Addr
}

// Overhear stands in for the error queue of a shared socket that has no peer, and so hears
// of no ICMP error. It is called in the socket's namespace. Without CAP_NET_RAW it does nothing.
func (s *Socket) Overhear() {
	local, _ := s.Local()
	if peer, _ := s.Peer(); peer.IsValid() {
		return
	}
	_ = s.change(func(int) error {
		if s.ears != nil || s.raw.Load() {
			return nil
		}
		if s.v4 {
			s.addEar(unix.AF_INET, unix.IPPROTO_ICMP, local)
		}
		if s.v6 {
			s.addEar(unix.AF_INET6, unix.IPPROTO_ICMPV6, local)
		}
		return nil
	})
}

func (s *Socket) addEar(family, protocol int, local netip.AddrPort) {
	fd, err := unix.Socket(family, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, protocol)
	if err != nil {
		return
	}
	e := ear{fd, family == unix.AF_INET, local.Addr()}
	err = e.filter(local.Port())
	if err == nil {
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 1<<20) // the default serves too
		err = epoll.Watch(fd, func(uint32) {
			if s.readEars() {
				epoll.Rewatch(fd, unix.EPOLLIN)
			}
		})
	}
	if err != nil {
		_ = unix.Close(fd)
		return
	}
	epoll.Rewatch(fd, unix.EPOLLIN)
	s.ears = append(s.ears, e)
}

// closeEars needs s.state, or s.mu locked.
func (s *Socket) closeEars() {
	for _, e := range s.ears {
		epoll.Unwatch(e.fd)
		_ = unix.Close(e.fd)
	}
	s.ears = nil
}

// filter spares the process most other ICMP. An IPv4 raw socket gets the outer header too.
func (e ear) filter(port uint16) error {
	program := []bpf.Instruction{
		bpf.LoadAbsolute{Off: icmpHeader + ipv6Header, Size: 2},
		bpf.JumpIf{Val: uint32(port), SkipTrue: 2},
		bpf.LoadAbsolute{Off: icmpHeader + ipv6Header + fragmentHeader, Size: 2},
	}
	if e.is4 {
		program = []bpf.Instruction{
			bpf.LoadMemShift{},
			bpf.LoadIndirect{Off: icmpHeader, Size: 1},
			bpf.ALUOpConstant{Op: bpf.ALUOpAnd, Val: 15},
			bpf.ALUOpConstant{Op: bpf.ALUOpMul, Val: 4},
			bpf.ALUOpX{Op: bpf.ALUOpAdd},
			bpf.TAX{},
			bpf.LoadIndirect{Off: icmpHeader, Size: 2},
		}
	}
	raw, err := bpf.Assemble(append(program, bpf.JumpIf{Val: uint32(port), SkipFalse: 1}, bpf.RetConstant{Val: longestQuote}, bpf.RetConstant{}))
	if err != nil {
		return err
	}
	var code []unix.SockFilter
	for _, r := range raw {
		code = append(code, unix.SockFilter{Code: r.Op, Jt: r.Jt, Jf: r.Jf, K: r.K})
	}
	return unix.SetsockoptSockFprog(e.fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(code)), Filter: &code[0]})
}

// readEars reports whether it may have left some.
func (s *Socket) readEars() (more bool) {
	var heard []quote
	_ = s.change(func(int) error {
		var room [longestQuote]byte
		for _, e := range s.ears {
			for range errorsAtOnce {
				n, err := unix.Read(e.fd, room[:])
				if err != nil {
					break
				}
				more = true
				if q, ok := parseQuote(room[:n], e.is4); ok && (q.from.Addr() == e.local || s.wildcard) {
					heard = append(heard, q)
				}
			}
		}
		return nil
	})
	if len(heard) == 0 || s.queuesErrors() || s.wantsErrors.Load() {
		return more
	}
	local, _ := s.Local()
	for _, q := range heard {
		if q.from.Port() == local.Port() {
			s.user.ICMP(ICMPError{q.to, q.Errno, hard(q.QueuedError)})
		}
	}
	return more
}
