package doctor

import (
	"slices"
	"strings"

	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/host"
	"github.com/xdpfab/xdpfab/internal/host/device"
)

// examineBond has each member's findings under its name. One that rules AF_XDP out is only
// a warning if an active member is without such, as the kernel then carries just a part.
func examineBond(i device.Interface, p process) []Finding {
	var list []Finding
	var served bool
	total := i
	total.LeastMemory, total.LeastZeroCopy, total.FullMemory = 0, 0, 0
	for _, m := range i.Members {
		own := examineDevice(m)
		served = served || m.Device.Member.Active && !slices.ContainsFunc(own, func(f Finding) bool { return f.Status == Fail })
		for _, f := range own {
			f.Detail = m.Device.Name + ": " + f.Detail
			list = append(list, f)
		}
		if m.Refusal == nil {
			total.LeastMemory += m.LeastMemory
			total.LeastZeroCopy += m.LeastZeroCopy
			total.FullMemory += m.FullMemory
		}
	}
	for at := range list {
		if served && list[at].Status == Fail {
			list[at].Status = Warn
		}
	}
	return slices.Concat([]Finding{checkBond(i)}, list, []Finding{checkMemory(total, p.memlock)})
}

func checkBond(i device.Interface) Finding {
	const check = "bond"
	var members []string
	for _, m := range i.Members {
		state := "standby"
		if !m.Device.Carrier {
			state = "no carrier"
		} else if m.Device.Member.Active {
			state = "active"
		}
		members = append(members, m.Device.Name+" ("+state+")")
	}
	settings, list := i.Over.Bond, strings.Join(members, ", ")
	if settings.Mode == host.LACP && !settings.Policy.Known() {
		return finding(check, Warn, "%v over %s: the kernel has to send, as only it knows which member the hash policy %v chooses", settings.Mode, list, settings.Policy).
			fix("sudo ip link set %s type bond xmit_hash_policy layer3+4", advice.Quote(i.Over.Name))
	}
	return finding(check, OK, "%v over %s", settings.Mode, list)
}
