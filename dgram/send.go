package dgram

import (
	"context"
	"fmt"
	"net"
	"net/netip"

	"github.com/xdpfab/xdpfab/internal/cq"
	"github.com/xdpfab/xdpfab/internal/layer"
)

// Send copies p and queues it for the peer. It either returns an error, and the
// datagram was not accepted, or a seq, counted from 1, and the datagram gets
// exactly one outcome: a failure always yields a Completion.
//
// It waits for room unless flags has DontWait, and refuses more than
// Info().MaxPayload with EMSGSIZE.
func (e *Endpoint) Send(p []byte, flags Flags) (seq uint64, err error) {
	if !e.allows(flags) {
		return 0, e.refuse(e.explain(flags))
	}
	if seq, err = e.c.Send(p, layer.Flags(flags)); err != nil {
		return 0, e.fail("write", err)
	}
	return seq, nil
}

// SendBatch is Send for each of ps under one lock, all but the last with More.
// It accepts the first n, and returns the seq of the last of those; the seqs are
// consecutive unless another goroutine sends while this one waits for room, or
// during a batch of 128 packets or more on an accepted endpoint.
func (e *Endpoint) SendBatch(ps [][]byte, flags Flags) (n int, last uint64, err error) {
	if !e.allows(flags) {
		return 0, 0, e.refuse(e.explain(flags))
	}
	n, last, err = e.c.SendBatch(ps, layer.Flags(flags))
	return n, last, e.fail("write", err)
}

// SendTo is Send with an address. A connected endpoint takes only its own peer.
func (e *Endpoint) SendTo(p []byte, to netip.AddrPort, flags Flags) (seq uint64, err error) {
	if !e.allows(flags) {
		return 0, e.refuse(e.explain(flags))
	}
	if seq, err = e.replier.Reply(p, to, layer.Flags(flags), netip.Addr{}, 0); err != nil {
		return 0, e.wrap("write", to, err)
	}
	return seq, nil
}

// SendMsg sends m.Data to m.Peer from m.Local, so a received Message is its own
// reply address. The ECN bits of a received Message are not sent.
func (e *Endpoint) SendMsg(m Message, flags Flags) (seq uint64, err error) {
	if !e.allows(flags) {
		return 0, e.refuse(e.explain(flags))
	}
	ecn := m.ECN
	if m.arrived.Received() {
		ecn = 0
	}
	if ecn > 3 {
		return 0, e.refuse(invalid(fmt.Sprintf("Message.ECN is %d: it has two bits, use 0 to 3", m.ECN)))
	}
	if seq, err = e.replier.Reply(m.Data, m.Peer, layer.Flags(flags), m.Local, ecn); err != nil {
		return 0, e.wrap("write", m.Peer, err)
	}
	return seq, nil
}

// Write sends p to the peer at once. Like *net.UDPConn, it leaves an oversize
// datagram to the kernel to fragment, and returns a pending ICMP error.
func (e *Endpoint) Write(p []byte) (int, error) {
	if _, err := e.c.Send(p, layer.AsSocket); err != nil {
		return 0, e.fail("write", err)
	}
	return len(p), nil
}

// WriteTo is Write with an address, which must be a *net.UDPAddr. A connected
// endpoint takes only its own peer.
func (e *Endpoint) WriteTo(p []byte, addr net.Addr) (int, error) {
	to, err := addrPort(addr)
	if err != nil {
		return 0, e.refuse(err)
	}
	return e.WriteToUDPAddrPort(p, to)
}

// WriteToUDPAddrPort is WriteTo without allocation.
func (e *Endpoint) WriteToUDPAddrPort(p []byte, to netip.AddrPort) (int, error) {
	if _, err := e.replier.Reply(p, to, layer.AsSocket, netip.Addr{}, 0); err != nil {
		return 0, e.wrap("write", to, err)
	}
	return len(p), nil
}

func addrPort(addr net.Addr) (netip.AddrPort, error) {
	a, ok := addr.(*net.UDPAddr)
	if !ok || a == nil || a.Port < 0 || a.Port > 0xffff {
		return netip.AddrPort{}, invalid(fmt.Sprintf("address %v is no UDP address: pass a *net.UDPAddr", addr))
	}
	return a.AddrPort(), nil
}

// Flush hands over what More has queued. It never waits for the network, and
// makes no system call when nothing is queued. What it cannot push now goes out
// later unaided.
func (e *Endpoint) Flush() { e.c.Flush() }

// Completions moves waiting completions to buf and returns their number.
// It never blocks.
func (e *Endpoint) Completions(buf []Completion) int {
	return e.c.Completions().Take(len(buf), func(i int, c cq.Entry) { buf[i] = Completion(c) })
}

// WaitCompletions flushes, then waits for at least one completion. After Close
// it returns those that are left, and then net.ErrClosed.
func (e *Endpoint) WaitCompletions(ctx context.Context, buf []Completion) (int, error) {
	e.c.Flush()
	if len(buf) == 0 {
		return 0, e.fail("wait", invalid("the buffer is empty: give it room for one completion or more"))
	}
	for {
		if n := e.Completions(buf); n > 0 {
			return n, nil
		}
		if err := e.c.Completions().Wait(ctx); err != nil {
			return 0, e.fail("wait", err)
		}
	}
}

const allLevels = TransmitComplete | DeliveryComplete | CommitComplete

func (e *Endpoint) allows(flags Flags) bool {
	level := flags &^ (More | DontWait)
	return level&^e.levels == 0 && level&(level-1) == 0
}

func (e *Endpoint) explain(flags Flags) error {
	level := flags &^ (More | DontWait)
	switch {
	case level&^allLevels != 0:
		return invalid(fmt.Sprintf("unknown flags %#x: use More, DontWait and one completion level", uint64(level&^allLevels)))
	case level&(level-1) != 0:
		return invalid("two completion levels: ask for one")
	}
	return invalid("DeliveryComplete and CommitComplete need Config.Framed at both ends")
}

// refuse fails a send before the layer sees it. Every failed send flushes.
func (e *Endpoint) refuse(err error) error {
	e.c.Flush()
	return e.fail("write", err)
}

// sendSegments returns how many bytes of p, cut into datagrams of that size, it could
// send as GSO batches.
func (e *Endpoint) sendSegments(p []byte, size int, to layer.Dest) int {
	if c, ok := e.c.(layer.Segmenter); ok && size > 0 && to.Control == nil {
		return c.SendSegments(p, size, to)
	}
	return 0
}
