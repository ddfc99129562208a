package fastpath

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/bpf"
	"github.com/xdpfab/xdpfab/internal/host"
	"github.com/xdpfab/xdpfab/internal/host/sources"
	"github.com/xdpfab/xdpfab/internal/notify"
)

// filter keeps the program's copy of the host's addresses, and of the sources that
// the kernel accepts, true for one link: the device, or a VLAN on it.
type filter struct {
	link     *host.Link
	users    int // guarded by filters
	verdicts atomic.Pointer[sources.Verdicts]
	slow     atomic.Bool // the routing table takes long to list

	writing sync.Mutex                // held while the program's sources are written
	except  map[*Lease][]netip.Prefix // see Target; guarded by writing

	mu       sync.Mutex // guards the rest, and is held while the host is read
	judge    *sources.Judge
	own      *host.Addresses // what locals was made from, with prefixed; nil while that is under way
	prefixed prefixed
	locals   map[netip.Prefix]bool
	current  *notify.Watch // nil unless the last reading succeeded
}

// filters are those of a device, by VLAN.
type filters struct {
	mu     sync.Mutex
	byVLAN map[uint16]*filter
}

func (fs *filters) join(link *host.Link) *filter {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if fs.byVLAN == nil {
		fs.byVLAN = map[uint16]*filter{}
	}
	f := fs.byVLAN[link.VLAN]
	if f == nil || f.link.Life != link.Life {
		f = &filter{link: link}
		fs.byVLAN[link.VLAN] = f
	}
	f.users++
	return f
}

func (fs *filters) leave(f *filter) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	f.users--
	if f.users == 0 && fs.byVLAN[f.link.VLAN] == f {
		delete(fs.byVLAN, f.link.VLAN)
	}
}

func (fs *filters) list() []*filter {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	return slices.Collect(maps.Values(fs.byVLAN))
}

// catchUp brings f up to date for a new lease, unless that can take long and the
// watcher is going to do it.
func (d *device) catchUp(f *filter) error {
	if f.slow.Load() {
		return nil
	}
	_, err := d.update(f)
	return err
}

// update reads the host if it has changed. If a large routing table is still to be
// listed, the channel says when to call again. After an error the kernel gets
// everything, until an update succeeds.
func (d *device) update(f *filter) (again <-chan time.Time, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.link.Life.Ended.Load() {
		return nil, unix.ENODEV
	}
	if f.judge == nil {
		f.judge = sources.NewJudge(d.host, f.link.Index)
	}
	d.host.Sync()
	if f.current == nil || !f.current.Holds() {
		err = d.follow(f)
	}
	// The sources in doubt are with the kernel by now, for as long as the listing takes.
	if err == nil && f.judge.Expire() {
		err = d.follow(f)
	}
	f.slow.Store(err == nil && f.judge.Slow())
	if err != nil {
		f.current = nil
		_ = d.setSources(f, sources.None(explain(err, f.link.Name).Error()))
		return nil, err
	}
	if wait, behind := f.judge.Due(); behind {
		again = time.After(wait)
	}
	return again, nil
}

// follow writes one snapshot of the host to the program. A new address comes last, so
// that none of its datagrams is judged by verdicts that are older than it.
func (d *device) follow(f *filter) error {
	watch := notify.NewWatch(&d.host.Version)
	snapshot, err := d.host.Snapshot()
	if err != nil {
		return err
	}
	own := snapshot.Addresses()
	changed, err := f.prefixed.follow(d.host, snapshot, watch.Seen)
	if changed {
		f.own = nil
	}
	if err != nil {
		return err
	}
	var locals map[netip.Prefix]bool
	if own != f.own {
		locals = unicastAddresses(own, f.link.Index, f.prefixed.verdicts)
		kept := maps.Clone(locals)
		maps.DeleteFunc(kept, func(p netip.Prefix, local bool) bool { return local && !f.locals[p] })
		if err := d.program.SetLocals(f.link.VLAN, kept); err != nil {
			return err
		}
	}
	verdicts, err := f.judge.Verdicts(snapshot, watch.Seen)
	if err != nil {
		return err
	}
	// Each attach is an event for all the other interfaces, and changes nothing of theirs.
	if verdicts = d.fitted(f, verdicts); verdicts != f.verdicts.Load() || own != f.own {
		if err := d.setSources(f, verdicts); err != nil {
			return err
		}
	}
	if own != f.own {
		f.locals = locals
		if err := d.program.SetLocals(f.link.VLAN, f.locals); err != nil {
			return err
		}
	}
	f.own, f.current = own, &watch
	return nil
}

// unicastAddresses returns those that a wildcard on link stands for.
func unicastAddresses(own *host.Addresses, link int, prefixed map[netip.Prefix]bool) map[netip.Prefix]bool {
	locals := maps.Clone(prefixed)
	for addr := range own.Links {
		if own.Reaches(addr, link) && (addr.IsGlobalUnicast() || addr.IsLinkLocalUnicast()) {
			locals[netip.PrefixFrom(addr, addr.BitLen())] = true
		}
	}
	return locals
}

// fitted returns verdicts if the program has room for them beside the other filters'.
func (d *device) fitted(f *filter, verdicts *sources.Verdicts) *sources.Verdicts {
	total := len(verdicts.Prefixes)
	for _, other := range d.filters.list() {
		if v := other.verdicts.Load(); other != f && v != nil {
			total += len(v.Prefixes)
		}
	}
	if total > bpf.MaxSources {
		return sources.None(fmt.Sprintf("the kernel has to judge every source, as rp_filter and the host's routes make %d rules and the program holds %d", total, bpf.MaxSources))
	}
	return verdicts
}

func (d *device) setSources(f *filter, verdicts *sources.Verdicts) error {
	f.writing.Lock()
	defer f.writing.Unlock()
	err := d.writeSources(f, verdicts)
	f.verdicts.Store(verdicts)
	d.host.Invalidated.Notify() // for those who wait for Info
	return err
}

func (d *device) setExcept(l *Lease, except []netip.Prefix) error {
	f := l.filter
	f.writing.Lock()
	defer f.writing.Unlock()
	if f.except == nil {
		f.except = map[*Lease][]netip.Prefix{}
	}
	f.except[l] = except
	if len(except) == 0 {
		delete(f.except, l)
	}
	return d.writeSources(f, cmp.Or(f.verdicts.Load(), sources.None("")))
}

// writeSources needs f.writing.
func (d *device) writeSources(f *filter, verdicts *sources.Verdicts) error {
	return d.program.SetSources(f.link.VLAN, verdicts.Without(slices.Concat(slices.Collect(maps.Values(f.except))...)))
}
