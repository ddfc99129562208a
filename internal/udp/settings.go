package udp

import (
	"cmp"
	"os"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/cmsg"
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
	// Asked are the control messages that the program has turned on.
	Asked cmsg.Kinds
	// Foreign names an option that frames built elsewhere would not honour, and Unheard one
	// that needs the kernel to receive. Either may be "".
	Foreign, Unheard string
	// OwnRoutes says that the kernel may send where a route lookup fails, and OwnGroupRoutes
	// says so of groups, as IP_MULTICAST_IF cannot be read back.
	OwnRoutes, OwnGroupRoutes bool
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
		Asked:      s.program.asked &^ errorReports,
	}
	if s.program.touched {
		s.noteOptions(&set)
	}
	class, mode := v6(unix.IPV6_TCLASS), v4(unix.IP_MTU_DISCOVER)
	if !s.v4 {
		set.TOS = class
	}
	switch {
	case s.raw.Load():
		set.Foreign = "had a Read or Write through SyscallConn"
	case s.wantsErrors.Load() && set.Foreign == "":
		set.Foreign = "IP_RECVERR or IPV6_RECVERR"
	case s.v6 && class != set.TOS:
		set.Foreign = "an IP_TOS that differs from IPV6_TCLASS"
	case s.v4 && (mode == unix.IP_PMTUDISC_DONT || mode == unix.IP_PMTUDISC_INTERFACE || mode == unix.IP_PMTUDISC_OMIT):
		set.Foreign = "no DF bit, by IP_MTU_DISCOVER or net.ipv4.ip_no_pmtu_disc"
	}
	return set
}

// noteOptions looks for those that the rings do not honour.
func (s *Socket) noteOptions(set *Settings) {
	for _, o := range slices.Concat(options, unlisted()) {
		if o.effect < kernelReceives || !s.isSet(o) {
			continue
		}
		if o.effect == kernelReceives {
			set.Unheard = cmp.Or(set.Unheard, o.name)
			set.Asked |= cmsg.Others
		} else {
			set.Foreign = cmp.Or(set.Foreign, o.name)
		}
		set.OwnRoutes = set.OwnRoutes || o.effect == kernelRoutes
	}
	set.Unheard = cmp.Or(set.Unheard, s.program.sharing)
	if s.askedForStamps() {
		set.Foreign = cmp.Or(set.Foreign, "SO_TIMESTAMPING")
		set.Asked |= cmsg.Stamps
	}
	if s.filtered() {
		set.Foreign = cmp.Or(set.Foreign, "a socket filter")
	}
	set.OwnRoutes = set.OwnRoutes || s.v6 && s.option(unix.SOL_IP, unix.IP_FREEBIND) != 0 // any IPv6 source will do
	set.OwnGroupRoutes = true
}

// isSet takes the first bytes of an option that is no int for one. They are not zero in
// an extension header, nor in IP options that say anything.
func (s *Socket) isSet(o option) bool {
	value, err := unix.GetsockoptInt(s.fd, o.level, o.code)
	return err == nil && value != o.unset
}

func (s *Socket) filtered() bool {
	// A classic filter gives its length, and an eBPF one EACCES.
	n, errno := s.length(unix.SOL_SOCKET, unix.SO_GET_FILTER, 0)
	return errno == unix.EACCES || errno == 0 && n > 0
}

// PathMTU is that of a connected socket's route, or 0.
func (s *Socket) PathMTU() (mtu int) {
	_ = s.Control(func(int) error {
		mtu = cmp.Or(s.option(unix.SOL_IPV6, unix.IPV6_MTU), s.option(unix.SOL_IP, unix.IP_MTU))
		return nil
	})
	return mtu
}
