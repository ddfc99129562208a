// Package nic asks the driver of an interface, in the calling thread's network
// namespace, what it is and offers. Each question may wait for the RTNL lock.
package nic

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
	tool, err := openEthtool(name)
	if err != nil {
		return d
	}
	defer tool.close()
	d.Name, _ = tool.driver()
	if c, err := tool.channels(); err == nil {
		d.RX = max(int(c.rx+c.combined), 1)
		d.TX = max(int(c.tx+c.combined), 1)
		d.MaxRX = max(d.RX, int(c.maxRX+c.maxCombined))
		d.MaxTX = max(d.TX, int(c.maxTX+c.maxCombined))
		d.Combined = c.combined > 0
	}
	if r, err := tool.rings(); err == nil {
		d.RxRing = int(r.rx)
	}
	return d
}
