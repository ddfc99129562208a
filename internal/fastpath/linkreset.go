package fastpath

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/host"
)

// carrierWait outlasts the link reset that attaching and detaching cause on some NICs.
const carrierWait = 5 * time.Second

// lastDetach is when this process last took its program off a NIC.
var lastDetach atomic.Pointer[time.Time]

func noteDetach() { lastDetach.Store(new(time.Now())) }

// expectCarrier reports whether the device has a carrier, or may have lost it
// through a detach a moment ago.
func expectCarrier(device *host.Link) bool {
	last := lastDetach.Load()
	return device.Carrier || device.Up && last != nil && time.Since(*last) < carrierWait
}

// rejoined reports whether a bond trusts its member as it did before. Until then, resetting
// the next member could leave it with none.
func rejoined(before, now host.Membership) bool {
	return (now.Healthy || !before.Healthy) && (now.Active || !before.Active || before.Aggregator == 0)
}

// awaitCarrier reports whether the carrier came. It asks the kernel, whose news
// of the loss can be a second late.
func (d *device) awaitCarrier(ctx context.Context) bool {
	return retry(ctx, carrierWait, unix.ENETDOWN, func() error {
		now, err := d.host.ReadLink(ctx, d.link.Index)
		if err == nil && (!now.Carrier || !rejoined(d.link.Member, now.Member)) {
			return unix.ENETDOWN
		}
		return err
	}) == nil
}
