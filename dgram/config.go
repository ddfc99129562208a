package dgram

import (
	"fmt"
	"io"
	"net/netip"
	"strings"
	"syscall"
	"time"

	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/framed"
	"github.com/xdpfab/xdpfab/internal/layer"
)

// Config opens endpoints. The zero value works.
type Config struct {
	// Path chooses between AF_XDP and the kernel. The default is PathAuto.
	Path Path
	// Interface is the name or altname of the interface for the fast path, for
	// multicast, and for link-local addresses without a zone. Naming it gives the
	// endpoint the rings at once, which can reset a NIC's link. Without it,
	// PathAuto earns them where its traffic is, on veth and virtio-net only, and
	// PathXDP takes those of the route (Dial) or of the address (Listen).
	Interface string
	// LocalAddr is the address and port that Dial binds. Either may be zero.
	// Listen and Adopt refuse it.
	LocalAddr netip.AddrPort

	// Firewall says whether the fast path keeps to netfilter and tc. By default it does.
	Firewall Firewall
	// ReusePort lets several endpoints bind one address, as SO_REUSEPORT does. Those
	// of one process deal the RX queues among themselves.
	ReusePort bool
	// SoleMember promises that no other socket of this host uses the endpoint's
	// groups on its port, so that the rings may carry them. It needs Interface.
	// A second socket on that port and interface gets EADDRINUSE. The kernel still
	// does IGMP and MLD.
	SoleMember bool
	// Timestamps records when each datagram arrived, for Message.Time.
	Timestamps bool
	// Pin is a folder on a bpffs mount, in which the XDP program outlives the
	// process. A restart then detaches nothing, and resets no link.
	Pin string
	// Inspect answers `xdpfab stat` and `xdpfab dump`, for root and the process's own user.
	Inspect bool

	// BusyPoll makes a receiver that waits amid a stream run the driver's poll loop
	// itself, which takes that work off the other cores. Without it, that happens only
	// on veth, for a fast IPv4 stream from this library. On veth, other AF_XDP code that
	// sends without a window can starve such a receiver. With ReusePort on one IPv6
	// address there, or on a group, only BusyPoll polls, and only one queue.
	BusyPoll bool
	// Coalesce lets Write and its kin queue, as with More, while further datagrams are
	// ready to be read. A server's replies then leave in batches, and a lone one at once.
	// A queued write's failure is a Completion, and no error of the call.
	Coalesce bool
	// MaxDelay is the longest wait of a More datagram. 0 means 1 ms, negative
	// means until flushed.
	MaxDelay time.Duration
	// Spin is the busy wait before a receiver sleeps. 0 means up to 50 µs while
	// that pays and the endpoint is busy or has rings; negative means never, and no
	// polling without BusyPoll.
	Spin time.Duration
	// Linger is the longest wait in Close. 0 means 1 s, negative means none.
	Linger time.Duration

	// Framed adds a small header that carries delivery and commit completions
	// and a shutdown that the peer sees. Both ends must set it.
	Framed bool
	// Pack lets small More messages of a framed endpoint share a packet.
	Pack bool
	// ConfirmTimeout is a framed endpoint's longest wait for the peer's word.
	// 0 means 1 s. A plain endpoint refuses it.
	ConfirmTimeout time.Duration
	// KeepAlive is how long a framed endpoint's peer may be silent before it is
	// asked for a sign of life. Three such questions without an answer end the
	// endpoint with ETIMEDOUT. 0 means never, and 15 s on an accepted endpoint;
	// negative means never.
	KeepAlive time.Duration

	// Queues limits the fast path to the interface's first RX queues; the
	// kernel socket gets what arrives on the others. 0 means all.
	Queues int
	// RxRing is how many frames may wait unread in each ring, a power of two
	// from 64 to 65536. 0 means 2048, and less with many queues, many Endpoints
	// or little memory; on an interface that has endpoints, what the first of
	// them got. It also sizes the kernel socket's buffer, which takes the rest.
	RxRing int
	// TxRing is how many frames may be queued or in flight, a power of two from
	// 64 to 65536. 0 means 256, or 2048 in zero-copy mode, and less with many
	// Endpoints or little memory; or what the interface's first endpoint got.
	TxRing int
	// Endpoints is how many endpoints like this one the interface has room for,
	// up to 1024. The first endpoint on an interface fixes that room, Queues
	// and the mode for the others. 0 means 8, and fewer with little lockable
	// memory. Sizes that would lock over half of the host's or the cgroup's memory
	// are refused with ENOMEM.
	Endpoints int
	// NoZeroCopy keeps to copy mode on a driver that offers zero-copy.
	NoZeroCopy bool
	// TrustZeroCopy tries zero-copy also on a driver that may lose datagrams in
	// that mode without a word: virtio-net, when it is a loadable module.
	TrustZeroCopy bool
	// Completions is how many requested completions, and apart from those how
	// many failures, the completion queue holds. 0 means 4096.
	Completions int

	// Mark is the SO_MARK that routing rules see. It needs CAP_NET_ADMIN.
	Mark uint32
	// TOS is the IPv4 type of service or IPv6 traffic class. A nonzero
	// Message.ECN replaces its low two bits.
	TOS uint8
	// TTL is the hop limit. 0 means the host's default, and 1 for multicast.
	TTL uint8
	// DontFragment makes Write and WriteTo refuse oversize datagrams with
	// EMSGSIZE, as Send always does.
	DontFragment bool

	// Capture, if set, gets the endpoint's datagrams in both directions as a
	// pcap stream. Each endpoint needs its own writer. Traffic never waits for
	// it: Close and Abort give it at least 250 ms, and report a failed or
	// incomplete capture, so close the endpoint before the file. Beyond a backlog of
	// 16 MiB, records are left out. Payloads, ports, peers and ECN are real; the other
	// header fields are rebuilt, and a wildcard's sends show it as their source.
	Capture io.Writer
}

