// Package nic asks the driver of an interface, in the calling thread's network
// namespace, what it is and offers. Each question may wait for the RTNL lock.
package nic

import (
	"github.com/safchain/ethtool"
)

// Driver is what ethtool says of an interface.
type Driver struct {
	Name          string
	RX, TX, MaxRX int // queues
}

// Inspect describes the driver of the named interface. One that won't say has one queue.
func Inspect(name string) Driver {
	d := Driver{RX: 1, TX: 1, MaxRX: 1}
	tool, err := ethtool.NewEthtool()
	if err != nil {
		return d
	}
	defer tool.Close()
	d.Name, _ = tool.DriverName(name)
	if c, err := tool.GetChannels(name); err == nil {
		d.RX, d.TX = max(int(c.RxCount+c.CombinedCount), 1), max(int(c.TxCount+c.CombinedCount), 1)
		d.MaxRX = max(d.RX, int(c.MaxRx+c.MaxCombined))
	}
	return d
}
