package fastpath

import (
	"fmt"
	"maps"
	"net/netip"
	"runtime"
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

// With rp_filter, a filter reads the main routing table. Where that is large and
// keeps changing, rests hold it to a fifth of a core.
const restFactor, minRest, maxRest = 4, 20 * time.Millisecond, 5 * time.Second

// filter keeps the program's copy of the host's addresses, and of the sources that
// the kernel accepts, true for one link: the device, or a VLAN on it.
type filter struct {
	link     *host.Link
	users    int // guarded by filters
	verdicts atomic.Pointer[sources.Verdicts]
	rest     atomic.Int64 // the time.Duration that the last reading has earned

	mu      sync.Mutex // held while the host is read
	own     *host.Addresses
	current *notify.Watch // nil until a reading has succeeded
	readAt  time.Time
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
	if f.users--; f.users == 0 && fs.byVLAN[f.link.VLAN] == f {
		delete(fs.byVLAN, f.link.VLAN)
	}
}

func (fs *filters) list() []*filter {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	return slices.Collect(maps.Values(fs.byVLAN))
}

// catchUp brings f up to date for a new lease, unless reading takes long and the
// watcher is going to do it.
func (d *device) catchUp(f *filter) error {
	if f.verdicts.Load() != nil && f.rest.Load() > 0 {
		return nil
	}
	return d.update(f)
}

// update reads the host if it has changed. After an error the kernel gets
// everything, until an update succeeds.
func (d *device) update(f *filter) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.link.Life.Ended.Load() {
		return unix.ENODEV
	}
	if f.current != nil && f.current.Holds() {
		return nil
	}
	watch := notify.NewWatch(&d.host.Version)
	err := d.updateLocals(f)
	if err == nil && time.Since(f.readAt) < time.Duration(f.rest.Load()) {
		return nil
	}
	var verdicts *sources.Verdicts
	if err == nil {
		verdicts, err = d.readSources(f)
	}
	if err == nil {
		err = d.program.SetSources(f.link.VLAN, verdicts.Prefixes)
	}
	if f.current = &watch; err != nil {
		f.current, verdicts = nil, sources.None(explain(err, f.link.Name).Error())
		_ = d.program.SetSources(f.link.VLAN, verdicts.Prefixes)
	}
	f.verdicts.Store(verdicts)
	d.host.Invalidated.Notify() // for those who wait for Info
	return err
}

func (d *device) updateLocals(f *filter) error {
	own, err := d.host.Addresses()
	if err != nil || own == f.own {
		return err
	}
	var addrs []netip.Addr
	for addr := range own.Links {
		if own.Reaches(addr, f.link.Index) && (addr.IsGlobalUnicast() || addr.IsLinkLocalUnicast()) {
			addrs = append(addrs, addr)
		}
	}
	if err = d.program.SetLocals(f.link.VLAN, addrs); err == nil {
		f.own = own
	}
	return err
}

func (d *device) readSources(f *filter) (verdicts *sources.Verdicts, err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	start := threadTime()
	if err := d.host.Do(func() (err error) {
		verdicts, err = sources.ForHost(d.host, f.link.Index)
		return err
	}); err != nil {
		return nil, err
	}
	rest := min(restFactor*(threadTime()-start), maxRest)
	if f.readAt = time.Now(); rest < minRest {
		rest = 0
	}
	f.rest.Store(int64(rest))

	total := len(verdicts.Prefixes)
	for _, other := range d.filters.list() {
		if v := other.verdicts.Load(); other != f && v != nil {
			total += len(v.Prefixes)
		}
	}
	if total > bpf.MaxSources {
		verdicts = sources.None(fmt.Sprintf("the kernel has to judge every source, as rp_filter and the host's routes make %d rules and the program holds %d", total, bpf.MaxSources))
	}
	return verdicts, nil
}

// due returns how long it is until a filter that rests has to read the host, or false.
func (f *filter) due() (time.Duration, bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return time.Duration(f.rest.Load()) - time.Since(f.readAt), f.current != nil && !f.current.Holds() && !f.link.Life.Ended.Load()
}

// threadTime leaves out waiting, for a lock or for a core.
func threadTime() time.Duration {
	var t unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &t)
	return time.Duration(t.Nano())
}
