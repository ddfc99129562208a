package fastpath

import (
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/host"
	"github.com/xdpfab/xdpfab/internal/host/nic"
)

// Obstacle is a setting with which a driver refuses native XDP.
type Obstacle struct {
	Cause   string
	Command string // which removes it, or ""
}

// demands are a driver's conditions for native XDP, which it does not advertise.
type demands struct {
	mtu        int  // the largest, unless it has multi-buffer XDP
	halfQueues bool // it takes a second TX queue for each one in use
	noMerging  bool // LRO and hardware GRO have to be off
	rxBuffer   int  // the only size of RX buffers that it takes
	noSplit    bool // header split has to be off
}

// knownDemands are from the drivers' source, for pages of 4 KiB.
var knownDemands = map[string]demands{
	"ena":       {mtu: 3498, halfQueues: true},
	"gve":       {mtu: 2032, halfQueues: true, noMerging: true, rxBuffer: 2048, noSplit: true},
	nic.HyperV:  {mtu: 3506, noMerging: true},
	"mlx5_core": {mtu: 3498, noMerging: true},
	"igb":       {mtu: 3046},
	"ixgbe":     {mtu: 3046},
	"i40e":      {mtu: 3046},
	"ice":       {mtu: 3046},
}

// PageMTU is about the most that other drivers take for XDP in one buffer.
const PageMTU = 3000

// obstacles returns what d finds wrong with the device.
func (d demands) obstacles(t nic.Traits, device *host.Link) (list []Obstacle) {
	name := advice.Quote(device.Name)
	add := func(cause, command string, args ...any) {
		list = append(list, Obstacle{t.Name + " " + cause, fmt.Sprintf(command, args...)})
	}
	const halfQueues = "needs half of its queues for XDP"
	switch half := t.MaxTX / 2; {
	case !d.halfQueues || t.TX <= half && t.RX == t.TX:
	case half == 0:
		add(halfQueues+", and has only one", "")
	case t.Combined:
		add(halfQueues, "ethtool -L %s combined %d", name, half)
	default:
		add(halfQueues, "ethtool -L %s rx %d tx %[2]d", name, min(half, t.MaxRX))
	}
	if d.mtu != 0 && device.MTU > d.mtu && t.MultiBuffer != nic.Yes {
		add(fmt.Sprintf("takes an MTU up to %d with XDP", d.mtu), "ip link set %s mtu %d", name, d.mtu)
	}
	if d.noMerging && t.LRO {
		add("has LRO on", "ethtool -K %s lro off", name)
	}
	if d.noMerging && t.HardwareGRO {
		add("has hardware GRO on", "ethtool -K %s rx-gro-hw off", name)
	}
	if d.noSplit && t.HeaderSplit {
		add("has header split on", "ethtool -G %s tcp-data-split off", name)
	}
	if d.rxBuffer != 0 && t.RxBuffer != 0 && t.RxBuffer != d.rxBuffer {
		add(fmt.Sprintf("needs RX buffers of %d bytes for XDP", d.rxBuffer), "ethtool -G %s rx-buf-len %d", name, d.rxBuffer)
	}
	return list
}

// remedyFor follows a refusal of native mode. The driver's own words don't reach
// us, so for an unknown one it names the usual causes.
func remedyFor(t nic.Traits, device *host.Link, refusal error) string {
	if device.Kind == "veth" && errors.Is(refusal, unix.ENOSPC) {
		return "give it as many RX queues as its peer has TX queues"
	}
	list := knownDemands[t.Name].obstacles(t, device)
	if list == nil && t.Native == nic.No && device.Kind == "" {
		return "use a NIC whose driver has it"
	}
	var steps []string
	for _, o := range list {
		if o.Command == "" {
			return o.Cause
		}
		steps = append(steps, fmt.Sprintf("run `%s` (%s)", o.Command, o.Cause))
	}
	if list == nil {
		t.MultiBuffer = nic.Unknown // which has not helped
		for _, o := range (demands{mtu: PageMTU, noMerging: true}).obstacles(t, device) {
			steps = append(steps, fmt.Sprintf("try `%s`", o.Command))
		}
	}
	if steps == nil {
		return "check its driver, MTU and queues with `xdpfab doctor`"
	}
	return strings.Join(steps, " and ")
}
