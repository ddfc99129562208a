// Package attach pins the XDP program of an interface ahead of its users, and takes
// it away again. It works in the calling thread's network namespace.
package attach

import (
	"context"
	"errors"
	"fmt"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/fastpath"
	"github.com/xdpfab/xdpfab/internal/host"
	"github.com/xdpfab/xdpfab/internal/host/ipsec"
	"github.com/xdpfab/xdpfab/internal/pin"
)

// MaxEndpoints is the most that dgram.Config.Endpoints takes.
const MaxEndpoints = 1024

// Options say where the program goes. Detach needs only the first three.
type Options struct {
	Interface, Pin string
	Slot           pin.Slot // zero: on the interface itself
	Endpoints      int      // 0: the library's default
	Generic        bool     // allow generic mode
	NoIPsec        bool     // let users who cannot read the policies assume that there are none
}

// onDevice calls fn with the interface that has the XDP hook: the named one, or a
// VLAN's parent.
func onDevice(ctx context.Context, name string, fn func(*host.Host, *host.Link) error) error {
	h, err := host.Open(ctx)
	if err != nil {
		return err
	}
	defer h.Close()
	link, err := h.LinkByName(name)
	if err != nil {
		return err
	}
	if device, err := fastpath.DeviceOf(h, link); err == nil {
		link = device // Attach reports the error, and Detach serves what has become unfit
	}
	return fn(h, link)
}

// Attach leaves today's program attached and pinned, and reports its mode. It keeps
// one that is there already, and replaces one of another version.
func Attach(ctx context.Context, o Options) (native bool, err error) {
	err = onDevice(ctx, o.Interface, func(h *host.Host, link *host.Link) error {
		if o.NoIPsec {
			if err := checkNoIPsec(); err != nil {
				return err
			}
		}
		mode, err := fastpath.AttachPinned(ctx, fastpath.Request{Host: h, Link: link, Pin: o.Pin, Endpoints: o.Endpoints, Generic: o.Generic}, o.Slot)
		if native = mode.Native; err != nil {
			return err
		}
		return pin.DeclareNoIPsec(o.Pin, link.Index, o.NoIPsec)
	})
	return native, err
}

func checkNoIPsec() error {
	for _, dir := range []netlink.Dir{netlink.XFRM_DIR_IN, netlink.XFRM_DIR_OUT} {
		peers, err := ipsec.Peers(dir)
		if err != nil {
			return fmt.Errorf("read the IPsec policies: %w: use sudo", err)
		}
		if len(peers) > 0 {
			return advice.Add(unix.EEXIST, "IPsec policies apply to UDP here (see `ip xfrm policy`): leave out --no-ipsec, and open with CAP_NET_ADMIN")
		}
	}
	return nil
}

// Detach takes off the pinned program, and removes its pins. It reports whether the
// program was attached.
func Detach(ctx context.Context, o Options) (found bool, err error) {
	err = onDevice(ctx, o.Interface, func(_ *host.Host, link *host.Link) error {
		folder, err := pin.Own(o.Pin, link.Index)
		if err != nil {
			return err
		}
		if found = folder.Hooked(); found && o.Slot.Array != "" {
			err = folder.Expect(o.Slot)
		}
		if err == nil {
			err = folder.Remove()
		}
		return errors.Join(err, folder.Close())
	})
	return found, err
}
