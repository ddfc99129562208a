package fastpath

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/bpf"
	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/host/nic"
)

// conditions are what a driver's refusal can depend on.
type conditions struct {
	driver   nic.Driver
	features string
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

// open checks all that it can before it attaches, which can reset the link.
func (d *device) open(ctx context.Context, r Request) error {
	probe, err := unix.Socket(unix.AF_XDP, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	_ = unix.Close(probe)

	driver := inspect(d.link.Name)
	now := conditions{driver, strings.Join(nic.Features(d.link.Index), " "), d.link.MTU, d.link.Up, Lockable()}
	if last, ok := errors.AsType[*attachError](r.After); ok && last.conditions == now {
		return last
	}
	sizes := newPlan(r, driver.RX, driver.TX)
	if err := sizes.fit(); err != nil {
		return err
	}
	d.stride, d.mode = driver.MaxRX, Mode{Virtual: virtual(driver, d.link), inPlace: readsInPlace(driver)}
	if d.program, err = bpf.Load(cmp.Or(r.Endpoints, defaultEndpoints) * d.stride); err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := d.attachAndBind(ctx, r); err != nil {
		return &attachError{explain(err, d.link.Name), now}
	}
	return nil
}

// attachAndBind keeps to the order that every driver takes: attach, count the
// queues, which attaching can add to, fill, bind.
func (d *device) attachAndBind(ctx context.Context, r Request) error {
	before, err := d.attach(ctx)
	if err != nil {
		return err
	}
	live := expectCarrier(d.link) && d.awaitCarrier(ctx)
	after := inspect(d.link.Name)
	// The queues that attaching added can receive, but send only for the driver.
	sizes := newPlan(r, min(after.RX, d.stride), min(before.TX, after.TX))
	sizes.driversTX = max(after.TX-before.TX, 0)
	if err := d.bind(ctx, sizes, shunZeroCopy(r, after)); err != nil {
		return err
	}
	if live && d.mode.ZeroCopy {
		d.awaitCarrier(ctx) // some drivers reset the link for the bind too
	}
	return ctx.Err()
}

// attach also returns the driver as it was without a program.
func (d *device) attach(ctx context.Context) (before nic.Driver, err error) {
	// A child between fork and exec holds on to a link that was just closed.
	err = retry(ctx, busyWait/10, unix.EBUSY, func() error {
		before = inspect(d.link.Name)
		return d.program.Attach(d.link.Index, false)
	})
	if d.mode.Native = err == nil; !d.mode.Native {
		err = d.attachGeneric(err)
	}
	return before, err
}

// attachGeneric follows the error of a native attach.
func (d *device) attachGeneric(err error) error {
	name := d.link.Name
	switch {
	case errors.Is(err, unix.EBUSY), errors.Is(err, unix.EEXIST):
		return advice.Add(errno(err), fmt.Sprintf("%s has another XDP program: stop the process that attached it (`ip link show %[1]s` gives its id), or use the kernel path", name))
	case errors.Is(err, unix.EPERM), errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return err
	case d.mode.Virtual:
		// Generic mode would see a GSO batch as one valid datagram.
		remedy := "check its MTU and queues with `xdpfab doctor`"
		if errors.Is(err, unix.ENOSPC) {
			remedy = "give it as many RX queues as its peer has TX queues"
		}
		return advice.Add(errno(err), fmt.Sprintf("%s refuses native XDP: %s, or use the kernel path", name, remedy))
	}
	d.mode.Reason = fmt.Sprintf("generic mode: the driver of %s refuses native XDP (%v)", name, errno(err))
	return d.program.Attach(d.link.Index, true)
}

// detach undoes as much as open has done.
func (d *device) detach() {
	if d.pool != nil {
		d.closeQueues(d.pool.queues, &d.closing)
	}
	if d.program != nil {
		_ = d.program.Close()
		if d.mode.Native && !d.mode.Virtual {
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