const (
	defaultCompletions = 4096
	defaultLinger      = time.Second
	minRing, maxRing   = 64, 65536
	maxEndpoints       = 1024
)

// invalid is an EINVAL that says what to do instead.
func invalid(text string) error { return advice.New(text, syscall.EINVAL) }

func (c Config) check(o layer.Options) error {
	ring := func(n int) bool { return n == 0 || n >= minRing && n <= maxRing && n&(n-1) == 0 }
	switch {
	case c.LocalAddr != netip.AddrPort{} && !o.Peer.IsValid():
		return invalid("Config.LocalAddr is for Dial: leave it zero, as Listen and Adopt have an address of their own")
	case c.Path > PathKernel:
		return invalid(fmt.Sprintf("Config.Path is %v: use PathAuto, PathXDP or PathKernel", c.Path))
	case !ring(c.RxRing):
		return invalid(fmt.Sprintf("Config.RxRing is %d: use a power of two from %d to %d", c.RxRing, minRing, maxRing))
	case !ring(c.TxRing):
		return invalid(fmt.Sprintf("Config.TxRing is %d: use a power of two from %d to %d", c.TxRing, minRing, maxRing))
	case c.Endpoints < 0 || c.Endpoints > maxEndpoints:
		return invalid(fmt.Sprintf("Config.Endpoints is %d: use 0 to %d", c.Endpoints, maxEndpoints))
	case c.Queues < 0:
		return invalid("Config.Queues is negative: use 0 for all queues")
	case c.Completions < 0:
		return invalid("Config.Completions is negative: use 0 for the default")
	case c.ConfirmTimeout < 0:
		return invalid("Config.ConfirmTimeout is negative: use 0 for the default")
	case c.NoZeroCopy && c.TrustZeroCopy:
		return invalid("Config.NoZeroCopy and TrustZeroCopy contradict each other: set one")
	}
	return c.checkModes()
}

func (c Config) checkModes() error {
	switch {
	case c.Firewall > FirewallBypass:
		return invalid(fmt.Sprintf("Config.Firewall is %d: use FirewallObey or FirewallBypass", c.Firewall))
	case c.SoleMember && c.Interface == "":
		return invalid("Config.SoleMember needs Config.Interface: name the interface of the groups")
	case c.SoleMember && c.ReusePort:
		return invalid("Config.SoleMember and ReusePort contradict each other: set one")
	case c.KeepAlive > 0 && !c.Framed:
		return invalid("Config.KeepAlive needs Config.Framed at both ends: a plain UDP peer answers nothing")
	case c.ConfirmTimeout > 0 && !c.Framed:
		return invalid("Config.ConfirmTimeout needs Config.Framed at both ends: a plain UDP peer confirms nothing")
	case c.Coalesce && c.Framed:
		return invalid("Config.Coalesce is for plain endpoints: on a framed one, Send with More")
	case c.Pack && !c.Framed:
		return invalid("Config.Pack needs Config.Framed at both ends: plain UDP has no message boundaries inside a packet")
	}
	return nil
}

func (c Config) framing() framed.Options {
	return framed.Options{Pack: c.Pack, ConfirmTimeout: c.ConfirmTimeout, KeepAlive: c.KeepAlive}
}

// unused names the fields that have no effect, for Info.Reason. They are no error, so
// that a program can switch paths with one flag, and adopt with the Config that it listens with.
func (c Config) unused(adopted bool) string {
	switch {
	case c.Path == PathKernel:
	case c.SoleMember && adopted:
		return "the kernel receives an adopted socket's groups in spite of Config.SoleMember"
	default:
		return ""
	}
	var names []string
	for _, field := range []struct {
		name string
		set  bool
	}{
		{"Firewall", c.Firewall != FirewallObey}, {"Pin", c.Pin != ""}, {"BusyPoll", c.BusyPoll}, {"Queues", c.Queues != 0},
		{"TxRing", c.TxRing != 0}, {"Endpoints", c.Endpoints != 0}, {"NoZeroCopy", c.NoZeroCopy}, {"TrustZeroCopy", c.TrustZeroCopy},
	} {
		if field.set {
			names = append(names, field.name)
		}
	}
	if names == nil {
		return ""
	}
	return "it has no use for " + strings.Join(names, ", ")
}
