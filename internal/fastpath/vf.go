package fastpath

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/advice"
)

// checkVF refuses an hv_netvsc that has a virtual function. The driver puts the
// program on that too, and the kernel then drops, uncounted, each frame that is
// steered from there to a socket of the upper interface.
func checkVF(name, vf string) error {
	if vf == "" {
		return nil
	}
	return advice.Add(unix.EOPNOTSUPP, fmt.Sprintf(
		"%s receives through the virtual function %s, whose frames cannot reach its AF_XDP sockets: use the kernel path, or turn accelerated networking off", name, vf))
}

// watchForVF gives the interface up when a virtual function appears, as Azure adds
// and removes them while the machine runs.
func (d *device) watchForVF() {
	for {
		changed := d.host.Changed.Next()
		if refusal := checkVF(d.name(), drivers.Lower(d.host, d.link.Index)); refusal != nil {
			d.pool.evicted.Store(&refusal)
			d.detached.Store(true)
			d.end()
			d.host.Changed.Notify()
			return
		}
		select {
		case <-d.stopped:
			return
		case <-changed:
		}
	}
}

// Eviction says why a lease is Detached, if it was not an operator's doing.
func (l *Lease) Eviction() error {
	if err := l.pool.evicted.Load(); err != nil {
		return *err
	}
	return nil
}
