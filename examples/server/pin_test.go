package main

import (
	"testing"

	"github.com/cilium/ebpf/link"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestRestartsWithPinNeverDetach(t *testing.T) {
	var first uint32
	restartUnderLoad(t, func(l *testenv.Link) {
		// A link has a new ID after a detach, however brief.
		if id := attachment(t, l); first == 0 {
			first = id
		} else if id != first {
			t.Fatalf("the attachment %d was replaced by %d", first, id)
		}
	}, "-pin", "$BPF/server")
}

// attachment returns the ID of the bpf_link that holds l's program.
func attachment(t *testing.T, l *testenv.Link) uint32 {
	t.Helper()
	dev, err := l.Host.Netlink().LinkByIndex(l.Index)
	nettest.Check(t, err)
	var links link.Iterator
	defer links.Close()
	for links.Next() {
		if info, err := links.Link.Info(); err == nil && info.XDP() != nil && info.XDP().Ifindex != 0 && uint32(info.Program) == dev.Attrs().Xdp.ProgId {
			return uint32(info.ID)
		}
	}
	t.Fatalf("no program is attached (%v)", links.Err())
	return 0
}
