package fastpath

import (
	"slices"

	"github.com/xdpfab/xdpfab/internal/napi"
)

// oneLoopDrivers send and receive in the same poll loop. A socket can poll only its RX
// queue's, so with any other driver, such as virtio-net, a kick that polls sends nothing.
var oneLoopDrivers = []string{"i40e", "ice", "ixgbe", "mlx5_core"}

// kicksPoll reports whether r's kicks are to run the driver's poll loop. A zero-copy kick
// otherwise raises an interrupt, which the operator has asked to defer.
func (d *device) kicksPoll(r Request) bool {
	return r.BusyPoll && d.mode.ZeroCopy && slices.Contains(oneLoopDrivers, d.conditions.driver.Name) &&
		drivers.Deferred(d.name(), d.link.MAC)
}

// pollsNothing reports that BusyPoll is set in vain. Older kernels give a socket its NAPI
// ID with the first frame, so only one that has received can tell.
func (l *Lease) pollsNothing() bool {
	if !l.busyPoll || l.Veth() { // there a UDP socket polls
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return !l.released && slices.ContainsFunc(l.rx, func(r *Receiver) bool {
		return r.Ring.Produced() != 0 && napi.ID(r.FD) == 0
	})
}
