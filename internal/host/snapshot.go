package host

import (
	"net/netip"
	"sync"
	"sync/atomic"

	"github.com/xdpfab/xdpfab/internal/notify"
)

// Snapshot holds the small tables that are read again after a change. It is
// immutable, and shares the tables that have not changed with the one before.
type Snapshot struct {
	addresses reading[*Addresses]
	local     reading[[]localRoute]
	rules     reading[*Rules]
	rpFilters reading[rpFilters]
}

// Addresses returns the host's addresses.
func (s *Snapshot) Addresses() *Addresses { return s.addresses.value }

// Rules returns the routing rules.
func (s *Snapshot) Rules() *Rules { return s.rules.value }

// RPFilter returns the mode that is in force on an interface.
func (s *Snapshot) RPFilter(link int) RPFilter { return s.rpFilters.value.of(link) }

// OwnPrefixes returns the host's local, broadcast and anycast destinations.
func (s *Snapshot) OwnPrefixes() []netip.Prefix {
	own := make([]netip.Prefix, len(s.local.value))
	for i, route := range s.local.value {
		own[i] = route.prefix
	}
	return own
}

// LocalPrefixes returns what the table "local" delivers to this host, whatever the source
// and the TOS. A longer route, also one of the table "main", can overrule a part of each.
func (s *Snapshot) LocalPrefixes() []netip.Prefix { return deliveredPrefixes(s.local.value) }

// reading is one table of a Snapshot. The zero value has not been read.
type reading[T any] struct {
	value T
	watch notify.Watch
}

func (r *reading[T]) current() bool { return r.watch.Counter != nil && r.watch.Holds() }

// renew reads the table again if events has grown since the last time.
func (r *reading[T]) renew(events *atomic.Uint64, read func() (T, error)) (err error) {
	if r.current() {
		return nil
	}
	r.watch = notify.NewWatch(events)
	r.value, err = read()
	return err
}

// snapshots keeps a Host's latest Snapshot.
type snapshots struct {
	// Each counts the events that may change one table.
	addressEvents, localEvents, ruleEvents, rpFilterEvents atomic.Uint64

	mu     sync.Mutex // held while the kernel is asked, so that it is asked once for all callers
	latest atomic.Pointer[Snapshot]
}

// addressesChanged outdates the local routes too, as Addresses is made from them.
// They come first, so that no new Addresses is made from old routes.
func (c *snapshots) addressesChanged() {
	c.localEvents.Add(1)
	c.addressEvents.Add(1)
}

// forget follows a loss of events.
func (c *snapshots) forget() {
	c.addressesChanged()
	c.ruleEvents.Add(1)
	c.rpFilterEvents.Add(1)
}

// Snapshot returns the tables as the events so far have left them. After a change it
// waits for the kernel. A snapshot that shows a new address also shows every change
// that was made before it.
func (h *Host) Snapshot() (*Snapshot, error) {
	c := &h.snapshots
	c.mu.Lock()
	defer c.mu.Unlock()
	old := c.latest.Load()
	if old.addresses.current() && old.local.current() && old.rules.current() && old.rpFilters.current() {
		return old, nil
	}
	s := *old
	if err := h.renew(&s); err != nil {
		return nil, err
	}
	c.latest.Store(&s)
	if s.Rules() != old.Rules() {
		// Those who could not wait have assumed the worst of the rules.
		h.Invalidate()
		h.events.signal()
	}
	return &s, nil
}

func (h *Host) renew(s *Snapshot) error {
	c := &h.snapshots
	renewLocal := func() error { return s.local.renew(&c.localEvents, h.readLocalRoutes) }
	err := s.addresses.renew(&c.addressEvents, func() (*Addresses, error) {
		if err := renewLocal(); err != nil {
			return nil, err
		}
		return h.readAddresses(s.local.value)
	})
	if err != nil {
		return err
	}
	h.Sync() // a listing can be ahead of the events that have been taken in
	if err := renewLocal(); err != nil {
		return err
	}
	if err := s.rules.renew(&c.ruleEvents, h.readRules); err != nil {
		return err
	}
	return s.rpFilters.renew(&c.rpFilterEvents, h.readRPFilters)
}

// Addresses returns those of the Snapshot: the same pointer for as long as they stay
// the same. After a change of them it waits for the kernel.
func (h *Host) Addresses() (*Addresses, error) {
	if s := h.snapshots.latest.Load(); s.addresses.current() {
		return s.Addresses(), nil
	}
	s, err := h.Snapshot()
	if err != nil {
		return nil, err
	}
	return s.Addresses(), nil
}

// Rules returns those of the Snapshot, and never waits. From a change until the reader
// has read them, it returns rules that may do anything. Epoch and Changed tell of both.
func (h *Host) Rules() *Rules {
	if s := h.snapshots.latest.Load(); s.rules.current() {
		return s.Rules()
	}
	return unknownRules
}
