package dgram

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
)

// Loopback says whether a domain reaches this host's own addresses.
type Loopback uint8

const (
	// LoopbackAny selects every level in a Filter.
	LoopbackAny Loopback = iota
	// LoopbackNone reaches other hosts only: AF_XDP.
	LoopbackNone
	// LoopbackSupported reaches this host and others: the kernel path.
	LoopbackSupported
	// LoopbackOnly reaches this host only: lo.
	LoopbackOnly
)

// String returns "any", "none", "supported" or "only".
func (l Loopback) String() string {
	if l > LoopbackOnly {
		return "Loopback(" + strconv.Itoa(int(l)) + ")"
	}
	return [...]string{"any", "none", "supported", "only"}[l]
}

// Domain is one interface with one path that it offers.
type Domain struct {
	// Interface and each of AltNames is a value for Config.Interface.
	Interface string
	AltNames  []string
	// Path is PathXDP or PathKernel.
	Path     Path
	Loopback Loopback
	// Fabrics are the interface's subnets, but for link-local ones. Domains that
	// share one reach the same peers.
	Fabrics []netip.Prefix
	// Up is true if the interface is switched on and has a carrier.
	Up  bool
	MTU int
	// Driver and Queues, the number of RX queues, are for a VLAN its parent's, and for a
	// bond those of one member.
	Driver string
	Queues int
	// XDPFeatures are what the driver advertises, by the kernel's names, such as
	// "redirect" and "xsk-zerocopy". It is nil on the kernel path, and before
	// Linux 6.3, which does not say.
	XDPFeatures []string
}

// Filter selects domains. The zero value selects all.
type Filter struct {
	// Interface is a name or an altname. An unknown one is ENODEV.
	Interface string
	// Path selects that path. PathAuto selects both.
	Path Path
	// Loopback selects that level.
	Loopback Loopback
	// Fabric selects the domains with a subnet that overlaps it.
	Fabric netip.Prefix
}

// Discover lists the domains of the calling thread's network namespace, by
// interface index and then AF_XDP first. It needs no privileges and attaches
// nothing, so it does not tell whether this process could take a path now.
func Discover(f Filter) ([]Domain, error) {
	if f.Path > PathKernel || f.Loopback > LoopbackOnly {
		return nil, invalid(fmt.Sprintf("Filter has %v and %v: use the Path and Loopback constants", f.Path, f.Loopback))
	}
	domains, err := listDomains(f.Interface)
	return slices.DeleteFunc(domains, f.excludes), err
}

func (f Filter) excludes(d Domain) bool {
	return f.Path != PathAuto && f.Path != d.Path ||
		f.Loopback != LoopbackAny && f.Loopback != d.Loopback ||
		f.Fabric != netip.Prefix{} && !slices.ContainsFunc(d.Fabrics, f.Fabric.Overlaps)
}
