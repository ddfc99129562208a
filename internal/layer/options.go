package layer

import (
	"net"
	"net/netip"
	"time"

	"github.com/xdpfab/xdpfab/internal/cq"
)

// Options say what to open. dgram.Config documents the fields that it shares,
// and has checked them.
type Options struct {
	Network     string         // "udp", "udp4" or "udp6"
	Local, Peer netip.AddrPort // either may be zero
	Adopt       *net.UDPConn   // if set, its socket stands in for those three

	RequireXDP, KernelOnly            bool
	NoZeroCopy, TrustZeroCopy         bool
	Interface                         string
	Queues, RxRing, TxRing, Endpoints int
	Completions                       int
	MaxDelay, Spin                    time.Duration

	// Obey holds the fast path to the firewall and to tc.
	Obey                                        bool
	BusyPoll, ReusePort, SoleMember, Timestamps bool
	Pin                                         string
	Coalesce                                    bool

	Mark         uint32
	TOS, TTL     uint8
	DontFragment bool

	// Report, if set, gets every completion in place of the completion queue,
	// so TransmitComplete needs no slot. It may run inside any call that
	// flushes, with the send lock held: it must not block or call the layer.
	// kernel says that the datagram was for the kernel socket.
	Report func(e cq.Entry, kernel bool)
}

// PassingError is how Options.Report gets an ICMP error that may pass by itself, and
// so is to end no call.
type PassingError struct{ Err error }

func (e PassingError) Error() string { return e.Err.Error() }
