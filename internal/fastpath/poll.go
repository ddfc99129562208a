package fastpath

import "os"

// Veth reports whether the device is one end of a veth pair.
func (l *Lease) Veth() bool { return l.device.link.Kind == "veth" }

// Device returns the name and the MAC of the interface that has the program, as they
// were when it was attached.
func (l *Lease) Device() (name string, mac [6]byte) { return l.device.link.Name, l.device.link.MAC }

// Lease returns the lease that r belongs to, and the number of its queue.
func (r *Receiver) Lease() (l *Lease, queue int) { return r.lease, r.queue.id }

// PassOne leaves to the kernel the next datagram that would go to the lease's ring on
// that queue.
func (l *Lease) PassOne(queue int) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.released {
		return os.ErrClosed
	}
	return l.device.program.PassOne(l.base(), queue)
}
