package udp

import (
	"cmp"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Settings are what a socket's options, and the host's defaults for them, make of
// its datagrams.
type Settings struct {
	Mark                 uint32
	Priority             uint32 // SO_PRIORITY, which IP_TOS sets too
	TOS                  uint8
	TTL4, TTL6           uint8 // 0 while it follows the host
	GroupTTL4, GroupTTL6 uint8
	FlowLabels           bool // IPv6 datagrams get one
	Device               int  // the only interface that it hears, or 0
	// Foreign names an option that frames built elsewhere would not honour, or is "".
	Foreign string
}

type namedOption struct {
	name        string
	level, code int
}

// foreign are the options whose every value but zero needs the kernel.
var foreign = []namedOption{
	{"SO_DONTROUTE", unix.SOL_SOCKET, unix.SO_DONTROUTE},
	{"SO_NO_CHECK", unix.SOL_SOCKET, unix.SO_NO_CHECK},
	{"UDP_CORK", unix.SOL_UDP, unix.UDP_CORK},
	{"UDP_ENCAP", unix.SOL_UDP, unix.UDP_ENCAP},
	{"UDP_SEGMENT", unix.SOL_UDP, unix.UDP_SEGMENT},
	{"UDP_NO_CHECK6_TX", unix.SOL_UDP, unix.UDP_NO_CHECK6_TX},
	{"IP_TRANSPARENT", unix.SOL_IP, unix.IP_TRANSPARENT},
	{"IP_UNICAST_IF", unix.SOL_IP, unix.IP_UNICAST_IF},
	{"IPV6_UNICAST_IF", unix.SOL_IPV6, unix.IPV6_UNICAST_IF},
	{"IPV6_FLOWINFO_SEND", unix.SOL_IPV6, 33},
}

// foreignBlobs are the options that need the kernel unless they are empty.
var foreignBlobs = []namedOption{
	{"IP_OPTIONS", unix.SOL_IP, unix.IP_OPTIONS},
	{"IPV6_HOPOPTS", unix.SOL_IPV6, unix.IPV6_HOPOPTS},
	{"IPV6_DSTOPTS", unix.SOL_IPV6, unix.IPV6_DSTOPTS},
	{"IPV6_RTHDR", unix.SOL_IPV6, unix.IPV6_RTHDR},
}

// option is 0 for one of the other family, or of a later kernel.
func (s *Socket) option(level, name int) int {
	value, _ := unix.GetsockoptInt(s.fd, level, name)
	return value
}

// setter returns a function that sets an option when told to. It keeps the first
// failure in err, and sets nothing after that.
func (s *Socket) setter(err *error) func(when bool, level, name, value int) {
	return func(when bool, level, name, value int) {
		if when && *err == nil {
			*err = os.NewSyscallError("setsockopt", unix.SetsockoptInt(s.fd, level, name, value))
		}
	}
}

// length returns what the kernel says of an option's length when given room for size bytes.
func (s *Socket) length(level, name int, size uint32) (uint32, unix.Errno) {
	var value [8]byte
	_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(s.fd), uintptr(level), uintptr(name),
		uintptr(unsafe.Pointer(&value)), uintptr(unsafe.Pointer(&size)), 0)
	return size, errno
}

func (s *Socket) hopLimits() (v4, v6 uint8) {
	return uint8(s.option(unix.SOL_IP, unix.IP_TTL)), uint8(s.option(unix.SOL_IPV6, unix.IPV6_UNICAST_HOPS))
}

// noteHopLimits takes those that differ from the given ones as set: the kernel
// answers with its default for one that is not.
func (s *Socket) noteHopLimits(old4, old6 uint8) {
	v4, v6 := s.hopLimits()
	if v4 != old4 {
		s.ttl4 = v4
	}
	if v6 != old6 {
		s.ttl6 = v6
	}
}

// Lend is Control for a function that may set any option.
func (s *Socket) Lend(fn func(fd uintptr)) error {
	return s.Control(func(fd int) error {
		v4, v6 := s.hopLimits()
		s.merging.Store(true)  // as fn may turn it on
		s.onePeer.Store(false) // or connect anew
		defer func() {
			s.state.Lock()
			defer s.state.Unlock()
			s.noteHopLimits(v4, v6)
			s.noteTOS()
			s.merging.Store(s.option(unix.SOL_UDP, unix.UDP_GRO) != 0)
		}()
		fn(uintptr(fd))
		return nil
	})
}

