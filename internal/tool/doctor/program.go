package doctor

import (
	"errors"
	"fmt"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"

	"github.com/xdpfab/xdpfab/bpf"
	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/host/device"
)

func checkOtherProgram(i device.Interface) Finding {
	const check = "program"
	name := i.Device.Name
	if !i.Device.XDP {
		return finding(check, OK, "no XDP program is attached")
	}
	status, err := bpf.Inspect(i.Device.Index)
	var holder string
	if err == nil {
		holder = strings.Join(holders(status.ID), " and ")
	}
	switch {
	case holder != "":
		f := finding(check, OK, "%s has the fast path on %s, which serves one process at a time", holder, name)
		f.holder = holder
		return f
	case err == nil && len(status.Rules) == 0:
		return finding(check, Fail, "xdpfab's program is on %s and steers nothing: if it is pinned, open with that folder as Config.Pin; if not, another process holds it", name).
			fix("sudo ss --udp --all --processes")
	case err == nil:
		// By its kernel socket: `ss --xdp` needs a module that many kernels lack.
		return finding(check, Fail, "another xdpfab process has the fast path on %s: find it, and stop it if its service may end. If there is none, the program is pinned: open with that folder as Config.Pin", name).
			fix("sudo ss --udp --all --processes sport = :%d", status.Rules[0].Local.Port())
	case errors.Is(err, bpf.ErrNotAttached):
		return finding(check, Fail, "%s has another XDP program, %s. If it offers a tail-call array, `xdpfab attach --slot` runs ours behind it. "+
			"Detaching it ends its work, which may be this host's firewall, load balancer or container network", name, programName(i.ProgramID)).
			fix("sudo ip link set %s %s off", advice.Quote(name), attachMode(i.Device.Index))
	}
	return finding(check, Fail, "%s has an XDP program already, with ID %d, which only root can identify", name, i.ProgramID).
		fix("sudo xdpfab doctor %s", advice.Quote(i.Name))
}

func programName(id uint32) string {
	if program, err := ebpf.NewProgramFromID(ebpf.ProgramID(id)); err == nil {
		defer program.Close()
		if info, err := program.Info(); err == nil && info.Name != "" {
			return fmt.Sprintf("%q with ID %d", info.Name, id)
		}
	}
	return fmt.Sprintf("with ID %d", id)
}

// attachMode returns ip's word for how the program is attached. Plain "xdp off"
// leaves a generic one where it is.
func attachMode(ifindex int) string {
	if l, err := netlink.LinkByIndex(ifindex); err == nil && l.Attrs().Xdp != nil && l.Attrs().Xdp.AttachMode == nl.XDP_ATTACHED_SKB {
		return "xdpgeneric"
	}
	return "xdp"
}
