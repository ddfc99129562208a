package nettest

import (
	"testing"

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