// noteTOS keeps the rest of the TOS for the datagrams that have ECN bits of their own.
func (s *Socket) noteTOS() {
	if s.v4 {
		s.tos.Store(uint32(s.option(unix.SOL_IP, unix.IP_TOS)))
	} else {
		s.tos.Store(uint32(s.option(unix.SOL_IPV6, unix.IPV6_TCLASS)))
	}
}

// Settings reads them from the kernel.
func (s *Socket) Settings() (set Settings) {
	_ = s.change(func(int) error {
		set = s.readSettings()
		return nil
	})
	return set
}

func (s *Socket) readSettings() Settings {
	v4 := func(name int) uint8 { return uint8(s.option(unix.SOL_IP, name)) }
	v6 := func(name int) uint8 { return uint8(s.option(unix.SOL_IPV6, name)) }
	set := Settings{
		Mark: uint32(s.option(unix.SOL_SOCKET, unix.SO_MARK)), TOS: v4(unix.IP_TOS),
		TTL4: s.ttl4, TTL6: s.ttl6,
		GroupTTL4: v4(unix.IP_MULTICAST_TTL), GroupTTL6: v6(unix.IPV6_MULTICAST_HOPS),
		FlowLabels: v6(unix.IPV6_AUTOFLOWLABEL) != 0,
		Device:     s.option(unix.SOL_SOCKET, unix.SO_BINDTOIFINDEX),
		Priority:   uint32(s.option(unix.SOL_SOCKET, unix.SO_PRIORITY)),
		Foreign:    s.foreignOption(),
	}
	switch class := v6(unix.IPV6_TCLASS); {
	case !s.v4:
		set.TOS = class
	case s.v6 && class != set.TOS:
		set.Foreign = "an IP_TOS that differs from IPV6_TCLASS"
	}
	return set
}

func (s *Socket) foreignOption() string {
	for _, o := range foreign {
		if s.option(o.level, o.code) != 0 {
			return o.name
		}
	}
	for _, o := range foreignBlobs {
		if n, errno := s.length(o.level, o.code, 8); errno == 0 && n > 0 {
			return o.name
		}
	}
	// A classic filter gives its length, and an eBPF one EACCES.
	if n, errno := s.length(unix.SOL_SOCKET, unix.SO_GET_FILTER, 0); errno == unix.EACCES || errno == 0 && n > 0 {
		return "a socket filter"
	}
	if s.option(unix.SOL_SOCKET, unix.SO_MAX_PACING_RATE) != -1 {
		return "SO_MAX_PACING_RATE"
	}
	mode := s.option(unix.SOL_IP, unix.IP_MTU_DISCOVER)
	if s.v4 && (mode == unix.IP_PMTUDISC_DONT || mode == unix.IP_PMTUDISC_INTERFACE || mode == unix.IP_PMTUDISC_OMIT) {
		return "no DF bit, by IP_MTU_DISCOVER or net.ipv4.ip_no_pmtu_disc"
	}
	return ""
}

// Trace makes the kernel tell when and on which interface each datagram arrived.
func (s *Socket) Trace() error {
	return s.Control(func(int) (err error) {
		set := s.setter(&err)
		// SO_TIMESTAMPNS would give the time of reading where it has no other.
		set(true, unix.SOL_SOCKET, unix.SO_TIMESTAMPING_NEW, unix.SOF_TIMESTAMPING_RX_SOFTWARE|unix.SOF_TIMESTAMPING_SOFTWARE)
		set(s.v4, unix.SOL_IP, unix.IP_PKTINFO, 1)
		set(s.v6, unix.SOL_IPV6, unix.IPV6_RECVPKTINFO, 1)
		return err
	})
}

// PathMTU is that of a connected socket's route, or 0.
func (s *Socket) PathMTU() (mtu int) {
	_ = s.Control(func(int) error {
		mtu = cmp.Or(s.option(unix.SOL_IPV6, unix.IPV6_MTU), s.option(unix.SOL_IP, unix.IP_MTU))
		return nil
	})
	return mtu
}
