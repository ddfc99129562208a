package fastpath

import (
	"context"

	"github.com/xdpfab/xdpfab/internal/host"
)

// Occupied reports that the interface which would carry link's fast path has an XDP
// program that is not this process's. It waits for the kernel.
func Occupied(ctx context.Context, h *host.Host, link, member *host.Link) bool {
	carrying, err := DeviceOf(h, link, member)
	if err == nil {
		carrying, err = h.ReadLink(ctx, carrying.Index)
	}
	if err != nil || !carrying.XDP {
		return false
	}
	devices.Lock()
	defer devices.Unlock()
	return devices.open[deviceKey{h, carrying.Life}] == nil
}
