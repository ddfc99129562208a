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

// onDevices calls fn for each interface that has an XDP hook for the named one. The failure
// of one member of a bond does not spare the others.
func onDevices(ctx context.Context, name string, fn func(r fastpath.Request, device *host.Link) error) error {
	h, err := host.Open(ctx)
	if err != nil {
		return err
	}
	defer h.Close()
	link, err := h.LinkByName(name)
	if err != nil {
		return err
	}
	for _, device := range fastpath.HooksOf(h, link) {
		r := fastpath.Request{Host: h, Link: link}
		if h.BondOf(link) != nil && device.SlaveKind == "bond" {
			r.Member = device
		}
		err = errors.Join(err, fn(r, device))
	}
	return err
}

// Attach leaves today's program attached and pinned, and reports its mode. It keeps
// one that is there already, and replaces one of another version.
func Attach(ctx context.Context, o Options) (native bool, err error) {
	native = true
	err = onDevices(ctx, o.Interface, func(r fastpath.Request, device *host.Link) error {
		if r.Member != nil && o.Slot.Array != "" {
			return advice.Add(unix.EOPNOTSUPP, fmt.Sprintf("one slot cannot serve the member %s of a bond, as each needs a program of its own: leave out --slot", device.Name))
		}
		if o.NoIPsec {
			if err := checkNoIPsec(); err != nil {
				return err
			}
		}
		r.Pin, r.Endpoints, r.Generic = o.Pin, o.Endpoints, o.Generic
		mode, err := fastpath.AttachPinned(ctx, r, o.Slot)
		if err != nil {
			return err
		}
		native = native && mode.Native
		return pin.DeclareNoIPsec(o.Pin, device.Index, o.NoIPsec)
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
	err = onDevices(ctx, o.Interface, func(_ fastpath.Request, device *host.Link) error {
		folder, err := pin.Own(o.Pin, device.Index)
		if err != nil {
			return err
		}
		hooked := folder.Hooked()
		found = found || hooked
		if hooked && o.Slot.Array != "" {
			err = folder.Expect(o.Slot)
		}
		if err == nil {
			err = folder.Remove()
		}
		return errors.Join(err, folder.Close())
	})
	return found, err
}
