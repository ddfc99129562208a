package fastpath

import "github.com/xdpfab/xdpfab/internal/host"

// Outlook is what can be known of an interface's fast path without attaching.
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

// OutlookOf describes the fast path of a device of the calling thread's namespace.
func OutlookOf(device *host.Link) Outlook {
	d := inspect(device.Name)
	sizes := newPlan(Request{}, d.RX, d.TX)
	maxFrame, _ := Mode{multiBuffer: KernelAtLeast(6, 6)}.maxFrames(sizes.frameSize)
	o := Outlook{
		Driver: d.Name, RXQueues: d.RX, TXQueues: d.TX, Virtual: virtual(d, device),
		FullMemory: sizes.memory(), MaxMTU: maxFrame - overhead,
	}
	for sizes.shrink() {
		o.LeastMemory = sizes.memory()
	}
	return o
}
