package fastpath

import (
	"github.com/xdpfab/xdpfab/internal/host"
	"github.com/xdpfab/xdpfab/internal/host/nic"
)

// Outlook is what can be known of an interface's fast path without attaching.
type Outlook struct {
	Driver             string
	RXQueues, TXQueues int
	Traits             nic.Traits
	// Virtual devices run native XDP or none.
	Virtual bool
	// Unfit says why no mode would work, or is nil.
	Unfit error
	// KnownNative says that the driver has native XDP, whatever the kernel advertises.
	KnownNative bool
	// Obstacles are the settings that the driver is known to refuse native XDP with.
	Obstacles []Obstacle
	// The UMEMs take FullMemory bytes at the defaults, in the best mode that the
	// driver advertises. They can shrink to LeastZeroCopy in zero-copy mode, which is 0
	// if there is none, and to LeastMemory in copy mode.
	LeastMemory, LeastZeroCopy, FullMemory uint64
	// MaxMTU is the largest whose frames all take the fast path in copy mode.
	MaxMTU int
}

// OutlookOf describes the fast path of a device of the calling thread's namespace.
func OutlookOf(device *host.Link) Outlook { return OutlookFor(device, describe(device)) }

// OutlookFor describes the fast path of a device with such a driver.
func OutlookFor(device *host.Link, t nic.Traits) Outlook {
	sizes := newPlan(Request{}, t.RX, t.TX)
	maxFrame, _ := Mode{multiBuffer: hasMultiBuffer()}.maxFrames(sizes.frameSize)
	o := Outlook{
		Driver: t.Name, RXQueues: t.RX, TXQueues: t.TX, Traits: t, Virtual: virtual(t.Driver, device),
		KnownNative: knownDemands[t.Name] != demands{},
		Unfit:       checkVF(device.Name, t.VF), Obstacles: knownDemands[t.Name].obstacles(t, device),
		LeastMemory: sizes.least().memory(), FullMemory: sizes.memory(), MaxMTU: maxFrame - overhead,
	}
	if t.ZeroCopy == nic.Yes && shunZeroCopy(Request{}, t, device) == "" {
		zero := sizes.inZeroCopy(t.RxRing)
		o.LeastZeroCopy, o.FullMemory = zero.least().memory(), zero.memory()
	}
	return o
}
