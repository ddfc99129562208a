package host

import (
	"encoding/binary"
	"errors"
	"math/bits"
	"net/netip"
	"runtime"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	// maxPrefixes bounds the list to 4 MB. A host with more is not listed again for
	// listingPause, and each of its peers has a route of its own.
	maxPrefixes  = 1 << 17
	listingPause = 10 * time.Minute

	// The kernel's listing leaves out an IPv4 exception that nobody has looked up, so
	// those that we know of are kept for as long as it keeps a path MTU by default.
	maxExceptions = 1 << 14
	exceptionLife = 10 * time.Minute
)

// builtIn are the prefixes that the kernel treats apart without any table.
var builtIn = []string{
	"0.0.0.0/8", "0.0.0.0/32", "127.0.0.0/8", "224.0.0.0/4", "255.255.255.255/32",
	"::/96", "::/128", "::1/128", "::ffff:0:0/96", "2001:10::/28", "fe80::/10", "fec0::/10", "ff00::/8",
}

var errTooManyPrefixes = errors.New("too many routes to keep")

// prefixTable has every prefix that the way to a destination may depend on: those
// of routes in any table, rules, address labels, and exceptions, which are the
// kernel's records of path MTUs and redirects. One too many does no harm, so events
// only add. It is kept only while somebody asks for it.
type prefixTable struct {
	sorted     []netip.Prefix // nil while unknown
	wanted     bool           // since the last listing
	notBefore  time.Time
	listing    *listing
	exceptions map[netip.Addr]time.Time // until when
}

// listing is what happens while the reader lists the prefixes.
type listing struct {
	added     []netip.Prefix
	disturbed bool // an IPv6 route went, which can make the kernel skip another
	spoiled   bool // events were lost
}

// Block returns the widest prefix around addr whose addresses match the same
// routes, rules and IPsec policies. As the host's own addresses have routes, all of
// the block also has as many leading bits in common with each of those, which is how
// IPv6 chooses a source. Until the reader has listed the tables, it is addr alone.
func (h *Host) Block(addr netip.Addr) netip.Prefix {
	h.mu.Lock()
	t, alone := &h.prefixes, netip.PrefixFrom(addr, addr.BitLen())
	if t.sorted == nil {
		if !t.wanted {
			t.wanted = true
			h.ask(func(w *work) { w.prefixes = true })
		}
		h.mu.Unlock()
		runtime.Gosched() // on a busy core the reader would wait until the caller is preempted
		return alone
	}
	defer h.mu.Unlock()
	t.wanted = true
	// No prefix needs more bits than the two that are next to addr in order.
	length := 0
	at, _ := slices.BinarySearchFunc(t.sorted, alone, comparePrefixes)
	for _, p := range t.sorted[max(at-1, 0):min(at+1, len(t.sorted))] {
		length = max(length, bitsToDecide(p, addr))
	}
	for _, p := range h.protected {
		length = max(length, bitsToDecide(p, addr))
	}
	return netip.PrefixFrom(addr, length).Masked()
}

func comparePrefixes(a, b netip.Prefix) int {
	if order := a.Addr().Compare(b.Addr()); order != 0 {
		return order
	}
	return a.Bits() - b.Bits()
}

// bitsToDecide is how many leading bits of addr say whether it is in p.
func bitsToDecide(p netip.Prefix, addr netip.Addr) int {
	if p.Addr().Is4() != addr.Is4() {
		return 0
	}
	a, b := p.Addr().As16(), addr.As16()
	be := binary.BigEndian
	common := bits.LeadingZeros64(be.Uint64(a[:]) ^ be.Uint64(b[:]))
	if common == 64 {
		common += bits.LeadingZeros64(be.Uint64(a[8:]) ^ be.Uint64(b[8:]))
	}
	return min(common-(128-addr.BitLen())+1, p.Bits())
}

// NewPathMTU follows an ICMP error that has changed the path MTU to an address,
// which no event tells of.
func (h *Host) NewPathMTU(addr netip.Addr) { h.NewException(addr.Unmap().WithZone("")) }

// NewException notes that the way to addr differs from what its route says.
func (h *Host) NewException(addr netip.Addr) {
	h.mu.Lock()
	defer h.mu.Unlock()
	t, alone := &h.prefixes, netip.PrefixFrom(addr, addr.BitLen())
	if !addr.IsValid() {
		h.Invalidate()
		return
	}
	for other := range t.exceptions {
		if len(t.exceptions) < maxExceptions {
			break
		}
		delete(t.exceptions, other)
	}
	t.exceptions[addr] = time.Now().Add(exceptionLife)
	t.add(alone)
	h.invalidate(alone)
}

func (t *prefixTable) add(p netip.Prefix) {
	if !p.IsValid() {
		return
	}
	if l := t.listing; l != nil && !l.spoiled {
		l.added, l.spoiled = append(l.added, p), len(l.added) >= maxPrefixes
	}
	switch at, known := slices.BinarySearchFunc(t.sorted, p, comparePrefixes); {
	case known || t.sorted == nil:
	case len(t.sorted) >= maxPrefixes:
		t.sorted = nil
	default:
		t.sorted = slices.Insert(t.sorted, at, p)
	}
}

// forget follows a loss of events.
func (t *prefixTable) forget() {
	t.sorted = nil
	if t.listing != nil {
		t.listing.spoiled = true
	}
}

