package dgram

import (
	"net"
	"net/netip"
	"unsafe"

	"github.com/xdpfab/xdpfab/internal/layer"
)

// recvBatch bounds one Recv, so that queues take turns.
const recvBatch = 64

// Recv waits for one datagram, then lends fn a bounded batch, one call each,
// and returns their number. fn may send and may call Close; it may not receive.
// Concurrent calls work on different queues. If fn panics, the rest of the batch
// counts as Dropped, or as Lost on a framed endpoint.
func (e *Endpoint) Recv(fn func(Message)) (int, error) {
	if fn == nil {
		return 0, e.fail("read", errNilFunc)
	}
	loan, err := e.c.Receive(recvBatch)
	if err != nil {
		return 0, e.fail("read", err)
	}
	return lend(loan, fn), nil
}

// TryRecv is Recv that never waits: it returns 0 and nil if nothing is there, after
// a flush. So one loop can serve several endpoints. On the fast path, finding
// nothing makes no system call, except amid a stream that is polled. So what the
// kernel socket carries shows a moment late.
func (e *Endpoint) TryRecv(fn func(Message)) (int, error) {
	if fn == nil {
		return 0, e.fail("read", errNilFunc)
	}
	loan, err := e.c.TryReceive(recvBatch)
	if loan == nil {
		return 0, e.fail("read", err)
	}
	return lend(loan, fn), nil
}

var errNilFunc = invalid("fn is nil: pass the function that takes each message")

// lend takes a layer.Message for a Message, as copying it field by field would stall
// the CPU. A test compares their layouts.
func lend(loan layer.Loan, fn func(Message)) int {
	ms := loan.Messages()
	given := 0
	defer func() {
		if given < len(ms) {
			loan.Forfeit(len(ms) - given)
		}
		loan.Return()
	}()
	for i := range ms {
		given = i + 1
		if ms[i].ECN != 0 { // for SendMsg, to which it matters only then
			ms[i].Stamp.MarkReceived()
		}
		fn(*(*Message)(unsafe.Pointer(&ms[i])))
	}
	return len(ms)
}

// Read copies the next datagram to p. Like a UDP socket, it discards the part
// that does not fit. With an empty p it returns at once, and takes nothing.
func (e *Endpoint) Read(p []byte) (int, error) {
	if len(p) == 0 {
		if e.closed.Load() {
			return 0, e.fail("read", net.ErrClosed)
		}
		return 0, nil
	}
	n, _, err := e.reader.Read(p)
	if err != nil {
		return 0, e.fail("read", err)
	}
	return n, nil
}

// ReadFrom is Read that also returns the source, a *net.UDPAddr.
func (e *Endpoint) ReadFrom(p []byte) (int, net.Addr, error) {
	n, from, err := e.ReadFromUDPAddrPort(p)
	return n, udpAddr(from), err
}

// ReadFromUDPAddrPort is ReadFrom without allocation.
func (e *Endpoint) ReadFromUDPAddrPort(p []byte) (int, netip.AddrPort, error) {
	n, from, err := e.reader.Read(p)
	if err != nil {
		return 0, from, e.fail("read", err)
	}
	return n, from, nil
}

// Commit tells a framed peer that the message with this Message.Seq has been
// dealt with, which completes a send that asked for CommitComplete.
// On a plain endpoint it is EINVAL.
//
// It does nothing for a message that did not ask for it, so a receiver can call it for
// all. A seq that was never received is EINVAL.
func (e *Endpoint) Commit(seq uint64) error { return e.fail("commit", e.c.Commit(seq)) }
