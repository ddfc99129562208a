// Package fastpath holds what the endpoints of a process share on one interface:
// the XDP program, a UMEM for each queue, and the quotas of their frames.
package fastpath

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/bpf"
	"github.com/xdpfab/xdpfab/internal/host"
)

const (
	// busyWait outlasts the kernel's release of what a closed socket or a dead
	// process held.
	busyWait = time.Second
	// releaseWait outlasts a driver's reset of a zero-copy queue.
	releaseWait = 5 * time.Second
)

// Request is what an endpoint asks for. Zero sizes mean the defaults. The first
// request on an interface fixes the room for the others.
type Request struct {
	Host                              *host.Host
	Link                              *host.Link
	Queues, RxRing, TxRing, Endpoints int
	NoZeroCopy, TrustZeroCopy         bool
}

// Mode says how a port runs.
type Mode struct {
	Native, ZeroCopy bool
	Reason           string // why not better
	Virtual          bool   // checksums may arrive unfinished
	multiBuffer      bool
	inPlace          bool // the device reads TX frames from the UMEM in copy mode too
}

type portKey struct {
	host  *host.Host
	index int
	life  *host.Life // a later interface can have the same index
}

type port struct {
	portKey
	users int // guarded by ports

	mu       sync.Mutex
	program  *bpf.Program // nil while closed
	mode     Mode
	plan     plan
	stride   int // XSKMAP entries per lease
	queues   []*queue
	leases   []*Lease // by slot
	screened map[uint16]host.Watch
}

var ports = struct {
	sync.Mutex
	open map[portKey]*port
}{open: map[portKey]*port{}}

// Acquire returns a share of the fast path on r.Link, and attaches if it is the
// first. Its error is one line, with the cause and the remedy.
func Acquire(ctx context.Context, r Request) (*Lease, error) {
	device, err := Device(r.Host, r.Link)
	if err != nil {
		return nil, err
	}
	p := find(portKey{r.Host, device.Index, device.Life})
	p.mu.Lock()
	var lease *Lease
	err = r.Host.Do(func() (err error) {
		if p.program == nil {
			err = p.open(ctx, device, r)
		}
		if err == nil {
			lease, err = p.lend(r)
		}
		return err
	})
	if err != nil && p.idle() {
		p.close()
	}
	p.mu.Unlock()
	if err != nil {
		p.forget()
		return nil, explain(err, device.Name)
	}
	return lease, nil
}

func find(key portKey) *port {
	key.host.Retain()
	ports.Lock()
	defer ports.Unlock()
	if ports.open[key] == nil {
		ports.open[key] = &port{portKey: key}
	}
	ports.open[key].users++
	return ports.open[key]
}

func (p *port) forget() {
	ports.Lock()
	if p.users--; p.users == 0 {
		delete(ports.open, p.portKey)
	}
	ports.Unlock()
	p.host.Close()
}

func (p *port) idle() bool {
	for _, l := range p.leases {
		if l != nil {
			return false
		}
	}
	return true
}

// open keeps to the order that every driver takes: attach, count the queues,
// which attaching can add to, fill, bind.
func (p *port) open(ctx context.Context, device *host.Link, r Request) error {
	// Find out before attaching, which can reset the link.
	probe, err := unix.Socket(unix.AF_XDP, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	_ = unix.Close(probe)

	d := inspect(device.Name)
	p.stride, p.mode, p.screened = d.maxRX, Mode{Virtual: d.virtual(device), inPlace: d.inPlace()}, map[uint16]host.Watch{}
	if p.program, err = bpf.Load(cmp.Or(r.Endpoints, defaultEndpoints) * p.stride); err != nil {
		return err
	}
	before, err := p.attach(ctx, device.Name)
	if err != nil {
		return err
	}
	live := expectCarrier(device) && p.awaitCarrier(ctx, device.Name)
	d = inspect(device.Name)
	queues := min(d.rx, p.stride, cmp.Or(r.Queues, maxQueues))
	// The queues that attaching added can receive, but send only for the driver.
	if err := p.bind(ctx, device, newPlan(r, queues, min(before.tx, d.tx)), shunZeroCopy(r, d)); err != nil {
		return err
	}
	if live && p.mode.ZeroCopy {
		p.awaitCarrier(ctx, device.Name) // some drivers reset the link for the bind too
	}
	p.leases = make([]*Lease, p.plan.endpoints)
	return ctx.Err()
}

// attach also returns the driver as it was without a program.
func (p *port) attach(ctx context.Context, name string) (before driver, err error) {
	// A child between fork and exec holds on to a link that was just closed.
	err = retry(ctx, busyWait/10, unix.EBUSY, func() error {
		before = inspect(name)
		return p.program.Attach(p.index, false)
	})
	if p.mode.Native = err == nil; !p.mode.Native {
		err = p.attachGeneric(name, err)
	}
	return before, err
}

// attachGeneric follows the error of a native attach.
func (p *port) attachGeneric(name string, err error) error {
	switch {
	case errors.Is(err, unix.EBUSY), errors.Is(err, unix.EEXIST):
		return advice{errno(err), fmt.Sprintf("%s has another XDP program: stop the process that attached it (`ip link show %[1]s` gives its id), or use the kernel path", name)}
	case errors.Is(err, unix.EPERM):
		return err
	case p.mode.Virtual:
		// Generic mode would see a GSO batch as one valid datagram.
		remedy := "check its MTU and queues with `xdpfab doctor`"
		if errors.Is(err, unix.ENOSPC) {
			remedy = "give it as many RX queues as its peer has TX queues"
		}
		return advice{errno(err), fmt.Sprintf("%s refuses native XDP: %s, or use the kernel path", name, remedy)}
	}
	p.mode.Reason = fmt.Sprintf("generic mode: the driver of %s refuses native XDP (%v)", name, errno(err))
	return p.program.Attach(p.index, true)
}

func (p *port) close() {
	lent := len(p.queues) > 0 && p.mode.ZeroCopy
	if p.closeQueues(); lent {
		p.awaitDriver()
	}
	if p.program != nil {
		_ = p.program.Close()
		if p.mode.Native && !p.mode.Virtual {
			noteDetach()
		}
	}
	p.program, p.leases = nil, nil
}

// retry calls try until its error is not again, or time is up.
func retry(ctx context.Context, limit time.Duration, again unix.Errno, try func() error) error {
	for end := time.Now().Add(limit); ; time.Sleep(2 * time.Millisecond) {
		err := try()
		if !errors.Is(err, again) || time.Now().After(end) {
			return err
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
	}
}
