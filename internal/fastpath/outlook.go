package fastpath

import "github.com/xdpfab/xdpfab/internal/host"

// Outlook is what can be known of a port without opening it.
type Outlook struct {
	Driver             string
	RXQueues, TXQueues int
	// Virtual devices run native XDP or none.
	Virtual bool
	// The UMEMs take FullMemory bytes at the defaults, and can shrink to
	// LeastMemory. Both are for copy mode.
	LeastMemory, FullMemory uint64
	// MaxMTU is the largest whose frames all take the fast path in copy mode.
	MaxMTU int
}

// Foresee describes the port of a device of the calling thread's namespace.
func Foresee(device *host.Link) Outlook {
	d := inspect(device.Name)
	p := &port{plan: newPlan(Request{}, d.rx, d.tx), mode: Mode{multiBuffer: KernelAtLeast(6, 6)}}
	p.plan.frameSize = 2048
	maxFrame, _ := p.maxFrames()
	o := Outlook{
		Driver: d.name, RXQueues: d.rx, TXQueues: d.tx, Virtual: d.virtual(device),
		FullMemory: p.plan.memory(), MaxMTU: maxFrame - overhead,
	}
	for p.plan.shrink() {
		o.LeastMemory = p.plan.memory()
	}
	return o
}

func (p plan) memory() uint64 {
	tx := (p.endpoints + p.txQueues - 1) / p.txQueues * p.tx
	return uint64(p.txQueues*tx+p.queues*(p.endpoints*p.rx+p.spare)) * uint64(p.frameSize)
}
