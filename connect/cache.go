//go:build linux

package connect

import (
	"math/bits"
	"net/netip"
	"slices"

	"github.com/xdpfab/xdpfab/internal/packet"
)

// capacity bounds a Table to about 7 MB.
const capacity = 16384

// cache finds the Path that covers a lookup. Paths for one address are in a hash
// table of its own making, as a map would cost more than building the frame.
type cache struct {
	clock []*Path // all of them, for eviction
	hand  int

	buckets []*Path
	flows   int // how many of those are for one flow

	blocks  map[blocksKey]*blocks
	lastKey blocksKey
	last    *blocks // blocks[lastKey]
}

type blocksKey struct {
	local     netip.Addr
	firstPort uint16
}

// blocks are shared paths that do not overlap, in the order of their addresses.
type blocks []block

type block struct {
	last packet.Addr
	path *Path
}

func (c *cache) bucket(addr, local packet.Addr, firstPort uint16) uint64 {
	return hash(addr, local.Lo+bits.RotateLeft64(local.Hi^uint64(firstPort), 32)) & uint64(len(c.buckets)-1)
}

func (c *cache) bucketOf(p *Path) **Path {
	return &c.buckets[c.bucket(p.first, packet.AddrOf(p.local), p.ports.First)]
}

// find returns nil if no path covers the lookup. firstPort is the lowest that the
// rules treat as they do the peer's.
func (c *cache) find(addr packet.Addr, peer netip.AddrPort, local netip.Addr, firstPort uint16) *Path {
	if len(c.blocks) > 0 {
		if key := (blocksKey{local, firstPort}); key != c.lastKey {
			c.lastKey, c.last = key, c.blocks[key]
		}
		if b := c.last; b != nil {
			if at := b.search(addr); at < len(*b) {
				if p := (*b)[at].path; addr.Within(p.first, p.last) && p.takes(peer, local) {
					return p
				}
			}
		}
	}
	for port := firstPort; len(c.buckets) > 0; port = peer.Port() {
		for p := c.buckets[c.bucket(addr, packet.AddrOf(local), port)]; p != nil; p = p.next {
			if p.takes(peer, local) {
				p.used = true
				return p
			}
		}
		if c.flows == 0 || port == peer.Port() {
			break
		}
	}
	return nil
}

// search returns the position of the first block that does not end before addr.
func (b blocks) search(addr packet.Addr) int {
	from, to := 0, len(b)
	for from < to {
		if middle := (from + to) / 2; b[middle].last.Less(addr) {
			from = middle + 1
		} else {
			to = middle
		}
	}
	return from
}

// spare returns a Path to fill in and add. It evicts by the clock algorithm. A new
// entry starts unused, so a flood of one-time peers mostly replaces itself.
func (c *cache) spare() *Path {
	if len(c.clock) < capacity {
		if 2*len(c.clock) >= len(c.buckets) {
			c.grow()
		}
		c.clock = append(c.clock, new(Path))
		return c.clock[len(c.clock)-1]
	}
	for ; c.clock[c.hand].used; c.hand = (c.hand + 1) % capacity {
		c.clock[c.hand].used = false
	}
	p := c.clock[c.hand]
	c.hand = (c.hand + 1) % capacity
	c.remove(p)
	*p = Path{}
	return p
}

func (c *cache) grow() {
	c.buckets, c.flows = make([]*Path, max(8, 2*len(c.buckets))), 0
	for _, p := range c.clock {
		if p.cached && !p.shared {
			c.add(p)
		}
	}
}

func (c *cache) add(p *Path) {
	p.cached = true
	p.first, p.last = packet.Bounds(p.peers)
	if !p.shared {
		head := c.bucketOf(p)
		p.next, *head = *head, p
		if p.flow {
			c.flows++
		}
		return
	}
	if c.blocks == nil {
		c.blocks = map[blocksKey]*blocks{}
	}
	key := blocksKey{p.local, p.ports.First}
	b := c.blocks[key]
	if b == nil {
		b = new(blocks)
		c.blocks[key] = b
	}
	c.lastKey, c.last = key, b
	from := b.search(p.first)
	to := from
	for ; to < len(*b) && !p.last.Less((*b)[to].path.first); to++ {
		overlapped := (*b)[to].path
		overlapped.cached, overlapped.used = false, false
	}
	*b = slices.Replace(*b, from, to, block{p.last, p})
}

func (c *cache) remove(p *Path) {
	if !p.cached {
		return
	}
	p.cached = false
	if !p.shared {
		link := c.bucketOf(p)
		for *link != p {
			link = &(*link).next
		}
		*link = p.next
		if p.flow {
			c.flows--
		}
		return
	}
	key := blocksKey{p.local, p.ports.First}
	b := c.blocks[key]
	at := b.search(p.first)
	// A few empty lists stay, so that renewing a path allocates nothing.
	*b = slices.Delete(*b, at, at+1)
	if len(*b) == 0 && len(c.blocks) > crowd {
		delete(c.blocks, key)
		if key == c.lastKey {
			c.last = nil
		}
	}
}
