package doctor

import (
	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/fastpath"
	"github.com/xdpfab/xdpfab/internal/host/device"
	"github.com/xdpfab/xdpfab/internal/host/nic"
)

// checkDriver has a finding for each setting that stands in the way of native mode,
// or else one for the mode to expect.
func checkDriver(i device.Interface) (list []Finding) {
	for _, o := range i.Obstacles {
		f := finding("native", Fail, "%s, so it refuses native XDP", o.Cause)
		if o.Command != "" {
			f = f.fix("sudo %s", o.Command)
		}
		list = append(list, f)
	}
	if list != nil {
		return list
	}
	return []Finding{checkMode(i)}
}

func checkMode(i device.Interface) Finding {
	const check = "driver"
	switch t := i.Traits; {
	case t.Native == nic.Unknown && (i.Virtual || i.KnownNative):
		return finding(check, OK, "%s: native XDP is expected, though this kernel does not say", i.Driver)
	case t.Native == nic.Unknown:
		return finding(check, Warn, "%s: this kernel does not say whether it has native XDP; without that, only PathXDP gets AF_XDP", i.Driver)
	case t.Native == nic.No:
		return finding(check, Fail, "%s has no native XDP; PathXDP gets generic mode, which slows the interface's other traffic", i.Driver)
	case fastpath.LosesInZeroCopy(t):
		return finding(check, OK, "%s: native XDP, in copy mode: as a module it can lose datagrams in zero-copy", i.Driver)
	case t.ZeroCopy == nic.Yes:
		return finding(check, OK, "%s: native XDP, and it advertises zero-copy", i.Driver)
	}
	return finding(check, OK, "%s: native XDP, in copy mode", i.Driver)
}

func checkMTU(i device.Interface) Finding {
	const check = "mtu"
	var f Finding
	switch t := i.Traits; {
	case i.Device.MTU > fastpath.PageMTU && !i.KnownNative && t.Native != nic.No && t.MultiBuffer != nic.Yes && i.Device.Kind != "veth":
		f = finding(check, Warn, "%d, and %s does not advertise multi-buffer XDP: it may refuse the program", i.Device.MTU, i.Driver)
	case i.Device.MTU > i.MaxMTU:
		f = finding(check, Warn, "%d: the kernel carries packets over %d bytes", i.Device.MTU, i.MaxMTU)
	default:
		return finding(check, OK, "%d", i.MTU)
	}
	return f.fix("sudo ip link set %s mtu 1500", advice.Quote(i.Device.Name))
}

// checkDeferral tells whether a NIC keeps its interrupts off while a receiver polls.
// Neither setting is a fault.
func checkDeferral(i device.Interface, deferred bool) Finding {
	const check = "busy-poll"
	if deferred {
		return finding(check, OK, "interrupts are deferred, so a receiver with BusyPoll keeps them off")
	}
	path := func(file string) string { return advice.Quote("/sys/class/net/" + i.Device.Name + "/" + file) }
	return finding(check, OK, "for BusyPoll only: deferring interrupts raises its rate, and delays all traffic by up to 200 µs while nobody polls").
		fix("sudo sh -c %s", advice.Quote("echo 2 >"+path("napi_defer_hard_irqs")+"; echo 200000 >"+path("gro_flush_timeout")))
}
