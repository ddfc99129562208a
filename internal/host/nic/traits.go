package nic

import (
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink"
)

// Answer is the result of a question that not every kernel takes.
type Answer uint8

// The answers.
const (
	Unknown Answer = iota
	No
	Yes
)

// Traits are what decides whether a driver takes an XDP program, and in which mode.
type Traits struct {
	Driver
	Native, ZeroCopy, MultiBuffer Answer // as advertised
	LRO, HardwareGRO              bool
	// RxBuffer is the size of an RX buffer, or 0 if the driver won't say. HeaderSplit says
	// that headers get buffers of their own.
	RxBuffer    int
	HeaderSplit bool
	// VF is the virtual function that carries the traffic of an hv_netvsc, or "".
	VF string
	// Node is the NUMA node of the device, or -1.
	Node int
}

// Describe asks more than Inspect does, and takes longer.
func Describe(name string, index int) Traits {
	t := Traits{Driver: Inspect(name), Node: -1}
	if features := Features(index); features != nil {
		has := func(feature string) Answer {
			if slices.Contains(features, feature) {
				return Yes
			}
			return No
		}
		t.Native = has(FeatureRedirect)
		t.ZeroCopy = has(FeatureZeroCopy)
		t.MultiBuffer = has(FeatureMultiBuffer)
	}
	if t.Name == HyperV {
		t.VF = Lower(index)
	}
	offloads := activeOffloads(index)
	t.LRO = slices.Contains(offloads, "rx-lro")
	t.HardwareGRO = slices.Contains(offloads, "rx-gro-hw")
	t.RxBuffer, t.HeaderSplit = rxBuffers(index)
	tool, err := openEthtool(name)
	if err != nil {
		return t
	}
	defer tool.close()
	_, bus := tool.driver()
	// By its bus address, since /sys/class/net may show another namespace.
	if text, err := os.ReadFile("/sys/bus/pci/devices/" + bus + "/numa_node"); err == nil {
		if node, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil {
			t.Node = node
		}
	}
	return t
}

// HyperV is the driver of the synthetic NIC of Hyper-V and Azure.
const HyperV = "hv_netvsc"

// Lower returns the name of an interface whose master has this index, or "".
func Lower(index int) string {
	links, _ := netlink.LinkList() // an interrupted dump still has its links
	for _, l := range links {
		if l.Attrs().MasterIndex == index {
			return l.Attrs().Name
		}
	}
	return ""
}
