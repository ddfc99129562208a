package fastpath

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/host/nic"
)

// conditions are what a driver's refusal can depend on.
type conditions struct {
	driver   nic.Traits
	mtu      int
	up       bool
	lockable uint64
}

// attachError is a failure that may have reset the link, so that the same
// conditions don't deserve another try.
type attachError struct {
	error
	conditions conditions
}

func (e *attachError) Unwrap() error { return e.error }

// blame ties err to the conditions, unless it is a shortage, which passes by itself.
func (c conditions) blame(err error) error {
	if slices.Contains([]error{unix.ENOMEM, unix.EMFILE, unix.ENFILE, unix.EAGAIN, unix.EINTR}, errno(err)) {
		return err
	}
	return &attachError{err, c}
}

// open checks all that it can before it attaches, which can reset the link.
func (d *device) open(ctx context.Context, r Request) error {
	probe, err := unix.Socket(unix.AF_XDP, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	_ = unix.Close(probe)

	if r.Earned {
		if err := resetsLink(d.link); err != nil {
			return err
		}
	}
	driver := describe(d.link)
	if err := checkVF(d.link.Name, driver.VF); err != nil {
		return err
	}
	now := conditions{driver, d.link.MTU, d.link.Up, Lockable()}
	d.conditions = now
	if last, ok := errors.AsType[*attachError](r.After); ok && last.conditions == now {
		return last
	}
	if err := d.load(ctx, r, driver); err != nil {
		return err
	}
	held, err := d.reserve(ctx, r, driver)
	if err != nil {
		return err
	}
	defer held.release()
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := d.attachAndBind(ctx, r, driver, held); err != nil {
		if stays, _ := d.program.Attached(); stays && d.pin != "" {
			return err // the next try attaches nothing
		}
		return now.blame(explain(err, d.link.Name))
	}
	if driver.Name == nic.HyperV {
		d.background.Go(d.watchForVF)
	}
	return nil
}

// attachAndBind keeps to the order that every driver takes: attach, count the
// queues, which attaching can add to, fill, bind.
func (d *device) attachAndBind(ctx context.Context, r Request, driver nic.Traits, held *reservation) error {
	before, refusal, err := d.attachInBestMode(ctx, r, driver)
	if err != nil {
		return err
	}
	live := expectCarrier(d.link)
	driver.Driver = inspect(d.link.Name)
	// The queues that attaching added can receive, but send only for the driver.
	sizes := newPlan(r, min(driver.RX, d.stride), min(before.TX, driver.TX))
	sizes.driversTX, sizes.node = max(driver.TX-before.TX, 0), driver.Node
	err = d.bind(ctx, r, driver, sizes, held)
	if errors.Is(err, unix.ENOBUFS) && sizes.queues > before.RX {
		sizes.queues = max(before.RX, sizes.txQueues) // the kernel receives for the added ones
		err = d.bind(ctx, r, driver, sizes, held)
	}
	if err != nil {
		return err
	}
	d.pool.generic = refusal
	// Attaching resets the link of some NICs, and ice drops the carrier again at each
	// queue's bind. One wait after the last covers them all.
	if live {
		d.awaitCarrier(ctx)
	}
	return ctx.Err()
}

// attachInBestMode returns what attach and attachGeneric do.
func (d *device) attachInBestMode(ctx context.Context, r Request, driver nic.Traits) (before nic.Driver, refusal, err error) {
	if found, err := d.program.Attached(); found || err != nil {
		if err == nil {
			before, err = d.inherit()
		}
		return before, nil, err
	}
	if r.Yields && d.guarded() && d.guard.holdsBack() {
		d.mode.Native = true
		return inspect(d.link.Name), nil, nil
	}
	before, err = d.attach(ctx)
	d.mode.Native = err == nil
	if !d.mode.Native {
		refusal, err = d.attachGeneric(r, driver, err)
	}
	return before, refusal, err
}

// attach asks for native mode. It also returns the driver as it was without a program.
func (d *device) attach(ctx context.Context) (before nic.Driver, err error) {
	// A child between fork and exec holds on to a link that was just closed.
	err = retry(ctx, busyWait/10, unix.EBUSY, func() error {
		before = inspect(d.link.Name)
		return drivers.Attach(func() error { return d.program.Attach(d.link.Index, false) })
	})
	return before, err
}

// attachGeneric follows the error of a native attach. If it succeeds, refusal is
// the error for those who don't want generic mode.
func (d *device) attachGeneric(r Request, driver nic.Traits, native error) (refusal, err error) {
	name := d.link.Name
	switch {
	case errors.Is(native, unix.EBUSY), errors.Is(native, unix.EEXIST):
		return nil, advice.Add(errno(native), fmt.Sprintf(
			"%s has another XDP program: stop the process that attached it (`ip link show %s` gives its id), "+
				"or use the kernel path", name, advice.Quote(name)))
	case errors.Is(native, unix.EPERM), errors.Is(native, context.Canceled), errors.Is(native, context.DeadlineExceeded):
		return nil, native
	}
	remedy := remedyFor(driver, d.link, native)
	if d.mode.Virtual {
		// Generic mode would see a GSO batch as one valid datagram.
		return nil, advice.Add(errno(native), fmt.Sprintf("%s refuses native XDP: %s, or use the kernel path", name, remedy))
	}
	refusal = advice.Add(errno(native), fmt.Sprintf(
		"%s refuses native XDP, and generic mode would slow all its other traffic: %s, or accept that with PathXDP", name, remedy))
	if !r.Generic {
		return nil, refusal
	}
	d.mode.Reason = fmt.Sprintf("generic mode: the driver of %s refuses native XDP (%v): %s", name, errno(native), remedy)
	return refusal, d.program.Attach(d.link.Index, true)
}

// detach undoes as much as open has done.
func (d *device) detach() {
	if d.pool != nil {
		d.closeQueues(d.pool.queues, &d.closing)
	}
	if d.program != nil {
		_ = d.program.Close()
		if d.mode.Native && !d.mode.Virtual && d.pin == "" {
			noteDetach()
		}
	}
	d.program, d.pool = nil, nil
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