// routeEvent returns the destinations that a route's coming or going applies to.
func (t *prefixTable) routeEvent(body []byte, deleted bool) netip.Prefix {
	p := destination(body)
	t.add(p)
	if t.listing != nil && deleted && p.Addr().Is6() {
		t.listing.disturbed = true
	}
	if !p.IsValid() || body[7] == unix.RTN_LOCAL || body[7] == unix.RTN_BROADCAST || body[7] == unix.RTN_ANYCAST {
		return everywhere // these also decide what may be a source
	}
	return p
}

// destination reads the prefix of a route or a rule, which have it in the same
// place. It is invalid for other families than IPv4 and IPv6.
func destination(body []byte) netip.Prefix {
	if len(body) < unix.SizeofRtMsg {
		return netip.Prefix{}
	}
	return prefixOf(body[0], attribute(body[unix.SizeofRtMsg:], unix.RTA_DST), body[1])
}

func prefixOf(family byte, ip []byte, length byte) netip.Prefix {
	var addr [16]byte
	copy(addr[:], ip)
	switch family {
	case unix.AF_INET:
		return netip.PrefixFrom(netip.AddrFrom4([4]byte(addr[:])), int(length)).Masked()
	case unix.AF_INET6:
		return netip.PrefixFrom(netip.AddrFrom16(addr), int(length)).Masked()
	}
	return netip.Prefix{}
}

// agePrefixes lists the prefixes again if they are in use, as nothing announces
// exceptions and address labels.
func (h *Host) agePrefixes() {
	h.mu.Lock()
	t, now := &h.prefixes, time.Now()
	for addr, until := range t.exceptions {
		if now.After(until) {
			delete(t.exceptions, addr)
		}
	}
	wanted := t.wanted
	t.wanted = false
	if !wanted {
		t.sorted = nil
	}
	h.mu.Unlock()
	if wanted {
		h.loadPrefixes()
	}
}

// loadPrefixes leaves them unknown if it fails, until the next ageing.
func (h *Host) loadPrefixes() {
	t, during := &h.prefixes, new(listing)
	if time.Now().Before(t.notBefore) {
		return
	}
	found := map[netip.Prefix]bool{}
	for _, p := range builtIn {
		found[netip.MustParsePrefix(p)] = true
	}
	h.Sync()
	h.mu.Lock()
	t.listing = during
	for addr := range t.exceptions {
		found[netip.PrefixFrom(addr, addr.BitLen())] = true
	}
	h.mu.Unlock()

	err := errors.Join(h.listOthers(found), h.listRoutes(unix.AF_INET, found))
	for try, again := 0, true; again && err == nil && try < 3; try++ {
		err = h.listRoutes(unix.AF_INET6, found)
		h.Sync()
		h.mu.Lock()
		again, during.disturbed = during.disturbed, false
		h.mu.Unlock()
	}
	delete(found, netip.Prefix{})
	sorted := make([]netip.Prefix, 0, len(found))
	for p := range found {
		sorted = append(sorted, p)
	}
	slices.SortFunc(sorted, comparePrefixes)

	h.mu.Lock()
	defer h.mu.Unlock()
	if errors.Is(err, errTooManyPrefixes) {
		t.notBefore = time.Now().Add(listingPause)
	}
	t.listing, t.sorted = nil, nil
	if err == nil && !during.spoiled {
		t.sorted = sorted
		for _, p := range during.added {
			t.add(p)
		}
	}
}

// listRoutes adds the routes of every table, and the exceptions.
func (h *Host) listRoutes(family byte, found map[netip.Prefix]bool) error {
	if err := h.listDestinations(routeHeader{family: family}, found); err != nil {
		return err
	}
	return h.listDestinations(routeHeader{family: family, flags: unix.RTM_F_CLONED}, found)
}

func (h *Host) listDestinations(filter routeHeader, found map[netip.Prefix]bool) error {
	err := h.dumpRequest(unix.RTM_GETROUTE, filter.bytes()).ExecuteIter(unix.NETLINK_ROUTE, 0, func(route []byte) bool {
		found[destination(route)] = true
		return len(found) < maxPrefixes
	})
	switch {
	case len(found) >= maxPrefixes:
		return errTooManyPrefixes
	case errors.Is(err, netlink.ErrDumpInterrupted): // the events of those changes add what was skipped
		return nil
	}
	return err
}

// listOthers adds the prefixes of rules and of IPv6 address labels.
func (h *Host) listOthers(found map[netip.Prefix]bool) error {
	const labelHeader, labelAddress = 12, 1 // struct ifaddrlblmsg, IFAL_ADDRESS
	snapshot, err := h.Snapshot()
	if err != nil {
		return err
	}
	for _, p := range snapshot.Rules().destinations {
		found[p] = true
	}
	header := make([]byte, labelHeader)
	header[0] = unix.AF_INET6
	labels, err := Whole(func() ([][]byte, error) {
		return h.dumpRequest(unix.RTM_GETADDRLABEL, header).Execute(unix.NETLINK_ROUTE, 0)
	})
	for _, label := range labels {
		found[prefixOf(label[0], attribute(label[labelHeader:], labelAddress), label[2])] = true
	}
	if errors.Is(err, unix.EOPNOTSUPP) { // built without IPv6
		return nil
	}
	return err
}
