// Package capture records what passes through a carrier as a pcap stream.
package capture

import (
	"cmp"
	"errors"
	"io"
	"net/netip"
	"time"

	"github.com/xdpfab/xdpfab/internal/carrier"
	"github.com/xdpfab/xdpfab/internal/packet"
)

const (
	defaultTTL = 64
	// grace is the least time that the writer gets to finish. Without any, a
	// healthy writer would lose the end of every aborted conversation.
	grace = 250 * time.Millisecond
)

type recorder struct {
	carrier.Carrier
	out      *stream
	tos, ttl uint8
}

// Wrap returns a carrier that records in w each datagram that inner accepts for
// sending or receives. The IP and UDP headers are made up from the addresses, and for sent
// datagrams from tos and ttl.
//
// Traffic never waits for w. If w fails or falls behind, Close and Abort say so.
func Wrap(inner carrier.Carrier, w io.Writer, tos, ttl uint8) (carrier.Carrier, error) {
	out, err := newStream(w)
	if err != nil {
		return nil, err
	}
	return &recorder{Carrier: inner, out: out, tos: tos, ttl: cmp.Or(ttl, defaultTTL)}, nil
}

func (r *recorder) Send(p []byte, flags carrier.Flags) (uint64, error) {
	at := time.Now() // before the send, so that no reply gets an earlier time
	seq, err := r.Carrier.Send(p, flags)
	if err == nil {
		r.sent(at, carrier.Dest{}, p)
	}
	return seq, err
}

func (r *recorder) SendTo(p []byte, to carrier.Dest, flags carrier.Flags) (uint64, error) {
	at := time.Now()
	seq, err := r.Carrier.SendTo(p, to, flags)
	if err == nil {
		r.sent(at, to, p)
	}
	return seq, err
}

func (r *recorder) SendBatch(ps [][]byte, flags carrier.Flags) (int, uint64, error) {
	at := time.Now()
	n, last, err := r.Carrier.SendBatch(ps, flags)
	r.sent(at, carrier.Dest{}, ps[:n]...)
	return n, last, err
}

func (r *recorder) sent(at time.Time, to carrier.Dest, ps ...[]byte) {
	local, peer := r.Addrs()
	peer = cmp.Or(to.Peer, peer)
	if to.Local.IsValid() && !to.Local.IsMulticast() {
		local = netip.AddrPortFrom(to.Local, local.Port())
	}
	h := packet.NewHeader(packet.Flow{Src: inFamilyOf(peer, local), Dst: peer, TOS: r.tos, TTL: r.ttl})
	for _, p := range ps {
		r.out.add(at, &h, p, to.ECN)
	}
}

func (r *recorder) Receive(limit int) (carrier.Loan, error) {
	return r.received(r.Carrier.Receive(limit))
}

func (r *recorder) TryReceive(limit int) (carrier.Loan, error) {
	return r.received(r.Carrier.TryReceive(limit))
}

func (r *recorder) received(loan carrier.Loan, err error) (carrier.Loan, error) {
	if loan == nil {
		return nil, err
	}
	at := time.Now()
	bound, _ := r.Addrs()
	for _, m := range loan.Messages() {
		local := netip.AddrPortFrom(cmp.Or(m.Local, bound.Addr()), bound.Port())
		h := packet.NewHeader(packet.Flow{Src: m.Peer, Dst: inFamilyOf(m.Peer, local), TTL: defaultTTL})
		r.out.add(at, &h, m.Data, m.ECN)
	}
	return loan, nil
}

// inFamilyOf gives a dual-stack endpoint's wildcard address the peer's family.
func inFamilyOf(peer, local netip.AddrPort) netip.AddrPort {
	switch is4 := peer.Addr().Unmap().Is4(); {
	case is4 == local.Addr().Unmap().Is4():
		return local
	case is4:
		return netip.AddrPortFrom(netip.IPv4Unspecified(), local.Port())
	}
	return netip.AddrPortFrom(netip.IPv6Unspecified(), local.Port())
}

func (r *recorder) Close(linger time.Duration) error {
	deadline := time.Now().Add(linger)
	err := r.Carrier.Close(linger)
	return errors.Join(err, r.out.close(max(time.Until(deadline), grace)))
}

func (r *recorder) Abort() error {
	err := r.Carrier.Abort()
	return errors.Join(err, r.out.close(grace))
}
