// Package vm tests the library on NIC drivers and older kernels, by booting
// Debian's kernels under QEMU's software emulation with ./guest as init.
package vm

import (
	"fmt"
	"slices"
	"strings"

	"github.com/xdpfab/xdpfab/internal/test/vm/rig"
)

type kernel struct {
	name     string
	suite    string // whose linux-image-amd64 it is
	zeroCopy bool   // its virtio-net and igb offer zero-copy
}

type nic struct {
	name   string
	device string // QEMU's name and options
	member string // the same, for the member of a bond
	queues int    // of the tap
	native bool   // the driver has XDP
}

var kernels = []kernel{
	{"6.1", "bookworm", false},
	{"6.12", "trixie", false},
	{"newest", "trixie-backports", true},
}

// virtioMember has a speed, without which LACP leaves a link out.
const virtioMember = "virtio-net-pci,disable-legacy=on,iommu_platform=on,speed=1000,duplex=full"

var nics = []nic{
	// The driver starts with a queue per CPU and adds the other two on attach.
	// Zero-copy needs the DMA API, which iommu_platform turns on.
	{"virtio-net", "virtio-net-pci,disable-legacy=on,iommu_platform=on,mq=on,vectors=10", virtioMember, 4, true},
	{"igb", "igb", "igb", 1, true},
	{"e1000e", "e1000e", "", 1, false},
}

var modules = []string{
	"virtio_pci", "virtio_net", "igb", "e1000e", "veth", "8021q", "bonding", "cls_u32", "sch_ingress",
	// On older kernels nf_tables needs a CRC that it does not name as a dependency.
	"crc32c_generic", "nf_tables", "nft_ct", "nf_conntrack_netlink", "nfnetlink_hook",
}

// Run is one boot: a kernel, a NIC, and the mode that Info must show on it.
type Run struct {
	kernel kernel
	nic    nic
	mode   rig.Mode
}

// String returns a name such as "6.1/igb/copy".
func (r Run) String() string { return r.kernel.name + "/" + r.nic.name + "/" + string(r.mode) }

// Matrix returns every run.
func Matrix() []Run {
	var runs []Run
	for _, k := range kernels {
		for _, n := range nics {
			switch {
			case !n.native:
				runs = append(runs, Run{k, n, rig.Generic})
			case k.zeroCopy:
				runs = append(runs, Run{k, n, rig.ZeroCopy}, Run{k, n, rig.Copy})
			default:
				runs = append(runs, Run{k, n, rig.Copy})
			}
		}
	}
	return runs
}

// Select returns the runs that match any of the patterns, or all without one.
// A pattern is one or more parts of a run's name, such as "igb" or "6.1/copy".
func Select(patterns []string) ([]Run, error) {
	all := Matrix()
	if len(patterns) == 0 {
		return all, nil
	}
	for _, p := range patterns {
		if !slices.ContainsFunc(all, func(r Run) bool { return r.matches(p) }) {
			return nil, fmt.Errorf("no run matches %q: -list shows them", p)
		}
	}
	return slices.DeleteFunc(all, func(r Run) bool { return !slices.ContainsFunc(patterns, r.matches) }), nil
}

func (r Run) matches(pattern string) bool {
	parts := strings.Split(r.String(), "/")
	return !slices.ContainsFunc(strings.Split(pattern, "/"), func(p string) bool { return !slices.Contains(parts, p) })
}
