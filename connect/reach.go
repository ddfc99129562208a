package connect

import (
	"net/netip"

	"github.com/xdpfab/xdpfab/internal/notify"
	"github.com/xdpfab/xdpfab/internal/packet"
)

// sampling is about how often a shared path changes peers before the kernel is asked
// about the one at hand. That finds busy peers with an IPv4 redirect, which the
// kernel neither announces nor lists until the address is looked up.
const sampling = 16384

// reach says which lookups a Path answers, and where the cache has it.
type reach struct {
	shared bool // by more than one address
	used   bool
	cached bool
	flow   bool // it is for one port, though no rule sets that apart
	ports  portRange
	credit int32 // until the next sample
	local  netip.Addr
	next   *Path // in its bucket

	first, last packet.Addr // of peers
	peers       netip.Prefix
}

// takes reports whether p answers a lookup whose peer is within its addresses.
func (p *Path) takes(peer netip.AddrPort, local netip.Addr) bool {
	return p.local == local && peer.Port()-p.ports.First <= p.ports.Last-p.ports.First && (p.shared || p.Peer.Addr() == peer.Addr())
}

func (p *Path) countUse() {
	p.used = true
	p.credit--
	if p.credit == 0 {
		p.settled, p.route = false, notify.Watch{}
	}
}

// portRange has both of its ends.
type portRange struct{ First, Last uint16 }
