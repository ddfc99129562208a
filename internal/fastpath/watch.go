package fastpath

import (
	"context"
	"fmt"
	"time"
)

// lookInterval bounds how long a detach and new queues go unseen, as the kernel
// announces neither.
const lookInterval = time.Second

// watch follows the host for all leases, until the last has gone.
func (d *device) watch() {
	look := time.NewTicker(lookInterval)
	defer look.Stop()
	refused := 0 // a number of queues that could not be had
	for {
		changed := d.host.Changed.Next()
		var rested <-chan time.Time
		for _, f := range d.filters.list() {
			// Lease.Sources tells of a failure, and the next look tries again.
			again, _ := d.update(f)
			if again != nil {
				rested = again
			}
		}
		select {
		case <-d.stopped:
			return
		case <-changed:
		case <-rested:
		case <-look.C:
			if d.stillAttached() {
				refused = d.grow(refused)
			}
		}
	}
}

// stillAttached waits for the kernel. If that gives no answer, the program counts as attached.
func (d *device) stillAttached() bool {
	if attached, err := d.guard.attached(); attached || err != nil {
		return true
	}
	d.host.Sync() // so that a deletion is known as such
	if !d.detached.Swap(true) {
		d.end()
		d.host.Changed.Notify()
	}
	return false
}

// grow opens the queues that the interface has gained. refused is the number of queues
// at which that last failed, and is not tried again. grow returns its new value.
func (d *device) grow(refused int) int {
	have, _ := d.pool.state()
	sizes := d.pool.plan
	_ = d.host.Do(func() error {
		driver := inspect(d.name())
		d.pool.followRing(driver.RxRing)
		sizes.queues = min(driver.RX, d.stride, sizes.mostQueues)
		if sizes.queues == refused {
			return nil
		}
		if sizes.queues <= len(have) {
			refused = 0
			d.pool.extend(nil, "")
			return nil
		}
		var queues []*queue
		err := sizes.check(memoryLimits())
		if err == nil {
			queues, err = d.openQueues(context.Background(), sizes, len(have), driver.TX-sizes.driversTX)
		}
		if err != nil {
			refused = sizes.queues
			d.pool.extend(nil, fmt.Sprintf("the kernel receives for the queues from %d on: %v", len(have), explain(err, d.name())))
		} else {
			d.pool.extend(queues, "")
		}
		d.host.Changed.Notify()
		return nil
	})
	return refused
}
