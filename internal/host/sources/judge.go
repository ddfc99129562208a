package sources

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/xdpfab/xdpfab/internal/host"
)

// For returns the verdicts for an interface of the calling thread's network namespace.
func For(link int) (*Verdicts, error) {
	h, err := host.Open(context.Background())
	if err != nil {
		return nil, err
	}
	defer h.Close()
	h.Sync()
	version := h.Version.Load()
	snapshot, err := h.Snapshot()
	if err != nil {
		return nil, err
	}
	return NewJudge(h, link).Verdicts(snapshot, version)
}

// Judge works out the verdicts for one interface. They depend on addresses, routes,
// routing rules, rp_filter and IPsec policies. It has one user at a time.
type Judge struct {
	host  *host.Host
	link  int
	table *mainTable // nil unless rp_filter needs it

	// The last verdicts, and what they were made from.
	last    *Verdicts
	reverse map[netip.Prefix]bool
	refused []netip.Prefix
}

// NewJudge reads nothing yet.
func NewJudge(h *host.Host, link int) *Judge { return &Judge{host: h, link: link} }

// Verdicts takes a snapshot, and the host's Version from just before it was taken. It
// waits for the kernel. While they stay the same, so does the pointer.
//
// A routing table that takes long to list is listed
// again only after Expire. Until then, the sources whose routes have changed are
// left to the kernel.
func (j *Judge) Verdicts(s *host.Snapshot, version uint64) (*Verdicts, error) {
	var reverse map[netip.Prefix]bool
	var doubted, protected []netip.Prefix
	err := j.host.Do(func() (err error) {
		if reverse, doubted, err = j.reversePath(s, version); err != nil {
			return err
		}
		protected, err = host.Whole(func() ([]netip.Prefix, error) { return j.host.IPsec.Peers(netlink.XFRM_DIR_IN) })
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("read the host's source filters: %w", err)
	}
	rules := s.Rules()
	refused := slices.Concat(martians, s.OwnPrefixes(), protected, doubted)
	v := &Verdicts{
		why4: whyAllRefused(rules.DivertLocal4, slices.Contains(protected, all4)),
		why6: whyAllRefused(rules.DivertLocal6, slices.Contains(protected, all6)),
	}
	if v.why4 == "" && s.RPFilter(j.link) != host.RPFilterOff && !rules.Default4 {
		v.why4 = "the kernel has to judge every IPv4 source, as rp_filter is on and there are routing rules: see `ip rule`"
	}
	if v.why4 != "" {
		refused = append(refused, all4)
	}
	if v.why6 != "" {
		refused = append(refused, all6)
	}
	if j.last != nil && j.last.why4 == v.why4 && j.last.why6 == v.why6 && slices.Equal(refused, j.refused) && maps.Equal(reverse, j.reverse) {
		return j.last, nil
	}
	v.Prefixes = without(reverse, refused)
	j.last = v
	j.reverse, j.refused = reverse, refused
	return v, nil
}

func whyAllRefused(diverted, protected bool) string {
	switch {
	case diverted:
		return "the kernel has to receive, as the routing rules may not lead to the table local: see `ip rule`"
	case protected:
		return "an inbound IPsec policy covers every source: see `ip xfrm policy`"
	}
	return ""
}

// reversePath returns the verdicts of rp_filter, and the prefixes for which those may
// be out of date. It runs in the namespace.
func (j *Judge) reversePath(s *host.Snapshot, version uint64) (verdicts map[netip.Prefix]bool, doubted []netip.Prefix, err error) {
	mode := s.RPFilter(j.link)
	if mode == host.RPFilterOff || !s.Rules().Default4 {
		j.table = nil
		return nil, nil, nil
	}
	if !j.Slow() {
		// The kernel is never loose on an interface without an address.
		strict := mode == host.RPFilterStrict || !s.Addresses().HasIPv4(j.link)
		if j.table, err = listMainTable(j.link, strict, version); err != nil {
			return nil, nil, err
		}
	}
	if j.Slow() {
		doubted = j.rerouted()
	}
	return j.table.verdicts, doubted, nil
}

// rerouted returns the IPv4 prefixes whose routes may have changed since the listing.
func (j *Judge) rerouted() []netip.Prefix {
	j.host.Sync()
	changed, known := j.host.ReroutedSince(j.table.version)
	if !known {
		return []netip.Prefix{all4}
	}
	return slices.DeleteFunc(changed, func(p netip.Prefix) bool { return p.Addr().Is6() })
}

// Slow reports whether the verdicts need a routing table that takes long to list.
func (j *Judge) Slow() bool { return j.table != nil && j.table.rest > 0 }

// Due reports whether a large routing table has changed since it was listed, and how
// long it is until Expire will let it be listed again.
func (j *Judge) Due() (wait time.Duration, behind bool) {
	if !j.Slow() || len(j.rerouted()) == 0 {
		return 0, false
	}
	return j.table.rest - time.Since(j.table.listedAt), true
}

// Expire drops the listing of a large routing table if a new one is due, and reports
// whether it did.
func (j *Judge) Expire() bool {
	wait, behind := j.Due()
	if !behind || wait > 0 {
		return false
	}
	j.table = nil
	return true
}
