package nettest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"

	"github.com/xdpfab/xdpfab/testenv"
)

// TxDropped is the kernel's count of packets that were dropped on their way out
// through l. On veth it includes those that the other end refused.
func TxDropped(t testing.TB, l *testenv.Link) uint64 {
	t.Helper()
	dev, err := l.Host.Netlink().LinkByIndex(l.Index)
	Check(t, err)
	return dev.Attrs().Statistics.TxDropped
}

// Detach takes this process's XDP program off l, as an operator does with
// bpftool link detach.
func Detach(t testing.TB, l *testenv.Link) {
	t.Helper()
	dev, err := l.Host.Netlink().LinkByIndex(l.Index)
	Check(t, err)
	xdp := dev.Attrs().Xdp
	if xdp == nil || !xdp.Attached {
		t.Fatalf("%s has no XDP program", l.Name)
	}
	// Only this process's descriptors are searched, so no other link is ever opened.
	paths, err := filepath.Glob("/proc/self/fdinfo/*")
	Check(t, err)
	ours := regexp.MustCompile(fmt.Sprintf(`(?s)link_type:\txdp\nlink_id:\t(\d+)\n.*prog_id:\t%d\n.*ifindex:\t%d\n`, xdp.ProgId, l.Index))
	for _, path := range paths {
		info, _ := os.ReadFile(path) // the descriptor may be closed by now
		if m := ours.FindSubmatch(info); m != nil {
			id, err := strconv.ParseUint(string(m[1]), 10, 32)
			Check(t, err)
			attachment, err := link.NewFromID(link.ID(id))
			Check(t, err)
			Check(t, errors.Join(attachment.Detach(), attachment.Close()))
			return
		}
	}
	t.Fatalf("the XDP program on %s is not this process's", l.Name)
}

// KeepPolling turns GRO on, so that l keeps its receive queue when an XDP program
// is detached. Otherwise veth frees that queue, and counts none of the frames in it.
func KeepPolling(t testing.TB, l *testenv.Link) {
	t.Helper()
	Check(t, l.SetFeature("rx-gro", true))
}

// FilterSources sets rp_filter=2 in h and adds the rule "fwmark 5 table 100". Only
// the kernel can then judge IPv4 sources, until undo removes the rule.
func FilterSources(t testing.TB, h *testenv.Host) (undo func()) {
	t.Helper()
	rule := netlink.NewRule()
	rule.Family, rule.Mark, rule.Table, rule.Priority = netlink.FAMILY_V4, 5, 100, 100
	Check(t, h.Sysctl("ipv4/conf/all/rp_filter", "2"))
	Check(t, h.Netlink().RuleAdd(rule))
	return func() { Check(t, h.Netlink().RuleDel(rule)) }
}
