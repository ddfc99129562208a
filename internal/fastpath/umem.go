package fastpath

import "github.com/xdpfab/xdpfab/xdp"

// UMEM returns the queue's memory and shared rings, for a benchmark that plays
// the kernel's part on them.
func (r *Receiver) UMEM() *xdp.UMEM { return r.queue.umem.UMEM }
