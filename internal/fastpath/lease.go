package fastpath

import (
	"cmp"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/batch"
	"github.com/xdpfab/xdpfab/bpf"
	"github.com/xdpfab/xdpfab/xdp"
)

// Lease is one endpoint's share of a port.
type Lease struct {
	Mode
	RX       []*Receiver // one for each queue
	TX       batch.Ring
	MaxFrame int // the longest that TX takes

	port   *port
	slot   int
	quota  int
	sender *sender
	link   int // what the endpoint uses: the device, or a VLAN on it
	vlan   uint16
	rules  []bpf.Rule // guarded by the port

	mu      sync.Mutex
	dropped uint64 // as at Release
	closed  bool
}

// Receiver is a lease's RX socket on one queue. It has one user at a time.
type Receiver struct {
	Ring   *xdp.Ring[xdp.Desc]
	Mem    []byte // what the descriptors point into
	FD     int
	socket *xdp.Socket
	queue  *queue
}

// Refill releases the ring's entries from one index to another, with their frames.
func (r *Receiver) Refill(from, to uint32) { r.queue.refill(r.Ring, from, to) }

func (p *port) lend(r Request) (*Lease, error) {
	l := &Lease{
		Mode: p.mode, port: p, slot: slices.Index(p.leases, nil), quota: cmp.Or(r.RxRing, p.plan.rx),
		link: r.Link.Index, vlan: r.Link.VLAN,
	}
	if q := p.queues[0]; l.slot >= 0 && q.claimed+l.quota <= q.cap {
		l.sender = p.newSender(l.slot, cmp.Or(r.TxRing, p.plan.tx))
	}
	if l.sender == nil {
		return nil, advice{unix.ENOBUFS, fmt.Sprintf(
			"%s has room for %d endpoints with RxRing %d and TxRing %d, and none left for this one: raise Config.Endpoints on the first that opens (and `ulimit -l`), or use the kernel path",
			r.Link.Name, p.plan.endpoints, p.plan.rx, p.plan.tx)}
	}
	for _, q := range p.queues {
		q.claim(l.quota)
	}
	if err := l.open(); err != nil {
		l.close()
		return nil, err
	}
	p.leases[l.slot] = l
	return l, nil
}

// newSender spreads the leases over the TX queues.
func (p *port) newSender(slot, frames int) *sender {
	for i := range p.plan.txQueues {
		q := p.queues[(slot+i)%p.plan.txQueues]
		if first := q.lendFrames(frames); first >= 0 {
			return &sender{host: p.host, queue: q, first: first, done: q.done[first:][:frames], inPlace: p.mode.ZeroCopy || p.mode.inPlace}
		}
	}
	return nil
}

func (l *Lease) open() error {
	p, s := l.port, l.sender
	if err := s.open(); err != nil {
		return err
	}
	size := p.plan.frameSize
	_, l.MaxFrame = p.maxFrames()
	l.TX = batch.Ring{
		Device: s, Interface: l.link, Frames: s.queue.umem.Mem[s.first*size:][:len(s.done)*size], Addr: uint64(s.first * size),
		FrameSize: size, ZeroCopy: p.mode.ZeroCopy, Exact: KernelAtLeast(6, 18),
	}
	for i, q := range p.queues {
		socket, err := q.umem.OpenRX(l.quota)
		if err != nil {
			return err
		}
		l.RX = append(l.RX, &Receiver{Ring: socket.Ring, Mem: q.umem.Mem, FD: socket.FD(), socket: socket, queue: q})
		if err := p.program.Register(l.slot*p.stride+i, socket.FD()); err != nil {
			return err
		}
	}
	return nil
}

// Dropped counts the frames that found no room.
func (l *Lease) Dropped() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.closed {
		l.dropped = 0
		for _, r := range l.RX {
			n, _ := r.socket.Dropped()
			l.dropped += n
		}
	}
	return l.dropped
}

// Release ends the lease, and detaches if it is the last. Call it once, after
// the last use of RX and TX.
func (l *Lease) Release() {
	l.Dropped()
	l.mu.Lock()
	l.closed = true
	l.mu.Unlock()

	p := l.port
	p.mu.Lock()
	p.leases[l.slot] = nil
	l.close()
	if p.idle() {
		p.close()
	}
	p.mu.Unlock()
	p.forget()
}

func (l *Lease) close() {
	p := l.port
	l.unsteer(nil)
	for i := range l.RX {
		_ = p.program.Unregister(l.slot*p.stride + i)
	}
	var all sync.WaitGroup
	all.Go(l.sender.close)
	if !p.idle() {
		// That close waits out an RCU grace period, after which nothing more
		// arrives, and the others get back every frame that was left unread.
		all.Wait()
		for _, r := range l.RX {
			r.Refill(r.Ring.Consumed(), r.Ring.Produced())
		}
	}
	for _, r := range l.RX {
		all.Go(func() { _ = r.socket.Close() })
	}
	all.Wait()
	for _, q := range p.queues {
		q.claim(-l.quota)
	}
	l.sender.queue.markLent(l.sender.first, len(l.sender.done), false)
}
