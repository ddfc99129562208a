// Package nic asks the driver of an interface, in the calling thread's network
// namespace, what it is and offers. Each question may wait for the RTNL lock.
package nic

import (
	"sync"

	"github.com/safchain/ethtool"
)

// Driver is what ethtool says of an interface.
type Driver struct {
	Name          string
	RX, TX, MaxRX int // queues
	// MaxTX is the most TX queues. Combined says that they come in pairs with RX queues.
	MaxTX    int
	Combined bool
	RxRing   int // the frames that an RX queue holds, or 0 if it won't say
}

// Inspect describes the driver of the named interface. One that won't say has one queue.
func Inspect(name string) Driver {
	d := Driver{RX: 1, TX: 1, MaxRX: 1, MaxTX: 1}
	tool, err := ethtool.NewEthtool()
	if err != nil {
		return d
	}
	defer tool.Close()
	onFixedStack(func() {
		d.Name, _ = tool.DriverName(name)
		if c, err := tool.GetChannels(name); err == nil {
			d.RX, d.TX = max(int(c.RxCount+c.CombinedCount), 1), max(int(c.TxCount+c.CombinedCount), 1)
			d.MaxRX = max(d.RX, int(c.MaxRx+c.MaxCombined))
			d.MaxTX, d.Combined = max(d.TX, int(c.MaxTx+c.MaxCombined)), c.CombinedCount > 0
		}
		if ring, err := tool.GetRing(name); err == nil {
			d.RxRing = int(ring.RxPending)
		}
	})
	return d
}

// onFixedStack runs fn where the runtime has no cause to move the stack. Package
// ethtool hands the kernel addresses of stack variables as integers, which a move
// would leave behind. A new goroutine with this frame has a stack of 128 KiB: too
// full to be shrunk, and with room for all that fn needs.
func onFixedStack(fn func()) {
	var done sync.WaitGroup
	done.Go(func() {
		var ballast [72 << 10]byte
		fn()
		touch(&ballast)
	})
	done.Wait()
}

//go:noinline
func touch(*[72 << 10]byte) {}
