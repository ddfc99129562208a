package agent

import (
	"fmt"
	"net/netip"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// usage is what the kernel has counted.
type usage struct {
	cpu     time.Duration
	packets uint64
}

func (r *run) usage() (u usage, err error) {
	var now unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &now); err != nil {
		return u, fmt.Errorf("read the CPU time: %w", err)
	}
	u.cpu = time.Duration(now.Nano())
	if !r.sends() {
		return u, nil
	}
	link, err := r.link()
	if err != nil {
		return u, fmt.Errorf("count the packets to %v: %w", r.peer(), err)
	}
	u.packets = link.Attrs().Statistics.TxPackets
	return u, nil
}

func (r *run) peer() netip.Addr {
	if r.dials {
		return r.job.Addr.Addr()
	}
	return r.job.Client
}

// link finds the interface that leads to the other end.
func (r *run) link() (netlink.Link, error) {
	addr := r.peer()
	routes, err := netlink.RouteGetWithOptions(addr.AsSlice(), &netlink.RouteGetOptions{Oif: addr.Zone()})
	if err != nil {
		return nil, err
	}
	return netlink.LinkByIndex(routes[0].LinkIndex)
}
