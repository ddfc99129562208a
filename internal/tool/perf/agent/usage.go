package agent

import (
	"fmt"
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
	if !r.dials {
		return u, nil
	}
	link, err := r.link()
	if err != nil {
		return u, fmt.Errorf("count the packets to %v: %w", r.job.Addr.Addr(), err)
	}
	u.packets = link.Attrs().Statistics.TxPackets
	return u, nil
}

// link finds the interface that leads to the listener.
func (r *run) link() (netlink.Link, error) {
	addr := r.job.Addr.Addr()
	routes, err := netlink.RouteGetWithOptions(addr.AsSlice(), &netlink.RouteGetOptions{Oif: addr.Zone()})
	if err != nil {
		return nil, err
	}
	return netlink.LinkByIndex(routes[0].LinkIndex)
}
