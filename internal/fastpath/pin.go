package fastpath

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/bpf"
	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/host/nic"
	"github.com/xdpfab/xdpfab/internal/pin"
)

// load gives d its program: a new one, or the one that r pins.
func (d *device) load(ctx context.Context, r Request, driver nic.Traits) (err error) {
	d.stride, d.mode = driver.MaxRX, Mode{Virtual: virtual(driver.Driver, d.link), inPlace: readsInPlace(driver.Driver)}
	sockets := cmp.Or(r.Endpoints, defaultEndpoints) * d.stride
	if d.pin = r.Pin; d.pin == "" {
		d.program, err = bpf.Load(sockets)
		return err
	}
	// A child between fork and exec holds on to the lock of a process that has died.
	err = retry(ctx, busyWait/10, unix.EBUSY, func() (err error) {
		d.program, err = bpf.LoadPinned(d.pin, d.link.Index, sockets)
		return err
	})
	if err == nil && pin.NoIPsec(d.pin, d.link.Index) {
		d.host.AssumeNoIPsec()
	}
	return err
}

// checkPin refuses a request whose program would not be pinned where it asks.
func (d *device) checkPin(r Request) error {
	if r.Pin == "" || r.Pin == d.pin {
		return nil
	}
	return advice.Add(unix.EEXIST, fmt.Sprintf("this process has an endpoint on %s with another Config.Pin: give them all the same", advice.Printable(d.name())))
}

// inherit takes the mode of a pinned program that is attached already. It also
// returns the driver as it would be without a program.
func (d *device) inherit() (before nic.Driver, err error) {
	l, err := netlink.LinkByIndex(d.link.Index)
	if err != nil {
		return before, err
	}
	if xdp := l.Attrs().Xdp; xdp != nil && xdp.AttachMode == nl.XDP_ATTACHED_SKB {
		if d.mode.Virtual {
			return before, advice.Add(unix.EOPNOTSUPP, fmt.Sprintf(
				"the XDP program of %s runs in generic mode, which would merge datagrams on a virtual device: attach it in native mode", advice.Printable(d.link.Name)))
		}
		d.mode.Reason = "generic mode: the pinned program was attached that way"
	} else {
		d.mode.Native = true
	}
	before = inspect(d.link.Name)
	// Where it has room, virtio-net adds a queue for each CPU, and does not say so.
	if cpus, _ := ebpf.PossibleCPU(); before.Name == "virtio_net" && before.TX > cpus {
		before.RX, before.TX = before.RX-cpus, before.TX-cpus
	}
	return before, nil
}

// AttachPinned leaves the program that r pins attached, without an owner, and returns
// its mode. With a slot, it goes there. It runs in r.Host's namespace.
func AttachPinned(ctx context.Context, r Request, slot pin.Slot) (Mode, error) {
	link, err := DeviceOf(r.Host, r.Link, r.Member)
	if err != nil {
		return Mode{}, err
	}
	d := &device{deviceKey: deviceKey{r.Host, link.Life}, link: link}
	driver := describe(link)
	if err := checkVF(link.Name, driver.VF); err != nil {
		return Mode{}, err
	}
	if err := d.load(ctx, r, driver); err != nil {
		return Mode{}, explain(err, link.Name)
	}
	if slot.Array != "" {
		if _, err = d.inherit(); err == nil {
			err = d.program.AttachSlot(slot.Array, slot.Index)
		}
	} else if _, _, err = d.attachInBestMode(ctx, r, driver); err != nil {
		err = explain(err, link.Name)
	} else if r.Member != nil && link.Carrier {
		d.awaitCarrier(ctx) // before the next member loses its own
	}
	return d.mode, errors.Join(err, d.program.Close())
}
